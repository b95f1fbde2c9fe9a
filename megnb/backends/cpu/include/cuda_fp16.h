// IEEE half precision.
#pragma once

#include "half_types.h"

namespace megnb_host {

struct Binary16 {
  static __forceinline__ float widen(unsigned short bits) {
#ifdef __F16C__
    float wide;
    __asm__("vcvtph2ps %1, %0" : "=x"(wide) : "x"(__uint_as_float(bits)));
    return wide;
#else
    const unsigned magnitude = (bits & 0x7fff) << 13;
    const float wide = (bits & 0x7c00) == 0x7c00 ? __uint_as_float(magnitude | 0x7f800000)
                                                 : __uint_as_float(magnitude) * 0x1p112f;
    return bits & 0x8000 ? -wide : wide;
#endif
  }

  static __forceinline__ unsigned short narrow(float x) {
    const unsigned sign = __float_as_uint(x) >> 16 & 0x8000, bits = __float_as_uint(fabsf(x));
    if (fabsf(x) >= 65520.0f) return sign | 0x7c00;
    // The last bit of 0.5f is worth as much as a subnormal's, so the addition does the rounding.
    if (fabsf(x) < 0x1p-14f) return sign | (__float_as_uint(fabsf(x) + 0.5f) & 0x7ff);
    return sign | (bits - (112 << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
  }
};

}  // namespace megnb_host

#define __CUDA_FP16_TYPES_EXIST__
using __half = megnb_host::Half<megnb_host::Binary16>;
using __half2 = megnb_host::HalfPair<megnb_host::Binary16>;
using half = __half;
using half2 = __half2;

MEGNB_HALF_CONVERSIONS(half, __half, __half2)
