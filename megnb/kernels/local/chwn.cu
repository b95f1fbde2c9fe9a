// Transposes activations from NCHW or NHWC to CHWN and back, in tiles through shared memory. One
// pixel's samples lie an image apart as given, but form whole vectors in CHWN.
//
// Both kernels write whole sectors, as L2 takes far longer over one that comes in two parts.
#include "common/divisor.cuh"

constexpr int kElements = 4096, kThreads = 256;  // of a tile

template <class T>
constexpr int kSector = 32 / sizeof(T);

// In CHWN a pixel has `pitch` samples: the batch, zeros up to a whole sector, and unused room.
struct Transpose {
  Divisor<int> sample_tiles;
  int batch, pitch, pixels, blocks;
  Transposed<int> order;  // from an element's place in the caller's sample to its C·H·W index
  bool aligned;           // whether samples start a vector, and are whole sectors
};

// Calls visit(i, row, column) for this thread's share of a tile, in pieces of Width columns.
template <int Columns, int Width, class Visit>
__device__ __forceinline__ void for_each_piece(Visit visit) {
  constexpr int kPerRow = Columns / Width;
  UNROLLED(i, kElements / Width / kThreads) {
    visit(i, threadIdx.x / kPerRow + i * (kThreads / kPerRow), threadIdx.x % kPerRow * Width);
  }
}

// Transposes two arrays in one launch: the first `a.blocks` blocks take the first.
template <class T>
__global__ void __launch_bounds__(kThreads)
    to_chwn(const T* a_images, T* a_chwn, const T* b_images, T* b_chwn,
            const __grid_constant__ Transpose a, const __grid_constant__ Transpose b) {
  constexpr int kSide = 64, kWidth = 16 / sizeof(T);
  __shared__ T tile[kSide][kSide + (sizeof(T) == 2 ? 2 : 1)];
  const bool first = int(blockIdx.x) < a.blocks;
  const Transpose& g = first ? a : b;
  int first_pixel = blockIdx.x - (first ? 0 : a.blocks);
  const int first_sample = g.sample_tiles.divmod(first_pixel) * kSide;
  first_pixel *= kSide;
  const T* images = (first ? a_images : b_images) + int64(first_sample) * g.pixels + first_pixel;
  T* chwn = (first ? a_chwn : b_chwn) + first_sample;
  const int samples = g.batch - first_sample, pixels = g.pixels - first_pixel;

  const auto fill = [&](auto zeros) {
    using Piece = decltype(zeros);
    constexpr int kCount = sizeof zeros / sizeof(T);
    Piece pieces[kElements / kCount / kThreads];
    for_each_piece<kSide, kCount>([&](int i, int n, int pixel) {
      const auto* from = reinterpret_cast<const Piece*>(images + int64(n) * g.pixels + pixel);
      pieces[i] = n < samples && pixel < pixels ? load_vector(from) : zeros;
    });
    for_each_piece<kSide, kCount>([&](int i, int n, int pixel) {
      UNROLLED(j, kCount) tile[n][pixel + j] = pieces[i].at[j];
    });
  };
  if (g.aligned) {
    fill(Vector<T, kWidth>{});
  } else {
    fill(Vector<T, 1>{});
  }
  __syncthreads();
  for_each_piece<kSide, kWidth>([&](int, int pixel, int n) {
    if (n - n % kSector<T> >= samples || pixel >= pixels) return;
    Vector<T, kWidth> piece;
    UNROLLED(j, kWidth) piece.at[j] = tile[n + j][pixel];
    store_vector(reinterpret_cast<Vector<T, kWidth>*>(
                     chwn + int64(g.order.at(first_pixel + pixel)) * g.pitch + n),
                 piece);
  });
}

// Adds `split_k` CHWN arrays of Part, in order, and transposes the sum back. If samples start
// inside a sector, tiles overlap by one, and each sample is written from where its own sector
// starts.
template <class T, class Part>
__global__ void __launch_bounds__(kThreads)
    from_chwn(const Part* __restrict__ chwn, T* __restrict__ images,
              const __grid_constant__ Transpose g, int split_k) {
  constexpr int kSamples = 32, kPixels = kElements / kSamples;
  constexpr int kRead = 16 / sizeof(Part), kWritten = 16 / sizeof(T);
  // A spare word after each vector spreads a row's vectors over the banks.
  constexpr int kSpare = 4 / sizeof(T);
  __shared__ T tile[kSamples][kPixels + kPixels / kWritten * kSpare + 2];
  const auto at = [&](int n, uint32 pixel) -> T& {
    return tile[n][pixel + pixel / kWritten * kSpare];
  };
  const int overlap = g.aligned ? 0 : kSector<T>;
  int first_pixel = blockIdx.x;
  const int first_sample = g.sample_tiles.divmod(first_pixel) * kSamples;
  first_pixel = first_pixel * (kPixels - overlap) - overlap;
  const int samples = g.batch - first_sample;
  const auto exists = [&](int pixel) { return uint32(first_pixel + pixel) < uint32(g.pixels); };
  chwn += first_sample;
  images += int64(first_sample) * g.pixels + first_pixel;

  using ReadPiece = Vector<Part, kRead>;
  ReadPiece pieces[kElements / kRead / kThreads];
  Wide<T> sums[kElements / kRead / kThreads][kRead] = {};
#pragma unroll 2
  for (int split = 0; split < (kSame<Part, Wide<T>> ? split_k : 1); ++split) {
    for_each_piece<kSamples, kRead>([&](int i, int pixel, int n) {
      const auto* from = reinterpret_cast<const ReadPiece*>(
          chwn + (int64(split) * g.pixels + g.order.at(first_pixel + pixel)) * g.pitch + n);
      pieces[i] = n < samples && exists(pixel) ? load_vector(from) : ReadPiece{};
    });
    for_each_piece<kSamples, kRead>([&](int i, int, int) {
      UNROLLED(j, kRead) sums[i][j] += widen(pieces[i].at[j]);
    });
  }
  for_each_piece<kSamples, kRead>([&](int i, int pixel, int n) {
    UNROLLED(j, kRead) {
      if constexpr (kSame<Part, Wide<T>>) {
        at(n + j, pixel) = narrow<T>(sums[i][j]);
      } else {
        at(n + j, pixel) = pieces[i].at[j];
      }
    }
  });
  __syncthreads();
  for_each_piece<kPixels, kWritten>([&](int, int n, int pixel) {
    if (n >= samples || pixel >= kPixels - overlap) return;
    T* to = images + int64(n) * g.pixels;
    if (overlap) pixel += overlap - reinterpret_cast<uint64>(to) / sizeof(T) % kSector<T>;
    Vector<T, kWritten> piece;
    UNROLLED(j, kWritten) piece.at[j] = at(n, pixel + j);
    if (exists(pixel) && exists(pixel + kWritten - 1)) {
      store_vector(reinterpret_cast<decltype(piece)*>(to + pixel), piece);
    } else {
      UNROLLED(j, kWritten) if (exists(pixel + j)) to[pixel + j] = piece.at[j];
    }
  });
}
