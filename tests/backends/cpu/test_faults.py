"""Each kind of fault is named, and its nearest correct neighbour raises nothing."""

import os
import signal
import threading

import numpy as np
import pytest

import megnb
from megnb import backends
from megnb.backends.card import LaunchError

N = 64


@pytest.fixture(autouse=True)
def on_the_host(monkeypatch):
    monkeypatch.setenv("MEGNB_LOOP_SECONDS", "0.3")
    with backends.use("cpu"):
        yield


def launch(body, *, blocks=1, threads=N, shared_mem=0, n=N, x=None):
    source = f"""{COPY_ASYNC} __global__ void probe(const float* x, float* y, int n) {{
        const int t = threadIdx.x;
        {body}
    }}"""
    x = np.arange(N, dtype=np.float32) if x is None else x
    y = np.zeros(N, np.float32)
    megnb.Kernel(source, "probe", COPIES)(blocks, threads, (x, y, n), shared_mem=shared_mem)
    return y


TILE = "__shared__ float tile[64];"
FILLED = TILE + "tile[t] = x[t]; __syncthreads();"
COPY = TILE + "copy_async<4>(tile + t, x + t); COMMIT;"
READ_BACK = "__syncthreads(); y[t] = tile[t ^ 1];"
COPIES = {
    "COMMIT": 'asm volatile("cp.async.commit_group;" ::: "memory")',
    "WAIT": 'asm volatile("cp.async.wait_group 0;" ::: "memory")',
    "WAIT_FOR_EARLIER": 'asm volatile("cp.async.wait_group 1;" ::: "memory")',
}
COPY_ASYNC = (
    "template <int Bytes> __device__ void copy_async(void* to, const void* from) {"
    'asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::'
    '"r"(unsigned(__cvta_generic_to_shared(to))), "l"(from), "n"(Bytes) : "memory"); }'
)

# name: (cause, what the message says, the kernel's body)
FAULTS = {
    "read past the end": (
        "out-of-bounds",
        r"thread \(63, 0, 0\): it reads 4 bytes at offset 256 of `x`, which has 256 bytes",
        "y[t] = x[t + 1];",
    ),
    "write before the start": ("out-of-bounds", "writes .* offset -4 of `y`", "y[t - 1] = 1;"),
    "vector across the end": (
        "out-of-bounds",
        "offset 256 of `y`",
        "((float4*)y)[t] = ((const float4*)x)[0];",
    ),
    "memcpy past the end": ("out-of-bounds", "offset 256 of `x`", "memcpy(y, x, 4 * n + 4);"),
    "atomic past the end": ("out-of-bounds", "offset 256 of `y`", "atomicAdd(y + n, 1);"),
    "null pointer": ("out-of-bounds", "address 0x0", "y[t] = *(float*)size_t(n - 64);"),
    "shared array into its neighbour": (
        "out-of-bounds",
        "offset 256 of shared `tile`",
        "__shared__ float before[64], tile[64], after[64]; before[t] = after[t] = tile[t + 1] = n;"
        "__syncthreads(); y[t] = before[t ^ 1] + tile[t ^ 1] + after[t ^ 1];",
    ),
    "before a shared array": ("out-of-bounds", "-4 of shared `tile`", FILLED + "y[t] = tile[t-1];"),
    "dynamic shared memory not asked for": (
        "out-of-bounds",
        "dynamic shared memory .* which has 0 bytes",
        "extern __shared__ float tile[]; tile[t] = 1;",
    ),
    "write to an input": ("read-only", "`x`, which is read-only", "((float*)x)[t] = 0;"),
    "uninitialised shared memory": (
        "uninitialised-shared",
        "offset 252 of shared `tile`",
        TILE + "if (t < 63) tile[t] = 1; __syncthreads(); y[t] = tile[t];",
    ),
    "shared memory of the last block": (
        "uninitialised-shared",
        r"block \(1, 0, 0\)",
        TILE + "if (blockIdx.x == 0) tile[t] = 1; __syncthreads(); if (blockIdx.x) y[t] = tile[t];",
    ),
    "atomic on uninitialised memory": (
        "uninitialised-shared",
        "`tile`",
        TILE + "atomicAdd(tile, 1); __syncthreads(); if (!blockIdx.x) y[t] = tile[0];",
    ),
    "read after write": (
        "shared-race",
        r"it reads .* which thread \(\d+, 0, 0\) wrote at probe.cu:3 with no __syncthreads",
        TILE + "tile[t] = x[t]; __syncwarp(); y[t] = tile[t % 32];",
    ),
    "write after read": (
        "shared-race",
        " read at probe.cu:3 with no",
        FILLED + "y[t] = tile[63]; if (t == 63) tile[t] = 0;",
    ),
    "write after own and another's read": (
        "shared-race",
        " read at probe.cu:3 with no __syncwarp",
        FILLED + "float v = __shfl_sync(~0u, tile[t & 32], 0); if (t == 0) tile[0] = v + 1;",
    ),
    "different values to one place": ("shared-race", "wrote", TILE + "tile[0] = t;" + READ_BACK),
    "within a warp": ("shared-race", "__syncwarp", TILE + "tile[t] = x[t]; y[t] = tile[t & 32];"),
    "lane left out of __syncwarp": (
        "shared-race",
        r"thread \(0, 0, 0\) wrote at probe.cu:3 with no __syncwarp",
        TILE + "tile[t] = x[t]; __syncwarp(t & 16 ? 0xffff0000 : 0xffff); y[t] = tile[t & 32];",
    ),
    "read among atomics": ("shared-race", "`tile`", FILLED + "atomicAdd(tile, 1); y[t] = tile[0];"),
    "copy not waited for": (
        "shared-race",
        "asynchronous",
        COPY + "__syncthreads(); y[t] = tile[t];",
    ),
    "wait that leaves the copy pending": (
        "shared-race",
        "asynchronous",
        COPY + "WAIT_FOR_EARLIER; y[t] = tile[t];",
    ),
    "barrier in a branch": (
        "barrier-divergence",
        r"probe.cu:3, but thread \(16, 0, 0\) went past",
        "if (t < 16) __syncthreads(); y[t] = 1;",
    ),
    "two barriers": (
        "barrier-divergence",
        "probe.cu:3, but .* probe.cu:4",
        "if (t < 32) __syncthreads();\n else __syncthreads();",
    ),
    "shuffle in a branch": (
        "warp-divergence",
        "mask 0xffffffff",
        "float v = x[t]; if (t < 16) v = __shfl_sync(~0u, v, 0); y[t] = v;",
    ),
    "shuffle against a barrier": (
        "warp-divergence",
        "waits in __syncthreads",
        "if (t < 16) y[t] = __shfl_sync(~0u, x[t], 0); __syncthreads();",
    ),
    "mask without its lane": ("warp-divergence", "own lane", "y[t] = __ballot_sync(1, t);"),
    "misaligned float4": (
        "misaligned",
        "needs a multiple of 16 bytes, but offset 8 of `x`",
        "float4 v = *(const float4*)(x + 2); y[t] = v.x + v.y + v.z + v.w;",
    ),
    "misaligned shared float2": (
        "misaligned",
        "offset 4 of shared `tile`",
        TILE + "*(float2*)(tile + 1) = make_float2(1, 2);" + READ_BACK,
    ),
    "misaligned copy": ("misaligned", "offset 4 of `x`", TILE + "copy_async<8>(tile, x + 1);"),
    "loop without memory": (
        "endless-loop",
        "0.3 s",
        'for (unsigned i = 0; i != n + 1; i += 2) asm volatile("");',
    ),
    "loop over memory": (
        "endless-loop",
        "0.3 s",
        "for (int i = 0; n; ++i) atomicAdd(y + (i & 63), 1);",
    ),
    "loop with a barrier": ("endless-loop", "0.3 s", "while (n) __syncthreads();"),
    "division by zero": ("division", r"\(5, 0, 0\).* probe.cu:3", "y[t] = n % (t - 5);"),
    "stack overflow": (
        "stack-overflow",
        "512 KiB",
        "volatile float big[1 << 18]; big[t] = 1; y[t] = big[n];",
    ),
    "plain sum from two blocks": (
        "global-race",
        r"block \(1, 0, 0\).* of block \(0, 0, 0\) wrote at probe.cu:3",
        "y[t] += x[t];",
    ),
    "neighbour's result without a barrier": (
        "global-race",
        "no __syncthreads",
        "y[t] = t; __syncwarp(); if (t == 32) y[t] += y[0];",
    ),
    "clearing among atomics": (
        "global-race",
        "`y`",
        "if (t + blockIdx.x == 0) *y = 0; __syncthreads(); atomicAdd(y, 1);",
    ),
    "atomics of block scope": ("global-race", "two blocks", "atomicAdd_block(y, 1);"),
    "volatile sum from two blocks": (
        "global-race",
        "only `volatile`",
        "((volatile float*)y)[t] += x[t];",
    ),
    "volatile count from one warp": (
        "global-race",
        "only `volatile`",
        "if (t < 32 && !blockIdx.x) *(volatile float*)y += 1;",
    ),
    "local array past its end": (
        "out-of-bounds",
        "offset 32 of a local array, which has 32 bytes",
        "float a[8] = {}, b[8] = {}; a[t] = 1; b[t % 8] = 2; y[t] = a[n % 8] + b[n % 8];",
    ),
    "unset local array in a result": (
        "uninitialised",
        "offset 4 of `y` depends on .* offset 4 of a local array",
        "float a[8]; a[n % 8] = 1; if (!blockIdx.x) y[t] = a[t % 8];",
    ),
    "unset variable in a branch": (
        "uninitialised",
        r"thread \(8, 0, 0\): a branch depends on a variable that nothing has set",
        'float v; if (t < 9) v = x[t]; if (__shfl_xor_sync(~0u, v, 1) > 3) printf("!");',
    ),
    "unset address": (
        "uninitialised-shared",
        "an address depends on",
        TILE + "if (t) tile[t] = 0; __syncthreads(); y[t] = x[int(tile[t])];",
    ),
    "shuffle from a lane outside the mask": (
        "uninitialised",
        "took from lane 16",
        "if (t < 16 && !blockIdx.x) y[t] = __shfl_down_sync(0xffff, x[t], 1);",
    ),
    "recursion without end": (
        "stack-overflow",
        "local memory",
        "struct A { static __device__ __noinline__ float f(const float* x, int i) {"
        "return i ? f(x, i + 1) / x[i % 64] : 0; } }; y[t] = A::f(x, n);",
    ),
    "trap": ("trap", r"\(7, 0, 0\)", "if (t == 7) __trap();"),
    "assert": ("assert", "`t < 9` is false", "assert(t < 9);"),
}


@pytest.mark.parametrize(("cause", "message", "body"), FAULTS.values(), ids=FAULTS)
def test_a_fault_is_named_and_the_next_launch_works(cause, message, body):
    with pytest.raises(megnb.KernelFault, match=message) as raised:
        launch(body, blocks=2)
    assert raised.value.cause == cause
    assert " in probe, block (" in str(raised.value)
    reverse = COPY + "WAIT; __syncthreads(); y[t] = tile[63 - t];"
    np.testing.assert_array_equal(launch(reverse), np.arange(N)[::-1])


@pytest.mark.parametrize(
    "access",
    [
        "y[t] = __ldg(x + t + 1);",
        "atomicAdd(y + n, 1);",
        "tile[0] = t; __syncthreads(); y[t] = tile[t];",
    ],
)
def test_a_bad_access_is_traced_to_its_line(access):
    with pytest.raises(megnb.KernelFault, match=r"\(at probe.cu:4\)$"):
        launch(f"{TILE} y[t] = x[t];\n{access}\ny[t] += x[0];")


T = np.arange(N)
SOUND = {
    "return before a barrier": (
        TILE + "if (t >= 40) return; tile[t] = t; __syncthreads(); y[t] = tile[39 - t];",
        np.where(T < 40, 39 - T, 0),
    ),
    "return before a shuffle": (
        "if (t % 32 > 9) return; y[t] = __shfl_sync(~0u, t, 1);",
        np.where(T % 32 > 9, 0, T // 32 * 32 + 1),
    ),
    "__syncwarp of half a warp": (
        TILE + "tile[t] = t; __syncwarp(t & 16 ? 0xffff0000 : 0xffff); y[t] = tile[t ^ 1];",
        T ^ 1,
    ),
    "vote in a branch": ("if (t < 3) y[t] = __ballot_sync(~0u, 1);", (T < 3) * 7),
    "neighbouring bytes": (
        "__shared__ char b[64]; b[t] = t; __syncthreads(); y[t] = b[t ^ 1];",
        T ^ 1,
    ),
    "neighbouring stores that the host could merge": (
        "__shared__ float rows[64][8]; for (int j = 0; j < 8; ++j) rows[t][j] = t + j;"
        "__syncthreads(); y[t] = rows[t ^ 1][t % 8];",
        (T ^ 1) + T % 8,
    ),
    "one value from all threads": (TILE + "tile[0] = n; __syncthreads(); y[t] = tile[0];", N),
    "read only where it was written": (
        "__shared__ float s; if (t == 0) s = 1;"
        "for (int i = 0; i < n; ++i) if (t + i == 0) y[i] = s;",
        T == 0,
    ),
    "waiting for a later thread": (
        "volatile float* flag = y; if (t == 63) flag[1] = 5; if (t == 0) while (!flag[1]) {}",
        (T == 1) * 5,
    ),
    "unset values that are copied and dropped": (
        TILE + "if (t < 40) tile[t] = t; __syncthreads(); float v = tile[t]; __syncthreads();"
        "tile[63 - t] = 2 * v; __syncthreads(); v = tile[63 - t]; y[t] = t < n - 24 ? v : 0;",
        np.where(T < 40, 2 * T, 0),
    ),
    "the set half of a word": (
        "__shared__ __align__(4) short s[128]; s[2 * t] = t; __syncthreads();"
        "y[t] = ((unsigned*)s)[t ^ 1] << (n / 4) >> 16;",
        T ^ 1,
    ),
    "a shuffle from outside the mask that is dropped": (
        "if (t < 16) { int v = __shfl_down_sync(0xffff, t, 1); y[t] = t < 15 ? v : 0; }",
        np.where(T < 15, T + 1, 0),
    ),
    "volatile sums under a ticket lock": (
        "volatile float* v = y; const float ticket = atomicAdd(y, 1); while (v[1] != ticket) {}"
        "v[2] += t; __threadfence(); v[1] += 1;",
        np.r_[N, N, T.sum(), np.zeros(N - 3)],
    ),
    "a lock in shared memory": (
        "__shared__ int lock, sum; if (!t) lock = sum = 0; __syncthreads();"
        "while (atomicCAS(&lock, 0, 1)) {} __threadfence_block(); sum += t; __threadfence_block();"
        "atomicExch(&lock, 0); __syncthreads(); y[t] = sum;",
        T.sum(),
    ),
    "a flag in shared memory": (
        TILE + "__shared__ volatile int flag; if (!t) flag = 0; __syncthreads();"
        "if (t == 63) { tile[n % 7] = 5; __threadfence_block(); flag = 1; }"
        "if (!t) { while (!flag) {} __threadfence_block(); y[0] = tile[1]; }",
        (T == 0) * 5,
    ),
    "a first guess for atomicCAS": (
        "int *p = (int*)y, old = *p, seen; do { seen = old;"
        "old = atomicCAS(p, seen, __float_as_int(__int_as_float(seen) + 1)); }"
        "while (old != seen);",
        (T == 0) * 64,
    ),
    "shuffles that meet from two branches": (
        "if (t & 1) y[t] = __shfl_xor_sync(~0u, 2 * t, 1);"
        "else y[t] = 1 + __shfl_xor_sync(~0u, t, 1);",
        np.where(T & 1, T ^ 1, 2 * (T ^ 1) + 1),
    ),
    "more accesses than are remembered": (
        TILE + "if (t > 1) return; tile[t] = 0; tile[t + 2] = 1;"
        "for (int i = 0; i < 6000000; ++i) {"
        "  __syncthreads(); float v = tile[t ^ 1] + tile[3 - t]; __syncthreads(); tile[t] = v; }"
        "y[t] = tile[t];",
        (T < 2) * 6000000,
    ),
}


@pytest.mark.parametrize(("body", "expected"), SOUND.values(), ids=SOUND)
def test_correct_code_raises_no_alarm(body, expected, monkeypatch):
    monkeypatch.delenv("MEGNB_LOOP_SECONDS")
    np.testing.assert_array_equal(launch(body), expected)


# The compiler makes branches of each, which only choose between values.
CHOICES = {
    "logf(v + 1) + erff(v - 200)": np.log(T + 1) - 1,
    "sinf(v) + cosf(v)": np.sin(T) + np.cos(T),
    "pow(v, 1.5)": T**1.5,
    "(long long)v / (n - 61)": T // 3,
    "[&] { int c[4] = {}; if (v > 9) ++c[t % 4]; return c[t % n % 4]; }()": T > 9,
}


@pytest.mark.parametrize(("value", "expected"), CHOICES.items(), ids=CHOICES)
def test_padding_may_choose_between_values_that_are_dropped(value, expected):
    body = TILE + (
        "if (t < 40) tile[t] = x[t]; __syncthreads(); const float v = tile[t]; __syncthreads();"
        f"tile[t ^ 1] = {value}; __syncthreads(); if (t < n - 24) y[t] = tile[t ^ 1];"
    )
    np.testing.assert_allclose(launch(body), expected * (T < 40), rtol=1e-6, atol=1e-6)
    with pytest.raises(megnb.KernelFault, match="leaves at offset 160 of `y`"):
        launch(body, n=N + 1)


@pytest.mark.parametrize(("start", "stride"), [(0, 20), (4, 16)])
def test_wmma_needs_aligned_rows_in_shared_memory(start, stride):
    source = """#include <mma.h>
    using namespace nvcuda::wmma;
    __global__ void k(half* y, int start, int stride) {
      __shared__ __align__(32) half tile[512];
      for (int i = threadIdx.x; i < 512; i += 32) tile[i] = i;
      __syncthreads();
      fragment<matrix_a, 16, 16, 16, half, row_major> a;
      load_matrix_sync(a, tile + start, stride);
      y[threadIdx.x] = a.x[0];
    }"""
    kernel, y = megnb.Kernel(source, "k"), np.zeros(32, np.float16)
    kernel(1, 32, (y, 16, 24))
    np.testing.assert_array_equal(y, 16 + T[:32] // 4 * 24 + T[:32] % 4 * 2)
    with pytest.raises(megnb.KernelFault, match=r"misaligned .* multiple of 16 .*k.cu:8"):
        kernel(1, 32, (y, start, stride))


def test_a_debug_build_runs_and_its_faults_name_the_callers_line():
    source = """#include <cuda_fp16.h>
    __global__ void k(float* y, int n) {
      y[threadIdx.x] = __float2half(6 * threadIdx.x) / __float2half(3);
      __syncthreads();
      atomicAdd(y + n, 1);
    }"""
    kernel, y = megnb.Kernel(source, "k", options=["-G"]), np.zeros(N, np.float32)
    kernel(1, N, (y, 0))
    np.testing.assert_array_equal(y, 2 * T + N * (T == 0))
    with pytest.raises(megnb.KernelFault, match=r"out of bounds .*\(at k.cu:5\)"):
        kernel(1, N, (y, N))


def test_a_slow_thread_that_reaches_new_memory_is_no_endless_loop():
    body = """for (int i = 0; i < n; ++i) {
        float v = x[i];
        for (int j = 0; j < 20000; ++j) v = sqrtf(v * v);
        y[0] += v;
    }"""
    assert launch(body, threads=1, n=400, x=np.ones(400, np.float32))[0] == 400


def test_ctrl_c_stops_a_long_launch(monkeypatch):
    monkeypatch.setenv("MEGNB_LOOP_SECONDS", "60")
    body = "while (n) __syncthreads();"
    launch(body, n=0)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            launch(body)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert not launch(body, n=0).any()


def test_an_enormous_grid_is_refused_within_seconds():
    with pytest.raises(LaunchError, match="minutes to emulate"):
        launch("if (n < 0) y[t] = 1;", blocks=(2**31 - 1, 65535, 65535))


def test_printing_drops_nothing(capsys):
    launch('for (int i = 0; i < 400; ++i) printf("%60d|\\n", 400 * t + i);')
    assert sorted(int(x[:-1]) for x in capsys.readouterr().out.split()) == [*range(400 * N)]


def test_printf_formats_as_c_does(capsys):
    launch(
        'printf("%5.2f %-4s|%4s %lld %03x %c %% %*d", x[3], "ab", "c", -1ll << 40, n, 65, 3, 7);',
        threads=1,
    )
    assert capsys.readouterr().out == f" 3.00 ab  |   c {-(2**40)} 040 A %   7"


# Each loads what another thread overwrites, and uses it if `n` is 1.
SPECULATIVE = {
    "prefetch in a loop": FILLED
    + """float next = 0, sum = 0;
    _Pragma("unroll 1")
    for (int i = 0; i <= n; ++i) { sum += next; next = tile[(t + 32 + i) % 64]; }
    if (x[t] >= 0) tile[t] = 100;
    y[t] = sum;""",
    "prefetch of what nothing has set": TILE
    + """float next = 0, sum = 0;
    _Pragma("unroll 1") for (int i = 0; i <= n; ++i) { sum += next; next = tile[t ^ (32 + i)]; }
    if (x[t] >= 0) tile[t] = 100;
    y[t] = sum;""",
    "written first": TILE
    + """tile[t] = t;
    float v;
    asm volatile("ld.shared.f32 %0, [%1];" : "=f"(v) : "l"(__cvta_generic_to_shared(tile)));
    if (t == 0 || (n && t == 40)) atomicAdd(y, v);""",
    "read first": """float v;
    asm volatile("ld.global.f32 %0, [%1];" : "=f"(v) : "l"(y + (t == 0 ? 63 : t)));
    if (t || n) y[t] = v + 1;""",
}


@pytest.mark.parametrize("body", SPECULATIVE.values(), ids=SPECULATIVE)
def test_a_load_races_only_if_its_value_is_used(body):
    launch(body, n=0)
    with pytest.raises(megnb.KernelFault, match="race"):
        launch(body, n=1)
