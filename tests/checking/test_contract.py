"""What an operator declares is allowed, and every other guard stands."""

import itertools

import numpy as np
import pytest

import megnb
from megnb import backends

PAIR = [(40,), (40,), None]


def host(array):
    return np.array(backends.get().to_host(array))


def check(op, impl=None, case=PAIR, **options):
    return megnb.Checker(op, impl, **options).run([case]).records[0]


def time(op, impl, case=PAIR):
    return megnb.Benchmarker(op, impl).set_times(3).run([case]).records[0]


def add(**contract):
    return megnb.Operator("add", lambda y, x: y + x, **contract)


def add_to(y, x):
    y += x


def test_an_in_place_kernel_needs_its_declaration():
    assert "declare in_place=('y',)" in check(add(), add_to).message
    assert "declare in_place=('y',)" in time(add(), add_to).message
    assert check(add(in_place="y"), add_to).status == "passed"


def test_in_place_leaves_the_other_inputs_guarded():
    def both(y, x):
        y += x
        x *= 2

    assert check(add(in_place=["y"]), both).cause == "input"
    assert check(add(in_place=["y"]), lambda y, x: y + x).cause == "value"


def test_a_reference_that_only_stores_its_results_is_told_to_return_them():
    def step(p, g):
        p -= g

    (record,) = megnb.Checker(megnb.Operator("step", step, in_place="p"), step).run([PAIR])
    assert record.cause == "invalid" and "must return its results" in record.message


def test_each_timed_sample_gets_fresh_inputs():
    seen, ones = [], np.ones(8, np.float32)
    op = megnb.Operator("double", lambda y: 2 * y, in_place=["y"])

    def double(y):
        seen.append(y[:1].copy())
        y += y

    assert time(op, double, [ones, None]).status == "timed"
    assert len(seen) > 4 and {host(x).item() for x in seen} == {1} and ones.min() == 1


def test_other_results_follow_those_in_place():
    def reference(y, x):
        y += x
        return y, x * 2

    def writing(y, x, *, out):
        y += x
        out[...] = x * 2

    op = megnb.Operator("both", reference, in_place=["y"])
    for impl in (writing, reference, lambda y, x: reference(y, x)[1]):
        assert check(op, impl, [*PAIR, None]).status == "passed"


def jittery(wrong_call=None, adds=False):
    calls = itertools.count()

    def kernel(y, x, *, out):
        call = next(calls)
        values = (y + x) * np.float32(1 + 2**-23 * (call % 3) + (call == wrong_call))
        out[...] = out + values if adds else values

    return kernel


def test_bits_may_differ_but_every_run_must_be_right():
    assert "declare deterministic=False" in check(add(), jittery()).message
    assert "deterministic" not in check(add(), jittery(wrong_call=1)).message
    op = add(deterministic=False)
    assert check(op, jittery()).status == "passed"
    assert [check(op, jittery(call)).status for call in range(4)] == ["failed"] * 4
    assert check(op, jittery(adds=True)).cause == "accumulates"
    assert check(op, lambda y, x, out: None).cause == "unwritten"


def test_the_checker_gives_the_alignment_and_no_more():
    addresses = []

    def spy(y, x):
        addresses.append(y.ctypes.data)
        return y + x

    op = add(alignment=16, kernel=spy)
    assert check(op, backend="cpu").status == "passed"
    assert {address % 32 for address in addresses} == {0, 16}
    shifted = check(op, case=[megnb.Layout((8,), offset=1), (8,), None])
    assert shifted.status == "skipped" and "alignment=16" in shifted.message
    ones = np.ones(9, np.float32)
    with pytest.raises(ValueError, match="x starts 4 bytes past a multiple of 16"):
        op(ones[:8], ones[1:])


def test_a_function_may_accept_any_of_the_ties():
    def last_maximum(x):
        return x.shape[1] - 1 - host(x)[:, ::-1].argmax(1)

    def is_maximum(got, want, x):
        return x[np.arange(len(x)), got] == x.max(1)

    case = megnb.Case([(9, 20), None], dtypes={0: "int32"}, rngs={0: megnb.Uniform(0, 3)})
    plain = megnb.Operator("argmax", lambda x: x.argmax(1))
    assert "declare compare=function" in check(plain, last_maximum, case).message
    assert check(plain, last_maximum, [(9, 20), None]).status == "passed"
    op = megnb.Operator("argmax", plain.reference, compare=is_maximum)
    assert check(op, last_maximum, case).status == "passed"
    assert check(op, last_maximum, [(9, 20), None], inputs="hard").status == "passed"
    assert time(op, last_maximum, case).status == "timed"
    assert "compare refuses" in check(op, lambda x: host(x).argmin(1), case).message
    assert check(op, lambda x: np.full(len(x), 99), case).cause == "value"


@pytest.mark.parametrize("judge", [lambda *_: None, lambda *_: False, lambda *_: 0.5])
def test_a_function_that_cannot_judge_is_to_blame(judge):
    assert check(add(compare=judge), lambda y, x: y + x).cause == "invalid"


@pytest.mark.parametrize("judge", [np.allclose, lambda got, want: abs(got - want) < 1e-5])
def test_a_function_of_two_results_is_not_handed_the_inputs(judge):
    op = megnb.Operator("twice", lambda x, factor=2: factor * x, compare=judge)
    case = megnb.Case([(40,), None], rngs={0: megnb.Uniform(0.5, 1)})
    assert check(op, lambda x: x + x, case).status == "passed"
    assert check(op, lambda x: x * np.float32(2.1), case).cause == "value"


def test_timing_makes_no_ties_of_its_own_and_names_those_of_a_type():
    def last(x):
        return x.shape[1] - 1 - x[:, ::-1].argmax(1)

    op, rows = megnb.Operator("argmax", lambda x: x.argmax(1)), [(8, 32768), None]
    assert time(op, last, rows).status == "timed"
    tied = megnb.Case(rows, dtypes={0: "float16"}, rngs={0: megnb.Uniform(0, 1)})
    assert "compare=function" in time(op, last, tied).message


def test_a_result_whose_shape_follows_the_values_is_named():
    op = megnb.Operator("positives", lambda x: x[x > 0])
    for row in (check(op, op.reference, [(999,), None]), time(op, op.reference, [(999,), None])):
        assert "changes its shape with the values" in row.message
    assert check(op, op.reference, [np.float32([1, -1, 2]), None]).status == "passed"


@pytest.mark.parametrize(
    "fields", [{"dtypes": "float16"}, {"rngs": megnb.Uniform()}, {"rngs": {0: (0, 1)}}]
)
def test_a_cases_field_that_is_not_by_position_is_shown_its_form(fields):
    with pytest.raises(TypeError, match=r"must be a dict such as \{0: "):
        megnb.Case(PAIR, **fields)


def test_a_run_keeps_to_the_declared_types_and_says_so():
    op = add(dtypes=("float16", "bfloat16"), kernel=lambda y, x: y + x)
    results = megnb.Checker(op, backend="cpu").run([PAIR])
    assert [(x.dtype, x.status) for x in results] == [("float16", "passed"), ("bfloat16", "passed")]
    for runner in (megnb.Checker(op), megnb.Benchmarker(op)):
        ran, skipped = runner.run([PAIR], dtypes="float16,float32")
        assert (ran.dtype, skipped.status) == ("float16", "skipped")
        assert "takes the dtypes float16, bfloat16, not float32" in skipped.message


@pytest.mark.parametrize("integer", ["int16", "int64"])
def test_packed_inputs_keep_their_type_and_do_not_decide_the_results(integer):
    def product(packed, x):
        weights = np.concatenate([packed & 15, packed >> 4], 1).astype(integer) - 8
        return weights @ x

    def kernel(packed, x):
        assert packed.dtype == np.uint8
        return product(packed, x.astype(np.float32)).astype(x.dtype)

    checker = megnb.Checker(megnb.Operator("int4", product), kernel, backend="cpu")
    case = megnb.Case([(6, 8), (16,), None], dtypes={0: "uint8"})
    results = checker.run([case]) + checker.run([case], dtypes="float16,bfloat16")
    assert [x.dtype for x in results if x.status == "passed"] == ["float32", "float16", "bfloat16"]


def segment_sums(values, offsets):
    return np.stack([values[a:b].sum() for a, b in itertools.pairwise(offsets)])


def on_host(values, offsets):
    return segment_sums(host(values), host(offsets))


def segments(rng):
    return rng.standard_normal(30, np.float32), np.r_[0, np.sort(rng.integers(0, 30, 3)), 30]


def ragged_segments(rng):
    offsets = np.r_[0, rng.integers(1, 99, 4).cumsum()]
    return rng.standard_normal(offsets[-1], np.float32), offsets


@pytest.mark.parametrize("make", [segments, ragged_segments])
def test_make_is_called_again_to_catch_a_cached_answer(make):
    op, case = megnb.Operator("segments", segment_sums), megnb.Case(make=make)
    assert (check(op, on_host, case).status, time(op, on_host, case).status) == ("passed", "timed")
    for run in (check, time):
        answers = []
        cached = lambda *arrays: answers.append(on_host(*arrays)) or answers[0].copy()  # noqa: B023, E731
        assert run(op, cached, case).status in ("failed", "wrong")
    assert f"megnb.Case(make={make.__name__})" in check(op, lambda *_: 0, case).message


def test_given_arrays_are_used_as_given():
    op, offsets, seen = megnb.Operator("segments", segment_sums), np.array([0, 5, 12]), set()

    def spy(values, offsets):
        seen.add(tuple(host(offsets)))
        return on_host(values, offsets)

    drawn, given = (
        time(op, spy, [(12,), offsets, None]),
        time(op, spy, [np.ones(12, "f4"), offsets]),
    )
    assert seen == {(0, 5, 12)} and drawn.status == given.status == "timed"
    assert ["given" in " ".join(row.flags) for row in (drawn, given)] == [False, True]


@pytest.mark.parametrize("case", [PAIR, [np.ones(40, "f4"), np.ones(40, "f4"), None]])
def test_a_result_must_survive_the_next_call(case, backend):
    buffer = backend.xp.empty(40, np.float32)

    def thrifty(y, x):
        return backend.xp.add(y, x, out=buffer)

    assert check(add(), thrifty, case).cause == "reused"
    assert "did not survive" in time(add(), thrifty, case).message


@pytest.mark.parametrize(
    ("contract", "words"),
    [
        ({"in_place": ["z"]}, "one of y, x"),
        ({"in_place": True}, "one of y, x"),
        ({"in_place": ["y", "y"]}, "twice"),
        ({"alignment": 12}, "power of two"),
        ({"dtypes": ["flaot16"]}, "no type"),
        ({"arrays": "pytorch"}, "did you mean 'torch'"),
        ({"deterministic": "no"}, "True or False"),
    ],
)
def test_a_mistake_in_the_contract_is_named(contract, words):
    with pytest.raises((TypeError, ValueError), match=words):
        add(**contract)


def test_a_reference_that_only_overflows_checks_nothing():
    op = megnb.Operator("huge", lambda y, x: np.exp(abs(x) + 1000))
    assert check(op, lambda y, x: abs(x) * np.inf).cause == "invalid"
