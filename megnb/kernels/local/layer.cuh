// A locally connected layer's geometry, as all of its kernels are told it.
#pragma once

#include "common/divisor.cuh"

// Tap f of output position o reads pixel o * stride + origin + f * step. Mirroring the window
// (mode="convolution") only moves the origin and negates the step.
template <class Index>
struct Axis {
  Divisor<Index> pixels, positions, taps, stride;
  Index origin, step;

  __device__ __forceinline__ Index pixel(Index position, Index tap) const {
    return position * stride.value + origin + tap * step;
  }

  __device__ __forceinline__ bool holds(Index pixel) const {
    return Bits<sizeof(Index)>(pixel) < Bits<sizeof(Index)>(pixels.value);
  }

  // The output position that reads `pixel` through `tap`, or -1 if there is none.
  __device__ __forceinline__ Index position(Index pixel, Index tap) const {
    Index distance = pixel - origin - tap * step;
    if (distance < 0 || stride.peel(distance) != 0) return -1;
    return distance < positions.value ? distance : -1;
  }
};

// Channels are counted for each group. A site is one group at one output position: it has its own
// matrix of `depth` = IC·FH·FW rows and OC columns, and the filter is these one after another.
template <class Index>
struct Layer {
  Index batch, depth, image_size, map_size;  // image_size = IH·IW and map_size = OH·OW
  Divisor<Index> groups, in_channels, out_channels;
  Axis<Index> rows, cols;

  __device__ __forceinline__ Index site(Index group, Index oh, Index ow) const {
    return group * map_size + oh * cols.positions.value + ow;
  }

  __device__ __forceinline__ Index src_at(Index n, Index group, Index ic, Index ih,
                                          Index iw) const {
    return ((n * groups.value + group) * in_channels.value + ic) * image_size +
           ih * cols.pixels.value + iw;
  }

  __device__ __forceinline__ Index dst_at(Index n, Index group, Index oc, Index oh,
                                          Index ow) const {
    return ((n * groups.value + group) * out_channels.value + oc) * map_size +
           oh * cols.positions.value + ow;
  }

  __device__ __forceinline__ Index filter_at(Index site, Index ic, Index fh, Index fw,
                                             Index oc) const {
    const Index row = (ic * rows.taps.value + fh) * cols.taps.value + fw;
    return (site * depth + row) * out_channels.value + oc;
  }
};
