import enum
import functools
import itertools
import pickle
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import megnb
from megnb import backends
from megnb.operators.call import Call
from megnb.records import TimingRecord
from megnb.timing.tuning import shipping
from megnb.timing.tuning.memory import Memory
from megnb.timing.tuning.results import Tuned
from megnb.timing.tuning.search import _finalists
from megnb.timing.tuning.stage import Job
from megnb.timing.tuning.worker import Lost, Worker

SOURCE = """
__global__ void twice(const float* x, float* y, int n) {
  static_assert(FAULT != 3, "no such variant");
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i + (FAULT == 2 ? 1ll << 40 : 0)] = x[i] * (FAULT == 1 ? 3 : 2);
}"""
OP = megnb.Operator("twice", lambda x: 2 * x)
CASE = [(300,), None]


@functools.cache
def kernel_of(fault):
    return megnb.Kernel(SOURCE, "twice", {"FAULT": fault})


def twice(x, *, out, BLOCK, FAULT):
    kernel_of(FAULT)(-(-x.size // BLOCK), BLOCK, (x, out, x.size))


def on_cpu(impl, grid, workloads=(CASE,), op=OP, **options):
    return megnb.tune(op, impl, grid, workloads, backend="cpu", **options)


def test_a_bad_setting_costs_only_itself_and_never_wins(backend):
    grid = {"BLOCK": [2048, 64, 128], "FAULT": [2, 1, 3, 0]}
    tuned = megnb.tune(OP, twice, grid, [CASE], where=lambda BLOCK, FAULT: BLOCK == 64 or not FAULT)
    frame = tuned.to_frame()
    assert frame.status.tolist() == ["failed", "failed", "wrong", "failed", "timed", "timed"]
    assert "2048" in frame.message[0] and "no such variant" in frame.message[3]
    assert frame[frame.winner].FAULT.tolist() == [0]
    x = backend.xp.arange(77, dtype=np.float32)
    assert tuned(x).tolist() == list(range(0, 154, 2))
    assert "2 timed" in repr(tuned) and "<table" in tuned._repr_html_()
    assert ("Emulated" in repr(tuned)) == (backend.name == "cpu")
    assert tuned.plot().encode()


@pytest.mark.gpu
def test_a_fault_while_settings_compile_side_by_side_costs_only_itself():
    grid = {"BLOCK": range(32, 256, 32), "FAULT": [0, 2]}
    tuned = megnb.tune(OP, twice, grid, [CASE], where=lambda BLOCK, FAULT: BLOCK == 32 or not FAULT)
    frame = tuned.to_frame()
    assert frame.status.tolist() == ["timed", "failed"] + ["timed"] * 6
    assert "killed its CUDA context" in frame.message[1]


def test_each_run_of_a_step_in_place_starts_from_the_same_inputs(backend):
    def step(p, g, *, RATE):
        p -= RATE * g

    op = megnb.Operator("sgd", lambda p, g: p - g / 8, in_place=["p"])
    tuned = megnb.tune(op, step, {"RATE": [0.25, 0.125]}, [[(300,), (300,), None]])
    assert tuned.to_frame().status.tolist() == ["wrong", "timed"]
    tuned(p := backend.xp.ones(3, np.float32), p.copy())
    assert p.tolist() == [0.875] * 3


def test_a_setting_that_is_wrong_only_on_hard_inputs_does_not_win():
    def softmax(x, *, SHIFT=True):
        with np.errstate(all="ignore"):
            weights = np.exp(x - SHIFT * x.max())
            return weights / weights.sum()

    op = megnb.Operator("softmax", lambda x: softmax(x))
    assert on_cpu(softmax, {"SHIFT": [False, True]}, op=op).to_frame().status.tolist() == [
        "wrong",
        "timed",
    ]


def matmul(a, b, *, FAULT=""):
    if FAULT == "loses bits":
        a, b = (x.astype(np.float16).astype(np.float32) for x in (a, b))
    return a[:, :-1] @ b[:-1] if FAULT == "drops a term" else a @ b


@pytest.mark.parametrize("has_naive", [False, True])
def test_a_fault_that_the_bound_of_a_long_sum_hides_does_not_win(has_naive):
    def last_row(a, b):
        return {"a": a[-1:]}, (slice(-1, None),)

    fields = {"naive": matmul, "slicer": last_row} if has_naive else {}
    op = megnb.Operator("matmul", lambda a, b: a @ b, compare="sums", **fields)
    grid = {"FAULT": ["loses bits", "drops a term", ""]}
    tuned = on_cpu(matmul, grid, [[(9, 16384), (16384, 8), None]], op)
    assert [row.status for row in tuned.records] == ["wrong", "wrong", "timed"]


def test_a_long_sum_is_tuned_with_the_numbers_of_its_case():
    def backward(*inputs, out, K, **params):
        megnb.lsq_backward(*inputs, out=out, **params)

    params = {"qmin": -8, "qmax": 7, "reduce": True}
    case = megnb.Case([(600,), (600,), 0.3, 1.0, 0.5, None, None], params)
    tuned = on_cpu(backward, {"K": [1, 2]}, [case], megnb.lsq_backward)
    assert [row.status for row in tuned.records] == ["timed", "timed"]


def test_a_setting_that_sums_in_a_half_type_does_not_win():
    def rms_norm(x, *, SUM):
        squares = (x.astype(np.float32) ** 2).astype(SUM).cumsum(1)[:, -1:].astype(np.float32)
        return (x / np.sqrt(squares / x.shape[1] + 1e-5)).astype(x.dtype)

    op = megnb.Operator(
        "rms_norm", lambda x: x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5), dtypes="bfloat16"
    )
    tuned = on_cpu(rms_norm, {"SUM": ["bfloat16", "float32"]}, [[(4, 64), None]], op)
    assert [row.status for row in tuned.records] == ["wrong", "timed"]


def test_a_maximum_that_starts_from_what_the_output_held_does_not_win():
    def peak(x, *, out, CLEARS):
        out[...] = np.fmax(x.max(1), -np.inf if CLEARS else out)

    op = megnb.Operator("peak", lambda x: x.max(1))
    tuned = on_cpu(peak, {"CLEARS": [False, True]}, [[(40, 2), None]], op)
    assert [row.status for row in tuned.records] == ["wrong", "timed"]


@pytest.mark.parametrize("deterministic", [True, False])
def test_a_setting_whose_bits_vary_wins_only_if_the_contract_allows_it(deterministic):
    runs = itertools.count()

    def varying(x, *, K):
        return 2 * x * np.float32(1 + next(runs) % 2 * 2.0**-23)

    op = megnb.Operator("twice", OP.reference, deterministic=deterministic)
    (row,) = on_cpu(varying, {"K": [1]}, op=op).records
    assert row.status == ("wrong" if deterministic else "timed")
    assert ("deterministic=False" in row.message) == deterministic


def test_a_remembered_answer_does_not_win_where_make_varies_its_shapes():
    answers = []

    def lazy(x, *, REMEMBERS):
        answers.append(2 * x)
        return answers[0 if REMEMBERS else -1].copy()

    case = megnb.Case(make=lambda rng: rng.standard_normal(rng.integers(20, 900), np.float32))
    tuned = on_cpu(lazy, {"REMEMBERS": [True, False]}, [case])
    assert [row.status for row in tuned.records] == ["wrong", "timed"]


def test_a_call_takes_the_nearest_cases_winner():
    used = []

    def picky(x, *, SIZE):
        used.append(SIZE)
        return 2 * x + np.float32((x.size > 50) != (SIZE == "long"))

    tuned = on_cpu(picky, {"SIZE": ["short", "long"]}, [[(8,), None], [(400,), None]])
    for size in (8, 11, 300, 5000):
        tuned(np.ones(size, np.float32))
    assert used[-4:] == ["short", "short", "long", "long"]
    with pytest.raises(megnb.CheckError, match="no setting was right"):
        on_cpu(picky, {"SIZE": ["short"]})(np.ones(8, np.float32))


def scaling(factor, calls, stops=()):
    def scale(x, *, K):
        calls.append(K)
        if K in stops:
            raise KeyboardInterrupt
        return factor * x

    return scale


def test_the_cache_survives_an_interruption_and_follows_source_and_case(tmp_path):
    def tried(factor=2, stops=(), workloads=(CASE,), device="cpu"):
        calls = []
        impl = scaling(factor, calls, list(stops))
        megnb.tune(OP, impl, {"K": [1, 2, 3]}, workloads, cache=tmp_path / "t.json", backend=device)
        return set(calls)

    with pytest.raises(KeyboardInterrupt):
        tried(stops=[3])
    assert tried() == {3} and tried() == set()
    assert tried(factor=3) == tried(workloads=[[(7,), None]]) == tried(device="cpu:t4") == {1, 2, 3}
    assert tried() == set()


def test_the_cache_notices_a_changed_cuda_source(tmp_path, monkeypatch):
    def status():
        kernel_of.cache_clear()
        grid = {"BLOCK": [64], "FAULT": [0]}
        return on_cpu(twice, grid, cache=tmp_path / "t.json").to_frame().status[0]

    assert status() == "timed"
    monkeypatch.setitem(globals(), "SOURCE", SOURCE.replace("? 3 : 2", "? 3 : 4"))
    assert status() == "wrong"
    kernel_of.cache_clear()


Factor = enum.Enum("Factor", {"RIGHT": 2, "WRONG": 3})


def scaling_kernel(factor):
    source = "__global__ void scale(const float* x, float* y) { y[0] = FACTOR * x[0]; }"
    return megnb.Kernel(source, "scale", {"FACTOR": factor})


@pytest.mark.parametrize(
    ("right", "wrong", "factor_of"),
    [
        ([2, 1], [3, 1], lambda x: x[0]),
        (np.array([2, 1]), np.array([3, 1]), lambda x: x[0]),
        ({"factor": 2}, {"factor": 3}, lambda x: x["factor"]),
        (Factor.RIGHT, Factor.WRONG, lambda x: x.value),
        (SimpleNamespace(factor=2), SimpleNamespace(factor=3), lambda x: x.factor),
        (np.float16, np.float32, lambda x: x().itemsize),
    ],
)
def test_the_cache_tells_settings_apart_by_all_that_they_hold(right, wrong, factor_of, tmp_path):
    calls = []

    def scale(x, *, K):
        calls.append(K)
        return factor_of(K) * x

    def statuses(*values):
        calls.clear()
        return on_cpu(scale, {"K": values}, cache=tmp_path / "t.json").to_frame().status.tolist()

    assert statuses(right) == ["timed"]
    assert statuses(wrong, right) == ["wrong", "timed"]
    assert statuses(right, wrong) == ["timed", "wrong"] and not calls


def test_the_cache_notices_a_changed_constant_and_a_changed_kernel_in_a_dict(tmp_path):
    def status(constant, factor):
        kernels = {"only": scaling_kernel(factor)}

        def scale(x, *, out, K):
            kernels[K](1, 1, (x, out))
            out *= constant.value / 2

        tuned = on_cpu(scale, {"K": ["only"]}, [[(1,), None]], cache=tmp_path / "t.json")
        return tuned.records[0].status

    assert status(Factor.RIGHT, 2) == "timed"
    assert status(Factor.WRONG, 2) == status(Factor.RIGHT, 3) == "wrong"


def test_two_kernels_of_one_name_are_two_settings():
    source = "__global__ void scale(const float* x, float* y) { y[0] = %d * x[0]; }"
    grid = {"K": [megnb.Kernel(source % factor, "scale") for factor in (3, 2)]}
    tuned = on_cpu(lambda x, out, K: K(1, 1, (x, out)), grid, [[(1,), None]])
    assert [row.status for row in tuned.records] == ["wrong", "timed"]


def test_another_file_is_not_overwritten(tmp_path):
    (path := tmp_path / "notes.json").write_text('{"mine": 1}')
    with pytest.raises(ValueError, match="no cache of"):
        on_cpu(twice, {"BLOCK": [64], "FAULT": [0]}, cache=path)
    assert path.read_text() == '{"mine": 1}'


def job_of(impl, settings):
    return Job(impl, "numpy", settings, [Call(OP, megnb.Case(CASE))], 0)


def test_a_worker_runs_what_only_this_process_defines_and_outlives_a_crash():
    kernel = kernel_of(0)

    def crashing(x, *, out, CRASH):
        if CRASH:
            __import__("os")._exit(3)
        kernel(3, 128, (x, out, x.size))

    job = job_of(crashing, [{"CRASH": True}, {"CRASH": False}])
    with Worker(shipping.pack(job, backends.get("cpu"))) as worker:
        with pytest.raises(Lost, match="status 3"):
            worker.screen(0, [0])
        assert worker.screen(0, [1])[0].status == "timed"
        assert worker.race(0, [1])[0].status == "timed"


def test_a_triton_kernel_travels_with_its_source():
    pytest.importorskip("torch")
    pytest.importorskip("triton")
    from tests.checking.proofs.triton_kernels import matmul_tiles

    job, _ = pickle.loads(shipping.pack(job_of(lambda: matmul_tiles, []), backends.get("cpu")))
    assert job.impl().fn is not matmul_tiles.fn and job.impl().fn.src == matmul_tiles.fn.src


@pytest.mark.parametrize(
    ("grid", "words"),
    [
        ({"BLOKC": [1]}, "takes no such keyword"),
        ({"BLOCK": 64}, "list of values"),
        ({"BLOCK": []}, "no values"),
        ({"x": [1]}, "is taken"),
        ({"BLOCK": range(10**12), "FAULT": range(9)}, "limit of 100,000"),
    ],
)
def test_a_mistake_in_the_grid_is_named(grid, words):
    with pytest.raises((TypeError, ValueError), match=words):
        on_cpu(twice, grid)


@pytest.mark.gpu
def test_a_triton_kernel_is_tuned_on_tensors_and_hopeless_settings_get_few_samples():
    torch = pytest.importorskip("torch")
    pytest.importorskip("triton")
    from tests.checking.proofs.triton_kernels import softmax, softmax_rows

    def mine(x, *, out, BLOCK):
        softmax_rows[(len(x),)](x, out, x.shape[1], BLOCK, "", num_warps=1)

    tuned = megnb.tune(softmax, mine, {"BLOCK": [64, 128, 4096]}, [[(2048, 77), None]])
    frame = tuned.to_frame()
    assert frame.status.tolist() == ["wrong", "timed", "timed"]
    assert frame.samples[2] < frame.samples[1] and frame.winner[1]
    x = torch.randn(5, 77, device="cuda")
    torch.testing.assert_close(tuned(x), x.softmax(-1))


def test_only_settings_near_the_fastest_race_and_one_of_them_wins():
    job, gpu = job_of(twice, [{"K": k} for k in range(4)]), SimpleNamespace(name="cuda")
    memory = Memory(None, job, gpu)

    def put(setting, status, *samples, final=False):
        row = TimingRecord("twice", str(setting), "cuda", "", "", "", status, samples_us=samples)
        memory.put(0, setting, replace(row, cold_us=max(samples, default=None)), final=final)

    for setting, time in enumerate([10.0, 10.5, 12.0, 50.0]):
        put(setting, "timed", time)
    assert _finalists(job, gpu, memory, 0) == [0, 1]
    put(0, "wrong", final=True)
    put(1, "timed", 11.5, 12.5, final=True)
    assert _finalists(job, gpu, memory, 0) == [1, 2]
    put(2, "timed", 12.0, final=True)
    assert _finalists(job, gpu, memory, 0) == []
    assert Tuned(job, memory).to_frame().winner.tolist() == [False, False, True, False]
