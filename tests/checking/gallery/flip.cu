// A correct Flip for the gallery to break. A block stages one row in shared memory.
using T = ELEMENT;

extern "C" __global__ void flip(const T* src, T* dst, int height, int width, int channels,
                                int vertical, int horizontal, int sample_stride) {
  __shared__ __align__(16) T row[1024];
  const int n = blockIdx.x / height, h = blockIdx.x % height, length = width * channels;
  const T* from = src + (n * height + (vertical ? height - 1 - h : h)) * length;
  for (int i = threadIdx.x; i < length; i += blockDim.x) row[i] = from[i];
  __syncthreads();
  for (int i = threadIdx.x; i < length; i += blockDim.x) {
    const int w = i / channels, c = i % channels;
    const T value = row[(horizontal ? width - 1 - w : w) * channels + c];
    dst[n * sample_stride + h * length + i] = value;
  }
}
