// All three passes of a wide layer in a half type, as one GEMM for each position on Hopper's wgmma.
//
// A block computes one tile of one position's product. Its threads gather K tiles of both operands
// by cp.async, a few stages ahead, and its warpgroups multiply them straight from shared memory.
// operands.cuh says where each pass keeps them.
#include "common/async_copy.cuh"
#include "local/wgmma/epilogue.cuh"
#include "local/wgmma/operands.cuh"

// Copies K tiles of one operand, Panels × 64 of M or N by 64 of K, in vectors of Width elements.
// With WholeTiles, all of a tile's elements lie one distance from those of the tile at K = 0. With
// Dense, each panel of an MN-major operand follows the one before.
template <class T, bool KMajor, bool WholeTiles, bool Dense, int Panels, int Width, int Threads>
class Loader {
 public:
  // mn_offset(i) is that of the tile's M or N index i, and k_offset(first, i) the pass's.
  template <class MnOffset, class KOffset>
  __device__ __forceinline__ Loader(const T* origin, MnOffset mn_offset, KOffset k_offset) {
    UNROLLED(i, kLines) {
      const Offset line = mn_offset(KMajor ? row() + i * kRows : column() + i * kPanel);
      exists_[i] = line.exists;
      if (i >= kPointers) continue;
      UNROLLED(sweep, kOwnSweeps) {
        const T*& from = lines_[sweep][i];
        from = origin + line.elements + (WholeTiles ? k_offset(0, k_of(sweep)).elements : 0);
        asm("" : "+l"(from));  // or the compiler works it out again for every tile
      }
    }
  }

  // `distance` is k_offset(first, 0).
  template <class KOffset>
  __device__ __forceinline__ void copy(uint8* tile, int first, int64 distance,
                                       KOffset k_offset) const {
    tile += panel_offset<T>(row(), column());
    UNROLLED(sweep, kSweeps) {
      const Offset k = k_offset(first, k_of(sweep));
      UNROLLED(i, kLines) {
        const int place = KMajor ? i * kSweepBytes : i * kPanelBytes + sweep * kSweepBytes;
        const T* from =
            lines_[sweep % kOwnSweeps][i % kPointers] + (WholeTiles ? distance : k.elements);
        copy_async<Width * sizeof(T)>(tile + place, from + i / kPointers * kPanel,
                                      k.exists && exists_[i]);
      }
    }
  }

 private:
  // In a sweep, the block's threads copy kRows rows of a panel.
  static constexpr int kLanes = kPanel / Width, kRows = Threads / kLanes;
  static constexpr int kSweeps = KMajor ? 1 : kPanel / kRows, kSweepBytes = kRows * kPanelRowBytes;
  static constexpr int kLines = KMajor ? Panels * kPanel / kRows : Panels;
  static constexpr int kOwnSweeps = WholeTiles ? kSweeps : 1, kPointers = Dense ? 1 : kLines;
  static_assert(kRows % 8 == 0, "every sweep must meet the swizzle in the same phase");

  static __device__ __forceinline__ int row() { return threadIdx.x / kLanes; }
  static __device__ __forceinline__ int column() { return threadIdx.x % kLanes * Width; }
  static __device__ __forceinline__ int k_of(int sweep) {
    return KMajor ? column() : row() + sweep * kRows;
  }

  const T* lines_[kOwnSweeps][kPointers];  // this thread's M or N indices
  bool exists_[kLines];
};

// Each warpgroup has PanelsM × PanelsN panels of the result. Result is T, or float under split-K.
template <class T, class Result, class Pass, int Warpgroups, int PanelsM, int PanelsN, int Width,
          int Stages, int ResidentBlocks>
__global__ void __launch_bounds__(Warpgroups* kWarpgroup, ResidentBlocks)
    gemm_wgmma(const T* __restrict__ a, const T* __restrict__ b, Result* __restrict__ result,
               const __grid_constant__ Gemm gemm) {
  constexpr int kThreads = Warpgroups * kWarpgroup, kPanelsA = Warpgroups * PanelsM;
  constexpr int kABytes = kPanelsA * kPanelBytes, kStageBytes = kABytes + PanelsN * kPanelBytes;
  constexpr int kAhead = Stages - 1;
  constexpr bool kLoadsFirst = PanelsM * PanelsN < 4;  // short products end before loads are issued
  extern __shared__ __align__(1024) uint8 stages[];

  const Share<Pass, kPanelsA * kPanel, PanelsN * kPanel, kPanel> share(gemm);
  const Pass& pass = share.pass;
  const int first_m = share.first_m, first_n = share.first_n, tiles = share.tiles;

  const auto a_k = [&](int first, int i) { return pass.a_k(first, i); };
  const auto b_k = [&](int first, int i) { return pass.b_k(first, i); };
  const Loader<T, Pass::kAKMajor, Pass::kWholeTiles, false, kPanelsA, Width, kThreads> a_loader(
      a + pass.a_origin, [&](int i) { return pass.a_mn(first_m + i); }, a_k);
  const Loader<T, Pass::kBKMajor, Pass::kWholeTiles, !Pass::kBKMajor, PanelsN, Width, kThreads>
      b_loader(b + pass.b_origin, [&](int i) { return pass.b_mn(first_n + i); }, b_k);

  // A warp has few others to hide its arithmetic, so a tile is located while products are under
  // way.
  int64 a_distance, b_distance;
  const auto locate = [&](int tile) {
    a_distance = a_k(share.first_k + tile * kPanel, 0).elements;
    b_distance = b_k(share.first_k + tile * kPanel, 0).elements;
    if (Pass::kWholeTiles) asm volatile("" : "+l"(a_distance), "+l"(b_distance));
  };
  const auto load = [&](int tile) {
    if (tile < tiles) {
      uint8* stage = stages + uint32(tile) % Stages * kStageBytes;
      b_loader.copy(stage + kABytes, share.first_k + tile * kPanel, b_distance, b_k);
      a_loader.copy(stage, share.first_k + tile * kPanel, a_distance, a_k);
    }
    commit_copies();
  };
  locate(0);
#pragma unroll 1
  for (int tile = 0; tile < kAhead; ++tile) {
    load(tile);
    locate(tile + 1);
  }

  // The shuffle tells the compiler that all lanes agree, so that descriptors are uniform.
  const int first_panel = __shfl_sync(kAllLanes, threadIdx.x / kWarpgroup, 0) * PanelsM;
  const uint64 first_a = descriptor<Pass::kAKMajor>(stages + first_panel * kPanelBytes);
  const uint64 first_b = descriptor<Pass::kBKMajor>(stages + kABytes);
  float sums[PanelsM][PanelsN * kPanel / 2] = {};
  UNROLLED(m, PanelsM) pin(sums[m]);
#pragma unroll 1
  for (int tile = 0; tile < tiles; ++tile) {
    wait_copies<kAhead - 1>();
    fence_async_proxy();
    __syncthreads();
    if (kLoadsFirst) load(tile + kAhead);  // into the stage that the last round read
    const uint32 stage = uint32(tile) % Stages * kStageBytes;
    wgmma_fence();
    UNROLLED(step, kPanel / kWgmmaK) UNROLLED(m, PanelsM) {
      wgmma<T, Pass::kAKMajor, Pass::kBKMajor>(
          sums[m], advanced<Pass::kAKMajor>(first_a, stage + m * kPanelBytes, step * kWgmmaK),
          advanced<Pass::kBKMajor>(first_b, stage, step * kWgmmaK));
    }
    wgmma_commit();
    if (!kLoadsFirst) load(tile + kAhead);
    locate(tile + kAhead + 1);
    wgmma_wait<0>();
  }
  UNROLLED(m, PanelsM) pin(sums[m]);

  __syncthreads();
  result += share.part * gemm.part_size + first_n;
  UNROLLED(m, PanelsM) {
    const int top = first_m + (first_panel + m) * kPanel + threadIdx.x % kWarpgroup / kWarp * 16;
    if constexpr (kSame<Pass, BackwardFilterChwn>) {
      write_run(sums[m], stages, result + pass.result_row(top), pass.m - top, pass.n);
    } else {
      write_rows<Width>(sums[m], stages, pass.n - first_n, [&](int row) {
        return Row<Result>{result + pass.result_row(top + row), top + row < pass.m};
      });
    }
  }
}
