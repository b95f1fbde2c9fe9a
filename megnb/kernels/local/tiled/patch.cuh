// Stages the activations that a block's positions read in shared memory, with the batch innermost.
#pragma once

#include "local/tiled/mainloop.cuh"

// Activations in global memory: NCHW or NHWC as the caller gave them, or CHWN from chwn.cu. A
// `pixel` is a flat C·H·W index.
struct Images {
  int sample_stride, pixel_stride;
  Transposed<int> order;
  bool chwn;
  bool gathers;  // if not CHWN: through registers, rather than by cp.async

  __device__ __forceinline__ int64 at(int n, int pixel) const {
    return int64(n) * sample_stride + int64(order.at(pixel)) * pixel_stride;
  }

  __device__ __forceinline__ bool is_channels_last() const { return order.rows > 1; }
};

// The pixels under the windows of a block's positions, as [line][col][sample]. A line is a piece of
// one image row of one channel. Neighbouring windows overlap, so 3 positions with 3 taps each need
// only 5 columns:
//
//   col          0  1  2  3  4
//   position 0   x  x  x          each x is one pixel of all the warp tile's samples,
//   position 1      x  x  x       and one row of the swizzle
//   position 2         x  x  x
struct Patch {
  Divisor<int> lines, cols;
  Divisor<int> parts;  // CHWN: lane groups that share a line; gathering: threads for one pixel
  int lane_shift;      // CHWN: a lane group has 1 << lane_shift lanes, along the samples
  int samples;
  int pixel_step;  // image columns from one col to the next
  int line_skew;   // (line + 1, 0) has the banks and swizzle phase of (line, line_skew)
  uint32 col_pitch, line_pitch, size;
  Swizzle swizzle;

  // A pixel's offset in the patch, as Swizzle::at takes it.
  __device__ __forceinline__ uint32 phased_row(int line, int col) const {
    return line * line_pitch + col * col_pitch + swizzle.phase(line * line_skew + col);
  }

  // An element of the patch at `origin`. Phases repeat every 8 lines, which share the arithmetic.
  template <class T>
  __device__ __forceinline__ const T* at(uint32 origin, int line, int col, int sample) const {
    return shared_at<T>(swizzle.at(origin + phased_row(line & 7, col), sample * sizeof(T)) +
                        (line & ~7) * line_pitch);
  }
};

// Where a patch starts in shared memory and in the images, whose rows have `width` pixels. Whatever
// lies outside the images is staged as zeros.
struct PatchOrigin {
  uint32 shared;
  int first_sample, batch, first_pixel, width;
};

// In CHWN a pixel's samples are contiguous, so cp.async copies whole vectors.
template <class T, class LineStart>
__device__ __forceinline__ void stage_chwn(const T* data, const Images& images, const Patch& patch,
                                           PatchOrigin origin, ThreadGroup threads,
                                           LineStart line_start) {
  const int lanes = 1 << patch.lane_shift, parts = patch.parts.value;
  const int first = (threads.rank & (lanes - 1)) * kVector<T>;
  const int present = origin.batch - origin.first_sample - first;
  const ThreadGroup groups{threads.rank >> patch.lane_shift, threads.size >> patch.lane_shift};
  groups.for_each(patch.lines.value * parts, [&](int line) {
    const int part = patch.parts.divmod(line), start = line_start(line);
    const uint32 width = start < 0 ? 0 : origin.width;
    const int first_pixel = origin.first_pixel + part * patch.pixel_step;
    const T* from =
        data + int64(start + first_pixel) * images.pixel_stride + origin.first_sample + first;
    ThreadGroup{part, parts}.for_each(patch.cols.value, [&](int col) {
      const int distance = (col - part) * patch.pixel_step;
      const bool inside = uint32(first_pixel + distance) < width;
      const uint32 row = origin.shared + patch.phased_row(line, col);
      UNROLL_IF_FIXED
      for (int n = 0; n < patch.samples; n += lanes * kVector<T>) {
        if (n + lanes * kVector<T> > patch.samples && n + first >= patch.samples) break;
        copy_async<16>(shared_at<T>(patch.swizzle.at(row, (n + first) * sizeof(T))),
                       from + int64(distance) * images.pixel_stride + n, inside && n < present);
      }
    });
  });
}

struct LineAndCol {
  int line, col;
};

// Takes a pixel off `index` as divmod does, so that neighbouring threads read neighbouring memory.
__device__ __forceinline__ LineAndCol next_pixel(const Images& images, const Patch& patch,
                                                 int& index) {
  if (images.is_channels_last()) return {patch.lines.divmod(index), patch.cols.divmod(index)};
  const int col = patch.cols.divmod(index);
  return {patch.lines.divmod(index), col};
}

// The source and destination of one pixel of the caller's images, from some sample on.
template <class T>
struct StridedPixel {
  uint32 row;
  const T* first;
  int present;  // samples that are not zeros

  template <class LineStart>
  __device__ __forceinline__ StridedPixel(const T* data, const Images& images, const Patch& patch,
                                          PatchOrigin origin, LineStart line_start, int line,
                                          int col, int sample) {
    const int start = line_start(line), pixel = origin.first_pixel + col * patch.pixel_step;
    sample += origin.first_sample;
    row = origin.shared + patch.phased_row(line, col);
    first = data + images.at(sample, start + pixel);
    present = start >= 0 && uint32(pixel) < uint32(origin.width) ? origin.batch - sample : 0;
  }
};

// Transposes by a cp.async for each element. A warp reads 8 neighbouring pixels of 4 samples.
template <class T, class LineStart>
__device__ __forceinline__ void stage_async(const T* data, const Images& images, const Patch& patch,
                                            PatchOrigin origin, ThreadGroup threads,
                                            LineStart line_start) {
  const int sample = threads.rank / 8 % 4;
  const ThreadGroup rows{threads.rank / kWarp * 8 + threads.rank % 8, threads.size / 4};
  rows.for_each(patch.lines.value * patch.cols.value, [&](int pixel) {
    const auto [line, col] = next_pixel(images, patch, pixel);
    const StridedPixel<T> from(data, images, patch, origin, line_start, line, col, sample);
#pragma unroll 4
    for (int n = 0; n < patch.samples; n += 4) {
      copy_async<sizeof(T)>(shared_at<T>(patch.swizzle.at(from.row, (n + sample) * sizeof(T))),
                            from.first + images.at(n, 0), n < from.present);
    }
  });
}

// Transposes in registers. That touches fewer cache lines, but has to wait for the loads.
template <class T, class LineStart>
__device__ __forceinline__ void stage_gather(const T* __restrict__ data, const Images& images,
                                             const Patch& patch, PatchOrigin origin,
                                             ThreadGroup threads, LineStart line_start) {
  const int each = patch.parts.quotient(patch.samples);
  threads.for_each(patch.parts.value * patch.lines.value * patch.cols.value, [&](int part) {
    const auto [line, col] = next_pixel(images, patch, part);
    const StridedPixel<T> from(data, images, patch, origin, line_start, line, col, part * each);
    constexpr int kInFlight = kFixedGeometry ? 32 / kVector<T> : 1;
#pragma unroll kInFlight
    for (int n = 0; n < each; n += kVector<T>) {
      Vector<T, kVector<T>> samples;
#pragma unroll
      for (int i = 0; i < kVector<T>; ++i) {
        samples.at[i] = n + i < from.present ? from.first[images.at(n + i, 0)] : T{};
      }
      const uint32 to = patch.swizzle.at(from.row, (part * each + n) * sizeof(T));
      *shared_at<decltype(samples)>(to) = samples;
    }
  });
}

// line_start(line) is the C·H·W index of that line's image row, or -1 for a line of zeros.
template <class T, class LineStart>
__device__ __forceinline__ void stage_patch(const T* data, const Images& images, const Patch& patch,
                                            PatchOrigin origin, ThreadGroup threads,
                                            LineStart line_start) {
  if (images.chwn) {
    stage_chwn(data, images, patch, origin, threads, line_start);
  } else if (images.gathers) {
    stage_gather(data, images, patch, origin, threads, line_start);
  } else if constexpr (sizeof(T) >= 4) {
    stage_async(data, images, patch, origin, threads, line_start);
  }
}
