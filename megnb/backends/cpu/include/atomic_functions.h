// Atomics. One thread runs at a time, so each is a checked load and store.
#pragma once

namespace megnb_host {

// An atomic is checked as a whole, so the hooks must not see its parts.
template <class T>
MEGNB_UNWATCHED T peek(const T* address) {
  __threadfence();  // or GCC would move the load to the caller
  return *address;
}

template <class T>
MEGNB_UNWATCHED void poke(T* address, T value) {
  *address = value;
}

}  // namespace megnb_host

#define MEGNB_SCOPED_ATOMIC(name, updated)                         \
  template <class T>                                               \
  __forceinline__ T name(T* address, megnb_host::Given<T> value) { \
    megnb_host::check_atomic(address, sizeof(T));                  \
    const T old = megnb_host::peek(address);                       \
    megnb_host::poke<T>(address, updated);                         \
    return old;                                                    \
  }
#define MEGNB_ATOMIC(name, updated)          \
  MEGNB_SCOPED_ATOMIC(name, updated)         \
  MEGNB_SCOPED_ATOMIC(name##_block, updated) \
  MEGNB_SCOPED_ATOMIC(name##_system, updated)

MEGNB_ATOMIC(atomicAdd, old + value)
MEGNB_ATOMIC(atomicExch, value)
// `| 0` refuses floats, as CUDA does.
MEGNB_ATOMIC(atomicSub, (old - value) | 0)
MEGNB_ATOMIC(atomicMin, min(old, value) | 0)
MEGNB_ATOMIC(atomicMax, max(old, value) | 0)
MEGNB_ATOMIC(atomicAnd, (old & value))
MEGNB_ATOMIC(atomicOr, old | value)
MEGNB_ATOMIC(atomicXor, old ^ value)
MEGNB_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
MEGNB_ATOMIC(atomicDec, old == 0 || old > value ? value : old - 1)

template <class T>
__forceinline__ T atomicCAS(T* address, megnb_host::Given<T> expected, megnb_host::Given<T> value) {
  megnb_host::check_atomic(address, sizeof(T));
  const T old = megnb_host::peek(address);
  if (!(old ^ expected)) megnb_host::poke(address, value);
  return old;
}
#define atomicCAS_block atomicCAS
#define atomicCAS_system atomicCAS
