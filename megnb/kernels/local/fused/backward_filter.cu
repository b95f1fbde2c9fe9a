// Local backward filter from patches in shared memory: M is the window, N is OC, and K the batch.
//
// A block keeps the sums of a tile of positions in its registers, a few positions for each warp. It
// goes through the batch by patches of src and diff, and loads the next while it multiplies one.
#include "local/fused/product.cuh"

// The positions are those of the patch D of diff, and the channels those of S and D. Weights are
// written in vectors of Width.
template <class T, class L, class S, class D, int Steps, int Warps, int Width, int ResidentBlocks>
__global__ void __launch_bounds__(Warps* kWarp, ResidentBlocks)
    backward_filter_fused(const T* __restrict__ src, const T* __restrict__ diff,
                          T* __restrict__ grad, int batch) {
  using Y = typename L::Rows;
  using X = typename L::Cols;
  constexpr int kThreads = Warps * kWarp, kOuts = L::kOutChannels, kChannels = D::kChannels;
  constexpr int kTerms = S::kChannels * L::kTaps, kPositions = ceil_div(D::kRows * D::kCols, Warps);
  constexpr int kTilesM = ceil_div(kTerms, 16), kTilesN = ceil_div(kChannels, 8);

  uint32 group = blockIdx.x;
  const int first_oc = divmod<ceil_div(kOuts, kChannels)>(group) * kChannels;
  const int first_ic = divmod<L::kInChannels / S::kChannels>(group) * S::kChannels;
  const int first_ow = divmod<ceil_div(X::kPositions, D::kCols)>(group) * D::kCols;
  const int first_oh = divmod<ceil_div(Y::kPositions, D::kRows)>(group) * D::kRows;
  src += L::Src::at(group * L::kInChannels + first_ic, 0, 0);
  diff += L::Dst::at(group * kOuts + first_oc, 0, 0);

  Stager<T, S, typename L::Src, Y::kPixels, X::kPixels, kThreads, ceil_div(S::kItems, kThreads)>
      src_stager(src, {Y::pixel(first_oh, 0), X::pixel(first_ow, 0), S::kChannels});
  Stager<T, D, typename L::Dst, Y::kPositions, X::kPositions, kThreads,
         ceil_div(D::kItems, kThreads)>
      diff_stager(diff, {first_oh, first_ow, kOuts - first_oc});
  src_stager.fetch(0, batch);
  diff_stager.fetch(0, batch);

  // This lane's rows for ldmatrix. Those past the last term or channel repeat it, as do the
  // positions past the last, and are not written.
  uint4 *src_patch = dynamic_shared<uint4>(), *diff_patch = src_patch + S::kSize;
  const int lane = threadIdx.x % kWarp, warp = warp_id();
  const uint4 *terms[kTilesM], *channels[kTilesN];
  UNROLLED(m, kTilesM) {
    const auto [ic, row, col] = L::term(min(16 * m + lane % 16, kTerms - 1));
    terms[m] = src_patch + S::at(ic, row, col) + lane / 16 * S::kPlanePitch;
  }
  UNROLLED(n, kTilesN) {
    channels[n] = diff_patch + D::at(min(8 * n + lane % 8, kChannels - 1), 0, 0) +
                  lane / 8 % 2 * D::kPlanePitch;
  }

  float sums[kPositions][kTilesM][kTilesN][4] = {};
#pragma unroll 1
  for (int done = 0; done < batch;) {
    src_stager.store(src_patch);
    diff_stager.store(diff_patch);
    __syncthreads();
    done += Steps * kMmaK<T>;
    if (done < batch) {
      src_stager.fetch(done, batch);
      diff_stager.fetch(done, batch);
    }
    UNROLLED(p, kPositions) UNROLLED(step, Steps) {
      uint32 row = min(p * Warps + warp, D::kRows * D::kCols - 1);
      const int col = divmod<D::kCols>(row);
      const int corner = S::at(0, row * Y::kStride, col * X::kStride) + 2 * step * S::kPlanePitch;
      uint32 b[kTilesN][2];
      UNROLLED(n, kTilesN) {
        ldmatrix<2, false>(b[n], channels[n] + D::at(0, row, col) + 2 * step * D::kPlanePitch);
      }
      multiply_add<T>(
          sums[p], [&](uint32(&a)[4], int m) { ldmatrix<4, false>(a, terms[m] + corner); }, b);
    }
    __syncthreads();
  }

  // A position's weights pass through shared memory, so that the lanes write them in their order.
  constexpr int kCount = kTerms * kChannels, kPair = kChannels % 2 ? 1 : 2;
  T* scratch = dynamic_shared<T>() + warp * kCount;
  UNROLLED(p, kPositions) {
    uint32 row = p * Warps + warp;
    const int ow = first_ow + divmod<D::kCols>(row), oh = first_oh + row;
    if (row >= D::kRows || oh >= Y::kPositions || ow >= X::kPositions) continue;
    float total = 0;
    __syncwarp();
    UNROLLED(m, kTilesM) UNROLLED(n, kTilesN) UNROLLED(i, 4 / kPair) {
      const int term = 16 * m + i * kPair / 2 * 8 + quad_id();
      const int oc = 8 * n + 2 * lane_in_quad() + i * kPair % 2;
      Vector<T, kPair> piece;
      UNROLLED(j, kPair) {
        piece.at[j] = narrow<T>(unscaled<T>(sums[p][m][n][i * kPair + j]));
        total += sums[p][m][n][i * kPair + j];
      }
      if (term < kTerms && oc < kChannels) {
        *reinterpret_cast<Vector<T, kPair>*>(scratch + term * kChannels + oc) = piece;
      }
    }
    __syncwarp();
    if (kSame<T, float> && __any_sync(kAllLanes, !isfinite(total))) {
#pragma unroll 1
      for (uint32 i = lane; i < kCount; i += kWarp) {
        if (isfinite(widen(scratch[i])) || first_oc + i % kChannels >= kOuts) continue;
        float sum = 0;
#pragma unroll 1
        for (int n = 0; n < batch && sum == sum; ++n) {
          sum += L::pixel(src + n * L::Src::kSample, oh, ow, i / kChannels) *
                 widen(diff[n * L::Dst::kSample + L::Dst::at(i % kChannels, oh, ow)]);
        }
        scratch[i] = narrow<T>(sum);
      }
      __syncwarp();
    }
    using Piece = Vector<T, Width>;
    T* to = grad + int64(L::position(group, oh, ow)) * L::kWeights + first_ic * L::kTaps * kOuts;
    UNROLLED(j, ceil_div(kCount, kWarp * Width)) {
      const uint32 i = (j * kWarp + lane) * Width, oc = first_oc + i % kChannels;
      if (i >= kCount || (kOuts % kChannels && oc >= kOuts)) continue;
      store_vector(
          reinterpret_cast<Piece*>(to + (kChannels == kOuts ? i : i / kChannels * kOuts + oc)),
          load_vector(reinterpret_cast<const Piece*>(scratch + i)));
    }
  }
}
