// The mainloop and epilogue of forward and backward data, whose results are images. At each of a
// block's neighbouring positions, M is the batch and N the result's channels.
#pragma once

#include "local/layer.cuh"
#include "local/tiled/patch.cuh"
#include "local/tiled/warp_gemm.cuh"

// K is shared out in K tiles: among a block's warps.k warps, whose sums the epilogue adds
// (sliced-K), and among `split_k` blocks, whose sums `from_chwn` adds.
struct GemmTiling {
  Warps warps;
  Divisor<int> sample_tiles, channel_tiles, split_k, position_tiles;
  Images source, result;
  Patch patch;
  int stages;
  bool short_k;
  uint32 stage_size, weights_size;
  int64 split_stride;
};

// A warp's tile. Blocks that need the same weights come next to each other. `rest` is what is left
// of blockIdx.x: the group and the image row.
struct TileCoord {
  int first_sample, block_channel, first_channel, split, position_tile, rest;

  __device__ __forceinline__ TileCoord(const GemmTiling& t, Warp warp, int samples, int channels) {
    rest = blockIdx.x;
    first_sample = (t.sample_tiles.divmod(rest) * t.warps.m.value + warp.m) * samples;
    block_channel = t.channel_tiles.divmod(rest) * t.warps.n.value * channels;
    first_channel = block_channel + warp.n * channels;
    position_tile = t.position_tiles.divmod(rest);
    split = t.split_k.divmod(rest);
  }
};

// The K tiles of one of the `split_k` blocks.
struct KTileRange {
  int first, end;

  __device__ __forceinline__ KTileRange(const GemmTiling& t, int split, int k_tiles) {
    const int each = t.split_k.quotient(k_tiles + t.split_k.value - 1);
    first = split * each;
    end = min(first + each, k_tiles);
  }
};

// Calls load(k_tile, patch, weights) and later compute(...) for each of this warp's K tiles.
// A stage holds a patch for each (m, k) and weights for each (p, k) of the block's warps.
template <class Load, class Compute>
__device__ __forceinline__ void for_each_k_tile(const GemmTiling& t, Warp warp, KTileRange k_tiles,
                                                uint32 stages_offset, Load load, Compute compute) {
  const Warps& warps = t.warps;
  const int first = k_tiles.first, end = k_tiles.end;
  const uint32 patch = stages_offset + (warp.k * warps.m.value + warp.m) * t.patch.size;
  const uint32 weights = stages_offset + warps.k.value * warps.m.value * t.patch.size +
                         (warp.k * warps.p.value + warp.p) * t.weights_size;
  const auto in_iteration = [&](auto action) {
    return [=, &t](int iteration, int stage) {
      const int k_tile = first + iteration * t.warps.k.value + warp.k,
                offset = stage * t.stage_size;
      if (t.warps.k.value == 1 || k_tile < end) action(k_tile, patch + offset, weights + offset);
    };
  };
  mainloop(warps.k.quotient(max(end - first + warps.k.value - 1, 0)), t.stages, in_iteration(load),
           in_iteration(compute));
}

__device__ __forceinline__ ThreadGroup patch_loaders(const Warps& warps, Warp warp) {
  return group_of_warps(warp.n * warps.p.value + warp.p, warps.n.value * warps.p.value);
}

__device__ __forceinline__ ThreadGroup weight_loaders(const Warps& warps, Warp warp) {
  return group_of_warps(warp.n * warps.m.value + warp.m, warps.n.value * warps.m.value);
}

// Where a block's results go, as C·H·W indices.
struct OutputTile {
  int first, channel_step, positions, channels, batch;
};

template <class T>
__device__ __forceinline__ void store_narrowed(T* to, Wide<T> sum) {
  *to = narrow<T>(sum);
}

// Adds the sums of the warps along K and writes them. They pass through shared memory, so that
// neighbouring lanes write what is contiguous: positions, channels or, in CHWN, samples.
// fma_sum(k_tile, n, channel) adds one K tile up from global memory, to redo a 3xTF32 overflow.
template <class T, class Gemm, class FmaSum>
__device__ __forceinline__ void epilogue(const Gemm& gemm, void* result, const GemmTiling& t,
                                         Warp warp, TileCoord tile, OutputTile out,
                                         KTileRange k_tiles, FmaSum fma_sum) {
  constexpr int kPitch = Gemm::kM + 4, kSize = Gemm::kN * kPitch + 4;
  const Warps& warps = t.warps;
  Wide<T>* sums = shared_at<Wide<T>>(0);
  __syncthreads();
  Wide<T>* mine = sums + threadIdx.x / kWarp * kSize;
  gemm.for_each([&](int row, int column, Wide<T> sum) { mine[column * kPitch + row] = sum; });
  redo_overflows(gemm, [&](int row, int column) {
    const int n = tile.first_sample + row;
    Wide<T>& sum = mine[column * kPitch + row];
    if (n >= out.batch || column >= out.channels || isfinite(sum)) return;
    sum = 0;
#pragma unroll 1
    for (int i = k_tiles.first + warp.k; i < k_tiles.end && sum == sum; i += warps.k.value) {
      sum += fma_sum(i, n, column);
    }
  });
  __syncthreads();

  int p = warp.p, item = threadIdx.x % kWarp;
  if (!t.result.chwn && !t.result.is_channels_last()) {
    item += warp.p * kWarp;
    p = warps.p.divmod(item);
  }
  if (p >= out.positions) return;
  sums += ((warp.n * warps.m.value + warp.m) * warps.p.value + p) * kSize;
  const int k_stride = warps.n.value * warps.m.value * warps.p.value * kSize;
  // CHWN is written in whole sectors.
  constexpr int kSector = 2 * kVector<T>;
  const int samples = (t.result.chwn ? (out.batch + kSector - 1) / kSector * kSector : out.batch) -
                      tile.first_sample;
  if (t.result.is_channels_last()) {
    T* to = static_cast<T*>(result) + t.result.at(tile.first_sample, out.first + p);
    constexpr int kLanes = Gemm::kN % 16 ? 8 : 16;  // side by side along the channels
    const int lane = item % kLanes;
    const ThreadGroup rows{(item + warp.k * kWarp) / kLanes, warps.k.value * kWarp / kLanes};
    rows.for_each(Gemm::kM, [&](int n) {
      UNROLLED(i, Gemm::kN / kLanes) {
        const int channel = i * kLanes + lane;
        if (n >= samples || channel >= out.channels) continue;
        Wide<T> sum = sums[channel * kPitch + n];
        for (int k = 1; k < warps.k.value; ++k) sum += sums[k * k_stride + channel * kPitch + n];
        to[t.result.at(n, 0) + channel] = narrow<T>(sum);
      }
    });
    return;
  }
  constexpr int kAcross = Gemm::kM < kWarp ? Gemm::kM : kWarp, kEach = Gemm::kM / kAcross;
  const int n = uint32(item) % kAcross, first_channel = uint32(item + warp.k * kWarp) / kAcross;

  const auto write = [&](auto* to) {
    to += tile.split * t.split_stride + t.result.at(tile.first_sample + n, out.first + p);
    to += t.result.at(0, first_channel * out.channel_step);
    ThreadGroup{first_channel, warps.k.value * (kWarp / kAcross)}.for_each(
        Gemm::kN, [&](int channel) {
          if (channel >= out.channels) return;
          Wide<T> sum[kEach];
          const Wide<T>* from = sums + channel * kPitch + n;
#pragma unroll
          for (int i = 0; i < kEach; ++i) sum[i] = from[i * kAcross];
          UNROLL_IF_FIXED
          for (int k = 1; k < warps.k.value; ++k) {
#pragma unroll
            for (int i = 0; i < kEach; ++i) sum[i] += from[k * k_stride + i * kAcross];
          }
          auto* row = to + t.result.at(0, (channel - first_channel) * out.channel_step);
#pragma unroll
          for (int i = 0; i < kEach; ++i) {
            if (n + i * kAcross < samples)
              store_narrowed(row + t.result.at(i * kAcross, 0), sum[i]);
          }
        });
  };
  if (!kSame<T, Wide<T>> && t.split_k.value > 1) {
    write(static_cast<Wide<T>*>(result));
  } else {
    write(static_cast<T*>(result));
  }
}
