// Races in shared and global memory.
//
// Each cell remembers two writers and two readers. Two accesses race if one of them writes, neither
// precedes the other, and they are not both strong. So a race is found whichever order the threads
// happened to run in. Threads may race to store the same value, as in `found = true`.
// A speculative load's race is a fault only once the loaded value is used.
#pragma once

#include "ordering.h"

// One warp's execution of one instruction, in one space.
struct Access {
  Warp& warp;
  const Instruction& instruction;
  Space space;
  Stamp stamp;  // of lane 0
  Stamp floor;  // all stamps below it precede the access
  bool by_async_proxy;

  INLINE Access(Warp& warp, const Instruction& instruction, Space space,
                bool by_async_proxy = false, Stamp in_flight = 0)
      : warp(warp), instruction(instruction), space(space), by_async_proxy(by_async_proxy) {
    const u32 pc = warp.machine->pc_of(instruction);
    stamp = space == kLocal ? 0 : stamp_of(record_event(warp, pc, by_async_proxy)) | in_flight;
    floor = stamp_of(space == kShared ? warp.block->barrier_time : kFirstTime);
  }

  INLINE bool plainly_follows(int lane, Stamp other) const {
    return other < floor || plainly_precedes(warp, lane, other);
  }
};

// Makes cells of at most `bytes`, and those for readers if it `reads`.
void prepare_cells(Machine&, Page&, u32 bytes, bool reads);
void check_writers(const Access&, int lane, const Page&, u32 cell, u64 address, u32 bytes);
// `value` is what a plain store brings, and null for an atomic update.
void write_contested_cell(const Access&, int lane, Page&, u32 cell, u64 address, u32 bytes,
                          const u8* value);

INLINE void note_read(const Access& access, int lane, Page& page, u64 address, u32 bytes) {
  if (UNLIKELY(!page.readers || !(bytes >> page.shift))) {
    prepare_cells(*access.warp.machine, page, bytes, true);
  }
  const u32 first = address % kPageBytes >> page.shift, stop = first + (bytes >> page.shift);
  for (u32 cell = first; cell < stop; ++cell) {
    if (UNLIKELY(!access.plainly_follows(lane, page.writers[cell]) || page.co_writers ||
                 access.by_async_proxy)) {
      check_writers(access, lane, page, cell, address, bytes);
    }
    const bool replaces = access.plainly_follows(lane, page.readers[cell]);
    (replaces ? page.readers : page.rivals)[cell] = access.stamp | lane;
  }
}

INLINE void note_write(const Access& access, int lane, Page& page, u64 address, u32 bytes,
                       const u8* value) {
  if (UNLIKELY(!page.writers || !(bytes >> page.shift))) {
    prepare_cells(*access.warp.machine, page, bytes, false);
  }
  const u32 first = address % kPageBytes >> page.shift, stop = first + (bytes >> page.shift);
  for (u32 cell = first; cell < stop; ++cell) {
    if (!access.instruction.strength && access.plainly_follows(lane, page.writers[cell]) &&
        (!page.co_writers || access.plainly_follows(lane, page.co_writers[cell])) &&
        (!page.readers || (access.plainly_follows(lane, page.readers[cell]) &&
                           access.plainly_follows(lane, page.rivals[cell])))) {
      page.writers[cell] = access.stamp | lane;
    } else {
      write_contested_cell(access, lane, page, cell, address, bytes, value);
    }
  }
}

// `lanes` use what a speculative load gave them.
void use_loaded(Warp&, Time load, Lanes);
// The warp has stored what came from the groups of replicated loads that `offset` has bits for.
void use_replicas(Warp&, const Instruction&, Lanes);

// A thread that has polled a cell comes after the writes that it saw there.
void observe_writers(const Access&, int lane, const Page&, u64 address);

// Ends a transfer: what was in flight now counts as done at `landed`.
void land(Block&, const Transfer&, Stamp landed);

// Goes with forget_ordering.
void forget_accesses(Page&);
