#include "races.h"

#include "faults.h"

static Stamp* split_cells(Machine& machine, const Stamp* old, u32 old_shift, u32 shift) {
  if (!old) return nullptr;
  Stamp* cells = machine.arena.uninitialised<Stamp>(kPageBytes >> shift);
  for (u32 cell = 0; cell < kPageBytes >> shift; ++cell) {
    cells[cell] = old[cell >> (old_shift - shift)];
  }
  return cells;
}

static Stamp* new_cells(Machine& machine, const Page& page) {
  return machine.arena.zeros<Stamp>(kPageBytes >> page.shift);
}

void prepare_cells(Machine& machine, Page& page, u32 bytes, bool reads) {
  const u32 shift = __builtin_ctz(bytes);
  if (!page.writers) {
    page.shift = shift;
    page.writers = new_cells(machine, page);
  } else if (shift < page.shift) {
    Stamp** const planes[] = {&page.writers, &page.co_writers, &page.readers, &page.rivals};
    for (Stamp** plane : planes) *plane = split_cells(machine, *plane, page.shift, shift);
    page.shift = shift;
  }
  if (reads && !page.readers) {
    page.readers = new_cells(machine, page);
    page.rivals = new_cells(machine, page);
  }
}

namespace {

// An access of the running thread, and an earlier one to the same cell.
struct Conflict {
  const Access& access;
  int lane;
  u64 address;
  u32 bytes;
  bool writes;
  Stamp other;
  bool other_wrote;

  Event event() const { return access.warp.machine->events[time_of(other)]; }
  const Instruction& theirs() const { return access.warp.machine->launch.code[event().pc]; }
  bool in_one_block() const { return event().block == access.warp.block->serial; }
  bool in_one_warp() const { return in_one_block() && event().warp == access.warp.index; }

  bool loses_an_update() const { return access.instruction.flags & theirs().flags & kWritesBack; }

  // `volatile` alone does not excuse warp-synchronous code in shared memory, which breaks as soon
  // as a warp diverges. A volatile load that is polled counts as strong.
  bool is_between_strong_accesses() const {
    if (other & kInFlight) return false;
    const Instruction& ours = access.instruction;
    if (!ours.strength || !theirs().strength || loses_an_update()) return false;
    if (access.space == kShared) return max(ours.strength, theirs().strength) == kStrong;
    return in_one_block() || !((ours.flags | theirs().flags) & kBlockScope);
  }

  bool is_ordered() const {
    Warp& warp = access.warp;
    if (other < access.floor || precedes(warp, lane, other, access.instruction.strength)) {
      return true;
    }
    // In-place kernels read a row, reduce it by shuffles, and overwrite it. Tiles of several warps
    // do the same with their scratch in shared memory.
    return !other_wrote && in_one_warp() && time_of(other) < warp.met_time &&
           (access.space == kGlobal || access.instruction.flags & theirs().flags & kOfGroups);
  }

  // Refuses the race, or leaves that to use_loaded or use_replicas.
  COLD void report() const {
    Machine& machine = *access.warp.machine;
    const Stamp ours = (access.stamp | lane) & ~kInFlight;
    const Stamp read = writes ? other : ours, write = writes ? ours : other;
    Event& load = machine.events[time_of(read)];
    const Instruction& loading = machine.launch.code[load.pc];
    if (loading.flags & kReplicated && in_one_block()) {
      if (in_one_warp()) return;  // whose lanes Triton keeps together
      Warp& reader = access.warp.block->warps[load.warp];
      if (reader.use_times[loading.mode] > time_of(read)) refuse();
      if (reader.raced_groups >> loading.mode & 1) return;
      reader.raced_groups |= u64(1) << loading.mode;
    } else {
      if (!(load.unused & only(lane_of(read)))) refuse();
      load.has_races = true;
    }
    machine.idle_races.push(machine.arena,
                            {read, write, machine.now(), access.space, u8(bytes), address});
  }

  [[noreturn]] COLD void refuse(const char* remedy = nullptr) const {
    const Machine& machine = *access.warp.machine;
    const Phrase ours = name_access(machine, writes, access.space, address, bytes);
    const Phrase thread = name_thread(machine, event().warp * kWarpSize + lane_of(other));
    const Phrase rival =
        in_one_block() ? thread
                       : Phrase("%s of %s", thread.text, name_block(machine, event().block).text);
    const Phrase line = name_line(event().pc);
    const char* cause = access.space == kShared ? "shared-race" : "global-race";
    if (other & kInFlight) {
      fault(access.warp, lane, access.instruction, cause,
            "%s, where an asynchronous %s that %s began at %s has not been waited for", ours.text,
            other_wrote ? "copy" : "read", rival.text, line.text);
    }
    if (loses_an_update()) remedy = "only `volatile`, which makes no update atomic";
    if (!remedy) {
      remedy = in_one_warp()    ? "no __syncwarp() or __syncthreads() in between"
               : in_one_block() ? "no __syncthreads() in between"
                                : "nothing to order the two blocks: use atomics for both, a "
                                  "__threadfence() on each side of a flag, or two launches";
    }
    fault(access.warp, lane, access.instruction, cause, "%s, which %s %s at %s with %s", ours.text,
          rival.text, other_wrote ? "wrote" : "read", line.text, remedy);
  }
};

[[noreturn]] COLD void refuse_late(Warp& reader, const IdleRace& race) {
  const Machine& machine = *reader.machine;
  const Access access(reader, machine.launch.code[machine.events[time_of(race.read)].pc],
                      race.space);
  Conflict{access, lane_of(race.read), race.address, race.bytes, false, race.write, true}.refuse();
}

}  // namespace

void check_writers(const Access& access, int lane, const Page& page, u32 cell, u64 address,
                   u32 bytes) {
  const Stamp writers[] = {page.writers[cell], page.co_writers ? page.co_writers[cell] : 0};
  for (const Stamp writer : writers) {
    const Conflict conflict = {access, lane, address, bytes, false, writer, true};
    if (writer >= access.floor && !conflict.is_between_strong_accesses() &&
        !conflict.is_ordered()) {
      conflict.report();
    }
  }
  const Conflict last = {access, lane, address, bytes, false, writers[0], true};
  const Time since = max(access.warp.block->start_time, kFirstTime);
  if (access.by_async_proxy && access.space == kShared && time_of(last.other) >= since &&
      !last.event().by_async_proxy && !is_proxy_fenced(access.warp, lane, last.other)) {
    last.refuse("no fence.proxy.async in between, which wgmma and bulk copies need");
  }
}

void write_contested_cell(const Access& access, int lane, Page& page, u32 cell, u64 address,
                          u32 bytes, const u8* value) {
  const u32 at = cell << page.shift;
  const bool keeps_value =
      value && !(access.stamp & kInFlight) &&
      !memcmp(page.data + at, value + (at - address % kPageBytes), size_t(1) << page.shift);
  // An atomic whose result is used has seen all that came before it.
  const bool supersedes = !value && access.instruction.flags & kObserves;

  // Whether an earlier access must still be remembered.
  const auto lingers = [&](Stamp other, bool other_wrote) {
    if (other < access.floor) return false;
    const Conflict conflict = {access, lane, address, bytes, true, other, other_wrote};
    // A strong write cannot stand in for a plain access, since other strong ones pass it by.
    const bool outlasts = access.instruction.strength && !conflict.theirs().strength;
    if (access.plainly_follows(lane, other)) return outlasts;
    if (conflict.is_between_strong_accesses()) return !(supersedes && other_wrote);
    const bool may_repeat =
        other_wrote && keeps_value && !(other & kInFlight) && !conflict.loses_an_update();
    if (may_repeat && conflict.theirs().strength != kStrong) return true;
    if (!conflict.is_ordered()) conflict.report();
    return outlasts;
  };
  const bool keeps_writer = lingers(page.writers[cell], true);
  if (page.co_writers && !lingers(page.co_writers[cell], true)) page.co_writers[cell] = 0;
  if (page.readers && !lingers(page.readers[cell], false)) page.readers[cell] = 0;
  if (page.readers && !lingers(page.rivals[cell], false)) page.rivals[cell] = 0;
  if (keeps_writer && !page.co_writers) page.co_writers = new_cells(*access.warp.machine, page);
  (keeps_writer ? page.co_writers : page.writers)[cell] = access.stamp | lane;
}

void use_loaded(Warp& warp, Time load, Lanes lanes) {
  Machine& machine = *warp.machine;
  Event& event = machine.events[load];
  const Instruction& instruction = machine.launch.code[event.pc];
  if (instruction.flags & kWholeWarp) lanes = kAllLanes;
  lanes &= event.unused;
  event.unused &= ~lanes;
  if (!event.has_races || !lanes) return;
  for (u32 i = machine.idle_races.size; i-- > 0 && machine.idle_races[i].found > load;) {
    const IdleRace race = machine.idle_races[i];
    if (time_of(race.read) == load && lanes & only(lane_of(race.read))) refuse_late(warp, race);
  }
}

void use_replicas(Warp& warp, const Instruction& instruction, Lanes) {
  const Machine& machine = *warp.machine;
  const u64 groups = instruction.offset;
  for (u64 left = groups; left; left &= left - 1) {
    warp.use_times[__builtin_ctzll(left)] = machine.now();
  }
  if (!(warp.raced_groups & groups)) return;
  for (const IdleRace race : machine.idle_races) {
    const Event load = machine.events[time_of(race.read)];
    const Instruction& loading = machine.launch.code[load.pc];
    const bool is_own = load.block == warp.block->serial && load.warp == warp.index;
    if (is_own && loading.flags & kReplicated && groups >> loading.mode & 1)
      refuse_late(warp, race);
  }
}

void observe_writers(const Access& access, int lane, const Page& page, u64 address) {
  const u32 cell = address % kPageBytes >> page.shift;
  const Stamp writers[] = {page.writers[cell], page.co_writers ? page.co_writers[cell] : 0};
  for (const Stamp writer : writers) {
    if (writer >= access.floor && !precedes(access.warp, lane, writer)) {
      learn(access.warp, only(lane), just_event(*access.warp.machine, time_of(writer)));
    }
  }
}

void land(Block& block, const Transfer& transfer, Stamp landed) {
  Page& page = block.pages[transfer.address / kPageBytes];
  const u32 first = transfer.address % kPageBytes >> page.shift;
  for (u32 cell = first; cell < first + (transfer.bytes >> page.shift); ++cell) {
    if (page.writers[cell] == transfer.stamp) {
      page.writers[cell] = landed;
    } else if (page.readers) {
      if (page.readers[cell] == transfer.stamp) page.readers[cell] = landed;
      if (page.rivals[cell] == transfer.stamp) page.rivals[cell] = landed;
    }
  }
}

void forget_accesses(Page& page) {
  Stamp* const planes[] = {page.writers, page.co_writers, page.readers, page.rivals};
  for (Stamp* plane : planes) {
    for (u32 cell = 0; plane && cell < kPageBytes >> page.shift; ++cell) {
      if (plane[cell] && !(plane[cell] & kInFlight)) plane[cell] = stamp_of(kLongAgo);
    }
  }
}
