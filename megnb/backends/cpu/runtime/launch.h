// What Python hands to the interpreter and gets back. ../abi.py mirrors this file.
#pragma once

#include "support.h"

struct Warp;
struct Instruction;
struct Operation;

// A slot holds 32 bits for each lane, and a 64-bit value takes two. The first slots are constants,
// and slot 0 is zero, which also stands for "none". Narrower values are zero-extended, and a
// predicate is all zeros or all ones.
using Slot = u32;

using Handler = void (*)(Warp&, const Instruction&, Lanes);
using Lanewise = void (*)(void* d, const void* a, const void* b, const void* c);

enum Space : u8 { kGlobal, kShared, kLocal, kGeneric };

// A generic address has its space in the top byte. Global addresses are the host's own.
constexpr int kSpaceShift = 56;
// A local address is its frame's start << 32 | its object << 20 | kLocalBias + its offset, so
// that an overrun never reaches another object.
constexpr u32 kLocalBias = 1 << 19;

enum Strength : u8 { kPlain, kVolatile, kStrong };

enum Flag : u16 {
  kNegatedGuard = 1,
  kWideAddress = 2,  // `a` has 64 bits
  kAcquires = 4,
  kReleases = 8,
  kBlockScope = 16,
  kObserves = 32,      // what it reads may tell the thread how far others have come
  kHasLine = 64,       // the compiler did not merge it from several lines
  kSpeculative = 128,  // a load whose value may go unused, as a prefetch past the last tile does
  kWholeWarp = 256,    // each lane loads for others, as in ldmatrix
  kWritesBack = 512,   // a volatile store of what it computed from that word, as in `*p += 1`
  kOfGroups = 1024,    // it stands in the headers of cooperative groups
  kReplicated = 2048,  // a load that other warps may repeat to no effect; `mode` is its group
};
constexpr int kLoadGroups = 63;  // so that a mask of them fits an instruction's offset

struct Instruction {
  Lanewise lanewise;  // a shorter way than `run`, if it has one; megnb_link sets both
  Handler run;
  const Operation* operation;
  i64 offset;  // of an address, or a branch's target
  Slot d, a, b, c, e, guard;
  u32 list;  // where any further operands start in Launch::lists
  u16 flags;
  u8 mode;  // each operation has its own meanings
  Space space;
  Strength strength;
  u8 bytes, count;   // an access moves `count` elements of `bytes` each
  u8 counted_bytes;  // its width once ptxas has merged neighbours: 0 if another took it over
};

struct Region {
  u64 start, bytes;
  u64 allocation;  // the address that a GPU would have aligned to 256 bytes
  const char* name;
  bool is_writable;
  bool is_result;  // no unset value may be left in it
  bool is_set;     // from the start, whatever it holds

  bool holds(u64 address, u64 count) const {
    return address - start <= bytes && count <= bytes - (address - start);
  }
};

struct LocalObject {
  u32 offset, bytes;
};

// For each instruction. Traffic is by space (global, shared) and direction.
enum Direction { kLoad, kStore, kUpdate };
struct Counts {
  u64 executions, lanes, divergences;
  struct {
    u64 requests, passes, ideal_passes;  // a pass is a sector or a wavefront
  } traffic[2][3];
};

struct Launch {
  const Instruction* code;
  const u32* lists;
  const u32 (*constants)[2];  // the two words that alternate in each constant slot
  const LocalObject* locals;
  const u8* parameters;
  const Region *regions, *shared_regions;
  Counts* counts;  // null unless it is profiled
  u32 code_size, entry, constant_slots, slots, local_count, stack_bytes;
  u32 region_count, shared_count, resident_blocks;
  u32 grid[3], block[3];
  u32 sampled_blocks;  // if not 0, only so many of them run, from all over the grid
};

// kTainted is kDone, but an unset value was left in memory that is no result.
enum Status { kDone, kPaused, kFaulted, kTainted, kOutOfMemory };

struct Report {
  u64 progress;  // threads that ended, and words first touched while tracing
  u64 finished_blocks;
  u64 block;
  u32 thread, pc;
  const char* cause;
  const char* printed;
  u32 printed_bytes;
  char detail[1024];  // \1 and \2 enclose the number of an instruction, which stands for its line
};
