#include "ordering.h"

constexpr u32 kShortcuts = 1 << 16;

static NodeId add_node(Machine& machine, Node node) {
  machine.nodes.push(machine.arena, node);
  return machine.nodes.size - 1;
}

NodeId unite(Machine& machine, NodeId older, NodeId newer) {
  if (!older || !newer || older == newer) return older | newer;
  const Node &a = machine.nodes[older], &b = machine.nodes[newer];
  if (a.parents[0] == newer || a.parents[1] == newer) return older;
  if (b.parents[0] == older || b.parents[1] == older) return newer;
  return add_node(machine, {max(a.time, b.time), {older, newer}});
}

NodeId just_event(Machine& machine, Time event) {
  Node node = {event + 1};
  node.event = event;
  return add_node(machine, node);
}

// Lanes mostly know the same, so each of these makes few nodes.
static NodeId unite_over(Warp& warp, Lanes lanes, NodeId Knowledge::* field, NodeId all = 0) {
  NodeId last = all;
  for (int lane : Each{lanes}) {
    const NodeId own = warp.knowledge[lane].*field;
    if (own != last) all = unite(*warp.machine, all, last = own);
  }
  return all;
}

static void add_to_each(Warp& warp, Lanes lanes, NodeId Knowledge::* field, NodeId more) {
  if (!more) return;
  NodeId before = 0, after = more;
  for (int lane : Each{lanes}) {
    NodeId& own = warp.knowledge[lane].*field;
    if (own != before) after = unite(*warp.machine, before = own, more);
    own = after;
  }
  warp.block->has_knowledge = true;
}

NodeId past_of(Warp& warp, Lanes lanes) {
  Machine& machine = *warp.machine;
  const Block& block = *warp.block;
  const NodeId known = unite_over(warp, lanes, &Knowledge::known);
  return add_node(machine, {machine.now(),
                            {known},
                            0,
                            block.serial,
                            warp.index,
                            lanes,
                            block.barrier_time,
                            warp.synced_time});
}

void learn(Warp& warp, Lanes lanes, NodeId more) {
  add_to_each(warp, lanes, &Knowledge::known, more);
}

// The lanes of an event that a node itself holds, leaving its parents aside.
static Lanes lanes_held(const Node& node, Time time, Event event) {
  if (node.event == time) return kAllLanes;
  if (!node.lanes || node.block != event.block || time >= node.time) return 0;
  if (time < node.barrier_time) return kAllLanes;
  if (event.by_warpgroup) {
    return event.warp / kWarpgroupWarps == node.warp / kWarpgroupWarps ? kAllLanes : 0;
  }
  return event.warp != node.warp ? 0 : time < node.synced_time ? kAllLanes : node.lanes;
}

// Searches the newest nodes first, and skips those that are older than the event. `proof` is the
// last success. Shortcuts spare the last block of a reduction a search for each other block.
static bool holds(Machine& machine, NodeId root, Stamp stamp, Warp::Proof& proof) {
  const Time time = time_of(stamp);
  const Lanes lane = only(lane_of(stamp));
  const Event event = machine.events[time];
  const NodeId proven = proof.event == time && proof.lanes & lane ? proof.root : 0;
  if (!root || root == proven) return root;
  if (!machine.shortcuts) machine.shortcuts = machine.arena.zeros<Machine::Shortcut>(kShortcuts);
  const auto shortcut = machine.shortcuts[event.block % kShortcuts];
  const u32 visit = ++machine.visits;
  List<NodeId>& stack = machine.stack;
  stack.size = 0;
  stack.push(machine.arena, root);
  if (shortcut.root == root) stack.push(machine.arena, shortcut.node);
  while (stack.size) {
    const NodeId id = stack[--stack.size];
    Node& node = machine.nodes[id];
    if (node.time <= time || node.visit == visit) continue;
    node.visit = visit;
    const Lanes lanes = id == proven ? proof.lanes : lanes_held(node, time, event);
    if (lanes & lane) {
      proof = {time, root, lanes};
      return true;
    }
    if (node.lanes && machine.shortcuts[node.block % kShortcuts].root != root) {
      machine.shortcuts[node.block % kShortcuts] = {root, id};
    }
    for (NodeId parent : node.parents) stack.push(machine.arena, parent);
  }
  return false;
}

bool precedes(Warp& warp, int lane, Stamp stamp, bool trusts_observed) {
  if (stamp & kInFlight) return false;
  const Time time = time_of(stamp);
  if (time < kFirstTime || plainly_precedes(warp, lane, stamp)) return true;
  Machine& machine = *warp.machine;
  const Event event = machine.events[time];
  if (event.by_warpgroup && event.block == warp.block->serial &&
      event.warp / kWarpgroupWarps == warp.index / kWarpgroupWarps) {
    return true;
  }
  const Knowledge& knowledge = warp.knowledge[lane];
  Warp::Proof& proof = warp.proofs[time % 64];
  return holds(machine, knowledge.known, stamp, proof) ||
         (trusts_observed && holds(machine, knowledge.observed, stamp, proof));
}

// Threads that synchronise share all of these, so one may fence and another send the signal.
constexpr NodeId Knowledge::* kFields[] = {&Knowledge::known, &Knowledge::observed_in_block,
                                           &Knowledge::observed, &Knowledge::released_to_block,
                                           &Knowledge::released_to_device};

void share_knowledge(Warp& warp, Lanes lanes) {
  if (!warp.block->has_knowledge) return;
  for (const auto field : kFields) {
    const NodeId all = unite_over(warp, lanes, field);
    for (int lane : Each{lanes}) warp.knowledge[lane].*field = all;
  }
}

void sync_lanes(Warp& warp, Lanes lanes) {
  if (lanes == warp.live) {
    warp.synced_time = warp.machine->now();
  } else {
    learn(warp, lanes, past_of(warp, lanes));
  }
  share_knowledge(warp, lanes);
}

void sync_block(Block& block, Machine& machine) {
  block.barrier_time = machine.now();
  if (!block.has_knowledge) return;
  for (const auto field : kFields) {
    NodeId all = 0;
    for (u32 i = 0; i < machine.warp_count; ++i) {
      all = unite_over(block.warps[i], block.warps[i].present, field, all);
    }
    for (u32 i = 0; i < machine.warp_count; ++i) {
      for (Knowledge& knowledge : block.warps[i].knowledge) knowledge.*field = all;
    }
  }
}

void acquire_fence(Warp& warp, Lanes lanes, bool block_scope) {
  for (int lane : Each{lanes}) {
    Knowledge& knowledge = warp.knowledge[lane];
    NodeId& observed = block_scope ? knowledge.observed_in_block : knowledge.observed;
    knowledge.known = unite(*warp.machine, knowledge.known, observed);
    observed = knowledge.observed_in_block = 0;
  }
}

void release_fence(Warp& warp, Lanes lanes, bool block_scope) {
  const NodeId past = past_of(warp, lanes);
  for (int lane : Each{lanes}) {
    warp.knowledge[lane].released_to_block = past;
    if (!block_scope) warp.knowledge[lane].released_to_device = past;
  }
  warp.block->has_knowledge = true;
}

// The entry for `data`, or the empty one where it would go.
static Signal& find_signal(const Machine& machine, const u8* data) {
  for (u64 probe = uintptr_t(data) * 0x9e3779b97f4a7c15 >> 32;; ++probe) {
    Signal& signal = machine.signals[probe % machine.signal_capacity];
    if (!signal.data || signal.data == data) return signal;
  }
}

static void make_room_for_signal(Machine& machine) {
  if (2 * machine.signal_count < machine.signal_capacity) return;
  const Signal *old = machine.signals, *stop = old + machine.signal_capacity;
  machine.signal_capacity = max(4 * machine.signal_capacity, 64u);
  machine.signals = machine.arena.zeros<Signal>(machine.signal_capacity);
  for (; old < stop; ++old) {
    if (old->data) find_signal(machine, old->data) = *old;
  }
}

void signal_write(Warp& warp, int lane, const u8* data, bool is_update) {
  Machine& machine = *warp.machine;
  const Knowledge& knowledge = warp.knowledge[lane];
  if (!knowledge.released_to_block && (is_update || !machine.signal_count)) return;
  make_room_for_signal(machine);
  Signal& signal = find_signal(machine, data);
  if (!signal.data && !knowledge.released_to_block) return;
  machine.signal_count += !signal.data;
  const u32 block = warp.block->serial;
  const NodeId for_device = is_update ? signal.for_device : 0;
  const NodeId for_block = is_update && signal.block == block ? signal.for_block : 0;
  signal = {data, unite(machine, for_device, knowledge.released_to_device),
            unite(machine, for_block, knowledge.released_to_block), block};
}

void signal_read(Warp& warp, int lane, const u8* data, bool acquires) {
  if (!warp.machine->signal_count) return;
  const Signal signal = find_signal(*warp.machine, data);
  const auto field = acquires ? &Knowledge::known : &Knowledge::observed;
  add_to_each(warp, only(lane), field, signal.for_device);
  if (signal.block != warp.block->serial) return;
  if (signal.for_block != signal.for_device) add_to_each(warp, only(lane), field, signal.for_block);
  if (!acquires) add_to_each(warp, only(lane), &Knowledge::observed_in_block, signal.for_block);
}

void proxy_fence(Warp& warp, const Instruction& instruction, Lanes lanes) {
  Machine& machine = *warp.machine;
  List<ProxyFence>& fences = warp.block->proxy_fences;
  const Time time = record_event(warp, machine.pc_of(instruction));
  fences.push(machine.arena, {time, lanes, past_of(warp, lanes)});
}

bool is_proxy_fenced(Warp& warp, int lane, Stamp write) {
  const Time time = time_of(write);
  Warp::Proof& proof = warp.proxy_proofs[time % 64];
  if (proof.event == time && proof.lanes & only(lane_of(write))) return true;
  // The fence that serves is most often among the first after the write.
  const List<ProxyFence>& fences = warp.block->proxy_fences;
  u32 low = 0;
  for (u32 high = fences.size; low < high;) {
    const u32 middle = (low + high) / 2;
    fences[middle].time < time ? low = middle + 1 : high = middle;
  }
  for (; low < fences.size; ++low) {
    const ProxyFence fence = fences[low];
    Warp::Proof found = {};
    if (!holds(*warp.machine, fence.covered, write, found)) continue;
    for (int fencer : Each{fence.lanes}) {
      if (!precedes(warp, lane, stamp_of(fence.time, fencer))) continue;
      proof = found;
      return true;
    }
  }
  return false;
}

void forget_ordering(Machine& machine) {
  machine.events.size = machine.nodes.size = machine.idle_races.size = 0;
  for (Time time = 0; time < kFirstTime; ++time) machine.events.push(machine.arena, {~0u});
  add_node(machine, {});  // 0 is the empty set
  if (machine.shortcuts) memset(machine.shortcuts, 0, kShortcuts * sizeof *machine.shortcuts);
  if (machine.signals) memset(machine.signals, 0, machine.signal_capacity * sizeof(Signal));
  machine.signal_count = 0;
  for (Block* block : machine.resident) {
    block->start_time = kLongAgo;
    block->barrier_time = kFirstTime;
    block->proxy_fences.size = 0;
    memset(block->barrier_arrivals, 0, sizeof block->barrier_arrivals);
    for (Mbarrier& mbarrier : block->mbarriers) mbarrier.arrived = mbarrier.completed = 0;
    for (Warp* warp = block->warps; warp < block->warps + machine.warp_count; ++warp) {
      warp->synced_time = warp->met_time = 0;
      memset(warp->knowledge, 0, sizeof warp->knowledge);
      for (Slot slot = 0; slot < machine.launch.slots; ++slot) warp->taints[slot].load = 0;
    }
  }
  const List<Block*> all_blocks[] = {machine.resident, machine.spare};
  for (const List<Block*>& blocks : all_blocks) {
    for (Block* block : blocks) {
      for (Warp* warp = block->warps; warp < block->warps + machine.warp_count; ++warp) {
        memset(warp->proofs, 0, sizeof warp->proofs);
        memset(warp->proxy_proofs, 0, sizeof warp->proxy_proofs);
        memset(warp->use_times, 0, sizeof warp->use_times);
        warp->raced_groups = 0;
      }
    }
  }
}
