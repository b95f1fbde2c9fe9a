// Forward and backward data as one kind of stencil: a column of results is a weighted sum of a few
// rows and columns of the input. A band is Cells cells high, where a cell is one output position,
// or in backward data the `stride` rows of pixels from one position to the next.
//
// With 3 taps, stride 2 and no padding, cell c of backward data is
//   grad[2c]     = diff[c] * tap 0 + diff[c - 1] * tap 2
//   grad[2c + 1] = diff[c] * tap 1
// so each tap occurs once in a cell, and none that the stride skips is ever visited.
#pragma once

#include "local/direct/site.cuh"

template <class L, int Cells>
struct Forward : Site<L, ceil_div(L::Rows::kPositions, Cells), L::Cols::kPositions> {
  using Layer = L;
  using Rows = typename L::Rows;
  using Cols = typename L::Cols;
  using In = typename L::Src;
  using Out = typename L::Dst;
  static constexpr bool kForward = true;
  static constexpr int kCells = Cells, kInputs = L::kInChannels, kOutputs = L::kOutChannels;
  static constexpr int kInRows = Rows::kPixels, kInBand = Cells * Rows::kStride;
  static constexpr int kOutRows = Rows::kPositions, kOutBand = Cells;
  static constexpr int kColumns = Cols::kTaps, kColumnStep = Cols::kDilate;
  static constexpr int kFirstRow = Rows::offset(0);
  static constexpr int kLastRow = kInBand - Rows::kStride + Rows::offset(Rows::kTaps - 1);

  using Forward::Site::Site;

  // Counted from the band's first row.
  static __device__ constexpr int in_row(int cell, int fh) {
    return cell * Rows::kStride + Rows::offset(fh);
  }
  static __device__ constexpr int out_row(int cell, int) { return cell; }

  __device__ __forceinline__ int in_col(int column) const {
    return this->col * Cols::kStride + Cols::offset(column);
  }
  __device__ __forceinline__ bool reads_column(int column) const {
    return within(this->col * Cols::kStride, (Cols::kPositions - 1) * Cols::kStride,
                  Cols::offset(column), Cols::kPixels);
  }
  __device__ __forceinline__ bool has_weights(int cell, int, int) const {
    return Rows::kPositions % Cells == 0 ||
           within(this->band * Cells, (this->kBands - 1) * Cells, cell, Rows::kPositions);
  }
  __device__ __forceinline__ int64 weight(int cell, int ic, int fh, int column, int oc) const {
    const int64 position = L::position(this->group, this->band * Cells, this->col);
    return (position + L::position(0, cell, 0)) * L::kWeights + L::weight(ic, fh, column, oc);
  }
};

template <class L, int Cells>
struct BackwardData
    : Site<L, ceil_div(L::Rows::kPixels, Cells* L::Rows::kStride), L::Cols::kPixels> {
  using Layer = L;
  using Rows = typename L::Rows;
  using Cols = typename L::Cols;
  using In = typename L::Dst;
  using Out = typename L::Src;
  static constexpr bool kForward = false;
  static constexpr int kCells = Cells, kInputs = L::kOutChannels, kOutputs = L::kInChannels;
  static constexpr int kInRows = Rows::kPositions, kInBand = Cells;
  static constexpr int kOutRows = Rows::kPixels, kOutBand = Cells * Rows::kStride;
  // The taps that read one column of pixels are evenly spaced, and so are their positions.
  static constexpr int kTapStep = Cols::kStride / gcd(Cols::kStride, Cols::kDilate);
  static constexpr int kColumnStep = -kTapStep * Cols::kDilate / Cols::kStride;
  static constexpr int kColumns = ceil_div(Cols::kTaps, kTapStep);
  static constexpr int kFirstRow = -floor_div(Rows::offset(Rows::kTaps - 1), Rows::kStride);
  static constexpr int kLastRow = Cells - 1 - floor_div(Rows::offset(0), Rows::kStride);

  int first_tap = Cols::kTaps, first_position;

  __device__ __forceinline__ explicit BackwardData(uint32 index) : BackwardData::Site(index) {
    if constexpr (Cols::kDilate == 1) {
      first_tap = uint32(this->col - Cols::offset(0)) % Cols::kStride;
    } else {
      for (int tap = 0; tap < min(kTapStep, Cols::kTaps); ++tap) {
        if ((this->col - Cols::offset(tap)) % Cols::kStride == 0) first_tap = tap;
      }
    }
    first_position = (this->col - Cols::offset(first_tap)) / Cols::kStride;
  }

  static __device__ constexpr int in_row(int cell, int fh) {
    return cell - floor_div(Rows::offset(fh), Rows::kStride);
  }
  static __device__ constexpr int out_row(int cell, int fh) {
    return in_row(cell, fh) * Rows::kStride + Rows::offset(fh);
  }

  __device__ __forceinline__ int in_col(int column) const {
    return first_position + column * kColumnStep;
  }
  __device__ __forceinline__ bool reads_column(int column) const {
    return first_tap + column * kTapStep < Cols::kTaps && within(in_col(column), Cols::kPositions);
  }
  __device__ __forceinline__ bool has_weights(int cell, int fh, int column) const {
    return reads_column(column) && reads_row(*this, in_row(cell, fh));
  }
  __device__ __forceinline__ int64 weight(int cell, int ic, int fh, int column, int oc) const {
    const int64 first =
        int64(L::position(this->group, this->band * Cells, first_position)) * L::kWeights +
        L::weight(0, 0, first_tap, 0) - L::weight(0, 0, 0, 0);
    const int64 distance = L::position(0, in_row(cell, fh), column * kColumnStep);
    return first + (distance * L::kWeights + L::weight(ic, fh, column * kTapStep, oc));
  }
};
