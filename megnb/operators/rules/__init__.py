"""What counts as a right result: what a rule is given and answers, and the rule of equality."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from megnb.operators.case import is_scalar
from megnb.operators.generators import is_inexact
from megnb.specs import FLOAT32, FLOAT64, Shape

Block = tuple[Any, ...]  # an index that cuts a view out of an array

BLOCK_ELEMENTS = 2**16  # few enough for a cache


@dataclass(frozen=True)
class Expected:
    """One output's true `value`. Without `slack`, a result must equal it, once rounded."""

    value: np.ndarray
    bits: bool = False  # whether -0 and NaN payloads count
    slack: Callable[[Block], np.ndarray] | None = None  # the error allowed before the last rounding
    may_be_lost: Callable[[Block], np.ndarray] | None = None  # where a non-finite result will do
    terms: int | None = None  # in the longest sum
    keeps_sign: Callable[[Block], np.ndarray] | None = None  # where no slack excuses the other sign
    # No more than `slack`, and quicker to find. A block within it needs no closer look.
    least_slack: Callable[[Block], np.ndarray] | None = None
    sums_to_one: tuple[int, float] | None = None  # along this axis, and within this error
    # Of a large result, a block at its start, whose slack takes little time to find.
    first_rows: "Expected | None" = None


@dataclass(frozen=True)
class Evaluation:
    """`function(*inputs, **params)`, whose outputs have the types `dtypes`."""

    function: Callable[..., Any]
    inputs: Sequence[Any]
    params: Mapping[str, Any]
    dtypes: Sequence[np.dtype]
    uses_torch: bool = False  # which, unlike NumPy, sums a half type in float32

    def on(self, inputs: Sequence[Any], /, **changes: Any) -> tuple[np.ndarray, ...]:
        results = self.function(*inputs, **{**self.params, **changes})
        return tuple(map(np.asarray, results if isinstance(results, tuple) else (results,)))

    def widened(self) -> list[Any]:
        return [widen(x) for x in self.inputs]


class Rule:
    def expect(self, evaluation: Evaluation) -> list[Expected]:
        raise NotImplementedError

    def exact_inputs(
        self, rng: np.random.Generator, inputs: Sequence[Any], params: Mapping[str, Any]
    ) -> list[Any] | None:
        """Inputs like these whose sums come out the same in any order, if there are sums."""
        return None


@dataclass(frozen=True)
class Equal(Rule):
    bits: bool

    def expect(self, evaluation: Evaluation) -> list[Expected]:
        return [Expected(value, self.bits) for value in evaluation.on(evaluation.inputs)]


def widen(x: Any) -> Any:
    """A float array in double precision. Anything else is returned as it is."""
    if is_scalar(x):
        return x
    wide = np.complex128 if x.dtype.kind == "c" else FLOAT64
    return x.astype(wide, copy=False) if is_inexact(x.dtype) else x


def roundoff(dtype: np.dtype) -> float:
    return float(ml_dtypes.finfo(dtype).eps) / 2


def blocks(shape: Shape) -> Iterator[Block]:
    """Cut `shape` into views of bounded size and the same rank, in C order."""
    if 0 in shape:
        return
    if math.prod(shape) <= BLOCK_ELEMENTS:
        yield (...,)
        return
    axis = next(
        axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= BLOCK_ELEMENTS
    )
    step = BLOCK_ELEMENTS // math.prod(shape[axis + 1 :])
    for *outer, start in itertools.product(*map(range, shape[:axis]), range(0, shape[axis], step)):
        yield (*(slice(i, i + 1) for i in outer), slice(start, start + step))


def accumulator_of(dtype: np.dtype) -> np.dtype:
    return FLOAT64 if roundoff(dtype) < roundoff(FLOAT32) else FLOAT32
