// Flip in units of up to 16 bytes that divide a pixel. Neighbouring threads write neighbouring
// units, and read the same memory lines in another order. Each has Items loads in flight.
#include "flip/reversal.cuh"

template <class Unit, class Index, int Items>
__global__ void __launch_bounds__(kFlipThreads)
    flip_gather(const Unit* __restrict__ src, Unit* __restrict__ dst, const Reversal<Index> g) {
  const Index first = Index(blockIdx.x) * (kFlipThreads * Items) + threadIdx.x;
  Unit units[Items];
#pragma unroll
  for (int k = 0; k < Items; ++k) {
    const Index i = first + k * kFlipThreads;
    if (i < g.count) units[k] = src[g.source(i)];
  }
#pragma unroll
  for (int k = 0; k < Items; ++k) {
    const Index i = first + k * kFlipThreads;
    if (i < g.count) dst[i] = units[k];
  }
}
