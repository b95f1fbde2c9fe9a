"""Hold a result to what is expected of it, a block at a time, in NumPy or CuPy."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from megnb.backends.arrays import Array
from megnb.operators.call import Call
from megnb.operators.operator import rule_of
from megnb.operators.rules import Block, Evaluation, Expected, blocks, roundoff, widen
from megnb.problems.base import Shape
from megnb.suites.generators import is_inexact


class Epsilon(NamedTuple):
    """MegDNN's limits on e = (a - b) / max(|a|, |b|, 1): max |e|, mean |e| and |mean e|."""

    largest: float
    mean: float
    bias: float


@dataclass(frozen=True)
class Verdict:
    """It passed if there is no `message`. `ratio` is the worst error over its tolerance."""

    ratio: float
    exact: bool  # whether the tolerance is zero
    terms: int | None = None
    message: str = ""

    @property
    def passed(self) -> bool:
        return not self.message


def expect(
    call: Call,
    inputs: Sequence[Any],
    evaluate: Callable[..., Any] | None = None,
    xp: ModuleType = np,
) -> list[Expected]:
    """What each output of `call` on `inputs` must be, by its operator's rule.

    `evaluate` stands in for the reference. It takes `xp`'s arrays, also in float64.
    """
    dtypes = [spec.dtype for spec in call.outputs]
    evaluation = Evaluation(evaluate or call.operator.reference, inputs, call.params, dtypes, xp)
    with np.errstate(all="ignore"):
        return rule_of(call.operator).expect(evaluation)


def compare(
    actual: Array, expected: Expected, xp: ModuleType = np, epsilon: Epsilon | None = None
) -> Verdict:
    """Judge one output of the right shape: by MegDNN's rule if given `epsilon`."""
    inexact = is_inexact(actual.dtype)
    exact = not (inexact and (epsilon or expected.slack))
    worst, where, wrong, done, absolute, signed = 0.0, 0, 0, 0, 0.0, 0.0
    for _, ratios in _ratios(actual, expected, xp, epsilon):
        if epsilon and inexact:
            signed += float(ratios.sum())
            ratios = abs(ratios)
            absolute += float(ratios.sum())
        if (largest := float(ratios.max())) > worst:
            worst, where = largest, done + int(ratios.argmax())
        wrong += int(xp.count_nonzero(ratios > 1)) if largest > 1 else 0
        done += ratios.size
    if wrong:
        index = tuple(map(int, np.unravel_index(where, actual.shape)))
        message = f"{wrong:,} of {done:,} elements are wrong. " if done > 1 else ""
        message += _describe(actual, expected, index, worst, exact)
        message += f" under MegDNN's rule with epsilon {epsilon.largest:g}." if epsilon else "."
        return Verdict(worst, exact, expected.terms, message)
    if epsilon and done:
        for name, total, limit in (
            ("mean error", absolute, epsilon.mean),
            ("bias", signed, epsilon.bias),
        ):
            if (mean := abs(total) / done * epsilon.largest) > limit:
                message = f"The {name} is {mean:.3g}, above MegDNN's limit of {limit:g}."
                return Verdict(mean / limit if limit else math.inf, exact, expected.terms, message)
    return Verdict(worst, exact, expected.terms)


def wrong_elements(actual: np.ndarray, expected: Expected, epsilon: Epsilon | None) -> np.ndarray:
    mask = np.zeros(actual.shape, bool)
    for block, ratios in _ratios(actual, expected, np, epsilon):
        mask[block] = abs(ratios) > 1
    return mask


def tolerance(expected: Expected, block: Block, dtype: np.dtype) -> Array:
    """The slack, and then one rounding to `dtype`."""
    slack = expected.slack(block) if expected.slack else 0.0
    half_subnormal = float(ml_dtypes.finfo(dtype).smallest_subnormal) / 2
    return slack + roundoff(dtype) * (abs(widen(expected.value[block])) + slack) + half_subnormal


def bits_of(array: Array) -> Array:
    return array.view(f"u{array.dtype.itemsize}" if array.dtype.itemsize <= 8 else "u8, u8")


def _ratios(
    actual: Array, expected: Expected, xp: ModuleType, epsilon: Epsilon | None
) -> Iterator[tuple[Block, Array]]:
    """Each element's error over its tolerance: infinite where no error is allowed, never NaN."""
    dtype = actual.dtype
    for block in blocks(actual.shape, xp):
        with np.errstate(all="ignore"):
            got = actual[block]
            if is_inexact(dtype) and expected.slack and not epsilon:
                ratios = _against_bound(got, expected, block, xp)
            else:
                wanted = expected.value[block].astype(dtype, copy=False)
                if is_inexact(dtype) and epsilon:
                    ratios = _against_epsilon(widen(got), widen(wanted), epsilon, xp)
                else:
                    ratios = _against_equal(got, wanted, expected.bits, xp)
        yield block, ratios


def _against_equal(got: Array, wanted: Array, bits: bool, xp: ModuleType) -> Array:
    same = bits_of(got) == bits_of(wanted)
    if same.all():
        return ~same
    got, wanted = widen(got), widen(wanted)
    if not bits and is_inexact(got.dtype):
        same = (got == wanted) | (xp.isnan(got) & xp.isnan(wanted))
    return xp.where(same, 0.0, math.inf)


def _against_bound(got: Array, expected: Expected, block: Block, xp: ModuleType) -> Array:
    dtype, got, wanted = got.dtype, widen(got), widen(expected.value[block])
    allowed = tolerance(expected, block, dtype)
    ratios = xp.where(got == wanted, 0.0, abs(got - wanted) / allowed)
    finite = xp.isfinite(got)
    if finite.all() and xp.isfinite(ratios).all():
        return ratios
    overflows = abs(wanted) + allowed > float(ml_dtypes.finfo(dtype).max)
    excused = overflows & ~finite & (got * wanted == math.inf)
    if expected.may_be_lost:  # in a sum, any non-finite value will do for another
        excused |= ~finite & (expected.may_be_lost(block) | ~xp.isfinite(wanted))
    excused |= xp.isnan(got) & xp.isnan(wanted)
    return xp.where(excused, 0.0, xp.where(xp.isfinite(ratios), ratios, math.inf))


def _against_epsilon(got: Array, wanted: Array, epsilon: Epsilon, xp: ModuleType) -> Array:
    errors = (got - wanted) / xp.maximum(xp.maximum(abs(got), abs(wanted)), 1)
    errors = abs(errors) if errors.dtype.kind == "c" else errors
    ratios = xp.where(errors == 0, 0.0, errors / epsilon.largest)
    return xp.where(xp.isfinite(ratios), ratios, math.inf)


def _describe(actual: Array, expected: Expected, index: Shape, ratio: float, exact: bool) -> str:
    cell = (*index, ...)
    with np.errstate(all="ignore"):
        got, wanted = actual[cell], expected.value[cell].astype(actual.dtype)
    texts = [_text(x) for x in (got, wanted)]
    if texts[0] == texts[1] and actual.dtype.itemsize <= 8:
        texts = [f"{_text(x)} (bits {int(bits_of(x)):#x})" for x in (got, wanted)]
    excess = "" if exact or math.isinf(ratio) else f", {ratio:,.2f} times the tolerance"
    which = "first" if math.isinf(ratio) else "worst"
    return f"The {which} is at {list(index)}: got {texts[0]}, expected {texts[1]}{excess}"


def _text(cell: Array) -> str:
    value = (cell.view(np.uint8) if cell.dtype == bool else widen(cell)).item()
    return f"{value:.9g}" if is_inexact(cell.dtype) and cell.dtype.itemsize < 8 else str(value)
