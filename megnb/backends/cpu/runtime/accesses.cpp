// ld, st and fences. The instruction's list has a register for each element.
#include "memory.h"
#include "operation.h"

namespace {

// Register is u32 or u64, and Element is what memory holds.
template <class Register, class Element>
void load(Warp& warp, const Instruction& instruction, Lanes lanes) {
  const u32 count = instruction.count, bytes = count * sizeof(Element);
  const Addresses addresses(warp, instruction, lanes);
  Packet packet;
  read_lanes(warp, instruction, instruction.space, addresses, lanes, bytes, packet);
  if (UNLIKELY(instruction.flags & kObserves)) {
    note_poll(warp, instruction, addresses, lanes, packet.data, bytes);
  }
  const Slot* slots = warp.machine->list_of(instruction);
  const auto* elements = reinterpret_cast<const Element*>(packet.data);
  const auto* unset = reinterpret_cast<const Element*>(packet.unset);
  for (u32 i = 0; i < count; ++i) {
    alignas(32) Register values[kWarpSize];
    if (count == 1) {
      for (int lane = 0; lane < kWarpSize; ++lane) values[lane] = elements[lane];
    } else {
      for (int lane = 0; lane < kWarpSize; ++lane) values[lane] = elements[lane * count + i];
    }
    warp.write(slots[i], values, lanes);
    for (int lane : Each{packet.unset_lanes}) {
      mark_unset_bits(warp, slots[i], lane, unset[lane * count + i], packet.origin);
    }
    if (packet.speculative_load) mark_unused(warp, slots[i], lanes, packet.speculative_load);
  }
}

template <class Register, class Element>
void store(Warp& warp, const Instruction& instruction, Lanes lanes) {
  const u32 count = instruction.count;
  const Addresses addresses(warp, instruction, lanes);
  const Slot* slots = warp.machine->list_of(instruction);
  Packet packet;
  auto* elements = reinterpret_cast<Element*>(packet.data);
  for (u32 i = 0; i < count; ++i) {
    const Register* values = warp.source<Register>(slots[i]);
    if (count == 1) {
      for (int lane = 0; lane < kWarpSize; ++lane) elements[lane] = values[lane];
    } else {
      for (int lane = 0; lane < kWarpSize; ++lane) elements[lane * count + i] = values[lane];
    }
    if (const Lanes unset = unset_lanes(warp, instruction, slots[i], lanes)) {
      packet.unset_lanes |= unset;
      packet.origin = warp.taints[slots[i]].origin;
    }
  }
  for (int lane : Each{packet.unset_lanes}) {
    auto* unset = reinterpret_cast<Element*>(packet.unset) + lane * count;
    for (u32 i = 0; i < count; ++i) unset[i] = unset_bits(warp, slots[i], lane);
  }
  if (UNLIKELY(instruction.flags & kReleases)) {
    release_fence(warp, lanes, instruction.flags & kBlockScope);
  }
  write_lanes(warp, instruction, instruction.space, addresses, lanes, count * sizeof(Element),
              packet);
  if (instruction.space != kLocal) fill(warp.last_store, warp.pc, lanes);
}

template <class Register, class Element>
void load_parameter(Warp& warp, const Instruction& instruction, Lanes lanes) {
  Element value;
  memcpy(&value, warp.machine->launch.parameters + instruction.offset, sizeof value);
  alignas(32) Register values[kWarpSize];
  for (Register& each : values) each = value;
  warp.write(instruction.d, values, lanes);
}

void fence(Warp& warp, const Instruction& instruction, Lanes lanes) {
  if (instruction.flags & kAcquires) acquire_fence(warp, lanes, instruction.flags & kBlockScope);
  if (instruction.flags & kReleases) release_fence(warp, lanes, instruction.flags & kBlockScope);
}

}  // namespace

#define FOR_SIZES(name, handler)                                                                   \
  {name ".1", handler<u32, u8>}, {name ".2", handler<u32, u16>}, {name ".4", handler<u32, u32>}, { \
    name ".8", handler<u64, u64>                                                                   \
  }

const Operation kAccessOperations[] = {
    FOR_SIZES("load", load),
    FOR_SIZES("store", store),
    FOR_SIZES("parameter", load_parameter),
    {"fence", fence},
    {"fence.proxy", proxy_fence},
    {"use_replicas", use_replicas},
    {},
};
