// Copies between two layouts of one shape, a thread for each element.
#include "common/divisor.cuh"
#include "common/grid.cuh"

template <class Index, int MaxRank>
struct CopyGeometry {
  Index count;
  int rank;
  Divisor<Index> sizes[MaxRank];  // innermost first
  Index src_strides[MaxRank], dst_strides[MaxRank];
};

template <class T, class Index, int MaxRank>
__global__ void strided_copy(const T* __restrict__ src, T* __restrict__ dst,
                             const __grid_constant__ CopyGeometry<Index, MaxRank> g) {
  for_each_index(g.count, [&](Index rest) {
    Index from = 0, to = 0;
    for (int axis = 0; axis < g.rank; ++axis) {
      const Index digit = g.sizes[axis].peel(rest);
      from += digit * g.src_strides[axis];
      to += digit * g.dst_strides[axis];
    }
    dst[to] = src[from];
  });
}
