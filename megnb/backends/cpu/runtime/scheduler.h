// Runs blocks one after another, and a block's warps one after another up to each barrier.
// A thread that ends hands its fiber to the next, so a kernel that never waits never switches.
#pragma once

#include "launch.h"
#include "shared_memory.h"

enum Wait : uint8_t { kBarrier, kSyncWarp, kShuffle, kBallot, kGather, kActiveMask };
constexpr const char* kWaitNames[] = {
    "__syncthreads()",         "__syncwarp()",  "a shuffle", "a vote",
    "a warp-wide instruction", "__activemask()"};

struct alignas(64) Thread {
  void* context;  // null unless it is suspended
  uint3 index;
  unsigned mask;
  Place place;
  uint64_t offer, result;
  int from_lane;
  Wait wait;
  bool returned;  // it has passed a `return;` since it last waited
  bool copying;
};

// Sets of lanes.
struct Warp {
  unsigned present, live, ready;
  unsigned meeting;  // in a warp operation
  unsigned ran_out;  // reached the kernel's last brace, as opposed to leaving by `return`
};

static Thread threads[kMaxThreads];
static Warp warps[kMaxThreads / kWarpSize];
static int warp_count;
static int votes, tally;  // of the barrier that is filling, and of the last one

static void settle_warp(Warp& warp);
static void abandon_copies();
static void stop_tracing();

static int first_thread(const Warp& warp, unsigned lanes) {
  return (&warp - warps) * kWarpSize + __builtin_ctz(lanes);
}

static INLINE void become(int id) {
  thread_id = id;
  threadIdx = threads[id].index;
}

[[noreturn]] COLD static void refuse_divergence(int id, int other_id) {
  const Thread &thread = threads[id], &other = threads[other_id];
  const bool ended = !(warps[other_id / kWarpSize].live >> other_id % kWarpSize & 1);
  const auto name_wait = [](const Thread& t) {
    const Phrase place = name_place(t.place);
    return t.wait == kBarrier
               ? Phrase("%s at %s", kWaitNames[t.wait], place.text)
               : Phrase("%s with mask 0x%08x at %s", kWaitNames[t.wait], t.mask, place.text);
  };
  become(id);
  fault(thread.wait == kBarrier ? "barrier-divergence" : "warp-divergence",
        "it waits in %s, but %s %s%s", name_wait(thread).text, name_thread(other_id).text,
        ended ? "went past it to the end of the kernel" : "waits in ",
        ended ? "" : name_wait(other).text);
}

static void begin_block() {
  for (int i = 0; i < warp_count; ++i) {
    const unsigned lanes = warps[i].present;
    warps[i] = {lanes, lanes, lanes, 0, 0};
  }
  shared_memory.begin_block();
}

static void next_block() {
  stop_tracing();
  if (++blockIdx.x == gridDim.x) {
    blockIdx.x = 0;
    if (++blockIdx.y == gridDim.y) {
      blockIdx.y = 0;
      if (++blockIdx.z == gridDim.z) return_to_host(kDone);
    }
  }
  begin_block();
}

// No thread can run: all have ended or reached one barrier, or they have diverged.
static void release_block() {
  int first = -1;
  for (Warp* warp = warps; warp < warps + warp_count; ++warp) {
    if (warp->meeting) {
      const int id = first_thread(*warp, warp->meeting);
      for (unsigned rest = threads[id].mask & warp->live; rest; rest &= rest - 1) {
        const int other = first_thread(*warp, rest);
        if (threads[other].wait != threads[id].wait || threads[other].mask != threads[id].mask) {
          refuse_divergence(id, other);
        }
      }
    }
    for (unsigned rest = warp->live; rest; rest &= rest - 1) {
      const int id = first_thread(*warp, rest);
      if (first < 0) first = id;
      const Place a = threads[first].place, b = threads[id].place;
      if (a.line != b.line || (a.file != b.file && strcmp(a.file, b.file))) {
        refuse_divergence(first, id);
      }
    }
  }
  if (first < 0) return next_block();
  for (Warp* warp = warps; warp < warps + warp_count; ++warp) {
    if (warp->ran_out) refuse_divergence(first, first_thread(*warp, warp->ran_out));
    warp->ready = warp->live;
  }
  tally = votes;
  votes = 0;
  shared_memory.pass_barrier();
}

// The first thread after the running one that can run, in this warp if `keep_warp`.
__attribute__((noinline)) static int search_threads(bool keep_warp) {
  const int own = thread_id / kWarpSize;
  if (warps[own].meeting && !warps[own].ready) settle_warp(warps[own]);
  for (int step = !keep_warp, i = own + step; step <= warp_count; ++step, ++i) {
    if (i >= warp_count) i -= warp_count;
    if (warps[i].ready) return first_thread(warps[i], warps[i].ready);
  }
  release_block();
  const Warp* warp = warps;
  while (!warp->ready) ++warp;
  return first_thread(*warp, warp->ready);
}

static INLINE int next_thread(bool keep_warp = true) {
  shared_memory.check_overwrites();
  const unsigned later = warps[thread_id / kWarpSize].ready >> thread_id % kWarpSize >> 1;
  return later ? thread_id + 1 + __builtin_ctz(later) : search_threads(keep_warp);
}

static INLINE void* take_context(Thread& thread) {
  void* context = thread.context;
  thread.context = nullptr;
  return context;
}

static void run_threads() {
  in_kernel = true;
  for (;;) {
    threads[thread_id].returned = false;
    launch.kernel(launch.arguments);
    ++megnb_report.progress;
    Warp& warp = warps[thread_id / kWarpSize];
    const unsigned lane = 1u << thread_id % kWarpSize;
    warp.live &= ~lane;
    warp.ready &= ~lane;
    if (!threads[thread_id].returned) warp.ran_out |= lane;
    if (threads[thread_id].copying) abandon_copies();
    become(next_thread());
    if (void* context = take_context(threads[thread_id])) {
      void* ended;
      stacks.release(&ended);
      switch_context(&ended, context);
    }
  }
}

static INLINE void switch_to(int id) {
  if (id == thread_id) return;
  Thread& self = threads[thread_id];
  become(id);
  void* context = take_context(threads[id]);
  switch_context(&self.context, context ? context : stacks.start(run_threads));
}

// Lets other threads run until one of them marks this one as ready.
static INLINE void suspend() {
  warps[thread_id / kWarpSize].ready &= ~(1u << thread_id % kWarpSize);
  switch_to(next_thread());
}

static INLINE Thread& begin_wait(Wait wait, Place place) {
  Thread& self = threads[thread_id];
  self.wait = wait;
  self.place = place;
  self.returned = false;
  return self;
}

static void arrange_threads() {
  const uint3 size = blockDim = launch.block;
  gridDim = launch.grid;
  blockIdx = {};
  int count = 0;
  for (unsigned z = 0; z < size.z; ++z) {
    for (unsigned y = 0; y < size.y; ++y) {
      for (unsigned x = 0; x < size.x; ++x) threads[count++] = {nullptr, {x, y, z}};
    }
  }
  for (warp_count = 0; count > 0; count -= kWarpSize) {
    warps[warp_count++].present = count < kWarpSize ? (1u << count) - 1 : kAllLanes;
  }
  votes = 0;
  begin_block();
  become(0);
}

int megnb_host::sync_block(bool vote, Place place) {
  begin_wait(kBarrier, place);
  votes += vote;
  suspend();
  return tally;
}

void megnb_host::note_return() { threads[thread_id].returned = true; }
