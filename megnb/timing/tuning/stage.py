"""Where settings run: one case's operands and expected results, which all of them share."""

import functools
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from megnb.backends.arrays import Array
from megnb.backends.base import Backend
from megnb.checking import bulk, hard, hints, long_sums
from megnb.checking.failure import Failure, stage
from megnb.checking.judging import refuse_all_nan
from megnb.checking.memory import OTHER_BYTE
from megnb.checking.oracle import Oracle, is_large
from megnb.checking.terms import require_every_term
from megnb.operators.call import Call
from megnb.operators.case import is_scalar, source_of
from megnb.records import TimingRecord
from megnb.timing.benchmarker import CASE_SECONDS, session
from megnb.timing.contenders import Contender
from megnb.timing.operands import AFTER, BEFORE, Operands, require_room
from megnb.timing.rows import NO_FLOOR, rows_of
from megnb.timing.trial import Outcome, Trial

FIRST_SAMPLES = 3  # enough to tell that a setting is hopeless
REMEMBERED = 4  # right results. Settings that add in the same order give the same bits.


class Job(NamedTuple):
    impl: Callable[..., Any]
    arrays: str
    settings: Sequence[Mapping[str, Any]]
    calls: Sequence[Call]
    seed: int

    def name(self, setting: int) -> str:
        return ", ".join(f"{key}={source_of(x)}" for key, x in self.settings[setting].items())

    def contender(self, setting: int) -> Contender:
        function = functools.partial(self.impl, **self.settings[setting])
        return Contender(self.name(setting), function, arrays=self.arrays)

    def rows(self, case: int, backend: str, outcomes: Sequence[Outcome]) -> list[TimingRecord]:
        rows = (rows_of(self.calls[case], backend, None, [x])[0] for x in outcomes)
        return [replace(x, flags=[flag for flag in x.flags if flag != NO_FLOOR]) for x in rows]


class Stage:
    """Cases and settings go by their numbers. Any method raises `KernelFault` if CUDA has died."""

    def __init__(self, job: Job, backend: Backend) -> None:
        self._job, self._backend = job, backend
        # Only the latest case keeps its memory.
        self._heat = functools.lru_cache(1)(lambda case: _Heat(job.calls[case], backend, job.seed))
        self._operands = functools.lru_cache(1)(self._filled)

    def compile(self, case: int, setting: int) -> None:
        """Call it once, which fills its compiler's cache on disk. `screen` will judge it."""
        with session(self._backend, with_torch=False):
            with suppress(Exception):
                self._job.contender(setting).bind(operands := self._operands(case)).call()
                operands.refresh()
            self._backend.synchronize()

    def screen(self, case: int, settings: Sequence[int]) -> list[TimingRecord]:
        return self._run(case, settings, final=False)

    def race(self, case: int, settings: Sequence[int]) -> list[TimingRecord]:
        return self._run(case, settings, final=True)

    def _run(self, case: int, settings: Sequence[int], *, final: bool) -> list[TimingRecord]:
        outcomes = [Outcome(self._job.contender(setting)) for setting in settings]
        with session(self._backend, with_torch=False):
            self._heat(case).judge(outcomes, final=final)
        return self._job.rows(case, self._backend.name, outcomes)

    def _filled(self, case: int) -> Operands:
        require_room(call := self._job.calls[case], self._backend)
        call.require_contract()
        operands = Operands(call, self._backend, self._job.seed)
        operands.filler(BEFORE)()
        operands.refresh()
        return operands


class _Heat(Trial):
    """The Benchmarker's trial, for one field after another on the same operands."""

    def __init__(self, call: Call, backend: Backend, seed: int) -> None:
        super().__init__(call, backend, [])
        self._seed = seed
        self._oracles: dict[int, tuple[Callable[[], None], Oracle]] = {}

    def judge(self, outcomes: list[Outcome], *, final: bool) -> None:
        self._outcomes = outcomes
        with self._recording(outcomes):
            if not self._oracles:
                self._prepare(lambda: [Operands(self._call, self._backend, self._seed)])
                self._oracles = {x: self._new_oracle(x) for x in (BEFORE, AFTER)}
            self._operands = self._placements[0]
            self._check(BEFORE, outcomes)
            # On a large case these take long, so only those that may win get them.
            if final == (is_large(self._call) and not self._clock.emulated):
                self._check_repeats()
                self._check_long_sums()
                self._check_hard_inputs()
            self._sample(*((CASE_SECONDS, None) if final else (0, FIRST_SAMPLES)))
            self._check(AFTER, self._standing())
            refuse_all_nan(self._call, self._oracles[BEFORE][1].all_nan & self._all_nan)
            self._check_survival()
            self._check_other_shapes(self._seed)

    def _oracle(self, version: int) -> tuple[Callable[[], None], Oracle]:
        is_shared = self._operands is self._placements[0]
        return self._oracles[version] if is_shared else super()._oracle(version)

    def _new_oracle(self, version: int) -> tuple[Callable[[], None], Oracle]:
        fill = self._operands.filler(version)
        return fill, _RememberingOracle(self._operands, fill)

    def _check_repeats(self) -> None:
        """Over other contents of the outputs, since a maximum, for one, takes no notice of NaN."""
        fill, oracle = self._oracles[BEFORE]
        for outcome in self._standing():
            with self._recording([outcome]):
                fill()
                first = list(map(bulk.copy, self._operands.run(outcome.bound, on_host=False)))
                second = self._operands.run(outcome.bound, OTHER_BYTE, on_host=False)
                if _are_equal(self._backend, first, second):
                    continue
                with stage("value", "In a second run, over outputs that held other values: "):
                    oracle.require_right(second)
                if self._call.operator.deterministic:
                    failure = Failure("unrepeatable", "Two runs on the same inputs differ.")
                    failure.hint = hints.ATOMICS
                    raise failure

    def _check_long_sums(self) -> None:
        call, terms = self._call, self._oracles[BEFORE][1].terms
        if not (self._standing() and terms and terms > long_sums.LONG_SUM):
            return

        def check(values: Sequence[Any], preface: Callable[[], Any], *, exact: bool) -> None:
            fill = functools.partial(self._operands.load, values)
            oracle = Oracle(self._operands, fill, exact=exact)
            for outcome in self._standing():
                with self._recording([outcome]), preface():
                    fill()
                    self._check_one(outcome, oracle)

        dense = call.generate(self._seed, BEFORE)
        signs = long_sums.exact_inputs(call, self._seed, dense)
        # The settings are bound to the case's bare numbers, so those must stay.
        if signs and all(
            new == old for new, old in zip(signs, dense, strict=True) if is_scalar(old)
        ):
            check(signs, long_sums.exact_stage, exact=True)
            sparse = long_sums.sparse_inputs(call, self._seed, dense, terms)
            check(sparse, lambda: long_sums.sparse_stage(call), exact=False)

    def _check_hard_inputs(self) -> None:
        effort, rough = hard.default_effort(self._call.operator), is_large(self._call)
        draws = hard.draws(self._operands, self._seed, effort, None, rough)
        while self._standing() and (draw := next(draws, None)):
            for outcome in self._standing():
                with self._recording([outcome]), draw.stage():
                    draw.require_right(self._operands.run(outcome.bound))
        for outcome in self._standing() if effort and not rough else ():
            with self._recording([outcome]):
                launch = functools.partial(self._operands.run, outcome.bound)
                require_every_term(self._operands, launch, self._seed)


class _RememberingOracle(Oracle):
    """Results that equal right ones are right, which the device can tell in microseconds."""

    def __init__(self, operands: Operands, fill: Callable[[], None]) -> None:
        super().__init__(operands, fill)
        self._right: list[list[Array]] = []

    def require_right(self, results: Sequence[Array]) -> None:
        backend = self._backend
        if any(_are_equal(backend, results, known) for known in self._right):
            return
        super().require_right(results)
        if backend.name == "cuda":
            self._right = [list(map(bulk.copy, results)), *self._right[: REMEMBERED - 1]]


def _are_equal(backend: Backend, these: Sequence[Array], those: Sequence[Array]) -> bool:
    pairs = zip(these, those, strict=True)
    return not any(bulk.differences(backend, a, b, None)[0] for a, b in pairs)
