// Correct LSQ kernels for float32 and one-value parameters, for the gallery to break.
__device__ float clamp(float q, float low, float high) {
  return q < low ? low : q > high ? high : q;
}

extern "C" __global__ void lsq_forward(float* src, const float* scale, const float* zero_point,
                                       float* dst, int count, float qmin, float qmax) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  const float level = roundf(clamp(src[i] / *scale + *zero_point, qmin, qmax));
  dst[i] = (level - *zero_point) * *scale;
}

extern "C" __global__ void lsq_backward(const float* diff, const float* src, const float* scale,
                                        const float* zero_point, const float* grad_scale,
                                        float* grad_src, float* grad_s, int count, float qmin,
                                        float qmax) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  const float q = src[i] / *scale + *zero_point;
  const bool inside = !(q < qmin || q > qmax);
  grad_src[i] = inside ? diff[i] : 0.0f;
  grad_s[i] = (inside ? roundf(q) - q : clamp(q, qmin, qmax)) * *grad_scale * diff[i];
}
