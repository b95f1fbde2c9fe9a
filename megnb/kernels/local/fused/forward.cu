// Local forward from a patch that stays in shared memory: M is the batch, N is OC, and K the
// window.
//
// A block stages the pixels under Rows × Cols positions, for a tile of samples. Its warps then take
// a few positions at a time, whose weights go from global memory straight into mma's fragments.
#include "local/fused/results.cuh"

// A warp loads the weights of Positions × Steps mma steps together. Column c of its tile n is
// channel c · TilesN + n, so that a lane's weights are neighbours, in vectors of Width.
template <class T, class L, class P, int TilesM, int TilesN, int Rows, int Cols, int Warps,
          int Positions, int Steps, int Width, int StagedItems, int ResidentBlocks>
__global__ void __launch_bounds__(Warps* kWarp, ResidentBlocks)
    forward_fused(const T* __restrict__ src, const T* __restrict__ filter, T* __restrict__ dst,
                  int batch) {
  constexpr int kThreads = Warps * kWarp, kSamples = 16 * TilesM, kOuts = L::kOutChannels;
  constexpr int kChannels = kOuts < 8 * TilesN ? kOuts : 8 * TilesN, kDepth = L::kWeights / kOuts;
  constexpr int kHeight = L::Rows::kPositions, kWidth = L::Cols::kPositions;

  // Blocks that share weights run at the same time, and so meet in L2.
  const uint32 sample_tiles = ceil_div(batch, kSamples);
  uint32 group = blockIdx.x / sample_tiles;
  const int first_sample = blockIdx.x % sample_tiles * kSamples;
  const int first_oc = divmod<ceil_div(kOuts, kChannels)>(group) * kChannels;
  const int first_ow = divmod<ceil_div(kWidth, Cols)>(group) * Cols;
  const int first_oh = divmod<ceil_div(kHeight, Rows)>(group) * Rows;
  const int rows = min(kHeight - first_oh, Rows), cols = min(kWidth - first_ow, Cols);
  src += first_sample * L::Src::kSample + L::Src::at(group * L::kInChannels, 0, 0);
  dst += first_sample * L::Dst::kSample + L::Dst::at(group * kOuts + first_oc, 0, 0);
  filter += int64(L::position(group, first_oh, first_ow)) * L::kWeights;

  if (first_sample == 0 && first_oc == 0) {
#pragma unroll 1
    for (int row = 0; row < rows; ++row) {
      prefetch_run<kThreads>(filter + L::position(0, row, 0) * L::kWeights, cols * L::kWeights);
    }
  }
  uint4* patch = dynamic_shared<uint4>();
  stage<P, typename L::Src, L::Rows::kPixels, L::Cols::kPixels, kThreads, StagedItems>(
      patch, src, {L::Rows::pixel(first_oh, 0), L::Cols::pixel(first_ow, 0), L::kInChannels},
      batch - first_sample);
  __syncthreads();

  const Results<T, T, typename L::Dst, kHeight, kWidth, kChannels, kSamples, Rows, Cols,
                Cols == kWidth, 2 * TilesN>
      results{reinterpret_cast<uint32*>(patch + P::kSize),
              {first_oh, first_ow, kOuts - first_oc},
              batch - first_sample};
  float total = 0;
#pragma unroll 1
  for (int first = warp_id() * Positions; first < rows * Cols; first += Warps * Positions) {
    // Whatever is past the last row, column or channel repeats it, and is not written.
    const auto row_of = [&](int p) { return min(int(uint32(first + p) / Cols), rows - 1); };
    const auto col_of = [&](int p) { return min(int(uint32(first + p) % Cols), cols - 1); };
    float sums[Positions][TilesM][TilesN][4] = {};
#pragma unroll 1
    for (int first_k = 0; first_k < kDepth; first_k += Steps * kMmaK<T>) {
      const auto k_of = [&](int step, int q, int i) {
        return first_k + step * kMmaK<T> + 4 * i + q;
      };
      Packed<T, kLaneTerms<T> * TilesN, Width> weights[Positions][Steps];
      UNROLLED(p, Positions) UNROLLED(j, TilesN / Width) {
        const T* from = filter + L::position(0, row_of(p), col_of(p)) * L::kWeights +
                        min(first_oc + quad_id() * TilesN + j * Width, kOuts - Width) +
                        k_of(0, lane_in_quad(), 0) * kOuts;
        UNROLLED(step, Steps) UNROLLED(i, kLaneTerms<T>) {
          weights[p][step].load(i * TilesN + j * Width, from + (step * kMmaK<T> + 4 * i) * kOuts,
                                k_of(step, lane_in_quad(), i) < kDepth);
        }
      }
      UNROLLED(step, Steps) {
        // The k past the end have zero weights. They read k = 0, since an infinity from outside the
        // window would turn them into NaN.
        const Samples<T, P> samples([&](int q, int i) {
          const auto [ic, row, col] = L::term(k_of(step, q, i) < kDepth ? k_of(step, q, i) : 0);
          return P::at(ic, row, col);
        });
        UNROLLED(p, Positions) {
          uint32 b[TilesN][2];
          UNROLLED(n, TilesN) UNROLLED(i, 2) b[n][i] = weights[p][step].template word<TilesN>(i, n);
          const uint4* corner =
              patch + P::at(0, row_of(p) * L::Rows::kStride, col_of(p) * L::Cols::kStride);
          multiply_add<T>(sums[p], [&](uint32(&a)[4], int m) { samples.load(a, corner, m); }, b);
        }
      }
    }
    constexpr int kTogether = sizeof(T) == 2 && Positions > 1 ? 2 : 1;
    UNROLLED(j, Positions / kTogether) UNROLLED(m, TilesM) UNROLLED(n, TilesN) UNROLLED(i, 4) {
      const int p = j * kTogether, oc = (2 * lane_in_quad() + i % 2) * TilesN + n;
      if (oc >= kChannels || (Rows * Cols % Positions && first + p >= Rows * Cols)) continue;
      Vector<T, kTogether> word;
      UNROLLED(k, kTogether) word.at[k] = narrow<T>(unscaled<T>(sums[p + k][m][n][i]));
      reinterpret_cast<decltype(word)&>(results.at(oc, 16 * m + i / 2 * 8 + quad_id(), first + p)) =
          word;
      total += sums[p][m][n][i];
    }
  }

  results.template finish<kThreads>(!isfinite(total), [&](int n, int oc, int oh, int ow) {
    const T* weights = filter + L::position(0, oh - first_oh, ow - first_ow) * L::kWeights;
    float sum = 0;
#pragma unroll 1
    for (int k = 0; k < kDepth && sum == sum; ++k) {
      sum += L::pixel(src + n * L::Src::kSample, oh, ow, k) *
             widen(weights[k * kOuts + first_oc + oc]);
    }
    return sum;
  });
  results.template write<kThreads>(dst);
}
