// Barriers, loads with cache hints, and integer intrinsics.
#pragma once

__forceinline__ void __syncthreads(MEGNB_HERE) { megnb_host::sync_block(false, place); }
__forceinline__ int __syncthreads_count(int vote, MEGNB_HERE) {
  return megnb_host::sync_block(vote, place);
}
__forceinline__ int __syncthreads_or(int vote, MEGNB_HERE) {
  return __syncthreads_count(vote, place) != 0;
}
__forceinline__ int __syncthreads_and(int vote, MEGNB_HERE) {
  return __syncthreads_count(!vote, place) == 0;
}

// One thread runs at a time, so only the compiler could reorder accesses.
__forceinline__ void __threadfence() { __asm__ volatile("" ::: "memory"); }
__forceinline__ void __threadfence_block() { __threadfence(); }
__forceinline__ void __threadfence_system() { __threadfence(); }
__forceinline__ void __nanosleep(unsigned) { __threadfence(); }

#define MEGNB_LOAD(name)                  \
  template <class T>                      \
  __forceinline__ T name(const T* from) { \
    return *from;                         \
  }
#define MEGNB_STORE(name)                                        \
  template <class T>                                             \
  __forceinline__ void name(T* to, megnb_host::Given<T> value) { \
    *to = value;                                                 \
  }
MEGNB_LOAD(__ldg)
MEGNB_LOAD(__ldca)
MEGNB_LOAD(__ldcg)
MEGNB_LOAD(__ldcs)
MEGNB_LOAD(__ldcv)
MEGNB_LOAD(__ldlu)
MEGNB_STORE(__stcg)
MEGNB_STORE(__stcs)
MEGNB_STORE(__stwb)
MEGNB_STORE(__stwt)

__forceinline__ int __popc(unsigned x) { return __builtin_popcount(x); }
__forceinline__ int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
__forceinline__ int __clz(int x) { return x ? __builtin_clz(x) : 32; }
__forceinline__ int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
__forceinline__ int __ffs(int x) { return __builtin_ffs(x); }
__forceinline__ int __ffsll(long long x) { return __builtin_ffsll(x); }

__forceinline__ unsigned long long __brevll(unsigned long long x) {
  x = (x & 0x5555555555555555) << 1 | (x >> 1 & 0x5555555555555555);
  x = (x & 0x3333333333333333) << 2 | (x >> 2 & 0x3333333333333333);
  return __builtin_bswap64((x & 0x0f0f0f0f0f0f0f0f) << 4 | (x >> 4 & 0x0f0f0f0f0f0f0f0f));
}
__forceinline__ unsigned __brev(unsigned x) { return __brevll(x) >> 32; }

__forceinline__ int __mulhi(int a, int b) { return (long long)a * b >> 32; }
__forceinline__ unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long)a * b >> 32; }
__forceinline__ long long __mul64hi(long long a, long long b) { return (__int128)a * b >> 64; }
__forceinline__ unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}
__forceinline__ int __mul24(int a, int b) { return (a << 8 >> 8) * (b << 8 >> 8); }
__forceinline__ unsigned __umul24(unsigned a, unsigned b) {
  return (a & 0xffffff) * (b & 0xffffff);
}
__forceinline__ unsigned __sad(int a, int b, unsigned c) { return (a > b ? a - b : b - a) + c; }
__forceinline__ unsigned __usad(unsigned a, unsigned b, unsigned c) {
  return (a > b ? a - b : b - a) + c;
}

__forceinline__ int __dp4a(int a, int b, int sum) {
  for (int at = 0; at < 32; at += 8) sum += (signed char)(a >> at) * (signed char)(b >> at);
  return sum;
}
__forceinline__ unsigned __dp4a(unsigned a, unsigned b, unsigned sum) {
  for (int at = 0; at < 32; at += 8) sum += (a >> at & 0xff) * (b >> at & 0xff);
  return sum;
}

__forceinline__ unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const unsigned long bytes = (unsigned long)high << 32 | low;
  return (bytes >> 8 * (selector & 7) & 0xff) | (bytes >> 8 * (selector >> 4 & 7) & 0xff) << 8 |
         (bytes >> 8 * (selector >> 8 & 7) & 0xff) << 16 |
         (bytes >> 8 * (selector >> 12 & 7) & 0xff) << 24;
}

__forceinline__ unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned shift) {
  return ((unsigned long)high << 32 | low) << (shift < 32 ? shift : 32) >> 32;
}
__forceinline__ unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned shift) {
  return ((unsigned long)high << 32 | low) >> (shift < 32 ? shift : 32);
}
__forceinline__ unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return __funnelshift_lc(low, high, shift & 31);
}
__forceinline__ unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return __funnelshift_rc(low, high, shift & 31);
}

#define MEGNB_REINTERPRET(name, To, From) \
  __forceinline__ To name(From x) { return __builtin_bit_cast(To, x); }
MEGNB_REINTERPRET(__float_as_int, int, float)
MEGNB_REINTERPRET(__float_as_uint, unsigned, float)
MEGNB_REINTERPRET(__int_as_float, float, int)
MEGNB_REINTERPRET(__uint_as_float, float, unsigned)
MEGNB_REINTERPRET(__double_as_longlong, long long, double)
MEGNB_REINTERPRET(__longlong_as_double, double, long long)

__forceinline__ int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
__forceinline__ int __double2loint(double x) { return __double_as_longlong(x); }
__forceinline__ double __hiloint2double(int high, int low) {
  return __longlong_as_double((long long)high << 32 | unsigned(low));
}
