// A block's tile of the resulting images, on its way from the accumulators to global memory.
#pragma once

#include "local/fused/product.cuh"

// Channels × Samples × Rows × Cols of images that are Height × Width, kept as Stored. A sample is
// known by its row of A. The pitches, in words, put the results of a warp's lanes in different
// banks, if the lanes of a quad are ChannelStep channels apart. With WholeRows, the tile is as wide
// as the images and starts at their left edge.
template <class T, class Stored, class Images, int Height, int Width, int Channels, int Samples,
          int Rows, int Cols, bool WholeRows, int ChannelStep>
struct Results {
  static constexpr int kSamplePitch = ceil_div(Rows * Cols * sizeof(Stored), 4) | 1;
  static constexpr int kChannelPitch = Samples * kSamplePitch + 8 / ChannelStep;

  uint32* words;
  Corner corner;
  int samples;

  __device__ __forceinline__ Stored& at(int channel, int sample, int pixel) const {
    return reinterpret_cast<Stored*>(words + channel * kChannelPitch +
                                     sample * kSamplePitch)[pixel];
  }

  // Waits for all results. If one has `overflowed`, sum_by_fma(n, channel, row, col) redoes it.
  template <int Threads, class SumByFma>
  __device__ __forceinline__ void finish(bool overflowed, SumByFma sum_by_fma) const {
    if constexpr (kSame<T, float>) {
      if (!__syncthreads_or(overflowed)) return;
      for_each<Threads>([&](Stored& result, int n, int channel, int row, int col) {
        if (!isfinite(result)) result = sum_by_fma(n, channel, row, col);
      });
    }
    __syncthreads();
  }

  template <int Threads>
  __device__ __forceinline__ void write(T* images) const {
    if constexpr (Images::kChannelsLast) {
      for_each<Threads, 8>([&](Stored& result, int n, int channel, int row, int col) {
        images[n * Images::kSample + Images::at(channel, row, col)] = narrow<T>(widen(result));
      });
    } else {
      write_runs<Threads>(images);
    }
  }

 private:
  template <int Threads, int Unrolled = 1, class Visit>
  __device__ __forceinline__ void for_each(Visit visit) const {
#pragma unroll Unrolled
    for (uint32 i = threadIdx.x; i < Channels * Samples * Rows * Cols; i += Threads) {
      uint32 sample = i;
      const int channel = divmod<Channels>(sample), pixel = divmod<Rows * Cols>(sample);
      const int n = sample_in<T>(sample);
      const int row = corner.row + uint32(pixel) / Cols, col = corner.col + uint32(pixel) % Cols;
      if (n < samples && channel < corner.channels && row < Height && within(col, Width)) {
        visit(at(channel, sample, pixel), n, channel, row, col);
      }
    }
  }

  // A warp writes one contiguous run at a time. Its first lane stands at the start of a sector, as
  // L2 takes far longer over a sector that is written in two parts.
  template <int Threads>
  __device__ __forceinline__ void write_runs(T* images) const {
    constexpr int kRuns = WholeRows ? 1 : Rows, kLength = Rows * Cols / kRuns;
    constexpr int kSector = 32 / sizeof(T), kStores = ceil_div(kLength + kSector - 1, kWarp);
    const int begin = max(-corner.col, 0);
    const int end = min(kLength, WholeRows ? (Height - corner.row) * Width : Width - corner.col);
    images += Images::at(0, corner.row, corner.col);
#pragma unroll(ceil_div(8, kStores))
    for (uint32 run = warp_id(); run < Channels * Samples * kRuns; run += Threads / kWarp) {
      uint32 channel = run;
      const int sample = divmod<Samples>(channel), row = divmod<kRuns>(channel);
      const int n = sample_in<T>(sample);
      const bool exists =
          n < samples && int(channel) < corner.channels && corner.row + row < Height;
      T* to = images + n * Images::kSample + Images::at(channel, row, 0);
      const int first = threadIdx.x % kWarp - reinterpret_cast<uint64>(to) / sizeof(T) % kSector;
      const Stored* from = &at(channel, sample, row * Cols + first);
      const uint32 count = exists ? end - begin : 0;
      UNROLLED(i, kStores) {
        if (uint32(first + i * kWarp - begin) >= count) continue;
        if constexpr (kSame<T, Stored>) {
          to[first + i * kWarp] = from[i * kWarp];
        } else {
          to[first + i * kWarp] = narrow<T>(from[i * kWarp]);
        }
      }
    }
  }
};
