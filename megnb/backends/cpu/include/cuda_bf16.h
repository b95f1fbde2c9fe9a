// bfloat16: the upper half of a float.
#pragma once

#include "cuda_fp16.h"

namespace megnb_host {

struct Brain16 {
  static __forceinline__ float widen(unsigned short bits) {
    return __uint_as_float(unsigned(bits) << 16);
  }

  static __forceinline__ unsigned short narrow(float x) {
    const unsigned bits = __float_as_uint(x);
    return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
};

}  // namespace megnb_host

#define __CUDA_BF16_TYPES_EXIST__
using __nv_bfloat16 = megnb_host::Half<megnb_host::Brain16>;
using __nv_bfloat162 = megnb_host::HalfPair<megnb_host::Brain16>;
using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;

MEGNB_HALF_CONVERSIONS(bfloat16, __nv_bfloat16, __nv_bfloat162)
