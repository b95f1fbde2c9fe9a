// The kernels around a timed call, and those that measure what the card can do at best.
#include "common/grid.cuh"

__global__ void nothing() {}

__device__ uint64 nanoseconds() {
  uint64 now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

// Keeps its stream waiting until the host has queued all of a sample and sets `released`. The
// timeout frees a host that waits for the stream instead.
__global__ void hold(const volatile int* released, volatile int* expired, uint64 timeout_ns) {
  const uint64 start = nanoseconds();
  while (!*released) {
    if (nanoseconds() - start > timeout_ns) {
      *expired = 1;
      return;
    }
  }
}

// Evicts by reading: lines left dirty by a write would be written back during the timed call.
__global__ void evict(const uint4* zeros, int64 count, uint32* never_written) {
  uint32 seen = 0;
  for_each_index(count, [&](int64 i) {
    const uint4 x = zeros[i];
    seen |= x.x | x.y | x.z | x.w;
  });
  if (seen) *never_written = seen;
}

constexpr int kChains = 8;  // independent accumulators, enough to hide an instruction's latency

// Each thread does 2 * kChains * steps operations.
template <class T>
__global__ void multiply_add(T* sums, int steps) {
  T chains[kChains];
  for (int i = 0; i < kChains; ++i) chains[i] = T(threadIdx.x + i);
  const T factor = T(1) / T(threadIdx.x + 3), term = T(steps);
#pragma unroll 32
  for (int step = 0; step < steps; ++step) {
    for (int i = 0; i < kChains; ++i) chains[i] = chains[i] * factor + term;
  }
  T sum = 0;
  for (int i = 0; i < kChains; ++i) sum += chains[i];
  sums[blockIdx.x * blockDim.x + threadIdx.x] = sum;
}

// Adds a 16x16 by 16x8 product of float16 to `c`, with the same word in every operand register.
__device__ __forceinline__ void add_product(float (&c)[4], uint32 word) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %4, %4, %4}, "
      "{%4, %4}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(word));
#else
  for (int half = 0; half < 2; ++half) {
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %4}, {%4}, "
        "{%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(word));
  }
#endif
}

// Each thread does its share, 128 * kChains * steps operations, of its warp's products.
__global__ void tensor_multiply_add(float* sums, int steps) {
  float chains[kChains][4];
  for (int i = 0; i < kChains * 4; ++i) chains[i / 4][i % 4] = float(threadIdx.x + i);
  const uint32 word = (threadIdx.x * 0x9e3779b9u) & 0xb7ffb7ffu;  // two finite values below 1
#pragma unroll 4
  for (int step = 0; step < steps; ++step) {
#pragma unroll
    for (int i = 0; i < kChains; ++i) add_product(chains[i], word);
  }
  float sum = 0;
  for (int i = 0; i < kChains * 4; ++i) sum += chains[i / 4][i % 4];
  sums[blockIdx.x * blockDim.x + threadIdx.x] = sum;
}
