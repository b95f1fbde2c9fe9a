"""The race detector against the definition of a race, on random programs."""

import itertools

import numpy as np

import megnb
from megnb import backends

# In each step every thread reads, writes or idles, and then the block or each warp may synchronise.
INTERPRETER = megnb.Kernel(
    """template <class T> __device__ void touch(char* at, bool writes, unsigned char mark) {
      T value;
      memset(&value, mark, sizeof value);
      if (writes) *(volatile T*)at = value; else value = *(volatile T*)at;
    }
    __global__ void run(const int (*accesses)[64][3], const int* syncs, int steps) {
      __shared__ __align__(8) char bytes[64];
      const int t = threadIdx.x;
      bytes[t] = 0;
      __syncthreads();
      for (int step = 0; step < steps; ++step) {
        const auto [size, at, mark] = accesses[step][t];
        if (size == 1) touch<char>(bytes + at, mark, mark);
        if (size == 2) touch<short>(bytes + at, mark, mark);
        if (size == 8) touch<long>(bytes + at, mark, mark);
        if (syncs[step] == 1) __syncwarp();
        if (syncs[step] == 2) __syncthreads();
      }
    }""",
    "run",
)
STEPS, WARP_SYNC, BLOCK_SYNC = 6, 1, 2


def races(accesses, syncs):
    for first, second in itertools.combinations(np.argwhere(accesses[..., 0]), 2):
        (size, at, writes), (other_size, other_at, other_writes) = (
            accesses[*first],
            accesses[*second],
        )
        needed = WARP_SYNC if first[1] // 32 == second[1] // 32 else BLOCK_SYNC
        ordered = first[1] == second[1] or (syncs[first[0] : second[0]] >= needed).any()
        if (writes or other_writes) and -size < at - other_at < other_size and not ordered:
            return True
    return False


def test_exactly_the_programs_with_a_race_are_reported():
    rng, racy = np.random.default_rng(0), 0
    for _ in range(2000):
        accesses = np.zeros((STEPS, 64, 3), np.int32)
        syncs = rng.choice(np.int32([0, WARP_SYNC, WARP_SYNC, BLOCK_SYNC]), STEPS)
        for mark in range(1, 7):
            size, thread = rng.choice([1, 2, 8]), rng.choice([0, 1, 31, 32, 63])
            access = size, rng.integers(8 // size) * size, mark * (rng.random() < 0.3)
            accesses[rng.integers(STEPS), thread] = access
        try:
            with backends.use("cpu"):
                INTERPRETER(2, 64, (accesses, syncs, STEPS))
            cause = None
        except megnb.KernelFault as fault:
            cause = fault.cause
        assert cause == ("shared-race" if races(accesses, syncs) else None), (accesses, syncs)
        racy += bool(cause)
    assert 500 < racy < 1500
