"""CUDA's built-ins against NumPy. These run on the host and, where there is one, on the GPU."""

import ml_dtypes
import numpy as np
import pytest

import megnb
from megnb import backends

T = np.arange(64)
LANE, WARP = T % 32, T // 32 * 32


@pytest.fixture(autouse=True, params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def each_backend(request):
    with backends.use(request.param):
        yield


def check(table, result_type, dtype, inputs=(), preamble="", block=64):
    """Evaluate each expression of `table` in every thread. `inputs` are called a, b and c."""
    c_type, *arrays = inputs or ["int"]
    count = len(arrays[0]) if arrays else 64
    names = "abc"[: len(arrays)]
    pointers = "".join(f", {c_type}* {x}s" for x in names)
    source = f"""{preamble}
    extern "C" __global__ void k({result_type}* out {pointers}) {{
      const int t = blockIdx.x * 64 + threadIdx.x + blockDim.x * threadIdx.y;
      {"".join(f"const {c_type} {x} = {x}s[t];" for x in names)}
    """
    source += "".join(f"out[{i * count} + t] = {code};\n" for i, code in enumerate(table)) + "}"
    out = np.zeros((len(table), count), dtype)
    megnb.Kernel(source, "k")(count // 64, block, (out, *arrays))
    with np.errstate(invalid="ignore"):
        wrong = {}
        for (code, expected), got in zip(table.items(), out, strict=True):
            expected = np.broadcast_to(np.asarray(expected).astype(dtype), got.shape)
            differs = (got != expected) & ((got == got) | (expected == expected))
            if len(at := np.flatnonzero(differs)):
                wrong[code] = f"thread {at[0]} got {got[at[0]]}, not {expected[at[0]]}"
    assert not wrong, wrong


def test_warp_and_block_operations():
    table = {
        "__shfl_sync(~0u, t, 35)": WARP + 3,
        "__shfl_sync(~0u, t, t + 1, 8)": T // 8 * 8 + (T + 1) % 8,
        "__shfl_up_sync(~0u, t, 3)": np.where(LANE >= 3, T - 3, T),
        "__shfl_up_sync(~0u, t, 3, 16)": np.where(T % 16 >= 3, T - 3, T),
        "__shfl_down_sync(~0u, t + 0.5, 5, 8) * 2": np.where(T % 8 < 3, T + 5, T) * 2 + 1,
        "__shfl_xor_sync(~0u, t * 1ll << 40, 17)": (T ^ 17) << 40,
        "__shfl_xor_sync(~0u, t, 8, 8)": np.where(T & 8, T ^ 8, T),
        "t & 1 ? __shfl_sync(0xaaaaaaaa, t, 1) : __shfl_sync(0x55555555, t, 2)": WARP + 2 - T % 2,
        "__ballot_sync(~0u, t % 4 == 1)": 0x22222222,
        "t % 32 < 8 ? __ballot_sync(0xff, t != 1) : 0": np.where(LANE < 8, 0xFF - 2 * (T < 32), 0),
        "__any_sync(~0u, t == 40)": T >= 32,
        "__all_sync(~0u, t != 40)": T < 32,
        "__match_any_sync(~0u, t / 4)": 0xF << (LANE // 4 * 4),
        "__syncthreads_count(t % 3 == 0)": 22,
        "__syncthreads_or(t == 63) != 0": 1,
        "__syncthreads_and(t != 63)": 0,
        "__activemask()": 0xFFFFFFFF,
    }
    check(table, "long long", np.int64, block=(16, 4))


def test_integer_intrinsics():
    a, b = np.random.default_rng(0).integers(0, 2**32, (2, 64), dtype=np.uint64)
    a[0] = 0
    both, words = b << 32 | a, a.tolist()

    def distances(part):
        x, y = (v.astype(np.uint32).view(part).reshape(64, -1).astype(int) for v in (a, b))
        return abs(x - y)

    table = {
        "__popc(a)": [x.bit_count() for x in words],
        "__clz(a)": [32 - x.bit_length() for x in words],
        "__ffs(a)": [(x & -x).bit_length() for x in words],
        "__brev(a)": [int(f"{x:032b}"[::-1], 2) for x in words],
        "__umulhi(a, b)": a * b >> 32,
        "__umul64hi(a * 1ull << 32, b)": a * b >> 32,
        "__byte_perm(a, b, 0x5432)": both >> 16,
        "__byte_perm(a, b, 0x0123)": a.astype(np.uint32).byteswap(),
        "__funnelshift_r(a, b, t)": both >> LANE.astype(np.uint64),
        "__funnelshift_l(a, b, t)": both << LANE.astype(np.uint64) >> 32,
        "__funnelshift_rc(a, b, t)": both >> np.minimum(T, 32).astype(np.uint64),
        "min(a, b)": np.minimum(a, b),
        "__vabsdiffu4(a, b)": distances("u1").astype("u1").view("u4").ravel(),
        "__vsadu4(a, b)": distances("u1").sum(1),
        "__vsadu2(a, b)": distances("u2").sum(1),
        "__ldg(as + t)": a,
        "alignof(float4) * 100 + alignof(short4) * 10 + alignof(int3)": 1684,
    }
    check(table, "unsigned", np.uint32, ("unsigned", a.astype(np.uint32), b.astype(np.uint32)))


def test_variables_and_registers_of_each_kind():
    preamble = """__constant__ int table[2];
    __device__ int __slots[64];
    __device__ __noinline__ int space(const int* p) { return __isGlobal(p) + 2 * __isConstant(p); }
    __device__ int difference(const int* p) {
      int d;
      asm("{.reg .v2 .s32 v; ld.v2.s32 v, [%1]; sub.s32 %0, v.y, v.x;}" : "=r"(d) : "l"(p));
      return d;
    }"""
    table = {
        "space(t & 1 ? table + 1 : as)": 1 + T % 2,
        "(atomicExch(__slots + t, t), __slots[t])": T,
        "difference(as + t / 2 * 2)": 2 * (T | 1) - 1,
    }
    check(table, "int", np.int32, ("int", np.int32(T * T)), preamble)


def test_float_maths_that_is_exact():
    a, b = np.random.default_rng(0).standard_normal((2, 64), np.float32) * 9
    a[:8] = 0.5, 1.5, 2.5, -2.5, np.nan, np.inf, -3e9, 1e-40
    wide = a.astype(np.float64)
    with np.errstate(invalid="ignore"):
        table = {
            "fmaf(a, b, -__fmul_rn(a, b))": (wide * b - a * b).astype(np.float32),
            "__fdiv_rn(a, b)": a / b,
            "sqrtf(a)": np.sqrt(a),
            "rintf(a)": np.rint(a),
            "roundf(a)": np.trunc(wide + np.copysign(0.5, a)),
            "floor(a)": np.floor(a),
            "fmaxf(a, b)": np.fmax(a, b),
            "min(a, b)": np.fmin(a, b),
            "__saturatef(a)": np.nan_to_num(a).clip(0, 1),
            "__float2int_rn(a)": np.nan_to_num(np.rint(wide)).clip(-(2**31), 2**31 - 1),
            "__float2uint_rz(a)": np.nan_to_num(np.trunc(wide)).clip(0, 2**32 - 1),
            "fabs(exp(b / 9) - __expf(b / 9)) < 1e-4 && fabs(pow(b, 2) - b * b) < 1e-3": 1,
        }
    check(table, "double", np.float64, ("float", a, b))


HALVES = {
    "half": (np.float16, "__half", "#include <cuda_fp16.h>"),
    "bfloat16": (ml_dtypes.bfloat16, "__nv_bfloat16", "#include <cuda_bf16.h>"),
}


@pytest.mark.parametrize("name", HALVES)
def test_half_types_round_as_numpy_does_for_every_value(name):
    dtype, c_type, include = HALVES[name]
    a = np.arange(2**16, dtype=np.uint16).view(dtype)
    b = np.random.default_rng(0).permutation(a)
    with np.errstate(all="ignore"):
        x, y = a.astype(np.float32), b.astype(np.float32)
        table = {
            "a + b": x + y,
            "__hmul(a, b)": x * y,
            "__hneg(a)": -x,
            "__hmax(a, b)": np.fmax(x, y),
            "a < b ? a : b": np.where(x < y, x, y),
            f"__float2{name}(__{name}2float(a) * 1.2345f)": x * np.float32(1.2345),
            f"__int2{name}_rn(t)": np.arange(2**16, dtype=np.float32),
            f"__hfma(a, __float2{name}(1), b)": x + y,
            f"__high2{name}(__hsub2(__halves2{name}2(b, a), __{name}2{name}2(b)))": x - y,
            "__shfl_xor_sync(~0u, a, 1)": x.reshape(-1, 2)[:, ::-1].ravel(),
        }
        check(table, c_type, dtype, (c_type, a, b), include)


def test_atomics_lose_no_update():
    source = """#include <cuda_fp16.h>
    __device__ unsigned tickets;
    extern "C" __global__ void k(int* counts, float* sum, __half* halves) {
      __shared__ int bins[4];
      const int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
      if (t < 4) bins[t] = 0;
      __syncthreads();
      atomicAdd(&bins[i % 4], 1);
      __syncthreads();
      if (t < 4) atomicAdd(counts + t, bins[t]);
      atomicMax(counts + 4, i);
      atomicMin(counts + 5, -i);
      atomicOr(counts + 6, 1 << i % 7);
      for (int seen = 0, old; (old = atomicCAS(counts + 7, seen, seen + 2)) != seen;) seen = old;
      atomicMax(counts + 8, atomicInc(&tickets, 99));
      atomicAdd(sum, 0.5f);
      atomicAdd(halves + i % 2, __float2half(1));
    }"""
    counts, total, halves = np.zeros(9, np.int32), np.zeros(1, np.float32), np.zeros(2, np.float16)
    megnb.Kernel(source, "k")(3, 100, (counts, total, halves))
    assert counts.tolist() == [75, 75, 75, 75, 299, -299, 127, 600, 99]
    assert total == 150
    assert halves.tolist() == [150, 150]


def test_three_dimensional_launches_reach_every_thread():
    source = """__constant__ int weights[3] = {1, 10, 100};
    __global__ void k(int* out) {
      const dim3 b = blockIdx, t = threadIdx;
      const int block = (b.z * gridDim.y + b.y) * gridDim.x + b.x;
      const int sizes[3] = {int(t.x), int(t.y), int(t.z)};
      int& mine = out[((block * blockDim.z + t.z) * blockDim.y + t.y) * blockDim.x + t.x];
      for (int axis = 0; axis < 3; ++axis) mine += sizes[axis] * weights[axis];
    }"""
    out = np.zeros((24, 3, 5, 7), np.int32)
    megnb.Kernel(source, "k")((2, 3, 4), (7, 5, 3), (out,))
    _, z, y, x = np.indices(out.shape)
    np.testing.assert_array_equal(out, x + 10 * y + 100 * z)
