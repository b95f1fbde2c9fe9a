// Warp operations. Each lane leaves its offer and waits, and the last to come serves them all.
#pragma once

#include "scheduler.h"

constexpr int kMaxGatherBytes = 64;
constexpr uint64_t kUndefined = ~uint64_t(0);  // NaN in every float type

// Two for each warp, used in turn: a lane may offer again while others still read.
alignas(64) static char gathered[kMaxThreads / kWarpSize][2][kWarpSize * kMaxGatherBytes];
static bool gather_turns[kMaxThreads / kWarpSize];

static void release_lanes(Warp& warp, unsigned lanes) {
  warp.meeting &= ~lanes;
  warp.ready |= lanes;
}

// Completes the operation that thread `id` is in, if all lanes that it names have come.
static bool try_meeting(Warp& warp, int id) {
  const Wait wait = threads[id].wait;
  const unsigned mask = threads[id].mask, lanes = mask & warp.live;
  if (lanes & ~warp.meeting) return false;
  Thread* const members = threads + id / kWarpSize * kWarpSize;
  unsigned yes = 0;
  for (unsigned rest = lanes; rest; rest &= rest - 1) {
    const Thread& member = members[__builtin_ctz(rest)];
    if (member.wait != wait || member.mask != mask) return false;
    yes |= member.offer ? rest & -rest : 0;
  }
  // Lanes that skipped a vote or a __syncwarp do no harm, but a shuffle would miss their values.
  if (wait == kShuffle && mask & warp.ran_out)
    refuse_divergence(id, first_thread(warp, mask & warp.ran_out));
  if (wait == kSyncWarp) {
    shared_memory.sync_lanes(&warp - warps, lanes, !(warp.present & ~mask));
  } else if (wait == kGather) {
    if (lanes != kAllLanes) {
      become(id);
      fault("warp-divergence", "the instruction at %s needs all 32 lanes, but has lanes 0x%08x",
            name_place(threads[id].place).text, lanes);
    }
    gather_turns[&warp - warps] ^= true;
  } else {
    for (unsigned rest = lanes; rest; rest &= rest - 1) {
      Thread& member = members[__builtin_ctz(rest)];
      member.result = wait == kBallot                 ? yes
                      : lanes >> member.from_lane & 1 ? members[member.from_lane].offer
                                                      : kUndefined;
    }
  }
  release_lanes(warp, lanes);
  return true;
}

// No lane can run. Those that waited for lanes which have since left go on, and so do those that
// asked which lanes are with them.
static void settle_warp(Warp& warp) {
  for (unsigned rest = warp.meeting; rest; rest &= (rest - 1) & warp.meeting) {
    const int id = first_thread(warp, rest);
    if (threads[id].wait != kActiveMask) {
      try_meeting(warp, id);
      continue;
    }
    unsigned together = 0;
    for (unsigned others = rest; others; others &= others - 1) {
      const Thread& other = threads[first_thread(warp, others)];
      if (other.wait == kActiveMask && other.place.line == threads[id].place.line) {
        together |= others & -others;
      }
    }
    for (unsigned others = together; others; others &= others - 1) {
      threads[first_thread(warp, others)].result = together;
    }
    release_lanes(warp, together);
  }
}

static INLINE uint64_t meet(Wait wait, unsigned mask, uint64_t offer, Place place) {
  Thread& self = begin_wait(wait, place);
  Warp& warp = warps[thread_id / kWarpSize];
  const unsigned lane = 1u << thread_id % kWarpSize;
  if (!(mask & lane)) {
    fault("warp-divergence", "it calls %s at %s with mask 0x%08x, which leaves out its own lane",
          kWaitNames[wait], name_place(place).text, mask);
  }
  self.mask = mask;
  self.offer = offer;
  warp.meeting |= lane;
  if (wait == kActiveMask || mask & warp.live & ~warp.meeting || !try_meeting(warp, thread_id)) {
    suspend();
  }
  return self.result;
}

void megnb_host::sync_warp(unsigned mask, Place place) { meet(kSyncWarp, mask, 0, place); }

unsigned megnb_host::ballot(unsigned mask, bool vote, Place place) {
  return meet(kBallot, mask, vote, place);
}

unsigned megnb_host::active_lanes(Place place) { return meet(kActiveMask, kAllLanes, 0, place); }

unsigned long long megnb_host::shuffle(unsigned mask, unsigned long long value, int from_lane,
                                       Place place) {
  threads[thread_id].from_lane = from_lane;
  return meet(kShuffle, mask, value, place);
}

const void* megnb_host::gather_lanes(const void* mine, int bytes, Place place) {
  if (unsigned(bytes) > kMaxGatherBytes) fail_assertion("bytes <= 64", place);
  const int warp = thread_id / kWarpSize;
  char* const values = gathered[warp][gather_turns[warp]];
  memcpy(values + thread_id % kWarpSize * bytes, mine, bytes);
  meet(kGather, kAllLanes, 0, place);
  return values;
}
