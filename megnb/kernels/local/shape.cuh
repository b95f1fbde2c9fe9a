// A layer's shape as types, so that every loop bound and offset is a constant. Only the batch size
// is left to run time.
#pragma once

#include "common/types.cuh"

__device__ constexpr bool within(int index, int size) { return uint32(index) < uint32(size); }
// Whether start + offset is within `size`, for a start from 0 to `last`. For a constant offset,
// most of the test is decided when it is compiled.
__device__ constexpr bool within(int start, int last, int offset, int size) {
  return (offset >= 0 && last + offset < size) || within(start + offset, size);
}

__device__ constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }
__device__ constexpr int floor_div(int a, int b) { return a >= 0 ? a / b : -ceil_div(-a, b); }
__device__ constexpr int gcd(int a, int b) { return b ? gcd(b, a % b) : a; }

// Returns `index` modulo Size and leaves the quotient in it.
template <int Size>
__device__ __forceinline__ int divmod(uint32& index) {
  const int remainder = index % Size;
  index /= Size;
  return remainder;
}

template <int Pixels, int Positions, int Taps, int Stride, int Pad, int Dilate>
struct Axis {
  static constexpr int kPixels = Pixels, kPositions = Positions, kTaps = Taps;
  static constexpr int kStride = Stride, kDilate = Dilate;

  static __device__ constexpr int offset(int tap) { return tap * Dilate - Pad; }
  static __device__ constexpr int pixel(int position, int tap) {
    return position * Stride + offset(tap);
  }

  // The position that reads `pixel` through `tap`, or -1 if there is none.
  static __device__ constexpr int position(int pixel, int tap) {
    const int distance = pixel - offset(tap);
    return within(distance, Positions * Stride) && distance % Stride == 0 ? distance / Stride : -1;
  }
};

// An activation's strides in elements. Vector neighbouring channels can move in one access.
template <int64 Sample, int Channel, int Row, int Col, int Vector>
struct Strides {
  static constexpr int64 kSample = Sample;
  static constexpr int kVector = Vector;
  static constexpr bool kChannelsLast = Col > 1;

  static __device__ constexpr int at(int channel, int row, int col) {
    return channel * Channel + row * Row + col * Col;
  }
};

// Channels are counted for each group. Src and Dst are the Strides of the activations, or of their
// gradients. With GroupsFirst, `direct` puts neighbouring threads on groups and not on columns.
template <int Groups, int InChannels, int OutChannels, class RowAxis, class ColAxis, bool Mirrored,
          class SrcStrides, class DstStrides, bool GroupsFirst>
struct Layer {
  using Rows = RowAxis;
  using Cols = ColAxis;
  using Src = SrcStrides;
  using Dst = DstStrides;
  static constexpr int kGroups = Groups, kInChannels = InChannels, kOutChannels = OutChannels;
  static constexpr int kTaps = Rows::kTaps * Cols::kTaps;
  static constexpr int kWeights = InChannels * kTaps * OutChannels;  // of one position
  static constexpr int kPositions = Groups * Rows::kPositions * Cols::kPositions;
  static constexpr bool kMirrored = Mirrored, kGroupsFirst = GroupsFirst;

  static __device__ constexpr int position(int group, int oh, int ow) {
    return (group * Rows::kPositions + oh) * Cols::kPositions + ow;
  }

  // Among one position's weights. Taps are counted from the top left pixel, also when Mirrored.
  static __device__ constexpr int weight(int ic, int fh, int fw, int oc) {
    const int tap = fh * Cols::kTaps + fw;
    return (ic * kTaps + (Mirrored ? kTaps - 1 - tap : tap)) * OutChannels + oc;
  }

  // Where the pixel under one row of a position's weights lies in its window.
  struct Term {
    int ic, row, col;
  };
  static __device__ constexpr Term term(uint32 index) {
    const uint32 tap = Mirrored ? kTaps - 1 - index % kTaps : index % kTaps;
    return {int(index / kTaps), int(tap / Cols::kTaps * Rows::kDilate),
            int(tap % Cols::kTaps * Cols::kDilate)};
  }

  // That pixel of one sample and group, which is zero in the padding.
  template <class T>
  static __device__ __forceinline__ Wide<T> pixel(const T* src, int oh, int ow, int index) {
    const auto [ic, row, col] = term(index);
    const int ih = Rows::pixel(oh, 0) + row, iw = Cols::pixel(ow, 0) + col;
    const bool inside = within(ih, Rows::kPixels) && within(iw, Cols::kPixels);
    return inside ? widen(src[Src::at(ic, ih, iw)]) : 0;
  }
};

// The shuffle tells the compiler that all lanes agree, so that it uses uniform registers.
__device__ __forceinline__ uint32 warp_id() {
  return __shfl_sync(kAllLanes, threadIdx.x / kWarp, 0);
}

template <class T>
__device__ __forceinline__ T* dynamic_shared() {
  extern __shared__ __align__(1024) uint8 shared_bytes[];
  return reinterpret_cast<T*>(shared_bytes);
}
