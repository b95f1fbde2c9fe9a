"""Hard inputs fail the faults that people report, and never their corrections."""

import numpy as np
import pytest

import megnb

ROWS = [(8, 33), None]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the faults overflow


def check(reference, impl, case=ROWS, **options):
    op = megnb.Operator("op", reference)
    return megnb.Checker(op, impl, backend="cpu", **options).run([case]).records[0]


def softmax(x, shift=True):
    weights = np.exp(x - x.max(-1, keepdims=True) if shift else x)
    return weights / weights.sum(-1, keepdims=True)


def online_softmax(x, guarded=True):
    top, total = np.full(len(x), -np.inf, x.dtype), np.zeros(len(x), x.dtype)
    for column in x.T:
        new = np.maximum(top, column)
        added = total * np.exp(top - new) + np.exp(column - new)
        top, total = new, np.where(guarded & (new == -np.inf), 0, added)
    return np.exp(x - top[:, None]) / total[:, None]


def log_softmax(x):
    x = x - x.max(-1, keepdims=True)
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


def rms_norm(x, eps=1e-6):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps)


def row_max(x, start=-np.inf):
    return x.max(-1, initial=start)


def variance(x):
    return x.var(-1)


def softplus(x):
    return np.logaddexp(0, x)


FOUND_BY_DEFAULT = {
    "no maximum": (softmax, lambda x: softmax(x, shift=False)),
    "no epsilon": (rms_norm, lambda x: rms_norm(x, 0)),
    "no tiny epsilon": (lambda x: rms_norm(x, 1e-20), lambda x: rms_norm(x, 0)),
    "maximum from zero": (row_max, lambda x: row_max(x, 0)),
    "one pass": (variance, lambda x: (x * x).mean(-1) - x.mean(-1) ** 2),
    "overflow": (softplus, lambda x: np.log1p(np.exp(x))),
}
FOUND_BY_SEARCH = {
    "mask at the start": (online_softmax, lambda x: online_softmax(x, guarded=False)),
    "mask that must stay": (log_softmax, lambda x: log_softmax(np.maximum(x, -3e38))),
    "maximum from -1e4": (row_max, lambda x: row_max(x, -1e4)),
    "minimum from 1e9": (lambda x: x.min(-1), lambda x: x.min(-1, initial=1e9)),
    "tail": (row_max, lambda x: row_max(x[:, :256])),
}


@pytest.mark.parametrize("name", [*FOUND_BY_DEFAULT, *FOUND_BY_SEARCH])
def test_the_fault_fails_and_its_correction_passes(name):
    right, faulty = (FOUND_BY_DEFAULT | FOUND_BY_SEARCH)[name]
    inputs = "hard" if name in FOUND_BY_SEARCH else None
    assert check(right, faulty, inputs=inputs).cause in ("hard", "value")
    assert check(right, right, inputs="hard").status == "passed"


@pytest.mark.parametrize("name", FOUND_BY_SEARCH)
def test_a_suites_name_asks_for_the_search_and_the_line_repeats_the_failure(name):
    right, faulty = FOUND_BY_SEARCH[name]
    op = megnb.Operator("op", right, suites=[ROWS])
    checker = megnb.Checker(op, faulty, backend="cpu")
    assert checker.run("quick").passed
    (record,) = checker.run("edge")
    assert name == "tail" or "It fails in the same way on x 1×" in record.message
    with pytest.raises(megnb.CheckError):
        eval(record.message.splitlines()[-1], {"megnb": megnb, "op": op, "impl": faulty})


def test_a_large_result_must_be_right_and_not_just_finite_in_its_first_rows():
    def centred(x, one_pass=False):
        mean = x.mean(1, keepdims=True)
        spread = (x * x).mean(1, keepdims=True) - mean**2 if one_pass else x.var(1, keepdims=True)
        return (x - mean) / np.sqrt(abs(spread) + 1e-5)

    case = [(1025, 512), None]
    assert check(centred, lambda x: centred(x, one_pass=True), case).cause == "hard"
    assert check(centred, centred, case).status == "passed"


def test_a_users_generator_and_range_are_kept_to():
    seen = []

    def spy(x, y):
        seen.append((x.min(), x.max(), *np.unique(y)))
        return x * y

    rngs = {0: megnb.Uniform(2, 3), 1: lambda rng, shape, dtype: np.full(shape, 7, dtype)}
    case = megnb.Case([(4, 5), (4, 5), None], rngs=rngs)
    assert check(lambda x, y: x * y, spy, case, inputs="hard").status == "passed"
    assert all(2 <= low <= high <= 3 and rest == [7] for low, high, *rest in seen)


def test_a_search_reaches_the_low_end_of_a_range():
    def step(m, v, eps=1e-8):
        return m / (np.sqrt(v) + eps)

    case = megnb.Case([(50,), (50,), None], rngs={1: megnb.Uniform(0, 1)})
    assert check(step, lambda m, v: step(m, v, 0), case, inputs="hard").cause == "hard"
    assert check(step, step, case, inputs="hard").status == "passed"


def test_a_size_that_the_reference_splits_stays_divisible():
    def gated(x):
        half = x.shape[1] // 2
        return np.tanh(x[:, :half]) * x[:, half:]

    def kernel(x, longest):
        half = x.shape[1] // 2
        return np.tanh(x[:, :half]) * x[:, half : 2 * half] * (np.arange(half) < longest)

    case = [(5, 64), None]
    record = check(gated, lambda x: kernel(x, 9999), case, inputs="hard")
    assert record.status == "passed", record.message
    assert "x 5×258" in check(gated, lambda x: kernel(x, 128), case, inputs="hard").message


def test_a_size_that_the_reference_fixes_is_not_broadcast():
    weights = np.arange(33, dtype=np.float32)
    record = check(lambda x: x * weights, lambda x: x * weights[: x.shape[1]], inputs="hard")
    assert record.status == "passed", record.message


def unit_rows(x, least=0):
    return x / np.maximum(np.sqrt((x * x).sum(-1, keepdims=True)), least)


def codes(x, least=0):
    return (x / np.maximum(abs(x).max(-1, keepdims=True), least) * 7 + 20).astype(np.int8)


def narrow(x):
    if x.shape[1] > 64:
        raise ValueError("too wide")
    return softmax(x)


@pytest.mark.parametrize(
    ("reference", "impl"),
    [
        (unit_rows, lambda x: unit_rows(x, 1e-30)),
        (codes, lambda x: codes(x, 1e-30)),
        (np.expm1, lambda x: np.exp(x) - 1),
        (softmax, narrow),
        (lambda x: x * (1 - 0.01), lambda x: x - 0.01 * x),  # they differ only on -inf
        (lambda x: np.maximum(x, 0), lambda x: x * (x > 0)),
    ],
)
def test_a_right_kernel_is_not_blamed(reference, impl):
    record = check(reference, impl, inputs="hard")
    assert record.status == "passed", record.message


def test_a_bias_of_minus_infinity_is_no_mask():
    def kernel(x, bias):
        return (x + bias) * (x + bias > 0)

    case = [(4, 9), (9,), None]
    record = check(lambda x, bias: np.maximum(x + bias, 0), kernel, case, inputs="hard")
    assert record.status == "passed", record.message


def test_a_tolerance_for_ordinary_inputs_is_not_held_to_large_ones():
    def judge(got, want, x):
        return abs(got - want) < 1e-2

    op = megnb.Operator("op", softplus, compare=judge)
    checker = megnb.Checker(
        op, lambda x: softplus(x) * np.float32(1.001), backend="cpu", inputs="hard"
    )
    assert checker.run([ROWS]).passed
    assert not megnb.Checker(op, FOUND_BY_DEFAULT["overflow"][1], backend="cpu").run([ROWS])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("summed", [slice(None), slice(1, None), slice(-1)])
def test_a_term_dropped_at_either_end_of_a_long_row_fails_in_a_half_type(summed, dtype):
    def normalised(x, summed):
        return x / np.sqrt((x[:, summed] ** 2).mean(1, keepdims=True) + 1e-5)

    def kernel(x):
        return normalised(x.astype(np.float32), summed).astype(x.dtype)

    operator = megnb.Operator("rms_norm", lambda x: normalised(x, slice(None)))
    results = megnb.Checker(operator, kernel).run([[(4, 2000), None]], dtypes=dtype)
    assert results.passed == (summed == slice(None))
