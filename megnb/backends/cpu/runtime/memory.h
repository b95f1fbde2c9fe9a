// Every load and store of a kernel comes here first. Kernels are compiled with -fsanitize=thread
// for the calls that it inserts, and these hooks stand in for the sanitizer's own library.
#pragma once

#include "scheduler.h"
#include "shared_memory.h"
#include "warp.h"

#define CALLER __builtin_return_address(0)

// The region that each load or store instruction hit last, as the addresses it may start at.
struct Hit {
  uintptr_t start;
  size_t room;
};
constexpr int kHits = 256;
static Hit hits[2][kHits];

static void forget_hits() { memset(hits, 0, sizeof hits); }

// A block that is slow to end is traced: a bit for each word tells new work from a loop.
constexpr size_t kTraceBytes = size_t(1) << 28;
constexpr int kSpinReads = 1000;
static uint8_t* volatile touched;

static void start_tracing() {
  if (touched) return;
  void* mapped = mmap(nullptr, kTraceBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapped != MAP_FAILED) touched = static_cast<uint8_t*>(mapped);
  forget_hits();
}

static void stop_tracing() {
  if (uint8_t* bits = touched) {
    touched = nullptr;
    munmap(bits, kTraceBytes);
  }
}

static void trace(uintptr_t address, bool writes) {
  const size_t bit = address / 4 * 2 + writes;
  uint8_t& bits = touched[bit / 8 % kTraceBytes];
  megnb_report.progress += !(bits >> bit % 8 & 1);
  bits |= 1 << bit % 8;
}

// A thread that polls one address is waiting for another, which must get its turn.
static void yield_if_spinning(uintptr_t address) {
  static uintptr_t polled;
  static int polls;
  polls = address == polled ? polls + 1 : 0;
  polled = address;
  if (polls == kSpinReads) {
    polls = 0;
    switch_to(next_thread(false));
  }
}

[[noreturn]] COLD static void refuse_access(uintptr_t address, size_t bytes, bool writes) {
  const char* verb = writes ? "writes" : "reads";
  const Region* region = nearest_region(address);
  if (!region) {
    fault("out-of-bounds", "it %s address 0x%zx, which is far from every argument", verb, address);
  }
  const Phrase access = name_access(verb, address, bytes, *region);
  if (region->holds(address, bytes)) fault("read-only", "%s, which is read-only", access.text);
  fault("out-of-bounds", "%s, which has %zu bytes", access.text, region->bytes);
}

__attribute__((noinline)) static void check_global(uintptr_t address, size_t bytes, bool writes,
                                                   Hit* hit = nullptr) {
  if (!in_kernel) return;  // a library's initialisers, while it is loaded
  for (const Region& region : launch) {
    if (!region.holds(address, bytes) || (writes && !region.writable)) continue;
    if (touched) {
      trace(address, writes);
      if (!writes) yield_if_spinning(address);
    } else if (hit) {
      // Accesses of any width may share this entry, so the last bytes are always looked up.
      *hit = {region.start, region.bytes < 16 ? 0 : region.bytes - 15};
    }
    return;
  }
  // What the runtime shows to kernels. GCC does not report reads of the built-ins, but Clang does.
  const Hit shown[] = {{uintptr_t(gathered), sizeof gathered},
                       {uintptr_t(&threadIdx), sizeof threadIdx},
                       {uintptr_t(&blockIdx), sizeof blockIdx},
                       {uintptr_t(&blockDim), sizeof blockDim},
                       {uintptr_t(&gridDim), sizeof gridDim}};
  for (const Hit& own : shown) {
    if (writes || address - own.start >= own.room) continue;
    if (hit) *hit = own;
    return;
  }
  refuse_access(address, bytes, writes);
}

template <Access Kind, int Bytes>
__attribute__((noinline)) static void check_shared(uintptr_t address) {
  shared_memory.access<Kind, Bytes>(address);
}

template <Access Kind, int Bytes>
static INLINE void check(const void* pointer, const void* instruction) {
  const uintptr_t address = uintptr_t(pointer);
  Hit& hit = hits[Kind][uintptr_t(instruction) / 4 % kHits];
  if (address - hit.start < hit.room || stacks.hold(address)) return;
  megnb_report.instruction = instruction;
  if (shared_memory.holds(address, Bytes)) return check_shared<Kind, Bytes>(address);
  check_global(address, Bytes, Kind == kWrite, &hit);
}

template <Access Kind>
static INLINE void check_range(const void* pointer, size_t bytes, const void* instruction) {
  const uintptr_t address = uintptr_t(pointer);
  if (stacks.hold(address) || !bytes) return;
  megnb_report.instruction = instruction;
  if (bytes == 16) return check<Kind, 16>(pointer, instruction);
  if (bytes == 8) return check<Kind, 8>(pointer, instruction);
  if (bytes == 4) return check<Kind, 4>(pointer, instruction);
  if (bytes <= SharedMemory::kMaxSpan && shared_memory.holds(address, bytes)) {
    return shared_memory.access(Kind, address, bytes);
  }
  check_global(address, bytes, Kind == kWrite);
}

[[noreturn]] COLD static void refuse_misaligned(uintptr_t address, size_t alignment,
                                                const char* what) {
  const Region* region = stacks.hold(address) ? nullptr : nearest_region(address);
  const Phrase where = region ? Phrase("offset %td of %s", address - region->start, region->name)
                              : Phrase("its address");
  fault("misaligned", "%s needs a multiple of %zu bytes, but %s is %zu past one", what, alignment,
        where.text, address % alignment);
}

void megnb_host::check_atomic(const void* pointer, int bytes) {
  const uintptr_t address = uintptr_t(pointer);
  megnb_report.instruction = CALLER;
  if (address % bytes) refuse_misaligned(address, bytes, "an atomic operation");
  if (touched) yield_if_spinning(address);
  if (shared_memory.holds(address, bytes)) {
    shared_memory.access(kAtomicUpdate, address, bytes);
  } else {
    check_global(address, bytes, true);
  }
}

#define DEFINE_HOOKS(prefix, bytes)                                              \
  EXPORT void prefix##read##bytes(void* at) { check<kRead, bytes>(at, CALLER); } \
  EXPORT void prefix##write##bytes(void* at) { check<kWrite, bytes>(at, CALLER); }

extern "C" {
DEFINE_HOOKS(__tsan_, 1)
DEFINE_HOOKS(__tsan_, 2)
DEFINE_HOOKS(__tsan_, 4)
DEFINE_HOOKS(__tsan_, 8)
DEFINE_HOOKS(__tsan_, 16)
DEFINE_HOOKS(__tsan_unaligned_, 2)
DEFINE_HOOKS(__tsan_unaligned_, 4)
DEFINE_HOOKS(__tsan_unaligned_, 8)
DEFINE_HOOKS(__tsan_unaligned_, 16)

EXPORT void __tsan_read_range(void* at, size_t bytes) { check_range<kRead>(at, bytes, CALLER); }
EXPORT void __tsan_write_range(void* at, size_t bytes) { check_range<kWrite>(at, bytes, CALLER); }

EXPORT void* __tsan_memmove(void* to, const void* from, size_t bytes) {
  check_range<kRead>(from, bytes, CALLER);
  check_range<kWrite>(to, bytes, CALLER);
  return memmove(to, from, bytes);
}
void* __tsan_memcpy(void*, const void*, size_t) __attribute__((alias("__tsan_memmove")));

void* __tsan_memset(void* to, int value, size_t bytes) {
  check_range<kWrite>(to, bytes, CALLER);
  return memset(to, value, bytes);
}

EXPORT void __tsan_init() {}
EXPORT void __tsan_vptr_read(void*) {}
EXPORT void __tsan_vptr_update(void*, void*) {}
}
