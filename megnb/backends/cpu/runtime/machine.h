// The state of a launch: its blocks, their warps, and their registers.
#pragma once

#include "launch.h"

struct Machine;
struct Block;

// Each access of a warp to watched memory is an event, and their numbers serve as the time.
using Time = u32;
struct Event {
  u32 block;
  u32 pc : 24, warp : 5;
  u32 by_warpgroup : 1;    // any thread of the warp's group may vouch for it
  u32 by_async_proxy : 1;  // wgmma and bulk copies
  u32 has_races : 1;       // in Machine::idle_races
  Lanes unused;            // those of a speculative load whose values nothing has used yet
};

// An event and a lane. Events 0 (never) and 1 (long ago) precede everything.
using Stamp = u32;
constexpr Time kLongAgo = 1, kFirstTime = 2;
constexpr Stamp kInFlight = 1u << 31;  // asynchronous, and not waited for yet
INLINE Stamp stamp_of(Time time, int lane = 0) { return time << 5 | lane; }
INLINE Time time_of(Stamp stamp) { return (stamp & ~kInFlight) >> 5; }
INLINE int lane_of(Stamp stamp) { return stamp % kWarpSize; }

// Where an unset value came from.
struct Origin {
  enum Kind : u32 { kRegister, kShuffle, kLocalMemory, kSharedMemory, kGlobalMemory } kind;
  u32 pc;
  u64 address;
};

// What is wrong with the suspect lanes of a register. All zeros means wholly unset.
struct Taint {
  Lanes sound;    // set, though perhaps still being computed
  Lanes partial;  // Warp::shadows has their unset bits
  u32 group;      // of the wgmma that computes it, if any
  Time load;      // the speculative load that it came from, if any
  Lanes loaded;   // those that hold that load's values, set or not
  Origin origin;
};

// A race of a speculative or replicated load, which does no harm unless its value is used.
struct IdleRace {
  Stamp read, write;
  Time found;
  Space space;
  u8 bytes;
  u64 address;
};

// What is remembered of 1 KiB of memory. It is cut into cells as small as its smallest access.
constexpr u32 kPageBytes = 1024;
struct Page {
  u8* data;
  u8* unset;                    // a bit for each bit of data; null if all are set
  Stamp *writers, *co_writers;  // the second is one that the first does not precede
  Stamp *readers, *rivals;      // likewise
  Origin origin;                // of the last unset value that was stored
  u16 limit;                    // bytes in use, in shared memory
  u8 shift;                     // log2 of a cell's bytes
  bool is_tainted;
};

// A region of global memory. Those that overlap share their pages.
struct Mapping : Region {
  u64 low, high;  // the bounds of all that overlap it
  Page* pages;    // indexed by address / kPageBytes; null if it is constant and wholly set
};

// A set of events, as a graph: those of its parents, and some of one warp (see ordering.h).
using NodeId = u32;
struct Node {
  Time time;  // all of its events are earlier
  NodeId parents[2];
  u32 visit;
  u32 block, warp;
  Lanes lanes;
  Time barrier_time, synced_time;
  Time event;  // or else just this one
};

struct Knowledge {
  NodeId known;                        // precedes what the thread does now
  NodeId observed_in_block, observed;  // will, after a fence of that scope or of the device's
  NodeId released_to_block, released_to_device;  // goes with its next strong write
};

// What a strong read of an address learns.
struct Signal {
  const u8* data;
  NodeId for_device, for_block;
  u32 block;
};

// Up to 16 bytes of shared memory that an asynchronous operation reads or writes.
struct Transfer {
  u32 address;
  u32 group;  // its commit group, or its mbarrier's phase
  Stamp stamp;
  u32 bytes;
};

struct TransferQueue {
  List<Transfer> transfers;
  u32 open_group[kWarpSize];
};

struct Mbarrier {
  u32 address, phase;
  i32 expected, pending, pending_bytes;
  NodeId arrived, completed;
  List<Transfer> transfers;
};

struct ProxyFence {
  Time time;
  Lanes lanes;
  NodeId covered;
};

struct Warp {
  Machine* machine;
  Block* block;
  u32 index;

  u32* registers;  // indexed from slot 0, although only `constants` has the first slots
  const u32* constants;
  Slot constant_slots;
  Lanes* suspects;  // for each slot, the lanes that its Taint speaks of
  Taint* taints;
  u64 (*shadows)[kWarpSize];
  bool has_taints;
  u8* stacks;  // for each lane its local memory, and then as many bytes for the unset bits
  u32 thread_index[3][kWarpSize];

  // The active lanes are at `pc`, and run until they reach `limit`, where others wait.
  u32 pc, limit;
  Lanes present, live, active;
  Lanes yielded;                          // they spin, so others go first
  Lanes at_barrier, meeting, converging;  // three ways to be blocked
  Lanes unchecked_exits;                  // since the last barrier
  u32 lane_pc[kWarpSize];
  u32 last_store[kWarpSize];  // the pc after it
  Lanes meeting_masks[kWarpSize];
  u32 barrier;
  bool is_spinning;
  struct {
    u64 signature;
    u32 repeats;
  } polls[8];

  Time synced_time;  // of the last __syncwarp of all lanes
  Time met_time;     // of the last shuffle or vote of all lanes
  Knowledge knowledge[kWarpSize];
  struct Proof {
    Time event;
    NodeId root;
    Lanes lanes;
  } proofs[64], proxy_proofs[64];
  Time use_times[kLoadGroups];  // of the last store from each group of replicated loads
  u64 raced_groups;             // those that are in Machine::idle_races

  TransferQueue copies, bulk_stores;
  List<Transfer> wgmma_reads;
  u32 committed_groups, finished_groups;  // of wgmma

  template <class T = u32>
  INLINE const T* source(Slot slot) const {
    return reinterpret_cast<const T*>((slot < constant_slots ? constants : registers) +
                                      size_t(slot) * kWarpSize);
  }
  template <class T = u32>
  INLINE T* target(Slot slot) const {
    return reinterpret_cast<T*>(registers + size_t(slot) * kWarpSize);
  }
  template <class T>
  INLINE void write(Slot slot, const T* values, Lanes lanes) {
    suspects[slot] &= ~lanes;
    if (lanes == live) {
      memcpy(target(slot), values, sizeof(T) * kWarpSize);
    } else {
      blend(target<T>(slot), values, lanes);
    }
  }
  template <class T>
  INLINE void write_lane(Slot slot, int lane, T value) {
    suspects[slot] &= ~only(lane);
    target<T>(slot)[lane] = value;
  }

  Lanes blocked() const { return at_barrier | meeting | converging; }

  // Takes lanes off the running path. They go on at `to` when their turn comes.
  INLINE void divert(Lanes lanes, u32 to) {
    fill(lane_pc, to, lanes);
    active &= ~lanes;
    limit = 0;
  }
};

constexpr int kNamedBarriers = 16, kWarpgroupWarps = 4, kMaxWarps = 32;
struct Barrier {
  u32 arrived, waiting;  // a bit for each warp
  u32 expected_warps;    // 0 for all that are left
  u32 votes, voters;
  const Instruction* first;  // the __syncthreads() that `first_thread` waits in
  u32 first_thread;
};

struct Block {
  u64 number;  // in the grid, with x running fastest
  u32 serial;  // its low bits
  u32 index[3];
  Warp* warps;
  u32 live_warps;  // a bit for each
  u32 next_warp;
  u32 stalls;  // polls of global memory that found nothing new
  Page* pages;
  Time start_time, barrier_time;
  bool has_knowledge;
  Barrier barriers[kNamedBarriers + kMaxWarps / kWarpgroupWarps];  // the last are for wgmma
  NodeId barrier_arrivals[kNamedBarriers];
  List<Mbarrier> mbarriers;
  List<ProxyFence> proxy_fences;
};

struct Machine {
  Report report;  // first, so that Python can read it
  Launch launch;
  Arena arena;
  jmp_buf escape;  // where a fault goes
  u32* constants;
  u32 warp_count, shared_pages;

  u64 block_count, next_block;
  List<Block*> resident, spare;
  u32 current;
  i64 budget;  // instructions until the running warp must give way

  Mapping* mappings;
  struct TaintedPage {
    Page* page;
    const Mapping* mapping;
  };
  List<TaintedPage> tainted_pages;
  u8* touched;  // a bit for each word, to tell new work from a loop
  bool is_tracing;

  List<Event> events;
  List<IdleRace> idle_races;
  List<Node> nodes;
  List<NodeId> stack;
  u32 visits;
  struct Shortcut {
    NodeId root, node;
  }* shortcuts;
  Signal* signals;  // a hash table
  u32 signal_count, signal_capacity;

  struct {
    u32 wait, store;
    bool follows;
  } verdicts[16];
  List<char> printed;

  Time now() const { return events.size; }
  u32 pc_of(const Instruction& instruction) const { return &instruction - launch.code; }
  const u32* list_of(const Instruction& instruction) const {
    return launch.lists + instruction.list;
  }
};
