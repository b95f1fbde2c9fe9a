"""Counts from a sample of blocks, the source beside them, and the time that they predict."""

import html
import re

import nbformat
import numpy as np
import pytest

import megnb
from megnb import ledger
from megnb.backends.base import BackendError, Program
from megnb.backends.card import CARDS
from megnb.backends.cpu import backend
from megnb.kernels import FAMILIES
from megnb.kernels.local.planner import SEARCHES
from megnb.lessons import Lesson, counting, excerpts, prediction, study
from megnb.operators.call import Call
from megnb.records import CeilingRecord
from megnb.report import results, shipped

H100 = CARDS["h100"]
SUMS = """
__global__ void sums(const float* x, float* y, int terms, int step) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float sum = 0;
  #pragma unroll UNROLLED
  for (int k = 0; k < terms; ++k) sum += x[i * step + k] * x[k];
  y[i] = sum;
}
"""


def cells_of(family):
    return [cell.source for cell in nbformat.read(shipped.notebooks()[family], 4).cells]


def run_cell(source, scope, monkeypatch):
    shown = []
    monkeypatch.setattr(study, "display", shown.append)
    exec(source, scope)
    return shown


@pytest.fixture
def notebook(family):
    """The variables of a family's notebook once it has made its study."""
    scope = {"megnb": megnb, "np": np, "lesson": Lesson(family, backend="cpu")}
    exec(next(x for x in cells_of(family) if x.startswith("study =")), scope)
    return scope


def count_sums(blocks, terms, step, unrolled=1):
    kernel = megnb.Kernel(SUMS.replace("UNROLLED", str(unrolled)), "sums")
    call = Call(megnb.flip, megnb.Case([(1, 1, blocks * 256 * step + terms, 1), None]))
    launch = lambda src, *, out: kernel(blocks, 256, (src, out, terms, step))  # noqa: E731
    return counting.of_function(call, launch, H100)


def test_a_sample_of_blocks_counts_what_the_whole_launch_does():
    case = megnb.Case([(4, 16, 30, 30), None], {"window": 3, "pad": 1})
    call, src = Call(megnb.images2neibs_forward, case), np.zeros((4, 16, 30, 30), np.float32)
    sampled = counting.totals(counting.of_plan(call, counting.plan(call, H100, "naive"), H100))
    whole = megnb.images2neibs_forward.profile(src, window=3, pad=1, algo="naive").totals
    for name in ("instructions", "global_store_sectors", "global_load_requests"):
        assert sampled[name] == pytest.approx(whole[name], rel=0.01)
    assert sampled["global_load_sectors"] == pytest.approx(whole["global_load_sectors"], rel=0.2)


@pytest.mark.parametrize(("unrolled", "trips"), [(1, 8), (4, 2)])
def test_loads_of_one_turn_of_a_loop_make_one_trip(unrolled, trips):
    (launch,) = count_sums(blocks=3, terms=8, step=1, unrolled=unrolled)
    assert (launch.warps, launch.trips) == (24, trips)


def test_each_limit_is_its_count_at_its_rate():
    # 1,000 cycles a microsecond. Twice the warps that an H100 holds each load 10 × (32 + 1)
    # sectors in 10 trips, and store 4.
    ceilings, warps = CeilingRecord(3, 2e12, {"float32": 256e9}), 2 * 132 * 64
    launches = count_sums(blocks=warps // 8, terms=10, step=16)
    predicted = prediction.predict(launches, 10**7, H100, ceilings)
    sectors = warps * 334 / 2 / 1000
    instructions = counting.totals(launches)["instructions"] / 4 / 1000
    expected = {"bytes": 5, "instructions": instructions, "sectors": sectors, "wavefronts": 0}
    assert predicted.limits == pytest.approx(expected | {"waits": 2 * 10 * 0.5})
    assert (predicted.limit, predicted.time) == ("sectors", pytest.approx(3 + sectors))


def test_a_function_is_found_by_name_wherever_it_stands():
    source = (
        "// add(1) is called below\n__device__ int add(int);\n\n"
        "// Adds.\ntemplate <class T>\n__device__ T\nadd(T x) {\n"
        "  if (x) { // }\n    x += 1;\n  }\n  return x;\n}\n__global__ void k() { add(1); }\n"
    )
    programs = [Program("", "k", headers=(("add.cuh", source),))]
    assert list(excerpts.find(programs, "add").lines) == list(range(4, 13))
    assert list(excerpts.find(programs, "add: return").lines) == [11, 12]
    assert excerpts.find(programs, "ad") is None


@pytest.mark.parametrize(
    ("family", "limits"),
    [
        ("flip", ("instructions", "bytes")),
        ("images2neibs", ("instructions", "bytes")),
        ("lsq", ("instructions", "bytes")),
        ("local", ("sectors", "instructions")),
        ("group_local", ("waits", "bytes")),
    ],
)
def test_a_notebook_shows_real_lines_and_the_limits_that_its_prose_names(family, limits, notebook):
    for cell in (x for x in cells_of(family) if re.match(r"study\.\w+\.show", x)):
        listing = eval(cell, notebook)
        page = html.unescape(re.sub("<.*?>", "", listing._repr_html_()))
        parts = re.split(r"─── (\S+)\n", page)[1:]
        wanted = re.findall(r'"(\w+)(?:: (.*?))?"', cell)
        for (name, start), file, shown in zip(wanted, parts[::2], parts[1::2], strict=True):
            real = (shipped.PACKAGE / "kernels" / file).read_text().split("\n")
            first = next(line for line in real if (start or f" {name}(") in line)
            assert f"{real.index(first) + 1:3} {first}" in shown
    gpu = notebook["lesson"].gpu_times([])
    words = notebook["study"].predict(gpu).data
    assert tuple(re.findall(r"by its \*\*(\w+)", words)) == limits
    for row in gpu.records:
        if (row.operator, row.dtype) == (FAMILIES[family].operators[0].name, "float32"):
            is_studied = f"`{row.workload}`" in notebook["study"]._repr_markdown_()
            if is_studied and row.impl in ("naive", "megnb"):
                assert any(f"**{row.cold_us:{form}}**" in words for form in (",.0f", ".3g"))


def limits_in(shown):
    rows = re.findall(r"\| (\w+) +\| +\**([\d,.]+)", shown[2].data)
    return {name: float(time.replace(",", "")) for name, time in rows}


WHOLE_PIXELS = {
    "int c = i % channels, pixel = i / channels;": "int pixel = i;",
    "  dst[pixel": "  for (int c = 0; c < channels; ++c) dst[pixel",
    "count = src.size": "count = src.size // src.shape[3]",
}
CHANNELS_FIRST = {"  int oc = take(n, OC);\n": "", "int ow =": "int oc = take(n, OC), ow ="}


@pytest.mark.parametrize(
    ("family", "edits", "limit"),
    [
        ("flip", WHOLE_PIXELS, "instructions"),
        ("images2neibs", {"planes_each=1": "planes_each=16"}, "instructions"),
        ("local", CHANNELS_FIRST, "sectors"),
        ("group_local", {"lanes = 1": "lanes = 8"}, "waits"),
    ],
)
def test_the_thing_to_try_passes_and_lowers_its_limit(family, edits, limit, notebook, monkeypatch):
    (cell,) = [x for x in cells_of(family) if "try_out" in x]
    before = run_cell(cell, notebook, monkeypatch)
    for old, new in edits.items():
        cell = cell.replace(old, new)
    after = run_cell(cell, notebook, monkeypatch)
    assert before[0].passed and before[-1].passed and after[0].passed and after[-1].passed
    assert limits_in(after)[limit] < limits_in(before)[limit] / 2


CORRECTED = "fmaf(fmaf(-step, src[i] * (1 / step), src[i]), 1 / step, src[i] * (1 / step))"


@pytest.mark.parametrize("family", ["lsq"])
@pytest.mark.parametrize(
    ("ratio", "statuses"),
    [
        (CORRECTED, ["passed", "passed"]),
        ("src[i] * (1 / step)", ["passed", "failed"]),
        ("src[i + 1] / step", ["failed", "failed"]),
        ("no such thing", ["failed", "failed"]),
    ],
)
def test_an_edit_is_judged_but_never_recorded(ratio, statuses, notebook, monkeypatch, tmp_path):
    monkeypatch.setenv("MEGNB_JOURNAL", str(journal := tmp_path / "journal"))
    monkeypatch.setattr(ledger, "this_cell", lambda cell=ledger.Cell(): cell)  # noqa: B008
    (cell,) = [x for x in cells_of("lsq") if "try_out" in x]
    checks, *rest = run_cell(cell.replace("src[i] / step", ratio), notebook, monkeypatch)
    assert [row.status for row in checks] == statuses and bool(rest) == checks.passed
    assert not journal.exists() and ledger.this_cell() == ledger.Cell()


def test_without_a_host_compiler_the_source_is_shown_and_no_time_is_claimed(monkeypatch):
    def load(*_):
        raise BackendError("the cpu backend needs a C++ compiler")

    monkeypatch.setattr(backend, "load", load)
    lesson = Lesson("flip", backend="cpu")
    flip = lesson.study("flip-1080p")
    for text in (repr(listing := flip.naive.show("flip_naive")), listing._repr_html_()):
        assert "void flip_naive(" in text and "needs a C++ compiler" in text
    assert flip.predict(lesson.gpu_times([])).data == "There are no counts to predict a time from."


def test_without_a_recording_there_are_counts_but_no_times(monkeypatch):
    monkeypatch.setattr(results, "recorded", lambda: None)
    lesson = Lesson("flip", backend="cpu")
    flip = lesson.study("flip-imagenet")
    assert "in all" in repr(flip.tuned.show("move_vector"))
    assert "void __launch_bounds__" in repr(flip.tuned.show("move_vector"))  # gather has none
    assert "µs" not in flip.predict(lesson.gpu_times([])).data
    with pytest.raises(ValueError, match="did you mean 'flip-1080p'"):
        lesson.study("flip-1080")


def test_each_kind_of_layer_gets_a_method_and_each_method_a_layer():
    lesson = Lesson("local", backend="cpu")
    words = lesson.methods(lesson.gpu_times([])).data
    assert len(re.findall(r"^- \*\*[\w-]+\*\*: .*\n    - float32", words, re.MULTILINE)) == 10
    methods = set(re.findall(r"`(\w+)`:", words))
    assert methods == {"streamed", *SEARCHES}
