// cp.async. A copy lands as late as it may, at the wait, and races with any access until then.
#pragma once

#include "memory.h"

constexpr unsigned kMaxCopies = 1024;  // of one thread; beyond this the oldest lands early

struct Copy {
  void* to;
  char data[16];
  int bytes;
  unsigned group;
};

struct CopyQueue {
  unsigned oldest, next, open_group;
  Copy copies[kMaxCopies];
};

static CopyQueue copy_queues[kMaxThreads];

static void land_oldest(CopyQueue& queue) {
  const Copy& copy = queue.copies[queue.oldest++ % kMaxCopies];
  memcpy(copy.to, copy.data, copy.bytes);
  shared_memory.land_copy(uintptr_t(copy.to), copy.bytes);
}

// Clears the marks of copies that were never waited for, so that the next block finds none.
static void abandon_copies() {
  CopyQueue& queue = copy_queues[thread_id];
  while (queue.oldest != queue.next) land_oldest(queue);
  threads[thread_id].copying = false;
}

template <int Bytes>
static INLINE void check_copy(uintptr_t to, const void* from, int source_bytes,
                              const void* instruction) {
  megnb_report.instruction = instruction;
  if (to % Bytes) refuse_misaligned(to, Bytes, "an asynchronous copy");
  if (source_bytes && uintptr_t(from) % Bytes) {
    refuse_misaligned(uintptr_t(from), Bytes, "an asynchronous copy");
  }
  check_range<kRead>(from, source_bytes, instruction);
  if (!shared_memory.holds(to, Bytes)) {
    check_global(to, Bytes, true);
    fault("out-of-bounds", "an asynchronous copy must write to shared memory");
  }
  shared_memory.access<kAsyncWrite, Bytes>(to);
}

void megnb_host::copy_async(void* shared, const void* global, int bytes, int source_bytes) {
  if ((bytes != 4 && bytes != 8 && bytes != 16) || source_bytes < 0 || source_bytes > bytes) {
    fault("trap", "an asynchronous copy cannot take %d of %d bytes", source_bytes, bytes);
  }
  const auto check_sized = bytes == 16  ? check_copy<16>
                           : bytes == 8 ? check_copy<8>
                                        : check_copy<4>;
  check_sized(uintptr_t(shared), global, source_bytes, CALLER);

  CopyQueue& queue = copy_queues[thread_id];
  if (queue.oldest == queue.next) queue.oldest = queue.next = 0;  // stays in the cache
  if (queue.next - queue.oldest == kMaxCopies) land_oldest(queue);
  Copy& copy = queue.copies[queue.next++ % kMaxCopies];
  copy = {shared, {}, bytes, queue.open_group};
  memcpy(copy.data, global, source_bytes);
  threads[thread_id].copying = true;
}

void megnb_host::commit_copies() { ++copy_queues[thread_id].open_group; }

void megnb_host::wait_copies(int pending) {
  CopyQueue& queue = copy_queues[thread_id];
  while (queue.oldest != queue.next &&
         queue.open_group - queue.copies[queue.oldest % kMaxCopies].group > unsigned(pending)) {
    land_oldest(queue);
  }
}
