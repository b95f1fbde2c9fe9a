"""One case: check each contender, time them in turns, and check them again on new inputs."""

import functools
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

from megnb.backends.arrays import Array
from megnb.backends.base import KernelFault
from megnb.operators.call import takes_out
from megnb.timing import bulk, roles, sampling
from megnb.timing.clocks import HOLD_SECONDS, CudaClock, clock_of
from megnb.timing.contenders import Contender
from megnb.timing.operands import AFTER, BEFORE, Operands
from megnb.timing.oracle import Oracle
from megnb.timing.sampling import Series

OTHER_STREAM = "includes host time: it works on another stream"
STALE = "It was right at first, but not on new inputs after timing: does it keep state or answers?"

Status = Literal["timed", "wrong", "failed", "skipped"]


@dataclass
class Outcome:
    contender: Contender
    status: Status = "timed"
    message: str = ""
    series: Series = field(default_factory=lambda: Series(_unbound))


class _Wrong(Exception):
    pass


class Trial:
    """Samples go round the `placements`. Peers stay on the first, which their graphs hold."""

    def __init__(self, placements: Sequence[Operands], contenders: Sequence[Contender]) -> None:
        self._placements = placements
        self._operands, self._backend = placements[0], placements[0].backend
        self._clock = clock_of(self._backend)
        self._outcomes = [
            Outcome(x, "skipped" if x.absent else "timed", x.absent) for x in contenders
        ]
        naive = (x for x in contenders if x.name == roles.NAIVE)
        self._naive = next((functools.partial(x.function, algo=x.algo) for x in naive), None)

    def run(self, seconds: float, times: int | None) -> list[Outcome]:
        self._check(BEFORE, self._standing())
        self._sample(seconds, times)
        # Check where sampling ended before moving, since new addresses would reset a cached answer.
        if self._operands is not self._placements[0]:
            self._check(AFTER, self._movable())
            self._move_to(self._placements[0])
        self._check(AFTER, self._standing())
        for outcome in self._outcomes:
            outcome.series.call = _unbound  # frees its arrays and its graph
        return self._outcomes

    def _standing(self) -> list[Outcome]:
        """The trusted come first, before anything can have changed the inputs."""
        standing = (outcome for outcome in self._outcomes if outcome.status == "timed")
        return sorted(standing, key=lambda outcome: not outcome.contender.trusted)

    def _movable(self) -> list[Outcome]:
        return [outcome for outcome in self._standing() if not outcome.contender.is_peer]

    def _move_to(self, operands: Operands) -> None:
        if operands is not self._operands:
            self._operands = operands
            for outcome in self._movable():
                outcome.series.call = outcome.contender.bind(operands)

    def _check(self, version: int, outcomes: Sequence[Outcome]) -> None:
        if not outcomes:
            return
        fill = self._operands.filler(version)
        fill()
        oracle = Oracle(self._operands, self._naive)
        for outcome in outcomes:
            contender = outcome.contender
            with self._blaming(outcome, f"{STALE} " if version == AFTER else ""):
                if version == BEFORE:
                    outcome.series.call = contender.bind(self._operands)
                if not contender.trusted:
                    fill()
                self._check_one(outcome, oracle)
                if version == BEFORE and not contender.trusted:
                    self._check_stream(outcome, oracle, fill)

    def _check_one(self, outcome: Outcome, oracle: Oracle) -> None:
        self._operands.poison_outputs()
        self._backend.synchronize()
        returned = outcome.series.call()
        self._backend.synchronize()
        results = self._results(outcome, returned)
        judge = oracle.objection_to_peer if outcome.contender.is_peer else oracle.objection
        objection = judge(results)
        if not outcome.contender.trusted:
            for result in results:  # or the next contender's `empty` array may hold the answer
                bulk.poison(result)
        if objection:
            raise _Wrong(objection)

    def _check_stream(self, outcome: Outcome, oracle: Oracle, fill: Callable[[], None]) -> None:
        """Find work that the events would miss: it runs before its inputs come, or ends late."""
        if not isinstance(self._clock, CudaClock):
            return
        self._operands.filler(AFTER)()
        self._backend.synchronize()
        for result in self._results(outcome, outcome.series.call()):
            bulk.copy(result)  # compiles and allocates now what must not wait below
        self._backend.synchronize()
        with self._clock.holding():
            fill()
            self._operands.poison_outputs()
            results = list(map(bulk.copy, self._results(outcome, outcome.series.call())))
            time.sleep(HOLD_SECONDS / 4)
        if oracle.objection(results):
            outcome.series.unheld = OTHER_STREAM

    def _sample(self, seconds: float, times: int | None) -> None:
        standing, versions = self._standing(), itertools.count(AFTER + 1)
        placements = itertools.cycle(self._placements)
        for operands in self._placements:  # the first too, as a wrong contender may have spoilt it
            operands.filler(BEFORE)()

        def next_round() -> None:
            self._move_to(next(placements))
            # Remembering an answer must save no time, even if it is looked up by value.
            if not all(outcome.contender.trusted for outcome in standing):
                self._operands.filler(next(versions))()

        sampling.sample(self._clock, [x.series for x in standing], seconds, times, next_round)
        for outcome in standing:
            error, outcome.series.error = outcome.series.error, None
            with self._blaming(outcome):
                if error:
                    raise error

    def _results(self, outcome: Outcome, returned: Any) -> list[Array]:
        """A call's results as dense arrays of the backend, with the right shapes and types."""
        if takes_out(outcome.contender.function) and not outcome.contender.is_peer:
            return list(map(bulk.dense, self._operands.outputs))
        specs = self._operands.call.outputs
        returned = returned if isinstance(returned, tuple | list) else [returned]
        if len(returned) != len(specs) or not all(hasattr(x, "dtype") for x in returned):
            kinds = ", ".join(type(x).__name__ for x in returned)
            raise _Wrong(f"It must return {len(specs)} array(s) or take `out`, but gave {kinds}.")
        results = [bulk.dense(bulk.adopt(self._backend, x)) for x in returned]
        for result, spec in zip(results, specs, strict=True):
            if (result.shape, result.dtype) != spec:
                raise _Wrong(
                    f"The result is {result.dtype} of shape {result.shape}, but must be "
                    f"{spec.dtype} of shape {spec.shape}."
                )
        return results

    @contextmanager
    def _blaming(self, outcome: Outcome, preface: str = "") -> Iterator[None]:
        """Whatever goes wrong inside is this contender's row, and the others go on."""
        try:
            yield
        except _Wrong as wrong:
            outcome.status, outcome.message = "wrong", f"{preface}{wrong}"
        except Exception as error:
            if isinstance(error, KernelFault) and self._backend.name == "cuda":
                raise
            self._backend.synchronize()  # raises if the device is lost
            outcome.status, outcome.message = "failed", f"{type(error).__name__}: {error}"
            if "OutOfMemory" in type(error).__name__:
                outcome.message = "out of memory"
                if outcome.contender.trusted and not outcome.contender.is_peer:
                    outcome.status = "skipped"


def _unbound() -> None:
    raise RuntimeError("this series has no call")
