"""Values that break kernels, after the faults that people report most. See docs/checking.md."""

import functools
import io
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from megnb.checking import hints
from megnb.checking.bench import Bench
from megnb.checking.comparison import Epsilon, expect
from megnb.checking.failure import Failure, first_index, stage
from megnb.checking.judging import Results, judge, label
from megnb.operators.call import HALVES, Call
from megnb.operators.family import is_included
from megnb.operators.generators import Uniform, is_inexact
from megnb.operators.operator import Operator
from megnb.operators.rules import BLOCK_ELEMENTS, Expected, accumulator_of, blocks, roundoff, widen
from megnb.specs import FLOAT16, FLOAT32, FLOATS, Spec

NONE, FEW, SEARCH = range(3)  # efforts
ROUNDINGS = 32  # of a typical result on ordinary inputs, which any element may be off by
FIRST_DRAW = 16  # the guards have the seeds below


class Recipe(NamedTuple):
    words: str
    change: Callable[[np.ndarray, np.dtype], np.ndarray]  # of standard normal values
    effort: int = SEARCH
    keeps_scale: bool = False  # so that a tolerance chosen for ordinary inputs still fits
    ties: bool = False
    # The types in which honest kernels fail on it if they multiply inputs, as attention does.
    too_much_for_products: Collection[np.dtype] = ()


def _large(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """exp overflows float32 above 88, and a reference's float64 above 709."""
    x *= 30
    x.flat[x.argmax()], x.flat[x.argmin()] = 120, -120 if x.size > 1 else 120
    return x


def _very_large(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return x * (300 if dtype == FLOAT16 else 1e4)


def _with_large_mean(sign: int, x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """As large as leaves the type some digits for what varies."""
    if dtype not in HALVES:
        return x + sign * 1000
    # PyTorch's batch_norm rounds its mean to a half type. That costs nothing where the mean is
    # exactly 100, as it is along every axis here: differences around a ring add up to zero.
    axes = [axis for axis, size in enumerate(x.shape) if size > 1]
    spacing = 128 * roundoff(dtype)  # of the type's values near 100
    x = np.round(x / (spacing * 2 ** (len(axes) / 2))) * spacing
    for axis in axes:
        x = x - np.roll(x, 1, axis)
    return x + sign * 100


def _zero_rows(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The first slice along every axis, since any of them may be the one that is reduced."""
    for axis in range(x.ndim):
        x.swapaxes(0, axis)[0] = 0
    return x if x.ndim > 1 else 0 * abs(x)


def _equal_rows(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return np.broadcast_to(np.round(8 * x[..., :1]) / 4 + 0.0, x.shape)


def _masked(value: float, x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """In turn, half of a row, one element, and all but one."""
    rows = x.reshape(-1, width := x.shape[-1])
    counts = np.resize([width // 2, min(1, width - 1), width - 1], len(rows))
    lowest = -1e4 if dtype == FLOAT16 and np.isfinite(value) else value
    return np.where(np.arange(width) < counts[:, None], lowest, rows)


def _far_below_zero(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return -(1 + abs(x)) * (1e4 if dtype == FLOAT16 else 1e9)


def _peaks_at_the_ends(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """A term that a loop's bound drops is lost in a half type's rounding, unless it weighs much."""
    x[..., [0, -1]] += min(4 + x.shape[-1] ** 0.5, 30)
    return x


RECIPES = (
    Recipe("large values", _large, FEW),
    Recipe("tiny values", lambda x, dtype: x * (1e-3 if dtype == FLOAT16 else 1e-6), FEW, True),
    Recipe(
        "a large negative mean",
        functools.partial(_with_large_mean, -1),
        FEW,
        too_much_for_products=HALVES,
    ),
    Recipe("rows that are all zero", _zero_rows, FEW, keeps_scale=True, ties=True),
    Recipe("rows that are all negative", lambda x, _: -1 - abs(x), keeps_scale=True),
    Recipe("a large mean", functools.partial(_with_large_mean, 1), too_much_for_products=HALVES),
    Recipe("very large values", _very_large, too_much_for_products=FLOATS),
    Recipe("rows far below zero", _far_below_zero, too_much_for_products=FLOATS),
    Recipe("rows that are all equal", _equal_rows, keeps_scale=True, ties=True),
    Recipe("ties", lambda x, _: np.clip(np.round(2 * x) / 2 + 0.0, -1, 1), SEARCH, True, True),
    Recipe("a mask of -inf at each row's start", functools.partial(_masked, -np.inf)),
    Recipe(
        "a large finite mask at each row's start",
        functools.partial(_masked, -1e9),
        too_much_for_products=FLOATS,
    ),
    Recipe("a peak at both ends of each row", _peaks_at_the_ends, FEW),
    Recipe(
        "rows far above zero",
        lambda x, dtype: -_far_below_zero(x, dtype),
        too_much_for_products=FLOATS,
    ),
)


@dataclass(frozen=True)
class Draw:
    """The inputs that a bench holds now. If `rough`, a result need only be finite."""

    call: Call
    recipe: Recipe
    changed: Sequence[int]
    expected: Sequence[Expected]
    epsilon: Epsilon | None
    rough: bool
    first_rows: Sequence[Expected]  # these must be right even so

    @contextmanager
    def stage(self) -> Iterator[None]:
        names = " and ".join(self.call.names[position] for position in self.changed)
        try:
            with stage("hard", f"With {self.recipe.words} in {names}: "):
                yield
        except Failure as failure:
            if failure.cause == "invalid":  # a user's function refuses the reference here
                return
            if self.recipe.ties and not callable(self.call.operator.compare):
                failure.hint = failure.hint or hints.TIES * (
                    failure.ratio is not None or gives_integers(self.call)
                )
            raise

    def require_right(self, results: Results) -> None:
        if not self.rough:
            judge(results, self.expected, self.epsilon)
            return
        for position, (got, truth) in enumerate(zip(results, self.expected, strict=True)):
            if (lost := np.asarray(~np.isfinite(got) & np.isfinite(truth.value))).any():
                index = first_index(lost)
                message = (
                    f"{label(position, len(results))}{lost.sum():,} of {lost.size:,} elements are "
                    f"not finite. The first is at {list(index)}: got {got[index]}, expected "
                    f"{truth.value[index]}."
                )
                raise Failure("value", message, lost)
        if self.first_rows:
            places = (tuple(map(slice, x.value.shape)) for x in self.first_rows)
            with stage("value", "In its first rows: "):
                judge([got[at] for got, at in zip(results, places, strict=True)], self.first_rows)


def default_effort(operator: Operator) -> int:
    """megnb's own operators have hard cases in their suites, and sums get inputs of their own."""
    return NONE if is_included(operator) or operator.compare == "sums" else FEW


def draws(
    bench: Bench, seed: int, effort: int, epsilon: Epsilon | None, rough: bool
) -> Iterator[Draw]:
    """Load one hard input after another, leaving out those on which the reference is undefined."""
    call = bench.call
    if not (groups := _groups(call, effort) if effort else []):
        return
    floors, has_products = _floors(call, seed), _multiplies_inputs(call)
    is_judged, has_integers = callable(call.operator.compare), gives_integers(call)
    # A user's tolerance was chosen for ordinary inputs.
    needs_scale = bool(epsilon) or (is_judged and not has_integers)
    is_coarse = has_products and call.dtype in HALVES
    for number, recipe in enumerate(RECIPES, FIRST_DRAW):
        if recipe.effort > effort or (has_products and call.dtype in recipe.too_much_for_products):
            continue
        if recipe.ties and has_integers and not is_judged and effort < SEARCH:
            continue  # which of two ties an index names is rarely meant
        for changed in groups:
            inputs = bench.load(_values(call, recipe, changed, seed, number))
            expected = defined(call, inputs)
            if expected and not _masks_nothing(call, inputs, changed, expected):
                # One input that is large magnifies what another loses to honest cancellation.
                is_loose = is_coarse or (len(changed) > 1 and not recipe.keeps_scale)
                is_rough = (rough or is_loose) and any(x.slack for x in expected)
                is_rough |= needs_scale and not recipe.keeps_scale
                rows = [x.first_rows for x in expected if x.first_rows]
                rows = [] if is_loose or epsilon else list(map(_eased, rows, floors))
                expected = list(map(_eased, expected, floors))
                yield Draw(call, recipe, changed, expected, epsilon, is_rough, rows)
            del expected  # which makes room for the next


@np.errstate(all="ignore")
def defined(call: Call, inputs: Sequence[Any]) -> list[Expected] | None:
    """What is expected, unless the reference raises, or gives what the result cannot hold."""
    log = io.StringIO()
    try:
        expected = expect(call, inputs, log=log)
    except Exception:
        return None
    if "cast" in log.getvalue() or (log.getvalue() and gives_integers(call)):
        return None  # an integer was made from NaN
    for value, spec in zip((x.value for x in expected), call.outputs, strict=True):
        if value.shape != spec.shape:
            return None
        alike = [x for x in inputs if np.shape(x) == value.shape and isinstance(x, np.ndarray)]
        for block in blocks(value.shape) if is_inexact(spec.dtype) else ():
            fits = abs(widen(value[block])) <= np.float64(ml_dtypes.finfo(spec.dtype).max) / 2
            for x in alike:  # a mask may stay one, as in log-softmax
                fits |= (x[block] == -np.inf) & (value[block] == -np.inf)
            if not np.all(fits):
                return None
    return expected


def _masks_nothing(
    call: Call, inputs: Sequence[Any], changed: Sequence[int], expected: Sequence[Expected]
) -> bool:
    """Whether there is -inf that changes no other element, as in an optimiser's step."""
    masks = {i: mask for i in changed if (mask := inputs[i] == -np.inf).any()}
    if not masks:
        return False
    try:
        masked = [
            np.any([np.broadcast_to(mask, x.value.shape) for mask in masks.values()], 0)
            for x in expected
        ]
    except ValueError:  # a result has another shape, so it is not taken element by element
        return False
    zeroed = [
        np.where(masks[i], np.zeros_like(x), x) if i in masks else x for i, x in enumerate(inputs)
    ]
    others = defined(call, zeroed)
    return others is not None and all(
        ((a.value == b.value) | at).all() for a, b, at in zip(expected, others, masked, strict=True)
    )


def gives_integers(call: Call) -> bool:
    return not all(is_inexact(spec.dtype) for spec in call.outputs)


def _multiplies_inputs(call: Call) -> bool:
    """Whether it may: it has several float inputs that are more than a row of weights."""
    floats = (x for x in call.inputs if isinstance(x, Spec) and x.dtype in FLOATS)
    return sum(sum(size > 1 for size in x.shape) > 1 for x in floats) > 1


def of_highest_rank(call: Call, positions: Sequence[int]) -> list[int]:
    rank = max((len(call.inputs[position].shape) for position in positions), default=0)
    return [position for position in positions if len(call.inputs[position].shape) == rank]


def _groups(call: Call, effort: int) -> list[list[int]]:
    """The inputs to change at once: those of the highest rank, and in a search each alone too."""
    free = [
        position
        for position, spec in enumerate(call.inputs)
        if call.is_drawn(position) and spec.dtype in FLOATS and spec.size
        if (rng := call.case.rngs.get(position)) is None
        or (effort == SEARCH and isinstance(rng, Uniform))
    ]
    main = of_highest_rank(call, free)
    alone = [[position] for position in free if effort == SEARCH and [position] != main]
    return [main, *alone] if free else []


def _values(call: Call, recipe: Recipe, changed: Sequence[int], *seeds: int) -> list[Any]:
    values, rng = call.generate(*seeds), call.rng(*seeds, 1)
    for position in changed:
        shape, dtype = call.inputs[position]
        hard = recipe.change(rng.standard_normal(shape or 1, FLOAT32), dtype).reshape(shape)
        if isinstance(given := call.case.rngs.get(position), Uniform):  # which leaves out `high`
            hard = np.clip(hard, given.low, widen(values[position]).max())
        values[position] = np.asarray(hard, dtype)
    return values


def _floors(call: Call, seed: int) -> list[float]:
    """Errors that ordinary inputs excuse: exp(x) - 1 is not wrong for lacking digits near 0."""
    if not (ordinary := defined(call, call.generate(seed, 0))):
        return [0.0] * len(call.outputs)
    return [_floor(x.value, spec.dtype) for x, spec in zip(ordinary, call.outputs, strict=True)]


def _floor(ordinary: np.ndarray, dtype: np.dtype) -> float:
    if not (is_inexact(dtype) and ordinary.size):
        return 0.0
    typical = min(float(abs(widen(ordinary.flat[:BLOCK_ELEMENTS])).mean()), 1)
    half = roundoff(dtype) if dtype in HALVES else 0.0
    return typical * (ROUNDINGS * roundoff(accumulator_of(dtype)) + 2 * half)


def _eased(expected: Expected, floor: float) -> Expected:
    if not (floor and (slack := expected.slack)):
        return expected
    least = expected.least_slack
    return replace(
        expected,
        slack=lambda block: slack(block) + floor,
        least_slack=least and (lambda block: least(block) + floor),
        keeps_sign=None,
    )
