// Filter rows are OC elements long, so they may start anywhere. Such a ragged run of weights is
// staged in whole vectors from a boundary before it, and read back from the same distance past it.
#pragma once

#include "common/async_copy.cuh"
#include "local/tiled/shared.cuh"

__device__ __forceinline__ uint32 bytes_past(const void* run, uint32 boundary) {
  return uint32(reinterpret_cast<uint64>(run)) & (boundary - 1);
}

// Stages the 16 bytes at `byte` from the boundary. Zeros follow the run's `count` weights.
template <class T>
__device__ __forceinline__ void stage_ragged(uint32 place, const T* run, int count, int byte,
                                             uint32 boundary = 16) {
  const int offset = byte - bytes_past(run, boundary);
  const int left = count > 0 && offset > -16 ? min(max(count * int(sizeof(T)) - offset, 0), 16) : 0;
  copy_async_prefix(shared_at<T>(place + byte), reinterpret_cast<const char*>(run) + offset, left);
}
