// Elements on their way from global memory to mma's fragments, kept in the words that were loaded.
// Given as elements, the compiler takes each word apart at once, and so waits for every load.
#pragma once

#include "common/types.cuh"

// Count elements of two or four bytes, which are loaded in aligned vectors of Width.
template <class T, int Count, int Width>
class Packed {
 public:
  // Sets the vector that starts at element `first`, to zeros unless it is `wanted`.
  __device__ __forceinline__ void load(int first, const T* from, bool wanted) {
    UNROLLED(i, Width / kPerWord) words_[first / kPerWord + i] = 0;
    replace(first, from, wanted);
  }

  // The same, but what is not wanted stays as it is.
  __device__ __forceinline__ void replace(int first, const T* from, bool wanted) {
    uint32* w = words_ + first / kPerWord;
#define LOAD(operation, condition, ...)                             \
  asm volatile("{.reg .pred wanted; setp.ne.u32 wanted, " condition \
               ", 0; @wanted ld.global.nc" operation ";}"           \
               : __VA_ARGS__                                        \
               : "l"(from), "r"(int(wanted)))
    if constexpr (sizeof(T) * Width == 2) {
      LOAD(".u16 %0, [%1]", "%2", "+r"(w[0]));
    } else if constexpr (sizeof(T) * Width == 4) {
      LOAD(".u32 %0, [%1]", "%2", "+r"(w[0]));
    } else if constexpr (sizeof(T) * Width == 8) {
      LOAD(".v2.u32 {%0,%1}, [%2]", "%3", "+r"(w[0]), "+r"(w[1]));
    } else {
      LOAD(".v4.u32 {%0,%1,%2,%3}, [%4]", "%5", "+r"(w[0]), "+r"(w[1]), "+r"(w[2]), "+r"(w[3]));
    }
#undef LOAD
  }

  // The i-th register of every Step-th element from `first` on. Which half of a word that is may
  // be left to run time.
  template <int Step>
  __device__ __forceinline__ uint32 word(int i, int first, int half = 0) const {
    if constexpr (sizeof(T) == 4) return words_[first + i * Step];
    const int low = first + 2 * i * Step, high = low + Step;
    if constexpr (kPerWord == 2 && Step == 1) return words_[low / 2];
    return __byte_perm(words_[low / kPerWord], words_[high / kPerWord],
                       0x5410 + (low % kPerWord + half) * 0x2222);
  }

 private:
  static constexpr int kPerWord = sizeof(T) == 2 && Width > 1 ? 2 : 1;

  uint32 words_[Count / kPerWord];
};
