// A warp's product with only a few columns, as in the data gradient of a network's first layer.
// An mma would compute 8 columns whatever their number. Here each lane takes neighbouring rows, and
// multiplies them by the columns that exist.
#pragma once

#include "local/tiled/product.cuh"

template <int TilesM>
class NarrowProduct {
 public:
  static constexpr int kRows = 16 * TilesM, kColumns = 8, kMaxThreads = 512;
  static constexpr bool kSplit = false;

  __device__ __forceinline__ explicit NarrowProduct(int columns) : columns_(columns) {}

  template <class A, class B>
  __device__ __forceinline__ void add(A a, B b, int terms, bool) {
    static_assert(A::kByTerm && !B::kByTerm);
    using Weights = Vector<float, B::kAligned ? 4 : 1>;
    constexpr int kWidth = sizeof(Weights) / sizeof(float);
#pragma unroll 2
    for (int first = 0; first < terms; first += kStep<float>) {
      Rows rows[kStep<float>];
#pragma unroll
      for (int k = 0; k < kStep<float>; ++k) {
        rows[k] = *reinterpret_cast<const Rows*>(a.at(first_row(), first + k));
      }
#pragma unroll
      for (int column = 0; column < kColumns; ++column) {
        if (column >= columns_) break;
#pragma unroll
        for (int k = 0; k < kStep<float>; k += kWidth) {
          const Weights weights = *reinterpret_cast<const Weights*>(b.at(column, first + k));
#pragma unroll
          for (int i = 0; i < kWidth * kEach; ++i) {
            sum_[column].at[i % kEach] += rows[k + i / kEach].at[i % kEach] * weights.at[i / kEach];
          }
        }
      }
    }
  }

  template <class Use>
  __device__ __forceinline__ void for_each(Use use) const {
#pragma unroll
    for (int i = 0; i < kColumns * kEach; ++i) {
      if (i / kEach < columns_)
        use(first_row() + i % kEach, i / kEach, sum_[i / kEach].at[i % kEach]);
    }
  }

 private:
  static constexpr int kEach = kRows / kWarp;
  using Rows = Vector<float, kEach>;

  static __device__ __forceinline__ int first_row() { return threadIdx.x % kWarp * kEach; }

  int columns_;
  Rows sum_[kColumns] = {};
};
