// Forward and backward data of a thin layer, by direct convolution.
//
// Neighbouring threads stand on neighbouring columns, so they read and write images as they lie,
// and share what they read through L1. A thread sums a register tile of samples × rows × channels,
// and then goes on through the batch with the same weights.
#include "common/async_copy.cuh"
#include "local/direct/stencil.cuh"

// Where a thread's weights come from.
constexpr int kFromGlobal = 0;  // its own loads
constexpr int kFromSlices = 1;  // shared memory, where each site has the weights that it needs
constexpr int kFromRun = 2;     // shared memory, which holds the block's run of the filter as it is

// A block is Sites × ChannelThreads × SampleThreads × SplitK threads. They stage Chunk input
// channels at a time, and each takes Step of those at once.
template <int Samples, int Channels, int Step, int Sites, int ChannelThreads, int SampleThreads,
          int SplitK, int Chunk, int Source, int WeightVector, bool Holds, bool UnrollsColumns,
          int UnrolledSteps, int ResidentBlocks>
struct Tile {
  static constexpr int kSamples = Samples, kChannels = Channels, kStep = Step, kSites = Sites;
  static constexpr int kChannelThreads = ChannelThreads, kSampleThreads = SampleThreads;
  static constexpr int kSplitK = SplitK, kChunk = Chunk, kSource = Source;
  static constexpr int kWeightVector = WeightVector, kUnrolledSteps = UnrolledSteps;
  static constexpr bool kHolds = Holds, kUnrollsColumns = UnrollsColumns;
  static constexpr int kResidentBlocks = ResidentBlocks;
  static constexpr int kBlockChannels = Channels * ChannelThreads;
  static constexpr int kThreads = Sites * ChannelThreads * SampleThreads * SplitK;
};

// Each site's weights for one chunk, as [cell][ic][fh][column][oc] with zeros for those it lacks.
template <class T, class S, class Tile>
struct Slices {
  static constexpr int kIns = S::kForward ? Tile::kChunk : Tile::kBlockChannels;
  static constexpr int kOuts = S::kForward ? Tile::kBlockChannels : Tile::kChunk;
  static constexpr int kWidth = Tile::kWeightVector, kRows = S::Rows::kTaps;
  static constexpr int kVectors = S::kCells * kIns * kRows * S::kColumns * kOuts / kWidth;
  static constexpr int kPitch = (kVectors | 1) * kWidth;  // odd, so sites fall in different banks

  static __device__ __forceinline__ T* at(int buffer, int site) {
    return dynamic_shared<T>() + (buffer * Tile::kSites + site) * kPitch;
  }

  static __device__ constexpr int offset(int cell, int ic, int fh, int column, int oc) {
    return (((cell * kIns + ic) * kRows + fh) * S::kColumns + column) * kOuts + oc;
  }

  static __device__ __forceinline__ void stage(const T* filter, int first_site, int chunk,
                                               int first_channel) {
    const int first_input = chunk * Tile::kChunk;
    filter += S::kForward ? S::Layer::weight(first_input, 0, 0, first_channel)
                          : S::Layer::weight(first_channel, 0, 0, first_input);
    filter -= S::Layer::weight(0, 0, 0, 0);
    if constexpr (S::kForward) {
      stage_by_site(filter, first_site, chunk % 2);
    } else {
      stage_by_row(filter, first_site, chunk % 2);
    }
  }

 private:
  static constexpr int kBytes = kWidth * sizeof(T), kRowVectors = S::kColumns * kOuts / kWidth;

  static __device__ __forceinline__ void copy(T* to, const T* from, bool exists) {
    if constexpr (kBytes < 4) {
      *to = exists ? *from : T{};
    } else {
      copy_async<kBytes>(to, from, exists);
    }
  }

  // Neighbouring threads copy for one site, so that they read neighbouring weights.
  static __device__ __forceinline__ void stage_by_site(const T* filter, int first_site,
                                                       int buffer) {
    constexpr int kCopiers = Tile::kThreads / Tile::kSites;
    const S site(first_site + threadIdx.x / kCopiers);
    T* slice = at(buffer, threadIdx.x / kCopiers);
#pragma unroll(kBytes < 4 ? 16 : 4)
    for (uint32 first = 0; first < kVectors; first += kCopiers) {
      const uint32 vector = first + threadIdx.x % kCopiers;
      uint32 cell = vector;
      const int oc = divmod<kOuts / kWidth>(cell) * kWidth, column = divmod<S::kColumns>(cell);
      const int fh = divmod<kRows>(cell), ic = divmod<kIns>(cell);
      // Whole rows of the filter follow one another, which the compiler would not see.
      constexpr bool kInOrder = kOuts == S::kOutputs && !S::Layer::kMirrored;
      const T* from = filter + (kInOrder ? site.weight(cell, 0, 0, 0, 0) +
                                               vector % (kVectors / S::kCells) * kWidth
                                         : site.weight(cell, ic, fh, column, oc));
      if (kVectors % kCopiers == 0 || vector < kVectors) {
        copy(slice + vector * kWidth, from, site.has_weights(cell, fh, column));
      }
    }
  }

  // In backward data, a row of one position's window is spread over neighbouring sites. So each
  // column's sites are rotated until neighbouring threads read that row.
  static __device__ __forceinline__ void stage_by_row(const T* filter, int first_site, int buffer) {
    constexpr int kSpacing = S::Layer::kGroupsFirst ? 0 : -S::kColumnStep * S::Cols::kStride;
#pragma unroll(kBytes < 4 ? ceil_div(16, S::kCells * kIns * kRows) : 1)
    for (uint32 item = threadIdx.x; item < Tile::kSites * kRowVectors; item += Tile::kThreads) {
      uint32 lane = item;
      const int oc = divmod<kOuts / kWidth>(lane) * kWidth, column = divmod<S::kColumns>(lane);
      lane = (lane + column * kSpacing) % Tile::kSites;
      const S site(first_site + lane);
#pragma unroll(ceil_div(32, S::kCells* kRows))
      for (int ic = 0; ic < kIns; ++ic) {
        UNROLLED(cell, S::kCells) UNROLLED(fh, kRows) {
          copy(at(buffer, lane) + offset(cell, ic, fh, column, oc),
               filter + site.weight(cell, ic, fh, column, oc), site.has_weights(cell, fh, column));
        }
      }
    }
  }
};

// Copies the weights of a block's neighbouring positions, which start at a multiple of 16 bytes.
template <class T, class L, class Tile>
__device__ __forceinline__ void stage_run(const T* filter, int first_site) {
  constexpr int kWidth = 16 / sizeof(T);
  const int count = min(Tile::kSites, L::kPositions - first_site) * L::kWeights;
  filter += int64(first_site) * L::kWeights;
#pragma unroll 8
  for (int i = threadIdx.x * kWidth; i < count; i += Tile::kThreads * kWidth) {
    copy_async_prefix(dynamic_shared<T>() + i, filter + i, min(count - i, kWidth) * sizeof(T));
  }
}

// Leaves the sum over a block's SplitK parts with the threads of part 0, adding in a fixed order.
template <class Tile, class Sum, int Count>
__device__ __forceinline__ void add_parts(Sum (&sums)[Count], int part) {
  constexpr int kTeam = Tile::kThreads / Tile::kSplitK;
  Sum* partial = dynamic_shared<Sum>() + threadIdx.x % kTeam;
  __syncthreads();
  if (part > 0) UNROLLED(i, Count) partial[((part - 1) * Count + i) * kTeam] = sums[i];
  __syncthreads();
  if (part > 0) return;
#pragma unroll 1
  for (int other = 0; other < Tile::kSplitK - 1; ++other) {
    UNROLLED(i, Count) sums[i] += partial[(other * Count + i) * kTeam];
  }
}

template <class T, class S, class Tile>
__global__ void __launch_bounds__(Tile::kThreads, Tile::kResidentBlocks)
    gather_direct(const T* __restrict__ input, const T* __restrict__ filter, T* __restrict__ output,
                  int batch, int block_samples, int batch_parts) {
  using Sum = Wide<T>;
  using L = typename S::Layer;
  using In = typename S::In;
  using Out = typename S::Out;
  using Staged = Slices<T, S, Tile>;
  constexpr int kSamples = Tile::kSamples, kChannels = Tile::kChannels, kStep = Tile::kStep;
  constexpr int kChunks = S::kInputs / Tile::kChunk, kTaps = S::Rows::kTaps;
  constexpr int kSteps = Tile::kChunk / (kStep * Tile::kSplitK);
  // Weights are read in runs of oc, which is a result's channel in forward and is summed otherwise.
  constexpr int kIns = S::kForward ? kStep : kChannels, kOuts = S::kForward ? kChannels : kStep;
  constexpr bool kStagesOnce = kChunks == 1 && Tile::kSplitK == 1;

  // Blocks that share weights or inputs run at the same time, and so meet in L2.
  uint32 block = blockIdx.x / batch_parts, part = threadIdx.x;
  const int begin = blockIdx.x % batch_parts * block_samples;
  const int end = min(begin + block_samples, batch);
  const int block_channel =
      divmod<S::kOutputs / Tile::kBlockChannels>(block) * Tile::kBlockChannels;
  const int first_site = block * Tile::kSites, lane = divmod<Tile::kSites>(part);
  const int channel = divmod<Tile::kChannelThreads>(part) * kChannels;
  const int sample_offset = divmod<Tile::kSampleThreads>(part) * kSamples;
  if (Tile::kSplitK == 1) part = 0;
  const S site(first_site + lane);
  const int in_row = site.band * S::kInBand, out_row = site.band * S::kOutBand;
  input += In::at(site.group * S::kInputs, in_row, site.in_col(0));
  output += Out::at(site.group * S::kOutputs + block_channel + channel, out_row, site.col);

  const auto stage = [&](int chunk) {
    if (Tile::kSource == kFromSlices) Staged::stage(filter, first_site, chunk, block_channel);
    if (Tile::kSource == kFromRun) stage_run<T, L, Tile>(filter, first_site);
    commit_copies();
  };
  // `first` is an input channel within the chunk.
  const auto fetch = [&](Sum(&weights)[kIns][kOuts], int chunk, int first, int cell, int fh,
                         int column) {
    const int ic = S::kForward ? first : channel, oc = S::kForward ? channel : first;
    UNROLLED(i, kIns) {
      if constexpr (Tile::kSource == kFromSlices) {
        const T* from = Staged::at(chunk % 2, lane) + Staged::offset(cell, ic + i, fh, column, oc);
        load_widened<Tile::kWeightVector>(weights[i], from, 1, true);
      } else if constexpr (Tile::kSource == kFromRun) {
        const T* from = dynamic_shared<T>() + (site.exists ? lane : 0) * L::kWeights;
        load_widened<Tile::kWeightVector>(weights[i], from + L::weight(ic + i, fh, column, oc), 1,
                                          true);
      } else {
        const int64 at = S::kForward ? site.weight(cell, ic + i, fh, column, oc + block_channel)
                                     : site.weight(cell, ic + i + block_channel, fh, column, oc);
        load_widened<Tile::kWeightVector>(weights[i], filter + at, 1,
                                          site.has_weights(cell, fh, column));
      }
    }
  };

  if (Tile::kSource != kFromGlobal && kStagesOnce) {
    stage(0);
    wait_copies<0>();
    __syncthreads();
  }
  Sum held[Tile::kHolds ? kSteps : 1][S::kCells][kTaps][S::kColumns][kIns][kOuts];
  if constexpr (Tile::kHolds) {
    static_assert(kStagesOnce);
    UNROLLED(step, kSteps) UNROLLED(cell, S::kCells) UNROLLED(fh, kTaps) UNROLLED(j, S::kColumns) {
      fetch(held[step][cell][fh][j], 0, step * kStep, cell, fh, j);
    }
  }

#pragma unroll 1
  for (int round = begin; round < end; round += kSamples * Tile::kSampleThreads) {
    // The last tile moves back to end with the batch, so that no load needs a test of its sample.
    const int own = round + sample_offset, first_sample = min(own, batch - kSamples);
    Sum sums[kSamples * S::kOutBand * kChannels] = {};
    const auto sum_at = [&](int n, int row, int c) -> Sum& {
      return sums[(n * S::kOutBand + row) * kChannels + c];
    };

    const auto add_column = [&](int chunk, int step, int column) {
      const int first = (step * Tile::kSplitK + part) * kStep;
      const T* top = input + first_sample * In::kSample +
                     In::at(chunk * Tile::kChunk + first, 0, column * S::kColumnStep);
      UNROLLED(distance, S::kLastRow - S::kFirstRow + 1) {
        const int row = S::kFirstRow + distance;
        const bool inside = site.reads_column(column) && reads_row(site, row);
        Sum values[kSamples][kStep];
        UNROLLED(n, kSamples) {
          load_widened<In::kVector>(values[n], top + n * In::kSample + In::at(0, row, 0),
                                    In::at(1, 0, 0), inside);
        }
        UNROLLED(cell, S::kCells) UNROLLED(fh, kTaps) {
          if (S::in_row(cell, fh) != row) continue;
          Sum fetched[kIns][kOuts];
          if (!Tile::kHolds) fetch(fetched, chunk, first, cell, fh, column);
          const auto& weights = Tile::kHolds ? held[step][cell][fh][column] : fetched;
          UNROLLED(i, kStep) UNROLLED(n, kSamples) UNROLLED(c, kChannels) {
            sum_at(n, S::out_row(cell, fh), c) +=
                values[n][i] * weights[S::kForward ? i : c][S::kForward ? c : i];
          }
        }
      }
    };

    if (Tile::kSource != kFromGlobal && !kStagesOnce) {
      __syncthreads();
      stage(0);
    }
#pragma unroll 1
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      if (Tile::kSource != kFromGlobal && !kStagesOnce) {
        wait_copies<0>();
        __syncthreads();
        if (chunk + 1 < kChunks) stage(chunk + 1);
      }
      if (own >= end) continue;
#pragma unroll(Tile::kHolds ? kSteps : Tile::kUnrolledSteps)
      for (int step = 0; step < kSteps; ++step) {
#pragma unroll(Tile::kUnrollsColumns ? S::kColumns : 1)
        for (int column = 0; column < S::kColumns; ++column) add_column(chunk, step, column);
      }
    }
    if constexpr (Tile::kSplitK > 1) add_parts<Tile>(sums, part);

    if (!site.exists || part > 0 || own >= end) continue;
    const bool is_last_band = site.band == S::kOutRows / S::kOutBand;
    T* results = output + first_sample * Out::kSample;
    UNROLLED(n, kSamples) UNROLLED(row, S::kOutBand) {
      if (n < own - first_sample) continue;
      if (S::kOutRows % S::kOutBand && row >= S::kOutRows % S::kOutBand && is_last_band) continue;
      Sum run[kChannels];
      UNROLLED(c, kChannels) run[c] = sum_at(n, row, c);
      store_narrowed<Out::kVector>(results + n * Out::kSample + Out::at(0, row, 0),
                                   Out::at(1, 0, 0), run);
    }
  }
}
