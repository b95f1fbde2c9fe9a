// What __half and __nv_bfloat16 have in common. Each operation is done in a wider type and rounded
// once. The functions are friends, so that only those which a kernel calls are compiled.
#pragma once

namespace megnb_host {

// Rounds towards zero and sets the last bit if that was inexact, so that rounding again is sound.
__forceinline__ float round_to_odd(double x) {
  const float nearest = x;
  if (nearest == x || x != x) return nearest;
  return __uint_as_float((__float_as_uint(nearest) - (fabs(nearest) > fabs(x))) | 1);
}

#define MEGNB_HALF_ARITHMETIC(T, op, name)                                      \
  friend __forceinline__ T& operator op## = (T & a, T b) { return a = a op b; } \
  friend __forceinline__ T name(T a, T b) { return a op b; }                    \
  friend __forceinline__ T name##_rn(T a, T b) { return a op b; }

// clang-format off
// The functions of one value, as `each(scalar name, pair name, function of float)`.
#define MEGNB_HALF_FUNCTIONS(each)                                                     \
  each(__habs, __habs2, fabsf)   each(__hneg, __hneg2, -)      each(hrcp, h2rcp, __frcp_rn)  \
  each(hsqrt, h2sqrt, sqrtf)     each(hrsqrt, h2rsqrt, rsqrtf) each(htanh, h2tanh, tanhf)    \
  each(hexp, h2exp, expf)        each(hexp2, h2exp2, exp2f)    each(hexp10, h2exp10, exp10f) \
  each(hlog, h2log, logf)        each(hlog2, h2log2, log2f)    each(hlog10, h2log10, log10f) \
  each(hsin, h2sin, sinf)        each(hcos, h2cos, cosf)       each(hrint, h2rint, rintf)    \
  each(hfloor, h2floor, floorf)  each(hceil, h2ceil, ceilf)    each(htrunc, h2trunc, truncf)
#define MEGNB_HALF_COMPARISONS(each) each(==, eq) each(<, lt) each(<=, le) each(>, gt) each(>=, ge)
// clang-format on

template <class Format>
struct Half {
  unsigned short bits;

  Half() = default;
  __forceinline__ Half(float x) : bits(x != x ? 0x7fff : Format::narrow(x)) {}
  template <class Number, class = char[__is_class(Number) ? -1 : 1]>
  __forceinline__ Half(Number x) : Half(round_to_odd(x)) {}
  __forceinline__ operator float() const { return Format::widen(bits); }

  // As templates, these leave the plain copies trivial.
  template <class = void>
  __forceinline__ Half(const volatile Half& other) : bits(other.bits) {}
  template <class = void>
  __forceinline__ void operator=(Half other) volatile {
    bits = other.bits;
  }
  __forceinline__ operator float() const volatile { return Format::widen(bits); }

#define MEGNB_EACH(op, name)                                                               \
  friend __forceinline__ Half operator op(Half a, Half b) { return float(a) op float(b); } \
  MEGNB_HALF_ARITHMETIC(Half, op, name)
  MEGNB_EACH(+, __hadd)
  MEGNB_EACH(-, __hsub)
  MEGNB_EACH(*, __hmul)
  MEGNB_EACH(/, __hdiv)
#undef MEGNB_EACH

#define MEGNB_EACH(op, name)                                                               \
  friend __forceinline__ bool operator op(Half a, Half b) { return float(a) op float(b); } \
  friend __forceinline__ bool __h##name(Half a, Half b) { return a op b; }
  MEGNB_HALF_COMPARISONS(MEGNB_EACH)
#undef MEGNB_EACH

#define MEGNB_EACH(name, pair_name, function) \
  friend __forceinline__ Half name(Half a) { return function(float(a)); }
  MEGNB_HALF_FUNCTIONS(MEGNB_EACH)
#undef MEGNB_EACH

  friend __forceinline__ Half& operator++(Half& a) { return a += Half(1); }
  friend __forceinline__ Half& operator--(Half& a) { return a -= Half(1); }
  friend __forceinline__ Half operator++(Half& a, int) {
    const Half old = a;
    return ++a, old;
  }
  friend __forceinline__ Half operator--(Half& a, int) {
    const Half old = a;
    return --a, old;
  }
  friend __forceinline__ Half operator+(Half a) { return a; }
  friend __forceinline__ Half operator-(Half a) { return __hneg(a); }
  friend __forceinline__ bool operator!=(Half a, Half b) { return !(a == b); }
  friend __forceinline__ bool __hne(Half a, Half b) { return a < b || a > b; }
  friend __forceinline__ bool __hisnan(Half a) { return a != a; }
  friend __forceinline__ int __hisinf(Half a) { return __builtin_isinf_sign(float(a)); }
  friend __forceinline__ Half __hmin(Half a, Half b) { return fminf(a, b); }
  friend __forceinline__ Half __hmax(Half a, Half b) { return fmaxf(a, b); }
  friend __forceinline__ Half __hfma(Half a, Half b, Half c) {
    return double(float(a)) * float(b) + float(c);
  }
};

template <class Format>
struct alignas(4) HalfPair {
  using One = Half<Format>;
  using Two = HalfPair;
  One x, y;

  HalfPair() = default;
  __forceinline__ HalfPair(One x, One y) : x(x), y(y) {}

#define MEGNB_EACH(op, name)                                                                \
  friend __forceinline__ Two operator op(Two a, Two b) { return {a.x op b.x, a.y op b.y}; } \
  MEGNB_HALF_ARITHMETIC(Two, op, name)
  MEGNB_EACH(+, __hadd2)
  MEGNB_EACH(-, __hsub2)
  MEGNB_EACH(*, __hmul2)
  MEGNB_EACH(/, __h2div)
#undef MEGNB_EACH

#define MEGNB_EACH(op, name)                                                                 \
  friend __forceinline__ bool operator op(Two a, Two b) { return a.x op b.x && a.y op b.y; } \
  friend __forceinline__ bool __hb##name##2(Two a, Two b) { return a op b; }                 \
  friend __forceinline__ Two __h##name##2(Two a, Two b) { return {a.x op b.x, a.y op b.y}; }
  MEGNB_HALF_COMPARISONS(MEGNB_EACH)
#undef MEGNB_EACH

#define MEGNB_EACH(name, pair_name, function) \
  friend __forceinline__ Two pair_name(Two a) { return {name(a.x), name(a.y)}; }
  MEGNB_HALF_FUNCTIONS(MEGNB_EACH)
#undef MEGNB_EACH

  friend __forceinline__ Two operator+(Two a) { return a; }
  friend __forceinline__ Two operator-(Two a) { return __hneg2(a); }
  friend __forceinline__ Two __hmin2(Two a, Two b) { return {__hmin(a.x, b.x), __hmin(a.y, b.y)}; }
  friend __forceinline__ Two __hmax2(Two a, Two b) { return {__hmax(a.x, b.x), __hmax(a.y, b.y)}; }
  friend __forceinline__ Two __hfma2(Two a, Two b, Two c) {
    return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)};
  }
  friend __forceinline__ float __low2float(Two a) { return a.x; }
  friend __forceinline__ float __high2float(Two a) { return a.y; }
  friend __forceinline__ Two __lowhigh2highlow(Two a) { return {a.y, a.x}; }
};

}  // namespace megnb_host

// The conversions, whose names hold the type's.
#define MEGNB_HALF_TO_INTEGER(name, One, integer, Integer, mode) \
  __forceinline__ Integer __##name##2##integer##mode(One a) { return __float2##integer##mode(a); }
#define MEGNB_HALF_INTEGER(name, One, integer, Integer)   \
  MEGNB_HALF_TO_INTEGER(name, One, integer, Integer, _rn) \
  MEGNB_HALF_TO_INTEGER(name, One, integer, Integer, _rz) \
  MEGNB_HALF_TO_INTEGER(name, One, integer, Integer, _rd) \
  MEGNB_HALF_TO_INTEGER(name, One, integer, Integer, _ru) \
  __forceinline__ One __##integer##2##name##_rn(Integer x) { return x; }
#define MEGNB_HALF_CONVERSIONS(name, One, Two)                                                    \
  __forceinline__ float __##name##2float(One a) { return a; }                                     \
  __forceinline__ One __float2##name(float x) { return x; }                                       \
  __forceinline__ One __float2##name##_rn(float x) { return x; }                                  \
  __forceinline__ One __double2##name(double x) { return x; }                                     \
  __forceinline__ unsigned short __##name##_as_ushort(One a) { return a.bits; }                   \
  __forceinline__ short __##name##_as_short(One a) { return a.bits; }                             \
  __forceinline__ One __ushort_as_##name(unsigned short x) { return __builtin_bit_cast(One, x); } \
  __forceinline__ One __short_as_##name(short x) { return __builtin_bit_cast(One, x); }           \
  __forceinline__ Two make_##name##2(One x, One y) { return {x, y}; }                             \
  __forceinline__ Two __halves2##name##2(One x, One y) { return {x, y}; }                         \
  __forceinline__ Two __##name##2##name##2(One a) { return {a, a}; }                              \
  __forceinline__ Two __float2##name##2_rn(float x) { return {x, x}; }                            \
  __forceinline__ Two __floats2##name##2_rn(float x, float y) { return {x, y}; }                  \
  __forceinline__ Two __float22##name##2_rn(float2 a) { return {a.x, a.y}; }                      \
  __forceinline__ float2 __##name##22float2(Two a) { return {a.x, a.y}; }                         \
  __forceinline__ One __low2##name(Two a) { return a.x; }                                         \
  __forceinline__ One __high2##name(Two a) { return a.y; }                                        \
  __forceinline__ Two __low2##name##2(Two a) { return {a.x, a.x}; }                               \
  __forceinline__ Two __high2##name##2(Two a) { return {a.y, a.y}; }                              \
  __forceinline__ Two __lows2##name##2(Two a, Two b) { return {a.x, b.x}; }                       \
  __forceinline__ Two __highs2##name##2(Two a, Two b) { return {a.y, b.y}; }                      \
  MEGNB_HALF_INTEGER(name, One, int, int)                                                         \
  MEGNB_HALF_INTEGER(name, One, uint, unsigned)
