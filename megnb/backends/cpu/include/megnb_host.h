// What the runtime does for a kernel. Kernels and the runtime are both compiled against this file.
#pragma once

using size_t = decltype(sizeof 0);

struct uint3 {
  unsigned x, y, z;
};

#pragma GCC visibility push(default)
namespace megnb_host {

// As a default argument, this is the caller's place. Return addresses would not do, since the
// optimiser copies and merges calls.
struct Place {
  const char* file;
  int line;
  static constexpr Place here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
    return {file, line};
  }
};

int sync_block(bool vote, Place place);  // returns the number of true votes
void sync_warp(unsigned mask, Place place);
unsigned long long shuffle(unsigned mask, unsigned long long value, int from_lane, Place place);
unsigned ballot(unsigned mask, bool vote, Place place);
unsigned active_lanes(Place place);
// Returns all 32 lanes' values in lane order, valid until this lane's next warp operation.
const void* gather_lanes(const void* mine, int bytes, Place place = Place::here());
void note_return();

// cp.async: copies `source_bytes` and zeroes the rest, but only when the thread waits for it.
void copy_async(void* shared, const void* global, int bytes, int source_bytes);
void commit_copies();
void wait_copies(int pending);

void check_atomic(const void* address, int bytes);
[[noreturn]] void fail_alignment(const void* address, size_t alignment);
int print(const char* format, ...);
[[noreturn]] void trap(Place place);
[[noreturn]] void fail_assertion(const char* condition, Place place);

}  // namespace megnb_host

extern "C" void* __tsan_memcpy(void* to, const void* from, size_t bytes);
extern "C" void* __tsan_memset(void* to, int value, size_t bytes);
#pragma GCC visibility pop
