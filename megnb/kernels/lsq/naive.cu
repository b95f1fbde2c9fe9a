// LSQ, a thread for each element. With reduce=True it writes every term, for sum.cu to add up.
#include "common/grid.cuh"
#include "lsq/quantizer.cuh"

template <class T, Pass P, class Index, int MaxRank>
__global__ void lsq_naive(LSQ_OPERANDS(T, P),
                          const __grid_constant__ Walk<Index, MaxRank, kSlots> elements) {
  const Arrays<T, P> arrays{src, out, diff, grad_s};
  const Parameters parameters = LSQ_PARAMETERS;
  for_each_index(elements.count, [&](Index i) {
    const Place<Index> place = elements.locate(i);
    const Wide<T> term = arrays.quantize(parameters.at<Wide<T>, P>(place), place);
    if constexpr (P == kReduce) grad_s[i] = term;
  });
}
