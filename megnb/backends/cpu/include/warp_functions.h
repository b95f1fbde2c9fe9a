// Shuffles, votes, matches and reductions across a warp.
#pragma once

namespace megnb_host {

__forceinline__ int lane() {
  return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % warpSize;
}

template <class T>
__forceinline__ T from_lane(unsigned mask, T value, int source, Place place) {
  static_assert(sizeof(T) <= 8, "a shuffle moves at most 8 bytes");
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  bits = shuffle(mask, bits, source, place);
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}

// Folds `step(so_far, value, lane)` over the lanes of `mask` that are still there.
template <class Result, class T, class Step>
Result fold_lanes(unsigned mask, T value, Result result, Step step, Place place) {
  for (unsigned rest = ballot(mask, true, place); rest; rest &= rest - 1) {
    const int source = __builtin_ctz(rest);
    result = step(result, from_lane(mask, value, source, place), source);
  }
  return result;
}

}  // namespace megnb_host

__forceinline__ void __syncwarp(unsigned mask = ~0u, MEGNB_HERE) {
  megnb_host::sync_warp(mask, place);
}
__forceinline__ unsigned __activemask(MEGNB_HERE) { return megnb_host::active_lanes(place); }

__forceinline__ unsigned __ballot_sync(unsigned mask, int vote, MEGNB_HERE) {
  return megnb_host::ballot(mask, vote, place);
}
__forceinline__ int __any_sync(unsigned mask, int vote, MEGNB_HERE) {
  return __ballot_sync(mask, vote, place) != 0;
}
__forceinline__ int __all_sync(unsigned mask, int vote, MEGNB_HERE) {
  return __ballot_sync(mask, !vote, place) == 0;
}
__forceinline__ int __uni_sync(unsigned mask, int vote, MEGNB_HERE) {
  return __all_sync(mask, vote, place) | !__any_sync(mask, vote, place);
}

// `first` is the first lane of this lane's group of `width`. A lane with no source keeps its value.
#define MEGNB_SHUFFLE(name, source, has_source)                                                   \
  template <class T>                                                                              \
  __forceinline__ auto name(unsigned mask, T value, int operand, int width = 32, MEGNB_HERE) {    \
    const int lane = megnb_host::lane(), first = lane & -width, by = operand & 31, from = source; \
    return megnb_host::from_lane(mask, +value, has_source ? from : lane, place);                  \
  }
MEGNB_SHUFFLE(__shfl_sync, first | (by & (width - 1)), true)
MEGNB_SHUFFLE(__shfl_up_sync, lane - by, from >= first)
MEGNB_SHUFFLE(__shfl_down_sync, lane + by, from < first + width)
MEGNB_SHUFFLE(__shfl_xor_sync, lane ^ by, from < first + width)

template <class T>
unsigned __match_any_sync(unsigned mask, T value, MEGNB_HERE) {
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  const auto step = [=](unsigned same, auto other, int lane) {
    return same | (other == bits) << lane;
  };
  return megnb_host::fold_lanes(mask, bits, 0u, step, place);
}

template <class T>
unsigned __match_all_sync(unsigned mask, T value, int* all_same, MEGNB_HERE) {
  const unsigned same = __match_any_sync(mask, value, place);
  *all_same = same == __ballot_sync(mask, true, place);
  return *all_same ? mask : 0;
}

#define MEGNB_REDUCE(name, start, combined)                                           \
  template <class T>                                                                  \
  auto name(unsigned mask, T value, MEGNB_HERE) {                                     \
    using Integer = decltype(value | 0);                                              \
    const auto step = [](Integer a, Integer b, int) { return combined; };             \
    return megnb_host::fold_lanes(mask, Integer(value), Integer(start), step, place); \
  }
MEGNB_REDUCE(__reduce_add_sync, 0, a + b)
MEGNB_REDUCE(__reduce_min_sync, value, min(a, b))
MEGNB_REDUCE(__reduce_max_sync, value, max(a, b))
MEGNB_REDUCE(__reduce_and_sync, value, (a & b))
MEGNB_REDUCE(__reduce_or_sync, value, a | b)
MEGNB_REDUCE(__reduce_xor_sync, 0, a ^ b)
