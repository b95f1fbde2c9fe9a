"""One case: check each contender, time them in turns, and check them again on new inputs."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from megnb.backends.arrays import Array
from megnb.backends.base import Backend, BackendError, KernelFault
from megnb.checking import bulk, hints
from megnb.checking.bench import Bound
from megnb.checking.drawing import draw
from megnb.checking.failure import Failure, blaming_the_implementation, full_device_as_memory_error
from megnb.checking.judging import refuse_all_nan
from megnb.checking.oracle import Oracle
from megnb.operators.call import Call
from megnb.operators.contract import OutsideContract
from megnb.timing import operands, sampling
from megnb.timing.clocks import HOLD_SECONDS, CudaClock, clock_of
from megnb.timing.contenders import Contender
from megnb.timing.operands import AFTER, BEFORE, Operands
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
    writes: bool = False
    drawing: str = ""  # of its wrong elements

    @property
    def bound(self) -> Bound:
        return Bound(self.series.call, self.writes)


class Trial:
    """Samples go round the placements of the operands. Peers' graphs stay on the first."""

    def __init__(self, call: Call, backend: Backend, contenders: Sequence[Contender]) -> None:
        self._call, self._backend = call, backend
        self._outcomes = [
            Outcome(x, "skipped" if x.absent else "timed", x.absent) for x in contenders
        ]

    def run(self, seed: int, seconds: float, times: int | None) -> list[Outcome]:
        with self._recording(self._outcomes):
            self._prepare(lambda: operands.placements(self._call, self._backend, seed))
            self._check(BEFORE, self._standing())
            self._sample(seconds, times)
            # Check where sampling ended, since new addresses would reset a cached answer.
            if self._operands is not self._placements[0]:
                self._check(AFTER, self._movable())
                self._move_to(self._placements[0])
            self._check(AFTER, self._standing())
            refuse_all_nan(self._call, self._all_nan)
            self._check_survival()
            self._check_other_shapes(seed)
        for outcome in self._outcomes:
            outcome.series.call = outcome.series.refresh = _unbound  # frees arrays and a graph
        return self._outcomes

    def _prepare(self, place: Callable[[], list[Operands]]) -> None:
        self._call.require_contract()
        self._clock = clock_of(self._backend)  # first, as it takes memory too
        operands.require_room(self._call, self._backend)
        self._placements = place()
        self._operands = self._placements[0]
        self._all_nan = set(range(len(self._call.outputs)))

    def _standing(self) -> list[Outcome]:
        return [outcome for outcome in self._outcomes if outcome.status == "timed"]

    def _movable(self) -> list[Outcome]:
        return [outcome for outcome in self._standing() if not outcome.contender.is_peer]

    def _bind(self, outcome: Outcome) -> None:
        with blaming_the_implementation():  # a peer runs as it is captured
            outcome.series.call, outcome.writes = outcome.contender.bind(self._operands)
        outcome.series.refresh = self._operands.refresh

    def _move_to(self, placement: Operands) -> None:
        if placement is not self._operands:
            self._operands = placement
            for outcome in self._movable():
                self._bind(outcome)

    def _check(self, version: int, outcomes: Sequence[Outcome]) -> None:
        if not outcomes:
            return
        fill, oracle = self._oracle(version)
        self._all_nan &= oracle.all_nan
        for outcome in outcomes:
            with self._recording([outcome], f"{STALE} " if version == AFTER else ""):
                if version == BEFORE:
                    self._bind(outcome)
                fill()  # whatever ran before may have spoilt the inputs
                self._check_one(outcome, oracle)
                if version == BEFORE and not outcome.contender.trusted:
                    self._check_stream(outcome, oracle, fill)

    def _oracle(self, version: int) -> tuple[Callable[[], None], Oracle]:
        fill = self._operands.filler(version)
        return fill, Oracle(self._operands, fill)

    def _check_survival(self) -> None:
        for outcome in self._standing():
            if not (outcome.writes or outcome.contender.trusted):
                with self._recording([outcome]):
                    self._operands.filler(AFTER)()
                    self._operands.require_survival(outcome.bound, self._operands.filler(BEFORE))

    def _check_other_shapes(self, seed: int) -> None:
        if self._call.ragged:
            self._move_to(Operands(self._call.ragged, self._backend, seed + 1))
            self._check(AFTER, self._movable())

    def _check_one(self, outcome: Outcome, oracle: Oracle) -> None:
        results = self._operands.run(outcome.bound, on_host=False)
        try:
            if outcome.contender.is_peer:
                oracle.require_right_formula(results)
            else:
                oracle.require_right(results)
        finally:
            for result in () if outcome.contender.trusted else results:
                bulk.poison(result)  # or the next contender's `empty` array may hold the answer

    def _check_stream(self, outcome: Outcome, oracle: Oracle, fill: Callable[[], None]) -> None:
        """Find work that the events would miss: it runs before its inputs come, or ends late."""
        if not isinstance(self._clock, CudaClock):
            return

        def copied_results() -> list[Array]:
            with blaming_the_implementation():
                returned = outcome.series.call()
            results = self._operands.results(outcome.bound, returned, on_host=False)
            return list(map(bulk.copy, results))

        self._operands.filler(AFTER)()
        self._operands.refresh()
        self._backend.synchronize()
        copied_results()  # compiles and allocates now what must not wait below
        self._backend.synchronize()
        with self._clock.holding():
            fill()
            self._operands.refresh()
            self._operands.fill_outputs()
            results = copied_results()
            time.sleep(HOLD_SECONDS / 4)
        try:
            oracle.require_right(results)
        except Failure:
            outcome.series.unheld = OTHER_STREAM

    def _sample(self, seconds: float, times: int | None) -> None:
        standing, versions = self._standing(), itertools.count(AFTER + 1)
        placements = itertools.cycle(self._placements)
        for placement in self._placements:  # the first too, as a contender may have spoilt it
            placement.filler(BEFORE)()

        def next_round() -> None:
            self._move_to(next(placements))
            # Remembering an answer must save no time, even if it is looked up by value.
            if not all(outcome.contender.trusted for outcome in standing):
                self._operands.filler(next(versions))()

        sampling.sample(self._clock, [x.series for x in standing], seconds, times, next_round)
        for outcome in standing:
            error, outcome.series.error = outcome.series.error, None
            with self._recording([outcome]), blaming_the_implementation():
                if error:
                    raise error

    @contextmanager
    def _recording(self, outcomes: Sequence[Outcome], preface: str = "") -> Iterator[None]:
        """What goes wrong inside is the row of those `outcomes` that still stand."""
        status: Status
        drawing = ""
        try:
            with full_device_as_memory_error():
                yield
            return
        except MemoryError as error:
            status, message = "skipped", f"too large: {error}"
        except OutsideContract as error:
            status, message = "skipped", str(error)
        except Failure as failure:
            raised = failure.cause in ("error", "fault", "invalid")
            status = "failed" if raised else "wrong"
            message = failure.message if raised else preface + failure.message
            hint = hints.declaration(self._call, failure, outcomes[0].contender.arrays)
            message = f"{message} {hint}".rstrip()
            if failure.wrong is not None:
                drawing = draw(failure.wrong, self._call.operator.axes)
        except (BackendError, KernelFault):
            raise
        except Exception as error:
            status, message = "failed", hints.invalid_case(self._call.operator, error)
        self._backend.synchronize()  # raises if the device is lost
        for outcome in outcomes:
            if outcome.status == "timed":
                outcome.status, outcome.message, outcome.drawing = status, message, drawing


def _unbound() -> None:
    raise RuntimeError("this series has no call")
