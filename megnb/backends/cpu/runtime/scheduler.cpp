// Runs blocks one after another, and a block's warps in turn until each must wait.
//
// Lanes that have diverged run in the order of their place in the code, so they meet again at the
// first instruction that they share. A lane, warp or block that spins gives way to the others.
#include "scheduler.h"

#include <time.h>

#include "memory.h"
#include "waiting.h"

constexpr i64 kSlice = 20000;  // instructions, roughly, before the next warp's turn
constexpr u32 kStallsBeforeSwitch = 8;
constexpr u32 kMostEvents = 1 << 24, kMostNodes = 1 << 23, kMostPrinted = 1 << 16;
constexpr double kPauseSeconds = 0.05;

static bool select_path(Warp& warp) {
  const Lanes ready = warp.live & ~warp.blocked() & ~warp.yielded;
  if (!ready) return false;
  u32 places[kWarpSize], first = ~0u, second = ~0u;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    places[lane] = warp.lane_pc[lane] | -u32(!(ready & kLaneBits[lane]));
    first = min(first, places[lane]);
  }
  for (u32 place : places) second = min(second, place | -u32(place == first));
  warp.active = lanes_where([&](int lane) { return places[lane] == first; });
  warp.pc = first;
  warp.limit = second;
  return true;
}

static INLINE Lanes guarded_lanes(Warp& warp, const Instruction& instruction) {
  require_set(warp, instruction, instruction.guard, warp.active, "a branch");
  const u32* predicates = warp.source(instruction.guard);
  Lanes lanes = 0;
  for (int lane = 0; lane < kWarpSize; ++lane) lanes |= predicates[lane] & kLaneBits[lane];
  return warp.active & (instruction.flags & kNegatedGuard ? ~lanes : lanes);
}

static void run_path(Warp& warp) {
  const Instruction* const code = warp.machine->launch.code;
  Counts* const counts = warp.machine->launch.counts;
  Lanes* const suspects = warp.suspects;
  u32 pc = warp.pc;
  do {
    const Instruction& instruction = code[pc++];
    const Lanes lanes = instruction.guard ? guarded_lanes(warp, instruction) : warp.active;
    if (UNLIKELY(counts)) {
      ++counts[pc - 1].executions;
      counts[pc - 1].lanes += __builtin_popcount(warp.active);
      counts[pc - 1].divergences += lanes && lanes != warp.active;
    }
    const Slot d = instruction.d, a = instruction.a, b = instruction.b, c = instruction.c;
    // Lanes that have ended do not mind being overwritten.
    if (instruction.lanewise && lanes == warp.live &&
        !((suspects[a] | suspects[b] | suspects[c]) & lanes)) {
      suspects[d] = 0;
      instruction.lanewise(warp.target(d), warp.source(a), warp.source(b), warp.source(c));
    } else if (lanes) {
      warp.pc = pc;
      instruction.run(warp, instruction, lanes);
      pc = warp.pc;
    }
  } while (pc < warp.limit);
  fill(warp.lane_pc, pc, warp.active);
}

// Returns whether it had anything to do.
static bool run_warp(Warp& warp) {
  warp.yielded = 0;
  bool has_run = false;
  for (; warp.machine->budget > 0 && select_path(warp); has_run = true) {
    --warp.machine->budget;
    run_path(warp);
  }
  return has_run;
}

static Block* new_block(Machine& machine) {
  const Launch& launch = machine.launch;
  Arena& arena = machine.arena;
  Block* block = arena.zeros<Block>(1);
  block->warps = arena.zeros<Warp>(machine.warp_count);
  map_shared_memory(machine, *block);
  const u32* size = launch.block;
  const size_t variable_slots = launch.slots - launch.constant_slots;
  u32 index[3] = {};
  for (u32 i = 0; i < machine.warp_count; ++i) {
    Warp& warp = block->warps[i];
    warp.machine = &machine, warp.block = block, warp.index = i;
    warp.constants = machine.constants, warp.constant_slots = launch.constant_slots;
    warp.registers = arena.uninitialised<u32>(variable_slots * kWarpSize) -
                     size_t(launch.constant_slots) * kWarpSize;
    warp.suspects = arena.zeros<Lanes>(launch.slots);
    warp.taints = arena.zeros<Taint>(launch.slots);
    warp.shadows = arena.uninitialised<u64[kWarpSize]>(variable_slots) - launch.constant_slots;
    warp.stacks = arena.uninitialised<u8>(size_t(2) * kWarpSize * launch.stack_bytes);
    for (int lane = 0; lane < kWarpSize && index[2] < size[2]; ++lane) {
      warp.present |= only(lane);
      for (int axis = 0; axis < 3; ++axis) warp.thread_index[axis][lane] = index[axis];
      for (int axis = 0; ++index[axis] == size[axis] && axis < 2; ++axis) index[axis] = 0;
    }
  }
  return block;
}

static void start_warp(Warp& warp, const Launch& launch, bool had_knowledge) {
  warp.live = warp.present;
  warp.unchecked_exits = warp.committed_groups = warp.finished_groups = 0;
  warp.synced_time = warp.met_time = 0;
  warp.raced_groups = 0;
  warp.is_spinning = false;
  for (u32& pc : warp.lane_pc) pc = launch.entry;
  memset(warp.last_store, 0, sizeof warp.last_store);
  memset(warp.polls, 0, sizeof warp.polls);
  const Slot first = launch.constant_slots;
  memset(warp.suspects + first, 0xff, (launch.slots - first) * sizeof(Lanes));
  if (warp.has_taints) memset(warp.taints, 0, launch.slots * sizeof(Taint));
  warp.has_taints = false;
  if (had_knowledge) memset(warp.knowledge, 0, sizeof warp.knowledge);
}

// A sample has one block from each of its equal parts of the grid. Their places within the parts
// differ, or all might lie on the same edge of their images.
static u64 number_of_block(const Launch& launch, u64 turn) {
  if (!launch.sampled_blocks) return turn;
  const u64 part = u64(launch.grid[0]) * launch.grid[1] * launch.grid[2] / launch.sampled_blocks;
  constexpr u32 kGoldenRatio = 0x9e3779b9;  // its fraction, in 32 bits
  return turn * part + u64(u32((turn + 1) * kGoldenRatio) * 0x1p-32 * part);
}

static void start_block(Machine& machine) {
  const Launch& launch = machine.launch;
  Block& block = machine.spare.size ? *machine.spare[--machine.spare.size] : *new_block(machine);
  const u64 number = block.number = number_of_block(launch, machine.next_block++);
  block.serial = number;
  block.index[0] = number % launch.grid[0];
  block.index[1] = number / launch.grid[0] % launch.grid[1];
  block.index[2] = number / launch.grid[0] / launch.grid[1];
  block.live_warps = kAllLanes >> (kMaxWarps - machine.warp_count);
  block.next_warp = block.stalls = block.mbarriers.size = block.proxy_fences.size = 0;
  block.start_time = block.barrier_time = machine.now();
  memset(block.barriers, 0, sizeof block.barriers);
  memset(block.barrier_arrivals, 0, sizeof block.barrier_arrivals);
  for (u32 i = 0; i < machine.warp_count; ++i) {
    start_warp(block.warps[i], launch, block.has_knowledge);
  }
  block.has_knowledge = false;
  clear_shared_memory(machine, block);
  machine.current = machine.resident.size;
  machine.resident.push(machine.arena, &block);
  machine.budget -= min<i64>(launch.code_size * machine.warp_count, kSlice / 4);
}

static void retire_block(Machine& machine, Block& block) {
  abandon_transfers(machine, block);
  machine.resident.remove_if([&](const Block* other) { return other == &block; });
  machine.spare.push(machine.arena, &block);
  ++machine.report.finished_blocks;
  machine.is_tracing = false;
  if (machine.current >= machine.resident.size) machine.current = 0;
}

// The block waits for another. That may be one that has not started, as long as the card has room.
static void switch_block(Machine& machine, Block& block) {
  block.stalls = 0;
  if (++machine.current < machine.resident.size) return;
  machine.current = 0;
  const bool has_room = machine.resident.size < machine.launch.resident_blocks;
  if (has_room && machine.next_block < machine.block_count) start_block(machine);
}

// Returns false when the launch is done.
static bool run_slice(Machine& machine) {
  u32 idle_warps = 0;
  for (machine.budget = kSlice; machine.budget > 0;) {
    if (!machine.resident.size) {
      if (machine.next_block == machine.block_count) return false;
      start_block(machine);
      continue;
    }
    Block& block = *machine.resident[machine.current];
    Warp& warp = block.warps[block.next_warp];
    if (++block.next_warp == machine.warp_count) block.next_warp = 0;
    if (!run_warp(warp)) {
      if (++idle_warps == machine.warp_count) refuse_deadlock(machine, block);
      continue;
    }
    idle_warps = 0;
    if (!block.live_warps) {
      retire_block(machine, block);
    } else {
      // For the message, should this prove to be an endless loop.
      machine.report.block = block.number;
      if (warp.live) {
        const Lanes running = warp.live & ~warp.blocked();
        const int lane = first_of(running ? running : warp.live);
        machine.report.thread = warp.index * kWarpSize + lane;
        machine.report.pc = warp.lane_pc[lane];
      }
      if (block.stalls >= kStallsBeforeSwitch) switch_block(machine, block);
    }
  }
  return true;
}

static double seconds() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + 1e-9 * now.tv_nsec;
}

Status run_blocks(Machine& machine) {
  const double stop = seconds() + kPauseSeconds;
  while (run_slice(machine)) {
    if (machine.events.size > kMostEvents || machine.nodes.size > kMostNodes) {
      forget_accesses(machine);
      forget_ordering(machine);
    }
    if (machine.printed.size > kMostPrinted || seconds() > stop) return kPaused;
  }
  return check_results(machine);
}
