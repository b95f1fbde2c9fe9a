import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import megnb
from megnb import backends
from megnb.backends.base import BackendError, CompileError, Double, Pointer, Program
from megnb.backends.card import LaunchError
from megnb.backends.cpu import compiler

ONE = (1, 1, 1)
TEMPLATE = Program(
    """#include "sizes/tile.cuh"
    namespace lab {
    template <class T, int Threads>
    __global__ void __launch_bounds__(2 * Threads, 1)  // with a comment; and more
    reverse(T* data, double add) {
      alignas(16) static __shared__ T fixed[kTile];
      extern __shared__ T flexible[];
      const int t = threadIdx.x;
      flexible[t] = fixed[t] = data[t];
      __syncthreads();
      data[t] = fixed[blockDim.x - 1 - t] + flexible[0] * 0 + add;
    }
    __global__ void other() { __shared__ char unrelated[40000]; unrelated[0] = 1; }
    }""",
    "lab::reverse<float, 16>",
    headers=(("sizes/tile.cuh", "constexpr int kTile = 1024;"),),
)
DATA, ADD = Pointer(0, "data", 0, 128, True), Double(1)


def bind(threads=32, shared_bytes=128, arguments=(DATA, ADD), card="cpu"):
    return backends.get(card).bind(TEMPLATE, ONE, (threads, 1, 1), shared_bytes, arguments)


def test_python_threads_may_share_a_launcher():
    launch = bind()

    def work(add):
        data = np.arange(32, dtype=np.float32)
        for _ in range(101):
            launch([data.ctypes.data, add], 0)
        return data

    with ThreadPoolExecutor(4) as pool:
        for add, data in enumerate(pool.map(work, range(8))):
            np.testing.assert_array_equal(data, np.arange(32)[::-1] + 101 * add)


def test_a_programs_defines_reach_its_source_and_headers():
    source = '#include "value.cuh"\n__global__ void k(int* x) { *x = kValue + EXTRA; }'
    headers, x = (("value.cuh", "constexpr int kValue = 10 * EXTRA;"),), np.zeros(1, np.int32)
    for extra in (1, 2):
        program = Program(source, "k", headers=headers, defines=(("EXTRA", str(extra)),))
        launch = backends.get("cpu").bind(program, ONE, ONE, 0, [Pointer(0, "x", 0, 4, True)])
        launch([x.ctypes.data], 0)
        assert x == 11 * extra


def test_static_and_dynamic_shared_memory_together_are_held_to_the_cards_limit():
    bind(shared_bytes=60 * 1024, card="cpu:t4")
    with pytest.raises(LaunchError, match="needs 65537 bytes"):
        bind(shared_bytes=60 * 1024 + 1, card="cpu:t4")


def test_launch_bounds_are_enforced():
    with pytest.raises(LaunchError, match=r"launch bounds .* allow 32"):
        bind(threads=33)


@pytest.mark.parametrize("arguments", [(DATA,), (DATA, bytes(4)), (DATA, ADD, ADD)])
def test_arguments_that_do_not_match_the_kernel_are_refused(arguments):
    with pytest.raises(TypeError, match="lab::reverse"):
        bind(arguments=arguments)


@pytest.mark.parametrize(
    ("body", "named"),
    [
        (
            'asm volatile("vadd.u32.u32.u32.sat %0, %0, %0;" : "+r"(*x));',
            "uses vadd.u32.u32.u32.sat",
        ),
        ("*x = *(int*)malloc(4);", "calls malloc"),
        ('asm volatile("mov.u32 %0, %%total_smem_size;" : "=r"(*x));', "reads %total_smem_size"),
        ('asm volatile("mov.u32 %0, 1 ? 2 : 3;" : "=r"(*x));', r"uses `mov.u32 .*: 3`"),
        ("cooperative_groups::this_grid().sync();", "needs a cooperative launch"),
    ],
)
def test_what_is_unsupported_is_an_error_that_names_it_and_its_line(body, named):
    include = "#include <cooperative_groups.h>" * ("groups" in body)
    kernel = megnb.Kernel(f"{include}\n__global__ void k(int* x) {{\n{body} }}", "k")
    with backends.use("cpu"), pytest.raises(CompileError, match=rf"{named} \(at k.cu:3\)"):
        kernel(1, 1, (np.zeros(1, np.int32),))


def test_a_block_with_too_many_registers_is_refused():
    source = """__global__ void k(volatile float* x) {
      float kept[100];
      for (int i = 0; i < 100; ++i) kept[i] = x[i];
      for (int i = 0; i < 100; ++i) x[i] = kept[99 - i];
    }"""
    with backends.use("cpu"), pytest.raises(LaunchError, match="registers"):
        megnb.Kernel(source, "k")(1, 1024, (np.zeros(100, np.float32),))


def test_a_fork_waits_for_another_threads_first_use_of_a_name():
    code = """if True:
        import os, signal, sys, threading, time, megnb
        started = threading.Event()
        class Slow:
            def find_spec(self, name, *_):
                if name == "megnb.backends.kernel":
                    started.set()
                    time.sleep(0.3)
        sys.meta_path.insert(0, Slow())
        threading.Thread(target=lambda: megnb.Kernel).start()
        started.wait()
        if not os.fork():
            signal.alarm(10)
            os._exit(megnb.Kernel is None)
        assert os.wait()[1] == 0
    """
    subprocess.run([sys.executable, "-c", code], check=True, timeout=40)


def test_a_fork_waits_for_another_threads_compilation():
    code = """if True:
        import os, threading, time, numpy as np, megnb
        def run(value):
            x = np.zeros(1, "i8")
            megnb.Kernel(f"__global__ void k(long* x) {{ *x = {value}; }}", "k")(1, 1, (x,))
            return x[0] != value
        for delay in (0, 0.03):
            threading.Thread(target=run, args=[value := time.time_ns()]).start()
            time.sleep(delay)
            if not os.fork():
                os._exit(int(run(value)))
            assert os.wait()[1] == 0
    """
    variables = os.environ | {"MEGNB_BACKEND": "cpu"}
    subprocess.run([sys.executable, "-c", code], env=variables, check=True, timeout=40)


def test_a_missing_compiler_gets_the_fix():
    call = "import megnb, numpy; megnb.flip(numpy.ones((1, 2, 2, 1), 'f'), vertical=True)"
    environment = os.environ | {"MEGNB_BACKEND": "cpu", "MEGNB_CXX": "/no/such/compiler"}
    done = subprocess.run([sys.executable, "-c", call], env=environment, capture_output=True)
    assert b"BackendError" in done.stderr
    assert b"extra `compiler`" in done.stderr


def test_other_systems_are_told_what_is_needed(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(BackendError, match="needs Linux or WSL2"):
        compiler.find.__wrapped__()
