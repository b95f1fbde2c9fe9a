// Flip for pixels and addresses that no wide unit divides, such as RGB bytes or odd rows.
// A thread writes aligned 16-byte vectors of dst. It loads the aligned words that hold their bytes,
// and shifts and permutes them in registers. A vector that crosses from one run of src into the
// next is merged from two such pieces.
//
// Pixel is the size of a pixel below 16 bytes, and a run is then a row. Pixel 0 stands for any
// larger size, and a run is then a pixel. Runs have at least 16 bytes.
#include "flip/reversal.cuh"

constexpr int kVectorBytes = 16;
using Words = Vector<uint32, 4>;

// Drops the first `bytes` of `words`, which are at most Most.
template <int Most, int Count>
__device__ __forceinline__ void drop_bytes(uint32 (&words)[Count], int bytes) {
#pragma unroll
  for (int step = 2; step >= 1; --step) {
    if (4 * step > Most) continue;
#pragma unroll
    for (int i = 0; i + step < Count; ++i) words[i] = bytes & 4 * step ? words[i + step] : words[i];
  }
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    words[i] = __funnelshift_r(words[i], i + 1 < Count ? words[i + 1] : 0, 8 * bytes);
  }
}

// The bytes of src from which one vector is made, if its run goes on for long enough.
template <int Pixel>
struct Piece {
  static constexpr int kPixel = Pixel ? Pixel : kVectorBytes;
  static constexpr int kPixels = Pixel ? (kVectorBytes + 2 * (kPixel - 1)) / kPixel : 1;
  static constexpr int kBytes = kPixels * kPixel;
  static constexpr int kWords = (kBytes + 6) / 4;

  uint32 words[kWords];
  int skew;

  template <class Index>
  __device__ __forceinline__ static bool fits(Index start, Index count) {
    return start >= 3 && start + 4 * kWords <= count;
  }

  __device__ __forceinline__ void load(const uint8* start) {
    skew = reinterpret_cast<uint64>(start) % 4;
#pragma unroll
    for (int i = 0; i < kWords; ++i) words[i] = reinterpret_cast<const uint32*>(start - skew)[i];
  }

  // Bytes `i` and `i + 1` of the pixels in reverse order, in the lower half of a word.
  __device__ __forceinline__ uint32 reversed_pair(int i) const {
    const auto mirror = [](int j) {
      return j < kBytes ? (kPixels - 1 - j / kPixel) * kPixel + j % kPixel : 0;
    };
    const int a = mirror(i), b = mirror(i + 1);
    return __byte_perm(words[a / 4], words[b / 4], a % 4 | (4 + b % 4) << 4);
  }

  // `phase` is the vector's first byte within its pixel.
  __device__ __forceinline__ Words assemble(int phase) {
    drop_bytes<3>(words, skew);
    if constexpr (Pixel == 0) {
      return {words[0], words[1], words[2], words[3]};
    } else {
      uint32 reversed[(kBytes + 3) / 4];
#pragma unroll
      for (int i = 0; i < kBytes; i += 4) {
        reversed[i / 4] = __byte_perm(reversed_pair(i), reversed_pair(i + 2), 0x5410);
      }
      if constexpr (Pixel > 1) drop_bytes<Pixel - 1>(reversed, phase);
      return {reversed[0], reversed[1], reversed[2], reversed[3]};
    }
  }
};

// One vector of dst, between its loads and its store.
template <int Pixel>
struct Transfer {
  Piece<Pixel> head, tail;
  int phase, head_bytes;  // no head_bytes: too near an end of src or dst for whole words

  template <class Index>
  __device__ __forceinline__ void load(const uint8* src, Index at, const Reversal<Index>& g) {
    head_bytes = 0;
    if (at < 0 || at + kVectorBytes > g.count) return;
    Index row = at;
    const Index within = g.pixel.peel(row), column = g.width.peel(row);
    Index start = at + g.displacement(column), next, run;
    if constexpr (Pixel == 0) {
      run = g.pixel.value - within;
      next = at + g.displacement(column + 1 < g.width.value ? column + 1 : 0);
    } else {
      run = (g.width.value - column) * Pixel - within;
      start -= within + Piece<Pixel>::kBytes - Pixel;
      next = run < kVectorBytes ? start + g.width.value * (2 * Pixel) : 0;
    }
    const bool crosses = run < kVectorBytes;
    if (!head.fits(start, g.count) || (crosses && !tail.fits(next, g.count))) return;
    phase = within;
    head_bytes = crosses ? run : kVectorBytes;
    head.load(src + start);
    if (crosses) tail.load(src + next);
  }

  __device__ __forceinline__ Words assemble() {
    Words vector = head.assemble(phase);
    if (head_bytes < kVectorBytes) {
      const Words rest = tail.assemble(phase);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int kept = head_bytes - 4 * i;
        const uint32 mask = kept >= 4 ? 0 : kept <= 0 ? ~0u : ~0u << 8 * kept;
        vector.at[i] = (vector.at[i] & ~mask) | (rest.at[i] & mask);
      }
    }
    return vector;
  }
};

template <int Pixel, class Index, int Items>
__global__ void __launch_bounds__(kFlipThreads)
    flip_shifted(const uint8* __restrict__ src, uint8* __restrict__ dst, const Reversal<Index> g) {
  constexpr int kStep = kFlipThreads * kVectorBytes;
  const int skew = reinterpret_cast<uint64>(dst) % kVectorBytes;
  const Index first = Index(blockIdx.x) * (kStep * Items) + int(threadIdx.x) * kVectorBytes - skew;
  Transfer<Pixel> transfers[Items];
#pragma unroll
  for (int k = 0; k < Items; ++k) transfers[k].load(src, first + k * kStep, g);
#pragma unroll
  for (int k = 0; k < Items; ++k) {
    const Index at = first + k * kStep;
    if (transfers[k].head_bytes) {
      *reinterpret_cast<Words*>(dst + at) = transfers[k].assemble();
    } else {
#pragma unroll 1
      for (Index i = at < 0 ? 0 : at; i < at + kVectorBytes && i < g.count; ++i) {
        dst[i] = src[g.source(i)];
      }
    }
  }
}
