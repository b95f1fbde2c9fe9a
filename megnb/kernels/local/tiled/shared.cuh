// Matrices in shared memory. Places and pitches there are counted in bytes.
#pragma once

#include "common/types.cuh"

template <class T>
constexpr int kVector = 16 / sizeof(T);  // elements in one wide access

template <class T>
__device__ __forceinline__ T* shared_at(uint32 place) {
  extern __shared__ __align__(128) uint8 dynamic_shared[];
  return reinterpret_cast<T*>(dynamic_shared + place);
}

// Keeps neighbouring rows out of each other's banks by permuting each row within aligned units of
// up to 128 bytes. Padding the rows would do that too, but splits cp.async's requests to L2.
struct Swizzle {
  uint32 row_shift;  // 1 << row_shift rows in turn start in different units of the banks
  uint32 granule;    // the bytes that stay together
  uint32 mask;       // a unit's bytes - 1

  // What to add to the place of a row, which repeats every 8 rows.
  __device__ __forceinline__ uint32 key(uint32 row) const {
    return (row >> row_shift) * granule & mask;
  }

  // The place of a byte in a row whose key has been added.
  __device__ __forceinline__ uint32 at(uint32 keyed_row, uint32 byte) const {
    return (keyed_row ^ (byte & mask)) + (byte & ~mask);
  }
};
