// One mma step of a position's product, and its operands: 16 terms in half types and 8 in 3xTF32.
#pragma once

#include "common/async_copy.cuh"
#include "common/matrix.cuh"
#include "local/fused/patch.cuh"

template <class T>
constexpr int kMmaK = 2 * kVector<T>;
// Of each column of B, a lane holds this many terms. Which ones is free, if A is read to match.
template <class T>
constexpr int kLaneTerms = kMmaK<T> / 4;

// A warp waits for its weights, which is far shorter if the block has asked L2 for them.
template <int Threads, class T>
__device__ __forceinline__ void prefetch_run(const T* weights, int count) {
  constexpr int kLine = 128 / sizeof(T);
#pragma unroll 1
  for (int i = threadIdx.x * kLine; i < count; i += Threads * kLine) prefetch(weights + i);
}

// Reads A, with a row for each of 16 samples, from a patch.
template <class T, class P>
class Samples {
 public:
  Samples() = default;

  // Lane q of a quad has its i-th term at the pixel place(q, i), from a window's corner.
  template <class Place>
  __device__ __forceinline__ explicit Samples(Place place) {
    const uint32 lane = threadIdx.x % kWarp;
    if constexpr (sizeof(T) == 2) {
      offsets_[0] =
          16 * (place(lane % 8 / 2, lane / 16 * 2 + lane % 2) + lane / 8 % 2 * P::kPlanePitch);
    } else {
      UNROLLED(i, 2) {
        offsets_[i] = 16 * (place(lane % 4, i) + lane / 8 * P::kPlanePitch) + lane / 4 % 2 * 8;
      }
    }
  }

  __device__ __forceinline__ void load(uint32 (&a)[4], const uint4* corner, int tile) const {
    const auto* from =
        reinterpret_cast<const uint8*>(corner + tile * 16 / kVector<T> * P::kPlanePitch);
    if constexpr (sizeof(T) == 2) {
      ldmatrix<4, true>(a, from + offsets_[0]);
    } else {
      UNROLLED(i, 2) {
        const uint2 pair = *reinterpret_cast<const uint2*>(from + offsets_[i]);
        a[2 * i] = pair.x, a[2 * i + 1] = pair.y;
      }
    }
  }

 private:
  uint32 offsets_[sizeof(T) / 2];
};

// The sample in a row of A. ldmatrix cannot transpose floats, so their rows r and r + 8 are the
// neighbours 2r and 2r + 1, which one load brings.
template <class T>
__device__ __forceinline__ int sample_in(uint32 row) {
  return sizeof(T) == 2 ? row : row / 16 * 16 + row % 8 * 2 + row / 8 % 2;
}

// sums += a · b for TilesM × TilesN mma tiles. load_a(a, m) gives the fragment of tile m.
template <class T, int TilesM, int TilesN, class LoadA>
__device__ __forceinline__ void multiply_add(float (&sums)[TilesM][TilesN][4], LoadA load_a,
                                             uint32 (&b)[TilesN][2]) {
  uint32 b_low[TilesN][2];
  if constexpr (kSame<T, float>) UNROLLED(n, TilesN) split_tf32<true>(b[n], b_low[n]);
  UNROLLED(m, TilesM) {
    uint32 a[4], a_low[4];
    load_a(a, m);
    if constexpr (kSame<T, float>) split_tf32<false>(a, a_low);
    UNROLLED(n, TilesN) {
      if constexpr (kSame<T, float>) {
        // Tensor cores round their sums towards zero, which would bias a long one.
        float step[4] = {};
        mma<T>(step, a_low, b[n]);
        mma<T>(step, a, b_low[n]);
        mma<T>(step, a, b[n]);
        UNROLLED(i, 4) sums[m][n][i] += step[i];
      } else {
        mma<T>(sums[m][n], a, b[n]);
      }
    }
  }
}

// The value of one of those sums. In float32, one that is not finite must be redone by FMAs.
template <class T>
__device__ __forceinline__ float unscaled(float sum) {
  return kSame<T, float> ? sum * (1 / (kTf32Scale * kTf32Scale)) : sum;
}
