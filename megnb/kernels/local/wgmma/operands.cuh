// Where each pass finds the operands of its GEMM at one position. Activations are channels-last, so
// that every operand is made of runs of channels:
//
//                     M           N    K           A (runs of)   B (runs of)
//   forward           batch       oc   (tap, ic)   src (K)       filter (N)
//   backward data     batch       ic   (tap, oc)   diff (K)      filter (K)
//   backward filter   (tap, ic)   oc   batch       src (M)       diff (N)
//
// If the channels are not whole vectors, the filter gradient takes runs of samples from CHWN.
//
// An element lies at its operand's origin, plus an offset for its M or N index and one for its K.
#pragma once

#include "local/layer.cuh"

struct Offset {
  int64 elements;
  bool exists;  // false past the end of the matrix, and for a pixel in the padding
};

struct Gemm {
  Layer<int> layer;
  Divisor<int> m_tiles, n_tiles, split_k;
  int pitch;  // of CHWN
  int64 part_size;
};

// What one block computes: a tile of one position's product, over `tiles` K tiles. Blocks that
// share an operand come next to each other.
template <class Pass, int TileM, int TileN, int TileK>
struct Share {
  int site = blockIdx.x, first_m, first_n, part;
  Pass pass;
  int first_k, tiles;

  __device__ __forceinline__ explicit Share(const Gemm& gemm)
      : first_m(gemm.m_tiles.divmod(site) * TileM),
        first_n(gemm.n_tiles.divmod(site) * TileN),
        part(gemm.split_k.divmod(site)),
        pass(gemm, site) {
    const int all_tiles = (pass.k + TileK - 1) / TileK;
    const int each = gemm.split_k.quotient(all_tiles + gemm.split_k.value - 1);
    first_k = part * each * TileK;
    tiles = min(each, all_tiles - part * each);
  }
};

// The taps through which a position reads a pixel that is not padding. `position(i)` is that pixel.
__device__ __forceinline__ Readers<int> taps_inside(const Axis<int>& axis, int position) {
  const int start = axis.pixel(position, 0), step = abs(axis.step), pixels = axis.pixels.value;
  const int ahead = axis.step > 0 ? start : pixels - 1 - start;
  const int first = (max(-ahead, 0) + step - 1) / step;
  const int end = min((max(pixels - ahead, 0) + step - 1) / step, axis.taps.value);
  return {max(end - first, 0), first, 1, axis.pixel(position, first), -axis.step};
}

// Forward and backward data. K leaves out the taps that would add nothing. With WholeTiles, no K
// tile spans two taps, so that a block's threads share most of the arithmetic.
template <bool Forward, bool WholeTiles>
struct ImagePass {
  static constexpr bool kAKMajor = true, kBKMajor = !Forward, kWholeTiles = WholeTiles;
  int m, n, k;
  int64 a_origin, b_origin;

  __device__ __forceinline__ ImagePass(const Gemm& gemm, int index)
      : m(gemm.layer.batch), inputs_(Forward ? gemm.layer.in_channels : gemm.layer.out_channels) {
    const Layer<int>& l = gemm.layer;
    int group = index;
    const int col = (Forward ? l.cols.positions : l.cols.pixels).divmod(group);
    const int row = (Forward ? l.rows.positions : l.rows.pixels).divmod(group);
    const Readers<int> rows = Forward ? taps_inside(l.rows, row) : l.rows.readers(row);
    const Readers<int> cols = Forward ? taps_inside(l.cols, col) : l.cols.readers(col);
    const int groups = l.groups.value, out_channels = l.out_channels.value;
    n = Forward ? out_channels : l.in_channels.value;
    k = rows.count * cols.count * inputs_.value;
    columns_ = max(cols.count, 1);
    reciprocal_ = (0x7fffffffu + columns_) / columns_;

    const int64 width = (Forward ? l.cols.pixels : l.cols.positions).value;
    const int64 pixel_size = groups * inputs_.value;
    const int64 first_pixel = rows.first_position * width + cols.first_position;
    a_origin = first_pixel * pixel_size + group * inputs_.value;
    a_row_ = -rows.position_step * width * pixel_size;
    a_column_ = -cols.position_step * pixel_size;
    a_sample_ = Forward ? l.src_sample_size() : l.dst_sample_size();

    // In backward data, each tap has the weights of another position.
    const int64 weights = l.depth * out_channels, moved = Forward ? 0 : weights;
    const int64 tap_row = l.cols.taps.value * out_channels;
    b_origin = (Forward ? index : group * l.map_size + first_pixel) * weights +
               rows.first_tap * tap_row + int64(cols.first_tap) * out_channels;
    b_row_ = rows.tap_step * tap_row - rows.position_step * width * moved;
    b_column_ = int64(cols.tap_step) * out_channels - cols.position_step * moved;
    b_ic_ = l.rows.taps.value * tap_row;

    result_ = ((index - group * (Forward ? l.map_size : l.image_size)) * groups + group) * n;
    result_sample_ = Forward ? l.dst_sample_size() : l.src_sample_size();
  }

  __device__ __forceinline__ Offset a_mn(int i) const { return {int64(i) * a_sample_, i < m}; }
  __device__ __forceinline__ Offset b_mn(int i) const {
    return {Forward ? i : int64(i) * b_ic_, i < n};
  }
  // The i-th K index of the tile that starts at `first`.
  __device__ __forceinline__ Offset a_k(int first, int i) const {
    const Term t = term(WholeTiles ? first : first + i);
    const int64 start = t.row * a_row_ + t.column * a_column_ + t.channel;
    return {start + (WholeTiles ? i : 0), i < k - first};
  }
  __device__ __forceinline__ Offset b_k(int first, int i) const {
    const Term t = term(WholeTiles ? first : first + i);
    const uint32 step = Forward ? b_ic_ : 1;
    const int64 start = t.row * b_row_ + t.column * b_column_ + t.channel * step;
    return {start + (WholeTiles ? i * step : 0), i < k - first};
  }
  __device__ __forceinline__ int64 result_row(int i) const {
    return int64(i) * result_sample_ + result_;
  }

 private:
  struct Term {
    uint32 row, column, channel;
  };

  __device__ __forceinline__ Term term(int index) const {
    const uint32 channel = inputs_.divmod(index), row = __umulhi(2 * index, reciprocal_);
    return {row, index - row * columns_, channel};
  }

  const Divisor<int>& inputs_;
  uint32 columns_, reciprocal_;  // taps in a row of K, and 2^31 over that
  int64 a_row_, a_column_, b_row_, b_column_;
  int a_sample_, b_ic_, result_, result_sample_;
};

template <bool WholeTiles>
using Forward = ImagePass<true, WholeTiles>;
template <bool WholeTiles>
using BackwardData = ImagePass<false, WholeTiles>;

struct BackwardFilter {
  static constexpr bool kAKMajor = false, kBKMajor = false, kWholeTiles = true;
  static constexpr int64 a_origin = 0, b_origin = 0;
  const Layer<int>& l;
  int group, oh, ow, m, n, k;

  __device__ __forceinline__ BackwardFilter(const Gemm& gemm, int site)
      : l(gemm.layer), group(site), m(l.depth), n(l.out_channels.value), k(l.batch) {
    ow = l.cols.positions.divmod(group);
    oh = l.rows.positions.divmod(group);
  }

  __device__ __forceinline__ Offset a_mn(int i) const {
    int fh = i;
    const int ic = l.in_channels.divmod(fh), fw = l.cols.taps.divmod(fh);
    const int ih = l.rows.pixel(oh, fh), iw = l.cols.pixel(ow, fw);
    const int64 pixel = int64(ih) * l.cols.pixels.value + iw;
    return {(pixel * l.groups.value + group) * l.in_channels.value + ic,
            i < m && l.rows.contains(ih) && l.cols.contains(iw)};
  }
  __device__ __forceinline__ Offset b_mn(int i) const {
    return {((oh * l.cols.positions.value + ow) * l.groups.value + group) * n + i, i < n};
  }
  __device__ __forceinline__ Offset a_k(int first, int i) const {
    return {first * l.src_sample_size() + i * l.src_sample_size(), i < k - first};
  }
  __device__ __forceinline__ Offset b_k(int first, int i) const {
    return {first * l.dst_sample_size() + i * l.dst_sample_size(), i < k - first};
  }

  __device__ __forceinline__ int64 result_row(int tap) const {
    const int ic = l.in_channels.divmod(tap), taps = l.rows.taps.value * l.cols.taps.value;
    return (int64(l.site(group, oh, ow)) * m + ic * taps + tap) * n;
  }
};

// M is (ic, tap) as in the filter, and one tile has all of N, so that its rows are one run.
struct BackwardFilterChwn : BackwardFilter {
  static constexpr bool kAKMajor = true, kBKMajor = true;
  int pitch;

  __device__ __forceinline__ BackwardFilterChwn(const Gemm& gemm, int site)
      : BackwardFilter(gemm, site), pitch(gemm.pitch) {}

  __device__ __forceinline__ Offset a_mn(int i) const {
    const int pixel = l.src_pixel(group, oh, ow, i);
    return {int64(pixel) * pitch, pixel >= 0};
  }
  __device__ __forceinline__ Offset b_mn(int i) const {
    return {int64(l.dst_at(0, group, min(i, n), oh, ow)) * pitch, i < n};
  }
  __device__ __forceinline__ Offset a_k(int first, int i) const {
    return {first + i, i < k - first};
  }
  __device__ __forceinline__ Offset b_k(int first, int i) const { return a_k(first, i); }
  __device__ __forceinline__ int64 result_row(int i) const {
    return (int64(l.site(group, oh, ow)) * m + i) * n;
  }
};
