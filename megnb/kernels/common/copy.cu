// Copies between two layouts of one shape, a thread for each unit of up to 16 bytes.
#include "common/grid.cuh"
#include "common/walk.cuh"

template <class Unit, class Index, int MaxRank>
__global__ void strided_copy(const Unit* __restrict__ src, Unit* __restrict__ dst,
                             const __grid_constant__ Walk<Index, MaxRank, 2> walk) {
  for_each_index(walk.count, [&](Index i) {
    const auto at = walk.locate(i);
    dst[at.of[1]] = src[at.of[0]];
  });
}
