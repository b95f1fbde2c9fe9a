// Writes a run of elements that starts anywhere, from shared memory, in whole sectors where it can.
// L2 takes far longer over a sector that comes in several parts.
#pragma once

#include "common/types.cuh"

template <class T>
class Run {
 public:
  // The run is staged with the misalignment of `to`, so `scratch` needs a sector to spare.
  __device__ __forceinline__ Run(T* to, T* scratch)
      : lead_(reinterpret_cast<uint64>(to) / sizeof(T) % kSector),
        sector_(to - lead_),
        scratch_(scratch) {}

  __device__ __forceinline__ T* staged() const { return scratch_ + lead_; }

  // By a warp or more, of which this is thread `rank`.
  __device__ __forceinline__ void write(int count, int rank, int threads) const {
    using Piece = Vector<T, kSector / 2>;
    const int end = lead_ + count, body = lead_ ? kSector : 0;
    const int tail = max(end & -kSector, body);
#pragma unroll 2
    for (int i = body + rank * (kSector / 2); i < tail; i += threads * (kSector / 2)) {
      store_vector(reinterpret_cast<Piece*>(sector_ + i),
                   load_vector(reinterpret_cast<const Piece*>(scratch_ + i)));
    }
    const int edge = rank < body ? rank : tail + rank - body;
    if (edge >= lead_ && edge < end) sector_[edge] = scratch_[edge];
  }

 private:
  static constexpr int kSector = 32 / sizeof(T);

  int lead_;
  T *sector_, *scratch_;
};
