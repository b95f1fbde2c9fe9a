import numpy as np
import pytest
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import megnb
from megnb.backends.base import CompileError
from megnb.backends.card import LaunchError

SOURCE = """
extern "C" __global__ void scale(const float* __restrict__ x, float* y, float factor,
                                 int count, /* in elements */ unsigned char step) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) y[i] = x[i * step] * factor;
}
"""
SCALE = megnb.Kernel(SOURCE, "scale")
X = np.arange(8, dtype=np.float32)


@pytest.mark.parametrize(
    ("factor", "count"), [(2.0, 8), (2, np.int64(8)), (np.float64(2), np.array(8, np.uint8))]
)
def test_numbers_are_converted_to_the_parameters_types(backend, factor, count):
    x, y = backend.xp.asarray(X), backend.xp.zeros(8, np.float32)
    SCALE((1,), (32,), (x, y, factor, count, 1))
    np.testing.assert_array_equal(backend.to_host(y), 2 * X)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x": X.astype(np.float64)}, TypeError, "x points to float32, but got .* float64"),
        ({"x": X.astype(np.int32)}, TypeError, "x points to float32"),
        ({"x": X.astype(">f4")}, TypeError, "x has type >f4"),
        ({"x": np.repeat(X, 2)[::2]}, ValueError, "x is not contiguous"),
        ({"x": 4096}, TypeError, "x must be a NumPy array"),
        ({"x": [1.0]}, TypeError, "x must be a NumPy array"),
        ({"factor": X}, TypeError, "factor is a real number"),
        ({"factor": "2"}, TypeError, "factor is a real number"),
        ({"factor": 1e39}, ValueError, "factor has type float32, which cannot hold"),
        ({"count": 1.0}, TypeError, "count is an integer"),
        ({"count": 2**31}, ValueError, "count has type int32, which cannot hold 2147483648"),
        ({"step": -1}, ValueError, "step has type uint8"),
        ({"extra": 0}, TypeError, r"scale\(x, y, factor, count, step\) takes 5 .* got 6"),
    ],
)
def test_an_argument_that_would_be_misread_is_refused(change, error, message):
    args = {"x": X, "y": X.copy(), "factor": 1, "count": 1, "step": 1}
    SCALE(1, 1, tuple(args.values()))  # a remembered launch must not vouch for a similar one
    with pytest.raises(error, match=message):
        SCALE(1, 1, tuple((args | change).values()))


def test_a_repeated_launch_takes_each_calls_own_arrays_and_values(backend):
    ones, factor = backend.xp.ones(2, np.float32), np.array(0.0)
    for value, count in ((0.0, 2), (-0.0, 2), (3.0, 2), (3.0, 1), (3.0, 2)):
        factor[...] = value
        for given in (value, factor):
            y = backend.xp.full(2, 7, np.float32)
            SCALE(1, 2, (ones, y, given, count, 1))
            expected = np.array([value, value if count == 2 else 7], np.float32)
            assert backend.to_host(y).tobytes() == expected.tobytes()


def test_a_strided_kernel_gets_the_first_elements_address():
    y = np.zeros(6, np.float32)
    megnb.Kernel(SOURCE, "scale", strided=True)(1, 4, (X[1::2], y[1:5], 1, 4, 2))
    assert y.tolist() == [0, 1, 3, 5, 7, 0]


def test_arrays_that_overlap_still_do_in_the_kernel():
    source = "__global__ void k(int* a, int* b) { a[1] = 7; b[1] = b[0] + 1; }"
    both = np.zeros(3, np.int32)
    megnb.Kernel(source, "k")(1, 1, (both[:2], both[1:]))
    assert both.tolist() == [0, 7, 8]


def test_templates_defines_structs_vectors_and_null_pointers():
    source = """struct Line { int slope; double offset; };
    template <class T> __global__ void k(T* y, Line line, float2 at, bool on, const void* none) {
      if (on && !none && ENABLED) *y = line.slope * at.y + line.offset + BIAS;
    }"""
    line, y = np.array((3, 0.5), np.dtype("i4, f8", align=True)), np.zeros(1)
    kernel = megnb.Kernel(source, "k<double>", defines={"BIAS": 100, "ENABLED": True})
    kernel(1, 1, (y, line, (1, 2), True, None))
    assert y == 106.5
    with pytest.raises(TypeError, match="line is a struct of 16 bytes, but got 12"):
        kernel(1, 1, (y, line.astype("i4, f8"), (1, 2), True, None))


@pytest.mark.parametrize(
    ("grid", "block", "shared_mem"),
    [(0, 1, 0), ((1, 65536), 1, 0), (1, (32, 33), 0), (1, 1, 2**20), (1, (1, 1, 1, 1), 0)],
)
def test_an_illegal_launch_is_a_launch_error(grid, block, shared_mem):
    with pytest.raises(LaunchError):
        SCALE(grid, block, (X, X.copy(), 1, 1, 1), shared_mem=shared_mem)


def test_short_macros_do_not_disturb_megnbs_own_source():
    source = """#include <cuda_fp16.h>
    #define size 2
    template <int Scale> __global__ void k(T* y) { *y = Scale * size * __half2float(__half(1)); }"""
    y = np.zeros(1)
    megnb.Kernel(source, "k<N>", {"T": "double", "N": 3})(1, 1, (y,))
    assert y == 6


def test_a_compile_error_points_at_the_users_line():
    with pytest.raises(CompileError, match=r"scale\.cu[:(]5\b.*factr"):
        megnb.Kernel(SOURCE.replace("* factor", "* factr"), "scale", {"A": 1, "B": 2})(1, 1, ())


def test_a_misspelt_name_is_called_that():
    with pytest.raises(CompileError, match="no kernel called scael"):
        megnb.Kernel(SOURCE, "scael")(1, 1, ())


def test_compile_gives_registers_and_spills_without_a_gpu():
    pytest.importorskip("cupy")
    source = """__global__ void __launch_bounds__(THREADS) k(float* x, int n) {
      float kept[100];
      #pragma unroll
      for (int i = 0; i < 100; ++i) kept[i] = x[i * n];
      __syncthreads();
      #pragma unroll
      for (int i = 0; i < 100; ++i) x[i] = kept[i];
    }"""
    roomy, tight = (megnb.Kernel(source, "k", {"THREADS": n}).compile("sm_89") for n in (32, 1024))
    assert roomy.registers > 100
    assert roomy.spill_bytes == 0
    assert tight.registers <= 65536 // 1024
    assert tight.spill_bytes > 0


@pytest.mark.gpu
def test_torch_tensors_run_on_torchs_current_stream():
    torch = pytest.importorskip("torch")
    x, y = torch.ones(8, device="cuda"), torch.zeros(8, device="cuda")
    SCALE(1, 8, (x, y, 1, 8, 1))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        SCALE(1, 8, (x, y, 3, 8, 1))
    assert y.tolist() == [1] * 8
    graph.replay()
    assert y.tolist() == [3] * 8
    with pytest.raises(TypeError, match="x is a NumPy array, but another"):
        SCALE(1, 8, (X, y, 1, 8, 1))


@pytest.fixture
def shell():
    shell = InteractiveShell(config=Config(HistoryManager={"enabled": False}), user_ns={})
    megnb.load_ipython_extension(shell)
    return shell


def test_the_cell_magic_assigns_the_kernel(shell):
    shell.run_cell_magic("cuda", "fill -DVALUE=3", "__global__ void fill(int* x) { *x = VALUE; }")
    x = np.zeros(1, np.int32)
    shell.user_ns["fill"](1, 1, (x,))
    assert x == 3


def test_the_cell_magic_reads_macros_as_a_compiler_does(shell):
    source = "__global__ void fill(int* QUALIFIER x) { *x = ON; }"
    shell.run_cell_magic("cuda", "fill -DON -DQUALIFIER=", source)
    x = np.zeros(1, np.int32)
    shell.user_ns["fill"](1, 1, (x,))
    assert x == 1


def test_the_cell_magic_counts_lines_as_the_editor_does(shell):
    with pytest.raises(CompileError, match=r"k\.cu[:(]3\b"):
        shell.run_cell_magic("cuda", "k", "__global__ void k() {\n  oops;\n}")


@pytest.mark.parametrize("line", ["", "a b", "a --fast"])
def test_the_cell_magic_shows_its_usage(shell, line):
    with pytest.raises(UsageError, match="%%cuda NAME"):
        shell.run_cell_magic("cuda", line, "int x;")
