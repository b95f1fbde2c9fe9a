// All three passes of a wide layer in a half type, as one GEMM for each position on Hopper's wgmma.
//
// A block computes one tile of one position's product. Its threads gather K tiles of both operands
// by cp.async, a few stages ahead, and its warpgroups multiply them straight from shared memory.
// operands.cuh says where each pass keeps them.
#include "common/async_copy.cuh"
#include "local/wgmma/epilogue.cuh"
#include "local/wgmma/operands.cuh"

// Copies K tiles of one operand, Panels × 64 of M or N by 64 of K, in vectors of Width elements.
template <class T, bool KMajor, int Panels, int Width, int Threads>
class Loader {
 public:
  // offset(i) is that of the tile's M or N index i.
  template <class OffsetOf>
  __device__ __forceinline__ Loader(const T* origin, OffsetOf offset) {
    UNROLLED(i, kLines) {
      const Offset line = offset(KMajor ? row() + i * kRows : column() + i * kPanel);
      lines_[i] = origin + line.elements;
      exists_[i] = line.exists;
    }
  }

  template <class OffsetOf>
  __device__ __forceinline__ void copy(uint8* tile, OffsetOf k_offset) const {
    tile += panel_offset<T>(row(), column());
    UNROLLED(sweep, KMajor ? 1 : kPanel / kRows) {
      const Offset k = k_offset(KMajor ? column() : row() + sweep * kRows);
      UNROLLED(i, kLines) {
        const int place = KMajor ? i * kSweepBytes : i * kPanelBytes + sweep * kSweepBytes;
        copy_async<Width * sizeof(T)>(tile + place, lines_[i] + k.elements, k.exists && exists_[i]);
      }
    }
  }

 private:
  // In a sweep, the block's threads copy kRows rows of a panel.
  static constexpr int kLanes = kPanel / Width, kRows = Threads / kLanes;
  static constexpr int kSweepBytes = kRows * kPanelRowBytes;
  static constexpr int kLines = KMajor ? Panels * kPanel / kRows : Panels;
  static_assert(kRows % 8 == 0, "every sweep must meet the swizzle in the same phase");

  static __device__ __forceinline__ int row() { return threadIdx.x / kLanes; }
  static __device__ __forceinline__ int column() { return threadIdx.x % kLanes * Width; }

  const T* lines_[kLines];  // this thread's M or N indices
  bool exists_[kLines];
};

// Each warpgroup has PanelsM × PanelsN panels of the result. Result is T, or float under split-K.
// The products of Lag K tiles may still be under way when the next are started.
template <class T, class Result, class Pass, int Warpgroups, int PanelsM, int PanelsN, int Width,
          int Stages, int Lag, int Order, int ResidentBlocks>
__global__ void __launch_bounds__(Warpgroups* kWarpgroup, ResidentBlocks)
    gemm_wgmma(const T* __restrict__ a, const T* __restrict__ b, Result* __restrict__ result,
               const __grid_constant__ Gemm gemm) {
  constexpr int kThreads = Warpgroups * kWarpgroup, kPanelsA = Warpgroups * PanelsM;
  constexpr int kABytes = kPanelsA * kPanelBytes, kStageBytes = kABytes + PanelsN * kPanelBytes;
  constexpr int kAhead = Stages - 1 - Lag;
  extern __shared__ __align__(1024) uint8 stages[];

  const Share<Pass, kPanelsA * kPanel, PanelsN * kPanel, kPanel> share(gemm);
  const Pass& pass = share.pass;
  const int first_m = share.first_m, first_n = share.first_n, tiles = share.tiles;

  const Loader<T, Pass::kAKMajor, kPanelsA, Width, kThreads> a_loader(
      a + pass.a_origin, [&](int i) { return pass.a_mn(first_m + i); });
  const Loader<T, Pass::kBKMajor, PanelsN, Width, kThreads> b_loader(
      b + pass.b_origin, [&](int i) { return pass.b_mn(first_n + i); });
  const auto load = [&](int tile) {
    if (tile < tiles) {
      uint8* stage = stages + uint32(tile) % Stages * kStageBytes;
      const int first_k = share.first_k + tile * kPanel;
      b_loader.copy(stage + kABytes, [&](int i) { return pass.b_k(first_k, i); });
      a_loader.copy(stage, [&](int i) { return pass.a_k(first_k, i); });
    }
    commit_copies();
  };
#pragma unroll 1
  for (int tile = 0; tile < kAhead; ++tile) load(tile);

  // The shuffle tells the compiler that all lanes agree, so that descriptors are uniform.
  const int first_panel = __shfl_sync(kAllLanes, threadIdx.x / kWarpgroup, 0) * PanelsM;
  const uint64 first_a = descriptor<Pass::kAKMajor>(stages + first_panel * kPanelBytes);
  const uint64 first_b = descriptor<Pass::kBKMajor>(stages + kABytes);
  float sums[PanelsM][PanelsN * kPanel / 2] = {};
  UNROLLED(m, PanelsM) pin(sums[m]);
#pragma unroll 1
  for (int tile = 0; tile < tiles; ++tile) {
    if (Order != 4 || tile == 0) {
    wait_copies<kAhead - 1>();
    if (Order / 2 != 1) fence_async_proxy();
    }
    __syncthreads();
    if (Order % 2) load(tile + kAhead);
    const uint32 stage = uint32(tile) % Stages * kStageBytes;
    wgmma_fence();
    UNROLLED(step, kPanel / kWgmmaK) UNROLLED(m, PanelsM) {
      wgmma<T, Pass::kAKMajor, Pass::kBKMajor>(
          sums[m],
          advanced<Pass::kAKMajor>(first_a, stage + m * kPanelBytes, step * kWgmmaK),
          advanced<Pass::kBKMajor>(first_b, stage, step * kWgmmaK));
    }
    wgmma_commit();
    if constexpr (Order == 4) {
      wait_copies<kAhead - 2>();
      fence_async_proxy();
    }
    if (Order % 2 == 0) load(tile + kAhead);  // into a stage that all have read, while this one is multiplied
    // After the loop, the compiler would move the sums before this wait, and so serialize them all.
    tile + 1 < tiles ? wgmma_wait<Lag>() : wgmma_wait<0>();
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
