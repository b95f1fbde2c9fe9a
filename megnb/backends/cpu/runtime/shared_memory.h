// Races and uninitialised reads in shared memory.
//
// Each byte remembers its last writer and two readers as stamps: a time and a thread. Time moves at
// barriers and at __syncwarp. Two accesses race if one writes and neither of these lies between
// them, so a race is found whichever order the threads ran in.
#pragma once

#include "launch.h"

using Stamp = int32_t;
constexpr Stamp kThreadBits = kMaxThreads - 1, kWarpBits = kMaxThreads - kWarpSize;
constexpr Stamp kAtomic = kMaxThreads;
constexpr Stamp kTick = 2 * kMaxThreads;
constexpr Stamp kInFlight = INT32_MAX - kTick + 1;  // the time of a copy that was not waited for

enum Access { kRead, kWrite, kAtomicUpdate, kAsyncWrite };

class SharedMemory {
 public:
  // Each array starts on such a boundary (see __shared__), which leaves a gap behind it.
  static constexpr size_t kSpacing = 64 << 10;
  static constexpr size_t kMaxSpan = 256 * kSpacing;

  bool begin_launch() {
    uintptr_t stop = 0;
    base_ = UINTPTR_MAX;
    overwrite_count_ = 0;
    for (const Region& region : launch) {
      if (!region.shared) continue;
      if (region.start < base_) base_ = region.start;
      if (region.start + region.bytes > stop) stop = region.start + region.bytes;
    }
    span_ = stop ? stop - base_ : 0;
    if (span_ > kMaxSpan) return false;
    memset(limits_, 0, sizeof limits_);
    for (const Region& region : launch) {
      if (!region.shared) continue;
      const size_t start = region.start - base_, limit = start + region.bytes;
      for (size_t at = start; at < limit; at += kSpacing) limits_[at / kSpacing] = limit;
    }
    if (span_ > widest_span_) widest_span_ = span_;
    return true;
  }

  void begin_block() {
    if (!span_) return;
    pass_barrier();
    block_start_ = now_;
    // NaN, for the reads of MEGNB_UNWATCHED functions.
    for (const Region& region : launch) {
      if (region.shared) memset(reinterpret_cast<void*>(region.start), 0xff, region.bytes);
    }
  }

  // Drops the marks of copies that a launch which was cut short left in flight.
  void forget() {
    for (size_t at = 0; at < span_; ++at) {
      if (writers_[at] >= kInFlight) writers_[at] = kTick;
    }
  }

  void pass_barrier() { barrier_ = tick(); }

  void sync_lanes(int warp, unsigned lanes, bool whole_warp) {
    const Stamp time = tick();
    if (whole_warp) {
      warp_synced_[warp] = time;
      return;
    }
    // Each lane learns of all that any of the others was ordered after.
    Stamp known[kWarpSize] = {};
    Stamp(*const clocks)[kWarpSize] = lane_synced_ + warp * kWarpSize;
    for (unsigned rest = lanes; rest; rest &= rest - 1) {
      const int lane = __builtin_ctz(rest);
      for (int other = 0; other < kWarpSize; ++other) {
        if (clocks[lane][other] > known[other]) known[other] = clocks[lane][other];
      }
      known[lane] = time;
    }
    for (unsigned rest = lanes; rest; rest &= rest - 1) {
      memcpy(clocks[__builtin_ctz(rest)], known, sizeof known);
    }
  }

  INLINE bool holds(uintptr_t address, size_t bytes) const {
    const size_t at = address - base_;
    return at < span_ && at + bytes <= limits_[at / kSpacing];
  }

  // Deals with all bytes at once where it is plain that none of them races.
  template <Access Kind, int Bytes>
  INLINE void access(uintptr_t address) {
    if constexpr (Bytes > kVectorStamps) {
      if (try_access<Kind, kVectorStamps>(address - base_)) {
        return access<Kind, Bytes - kVectorStamps>(address + kVectorStamps);
      }
    } else if (try_access<Kind, Bytes>(address - base_)) {
      return;
    }
    access(Kind, address, Bytes);
  }

  __attribute__((noinline)) void access(Access kind, uintptr_t address, size_t bytes) {
    const Stamp me = now_ | thread_id;
    check_overwrites();
    for (size_t at = address - base_, stop = at + bytes; at < stop; ++at) {
      const Stamp writer = writers_[at];
      const bool reads = kind == kRead || kind == kAtomicUpdate;
      if (writer < block_start_) {
        if (reads) refuse_uninitialised(address, bytes, at);
      } else if (!precedes(writer) && !(kind == kAtomicUpdate && writer & kAtomic)) {
        const bool plain = kind == kWrite && writer < kInFlight && !(writer & kAtomic);
        if (!plain || bytes > kMaxOverwrite) refuse_race(kind, address, bytes, writer, "wrote");
        overwrites_[overwrite_count_++] = {
            megnb_report.instruction, address, bytes, at, writer, byte(at)};
      }
      if (kind == kRead) {
        (precedes(readers_[at]) ? readers_ : rivals_)[at] = me;
        continue;
      }
      if (!precedes(readers_[at])) refuse_race(kind, address, bytes, readers_[at], "read");
      if (!precedes(rivals_[at])) refuse_race(kind, address, bytes, rivals_[at], "read");
      if (kind != kAtomicUpdate) {
        writers_[at] = kind == kWrite ? me : kInFlight | thread_id;
      } else if (precedes(writer)) {  // else the earlier thread stays, for this one's next read
        writers_[at] = me | kAtomic;
      }
    }
  }

  // Threads may race to store the same value, as in `found = true`. A hook runs before its store,
  // so the values are compared later, but before another thread runs.
  INLINE void check_overwrites() {
    while (overwrite_count_) {
      const Overwrite& suspect = overwrites_[--overwrite_count_];
      if (byte(suspect.at) == suspect.old) continue;
      megnb_report.instruction = suspect.instruction;
      refuse_race(kWrite, suspect.address, suspect.bytes, suspect.writer, "wrote");
    }
  }

  INLINE void land_copy(uintptr_t address, int bytes) {
    const Stamp me = now_ | thread_id;
    for (int i = 0; i < bytes; i += 4) store<4>(writers_ + (address - base_) + i, Stamps<4>{} + me);
  }

 private:
  static constexpr size_t kMaxOverwrite = 16;
  struct Overwrite {
    const void* instruction;
    uintptr_t address;
    size_t bytes, at;
    Stamp writer;
    char old;
  };

  char byte(size_t at) const { return *reinterpret_cast<const char*>(base_ + at); }

#ifdef __AVX2__
  static constexpr int kVectorStamps = 8;
#else
  static constexpr int kVectorStamps = 4;
#endif
  template <int Count>
  struct Vector {
    typedef Stamp Type __attribute__((vector_size(Count * sizeof(Stamp))));
  };
  template <int Count>
  using Stamps = typename Vector<Count>::Type;

  template <int Count>
  static INLINE Stamps<Count> load(const Stamp* from) {
    Stamps<Count> stamps;
    memcpy(&stamps, from, sizeof stamps);
    return stamps;
  }

  template <int Count>
  static INLINE void store(Stamp* to, Stamps<Count> stamps) {
    memcpy(to, &stamps, sizeof stamps);
  }

  template <int Count>
  static INLINE bool all(Stamps<Count> truths) {
#ifdef __AVX2__
    typedef float Floats4 __attribute__((vector_size(16))),
        Floats8 __attribute__((vector_size(32)));
    if constexpr (Count == 8) return __builtin_ia32_movmskps256(Floats8(truths)) == 0xff;
    if constexpr (Count == 4) return __builtin_ia32_movmskps(Floats4(truths)) == 0xf;
#endif
    Stamp every = -1;
    for (int i = 0; i < Count; ++i) every &= truths[i];
    return every;
  }

  // As `precedes`, but blind to a __syncwarp of only some lanes.
  template <class Many>
  INLINE Many plainly_precede(Many stamps) const {
    const Many differences = stamps ^ thread_id;
    return (stamps < barrier_) | (((differences & kThreadBits) == 0) & (stamps < kInFlight)) |
           (((differences & kWarpBits) == 0) & (stamps < warp_synced_[thread_id / kWarpSize]));
  }

  template <Access Kind, int Count>
  INLINE bool try_access(size_t at) {
    const auto writers = load<Count>(writers_ + at), readers = load<Count>(readers_ + at);
    const auto rivals = load<Count>(rivals_ + at);
    const auto me = Stamps<Count>{} + (now_ | thread_id);
    if constexpr (Kind == kRead) {
      const auto written = writers >= block_start_;
      if (!all<Count>(written & (writers < barrier_)) &&
          !all<Count>(written & plainly_precede(writers))) {
        return false;
      }
      const auto replaced = plainly_precede(readers);
      store<Count>(readers_ + at, (me & replaced) | (readers & ~replaced));
      store<Count>(rivals_ + at, (rivals & replaced) | (me & ~replaced));
    } else {
      if (!all<Count>((writers < barrier_) & (readers < barrier_) & (rivals < barrier_)) &&
          !all<Count>(plainly_precede(writers) & plainly_precede(readers) &
                      plainly_precede(rivals))) {
        return false;
      }
      store<Count>(writers_ + at, Kind == kWrite ? me : Stamps<Count>{} + (kInFlight | thread_id));
    }
    return true;
  }

  // Whether an access is sure to come before what the running thread does now.
  bool precedes(Stamp stamp) const {
    const int other = stamp & kThreadBits;
    if (stamp < barrier_) return true;
    if (stamp >= kInFlight || other / kWarpSize != thread_id / kWarpSize) return false;
    return other == thread_id || stamp < warp_synced_[other / kWarpSize] ||
           stamp < lane_synced_[thread_id][other % kWarpSize];
  }

  Stamp tick() {
    if (now_ + kTick == kInFlight) rewind();
    return now_ += kTick;
  }

  // Time has run out of bits, so all that has happened is moved to before a barrier.
  COLD void rewind() {
    for (size_t at = 0; at < widest_span_; ++at) {
      Stamp& writer = writers_[at];
      if (!writer) continue;
      if (writer < kInFlight) writer = writer < block_start_ ? 0 : kTick;
      readers_[at] = rivals_[at] = 0;
    }
    memset(warp_synced_, 0, sizeof warp_synced_);
    memset(lane_synced_, 0, sizeof lane_synced_);
    block_start_ = kTick;
    now_ = barrier_ = 2 * kTick;
  }

  [[noreturn]] COLD void refuse_uninitialised(uintptr_t address, size_t bytes, size_t at) const {
    const Region& region = *nearest_region(address);
    fault("uninitialised-shared", "%s, but no thread of the block has written byte %zu yet",
          name_access("reads", address, bytes, region).text, base_ + at - region.start);
  }

  [[noreturn]] COLD void refuse_race(Access kind, uintptr_t address, size_t bytes, Stamp other,
                                     const char* deed) const {
    const Phrase access =
        name_access(kind == kRead ? "reads" : "writes", address, bytes, *nearest_region(address));
    const Phrase rival = name_thread(other & kThreadBits);
    if (other >= kInFlight) {
      fault("shared-race", "%s, where %s has an asynchronous copy that it has not waited for",
            access.text, rival.text);
    }
    fault("shared-race", "%s, which %s %s with no %s in between", access.text, rival.text, deed,
          (other ^ thread_id) & kWarpBits ? "__syncthreads()" : "__syncwarp() or __syncthreads()");
  }

  uintptr_t base_;
  size_t span_, widest_span_;
  int overwrite_count_;
  Overwrite overwrites_[kMaxOverwrite];
  Stamp now_, barrier_, block_start_;
  Stamp warp_synced_[kMaxThreads / kWarpSize];
  uint32_t limits_[kMaxSpan / kSpacing];  // where the array in each stretch ends
  Stamp lane_synced_[kMaxThreads][kWarpSize];
  // A reader stays until one that is ordered after it comes. Any other is its rival. The odd
  // lengths keep one byte's three stamps in different cache sets.
  alignas(64) Stamp writers_[kMaxSpan + 336], readers_[kMaxSpan + 336], rivals_[kMaxSpan];
};

static SharedMemory shared_memory;
