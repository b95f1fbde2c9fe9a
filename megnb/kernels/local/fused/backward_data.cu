// Local backward data from a patch of diff that stays in shared memory. M is the batch, and K is oc
// and the rows of the window that read one image row.
//
// Few input channels would leave N empty, so it holds the columns of the window too. A cell is the
// `stride` pixels from one position to the next. A warp walks along an image row, and keeps a slot
// of sums for each cell under the window. With 3 taps and stride 1:
//
//   position 0   adds to cells  0  1  2          after each position the first cell is complete,
//   position 1                     1  2  3       and the sums of the others move down one slot
//
// Each lane of a quad has the slots of its own tracks. A track is one ic and one pixel of a cell.
#include "local/fused/results.cuh"

// A block has Channels × Rows × Segments · Cells of the result. It stages P::kChannels of oc at a
// time. A warp loads the weights of Positions together, in vectors of Width.
template <class T, class L, class P, int TilesM, int Channels, int Rows, int Segments, int Cells,
          int Warps, int Positions, int Width, int StagedItems, int ResidentBlocks>
__global__ void __launch_bounds__(Warps* kWarp, ResidentBlocks)
    backward_data_fused(const T* __restrict__ filter, const T* __restrict__ diff,
                        T* __restrict__ grad, int batch) {
  using Y = typename L::Rows;
  using X = typename L::Cols;
  constexpr int kThreads = Warps * kWarp, kSamples = 16 * TilesM, kChunk = P::kChannels;
  constexpr int kReaders = ceil_div(Y::kTaps, Y::kStride), kSlots = ceil_div(X::kTaps, X::kStride);
  constexpr int kTracks = Channels * X::kStride, kLaneTracks = ceil_div(kTracks, 4);
  constexpr int kTilesN = ceil_div(kLaneTracks * kSlots, 2);
  constexpr int kSteps = ceil_div(kReaders * kChunk, kMmaK<T>), kLoads = kLaneTerms<T> / Width;
  // Cells are counted from the left of the padding.
  constexpr int kFirstCell = -X::offset(0) / X::kStride, kBlockCells = Segments * Cells;
  constexpr int kColTiles =
      ceil_div((X::kPixels - 1 - X::offset(0)) / X::kStride + 1 - kFirstCell, kBlockCells);
  constexpr int kCols = kColTiles == 1 ? X::kPixels : kBlockCells * X::kStride;

  const uint32 sample_tiles = ceil_div(batch, kSamples);
  uint32 group = blockIdx.x / sample_tiles;
  const int first_sample = blockIdx.x % sample_tiles * kSamples;
  const int first_ic = divmod<L::kInChannels / Channels>(group) * Channels;
  const int first_cell = kFirstCell + divmod<kColTiles>(group) * kBlockCells;
  const int first_ih = divmod<ceil_div(Y::kPixels, Rows)>(group) * Rows;
  const int first_iw = kColTiles == 1 ? 0 : X::pixel(first_cell, 0);
  const int first_oh = uint32(first_ih - Y::offset(0)) / Y::kStride - (kReaders - 1);
  const int first_ow = first_cell - (kSlots - 1);
  diff += first_sample * L::Dst::kSample + L::Dst::at(group * L::kOutChannels, 0, 0);
  grad += first_sample * L::Src::kSample + L::Src::at(group * L::kInChannels + first_ic, 0, 0);
  filter += int64(L::position(group, first_oh, 0)) * L::kWeights;

  if (first_sample == 0 && first_ic == 0) {
    const int begin = max(first_ow, 0), end = min(first_ow + P::kCols, X::kPositions);
#pragma unroll 1
    for (int row = max(-first_oh, 0); row < min(Y::kPositions - first_oh, P::kRows); ++row) {
      prefetch_run<kThreads>(filter + L::position(0, row, begin) * L::kWeights,
                             (end - begin) * L::kWeights);
    }
  }

  // This lane's column of each tile of B is one slot of one track.
  int column_offsets[kTilesN];
  bool column_exists[kTilesN];
  UNROLLED(n, kTilesN) {
    uint32 turn = 2 * n + quad_id() % 2;
    const int slot = divmod<kSlots>(turn);
    uint32 ic = 4 * turn + quad_id() / 2;
    const int fw = slot * X::kStride + divmod<X::kStride>(ic);
    column_offsets[n] = L::weight(first_ic + ic, 0, fw, 0) - L::weight(0, 0, 0, 0);
    column_exists[n] = ic < Channels && fw < X::kTaps;
  }

  uint4* patch = dynamic_shared<uint4>();
  using Stored = Conditional<kChunk == L::kOutChannels, T, float>;
  const Results<T, Stored, typename L::Src, Y::kPixels, X::kPixels, Channels, kSamples, Rows, kCols,
                kColTiles == 1, 1>
      results{reinterpret_cast<uint32*>(patch + P::kSize),
              {first_ih, first_iw, Channels},
              batch - first_sample};
  float total = 0;

  const auto walk = [&](int first_oc, int row, int segment) {
    // Reader j of the image row is its tap first_fh + j · stride, at the patch's row `top` - j.
    uint32 last_oh = first_ih + row - Y::offset(0);
    const int first_fh = divmod<Y::kStride>(last_oh), top = last_oh - first_oh;
    const auto fh_of = [&](int j) { return first_fh + j * Y::kStride; };
    Samples<T, P> samples[kSteps];
    int term_offsets[kSteps][kLoads];
    bool term_exists[kSteps][kLoads];
    UNROLLED(step, kSteps) {
      // The k past the last reader have zero weights. They read the first, since an infinity from
      // outside the window would turn them into NaN.
      samples[step] = Samples<T, P>([&](int q, int i) {
        uint32 j = step * kMmaK<T> + q * kLaneTerms<T> + i;
        const int oc = divmod<kChunk>(j);
        return P::at(oc, top - (fh_of(j) < Y::kTaps ? j : 0), 0);
      });
      UNROLLED(i, kLoads) {
        uint32 j = step * kMmaK<T> + lane_in_quad() * kLaneTerms<T> + i * Width;
        const int oc = first_oc + divmod<kChunk>(j);
        term_offsets[step][i] =
            L::position(0, top - j, 0) * L::kWeights + L::weight(0, fh_of(j), 0, oc);
        term_exists[step][i] = fh_of(j) < Y::kTaps && within(last_oh - j, Y::kPositions);
      }
    }

    float sums[TilesM][kTilesN][4] = {};
    const auto sum_at = [&](int sample, int turn, int slot) -> float& {
      const int column = turn * kSlots + slot;
      return sums[sample / 2][column / 2][sample % 2 * 2 + column % 2];
    };
    const auto complete = [&](int ow, bool is_own) {
      UNROLLED(turn, kLaneTracks) {
        uint32 ic = 4 * turn + lane_in_quad();
        const int phase = divmod<X::kStride>(ic), col = X::pixel(ow, 0) + phase - first_iw;
        UNROLLED(i, 2 * TilesM) {
          // A track that lacks the last tap has only multiplied zeros there, but maybe by infinity.
          if ((kSlots - 1) * X::kStride + phase >= X::kTaps) sum_at(i, turn, kSlots - 1) = 0;
          if (is_own && ic < Channels && within(col, kCols)) {
            Stored& result = results.at(ic, 8 * i + quad_id(), row * kCols + col);
            const float sum = unscaled<T>(sum_at(i, turn, 0));
            result = narrow<Stored>(first_oc ? widen(result) + sum : sum);
            total += sum;
          }
          UNROLLED(slot, kSlots) {
            sum_at(i, turn, slot) = slot + 1 < kSlots ? sum_at(i, turn, slot + 1) : 0;
          }
        }
      }
    };

    constexpr int kLength = Cells + kSlots - 1;
#pragma unroll 1
    for (int done = 0; done < kLength; done += Positions) {
      const int col = segment * Cells + done, ow = first_ow + col;
      const auto is_walked = [&](int p) { return kLength % Positions == 0 || done + p < kLength; };
      Packed<T, kLaneTerms<T>, Width> weights[Positions][kSteps][kTilesN];
      UNROLLED(step, kSteps) UNROLLED(n, kTilesN) UNROLLED(i, kLoads) {
        const T* from = filter + (ow * L::kWeights + term_offsets[step][i] + column_offsets[n]);
        UNROLLED(p, Positions) {
          weights[p][step][n].load(i * Width, from + p * L::kWeights,
                                   term_exists[step][i] && column_exists[n] && is_walked(p) &&
                                       within(ow + p, X::kPositions));
        }
      }
      UNROLLED(p, Positions) {
        if (!is_walked(p)) continue;
        UNROLLED(step, kSteps) {
          if (sizeof(T) == 4 && fh_of(step * kMmaK<T> / kChunk) >= Y::kTaps) continue;
          uint32 b[kTilesN][2];
          UNROLLED(n, kTilesN) UNROLLED(i, 2) b[n][i] = weights[p][step][n].template word<1>(i, 0);
          multiply_add<T>(
              sums, [&](uint32(&a)[4], int m) { samples[step].load(a, patch + col + p, m); }, b);
        }
        complete(ow + p, done + p >= kSlots - 1);
      }
    }
  };

#pragma unroll 1
  for (int first_oc = 0; first_oc < L::kOutChannels; first_oc += kChunk) {
    if (first_oc) __syncthreads();
    stage<P, typename L::Dst, Y::kPositions, X::kPositions, kThreads, StagedItems>(
        patch, diff + L::Dst::at(first_oc, 0, 0), {first_oh, first_ow, kChunk},
        batch - first_sample);
    __syncthreads();
#pragma unroll 1
    for (uint32 i = warp_id(); i < min(Y::kPixels - first_ih, Rows) * Segments; i += Warps) {
      walk(first_oc, i / Segments, i % Segments);
    }
  }

  results.template finish<kThreads>(!isfinite(total), [&](int n, int ic, int ih, int iw) {
    float sum = 0;
#pragma unroll 1
    for (uint32 i = 0; i < L::kTaps * L::kOutChannels && sum == sum; ++i) {
      uint32 fh = i;
      const int oc = divmod<L::kOutChannels>(fh), fw = divmod<X::kTaps>(fh);
      const int oh = Y::position(ih, fh), ow = X::position(iw, fw);
      if (oh < 0 || ow < 0) continue;
      sum += widen(diff[n * L::Dst::kSample + L::Dst::at(oc, oh, ow)]) *
             widen(filter[L::position(0, oh - first_oh, ow) * L::kWeights +
                          L::weight(first_ic + ic, fh, fw, oc)]);
    }
    return sum;
  });
  results.template write<kThreads>(grad);
}
