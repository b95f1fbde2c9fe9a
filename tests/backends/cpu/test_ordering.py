"""Fences, flags and asynchronous work order accesses, and each missing step is a fault."""

import itertools

import numpy as np
import pytest

import megnb
from megnb import backends
from tests.backends.cpu.h100 import copies


@pytest.fixture(autouse=True)
def on_the_host(monkeypatch):
    monkeypatch.setenv("MEGNB_LOOP_SECONDS", "1")
    with backends.use("cpu"):
        yield


BLOCKS = 40
PUBLISH, RECEIVE = "__threadfence(); /* publish */", "__threadfence(); /* receive */"
# Each leaves the sum of the blocks' numbers in *total.
ACROSS_BLOCKS = {
    "last block": f"""__shared__ bool is_last;
        if (t == 0) {{ parts[b] = b; {PUBLISH} is_last = atomicAdd(flags, 1) == gridDim.x - 1; }}
        __syncthreads();
        if (is_last && t < gridDim.x) atomicAdd(total, parts[t]);
        if (is_last && t == 0) *flags = 0;""",
    "lock": f"""if (t == 33) {{
          while (atomicCAS(flags, 0, 1)) {{}}
          *total += b; {PUBLISH} atomicExch(flags, 0);
        }}""",
    "look back": f"""if (t == 0) {{
          int sum = b;
          if (b) {{ while (!((volatile int*)flags)[b - 1]) {{}} {RECEIVE} sum += parts[b - 1]; }}
          parts[b] = sum; {PUBLISH} ((volatile int*)flags)[b] = 1;
          if (b == gridDim.x - 1) *total = sum;
        }}""",
    "barrier of the grid": f"""if (t == 40) parts[b] = b;
        {PUBLISH} __syncthreads();
        if (!t) {{ atomicAdd(flags, 1); while (atomicAdd(flags, 0) < gridDim.x) {{}} {RECEIVE} }}
        __syncthreads();
        if (b == 0 && t < gridDim.x) atomicAdd(total, parts[t]);""",
}


def total_of(body):
    source = f"""__global__ void k(int* parts, int* flags, int* total) {{
        const int t = threadIdx.x, b = blockIdx.x; {body} }}"""
    parts, flags, total = (np.zeros(n, np.int32) for n in (BLOCKS, BLOCKS, 1))
    megnb.Kernel(source, "k")(BLOCKS, 64, (parts, flags, total))
    return total[0]


@pytest.mark.parametrize("body", ACROSS_BLOCKS.values(), ids=ACROSS_BLOCKS)
def test_blocks_may_hand_on_values_only_with_their_fences(body):
    assert total_of(body) == sum(range(BLOCKS))
    for old, new in itertools.product((PUBLISH, RECEIVE), ("", "__threadfence_block();")):
        if old in body:
            with pytest.raises(megnb.KernelFault) as raised:
                total_of(body.replace(old, new))
            assert raised.value.cause == "global-race"


MISTAKES = {
    "tile read before it has come": ("full[step % 3].wait(step / 3 % 2);", "", "shared"),
    "stage refilled too soon": ("if (step >= 3) empty[s].wait((step / 3 - 1) % 2);", "", "shared"),
    "stage handed back in flight": (
        "wait_for_wgmma<1>",
        "wait_for_wgmma<2>",
        "read .*at hopper.cuh",
    ),
    "sum read before its wait": ("wait_for_wgmma<0>(d);", "", "result of wgmma"),
    "no proxy fence": ("  fence_proxy();\n", "", "no fence.proxy.async"),
    "no barrier of the warpgroup": ('"bar.sync 1, 128;"', '""', "shared"),
    "mbarrier used before its init": ("  __syncthreads();\n", "", "mbarrier|shared-memory race"),
    "too many bytes expected": ("expect(2304)", "expect(2320)", "endless loop"),
}


@pytest.mark.parametrize(("right", "wrong", "message"), MISTAKES.values(), ids=MISTAKES)
def test_each_step_of_a_hopper_pipeline_is_needed(right, wrong, message):
    assert copies.PIPELINE.count(right) == 1
    with pytest.raises(megnb.KernelFault, match=message):
        copies.run_pipeline(copies.PIPELINE.replace(right, wrong))


FED_BY_COPIES = """#include "hopper.cuh"
__global__ void k(const uint4* tiles, float* out) {
  __shared__ uint4 stage[144];
  for (int i = threadIdx.x; i < 144; i += 128) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(stage + i)),
                 "l"(tiles + i) : "memory");
  }
  asm volatile("cp.async.wait_all;" ::: "memory");
  STEPS
  float d[4] = {};
  start_wgmma(d, stage, stage + 128);
  wait_for_wgmma<0>(d);
  out[threadIdx.x] = d[0];
}"""


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("fence_proxy(); __syncthreads();", None),
        ("__syncthreads(); fence_proxy();", None),
        ("__syncthreads();", "no fence.proxy.async"),
        ("fence_proxy();", "shared"),
    ],
)
def test_wgmma_needs_a_barrier_and_a_proxy_fence_after_copies(steps, message):
    kernel = copies.kernel(FED_BY_COPIES.replace("STEPS", steps), "k")
    args = np.ones(144 * 8, np.float16), np.zeros(128, np.float32)
    if message:
        with pytest.raises(megnb.KernelFault, match=message):
            kernel(1, 128, args)
    else:
        kernel(1, 128, args)
        assert (args[1] == 16).all()
