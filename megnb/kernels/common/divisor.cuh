// Division by a number that is fixed for a launch, as a multiplication and a shift.
#pragma once

#include "common/types.cuh"

// source.py computes the constants. Dividends must not be negative.
template <class Index>
struct Divisor {
  Index value;
  Bits<sizeof(Index)> multiplier;
  Index shift;

  __device__ __forceinline__ Index quotient(Index n) const {
    const Bits<sizeof(Index)> bits = n;
#ifdef FIXED_GEOMETRY
    return bits / Bits<sizeof(Index)>(value);  // the compiler does better, knowing the divisor
#else
    if constexpr (sizeof(Index) == 4) {
      return (__umulhi(bits, multiplier) + bits) >> shift;
    } else {
      return (__umul64hi(bits, multiplier) + bits) >> shift;
    }
#endif
  }

  // Returns n's last digit in this base, and leaves the other digits in n.
  __device__ __forceinline__ Index peel(Index& n) const {
    const Index rest = quotient(n);
    const Index digit = n - rest * value;
    n = rest;
    return digit;
  }
};
