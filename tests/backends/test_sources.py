"""Kernels as people write them: with NVIDIA's libraries, in whole files, and as PTX."""

import pickle

import ml_dtypes
import numpy as np
import pytest

import megnb
from megnb.backends import nvrtc
from megnb.backends.base import CompileError, Program
from megnb.backends.tensor_map import TensorMap

T = np.arange(128)


def evaluate(source, **keywords):
    y = np.zeros(128, np.float32)
    megnb.Kernel(source, "k", **keywords)(1, 128, (T.astype(np.float32), y))
    return y


LIBRARIES = {
    "cooperative groups": (
        """#include <cooperative_groups.h>
        #include <cooperative_groups/reduce.h>
        #include <cooperative_groups/scan.h>
        namespace cg = cooperative_groups;
        __global__ void k(const float* x, float* y) {
          const auto block = cg::this_thread_block();
          const int t = block.thread_rank();
          float v = cg::reduce(cg::tiled_partition<8>(block), x[t], cg::greater<float>());
          v += cg::reduce(cg::tiled_partition<64>(block), x[t], cg::plus<float>());
          if (t % 3 == 0) v += cg::inclusive_scan(cg::coalesced_threads(), 1);
          y[t] = v;
        }""",
        (T | 7) + np.where(T < 64, 2016, 6112) + (T % 3 == 0) * (T // 3 - (T // 32 * 32 - 1) // 3),
    ),
    "one collective after another in a tile of two warps": (
        """#include <cooperative_groups.h>
        #include <cooperative_groups/reduce.h>
        #include <cooperative_groups/scan.h>
        namespace cg = cooperative_groups;
        __global__ void k(const float* x, float* y) {
          __shared__ cg::block_tile_memory<128> scratch;
          const auto tile = cg::tiled_partition<64>(cg::this_thread_block(scratch));
          const float v = x[threadIdx.x], sum = cg::reduce(tile, v, cg::plus<float>());
          const float most = cg::reduce(tile, v, cg::greater<float>());
          y[threadIdx.x] = sum + most + cg::inclusive_scan(tile, v);
        }""",
        np.where(T < 64, 2016, 6112) + (T | 63) + T.reshape(2, 64).cumsum(1).ravel(),
    ),
    "CUB": (
        """#include <cub/block/block_radix_sort.cuh>
        #include <cub/block/block_scan.cuh>
        __global__ void k(const float* x, float* y) {
          float keys[1] = {x[threadIdx.x * 5 % 128]};
          cub::BlockRadixSort<float, 128, 1>().Sort(keys);
          cub::BlockScan<float, 128>().InclusiveSum(keys[0], y[threadIdx.x]);
        }""",
        T.cumsum(),
    ),
    "libcu++": (
        """#include <cuda/atomic>
        #include <cuda/barrier>
        #include <cuda_pipeline.h>
        __global__ void k(const float* x, float* y) {
          __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
          __shared__ float first[128], second[128];
          const int t = threadIdx.x;
          if (t == 0) init(&barrier, 128);
          __pipeline_memcpy_async(first + t, x + t, 4), __pipeline_commit();
          __pipeline_wait_prior(0);
          __syncthreads();
          cuda::memcpy_async(second + t, x + t, 4, barrier);
          barrier.arrive_and_wait();
          cuda::atomic_ref<float>(y[t / 2]).fetch_add(first[127 - t] + 2 * second[t ^ 64]);
        }""",
        np.bincount(T // 2, 127 - T + 2 * (T ^ 64), 128),
    ),
    "fp8": (
        """#include <cuda_fp8.h>
        __global__ void k(const float* x, float* y) {
          y[threadIdx.x] = float(__nv_fp8_e4m3(x[threadIdx.x]));
        }""",
        T.astype(ml_dtypes.float8_e4m3fn).astype(float),
    ),
    "calls": (
        """__device__ __noinline__ int fibonacci(int n) {
          return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
        }
        struct Shape { virtual __device__ float area(float) const = 0; };
        struct Square : Shape { __device__ float area(float x) const { return x * x; } };
        struct Line : Shape { __device__ float area(float) const { return 0; } };
        __global__ void k(const float* x, float* y) {
          const Square square; const Line line;
          const Shape* shapes[] = {&square, &line};
          const int t = threadIdx.x;
          y[t] = shapes[t % 2]->area(x[t]) + fibonacci(t % 8);
        }""",
        T * T * (1 - T % 2) + np.array([0, 1, 1, 2, 3, 5, 8, 13])[T % 8],
    ),
}


@pytest.mark.parametrize(("source", "expected"), LIBRARIES.values(), ids=LIBRARIES)
def test_cuda_as_nvidia_ships_it_runs(source, expected):
    np.testing.assert_array_equal(evaluate(source), expected)


def test_the_maths_library_gives_numpys_values():
    source = """__global__ void k(const float* x, float* y) {
      const float v = x[threadIdx.x];
      y[threadIdx.x] = sinf(v * 1e6f) + tanhf(v / 64) + powf(v, 0.3f)
        + exp(-double(v)) + log1p(v * 1.0);
    }"""
    expected = np.sin(T * 1e6) + np.tanh(T / 64) + T**0.3 + np.exp(-T) + np.log1p(T)
    for options in ([], ["-G"]):
        np.testing.assert_allclose(evaluate(source, options=options), expected, rtol=1e-6)


def test_a_whole_file_runs_with_its_headers_as_they_are_now(tmp_path):
    path = tmp_path / "my kernels.cu"
    path.write_text(
        """#include <stdio.h>
        #include "step.h"
        template <class T> static __global__ void fill(T* y) {
          for (uint i = 0; i < 2; ++i) y[i] = kStep;
        }
        int main() { fill<<<1, 1>>>((int*)nullptr); printf("host"); }""",
        encoding="utf-8-sig",
    )
    for step in (3, 4):
        (tmp_path / "step.h").write_text(f"constexpr int kStep = {step};")
        megnb.Kernel.from_file(path, "fill<double>")(1, 1, (y := np.zeros(2),))
        assert y.tolist() == [step, step]


@pytest.mark.parametrize(
    "host_code", ["", "void put(int* y, int n, int threads) { put<<<1, threads>>>(y, n); }"]
)
def test_parameter_types_choose_among_functions_of_one_name(host_code):
    source = f"""__global__ void put(int* y, int n) {{ *y = n; }}
    __global__ void put(int* y) {{ *y = 1; }}
    template <int N> __global__ void put(int (*y)[1]) {{ **y = N; }}
    {host_code}"""
    y = np.zeros(1, np.int32)
    for name, rest, expected in [
        ("put(int*)", (), 1),
        ("put(int* y, const int n)", (2,), 2),
        ("put<(1 + 2)>(int (*)[1])", (), 3),
    ]:
        megnb.Kernel(source, name)(1, 1, (y, *rest))
        assert y == expected
    with pytest.raises(CompileError, match=r"several functions are called put.*'put\(float"):
        megnb.Kernel(source, "put").compile()


@pytest.mark.parametrize(
    ("header", "advice"), [("torch/extension.h", "PyTorch's"), ("ours/util.h", "include_dirs")]
)
def test_a_missing_header_is_named_with_what_to_do(header, advice):
    with pytest.raises(CompileError, match=f"{header}.*{advice}"):
        evaluate(f"#include <{header}>\n__global__ void k() {{}}")


@pytest.mark.parametrize("option", ["-G", "-Ofc=max"])
def test_an_unoptimised_build_changes_no_later_one(option):
    if option != "-G" and nvrtc.version() < (12, 9):
        pytest.skip("this NVRTC lacks the option")
    source = """struct Indices { short of[32]; };
    __global__ void k(const __grid_constant__ Indices i, float* y) { y[i.of[threadIdx.x]] = 1; }"""
    program = Program(source, "k", is_users=True)
    before = nvrtc.run(program, "compute_90", [])
    assert nvrtc.run(program, "compute_90", [option]) != before
    assert nvrtc.run(program, "compute_90", []) == before


def test_a_debug_build_gives_the_compilers_diagnostics():
    with pytest.raises(CompileError, match='identifier "z" is undefined'):
        evaluate("__global__ void k(const float* x, float* y) { y[0] = z; }", options=["-G"])


def test_options_reach_the_compiler():
    source = "__global__ void k(const float* x, float* y) { y[threadIdx.x] = x[1] * 1e-40f; }"
    assert evaluate(source).all()
    assert not evaluate(source, options=["--use_fast_math"]).any()
    with pytest.raises(TypeError, match="options must be a list"):
        evaluate(source, options="--use_fast_math")


def test_a_symbol_belongs_to_its_kernel_and_its_copies():
    source = """namespace lab { __constant__ int weights[2] = {1, 2}; }
    __global__ void k(int* y) { y[threadIdx.x] = lab::weights[threadIdx.x]; }"""
    changed, untouched, y = megnb.Kernel(source, "k"), megnb.Kernel(source, "k"), np.zeros(2, "i4")
    for value in (7, 8):
        changed.set_symbol("weights", np.int32(value))
        for kernel, first in (
            (changed, value),
            (untouched, 1),
            (pickle.loads(pickle.dumps(changed)), value),
        ):
            kernel(1, 2, (y,))
            assert y.tolist() == [first, 2]
    with pytest.raises(ValueError, match="weights has 8 bytes, but got 16"):
        changed.set_symbol("weights", np.zeros(2))
    with pytest.raises(ValueError, match=r"wieghts is not one .*: weights"):
        changed.set_symbol("wieghts", y)


def test_a_fortran_array_is_passed_as_it_lies():
    y = np.zeros((2, 3), np.int32, order="F")
    megnb.Kernel("__global__ void k(int* y) { y[threadIdx.x] = threadIdx.x; }", "k")(1, 6, (y,))
    assert y.tolist() == [[0, 2, 4], [1, 3, 5]]


PTX = """.version 7.0
.target sm_75
.address_size 64
.visible .entry add(.param .u64 y, .param .u32 whole, .param .f32 real) {
  .reg .b64 %rd; .reg .b32 %r; .reg .f32 %f<2>;
  ld.param.u64 %rd, [y]; ld.param.u32 %r, [whole]; ld.param.f32 %f0, [real];
  cvt.rn.f32.s32 %f1, %r;
  add.f32 %f0, %f0, %f1;
  st.global.f32 [%rd], %f0;
}"""


def test_ptx_runs():
    megnb.Kernel.from_ptx(PTX, "add")(1, 1, (y := np.zeros(1, np.float32), -3, 0.5))
    assert y == -2.5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PTX.replace("%f1;", "%f2;"), "line 8"),
        (PTX.replace("add.f32", "sum.f32"), "line 8"),
        (PTX[:-30], "ptxas"),
        ("", "no one kernel called add"),
    ],
)
def test_broken_ptx_is_a_compile_error(text, message):
    with pytest.raises(CompileError, match=message):
        megnb.Kernel.from_ptx(text, "add")(1, 1, (np.zeros(1, np.float32), 0, 0))


def test_a_tensor_map_that_tma_cannot_take_is_refused():
    source = """struct alignas(64) Map { char bytes[128]; };
    __global__ void k(const __grid_constant__ Map map) {}"""
    with pytest.raises(ValueError, match="multiples of 16 bytes"):
        megnb.Kernel(source, "k")(1, 1, (TensorMap(np.zeros((4, 5), np.float32), (4, 4)),))
