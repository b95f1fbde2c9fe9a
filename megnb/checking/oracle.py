"""Judge results where they lie, for the values that a bench's inputs hold now.

A small case is held to the reference. Of a large case one slice is, and the whole is compared on
the device with the naive kernel's result, which that slice vouches for. Where that comparison
leaves a doubt, the reference decides.
"""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import ml_dtypes
import numpy as np

from megnb.backends.arrays import Array
from megnb.checking import bulk, hints
from megnb.checking.bench import Bench
from megnb.checking.bulk import Tolerance
from megnb.checking.comparison import expect, expect_exactly, longest_sum
from megnb.checking.failure import Failure, stage
from megnb.checking.judging import all_nan, judge, judge_case
from megnb.operators.call import Call
from megnb.operators.rules import Expected, blocks, roundoff, widen
from megnb.specs import FLOAT32, FLOATS, Cost

SMALL = Cost(bytes=2**20, flops=10**7)  # the reference takes milliseconds
SAMPLED = 4096  # elements that tell a result's typical size

# Two sums are wrong beyond doubt if they differ by more than this many roundings of a typical
# result for each term, and for SPARE_TERMS more.
ROUNDINGS_PER_TERM, SPARE_TERMS = 4, 256
# A peer may keep sums in the result's own type, and may contract or approximate its arithmetic.
PEER_ROUNDINGS, PEER_LEAST_ERROR = 32, 1e-3
PEER_OUTLIERS = 1e-3  # the share of a quantiser's elements that this may take across a tie


class Oracle:
    """`fill` stores the inputs, whose sums may be `exact`. Results are dense on the backend."""

    def __init__(self, bench: Bench, fill: Callable[[], Any], *, exact: bool = False) -> None:
        self._backend, self._call, self._exact = bench.backend, bench.call, exact
        call, operator = self._call, self._call.operator
        self._arguments = {**dict(zip(call.names, bench.inputs, strict=True)), **call.params}
        self._naive: list[Array] = []
        fill()
        # MegDNN's rule limits the mean error too, and a user's function may ask anything.
        takes_all = call.case.epsilon is not None or callable(operator.compare)
        if is_large(call) and operator.naive and operator.slicer and not takes_all:
            with suppress(Failure):  # the naive kernel's own row will show it
                self._consult(bench, operator.naive, operator.slicer(**self._arguments))
        if not self._naive:
            fill()  # in case the naive kernel has spoilt them
        self.all_nan = set() if self._naive else all_nan(self._whole)
        self.terms = longest_sum(self._slice if self._naive else self._whole)

    def require_right(self, results: Sequence[Array]) -> None:
        if self._naive and all(self._matches_naive(i, x) for i, x in enumerate(results)):
            self._require_slice(results)
        else:
            with hints.on_ties(self._call, self._on_host(self._arguments)):
                judge_case(self._call, list(map(self._backend.to_host, results)), self._whole)

    def require_right_formula(self, results: Sequence[Array]) -> None:
        """All that is asked of a peer."""
        if callable(self._call.operator.compare):
            self.require_right(results)
            return
        for position, result in enumerate(results):
            expected = (self._slice if self._naive else self._whole)[position]
            if self._naive:
                wanted = self._naive[position]
            else:
                with np.errstate(all="ignore"):
                    wanted = self._backend.from_host(expected.value.astype(result.dtype, "C"))
            limit = None if expected.bits else self._widest(expected, wanted, peer=True)
            forgives = limit is not None and not expected.slack
            outliers = math.ceil(PEER_OUTLIERS * (result.size - 1)) if forgives else 0
            self._require_near(result, wanted, limit, outliers)

    @functools.cached_property
    def _whole(self) -> list[Expected]:
        return self._expect({})

    def _expect(self, changes: Mapping[str, Any]) -> list[Expected]:
        arguments = {**self._arguments, **changes}
        params = {name: x for name, x in arguments.items() if name not in self._call.names}
        inputs = list(self._on_host(arguments))
        return (expect_exactly if self._exact else expect)(self._call, inputs, params)

    def _on_host(self, arguments: Mapping[str, Any]) -> Iterator[Any]:
        for x in map(arguments.__getitem__, self._call.names):
            yield bulk.to_host(self._backend, x) if isinstance(x, self._backend.xp.ndarray) else x

    def _consult(self, bench: Bench, naive: Callable[..., Any], part: Any) -> None:
        """Keep the naive kernel's results if they are right on a slice that can tell."""
        if not part:
            return
        changes, self._where = part
        self._slice = self._expect(changes)
        if all(x.value.size for x in self._slice) and not all_nan(self._slice):
            self._require_slice(results := bench.run(bench.bind(naive), on_host=False))
            self._naive = list(map(bulk.copy, results))

    def _require_slice(self, results: Sequence[Array]) -> None:
        with stage("value", "In a slice of the result: "):
            judge([bulk.to_host(self._backend, x[*self._where, ...]) for x in results], self._slice)

    def _matches_naive(self, position: int, result: Array) -> bool:
        """Raise if it is wrong beyond doubt, and return whether it is right beyond doubt."""
        expected, naive = self._slice[position], self._naive[position]
        if not expected.slack:
            self._require_near(result, naive, None if expected.bits else Tolerance())
            return True
        widest = self._widest(expected, naive, peer=False)
        # The slice's bound speaks for the rest only among sums whose terms are all drawn alike.
        inputs = (i for i in self._call.arrays if i < len(self._call.inputs))
        if widest and expected.terms is not None and all(map(self._call.is_shuffleable, inputs)):
            self._require_near(result, naive, widest)
            slack = max(float(np.max(expected.slack(x))) for x in blocks(expected.value.shape))
            near = widest._replace(absolute=min(widest.absolute, 2 * slack))
        else:  # equal, or the next float
            near = Tolerance(relative=2 * roundoff(result.dtype) if widest else 0.0)
        return not bulk.differences(self._backend, result, naive, near)[0]

    def _require_near(
        self, result: Array, wanted: Array, limit: Tolerance | None, outliers: int = 0
    ) -> None:
        count, first = bulk.differences(self._backend, result, wanted, limit)
        if count > outliers:
            cells = (self._backend.to_host(x.reshape(-1)[first:][:1])[0] for x in (result, wanted))
            got, right = map(str, cells)
            index = list(map(int, np.unravel_index(first, result.shape)))
            source = "the naive kernel" if self._naive else "the reference"
            raise Failure(
                "value",
                f"{count:,} of {result.size:,} elements differ from {source}. "
                f"The first is at {index}: got {got}, expected {right}.",
            )

    def _widest(self, expected: Expected, wanted: Array, *, peer: bool) -> Tolerance | None:
        """How far an honest result can be from `wanted`, if that has a float type."""
        if wanted.dtype not in FLOATS:
            return None
        tail = self._backend.to_host(wanted.reshape(-1)[-SAMPLED:])
        typical, unit = max(map(_typical, (expected.value, tail))), roundoff(wanted.dtype)
        roundings = ROUNDINGS_PER_TERM * ((expected.terms or 0) + SPARE_TERMS)
        summed = roundings * min(unit, roundoff(FLOAT32))
        loose = max(PEER_ROUNDINGS * unit, PEER_LEAST_ERROR) if peer else 0.0
        underflow = float(ml_dtypes.finfo(wanted.dtype).smallest_subnormal)
        return Tolerance((summed + loose) * typical + underflow, 3 * unit + loose)


def is_large(call: Call) -> bool:
    return call.cost.bytes > SMALL.bytes or call.cost.flops > SMALL.flops


def _typical(values: np.ndarray) -> float:
    """The root mean square of the values that are finite and not zero."""
    values = widen(values)
    values = values[np.isfinite(values) & (values != 0)]
    return float(np.sqrt(np.mean(values**2))) if values.size else 0.0
