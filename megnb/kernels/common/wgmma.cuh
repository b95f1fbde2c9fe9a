// Hopper's warpgroup matrix instructions for half types and TF32.
//
// An operand is made of panels of 64 rows of 128 bytes, in the 128-byte swizzle: the 16-byte
// vector v of row r lies in place v ^ (r % 8). In a K-major panel a row is one M or N index, and in
// an MN-major panel it is one K index. Either way, the next 64 of M or N are the next panel.
#pragma once

#include "common/types.cuh"

constexpr int kWarpgroup = 4 * kWarp;
constexpr int kPanel = 64, kPanelRowBytes = 128, kPanelBytes = kPanel * kPanelRowBytes;
constexpr int kWgmmaK = 16;

// Panels must start at multiples of 1,024 bytes. Rows may run on into the following panels.
template <class T>
__device__ __forceinline__ uint32 panel_offset(uint32 row, uint32 column) {
  return row * kPanelRowBytes + (uint32(sizeof(T)) * column ^ row % 8 * 16);
}

// Describes the operand that starts at `panel`.
template <bool KMajor, int PanelBytes = kPanelBytes>
__device__ __forceinline__ uint64 descriptor(const void* panel) {
  constexpr uint64 kLeading = KMajor ? 16 : PanelBytes, kStride = 8 * kPanelRowBytes;
  constexpr uint64 kSwizzle128 = 1;
  const uint32 start = __cvta_generic_to_shared(panel);
  return (start & 0x3ffff) / 16 | kLeading / 16 << 16 | kStride / 16 << 32 | kSwizzle128 << 62;
}

// The operand that starts `bytes` further on, from `k` on. K is counted in units of two bytes.
template <bool KMajor>
__device__ __forceinline__ uint64 advanced(uint64 descriptor, uint32 bytes, int k = 0) {
  const uint32 low = uint32(descriptor) + bytes / 16 + k * (KMajor ? 2 : kPanelRowBytes) / 16;
  return descriptor >> 32 << 32 | low;
}

// Shows this thread's writes to shared memory to the wgmma that follow the next barrier.
__device__ __forceinline__ void fence_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

__device__ __forceinline__ void wgmma_fence() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ __forceinline__ void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int Pending>
__device__ __forceinline__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// Keeps the compiler from moving a use of these registers across the instructions above.
template <int Count>
__device__ __forceinline__ void pin(float (&sums)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

template <int Count>
__device__ __forceinline__ void pin(uint32 (&fragment)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; ++i) asm volatile("" : "+r"(fragment[i])::"memory");
}

// Inline PTX has no arrays, so every register is named, 32 for each 64 columns.
#define TEN(t) \
  ",%" #t "0,%" #t "1,%" #t "2,%" #t "3,%" #t "4,%" #t "5,%" #t "6,%" #t "7,%" #t "8,%" #t "9"
#define NAMES_32 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define NAMES_64 NAMES_32 ",%16,%17,%18,%19" TEN(2) ",%30,%31"
#define NAMES_96 NAMES_64 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define NAMES_128 NAMES_96 ",%48,%49" TEN(5) ",%60,%61,%62,%63"
#define NAMES_192 NAMES_128 ",%64,%65,%66,%67,%68,%69" TEN(7) TEN(8) ",%90,%91,%92,%93,%94,%95"
#define NAMES_256 \
  NAMES_192 ",%96,%97,%98,%99" TEN(10) TEN(11) ",%120,%121,%122,%123,%124,%125,%126,%127"
#define FOUR(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define SIXTEEN(i) FOUR(i), FOUR(i + 4), FOUR(i + 8), FOUR(i + 12)
#define SUMS_32 SIXTEEN(0)
#define SUMS_64 SUMS_32, SIXTEEN(16)
#define SUMS_96 SUMS_64, SIXTEEN(32)
#define SUMS_128 SUMS_96, SIXTEEN(48)
#define SUMS_192 SUMS_128, SIXTEEN(64), SIXTEEN(80)
#define SUMS_256 SUMS_192, SIXTEEN(96), SIXTEEN(112)
#define WGMMA_IN(type, n, operands, ...)                                                      \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type " {" NAMES_##n \
               "}, " operands                                                                 \
               : SUMS_##n                                                                     \
               : __VA_ARGS__)
#define WGMMA(n, ...)                                                                 \
  if constexpr (2 * Count == n && kSame<T, float16>) WGMMA_IN("f16", n, __VA_ARGS__); \
  if constexpr (2 * Count == n && kSame<T, bfloat16>) WGMMA_IN("bf16", n, __VA_ARGS__)
#define FROM_SHARED "l"(a), "l"(b), "n"(int(!AKMajor)), "n"(int(!BKMajor))
#define FROM_REGISTERS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b)

// Starts d (64 × 2·Count) += a (64 × 16) times b. In warp w of the warpgroup, d[i] of lane l is row
// 16w + l / 4 + 8 * (i / 2 % 2), column 8 * (i / 4) + 2 * (l % 4) + i % 2.
template <class T, bool AKMajor, bool BKMajor, int Count>
__device__ __forceinline__ void wgmma(float (&d)[Count], uint64 a, uint64 b) {
  static_assert(sizeof(T) == 2 && Count % 32 == 0 && Count <= 128);
  WGMMA(64, "%32, %33, 1, 1, 1, %34, %35;", FROM_SHARED);
  WGMMA(128, "%64, %65, 1, 1, 1, %66, %67;", FROM_SHARED);
  WGMMA(192, "%96, %97, 1, 1, 1, %98, %99;", FROM_SHARED);
  WGMMA(256, "%128, %129, 1, 1, 1, %130, %131;", FROM_SHARED);
}

// The same for an a in registers, laid out in each warp as for mma, and an MN-major b.
template <class T, int Count>
__device__ __forceinline__ void wgmma(float (&d)[Count], const uint32 (&a)[4], uint64 b) {
  static_assert(sizeof(T) == 2 && Count % 32 == 0 && Count <= 128);
  WGMMA(64, "{%32,%33,%34,%35}, %36, 1, 1, 1, 1;", FROM_REGISTERS);
  WGMMA(128, "{%64,%65,%66,%67}, %68, 1, 1, 1, 1;", FROM_REGISTERS);
  WGMMA(192, "{%96,%97,%98,%99}, %100, 1, 1, 1, 1;", FROM_REGISTERS);
  WGMMA(256, "{%128,%129,%130,%131}, %132, 1, 1, 1, 1;", FROM_REGISTERS);
}

#define WGMMA_TF32(n, operands, adds)                                                      \
  if constexpr (2 * Count == n)                                                            \
  asm volatile("{.reg .pred adds; setp.ne.u32 adds, " adds                                 \
               ", 0;"                                                                      \
               "wgmma.mma_async.sync.aligned.m64n" #n "k8.f32.tf32.tf32 {" NAMES_##n       \
               "}, " operands ", adds, 1, 1;}"                                             \
               : SUMS_##n                                                                  \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int(accumulates)) \
               : "memory")

// The same in TF32, for a (64 × 8) in registers and a K-major b.
template <int Count>
__device__ __forceinline__ void wgmma_tf32(float (&d)[Count], const uint32 (&a)[4], uint64 b,
                                           bool accumulates) {
  static_assert(Count % 16 == 0 && Count <= 64);
  WGMMA_TF32(32, "{%16,%17,%18,%19}, %20", "%21");
  WGMMA_TF32(64, "{%32,%33,%34,%35}, %36", "%37");
  WGMMA_TF32(96, "{%48,%49,%50,%51}, %52", "%53");
  WGMMA_TF32(128, "{%64,%65,%66,%67}, %68", "%69");
}
