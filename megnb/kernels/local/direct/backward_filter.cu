// The filter gradient of a thin layer, by direct convolution.
//
// Neighbouring threads stand on neighbouring positions, so they read src and diff as they lie. A
// thread keeps a tile of its position's weights in registers, and goes through its share of the
// batch. The shares are added in shared memory, from where the weights are written in their order.
#include "local/direct/stencil.cuh"

// A thread's tile is Ins channels × TapRows rows of the window × Channels, for each of its cells.
// A block is Sites × ChannelThreads × TermThreads × SampleThreads threads.
template <int Samples, int Channels, int Ins, int TapRows, int Sites, int ChannelThreads,
          int TermThreads, int SampleThreads, int WeightVector, int ResidentBlocks>
struct Tile {
  static constexpr int kSamples = Samples, kChannels = Channels, kIns = Ins, kTapRows = TapRows;
  static constexpr int kSites = Sites, kChannelThreads = ChannelThreads;
  static constexpr int kTermThreads = TermThreads, kSampleThreads = SampleThreads;
  static constexpr int kWeightVector = WeightVector, kResidentBlocks = ResidentBlocks;
  static constexpr int kThreads = Sites * ChannelThreads * TermThreads * SampleThreads;
};

template <int Value>
struct Constant {
  static constexpr int kValue = Value;
};

// Result is T, or Wide<T> if several blocks share the batch and leave split_k.cu their sums.
template <class T, class Result, class S, class Tile>
__global__ void __launch_bounds__(Tile::kThreads, Tile::kResidentBlocks)
    backward_filter_direct(const T* __restrict__ src, const T* __restrict__ diff,
                           Result* __restrict__ grad, int batch, int block_samples,
                           int batch_parts) {
  using Sum = Wide<T>;
  using L = typename S::Layer;
  using Src = typename L::Src;
  using Dst = typename L::Dst;
  constexpr int kCells = S::kCells, kChannels = Tile::kChannels, kIns = Tile::kIns;
  constexpr int kTapRows = Tile::kTapRows, kColumns = S::kColumns;
  constexpr int kRowTiles = S::Rows::kTaps / kTapRows, kTileTaps = kTapRows * kColumns;
  constexpr int kBlockChannels = Tile::kChannelThreads * kChannels;
  constexpr int kBlockTerms = Tile::kTermThreads * kIns * kTileTaps;
  static_assert(kIns == 1 || kRowTiles == 1, "a tile's terms must follow one another");

  uint32 block = blockIdx.x / batch_parts, share = threadIdx.x;
  const int batch_part = blockIdx.x % batch_parts, begin = batch_part * block_samples;
  const int end = min(begin + block_samples, batch);
  const int block_channel = divmod<L::kOutChannels / kBlockChannels>(block) * kBlockChannels;
  const int term_block = divmod<L::kInChannels * L::kTaps / kBlockTerms>(block);
  const int first_site = block * Tile::kSites, lane = divmod<Tile::kSites>(share);
  const int channel = divmod<Tile::kChannelThreads>(share) * kChannels;
  const int term_thread = divmod<Tile::kTermThreads>(share);
  if (Tile::kSampleThreads == 1) share = 0;
  uint32 ic = term_block * Tile::kTermThreads + term_thread;
  const int row_tile = divmod<kRowTiles>(ic);
  const int first_fh = (L::kMirrored ? kRowTiles - 1 - row_tile : row_tile) * kTapRows;
  const S site(first_site + lane);
  const int in_row = site.band * S::kInBand + first_fh * S::Rows::kDilate;
  src += Src::at(site.group * L::kInChannels + ic * kIns, in_row, site.in_col(0));
  diff +=
      Dst::at(site.group * L::kOutChannels + block_channel + channel, site.band * kCells, site.col);

  const auto reads = [&](int row) {
    constexpr int kLastStart =
        (S::kBands - 1) * S::kInBand + (kRowTiles - 1) * kTapRows * S::Rows::kDilate;
    return within(in_row, kLastStart, row, S::kInRows);
  };

  Sum sums[kCells][kIns][kTapRows][kColumns][kChannels] = {};
  const auto add_samples = [&](int first, auto count) {
    constexpr int kCount = decltype(count)::kValue;
    const T *pixels = src + first * Src::kSample, *results = diff + first * Dst::kSample;
    Sum factors[kCount][kCells][kChannels];
    UNROLLED(n, kCount) UNROLLED(cell, kCells) {
      load_widened<Dst::kVector>(factors[n][cell], results + n * Dst::kSample + Dst::at(0, cell, 0),
                                 Dst::at(1, 0, 0), site.has_weights(cell, 0, 0));
    }
    UNROLLED(distance, S::in_row(kCells - 1, kTapRows - 1) - S::kFirstRow + 1) {
      const int row = S::kFirstRow + distance;
      UNROLLED(column, kColumns) UNROLLED(n, kCount) {
        Sum values[kIns];
        load_widened<Src::kVector>(
            values, pixels + n * Src::kSample + Src::at(0, row, column * S::kColumnStep),
            Src::at(1, 0, 0), site.reads_column(column) && reads(row));
        UNROLLED(cell, kCells) UNROLLED(fh, kTapRows) {
          if (S::in_row(cell, fh) != row) continue;
          UNROLLED(i, kIns) UNROLLED(c, kChannels) {
            sums[cell][i][fh][column][c] += values[i] * factors[n][cell][c];
          }
        }
      }
    }
  };
  constexpr int kRound = Tile::kSamples * Tile::kSampleThreads;
  int n = begin + share * Tile::kSamples;
#pragma unroll 1
  for (; n + Tile::kSamples <= end; n += kRound) {
    add_samples(n, Constant<Tile::kSamples>{});
  }
#pragma unroll 1
  for (; Tile::kSamples > 1 && n < end; ++n) add_samples(n, Constant<1>{});

  // In vectors of channels: [share][cell][site][term][channel]. An odd pitch keeps neighbouring
  // sites in different banks.
  constexpr int kWidth = Tile::kWeightVector, kRowVectors = kBlockChannels / kWidth;
  constexpr int kRun = kBlockTerms * kRowVectors, kPitch = kRun | 1, kRuns = kCells * Tile::kSites;
  using Piece = Vector<Sum, kWidth>;
  int* positions = dynamic_shared<int>();
  Piece* shares = reinterpret_cast<Piece*>(positions + kRuns);
  Piece* mine = shares + (share * kRuns + lane) * kPitch +
                term_thread * kIns * kTileTaps * kRowVectors + channel / kWidth;
  UNROLLED(cell, kCells)
  UNROLLED(i, kIns) UNROLLED(tap, kTileTaps) UNROLLED(v, kChannels / kWidth) {
    const int term = i * kTileTaps + (L::kMirrored ? kTileTaps - 1 - tap : tap);
    Piece piece;
    UNROLLED(c, kWidth) piece.at[c] = sums[cell][i][tap / kColumns][tap % kColumns][v * kWidth + c];
    mine[cell * Tile::kSites * kPitch + term * kRowVectors + v] = piece;
  }
  constexpr bool kInOrder = kCells == 1 && !L::kGroupsFirst;  // then a site is a position
  if (!kInOrder && threadIdx.x < Tile::kSites) {
    UNROLLED(cell, kCells) {
      const int position = L::position(site.group, site.band * kCells + cell, site.col);
      positions[cell * Tile::kSites + lane] =
          site.exists && site.has_weights(cell, 0, 0) ? position : -1;
    }
  }
  __syncthreads();

  grad += (int64(batch_part) * L::kPositions + (kInOrder ? first_site : 0)) * L::kWeights +
          term_block * kBlockTerms * L::kOutChannels + block_channel;
  const uint32 count = (kInOrder ? min(kRuns, L::kPositions - first_site) : kRuns) * kRun;
#pragma unroll 8
  for (uint32 i = threadIdx.x; i < count; i += Tile::kThreads) {
    const uint32 run = i / kRun, vector = i % kRun;
    Sum total[kWidth];
    const Piece* first = shares + i + run * (kPitch - kRun);
#pragma unroll 8
    for (int other = 0; other < Tile::kSampleThreads; ++other) {
      const Piece piece = load_vector(first + other * kRuns * kPitch);
      UNROLLED(c, kWidth) total[c] = other ? total[c] + piece.at[c] : piece.at[c];
    }
    const int position = kInOrder ? run : positions[run];
    const uint32 weight =
        vector * kWidth + vector / kRowVectors * (L::kOutChannels - kBlockChannels);
    if (kInOrder && kRun * kWidth == L::kWeights) {
      store_narrowed<kWidth>(grad + i * kWidth, 1, total);
    } else if (kInOrder || position >= 0) {
      store_narrowed<kWidth>(grad + int64(position) * L::kWeights + weight, 1, total);
    }
  }
}
