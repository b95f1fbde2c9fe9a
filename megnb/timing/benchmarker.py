"""The Benchmarker: which cases are timed, against whom, and the rows that come of it."""

import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Self

from megnb import backends, records
from megnb.backends.base import Backend
from megnb.checking.progress import progress
from megnb.checking.settings import CaseSettings
from megnb.operators.call import Call
from megnb.operators.operator import Operator
from megnb.problems.base import Cost, is_integer
from megnb.suites import workloads as workload_sets
from megnb.suites.case import Case, Entry
from megnb.timing import bulk, ceilings, contenders, operands, roles, selection, warm
from megnb.timing.contenders import Contender, Impl
from megnb.timing.results import Timings
from megnb.timing.roles import PEER_CHOICES
from megnb.timing.rows import rows_of
from megnb.timing.trial import Outcome, Trial

EMULATED = Cost(bytes=16 * 2**20, flops=10**8)  # about a second for each call
CASE_SECONDS, RUN_SECONDS = 0.05, 10.0  # of sampling for each contender, whichever is less

Workloads = str | os.PathLike[str] | Sequence[Case | Sequence[Entry]]


class Benchmarker(CaseSettings):
    """Times an operator's kernels, and checks what it times.

        megnb.Benchmarker(megnb.flip, impl={"mine": mine}).run("models")

    `impl` is a function with the operator's signature, or a dict of them by name, to rank beside
    the operator's own kernel. `peers` adds PyTorch on a GPU: "none", "eager" (the default) or
    "compiled", which adds `torch.compile` to eager.
    """

    def __init__(
        self,
        op: Operator,
        impl: Impl | Mapping[str, Impl] | None = None,
        *,
        backend: str | None = None,
        peers: str | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(op, seed)
        if peers and peers not in PEER_CHOICES:
            raise ValueError(f"peers is {peers!r}, but must be one of {', '.join(PEER_CHOICES)}")
        self._contenders = contenders.own(op) + contenders.given(impl)
        if not self._contenders:
            raise ValueError(f"{op.name} has no kernel: give it one, or pass impl=")
        self._backend, self._peers = backends.get(backend), peers
        self._times: int | None = None

    def set_times(self, times: int | None) -> Self:
        """Take exactly this many samples. With None, sample until the noise settles."""
        if times is not None and (not is_integer(times) or times < 1):
            raise ValueError(f"times must be a positive integer or None, but got {times!r}")
        self._times = times
        return self

    def exec(self, layouts: Case | Sequence[Entry]) -> Timings:
        """Time one case: the inputs' shapes and then the outputs', where None is deduced."""
        return self._time([self._complete(layouts)], self._peers or roles.EAGER)

    execs = execl = exec

    def run(
        self, workloads: Workloads | None = None, *, dtypes: Any = None, record: bool = True
    ) -> Timings:
        """Time a set of workloads by name, those of a YAML or JSON file, or a list of cases.

        The default is "models" on a GPU and "quick" on the cpu backend. `dtypes` keeps only those
        types, and a set that lacks one is timed whole in it. With `record=False` the rows stay
        out of a report.
        """
        peers = self._peers or roles.EAGER
        if workloads is None or isinstance(workloads, str | os.PathLike):
            cases = self._named(workloads, dtypes)
            peers = "none" if workloads in workload_sets.WITHOUT_PEERS else peers
        else:
            cases = self._select(workloads, dtypes, params=True)
        timings = self._time(cases, peers)
        if record:
            if timings.ceilings:
                _journal_once(self._backend)
            records.journal(timings.records)
        return timings

    def _named(self, name: str | os.PathLike[str] | None, dtypes: Any) -> list[Case]:
        named = selection.named_cases(self._op, name, self._backend.name)
        cases = self._select(named, dtypes, params=False)
        if not dtypes:
            return cases
        listed = {case.dtypes.get(0) for case in cases}
        retyped = self._select(selection.untyped(named), dtypes, params=False)
        missing = (case for case in retyped if case.dtypes.get(0) not in listed)
        return cases + [case for case in missing if selection.takes_types(self._op, case)]

    def _time(self, cases: Sequence[Case], peers: str) -> Timings:
        if not cases:
            return Timings([], None)
        backend, calls = self._backend, [Call(self._op, case) for case in cases]
        rivals = contenders.peers(self._op, peers if backend.name == "cuda" else "none")
        rivals_run = any(not rival.absent for rival in rivals)
        if rivals_run and peers == roles.COMPILED:
            warm.warm(calls, backend)
        seconds = min(CASE_SECONDS, RUN_SECONDS / len(calls))
        rows = []
        with _session(backend, with_torch=rivals_run):
            limits = ceilings.measure(backend) if backend.name == "cuda" else None
            for call in progress(calls, f"Timing {self._op.name}"):
                outcomes = self._outcomes(call, self._contenders + rivals, seconds)
                rows += rows_of(call, backend.name, limits, outcomes)
                if rivals_run:
                    bulk.release(backend)
        return Timings(rows, limits)

    def _outcomes(self, call: Call, field: list[Contender], seconds: float) -> list[Outcome]:
        if not (reason := _why_too_large(call, self._backend)):
            try:
                trial = Trial(operands.placements(call, self._backend, self._seed), field)
                return trial.run(seconds, self._times)
            except MemoryError:
                reason = "too large: its operands and expected results ran out of memory"
        return [Outcome(contender, "skipped", reason) for contender in field]


@contextmanager
def _session(backend: Backend, *, with_torch: bool) -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(backends.use(backend))
        if backend.name == "cuda":
            stack.enter_context(backend.activate())
            stack.enter_context(backend.xp.cuda.Stream.null)
            stack.callback(bulk.release, backend)
        if with_torch:
            from megnb.peers import graphs

            stack.enter_context(graphs.settings())
        yield


@functools.cache
def _journal_once(backend: Backend) -> None:
    records.journal([ceilings.measure(backend)])


def _why_too_large(call: Call, backend: Backend) -> str:
    cost, needed = call.cost, operands.footprint(call)
    if backend.name == "cuda":
        free = bulk.free_bytes(backend)
        if needed > free:
            return f"too large for the device: needs {_mib(needed)}, but {_mib(free)} are free"
    elif (size := max(cost.bytes, needed // 2)) > EMULATED.bytes:
        return f"too large to emulate: {_mib(size)}, and the limit is {_mib(EMULATED.bytes)}"
    elif cost.flops > EMULATED.flops:
        return (
            f"too large to emulate: {cost.flops / 1e6:,.0f} MFLOP, "
            f"and the limit is {EMULATED.flops / 1e6:,.0f}"
        )
    return ""


def _mib(size: int) -> str:
    return f"{size / 2**20:,.1f} MiB"
