"""What the results must be, for the values that a case's inputs hold now.

A small case is held to the reference as the Checker would hold it. Of a large case one part is,
and the whole is compared on the device with the naive kernel's result, which that part vouches for.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from megnb.backends.arrays import Array
from megnb.checking.comparison import compare, expect
from megnb.operators.rules import Expected, roundoff, widen
from megnb.problems.base import FLOAT32, FLOATS, Cost
from megnb.suites.slices import Part
from megnb.timing import bulk
from megnb.timing.bulk import Tolerance
from megnb.timing.operands import Operands

SMALL = Cost(bytes=2**20, flops=10**7)  # the reference takes milliseconds
SAMPLED = 4096  # elements that tell a result's typical size

# Two sums may differ by this many roundings of a typical result for each term, and for SPARE more.
ROUNDINGS_PER_TERM, SPARE_TERMS = 4, 256
# A peer may keep sums in the result's own type, and may contract or approximate its arithmetic.
PEER_ROUNDINGS, PEER_LEAST_ERROR = 32, 1e-3
PEER_OUTLIERS = 1e-3  # the share of a quantiser's elements that this may take across a tie

_WHOLE = Part({}, ())


class Oracle:
    def __init__(self, operands: Operands, naive: Callable[..., Any] | None) -> None:
        self._operands, self._backend, call = operands, operands.backend, operands.call
        self._arguments = {**dict(zip(call.names, operands.inputs, strict=True)), **call.params}
        self._whole: list[Array] = []
        is_large = call.cost.bytes > SMALL.bytes or call.cost.flops > SMALL.flops
        slicer = call.operator._slicer
        if naive and slicer and is_large and (part := slicer(**self._arguments)):
            self._expect(part)
            self._whole = self._vouched_results(naive)
        if not self._whole:
            self._expect(_WHOLE)

    def objection(self, results: Sequence[Array]) -> str:
        """Why dense results of the right shapes and types are wrong, or "" if they are right."""
        for number, (result, expected) in enumerate(zip(results, self._expected, strict=True)):
            if self._whole and (found := self._against_whole(number, result)):
                return found
            part = bulk.to_host(self._backend, result[*self._part.where, ...])
            if message := compare(part, expected).message:
                return f"In a slice of the result: {message}" if self._part.where else message
        return ""

    def objection_to_peer(self, results: Sequence[Array]) -> str:
        """As `objection`, but it only asks whether the formula is the right one."""
        found = (self._against_whole(i, x, peer=True) for i, x in enumerate(results))
        return next(filter(None, found), "")

    def _vouched_results(self, naive: Callable[..., Any]) -> list[Array]:
        """Empty if the naive kernel is wrong or raises, which its own row will show."""
        try:
            results = naive(*self._operands.inputs, **self._operands.call.params)
            results = list(results) if isinstance(results, tuple) else [results]
            return [] if self.objection(results) else results
        except MemoryError:
            raise
        except Exception:
            return []

    def _expect(self, part: Part) -> None:
        call, arguments = self._operands.call, {**self._arguments, **part.changes}
        inputs = [
            bulk.to_host(self._backend, x) if isinstance(x, self._backend.xp.ndarray) else x
            for x in map(arguments.pop, call.names)
        ]
        self._part, self._expected = part, expect(call, inputs, arguments)

    def _against_whole(self, number: int, result: Array, *, peer: bool = False) -> str:
        backend, expected = self._backend, self._expected[number]
        if self._whole:
            whole = self._whole[number]
        else:
            with np.errstate(all="ignore"):
                whole = backend.xp.asarray(expected.value.astype(result.dtype, order="C"))
        tolerance = self._tolerance(expected, whole, peer)
        count, first = bulk.differences(backend, result, whole, tolerance)
        forgives = peer and tolerance is not None and not expected.slack
        if count <= (math.ceil(PEER_OUTLIERS * (result.size - 1)) if forgives else 0):
            return ""
        got, wanted = (bulk.to_host(backend, x.reshape(-1)[first:][:1])[0] for x in (result, whole))
        index = list(map(int, np.unravel_index(first, result.shape)))
        source = "the naive kernel" if self._whole else "the reference"
        return (
            f"{count:,} of {result.size:,} elements differ from {source}. "
            f"The first is at {index}: got {got!s}, expected {wanted!s}."
        )

    def _tolerance(self, expected: Expected, whole: Array, peer: bool) -> Tolerance | None:
        if expected.bits or whole.dtype not in FLOATS:
            return None
        if not (peer or expected.slack):
            return Tolerance()
        tail = bulk.to_host(self._backend, whole.reshape(-1)[-SAMPLED:])
        typical, unit = max(map(_typical, (expected.value, tail))), roundoff(whole.dtype)
        roundings = ROUNDINGS_PER_TERM * ((expected.terms or 0) + SPARE_TERMS)
        summed = roundings * min(unit, roundoff(FLOAT32))
        loose = max(PEER_ROUNDINGS * unit, PEER_LEAST_ERROR) if peer else 0.0
        underflow = float(ml_dtypes.finfo(whole.dtype).smallest_subnormal)
        return Tolerance((summed + loose) * typical + underflow, 3 * unit + loose)


def _typical(values: np.ndarray) -> float:
    """The root mean square of the values that are finite and not zero."""
    values = widen(values)
    values = values[np.isfinite(values) & (values != 0)]
    return float(np.sqrt(np.mean(values**2))) if values.size else 0.0
