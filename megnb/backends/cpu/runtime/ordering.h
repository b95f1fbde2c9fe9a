// Which accesses are sure to precede what a thread does now, by PTX's memory model.
//
// Program order, __syncwarp() and __syncthreads() are three times to compare with. All else (fences
// with atomics, mbarriers, barriers of some warps or lanes) hands on sets of events. A set is a
// node of a graph, so that uniting two takes constant time however many blocks have contributed.
#pragma once

#include "machine.h"

INLINE Time record_event(Warp& warp, u32 pc, bool by_async_proxy = false,
                         bool by_warpgroup = false) {
  Machine& machine = *warp.machine;
  machine.events.push(machine.arena,
                      {warp.block->serial, pc, warp.index, by_warpgroup, by_async_proxy});
  return machine.now() - 1;
}

INLINE bool plainly_precedes(const Warp& warp, int lane, Stamp stamp) {
  if (stamp & kInFlight) return false;
  const Time time = time_of(stamp);
  const Event event = warp.machine->events[time];
  return event.block == warp.block->serial &&
         (time < warp.block->barrier_time ||
          (event.warp == warp.index && (lane_of(stamp) == lane || time < warp.synced_time)));
}

// With `trusts_observed`, as if the thread had just passed a fence.
bool precedes(Warp&, int lane, Stamp, bool trusts_observed = false);

NodeId unite(Machine&, NodeId, NodeId);
NodeId just_event(Machine&, Time);
// All that precedes the present in any of `lanes`.
NodeId past_of(Warp&, Lanes);
void learn(Warp&, Lanes, NodeId);

// Lanes that meet share what they know of other threads, but only a sync orders their own accesses.
void share_knowledge(Warp&, Lanes);
void sync_lanes(Warp&, Lanes);
void sync_block(Block&, Machine&);
void acquire_fence(Warp&, Lanes, bool block_scope);
void release_fence(Warp&, Lanes, bool block_scope);

// A strong access to `data`. An update carries on what earlier writes there have released.
void signal_write(Warp&, int lane, const u8* data, bool is_update);
void signal_read(Warp&, int lane, const u8* data, bool acquires);

// fence.proxy.async, and whether one lies between an ordinary write and the present.
void proxy_fence(Warp&, const Instruction&, Lanes);
bool is_proxy_fenced(Warp&, int lane, Stamp write);

// Starts the clock again. All that has happened then precedes all that will.
void forget_ordering(Machine&);
