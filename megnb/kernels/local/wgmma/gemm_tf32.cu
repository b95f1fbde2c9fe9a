// All three passes of a wide layer in float32, as one 3xTF32 GEMM for each position on wgmma.
//
// Operands are split into high and low parts in registers, so both pass through them. A stays there
// as wgmma's fragments. B goes on to shared memory, and is transposed on the way if need be, as
// wgmma reads TF32 only K-major. operands.cuh says where each pass keeps them.
#include "common/tf32.cuh"
#include "common/wgmma.cuh"
#include "local/wgmma/operands.cuh"

constexpr int kTileK = kPanelRowBytes / sizeof(float), kSteps = 4;

// In a fragment, lane q of a quad has the K indices q, q + 4, ..., q + 28. The order of a sum is
// free, so its i-th is taken from where it can be loaded in vectors, and B is shuffled to match.
// With a Width of 4, lane 1 has 4 to 7 and 20 to 23.
template <int Width>
__device__ constexpr int k_of(int i, int q) {
  return (i / Width * 4 + q) * Width + i % Width;
}

template <int Width>
__device__ __forceinline__ void load_or_zero(float* to, const float* from, bool exists) {
  using Piece = Vector<float, Width>;
  const Piece piece = exists ? load_vector(reinterpret_cast<const Piece*>(from)) : Piece{};
  UNROLLED(i, Width) to[i] = piece.at[i];
}

// A thread's two rows of A.
template <class Pass, int Width>
class Fragments {
 public:
  __device__ __forceinline__ Fragments(const Pass& pass, const float* a, int row) : pass_(pass) {
    UNROLLED(half, 2) {
      const Offset line = pass.a_mn(row + 8 * half);
      rows_[half] = a + pass.a_origin + line.elements;
      exists_[half] = line.exists;
    }
  }

  __device__ __forceinline__ void load(int first_k) {
    UNROLLED(v, 2 * kSteps / Width) {
      const Offset k = pass_.a_k(first_k, k_of<Width>(v * Width, threadIdx.x % 4));
      UNROLLED(half, 2) {
        load_or_zero<Width>(values_[half] + v * Width, rows_[half] + k.elements,
                            k.exists && exists_[half]);
      }
    }
  }

  __device__ __forceinline__ void split(uint32 (&high)[kSteps][4], uint32 (&low)[kSteps][4]) const {
    UNROLLED(step, kSteps) {
      UNROLLED(i, 4) high[step][i] = __float_as_uint(values_[i % 2][2 * step + i / 2]);
      split_tf32<false>(high[step], low[step]);
      pin(high[step]);
      pin(low[step]);
    }
  }

 private:
  const Pass& pass_;
  const float* rows_[2];
  bool exists_[2];
  float values_[2][2 * kSteps];
};

// A thread's share of a K tile of B, on its way to a panel of high parts and one of low parts.
template <class Pass, int Columns, int Width, int Threads>
class Stager {
 public:
  static constexpr int kPartBytes = Columns * kPanelRowBytes;

  __device__ __forceinline__ Stager(const Pass& pass, const float* b, int first_n)
      : pass_(pass),
        first_(b + pass.b_origin + pass.b_mn(first_n + column()).elements),
        columns_left_(pass.n - first_n - column()) {}

  __device__ __forceinline__ void load(int first_k) {
    const int64 stride = pass_.b_mn(kAcross).elements - pass_.b_mn(0).elements;
    UNROLLED(j, kEach / kLoaded) {
      const int k = Pass::kBKMajor ? along() * Width : k_of<Width>(along() + j / 4 * kAlong, j % 4);
      const Offset term = pass_.b_k(first_k, k);
      UNROLLED(i, kSweeps) {
        load_or_zero<kLoaded>(values_[i] + j, first_ + term.elements + i * stride,
                              term.exists && i * kAcross < columns_left_);
      }
    }
  }

  __device__ __forceinline__ void store(uint8* stage) const {
    using Piece = Vector<uint32, Pass::kBKMajor ? 1 : 4>;
    constexpr int kStored = sizeof(Piece) / sizeof(uint32);
    UNROLLED(i, kSweeps) UNROLLED(j, kEach / kStored) {
      Piece high, low;
      memcpy(&high, values_[i] + j * kStored, sizeof high);
      split_tf32<true>(high.at, low.at);
      const int place =
          Pass::kBKMajor ? (along() / 4 * Width + j) * 4 + along() % 4 : (along() + j * kAlong) * 4;
      uint8* to = stage + panel_offset<float>(column() + i * kAcross, place);
      *reinterpret_cast<Piece*>(to) = high;
      *reinterpret_cast<Piece*>(to + kPartBytes) = low;
    }
  }

 private:
  // The threads stand kAlong K by kAcross N, with a warp's lanes the way that B is contiguous.
  static constexpr int kAcross = Pass::kBKMajor ? Threads * Width / kTileK : kWarp;
  static constexpr int kAlong = Threads / kAcross, kSweeps = Columns / kAcross;
  static constexpr int kEach = kTileK / kAlong, kLoaded = Pass::kBKMajor ? Width : 1;

  static __device__ __forceinline__ uint32 column() {
    return Pass::kBKMajor ? threadIdx.x / kAlong : threadIdx.x % kAcross;
  }
  static __device__ __forceinline__ uint32 along() {
    return Pass::kBKMajor ? threadIdx.x % kAlong : threadIdx.x / kAcross;
  }

  const Pass& pass_;
  const float* first_;
  int columns_left_;
  float values_[kSweeps][kEach];
};

// One result over a range of K, for when scaling has made it overflow.
template <class Pass>
__device__ float sum_by_fma(const Pass& pass, const float* a, const float* b, int m, int n,
                            int first_k, int end_k) {
  const Offset row = pass.a_mn(m);
  a += pass.a_origin + row.elements;
  b += pass.b_origin + pass.b_mn(n).elements;
  float sum = 0;
#pragma unroll 1
  for (int k = first_k; row.exists && k < end_k && sum == sum; ++k) {
    sum += a[pass.a_k(k, 0).elements] * b[pass.b_k(k, 0).elements];
  }
  return sum;
}

// Each warpgroup has 64 × Columns of the result. A is read in vectors of Width along K.
template <class Pass, int Warpgroups, int Columns, int Width, bool WritesPairs, int ResidentBlocks>
__global__ void __launch_bounds__(Warpgroups* kWarpgroup, ResidentBlocks)
    gemm_wgmma_tf32(const float* __restrict__ a, const float* __restrict__ b, float* result,
                    const __grid_constant__ Gemm gemm) {
  using B = Stager<Pass, Columns, Width, Warpgroups * kWarpgroup>;
  extern __shared__ __align__(1024) uint8 stages[];
  const auto stage = [&](uint32 tile) { return stages + tile % 2 * 2 * B::kPartBytes; };

  const Share<Pass, Warpgroups * kPanel, Columns, kTileK> share(gemm);
  const Pass& pass = share.pass;
  const int row = share.first_m + threadIdx.x / kWarp * 16 + threadIdx.x % kWarp / 4;
  Fragments<Pass, Width> fragments(pass, a, row);
  B stager(pass, b, share.first_n);
  stager.load(share.first_k);
  fragments.load(share.first_k);
  stager.store(stage(0));
  fence_async_proxy();
  stager.load(share.first_k + kTileK);

  // Tensor cores round their sums towards zero, which would bias a long one. So they add up one K
  // tile at a time, the small products first. The next tiles move while they work.
  float sums[Columns / 2] = {};
  const uint64 first_b = descriptor<true>(stages);
#pragma unroll 1
  for (int tile = 0; tile < share.tiles; ++tile) {
    const int first_k = share.first_k + tile * kTileK;
    const auto b_part = [&](int part, int step) {
      return advanced<true>(first_b, (tile % 2 * 2 + part) * B::kPartBytes, step * kWgmmaK);
    };
    uint32 high[kSteps][4], low[kSteps][4];
    float tile_sums[Columns / 2];
    fragments.split(high, low);
    __syncthreads();
    wgmma_fence();
    UNROLLED(step, kSteps) wgmma_tf32(tile_sums, low[step], b_part(0, step), step > 0);
    wgmma_commit();
    if (tile + 1 < share.tiles) {
      stager.store(stage(tile + 1));
      fence_async_proxy();  // before the loads, which it would wait for
    }
    UNROLLED(step, kSteps) wgmma_tf32(tile_sums, high[step], b_part(1, step), true);
    wgmma_commit();
    if (tile + 1 < share.tiles) fragments.load(first_k + kTileK);
    if (tile + 2 < share.tiles) stager.load(first_k + 2 * kTileK);
    UNROLLED(step, kSteps) wgmma_tf32(tile_sums, high[step], b_part(0, step), true);
    wgmma_commit();
    wgmma_wait<0>();
    pin(tile_sums);
    UNROLLED(i, Columns / 2) sums[i] += tile_sums[i];
  }

  constexpr float kUnscale = 1 / (kTf32Scale * kTf32Scale);
  const int column = share.first_n + threadIdx.x % 4 * 2;
  UNROLLED(half, 2) {
    const int m = row + 8 * half;
    if (m >= pass.m) continue;
    float* to = result + share.part * gemm.part_size + pass.result_row(m) + column;
    float total = 0;
    UNROLLED(i, Columns / 8) {
      const float* first = sums + 4 * i + 2 * half;
      const Vector<float, 2> pair{{first[0] * kUnscale, first[1] * kUnscale}};
      total += pair.at[0] + pair.at[1];
      if (!WritesPairs) {
        UNROLLED(j, 2) if (column + 8 * i + j < pass.n) to[8 * i + j] = pair.at[j];
      } else if (column + 8 * i < pass.n) {
        store_vector(reinterpret_cast<Vector<float, 2>*>(to + 8 * i), pair);
      }
    }
    if (isfinite(total)) continue;
    const int end_k = min(share.first_k + share.tiles * kTileK, pass.k);
#pragma unroll 1
    for (int n = 0; n < Columns && column + n < pass.n; n += n % 2 ? 7 : 1) {
      if (!isfinite(to[n])) to[n] = sum_by_fma(pass, a, b, m, column + n, share.first_k, end_k);
    }
  }
}
