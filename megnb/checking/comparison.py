"""Hold a result to what is expected of it, a block at a time."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from megnb.operators.call import Call
from megnb.operators.generators import is_inexact
from megnb.operators.operator import rule_of
from megnb.operators.rules import Block, Evaluation, Expected, blocks, roundoff, widen
from megnb.specs import Shape


class Epsilon(NamedTuple):
    """MegDNN's limits on e = (a - b) / max(|a|, |b|, 1): max |e|, mean |e| and |mean e|."""

    largest: float
    mean: float
    bias: float


@dataclass(frozen=True)
class Comparison:
    """It passed if there is no `message`. `ratio` is the worst error over its tolerance."""

    ratio: float
    exact: bool  # whether the tolerance is zero
    terms: int | None = None
    message: str = ""

    @property
    def passed(self) -> bool:
        return not self.message


def expect(
    call: Call, inputs: Sequence[Any], params: Mapping[str, Any] | None = None, log: Any = None
) -> list[Expected]:
    """What each output must be, by the operator's rule. `params` replace the call's own.

    NumPy writes to the file `log` whenever the reference makes a NaN, or an integer from one.
    """
    dtypes = [spec.dtype for spec in call.outputs]
    uses_torch = call.operator.arrays == "torch"
    evaluation = Evaluation(call.reference, inputs, params or call.params, dtypes, uses_torch)
    with np.errstate(all="ignore", invalid="log" if log else "ignore", call=log):
        return rule_of(call.operator).expect(evaluation)


def expect_exactly(
    call: Call, inputs: Sequence[Any], params: Mapping[str, Any] | None = None
) -> list[Expected]:
    """As `expect`, for inputs whose sums are exact."""
    evaluation = Evaluation(call.reference, inputs, params or call.params, ())
    return list(map(Expected, evaluation.on(evaluation.widened())))


def longest_sum(expected: Sequence[Expected]) -> int | None:
    return max((x.terms for x in expected if x.terms is not None), default=None)


def compare(actual: np.ndarray, expected: Expected, epsilon: Epsilon | None = None) -> Comparison:
    """Judge one output of the right shape: by MegDNN's rule if given `epsilon`."""
    inexact = is_inexact(actual.dtype)
    exact = is_exact(actual.dtype, expected, epsilon)
    worst, where, wrong, done, absolute, signed = 0.0, 0, 0, 0, 0.0, 0.0
    for _, ratios in _ratios(actual, expected, epsilon):
        if epsilon and inexact:
            signed += float(ratios.sum())
            ratios = abs(ratios)
            absolute += float(ratios.sum())
        if (largest := float(ratios.max())) > worst:
            worst, where = largest, done + int(ratios.argmax())
        wrong += int(np.count_nonzero(ratios > 1)) if largest > 1 else 0
        done += ratios.size
    if wrong:
        index = tuple(map(int, np.unravel_index(where, actual.shape)))
        message = f"{wrong:,} of {done:,} elements are wrong. " if done > 1 else ""
        message += _describe(actual, expected, index, worst, exact)
        message += f" under MegDNN's rule with epsilon {epsilon.largest:g}." if epsilon else "."
        return Comparison(worst, exact, expected.terms, message)
    if expected.sums_to_one and not epsilon:
        axis, allowed = expected.sums_to_one
        if (off := float(abs(actual.sum(axis, np.float64) - 1).max())) > allowed:
            message = f"Its sums along axis {axis} should be 1, but are off by up to {off:.3g}."
            return Comparison(off / allowed, exact, expected.terms, message)
    if epsilon and done:
        for name, total, limit in (
            ("mean error", absolute, epsilon.mean),
            ("bias", signed, epsilon.bias),
        ):
            if (mean := abs(total) / done * epsilon.largest) > limit:
                message = f"The {name} is {mean:.3g}, above MegDNN's limit of {limit:g}."
                return Comparison(
                    mean / limit if limit else math.inf, exact, expected.terms, message
                )
    return Comparison(worst, exact, expected.terms)


def is_exact(dtype: np.dtype, expected: Expected, epsilon: Epsilon | None) -> bool:
    """Whether the tolerance is zero."""
    return not (is_inexact(dtype) and (epsilon or expected.slack))


def wrong_elements(actual: np.ndarray, expected: Expected, epsilon: Epsilon | None) -> np.ndarray:
    mask = np.zeros(actual.shape, bool)
    for block, ratios in _ratios(actual, expected, epsilon):
        mask[block] = abs(ratios) > 1
    return mask


def tolerance(expected: Expected, block: Block, dtype: np.dtype) -> np.ndarray:
    """The slack, and then one rounding to `dtype`."""
    slack = expected.slack(block) if expected.slack else 0.0
    half_subnormal = float(ml_dtypes.finfo(dtype).smallest_subnormal) / 2
    return slack + roundoff(dtype) * (abs(widen(expected.value[block])) + slack) + half_subnormal


def bits_of(array: np.ndarray) -> np.ndarray:
    return array.view(f"u{array.dtype.itemsize}" if array.dtype.itemsize <= 8 else "u8, u8")


def _ratios(
    actual: np.ndarray, expected: Expected, epsilon: Epsilon | None
) -> Iterator[tuple[Block, np.ndarray]]:
    """Each element's error over its tolerance: infinite where no error is allowed, never NaN."""
    dtype = actual.dtype
    for block in blocks(actual.shape):
        with np.errstate(all="ignore"):
            got = actual[block]
            if is_inexact(dtype) and expected.slack and not epsilon:
                ratios = _against_bound(got, expected, block)
            else:
                wanted = expected.value[block].astype(dtype, copy=False)
                if is_inexact(dtype) and epsilon:
                    ratios = _against_epsilon(widen(got), widen(wanted), epsilon)
                else:
                    ratios = _against_equal(got, wanted, expected.bits)
                    if expected.slack and not epsilon and ratios.any():  # integers beside a jump
                        distance = abs(np.subtract(got, wanted, dtype=float))
                        ratios = np.where(
                            np.maximum(distance, 1) <= expected.slack(block), 0, ratios
                        )
        yield block, ratios


def _against_equal(got: np.ndarray, wanted: np.ndarray, bits: bool) -> np.ndarray:
    same = bits_of(got) == bits_of(wanted)
    if same.all():
        return ~same
    got, wanted = widen(got), widen(wanted)
    if not bits and is_inexact(got.dtype):
        same = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
    return np.where(same, 0.0, math.inf)


def _against_bound(got: np.ndarray, expected: Expected, block: Block) -> np.ndarray:
    dtype, got, wanted = got.dtype, widen(got), widen(expected.value[block])
    opposed = expected.keeps_sign is not None and (got * wanted.conj()).real < 0
    if expected.least_slack and not np.any(opposed):
        least = tolerance(replace(expected, slack=expected.least_slack), block, dtype)
        ratios = np.where(got == wanted, 0.0, abs(got - wanted) / least)
        if (ratios <= 0.5).all():  # a close call is measured against the true tolerance
            return ratios
    allowed = tolerance(expected, block, dtype)
    ratios = np.where(got == wanted, 0.0, abs(got - wanted) / allowed)
    if expected.keeps_sign:
        ratios = np.where(opposed & expected.keeps_sign(block), math.inf, ratios)
    finite = np.isfinite(got)
    if finite.all() and np.isfinite(ratios).all():
        return ratios
    overflows = abs(wanted) + allowed > float(ml_dtypes.finfo(dtype).max)
    excused = overflows & ~finite & (got * wanted == math.inf)
    if expected.may_be_lost:  # in a sum, any non-finite value will do for another
        excused |= ~finite & (expected.may_be_lost(block) | ~np.isfinite(wanted))
    excused |= np.isnan(got) & np.isnan(wanted)
    return np.where(excused, 0.0, np.where(np.isfinite(ratios), ratios, math.inf))


def _against_epsilon(got: np.ndarray, wanted: np.ndarray, epsilon: Epsilon) -> np.ndarray:
    errors = (got - wanted) / np.maximum(np.maximum(abs(got), abs(wanted)), 1)
    errors = abs(errors) if errors.dtype.kind == "c" else errors
    ratios = np.where(errors == 0, 0.0, errors / epsilon.largest)
    return np.where(np.isfinite(ratios), ratios, math.inf)


def _describe(
    actual: np.ndarray, expected: Expected, index: Shape, ratio: float, exact: bool
) -> str:
    cell: Block = (*index, ...)
    with np.errstate(all="ignore"):
        got, wanted = actual[cell], expected.value[cell].astype(actual.dtype)
    texts = [_text(x) for x in (got, wanted)]
    if texts[0] == texts[1] and actual.dtype.itemsize <= 8:
        texts = [f"{_text(x)} (bits {int(bits_of(x)):#x})" for x in (got, wanted)]
    excess = "" if exact or math.isinf(ratio) else f", {ratio:,.2f} times the tolerance"
    which = "first" if math.isinf(ratio) else "worst"
    return f"The {which} is at {list(index)}: got {texts[0]}, expected {texts[1]}{excess}"


def _text(cell: np.ndarray) -> str:
    value = (cell.view(np.uint8) if cell.dtype == bool else widen(cell)).item()
    return f"{value:.9g}" if is_inexact(cell.dtype) and cell.dtype.itemsize < 8 else str(value)
