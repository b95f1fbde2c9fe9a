"""Triton kernels, launched in the usual way, on a GPU or else through their PTX."""

import gc
import linecache
import sys

import pytest

import megnb
from megnb import backends

pytest.importorskip("torch")
pytest.importorskip("triton")

import torch
import triton
import triton.language as tl

from megnb.backends.triton import emulation
from tests.checking.proofs import triton_kernels
from tests.checking.proofs.triton_kernels import atomic_sum, descent, matmul, softmax, with_fault


@pytest.mark.parametrize("op", [softmax, matmul, atomic_sum], ids=lambda x: x.name)
def test_it_passes_and_is_timed(op):
    megnb.Checker(op).run().assert_passed()
    megnb.Benchmarker(op).set_times(3).run(op.cases("quick")).assert_passed()


def test_the_operator_can_be_called_on_either_backend(backend):
    x = torch.randn(3, 5, device=backend.name)
    torch.testing.assert_close(softmax(x), x.softmax(-1))


def test_a_step_in_place_is_autotuned_checked_and_timed():
    megnb.Checker(descent).run().assert_passed()
    megnb.Benchmarker(descent).set_times(3).run(descent.cases("quick")).assert_passed()


def test_a_softmax_without_the_maximum_overflows():
    (record,) = megnb.Checker(softmax, with_fault(softmax, "maximum")).run()
    assert record.cause == "hard" and "large values" in record.message


@pytest.mark.gpu
def test_on_a_card_a_wrong_mask_shows_in_the_values():
    (record,) = megnb.Checker(softmax, with_fault(softmax, "mask")).run()
    assert record.cause == "value"


def test_a_wrong_mask_is_a_fault_with_its_line():
    lines, first = (
        triton_kernels.softmax_rows.raw_src,
        triton_kernels.softmax_rows.starting_line_number,
    )
    line = first + next(number for number, text in enumerate(lines) if "tl.load" in text)
    (record,) = megnb.Checker(softmax, with_fault(softmax, "mask"), backend="cpu").run()
    assert record.cause == "fault" and "out of bounds" in record.message
    assert f"triton_kernels.py:{line}" in record.message


CELL = """@triton.jit
def twice(x, y, BLOCK: tl.constexpr):
    values = tl.load(x + tl.arange(0, BLOCK))
    tl.store(y + tl.arange(0, BLOCK), 2 * values)
"""


def doubling(monkeypatch, path):
    """As IPython defines it: from a file that only linecache has."""
    monkeypatch.setitem(linecache.cache, path, (len(CELL), None, CELL.splitlines(True), path))
    names = {"triton": triton, "tl": tl, "__name__": "__main__"}
    exec(compile(CELL, path, "exec"), names)

    def kernel(x, *, out):
        assert x.is_cuda
        names["twice"][(1,)](x, out, 512)

    return megnb.Operator("twice", lambda x: 2 * x, kernel=kernel, arrays="torch")


def test_a_vector_load_in_a_cell_has_its_line(monkeypatch):
    (record,) = megnb.Checker(doubling(monkeypatch, "/no/1.py"), backend="cpu").run([[(508,)]])
    assert "reads 16 bytes" in record.message and "(at twice.py:3)" in record.message


def test_a_cell_is_profiled_beside_its_source_whoever_compiled_it_first(monkeypatch):
    for path in ("/no/1.py", "/no/2.py"):
        profile = doubling(monkeypatch, path).profile(torch.ones(512), out=torch.empty(512))
        loads = profile.to_frame().query("global_load_sectors > 0")
        shown = loads[["file", "line", "source", "global_load_sectors"]].values.tolist()
        assert shown == [["twice.py", 3, CELL.splitlines()[2].strip(), 512 * 4 // 32]]


def test_a_view_of_a_tensor_is_profiled_at_its_offset(monkeypatch):
    profile = doubling(monkeypatch, "/no/1.py").profile(torch.ones(516)[4:], out=torch.empty(512))
    assert profile.totals["global_load_excess_sectors"] == 4  # one for each warp


def test_a_kernel_that_is_replaced_goes_quietly(monkeypatch):
    complaints = []
    monkeypatch.setattr(sys, "unraisablehook", complaints.append)
    megnb.Checker(doubling(monkeypatch, "/no/1.py"), backend="cpu").exec([(512,)])
    gc.collect()
    assert not complaints


@triton.jit
def sum_of_squares(x, y, BLOCK: tl.constexpr):
    values = tl.load(x + tl.arange(0, BLOCK))
    tl.store(y, tl.sum(values * values))


def test_lanes_whose_sums_differ_by_a_rounding_are_no_race():
    def kernel(x, *, out):
        sum_of_squares[(1,)](x, out, len(x), num_warps=4, enable_fp_fusion=True)

    op = megnb.Operator("squares", lambda x: (x * x).sum(0, True), kernel=kernel, arrays="torch")
    megnb.Checker(op, backend="cpu").exec([(128,), None])


def test_a_fault_in_any_configuration_fails():
    """48 is a multiple of the first configuration's step, but not of the second's."""
    (record,) = megnb.Checker(matmul, with_fault(matmul, "tail")).run()
    assert record.cause == "value"
    assert record.backend == "cuda" or "With the configuration TILE: 64" in record.message


def test_the_emulators_choice_is_not_left_for_a_gpu():
    before = dict(triton_kernels.matmul_tiles.cache)
    megnb.Checker(matmul, backend="cpu").exec([(5, 7), (7, 3), None])
    assert triton_kernels.matmul_tiles.cache == before


def test_a_product_with_a_pipeline_of_asynchronous_copies_passes():
    aligned = triton.jit(triton_kernels.matmul_tiles.base_fn)  # and so specialised, as is usual

    def pipelined(a, b, *, out):
        aligned[(1, 1)](a, b, out, len(a), b.shape[1], len(b), "", 64, 32)

    op = megnb.Operator("matmul", matmul.reference, arrays="torch", alignment=16, dtypes="bfloat16")
    megnb.Checker(op, pipelined).exec([(48, 112), (112, 64), None])


@triton.jit
def update_rows(x, y, FORM: tl.constexpr, BLOCK: tl.constexpr):
    """Blocks of fewer elements than threads, and scalars, are loaded by several warps."""
    row = tl.program_id(0)
    at = row * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at)
    if FORM == "two inputs":
        tl.store(x + at, tl.sin(values) + tl.load(y + at))
    elif FORM == "row sum":
        tl.store(x + at, values - tl.sum(values))
    elif FORM == "scalar":
        for _ in range(3):
            tl.store(y + row, tl.load(y + row) + 1)
        tl.store(x + at, 2 * values)
    elif FORM == "scalar, written first":
        scale = tl.load(y + row)
        tl.store(y + row, scale + 1)
        tl.store(x + at, scale * values)
    elif FORM == "scalar, branched on":
        if tl.load(y + row) > 0:
            tl.store(x + at, 2 * values)
            tl.store(y + row, 0)
    elif FORM == "scalar, by the last warp":
        tl.store(x + at, tl.load(y + row) * values)
        tl.store(y + row + 0 * at, values, at % BLOCK == BLOCK - 1)
    else:
        tl.store(x + row * BLOCK + BLOCK - 1 - tl.arange(0, BLOCK), values)


def run_in_place(form, block):
    x, y = torch.arange(2.0 * block).reshape(2, block) / block, torch.ones(2, block)
    with emulation(backends.get("cpu")):
        update_rows[(2,)](x, y, form, block)
    return x, y


@pytest.mark.parametrize("block", [2, 32, 64, 128])
def test_loads_that_spare_warps_repeat_are_no_race(block):
    x = torch.arange(2.0 * block).reshape(2, block) / block
    torch.testing.assert_close(run_in_place("two inputs", block)[0], x.sin() + 1)
    torch.testing.assert_close(run_in_place("row sum", block)[0], x - x.sum(1, True))
    assert run_in_place("scalar", block)[1][0, :2].tolist() == [4, 4]


@pytest.mark.parametrize(
    "form", ["scalar, written first", "scalar, branched on", "scalar, by the last warp", "reversed"]
)
def test_a_load_that_another_warp_overwrites_is_a_race_if_it_reaches_a_store(form):
    with pytest.raises(megnb.KernelFault) as fault:
        run_in_place(form, 128)
    assert fault.value.cause == "global-race"
