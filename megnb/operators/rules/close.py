"""The rule for any formula: each element's bound comes from how the reference itself behaves.

docs/checking.md explains each part of the bound.
"""

import functools
import math
from dataclasses import replace

import ml_dtypes
import numpy as np

from megnb.operators.case import is_scalar
from megnb.operators.generators import is_inexact
from megnb.operators.rules import (
    Block,
    Evaluation,
    Expected,
    Rule,
    accumulator_of,
    blocks,
    roundoff,
    widen,
)
from megnb.operators.rules.probe import MASK, Probe, centre_and_spread, independent_parts
from megnb.specs import FLOAT32, FLOAT64

ROUNDINGS = 32  # of the accumulator. TF32 errs by 8,192.
HALF_ROUNDINGS = 4
HALF_ERRORS = 3  # times the reference's own, with its steps in a half type
CANCELLED_HALF_ROUNDINGS = 64  # of a typical result: the most that this earns
CANCELLED_ROUNDINGS = 1024  # the most that a reference's own error earns
ROUNDINGS_PER_INDEX = 8  # and more where it builds a table, whose error grows with the index
LONGEST_SUM = 2**18  # terms; a longer sum is taken in parts
LARGE = 2**18  # elements of an input, from which rows are taken a block at a time if they can be

# Moves of the inputs, as shares of their size.
FRESH_STEP = 2.0**-6  # every intermediate value rounds anew
SLOPE_STEP = 2.0**-13  # the reference is still linear, and its own rounding is out of sight
NEAR_STEP = 2.0**-19  # a kernel's rounding may cross a jump that is this near
TIE_STEP = 2.0**-44  # a jump this near is a tie, which the reference decides
SLOPE_DRAWS, ERROR_DRAWS, HALF_DRAWS = 8, 6, 12


class Close(Rule):
    def expect(self, evaluation: Evaluation) -> list[Expected]:
        bounds = _Bounds(evaluation)
        expected = [bounds.expected(k) for k in range(len(bounds.values))]
        if bounds.first_part is evaluation:
            return expected
        pairs = zip(expected, self.expect(bounds.first_part), strict=True)
        return [replace(whole, first_rows=part) for whole, part in pairs]


class _Bounds:
    """The true values of each output `k`, and their bounds, which are probed when first needed."""

    def __init__(self, evaluation: Evaluation) -> None:
        self._evaluation, dtypes = evaluation, evaluation.dtypes
        is_large = any(np.size(x) >= LARGE for x in evaluation.inputs)
        if is_large and (cut := independent_parts(evaluation)):
            shapes, self._unprobed = cut
            # To save memory, values and bounds keep only the digits that matter.
            kept = [FLOAT32 if is_inexact(x) and x.itemsize < 4 else x for x in dtypes]
            self.values = list(map(np.empty, shapes, kept))
            for block, part in self._unprobed:
                for whole, value in zip(self.values, part.on(part.widened()), strict=True):
                    whole[block] = value
        else:
            self._unprobed = [((...,), evaluation)]
            self.values = list(evaluation.on(evaluation.widened()))
        self.first_part = self._unprobed[0][1]
        self._bounds = [
            np.empty(value.shape, ml_dtypes.bfloat16 if dtype.itemsize < 8 else FLOAT64)
            for value, dtype in zip(self.values, dtypes, strict=True)
        ]

    def expected(self, k: int) -> Expected:
        value, dtype = self.values[k], self._evaluation.dtypes[k]
        if not is_inexact(dtype):
            rounds = bool(_float_inputs(self._evaluation))
            return Expected(value, slack=functools.partial(self._explained, k) if rounds else None)
        unit, half = roundoff(accumulator_of(dtype)), _half_roundoff(self._evaluation, k)
        roundings = ROUNDINGS * unit + HALF_ROUNDINGS * half
        typical = min(_typical(value), max(_input_spread(self._evaluation), 1))
        # A kernel may cancel where the reference does not: 1 + erf(x) does, and erfc(-x) does not.
        floor = ROUNDINGS * unit * typical
        zero_floor = min(floor, 2**11 * roundoff(FLOAT64) * typical)  # what float64 may have lost
        floor += 2 * float(ml_dtypes.finfo(dtype).smallest_subnormal) * (dtype.itemsize > 1)

        def least_slack(block: Block) -> np.ndarray:
            size = abs(widen(value[block]))
            return roundings * size + np.where(size > 0, floor, zero_floor)

        def slack(block: Block) -> np.ndarray:
            explained = self._explained(k, block)
            moves = (explained > 0) | (value[block] != 0)
            return explained + np.where(moves, floor, zero_floor)

        def keeps_sign(block: Block) -> np.ndarray:
            return np.asarray(abs(widen(value[block])) > self._explained(k, block))

        expected = Expected(value, slack=slack, keeps_sign=keeps_sign, least_slack=least_slack)
        return replace(expected, sums_to_one=self._sums_to_one(k, half)) if half else expected

    def _sums_to_one(self, k: int, half: float) -> tuple[int, float] | None:
        """In a half type, each probability's bound is too wide to show a sum that lost terms."""
        value, dtype = self.values[k], self._evaluation.dtypes[k]
        if value.dtype.kind != "f" or not ((value >= 0).all() and (value % 1).any()):
            return None
        for axis, length in enumerate(value.shape):
            if (abs(value.sum(axis, FLOAT64) - 1) < 1e-6).all():
                lost = float(ml_dtypes.finfo(dtype).smallest_subnormal) + roundoff(FLOAT32) / 16
                return axis, 2 * HALF_ROUNDINGS * half + length * lost
        return None

    def _explained(self, k: int, block: Block) -> np.ndarray:
        wanted, later = self._bounds[k][block], []
        for place, part in self._unprobed:
            if not np.may_share_memory(wanted, self._bounds[k][place]):
                later.append((place, part))
                continue
            with np.errstate(all="ignore"):
                sensitivity = _Sensitivity(part)
                for output, bounds in enumerate(self._bounds):
                    bounds[place] = 1.01 * sensitivity.bound(output)  # rounded up
        self._unprobed = later
        return widen(wanted)


class _Sensitivity:
    """All that the probes say of a reference. `k` numbers its outputs."""

    def __init__(self, evaluation: Evaluation) -> None:
        self._probe = probe = Probe(evaluation)
        self._dtypes, self._spread = evaluation.dtypes, _input_spread(evaluation)
        self._halves = [_half_roundoff(evaluation, k) for k in range(len(self._dtypes))]
        self._movements = {
            half: probe.movement(half or SLOPE_STEP, SLOPE_DRAWS, half=bool(half))
            for half in sorted(set(self._halves))
        }
        self._near, self._terms = probe.both_sides(NEAR_STEP), probe.terms()
        self._offsets = probe.cancelled_offsets()
        self._own_errors = probe.float32_error(FRESH_STEP, ERROR_DRAWS)
        self._in_float32 = self._in_half = probe.error_as_given(half=False)
        if any(self._halves):
            self._in_half = probe.error_as_given(half=True)
            self._half_errors = probe.half_error(FRESH_STEP, HALF_DRAWS)

    def bound(self, k: int) -> np.ndarray:
        """The error that rounding explains in each element."""
        dtype, half, spread = self._dtypes[k], self._halves[k], self._spread
        size = np.nan_to_num(abs(widen(self._probe.values[k]) * 1.0), posinf=0)
        movement, jump = self._movement_and_jump(k, size)
        if not is_inexact(dtype):
            return np.max([jump, self._in_float32[k], self._in_half[k], movement * bool(half)], 0)

        unit, n = roundoff(accumulator_of(dtype)), min(self._terms[k], LONGEST_SUM)
        # Added one by one, n terms err by √n roundings, and those too small to count are lost.
        bound = (ROUNDINGS + math.sqrt(n) + n / 32) * unit * size
        if self._offsets[k] and size.size:
            # A kernel may take the offset out later than the reference, as x - logsumexp(x) does.
            bound += 2 * unit * self._offsets[k] * np.clip(size, min(np.median(size), 1), 1)
        own = self._own_errors[k] / roundoff(FLOAT32)
        # Where the inputs' squares underflow, the reference has failed in float32, not cancelled.
        scale = max(spread, 1) if spread**2 > np.finfo(FLOAT32).tiny else 0
        most = CANCELLED_ROUNDINGS + ROUNDINGS_PER_INDEX * self._probe.numpy.longest_range
        bound += unit * np.minimum(ROUNDINGS * own, most * (size + scale))
        if half:
            # Steps rounded to a half type cancel as the reference's do, up to a result's size.
            typical, largest = _typical(size), min(size.max(initial=0), 1)
            limit = np.where(own > 16 * size, max(typical, largest), typical)
            # Several roundings add up too: that of x - max(x) is worth four in its exponential.
            rounded = half * np.maximum(
                np.clip(own / 2, size, 2 * size), np.minimum(2 * own, limit)
            )
            # A difference of larger terms, as a divergence is, loses more than its own size can.
            excess = HALF_ERRORS * self._half_errors[k] - 2 * HALF_ROUNDINGS * half * size
            cancelled = np.minimum(excess, CANCELLED_HALF_ROUNDINGS * half * typical)
            bound += np.maximum(HALF_ROUNDINGS * np.maximum(movement, rounded), cancelled)
            bound += np.where(movement > size / 2, 2 * self._in_half[k], 0)
        else:
            bound += (ROUNDINGS / 2 + math.sqrt(n)) * unit / SLOPE_STEP * movement
        if unit == roundoff(FLOAT32):
            bound += np.maximum(jump, 2 * self._in_float32[k])
        return bound

    def _movement_and_jump(self, k: int, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A jump is a change that does not shrink with the move. At a tie, neither counts."""
        half, near = self._halves[k], self._near[k]
        movement = self._movements[half][k]
        jump = np.where(near > movement / 8, near, 0)
        if half:  # a half type's rounding reaches further, and the draws may all have missed
            far = self._probe.both_sides(2 * half, 3, half=True)[k]
            jump = np.maximum(jump, np.where(far > 8 * movement, far, 0))
        if not jump.any():
            return movement, jump
        tied = (jump > 0) & (self._probe.both_sides(TIE_STEP)[k] > jump / 2)
        if tied.any():
            tied &= self._probe.through_ratios(NEAR_STEP)[k] <= jump / 2
        smooth = (half or SLOPE_STEP) * _typical(size) * is_inexact(self._dtypes[k])
        return np.where(tied, np.minimum(movement, smooth), movement), np.where(tied, 0, jump)


def _float_inputs(evaluation: Evaluation) -> list[np.ndarray]:
    return [x for x in evaluation.inputs if not is_scalar(x) and is_inexact(x.dtype)]


def _input_spread(evaluation: Evaluation) -> float:
    return max((centre_and_spread(x)[1] for x in _float_inputs(evaluation)), default=1.0)


def _half_roundoff(evaluation: Evaluation, k: int) -> float:
    """The roundoff of the first float input or of output `k`, if either has a half type, or 0."""
    dtypes = [x.dtype for x in _float_inputs(evaluation)[:1]] + [evaluation.dtypes[k]]
    return max((roundoff(x) for x in dtypes if is_inexact(x) and x.itemsize == 2), default=0.0)


def _typical(value: np.ndarray) -> float:
    """The mean size of the elements, masks aside."""
    total = count = 0.0
    for block in blocks(value.shape):
        sizes = abs(widen(value[block]))
        total += float(np.where(sizes < MASK, sizes, 0).sum())
        count += int((sizes < MASK).sum())
    return total / count if count else MASK
