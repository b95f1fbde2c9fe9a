"""The default rule at its edges. everyday/ holds it to common operators."""

import sys
import tracemalloc
from functools import partial
from types import ModuleType

import numpy as np
import pytest

import megnb
from megnb.checking.comparison import compare, expect
from megnb.operators.call import Call

FLOATS = ["float32", "float16", "bfloat16"]
RNG = np.random.default_rng

LAYER_NORM = """
__device__ float warp_sum(float value) {
  for (int d = 16; d > 0; d /= 2) value += __shfl_xor_sync(0xffffffff, value, d);
  return value;
}
__global__ void layer_norm(const float* x, float* y, int n, int two_passes) {
  x += blockIdx.x * n, y += blockIdx.x * n;
  float sum = 0, squares = 0;
  for (int i = threadIdx.x; i < n; i += 32) sum += x[i];
  const float mean = warp_sum(sum) / n, centre = two_passes ? mean : 0;
  for (int i = threadIdx.x; i < n; i += 32) squares += (x[i] - centre) * (x[i] - centre);
  const float variance = warp_sum(squares) / n - (mean - centre) * (mean - centre);
  for (int i = threadIdx.x; i < n; i += 32) y[i] = (x[i] - mean) * rsqrtf(variance + 1e-5f);
}"""


def softmax(x, axis=-1):
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def normalise(x):
    return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)


def judge(reference, *inputs, dtype=None):
    """Returns a function that tells whether a result passes."""
    call = Call(megnb.Operator("judged", reference), megnb.Case(list(inputs)))
    (expected,) = expect(call, inputs)
    dtype = dtype or call.outputs[0].dtype
    return lambda result: compare(np.asarray(result).astype(dtype), expected).passed


def normal(*shape, mean=0, std=1, dtype="float32", seed=0):
    return RNG(seed).normal(mean, std, shape).astype(dtype)


@pytest.mark.parametrize("mean", [100, 1000])
@pytest.mark.parametrize("two_passes", [True, False])
def test_layer_norm_with_a_large_mean_needs_two_passes(mean, two_passes):
    kernel = megnb.Kernel(LAYER_NORM, "layer_norm")

    def impl(x, *, out):
        kernel(len(x), 32, (x, out, x.shape[1], int(two_passes)))

    check = megnb.Checker(megnb.Operator("layer_norm", normalise), impl, backend="cpu")
    (record,) = check.run([megnb.Case([(8, 256), None], rngs={0: megnb.Normal(mean, 1)})]).records
    assert record.status == "passed" if two_passes else record.cause == "value"


@pytest.mark.parametrize("dtype", FLOATS)
def test_an_offset_does_not_blind_a_half_type(dtype):
    x = normal(8, 256, mean=100, dtype=dtype)
    passes, right = judge(normalise, x, dtype=dtype), normalise(x.astype(float))
    assert passes(right)
    assert not passes(1.2 * right)


@pytest.mark.parametrize("dtype", FLOATS)
def test_llamas_rms_norm_passes_against_itself(dtype):
    def rms_norm(x, weight):
        wide = x.astype(np.float32)
        return weight * (wide / np.sqrt((wide * wide).mean(-1, keepdims=True) + 1e-6)).astype(
            x.dtype
        )

    case = megnb.Case([(16, 512), (512,), None], dtypes={0: dtype})
    megnb.Checker(megnb.Operator("rms_norm", rms_norm), rms_norm, backend="cpu").exec(case)


@pytest.mark.parametrize("length", [64, 4096])
def test_a_table_that_the_reference_builds_may_be_built_in_float32(length):
    def rotary(x, dtype=np.float64, base=10000):
        angles = np.outer(np.arange(len(x)), base ** -(np.arange(16) / 16).astype(dtype))
        cos, sin = np.cos(angles.astype(dtype)), np.sin(angles.astype(dtype))
        return np.hstack([x[:, :16] * cos - x[:, 16:] * sin, x[:, 16:] * cos + x[:, :16] * sin])

    x = normal(length, 32)
    passes = judge(rotary, x)
    assert passes(rotary(x, np.float32))
    assert not passes(rotary(x, np.float32, base=10010))
    assert not passes(rotary(x).astype(np.float16))


def waves(length):
    return np.cos(np.arange(length) * 0.7)


class Modulator:
    def modulate(self, x):
        return x * waves(len(x))


def enclosed():
    from numpy import arange

    def repeat(x, times):
        return x * np.cos(arange(len(x)) * 0.7) if times == 1 else repeat(x, times - 1)

    return lambda x: repeat(x, 1)


@pytest.mark.parametrize(
    "reference",
    [
        lambda x: x * waves(len(x)),
        partial(lambda table, x: x * waves(table), 4096),
        Modulator().modulate,
        enclosed(),
    ],
)
def test_a_table_is_seen_through_helpers_partials_methods_and_closures(reference):
    passes = judge(reference, x := normal(4096))
    assert passes(x * np.cos(np.arange(4096, dtype=np.float32) * 0.7))
    assert not passes(x * np.cos(np.arange(4096) * 0.70001))


def test_a_table_is_seen_in_another_module_of_the_users():
    tables = ModuleType("tables")
    tables.__file__, tables.waves = "tables.py", waves
    passes = judge(lambda x: x * tables.waves(len(x)), x := normal(4096))
    assert passes(x * np.cos(np.arange(4096, dtype=np.float32) * 0.7))


def test_numpy_itself_is_never_changed():
    seen, before = set(), np.arange

    def reference(x):
        seen.add(sys.modules["numpy"].arange)
        return x * waves(len(x))

    assert not judge(reference, x := normal(64))(x)
    assert seen == {before}


def test_a_result_that_is_small_throughout_must_keep_its_digits():
    x = normal(256, mean=-12)
    passes = judge(lambda x: np.logaddexp(0, x), x)
    assert passes(np.log1p(np.exp(x)))
    assert not passes(np.log(1 + np.exp(x)))


def test_an_offset_excuses_nothing_where_the_result_depends_on_it():
    passes = judge(lambda x: 1000 / x, x := normal(256, mean=1000))
    assert passes(1000 * (1 / x))
    assert not passes(1000.02 / x)


@pytest.mark.parametrize("axis", [0, 1])
def test_probabilities_in_a_half_type_must_sum_to_one(axis):
    x = normal(2, 4096, std=4, dtype="bfloat16").swapaxes(1, axis).copy()
    passes, right = judge(lambda x: softmax(x, axis), x), softmax(x.astype(float), axis)
    assert passes(1.01 * right)
    assert not passes(1.035 * right)


def test_a_negative_probability_fails_however_small():
    x = normal(8, 100, std=10)
    passes, right = judge(softmax, x), softmax(x)
    assert passes(np.where(right < 1e-12, 0, right))
    assert not passes(np.where(right < 1e-12, -right, right))


@pytest.mark.parametrize("mask", [bool, np.float32])
def test_a_mask_made_by_the_reference_hides_only_its_own_row(mask):
    x, keep = normal(8, 50), (RNG(0).random((8, 50)) < 0.7).astype(mask)
    keep[0] = 0
    passes = judge(lambda x, keep: softmax(x + (1.0 - keep) * -1e9), x, keep)
    right = softmax(x + np.float32(-1e9) * (keep == 0))
    assert np.ptp(right[0]) == 0  # float32 loses the scores beside -1e9
    assert passes(right)
    assert not passes(1.001 * right)


@pytest.mark.parametrize("scale", [1e-42, 1e-25, 1e-9, 1, 1e25])
@pytest.mark.parametrize("reference", [lambda x: 3 * x, lambda x: np.sqrt((x * x).sum(-1))])
def test_zeros_fail_at_any_scale(reference, scale):
    x = normal(8, 50, std=scale)
    passes, right = judge(reference, x), reference(x.astype(float))
    assert passes(right)
    assert not passes(0 * right)
    assert not passes(1.01 * right)


def test_a_reference_that_fails_in_float32_excuses_little():
    def one_pass(x):
        return (x * x).mean(1) - x.mean(1) ** 2

    def overflowing(x):
        return np.exp(x) / np.exp(x).sum(1, keepdims=True)

    for reference, x in (one_pass, normal(8, 64, mean=100)), (overflowing, normal(8, 9, mean=88)):
        passes, right = judge(reference, x), reference(x.astype(float))
        assert passes(right)
        assert not passes(1.01 * right)


def test_a_reference_may_refuse_all_but_float64():
    def reference(x):
        assert x.dtype == np.float64
        return np.tanh(x)

    operator = megnb.Operator("tanh", reference, shape_rule=lambda x: x.shape)
    for impl, right in (np.tanh, True), (lambda x: 1.001 * np.tanh(x), False):
        check = megnb.Checker(operator, lambda x, impl=impl: impl(x), backend="cpu")
        assert check.run([[(99,), None]]).passed == right


@pytest.mark.parametrize("result", [np.float32, np.int32])
def test_either_side_of_a_near_jump_passes(result):
    x, scale = normal(200_000, std=30), np.float32([0.03])
    passes = judge(lambda x, scale: np.floor(x / scale).astype(result), x, scale)
    by_reciprocal = np.floor(x * (1 / scale))
    assert (by_reciprocal != np.floor(x / scale)).any()
    assert passes(by_reciprocal)
    assert not passes(np.trunc(x / scale))


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_reference_decides_ties(dtype):
    halves = (np.arange(-20, 20) / 2).astype(dtype)
    passes = judge(np.rint, halves)
    assert passes(np.rint(halves))
    assert not passes(np.floor(halves.astype(float) + 0.5))
    x = RNG(0).integers(2, 6, (20, 9)).astype(dtype)
    passes = judge(lambda x: x.argmax(1), x)
    assert passes(x.argmax(1))
    assert not passes(8 - x[:, ::-1].argmax(1))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("restored", [False, True])
def test_a_tie_between_a_value_and_its_rows_own_scale_may_go_either_way(dtype, restored):
    def quantise(x, rounding=np.rint):
        scale = abs(x).max(1, keepdims=True) / 127
        codes = rounding(x / scale)
        return codes * scale if restored else codes.astype(np.int8)

    x = (np.float32([2, 1, -1, 0.3]) * np.arange(3, 40)[:, None]).astype(dtype)  # 1 gives 63.5
    passes, wide = judge(quantise, x), x.astype(float)
    for nudge in (1 - 1e-7, 1 + 1e-7):
        assert passes(quantise(wide, lambda codes, nudge=nudge: np.rint(codes * nudge)))
    assert not passes(quantise(wide, lambda codes: np.rint(codes * 0.95)))


def test_a_count_may_be_what_the_reference_gives_in_float32():
    def counts(x):
        return np.bincount(np.floor(x + 4).astype(int), minlength=8)

    passes = judge(counts, x := np.float32([-1e-8]))  # x + 4 rounds to 4
    assert passes(counts(x)) and passes(counts(x.astype(float)))
    assert not passes(counts(x + 1))


def test_indices_and_large_integers_are_not_moved():
    table, rows = normal(50, 4), RNG(0).integers(0, 50, 20)
    assert not judge(lambda table, rows: table[rows], table, rows)(table[rows - 1])
    large = np.int64([2**62, 5])
    passes = judge(lambda x: x + 1, large)
    assert passes(large + 1)
    assert not passes(large + np.int64([0, 1]))


@pytest.mark.parametrize(("dtype", "error"), [("float64", 1e-12), ("complex64", 1e-4)])
def test_other_types_have_their_own_rounding(dtype, error):
    x = (
        normal(8, 50) + 1j * normal(8, 50, seed=1) if dtype == "complex64" else normal(8, 50)
    ).astype(dtype)
    passes = judge(lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True), x)
    right = np.exp(x - 1) / np.exp(x - 1).cumsum(1)[:, -1:]
    assert passes(right)
    assert not passes(right * (1 + error))


@pytest.mark.parametrize("shape", [(), (0, 3), (1,)])
def test_the_smallest_shapes_are_judged(shape):
    def reference(x, factor):
        return np.sum(x * x) * factor + 1

    passes = judge(reference, x := normal(*shape), 0.1)
    assert passes(reference(x, 0.1))
    assert not passes(1.001 * reference(x, 0.1))


@pytest.mark.parametrize("axis", [0, 1])
def test_a_large_case_is_cut_only_where_its_rows_are_independent(axis):
    x = normal(512, 512)
    passes, right = judge(lambda x: softmax(x, axis), x), softmax(x, axis)
    assert passes(right)
    right[-1, -1] *= 1.001
    assert not passes(right)


def test_a_large_case_is_probed_where_a_result_needs_it():
    x = normal(1024, 256, mean=1000)
    assert judge(normalise, x)(normalise(x))
    passes = judge(lambda x: x.var(1), x)
    assert passes(x.var(1))
    assert not passes((x * x).mean(1) - x.mean(1) ** 2)


def test_a_large_case_takes_little_memory():
    x = normal(4096, 1024)
    call = Call(megnb.Operator("relu", lambda x: np.maximum(x, 0)), megnb.Case([x]))
    result = np.maximum(x, 0)
    tracemalloc.start()
    assert compare(result, *expect(call, [x])).passed
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2.5 * x.nbytes
