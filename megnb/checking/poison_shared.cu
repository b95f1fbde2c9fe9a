// Leaves NaN in shared memory, so that the next kernel fails if it reads what it never wrote.
extern "C" __global__ void poison_shared(int count) {
  extern __shared__ unsigned words[];
  volatile unsigned* kept = words;  // nothing reads these stores, so they would be dropped
  for (int i = threadIdx.x; i < count; i += blockDim.x) kept[i] = 0xffffffffu;
}
