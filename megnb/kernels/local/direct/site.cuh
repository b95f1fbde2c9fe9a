// What a thread of a direct kernel stands on, and how it reads and writes there.
#pragma once

#include "local/shape.cuh"

// A column of one group's image, within a band of a few rows.
template <class L, int Bands, int Width>
struct Site {
  static constexpr int kBands = Bands, kCount = L::kGroups * Bands * Width;
  int group, band, col;
  bool exists;

  // Threads past the last site repeat it, so that they need no tests until they write.
  __device__ __forceinline__ explicit Site(uint32 index) : exists(index < kCount) {
    index = min(index, uint32(kCount - 1));
    group = L::kGroupsFirst ? index % L::kGroups : index / (Bands * Width);
    index = L::kGroupsFirst ? index / L::kGroups : index % (Bands * Width);
    band = index / Width;
    col = index % Width;
  }
};

// Count elements, `step` apart or in aligned vectors of Width, or zeros unless `wanted`.
template <int Width, int Count, class T>
__device__ __forceinline__ void load_widened(Wide<T> (&to)[Count], const T* from, int step,
                                             bool wanted) {
#pragma unroll
  for (int i = 0; i < Count; i += Width) {
    using Piece = Vector<T, Width>;
    if constexpr (Width == 1) {
      to[i] = wanted ? widen(from[i * step]) : 0;
    } else {
      const Piece piece = wanted ? load_vector(reinterpret_cast<const Piece*>(from + i)) : Piece{};
#pragma unroll
      for (int j = 0; j < Width; ++j) to[i + j] = widen(piece.at[j]);
    }
  }
}

template <int Width, int Count, class T>
__device__ __forceinline__ void store_narrowed(T* to, int step, const Wide<T> (&from)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; i += Width) {
    Vector<T, Width> piece;
#pragma unroll
    for (int j = 0; j < Width; ++j) piece.at[j] = narrow<T>(from[i + j]);
    if constexpr (Width == 1) {
      to[i * step] = piece.at[0];
    } else {
      store_vector(reinterpret_cast<Vector<T, Width>*>(to + i), piece);
    }
  }
}

// Whether a row of the input exists, counted from the first of this site's band.
template <class S>
__device__ __forceinline__ bool reads_row(const S& site, int row) {
  return within(site.band * S::kInBand, (S::kBands - 1) * S::kInBand, row, S::kInRows);
}
