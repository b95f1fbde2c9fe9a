// Correct kernels over sliding windows, a thread for each result, for the gallery to break.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

using T = ELEMENT;

struct Axis {
  int pixels, positions, taps, pad, stride;
  __device__ int pixel(int position, int tap) const { return position * stride - pad + tap; }
  __device__ bool holds(int pixel) const { return pixel >= 0 && pixel < pixels; }
};

__device__ int peel(int& index, int size) {
  const int digit = index % size;
  index /= size;
  return digit;
}

extern "C" __global__ void images2neibs_forward(const T* src, T* dst, int count, Axis rows,
                                                Axis cols) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  int plane = i;
  const int ww = peel(plane, cols.taps), wh = peel(plane, rows.taps);
  const int ow = peel(plane, cols.positions), oh = peel(plane, rows.positions);
  const int ih = rows.pixel(oh, wh), iw = cols.pixel(ow, ww);
  T value = T(0);
  if (rows.holds(ih) && cols.holds(iw)) value = src[(plane * rows.pixels + ih) * cols.pixels + iw];
  dst[i] = value;
}

extern "C" __global__ void images2neibs_backward(const T* diff, T* grad, int count, Axis rows,
                                                 Axis cols, int launches) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  int plane = i;
  const int iw = peel(plane, cols.pixels), ih = peel(plane, rows.pixels);
  const int taps = rows.taps * cols.taps;
  float total = 0;
  for (int step = 0; step < taps; ++step) {
    const int tap = step;
    const int y = ih + rows.pad - tap / cols.taps, x = iw + cols.pad - tap % cols.taps;
    const int oh = y / rows.stride, ow = x / cols.stride;
    const bool on_stride = y % rows.stride == 0 && x % cols.stride == 0;
    const bool reached =
        on_stride && y >= 0 && x >= 0 && oh < rows.positions && ow < cols.positions;
    const int window = reached ? (plane * rows.positions + oh) * cols.positions + ow : 0;
    if (reached) total += float(diff[window * taps + tap]);
  }
  grad[i] = T(total);
}

__device__ float to_tf32(float x) { return __uint_as_float(__float_as_uint(x) + 0x1000 & ~0x1fff); }

extern "C" __global__ void local_forward(const T* src, const T* filter, T* dst, int count,
                                         Axis rows, Axis cols, int groups, int inputs, int outputs,
                                         int mirrored) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  int n = i;
  const int ow = peel(n, cols.positions), oh = peel(n, rows.positions);
  const int oc = peel(n, outputs), g = peel(n, groups);
  const int depth = inputs * rows.taps * cols.taps;
  const int position = (g * rows.positions + oh) * cols.positions + ow;
  float sum = 0;
  for (int k = 0; k < depth; ++k) {
    int ic = k;
    const int fw = peel(ic, cols.taps), fh = peel(ic, rows.taps);
    const int ih = rows.pixel(oh, mirrored ? rows.taps - 1 - fh : fh);
    const int iw = cols.pixel(ow, mirrored ? cols.taps - 1 - fw : fw);
    if (!rows.holds(ih) || !cols.holds(iw)) continue;
    const float x = src[(((n * groups + g) * inputs + ic) * rows.pixels + ih) * cols.pixels + iw];
    const float w = filter[(position * depth + k) * outputs + oc];
    sum += x * w;
  }
  dst[i] = T(sum);
}
