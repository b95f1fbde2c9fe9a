// Branches, calls, the end of a thread, and special registers.
#include <time.h>

#include "unset.h"
#include "waiting.h"

namespace {

u64 frame_of(const Warp& warp, Slot pointer, int lane) {
  return warp.source<u64>(pointer)[lane] >> 32;
}

void unset_local(Warp& warp, int lane, u64 start, u64 bytes) {
  memset(warp.stacks + size_t(2 * lane + 1) * warp.machine->launch.stack_bytes + start, 0xff,
         bytes);
}

// Code is laid out so that only a loop branches backward, which is where a warp may give way.
void branch(Warp& warp, const Instruction& instruction, Lanes lanes) {
  const u32 target = instruction.offset;
  if (target < warp.pc) {
    if ((warp.machine->budget -= warp.pc - target) <= 0) warp.limit = 0;
    if (UNLIKELY(warp.is_spinning)) {
      warp.is_spinning = false;
      warp.yielded |= lanes;
      return warp.divert(lanes, target);
    }
  }
  if (lanes == warp.active) {
    warp.pc = target;
  } else {
    warp.divert(lanes, target);
  }
}

// Lanes whose condition `a` is unset go to `offset`, and leave unset what the list names: it has
// two counts, then so many registers, and so many local arrays of the frame `b`.
void skip_if_unset(Warp& warp, const Instruction& instruction, Lanes lanes) {
  const Lanes unset = unset_lanes(warp, instruction, instruction.a, lanes);
  if (!unset) return;
  const Origin origin = warp.taints[instruction.a].origin;
  const Launch& launch = warp.machine->launch;
  const u32 *counts = warp.machine->list_of(instruction), *item = counts + 2;
  for (u32 i = 0; i < counts[0]; ++i) mark_unset(warp, *item++, unset, origin);
  for (u32 i = 0; i < counts[1]; ++i) {
    const LocalObject array = launch.locals[*item++];
    for (int lane : Each{unset}) {
      unset_local(warp, lane, frame_of(warp, instruction.b, lane) + array.offset, array.bytes);
    }
  }
  branch(warp, instruction, unset);
}

void call(Warp& warp, const Instruction& instruction, Lanes lanes) {
  --warp.machine->budget;
  warp.divert(lanes, instruction.offset);
}

void return_to(Warp& warp, const Instruction& instruction, Lanes lanes) {
  for (int lane : Each{lanes}) {
    warp.lane_pc[lane] = min(warp.source(instruction.a)[lane], warp.machine->launch.code_size - 1);
  }
  warp.active &= ~lanes;
  warp.limit = 0;
}

// Opens a frame of `offset` bytes at `a`, with nothing set in it.
void enter(Warp& warp, const Instruction& instruction, Lanes lanes) {
  const size_t room = warp.machine->launch.stack_bytes;
  for (int lane : Each{lanes}) {
    const u64 start = frame_of(warp, instruction.a, lane);
    if (start + instruction.offset > room) {
      fault(warp, lane, instruction, "stack-overflow", "it needs more than %zu KiB of local memory",
            room / 1024);
    }
    unset_local(warp, lane, start, instruction.offset);
  }
}

void end_threads(Warp& warp, const Instruction&, Lanes lanes) {
  warp.live &= ~lanes;
  warp.active &= ~lanes;
  warp.unchecked_exits |= lanes;
  warp.limit = 0;
  ++warp.machine->report.progress;
  if (!warp.live) warp.block->live_warps &= ~only(warp.index);
  if (warp.meeting) settle_meetings(warp);
  settle_barriers(warp);
}

void trap(Warp& warp, const Instruction& instruction, Lanes lanes) {
  fault(warp, first_of(lanes), instruction, "trap", "it calls __trap()");
}

// Python has the reason.
void unsupported(Warp& warp, const Instruction& instruction, Lanes lanes) {
  fault(warp, first_of(lanes), instruction, "unsupported", "%ld", long(instruction.offset));
}

void nothing(Warp&, const Instruction&, Lanes) {}

void broadcast(Warp& warp, Slot slot, u32 value, Lanes lanes) {
  warp.suspects[slot] &= ~lanes;
  fill(warp.target(slot), value, lanes);
}

void broadcast_wide(Warp& warp, Slot slot, u64 value, Lanes lanes) {
  alignas(32) u64 values[kWarpSize];
  for (u64& each : values) each = value;
  warp.write(slot, values, lanes);
}

// For these four, `mode` is the axis.
void thread_index(Warp& warp, const Instruction& instruction, Lanes lanes) {
  warp.write(instruction.d, warp.thread_index[instruction.mode], lanes);
}

void block_index(Warp& warp, const Instruction& instruction, Lanes lanes) {
  broadcast(warp, instruction.d, warp.block->index[instruction.mode], lanes);
}

void block_size(Warp& warp, const Instruction& instruction, Lanes lanes) {
  broadcast(warp, instruction.d, warp.machine->launch.block[instruction.mode], lanes);
}

void grid_size(Warp& warp, const Instruction& instruction, Lanes lanes) {
  broadcast(warp, instruction.d, warp.machine->launch.grid[instruction.mode], lanes);
}

void lane_index(Warp& warp, const Instruction& instruction, Lanes lanes) {
  u32 indices[kWarpSize];
  for (int lane = 0; lane < kWarpSize; ++lane) indices[lane] = lane;
  warp.write(instruction.d, indices, lanes);
}

void warp_index(Warp& warp, const Instruction& instruction, Lanes lanes) {
  broadcast(warp, instruction.d, warp.index, lanes);
}

void active_mask(Warp& warp, const Instruction& instruction, Lanes lanes) {
  broadcast(warp, instruction.d, lanes, lanes);
}

// Dynamic shared memory is the last region.
void dynamic_shared_bytes(Warp& warp, const Instruction& instruction, Lanes lanes) {
  const Launch& launch = warp.machine->launch;
  broadcast(warp, instruction.d, launch.shared_regions[launch.shared_count - 1].bytes, lanes);
}

void parameters_address(Warp& warp, const Instruction& instruction, Lanes lanes) {
  const u8* start = warp.machine->launch.parameters;
  broadcast_wide(warp, instruction.d, uintptr_t(start + instruction.offset), lanes);
}

// Every clock is the host's, in nanoseconds.
void read_clock(Warp& warp, const Instruction& instruction, Lanes lanes) {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  broadcast_wide(warp, instruction.d, now.tv_sec * u64(1000000000) + now.tv_nsec, lanes);
}

bool reaches(const Launch& launch, u32 from, u32 to) {
  bool* const seen = static_cast<bool*>(calloc(launch.code_size, sizeof(bool) + sizeof(u32)));
  if (!seen) return false;
  u32 *const stack = reinterpret_cast<u32*>(seen + launch.code_size), size = 0;
  const auto visit = [&](u32 pc) {
    if (pc < launch.code_size && !seen[pc]) seen[stack[size++] = pc] = true;
  };
  for (visit(from + 1); size;) {
    const u32 pc = stack[--size];
    const Instruction& instruction = launch.code[pc];
    const Handler run = instruction.run;
    if (run == branch) visit(instruction.offset);
    const bool leaves = run == branch || run == return_to || run == end_threads || run == trap;
    if (!leaves || instruction.guard) visit(pc + 1);
  }
  const bool found = seen[to];
  free(seen);
  return found;
}

}  // namespace

bool went_past(const Warp& warp, int lane, const Instruction& wait) {
  if (!warp.last_store[lane]) return false;
  Machine& machine = *warp.machine;
  const Launch& launch = machine.launch;
  const u32 at = machine.pc_of(wait), store = warp.last_store[lane] - 1;
  if (store < at || !(launch.code[store].flags & kHasLine)) return false;
  auto& verdict = machine.verdicts[(at + 5 * store) % 16];
  if (verdict.wait != at || verdict.store != store) {
    verdict = {at, store, reaches(launch, at, store) && !reaches(launch, store, at)};
  }
  return verdict.follows;
}

const Operation kControlOperations[] = {
    {"branch", branch},
    {"skip_if_unset", skip_if_unset},
    {"call", call},
    {"return", return_to},
    {"enter", enter},
    {"exit", end_threads},
    {"trap", trap},
    {"unsupported", unsupported},
    {"nothing", nothing},
    {"tid", thread_index},
    {"ctaid", block_index},
    {"ntid", block_size},
    {"nctaid", grid_size},
    {"laneid", lane_index},
    {"warpid", warp_index},
    {"activemask", active_mask},
    {"dynamic_smem_size", dynamic_shared_bytes},
    {"parameters", parameters_address},
    {"clock", read_clock},
    {},
};
