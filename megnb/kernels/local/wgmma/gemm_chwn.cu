// Forward and backward data in a half type on wgmma, for channels that are few or not whole
// vectors.
//
// The product is transposed: M is the result's channels and N the batch. Weights thus reach wgmma
// through registers, however they are aligned, and CHWN activations through shared memory. Each
// warp has 16 channels of one position, so a warpgroup may span neighbouring positions. It
// multiplies all the columns that they read, with zero weights where a warp's own window has none:
//
//   column       0   1   2   3
//   position 0   w0  w1  w2  0     A K tile is 16 lines of all of the block's columns. A line is
//   position 1   0   w0  w1  w2    one input channel under one row of the window.
#include "common/async_copy.cuh"
#include "common/packed.cuh"
#include "local/shape.cuh"
#include "local/wgmma/epilogue.cuh"

// Backward data has stride 1, and so is a forward pass with the window turned round.
template <class L, bool Forward>
struct Pass {
  using Y = typename L::Rows;
  using X = typename L::Cols;
  static constexpr int kIns = Forward ? L::kInChannels : L::kOutChannels;
  static constexpr int kOuts = Forward ? L::kOutChannels : L::kInChannels;
  static constexpr int kInRows = Forward ? Y::kPixels : Y::kPositions;
  static constexpr int kInCols = Forward ? X::kPixels : X::kPositions;
  static constexpr int kOutRows = Forward ? Y::kPositions : Y::kPixels;
  static constexpr int kOutCols = Forward ? X::kPositions : X::kPixels;

  // The first input under the window of a result.
  template <class Axis>
  static __device__ constexpr int start(int out) {
    return Forward ? Axis::pixel(out, 0) : out - Axis::offset(Axis::kTaps - 1);
  }

  // From the weights of the position (y, x) to the one between two channels, for an input that is
  // `down` and `right` within the window of the result (y, x).
  static __device__ constexpr int weight(int in, int out, int down, int right) {
    if (Forward) return L::weight(in, down, right, out);
    return L::position(0, start<Y>(0) + down, start<X>(0) + right) * L::kWeights +
           L::weight(out, Y::kTaps - 1 - down, X::kTaps - 1 - right, in);
  }

  // Lines are in the order of their weights.
  struct Line {
    int in, down;
  };
  static __device__ constexpr Line line(uint32 index) {
    if (!Forward) return {int(index % kIns), int(index / kIns)};
    const int row = index % Y::kTaps;
    return {int(index / Y::kTaps), L::kMirrored ? Y::kTaps - 1 - row : row};
  }
  static __device__ constexpr int line_offset(uint32 index) {
    if (Forward)
      return weight(line(0).in, 0, line(0).down, 0) - weight(0, 0, 0, 0) + index * X::kTaps * kOuts;
    return index + index / kIns * (weight(0, 0, 1, 0) - weight(0, 0, 0, 0) - kIns);
  }
};

// A block has TilesM × 16 channels at as many positions as it has warps for, and Panels × 64
// samples. A warpgroup multiplies Columns of the block's StagedColumns. Weights are read in vectors
// of Width. A pixel has room for Pitch samples in CHWN.
template <class T, class L, bool Forward, int Warpgroups, int TilesM, int Panels, int Columns,
          int StagedColumns, int Width, int Pitch, int Stages, int ResidentBlocks>
__global__ void __launch_bounds__(Warpgroups* kWarpgroup, ResidentBlocks)
    gemm_wgmma_chwn(const T* __restrict__ input, const T* __restrict__ filter,
                    T* __restrict__ output, int batch) {
  using P = Pass<L, Forward>;
  using Y = typename L::Rows;
  using X = typename L::Cols;
  constexpr int kPositions = 4 * Warpgroups / TilesM, kSamples = Panels * kPanel;
  constexpr int kColumnBytes = kWgmmaK * kPanelRowBytes, kPatchBytes = StagedColumns * kColumnBytes;
  constexpr int kAhead = Stages - 1;
  constexpr bool kCopiesFirst = Panels < 4;  // short products end before copies are issued

  const uint32 sample_tiles = ceil_div(batch, kSamples);
  uint32 group = blockIdx.x / sample_tiles;
  const int first_sample = blockIdx.x % sample_tiles * kSamples;
  const int warp = warp_id(), warpgroup = warp / 4, p = warp / TilesM;
  const int first_out =
      (divmod<ceil_div(P::kOuts, 16 * TilesM)>(group) * TilesM + warp % TilesM) * 16;
  const int first_x = divmod<ceil_div(P::kOutCols, kPositions)>(group) * kPositions,
            x = first_x + p;
  const int y = divmod<P::kOutRows>(group);
  const bool has_position = p < kPositions && x < P::kOutCols;
  const int first_column = 4 * warpgroup / TilesM * X::kStride;
  const int own_column = p * X::kStride - first_column;
  filter += int64(L::position(group, y, x)) * L::kWeights;

  // Backward data leaves out the rows of the window that have no position.
  const int top = P::template start<Y>(y), left = P::template start<X>(first_x);
  const int first_line = Forward ? 0 : max(-top, 0) * P::kIns;
  const int end_line = (Forward ? Y::kTaps : min(P::kInRows - top, Y::kTaps)) * P::kIns;
  const int tiles = ceil_div(max(end_line - first_line, 0), kWgmmaK);
  input += (int64(group) * P::kIns * P::kInRows + top) * P::kInCols * Pitch + first_sample;
  const auto input_at = [&](int line, int col) {
    const auto [in, down] = P::line(line);
    return input + int64((in * P::kInRows + down) * P::kInCols + col) * Pitch;
  };
  const auto is_inside = [&](int line, int col) {
    return line < end_line && within(top + P::line(line).down, P::kInRows) &&
           within(col, P::kInCols);
  };

  // A lane's four terms of a step are neighbouring lines, which wgmma expects in other rows.
  uint8* stages = dynamic_shared<uint8>();
  const auto stage = [&](uint32 tile) { return tile % Stages * Panels * kPatchBytes; };
  const auto copy = [&](int tile) {
    const int row = threadIdx.x / 8 % kWgmmaK, sample = threadIdx.x % 8 * 8;
    const int line = first_line + tile * kWgmmaK + row % 8 / 2 * 4 + row / 8 * 2 + row % 2;
    const T* from = input_at(line, left + warpgroup) + sample;
    uint8* to = stages + stage(tile) + warpgroup * kColumnBytes + panel_offset<T>(row, sample);
    UNROLLED(i, ceil_div(StagedColumns, Warpgroups)) {
      const int column = i * Warpgroups + warpgroup;
      if (tile >= tiles || column >= StagedColumns) continue;
      UNROLLED(panel, Panels) {
        copy_async<16>(
            to + i * Warpgroups * kColumnBytes + panel * kPatchBytes,
            from + int64(i * Warpgroups) * Pitch + panel * kPanel,
            is_inside(line, left + column) && panel * kPanel < batch - first_sample - sample);
      }
    }
    commit_copies();
  };

  // A lane's two rows of A are neighbouring channels. Vectors run along oc. Lines past the last
  // meet zeros in the patch, so they may repeat it.
  constexpr int kOutWidth = Forward ? Width : 1, kInWidth = Forward ? 1 : Width;
  constexpr int kOutStep = Forward ? 1 : 4, kInStep = Forward ? 2 : 1;
  const int own_out = first_out + threadIdx.x % kWarp / 4 * 2;
  const T* own_weights = filter + P::weight(0, own_out, 0, -own_column);
  Packed<T, 8, Width> weights[Columns] = {};
  const auto fetch = [&](int tile) {
    if (tile >= tiles || !has_position) return;
    UNROLLED(i, 4 / kInWidth) {
      const int line = first_line + tile * kWgmmaK + threadIdx.x % 4 * 4 + i * kInWidth;
      const T* from = own_weights + P::line_offset(min(line, end_line - kInWidth));
      UNROLLED(c, Columns) UNROLLED(j, 2 / kOutWidth) {
        const bool reads = (Columns == X::kTaps || within(c - own_column, X::kTaps)) &&
                           (Forward || within(left + first_column + c, P::kInCols));
        weights[c].replace(i * kInWidth * kInStep + j * kOutStep,
                           from + (P::weight(0, j, 0, c) - P::weight(0, 0, 0, 0)),
                           reads && own_out + j < P::kOuts);
      }
    }
  };

  fetch(0);
#pragma unroll 1
  for (int tile = 0; tile < kAhead; ++tile) copy(tile);
  const uint64 first_b = descriptor<false, kPatchBytes>(stages + first_column * kColumnBytes);
  float sums[kSamples / 2] = {};
#pragma unroll 1
  for (int tile = 0; tile < tiles; ++tile) {
    wait_copies<kAhead - 1>();
    fence_async_proxy();  // before the loads, which it would wait for
    uint32 a[Columns][4];
    UNROLLED(c, Columns) {
      UNROLLED(i, 4) a[c][i] = weights[c].template word<kInStep>(i / 2, i % 2 * kOutStep);
      pin(a[c]);
    }
    fetch(tile + 1);
    __syncthreads();
    if (kCopiesFirst) copy(tile + kAhead);
    pin(sums);
    wgmma_fence();
    UNROLLED(c, Columns) {
      wgmma<T>(sums, a[c], advanced<false>(first_b, stage(tile) + c * kColumnBytes));
    }
    wgmma_commit();
    if (!kCopiesFirst) copy(tile + kAhead);
    wgmma_wait<0>();
  }
  pin(sums);
  __syncthreads();

  if (!has_position) return;
  const int samples = batch - first_sample;
  const auto output_at = [&](int out) {
    const int channel = group * P::kOuts + out;
    return output + int64((channel * P::kOutRows + y) * P::kOutCols + x) * Pitch + first_sample;
  };
  // CHWN has room for whole sectors.
  write_rows<8>(sums, stages, (samples + 15) / 16 * 16, [&](int row) {
    const int out = first_out + row % 8 * 2 + row / 8;
    return Row<T>{output_at(out), out < P::kOuts};
  });

  // A zero weight turns an infinity outside the window into NaN. Such a result is summed again.
  if constexpr (Columns > X::kTaps) {
    float total = 0;
    UNROLLED(i, kSamples / 2) total += sums[i];
    if (!__any_sync(kAllLanes, total != total)) return;
    __syncwarp();
#pragma unroll 1
    for (uint32 i = threadIdx.x % kWarp; i < 16 * kSamples; i += kWarp) {
      const int out = first_out + i / kSamples, n = i % kSamples;
      if (out >= P::kOuts || n >= samples || !isnan(widen(output_at(out)[n]))) continue;
      float sum = 0;
#pragma unroll 1
      for (int k = first_line * X::kTaps; k < end_line * X::kTaps && sum == sum; ++k) {
        uint32 line = k;
        const int right = divmod<X::kTaps>(line), col = P::template start<X>(x) + right;
        if (!is_inside(line, col)) continue;
        sum += widen(input_at(line, col)[n]) *
               widen(filter[P::weight(0, out, 0, right) + P::line_offset(line)]);
      }
      output_at(out)[n] = narrow<T>(sum);
    }
  }
}
