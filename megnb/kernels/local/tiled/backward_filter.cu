// Local backward filter as an implicit GEMM: at each position, grad[m, oc] sums
// src[n, m] * diff[n, oc]. M is the window, m = (ic, fh, fw), N is OC, and K is the batch.
//
// A block serves neighbouring positions of one output row from one patch of src, as in forward. Its
// mainloop runs through several M tiles, with an epilogue after each one's last K tile. If all of
// its diff fits in shared memory, that is staged for the first M tile and kept.
#include "local/layer.cuh"
#include "local/run.cuh"
#include "local/tiled/patch.cuh"
#include "local/tiled/warp_gemm.cuh"

struct BackwardFilter {
  Layer<int> layer;
  Warps warps;
  Divisor<int> channel_tiles, position_tiles, m_ranges, k_tiles;
  Images src, diff;
  Patch src_patch, diff_patch;
  int m_tiles;  // for each warp
  int stages, diff_stages;
  bool keeps_diff, short_k;
  // Position p finds tap fw in patch column p * position_cols + first_col + fw * tap_cols.
  int position_cols, first_col, tap_cols;
};

// Writes a warp's tile through shared memory, so that neighbouring lanes write neighbouring oc.
template <class T, bool Aligned, int Pitch, class Gemm>
__device__ __forceinline__ void epilogue(const Gemm& gemm, T* scratch, T* grad, int row_stride,
                                         int rows, int columns) {
  using Piece = Vector<T, Aligned ? kVector<T> : 1>;
  constexpr int kWidth = sizeof(Piece) / sizeof(T), kPieces = Gemm::kN / kWidth;
#pragma unroll
  for (int m = 0; m < Gemm::kM / 16; ++m, grad += 16 * row_stride, rows -= 16) {
    __syncwarp();
    gemm.for_each_pair(m, [&](int row, int column, Wide<T> first, Wide<T> second) {
      *reinterpret_cast<Vector<T, 2>*>(scratch + row * Pitch + column) =
          narrow_pair<T>(first, second);
    });
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 16 * kPieces; i += kWarp) {
      const uint32 piece = i + threadIdx.x % kWarp;
      const int row = piece / kPieces, column = piece % kPieces * kWidth;
      if (row < min(rows, 16) && column < columns) {
        *reinterpret_cast<Piece*>(grad + row * row_stride + column) =
            *reinterpret_cast<const Piece*>(scratch + row * Pitch + column);
      }
    }
  }
}

// A barrier for the warps along N that have the same rows of one position.
__device__ __forceinline__ void sync_team(int team, ThreadGroup threads) {
  if (threads.size == kWarp) return __syncwarp();
  asm volatile("bar.sync %0, %1;" ::"r"(team + 1), "r"(threads.size) : "memory");
}

// Unaligned rows would each split a sector. If a team's warps have whole rows between them, 16 of
// these are one run.
template <class T, class Gemm>
__device__ __forceinline__ void epilogue_as_run(const Gemm& gemm, T* scratch, T* grad, int columns,
                                                int rows, int team, ThreadGroup threads) {
  const int first_column = threads.rank / kWarp * Gemm::kN;
#pragma unroll
  for (int m = 0; m < Gemm::kM / 16; ++m, grad += 16 * columns, rows -= 16) {
    if (rows <= 0) break;
    const Run<T> run(grad, scratch);
    gemm.for_each_pair(m, [&](int row, int column, Wide<T> first, Wide<T> second) {
      column += first_column;
      if (column < columns) run.staged()[row * columns + column] = narrow<T>(first);
      if (column + 1 < columns) run.staged()[row * columns + column + 1] = narrow<T>(second);
    });
    sync_team(team, threads);
    run.write(min(rows, 16) * columns, threads.rank, threads.size);
    sync_team(team, threads);
  }
}

template <class T, int TilesM, int TilesN, bool Tensor, bool Aligned>
__global__ void LAUNCH_BOUNDS(WarpGemm<T, TilesM, TilesN, Tensor, false>::kMaxThreads)
    backward_filter_tiled(const T* __restrict__ src, const T* __restrict__ diff,
                          T* __restrict__ grad, const __grid_constant__ BackwardFilter geometry,
                          int batch) {
  using Gemm = WarpGemm<T, TilesM, TilesN, Tensor, false>;
  constexpr int kScratchPitch = (TilesN | 1) * 8;
  constexpr uint32 kScratchSize = 16 * kScratchPitch * sizeof(T) + (Aligned ? 0 : 128);

  GEOMETRY(BackwardFilter) t = FIXED_OR(geometry);
  GEOMETRY(Layer<int>) l = t.layer;
  GEOMETRY(Warps) warps = t.warps;
  const Warp warp(warps);
  int group = blockIdx.x;
  const int first_oc = (t.channel_tiles.divmod(group) * warps.n.value + warp.n) * Gemm::kN;
  const int block_m = warps.m.value * Gemm::kM;
  const int block_first_m = t.m_ranges.divmod(group) * t.m_tiles * block_m;
  const int first_ow = t.position_tiles.divmod(group) * warps.p.value, ow = first_ow + warp.p;
  const int oh = l.rows.positions.divmod(group);
  const int out_channels = l.out_channels.value, channels = out_channels - first_oc;
  const bool writes_runs = !Aligned && t.channel_tiles.value == 1;
  const bool idle = ow >= l.cols.positions.value || (channels <= 0 && !writes_runs);

  const int team = warp.m * warps.p.value + warp.p;
  T* scratch = shared_at<T>((team * warps.n.value + (writes_runs ? 0 : warp.n)) * kScratchSize);
  const uint32 diff_offset = warps.m.value * warps.n.value * warps.p.value * kScratchSize;
  const uint32 src_offset = diff_offset + t.diff_stages * warps.n.value * t.diff_patch.size;

  struct Iteration {
    int m_tile, k_tile, first_m;
    uint32 src, diff;
  };
  const auto iteration_at = [&](int m_tile, int stage) {
    const int k_tile = t.k_tiles.divmod(m_tile), diff_stage = t.keeps_diff ? k_tile : stage;
    return Iteration{m_tile, k_tile, block_first_m + m_tile * block_m + warp.m * Gemm::kM,
                     src_offset + (stage * warps.m.value + warp.m) * t.src_patch.size,
                     diff_offset + (diff_stage * warps.n.value + warp.n) * t.diff_patch.size};
  };

  const auto load = [&](int i, int stage) {
    const Iteration it = iteration_at(i, stage);
    const int first_sample = it.k_tile * t.src_patch.samples;
    if (it.m_tile == 0 || !t.keeps_diff) {
      const int first_row = l.dst_at(0, group, first_oc, oh, 0);
      const ThreadGroup threads =
          group_of_warps(warp.m * warps.p.value + warp.p, warps.m.value * warps.p.value);
      stage_patch(diff, t.diff, t.diff_patch,
                  {it.diff, first_sample, batch, first_ow, l.cols.positions.value}, threads,
                  [&](int oc) { return oc < channels ? first_row + oc * l.map_size : -1; });
    }
    if (it.first_m >= l.depth) return;
    const int first_iw = l.cols.pixel(first_ow, 0) - t.first_col * t.src_patch.pixel_step;
    const int first_line = l.cols.taps.quotient(it.first_m);
    const ThreadGroup threads =
        group_of_warps(warp.n * warps.p.value + warp.p, warps.n.value * warps.p.value);
    stage_patch(src, t.src, t.src_patch,
                {it.src, first_sample, batch, first_iw, l.cols.pixels.value}, threads,
                [&](int line) { return l.src_row(group, oh, first_line + line); });
  };

  const auto fma_sum = [&](int m, int oc) {
    const int pixel = l.src_pixel(group, oh, ow, m), factor = l.dst_at(0, group, oc, oh, ow);
    Wide<T> sum = 0;
#pragma unroll 1
    for (int n = 0; pixel >= 0 && n < batch && sum == sum; ++n) {
      sum += widen(src[t.src.at(n, pixel)]) * widen(diff[t.diff.at(n, factor)]);
    }
    return sum;
  };

  Gemm gemm;
  const auto compute = [&](int i, int stage) {
    const Iteration it = iteration_at(i, stage);
    if (idle || it.first_m >= l.depth) return;
    int first_line = it.first_m;
    const int first_fw = l.cols.taps.divmod(first_line);
    const auto pixel = [&](int m, int n) {
      int line = first_fw + m;
      const int col = t.first_col + l.cols.taps.divmod(line) * t.tap_cols;
      const uint32 row = t.src_patch.phased_row(line, warp.p * t.position_cols + col);
      return shared_at<const T>(t.src_patch.swizzle.at(it.src + row, n * sizeof(T)));
    };
    const auto factor = [&](int oc, int n) { return t.diff_patch.at<T>(it.diff, oc, warp.p, n); };
    gemm.accumulate(k_major(pixel), k_major(factor), t.src_patch.samples, t.short_k);
    if (it.k_tile + 1 < t.k_tiles.value) return;
    const int64 first_row = int64(l.site(group, oh, ow)) * l.depth + it.first_m;
    T* results = grad + first_row * out_channels + first_oc;
    const int rows = l.depth - it.first_m;
    if (writes_runs) {
      epilogue_as_run(gemm, scratch, results - first_oc, out_channels, rows, team,
                      group_of_warps(warp.n, warps.n.value));
    } else {
      epilogue<T, Aligned, kScratchPitch>(gemm, scratch, results, out_channels, rows, channels);
    }
    redo_overflows(gemm, [&](int m, int oc) {
      if (m >= rows || oc >= channels || isfinite(widen(results[m * out_channels + oc]))) return;
      results[m * out_channels + oc] = narrow<T>(fma_sum(it.first_m + m, first_oc + oc));
    });
    gemm = Gemm();
  };

  const int m_tiles = min(t.m_tiles, (l.depth - block_first_m + block_m - 1) / block_m);
  mainloop(m_tiles * t.k_tiles.value, t.stages, load, compute);
}
