"""Compare two runs: what got faster or slower, what newly fails, and what came or went."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, TypeVar

from megnb.records import CheckRecord, TimingRecord
from megnb.timing import noise, roles

DEFAULT_THRESHOLD = 9.0  # percent; benchmarks/compare_error_rates.py measures how it does
SIGNIFICANCE = 0.01  # of the one-sided Mann-Whitney test; five samples a side can reach it

Verdict = Literal["faster", "slower", "same", "unclear"]
Row = CheckRecord | TimingRecord
_R = TypeVar("_R", CheckRecord, TimingRecord)


class Run(Protocol):
    @property
    def checks(self) -> Sequence[CheckRecord]: ...

    @property
    def timings(self) -> Sequence[TimingRecord]: ...


@dataclass(frozen=True)
class Change:
    """One implementation on one case, timed in both runs."""

    old: TimingRecord
    new: TimingRecord
    verdict: Verdict | None  # None on different devices and for emulated times

    @property
    def percent(self) -> float:
        """How much longer the new time is."""
        return 100 * (_ratio(self.old, self.new) - 1)

    @property
    def is_regression(self) -> bool:
        return self.verdict == "slower" and self.new.impl not in roles.PEERS


@dataclass(frozen=True)
class Comparison:
    threshold: float
    changes: list[Change]
    newly_failing: list[Row]  # the new run's records, of checks and of timings
    newly_passing: list[Row]
    added: list[Row]  # run now, but absent or skipped before
    lost: list[Row]  # the old run's records of what is now absent or skipped
    unjudged: str  # why speeds have no verdict, or "" if all have one

    def objections(self, *, strict: bool = False) -> list[str]:
        """Why the new run should not be accepted. There are none if all is well."""
        slower = sum(change.is_regression for change in self.changes)
        found = [_tally(len(self.newly_failing), "newly failing"), _tally(slower, "slower")]
        if strict:
            found += [self.unjudged, _tally(len(self.lost), "lost")]
        return [objection for objection in found if objection]


def compare(
    old: Run, new: Run, *, same_device: bool, threshold: float = DEFAULT_THRESHOLD
) -> Comparison:
    """`threshold` is the least change in time, in percent, that counts."""
    if not 0 <= threshold < math.inf:
        raise ValueError(f"threshold must be a percentage of at least 0, but got {threshold}")
    old_timings, new_timings = _by_case(old.timings), _by_case(new.timings)
    before: dict[tuple, Row] = {**_by_case(old.checks), **old_timings}
    after: dict[tuple, Row] = {**_by_case(new.checks), **new_timings}
    failing_before = {key for key, row in before.items() if _fails(row)}

    changes = []
    for key, now in new_timings.items():
        if (then := old_timings.get(key)) and then.status == now.status == "timed":
            judged = same_device and then.backend == now.backend == "cuda"
            changes.append(Change(then, now, judge(then, now, threshold) if judged else None))
    return Comparison(
        threshold,
        changes,
        newly_failing=[r for key, r in after.items() if _fails(r) and key not in failing_before],
        newly_passing=[r for key, r in after.items() if not _fails(r) and key in failing_before],
        added=[row for key, row in after.items() if key not in before],
        lost=[row for key, row in before.items() if key not in after],
        unjudged=_why_unjudged(changes),
    )


def judge(old: TimingRecord, new: TimingRecord, threshold: float) -> Verdict:
    """A change must pass the threshold and hold up in the samples, and "same" needs steady ones."""
    before, after, limit = old.samples_us, new.samples_us, 1 + threshold / 100
    if not (before and after):
        return "unclear"
    if noise.fast_mean(after) > limit * noise.fast_mean(before):
        return "slower" if _is_longer(after, before) else "unclear"
    if noise.fast_mean(before) > limit * noise.fast_mean(after):
        return "faster" if _is_longer(before, after) else "unclear"
    error = math.hypot(noise.median_error(before), noise.median_error(after))
    return (
        "same" if 1 / limit <= _ratio(old, new) <= limit and 2 * error <= limit - 1 else "unclear"
    )


def _ratio(old: TimingRecord, new: TimingRecord) -> float:
    return new.cold_us / old.cold_us if old.cold_us and new.cold_us else math.nan


def _is_longer(a: Sequence[float], b: Sequence[float]) -> bool:
    from scipy.stats import mannwhitneyu

    return mannwhitneyu(a, b, alternative="greater").pvalue < SIGNIFICANCE


def _by_case(records: Iterable[_R]) -> dict[tuple, _R]:
    """Index what was run. Of a case that was run twice, a failure is kept before a pass."""
    rows: dict[tuple, _R] = {}
    for row in records:
        workload = row.workload if isinstance(row, TimingRecord) else None
        key = row.operator, row.impl, row.case, row.dtype, workload
        if _was_run(row) and not (key in rows and _fails(rows[key])):
            rows[key] = row
    return rows


def _was_run(row: Row) -> bool:
    """A peer without a figure is lost rather than failing."""
    return row.status in ("passed", "timed") or _fails(row)


def _fails(row: Row) -> bool:
    return roles.is_failure(row) if isinstance(row, TimingRecord) else row.status == "failed"


def _why_unjudged(changes: Sequence[Change]) -> str:
    unjudged = [change for change in changes if change.verdict is None]
    if any("cpu" in (change.old.backend, change.new.backend) for change in unjudged):
        return "emulated times get no verdict on speed"
    if unjudged:
        return "runs on different devices get no verdict on speed"
    return "" if changes else "no case was timed in both runs"


def _tally(count: int, what: str) -> str:
    return f"{count} {'case is' if count == 1 else 'cases are'} {what}" if count else ""
