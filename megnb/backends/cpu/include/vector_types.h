// CUDA's vector types, with its alignments.
#pragma once

#define MEGNB_VECTORS_BUT_3(name, T)                                            \
  struct name##1 { T x; };                                                      \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                            \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
  __forceinline__ name##1 make_##name##1(T x) { return {x}; }                   \
  __forceinline__ name##2 make_##name##2(T x, T y) { return {x, y}; }           \
  __forceinline__ name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }   \
  __forceinline__ name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
#define MEGNB_VECTORS(name, T)   \
  struct name##3 { T x, y, z; }; \
  MEGNB_VECTORS_BUT_3(name, T)

MEGNB_VECTORS(char, signed char)
MEGNB_VECTORS(uchar, unsigned char)
MEGNB_VECTORS(short, short)
MEGNB_VECTORS(ushort, unsigned short)
MEGNB_VECTORS(int, int)
MEGNB_VECTORS_BUT_3(uint, unsigned)
MEGNB_VECTORS(long, long)
MEGNB_VECTORS(ulong, unsigned long)
MEGNB_VECTORS(longlong, long long)
MEGNB_VECTORS(ulonglong, unsigned long long)
MEGNB_VECTORS(float, float)
MEGNB_VECTORS(double, double)

struct dim3 : uint3 {
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : uint3{x, y, z} {}
  constexpr dim3(uint3 sizes) : uint3(sizes) {}
};
