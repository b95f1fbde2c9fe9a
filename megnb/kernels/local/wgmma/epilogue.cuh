// Writes wgmma's accumulators to global memory.
#pragma once

#include "common/wgmma.cuh"
#include "local/run.cuh"

template <class T>
struct Row {
  using Element = T;
  T* start;
  bool exists;
};

// Writes `columns` of a warp's 16 rows, each to its row_at(row). Partial sums go out as they lie in
// the registers. Half types pass through `scratch`, as a lane's two would fill too little of a
// sector.
template <int Width, int Count, class RowAt>
__device__ __forceinline__ void write_rows(const float (&sums)[Count], uint8* scratch, int columns,
                                           RowAt row_at) {
  using Result = typename decltype(row_at(0))::Element;
  using Pair = Vector<Result, 2>;
  const int lane = threadIdx.x % kWarp, row = lane / 4, column = lane % 4 * 2;
  if constexpr (kSame<Result, float>) {
    UNROLLED(half, 2) {
      const Row<Result> to = row_at(row + 8 * half);
      if (!to.exists) continue;
      UNROLLED(i, Count / 4) {
        const float* pair = sums + 4 * i + 2 * half;
        if (column + 8 * i >= columns) continue;
        store_vector(reinterpret_cast<Pair*>(to.start + column) + 4 * i, Pair{{pair[0], pair[1]}});
      }
    }
  } else {
    using Piece = Vector<Result, Width>;
    constexpr int kPitch = 2 * Count + 8, kLanes = kPanel / Width;
    Result* rows = reinterpret_cast<Result*>(scratch) + threadIdx.x / kWarp * 16 * kPitch;
    __syncwarp();
    UNROLLED(i, Count / 2) {
      *reinterpret_cast<Pair*>(rows + (row + i % 2 * 8) * kPitch + i / 2 * 8 + column) =
          narrow_pair<Result>(sums[2 * i], sums[2 * i + 1]);
    }
    __syncwarp();
    UNROLLED(sweep, 16 * kLanes / kWarp) {
      const int m = sweep * (kWarp / kLanes) + lane / kLanes;
      const Row<Result> to = row_at(m);
      if (!to.exists) continue;
      UNROLLED(panel, 2 * Count / kPanel) {
        const int n = panel * kPanel + lane % kLanes * Width;
        const Piece piece = load_vector(reinterpret_cast<const Piece*>(rows + m * kPitch + n));
        if (n < columns) store_vector(reinterpret_cast<Piece*>(to.start + n), piece);
      }
    }
  }
}

// The same for `rows` that follow one another without a gap, and may start anywhere.
template <int Count, class T>
__device__ __forceinline__ void write_run(const float (&sums)[Count], uint8* scratch, T* to,
                                          int rows, int columns) {
  const int lane = threadIdx.x % kWarp, column = lane % 4 * 2;
  const Run<T> run(to, reinterpret_cast<T*>(scratch) + threadIdx.x / kWarp * 16 * (2 * Count + 8));
  T* first = run.staged() + lane / 4 * columns + column;
  __syncwarp();
  UNROLLED(i, Count) {
    const int n = i / 4 * 8 + i % 2;
    if (n < columns - column) first[i / 2 % 2 * 8 * columns + n] = narrow<T>(sums[i]);
  }
  __syncwarp();
  if (rows > 0) run.write(min(rows, 16) * columns, lane, kWarp);
}
