// Images2Neibs, a thread for each result: dst[n, c, oh, ow, wh, ww] = src[n, c, row, col].
// Backward, each pixel gathers the window elements that were read from it, so it needs no atomics.
#include "common/grid.cuh"
#include "images2neibs/window.cuh"

template <class T, class Index>
__global__ void neibs_forward_naive(const T* src, T* dst, Index count, Windows<Index> g) {
  for_each_index(count, [&](Index i) {
    const Index from = g.source(i);
    dst[i] = from < 0 ? T{} : src[from];
  });
}

template <class T, class Index>
__global__ void neibs_backward_naive(const T* diff, T* grad, Index count, Windows<Index> g) {
  for_each_index(count, [&](Index i) {
    const Index iw = i % g.cols.size, line = i / g.cols.size;
    const Index ih = line % g.rows.size, plane = line / g.rows.size;
    Wide<T> sum = 0;
    for (Index wh = 0; wh < g.rows.taps.value; ++wh) {
      const Index oh = g.rows.position(ih, wh);
      if (oh < 0) continue;
      for (Index ww = 0; ww < g.cols.taps.value; ++ww) {
        const Index ow = g.cols.position(iw, ww);
        if (ow < 0) continue;
        const Index window = (plane * g.rows.positions.value + oh) * g.cols.positions.value + ow;
        sum += widen(diff[(window * g.rows.taps.value + wh) * g.cols.taps.value + ww]);
      }
    }
    grad[i] = narrow<T>(sum);
  });
}
