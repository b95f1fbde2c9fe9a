// CUDA C++ for the host compiler. This comes before every kernel, and includes no standard header
// because those take longer to compile than a kernel does.
#pragma once

#include "megnb_host.h"

#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __launch_bounds__(...)
#define __restrict__  // the host would keep values in registers across a barrier
#define __restrict
#define __forceinline__ inline __attribute__((always_inline))
#define __noinline__ __attribute__((noinline))
#define __align__(bytes) __attribute__((__aligned__(bytes)))
#define __builtin_assume(condition) ((void)0)
#define NULL __null

// Blocks run one at a time, so a static variable serves. The alignment leaves a gap behind each
// array, and is how build.py tells them from other variables.
#define __shared__ static __attribute__((__used__, __aligned__(65536)))

// For a function whose own loads and stores are not checked.
#define MEGNB_UNWATCHED \
  __attribute__((no_sanitize("thread", "alignment", "integer-divide-by-zero")))

#define MEGNB_HERE megnb_host::Place place = megnb_host::Place::here()
#define assert(...) \
  ((__VA_ARGS__) ? (void)0 : megnb_host::fail_assertion(#__VA_ARGS__, {__FILE__, __LINE__}))

using ptrdiff_t = long;

// Being const spares them the checks. Each thread finds its own values whenever it runs.
extern "C" __attribute__((visibility("default"))) const uint3 threadIdx, blockIdx, blockDim,
    gridDim;
constexpr int warpSize = 32;

extern "C" {
__attribute__((aligned(65536))) inline char megnb_dynamic_shared[255 << 10];
}

[[noreturn]] __forceinline__ void __trap(MEGNB_HERE) { megnb_host::trap(place); }

template <class... Values>
__forceinline__ int printf(const char* format, Values... values) {
  return megnb_host::print(format, values...);
}

__forceinline__ void* memcpy(void* to, const void* from, size_t bytes) {
  const bool one_access = __builtin_constant_p(bytes) && bytes <= 8 && !(bytes & (bytes - 1));
  return one_access ? __builtin_memcpy(to, from, bytes) : __tsan_memcpy(to, from, bytes);
}

__forceinline__ void* memset(void* to, int value, size_t bytes) {
  return __tsan_memset(to, value, bytes);
}

__forceinline__ void* operator new(size_t, void* place) noexcept { return place; }

// For `for (int x : {1, 2})`, which NVRTC takes without a header.
namespace std {

template <class T>
class initializer_list {
 public:
  constexpr initializer_list() : first_(), count_() {}
  constexpr const T* begin() const { return first_; }
  constexpr const T* end() const { return first_ + count_; }
  constexpr size_t size() const { return count_; }

 private:
  constexpr initializer_list(const T* first, size_t count) : first_(first), count_(count) {}
  const T* first_;
  size_t count_;
};

}  // namespace std

namespace megnb_host {

template <class T>
struct Identity {
  using Type = T;
};
// A parameter that converts its argument, and takes no part in deducing T.
template <class T>
using Given = typename Identity<T>::Type;

constexpr int first_of(int first, int = 0, int = 0) { return first; }

// rewrite.py puts this where a kernel with __launch_bounds__ begins. library.py reads its size.
template <int Threads>
__forceinline__ void declare_launch_bounds() {
  static char megnb_launch_bounds[Threads];
  __asm__ volatile("" ::"r"(megnb_launch_bounds));
}

// rewrite.py puts this before each `return;`.
__forceinline__ constexpr void leave() {
  if (!__builtin_is_constant_evaluated()) note_return();
}

template <size_t... Indices, class... Parameters>
MEGNB_UNWATCHED __forceinline__ void call(void (*kernel)(Parameters...),
                                          const void* const* arguments) {
  if constexpr (sizeof...(Indices) < sizeof...(Parameters)) {
    call<Indices..., sizeof...(Indices)>(kernel, arguments);
  } else {
    kernel(*(Parameters*)arguments[Indices]...);
  }
}

}  // namespace megnb_host

#ifdef __clang__
// compiler.py puts this before each copy of a struct.
extern "C" __attribute__((used)) __forceinline__ void megnb_check_alignment(const void* address,
                                                                            size_t alignment) {
  if (size_t(address) & (alignment - 1)) megnb_host::fail_alignment(address, alignment);
}
#endif

// What library.py looks up. The linker drops all that these two do not lead to.
#define MEGNB_ENTRY(...)                                                               \
  __attribute__((visibility("default"))) const void* megnb_anchor = &megnb_parameters; \
  __attribute__((visibility("default"))) MEGNB_UNWATCHED void megnb_kernel(            \
      const void* const* megnb_arguments) {                                            \
    megnb_host::call(&__VA_ARGS__, megnb_arguments);                                   \
  }

#include "vector_types.h"
#include "device_functions.h"
#include "math_functions.h"
#include "warp_functions.h"
#include "atomic_functions.h"

#define MEGNB_UNSUPPORTED(message) _Pragma(#message)
#define asm MEGNB_UNSUPPORTED(GCC error "the cpu backend does not support inline PTX (asm)") __asm__
