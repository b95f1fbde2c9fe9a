// CUDA's maths, from the host's libm. The fast intrinsics, such as __expf, are accurate here.
#pragma once

// Each has a float and a double form, and takes any other numbers as doubles.
#define MEGNB_UNARY(name, of_float, of_double)               \
  __forceinline__ auto name##f(float x) { return of_float; } \
  __forceinline__ auto name(float x) { return of_float; }    \
  __forceinline__ auto name(double x) { return of_double; }  \
  template <class T, class = decltype(T() % 1)>              \
  __forceinline__ auto name(T x) {                           \
    return name(double(x));                                  \
  }
#define MEGNB_BINARY(name, of_floats, of_doubles)                        \
  __forceinline__ float name##f(float x, float y) { return of_floats; }  \
  __forceinline__ float name(float x, float y) { return of_floats; }     \
  __forceinline__ double name(double x, double y) { return of_doubles; } \
  template <class X, class Y, class = decltype(double(X() + Y()))>       \
  __forceinline__ double name(X x, Y y) {                                \
    return name(double(x), double(y));                                   \
  }
#define MEGNB_LIBM_1(name) MEGNB_UNARY(name, __builtin_##name##f(x), __builtin_##name(x))
#define MEGNB_LIBM_2(name) MEGNB_BINARY(name, __builtin_##name##f(x, y), __builtin_##name(x, y))

// clang-format off
MEGNB_LIBM_1(sqrt) MEGNB_LIBM_1(cbrt) MEGNB_LIBM_1(fabs)
MEGNB_LIBM_1(exp) MEGNB_LIBM_1(exp2) MEGNB_LIBM_1(expm1)
MEGNB_LIBM_1(log) MEGNB_LIBM_1(log2) MEGNB_LIBM_1(log10) MEGNB_LIBM_1(log1p)
MEGNB_LIBM_1(logb) MEGNB_LIBM_1(ilogb)
MEGNB_LIBM_1(sin) MEGNB_LIBM_1(cos) MEGNB_LIBM_1(tan)
MEGNB_LIBM_1(asin) MEGNB_LIBM_1(acos) MEGNB_LIBM_1(atan)
MEGNB_LIBM_1(sinh) MEGNB_LIBM_1(cosh) MEGNB_LIBM_1(tanh)
MEGNB_LIBM_1(asinh) MEGNB_LIBM_1(acosh) MEGNB_LIBM_1(atanh)
MEGNB_LIBM_1(erf) MEGNB_LIBM_1(erfc) MEGNB_LIBM_1(lgamma) MEGNB_LIBM_1(tgamma)
MEGNB_LIBM_1(floor) MEGNB_LIBM_1(ceil) MEGNB_LIBM_1(trunc) MEGNB_LIBM_1(round)
MEGNB_LIBM_1(rint) MEGNB_LIBM_1(nearbyint)
MEGNB_LIBM_1(lrint) MEGNB_LIBM_1(llrint) MEGNB_LIBM_1(lround) MEGNB_LIBM_1(llround)
MEGNB_LIBM_2(pow) MEGNB_LIBM_2(atan2) MEGNB_LIBM_2(hypot) MEGNB_LIBM_2(fmod)
MEGNB_LIBM_2(remainder) MEGNB_LIBM_2(copysign) MEGNB_LIBM_2(fdim) MEGNB_LIBM_2(nextafter);
// clang-format on

namespace megnb_host {

constexpr double kPi = 3.14159265358979323846;

// A NaN loses to a number, and -0 is less than 0.
template <class T>
__forceinline__ T least(T x, T y) {
  return x < y || y != y || (x == y && __builtin_signbit(x)) ? x : y;
}
template <class T>
__forceinline__ T greatest(T x, T y) {
  return x > y || y != y || (x == y && __builtin_signbit(y)) ? x : y;
}

// Converts a whole number as the GPU does: limits saturate, and NaN gives 0 in 32 bits.
template <class Integer, class Real>
__forceinline__ Integer saturate(Real x) {
  constexpr Integer top_bit = Integer(1) << (8 * sizeof(Integer) - 1);
  constexpr Integer lowest = top_bit < 0 ? top_bit : 0, highest = ~lowest;
  if (x != x) return sizeof(Integer) == 8 || sizeof(Real) == 8 ? top_bit : 0;
  return x <= Real(lowest) ? lowest : x >= Real(highest) ? highest : Integer(x);
}

}  // namespace megnb_host

MEGNB_UNARY(rsqrt, float(1 / sqrt(double(x))), 1 / sqrt(x))
MEGNB_UNARY(rcbrt, 1 / cbrt(x), 1 / cbrt(x))
MEGNB_UNARY(exp10, pow(10.0f, x), pow(10.0, x))
MEGNB_UNARY(normcdf, float(erfc(-x / sqrt(2.0)) / 2), erfc(-x / sqrt(2.0)) / 2)
MEGNB_UNARY(sinpi, float(sin(megnb_host::kPi* remainder(x, 2.0f))),
            sin(megnb_host::kPi* remainder(x, 2.0)))
MEGNB_UNARY(cospi, sinpi(0.5f - fabs(remainder(x, 2.0f))), sinpi(0.5 - fabs(remainder(x, 2.0))))
MEGNB_BINARY(fmin, megnb_host::least(x, y), megnb_host::least(x, y))
MEGNB_BINARY(fmax, megnb_host::greatest(x, y), megnb_host::greatest(x, y))

#define MEGNB_FOR_REAL(T, f, letter)                                                         \
  __forceinline__ T fma(T x, T y, T z) { return __builtin_fma##f(x, y, z); }                 \
  __forceinline__ T ldexp(T x, int power) { return __builtin_ldexp##f(x, power); }           \
  __forceinline__ T scalbn(T x, int power) { return ldexp(x, power); }                       \
  __forceinline__ T frexp(T x, int* power) {                                                 \
    int found;                                                                               \
    x = __builtin_frexp##f(x, &found);                                                       \
    return *power = found, x;                                                                \
  }                                                                                          \
  __forceinline__ T modf(T x, T* whole) {                                                    \
    return *whole = trunc(x), copysign(__builtin_isinf(x) ? T(0) : x - trunc(x), x);         \
  }                                                                                          \
  __forceinline__ void sincos(T x, T* sine, T* cosine) { *sine = sin(x), *cosine = cos(x); } \
  __forceinline__ T pow(T x, int power) { return pow(x, T(power)); }                         \
  __forceinline__ T abs(T x) { return fabs(x); }                                             \
  __forceinline__ bool isnan(T x) { return x != x; }                                         \
  __forceinline__ bool isinf(T x) { return __builtin_isinf(x); }                             \
  __forceinline__ bool isfinite(T x) { return __builtin_isfinite(x); }                       \
  __forceinline__ bool signbit(T x) { return __builtin_signbit(x); }                         \
  __forceinline__ T __##letter##add_rn(T x, T y) { return x + y; }                           \
  __forceinline__ T __##letter##sub_rn(T x, T y) { return x - y; }                           \
  __forceinline__ T __##letter##mul_rn(T x, T y) { return x * y; }                           \
  __forceinline__ T __##letter##div_rn(T x, T y) { return x / y; }                           \
  __forceinline__ T __##letter##rcp_rn(T x) { return 1 / x; }                                \
  __forceinline__ T __##letter##sqrt_rn(T x) { return sqrt(x); }                             \
  __forceinline__ T __fma##f##_rn(T x, T y, T z) { return fma(x, y, z); }
MEGNB_FOR_REAL(float, f, f)
MEGNB_FOR_REAL(double, , d)

__forceinline__ float fmaf(float x, float y, float z) { return fma(x, y, z); }
__forceinline__ float ldexpf(float x, int power) { return ldexp(x, power); }
__forceinline__ float scalbnf(float x, int power) { return ldexp(x, power); }
__forceinline__ float frexpf(float x, int* power) { return frexp(x, power); }
__forceinline__ float modff(float x, float* whole) { return modf(x, whole); }
__forceinline__ void sincosf(float x, float* sine, float* cosine) { sincos(x, sine, cosine); }
__forceinline__ float nanf(const char*) { return __builtin_nanf(""); }
__forceinline__ double nan(const char*) { return __builtin_nan(""); }
__forceinline__ float fdividef(float x, float y) { return x / y; }
__forceinline__ float __saturatef(float x) { return x > 1 ? 1 : x > 0 ? x : 0; }

#define __expf expf
#define __exp10f exp10f
#define __logf logf
#define __log2f log2f
#define __log10f log10f
#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
#define __tanhf tanhf
#define __sincosf sincosf
#define __powf powf
#define __fdividef fdividef
#define __frsqrt_rn rsqrtf

__forceinline__ int abs(int x) { return x < 0 ? -x : x; }
__forceinline__ long abs(long x) { return x < 0 ? -x : x; }
__forceinline__ long long abs(long long x) { return x < 0 ? -x : x; }
__forceinline__ long labs(long x) { return abs(x); }
__forceinline__ long long llabs(long long x) { return abs(x); }

// CUDA's overloads, and no more: min(int, long) is as ambiguous here as it is there.
#define MEGNB_MIN_MAX(X, Y, Both, smaller, larger) \
  __forceinline__ Both min(X a, Y b) {             \
    const Both x = a, y = b;                       \
    return smaller;                                \
  }                                                \
  __forceinline__ Both max(X a, Y b) {             \
    const Both x = a, y = b;                       \
    return larger;                                 \
  }
#define MEGNB_MIN_MAX_OF(Narrow, Wide, smaller, larger)  \
  MEGNB_MIN_MAX(Narrow, Narrow, Narrow, smaller, larger) \
  MEGNB_MIN_MAX(Narrow, Wide, Wide, smaller, larger)     \
  MEGNB_MIN_MAX(Wide, Narrow, Wide, smaller, larger)     \
  MEGNB_MIN_MAX(Wide, Wide, Wide, smaller, larger)
MEGNB_MIN_MAX_OF(int, unsigned, x < y ? x : y, x < y ? y : x)
MEGNB_MIN_MAX_OF(long, unsigned long, x < y ? x : y, x < y ? y : x)
MEGNB_MIN_MAX_OF(long long, unsigned long long, x < y ? x : y, x < y ? y : x)
MEGNB_MIN_MAX_OF(float, double, fmin(x, y), fmax(x, y))
__forceinline__ unsigned umin(unsigned x, unsigned y) { return min(x, y); }
__forceinline__ unsigned umax(unsigned x, unsigned y) { return max(x, y); }
__forceinline__ long long llmin(long long x, long long y) { return min(x, y); }
__forceinline__ long long llmax(long long x, long long y) { return max(x, y); }

#define MEGNB_CONVERT(Real, name, Integer)                 \
  __forceinline__ Integer __##Real##2##name##_rz(Real x) { \
    return megnb_host::saturate<Integer>(x);               \
  }                                                        \
  __forceinline__ Integer __##Real##2##name##_rn(Real x) { \
    return __##Real##2##name##_rz(rint(x));                \
  }                                                        \
  __forceinline__ Integer __##Real##2##name##_rd(Real x) { \
    return __##Real##2##name##_rz(floor(x));               \
  }                                                        \
  __forceinline__ Integer __##Real##2##name##_ru(Real x) { \
    return __##Real##2##name##_rz(ceil(x));                \
  }                                                        \
  __forceinline__ Real __##name##2##Real##_rn(Integer x) { return x; }
#define MEGNB_CONVERT_ALL(Real)       \
  MEGNB_CONVERT(Real, int, int)       \
  MEGNB_CONVERT(Real, uint, unsigned) \
  MEGNB_CONVERT(Real, ll, long long)  \
  MEGNB_CONVERT(Real, ull, unsigned long long)
MEGNB_CONVERT_ALL(float)
MEGNB_CONVERT_ALL(double)
__forceinline__ float __double2float_rn(double x) { return x; }
