"""Compare two runs: what got faster or slower, what newly fails, and what came or went."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, TypeGuard

from megnb.records import CheckRecord, TimingRecord
from megnb.timing import noise, roles
from megnb.timing.pairing import Entry, Row, pair

DEFAULT_THRESHOLD = 9.0  # percent; benchmarks/compare_error_rates.py measures how it does
SIGNIFICANCE = 0.01  # of the one-sided Mann-Whitney test; five samples a side can reach it

Verdict = Literal["faster", "slower", "same", "unclear"]


class Notebook(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def checks(self) -> Sequence[CheckRecord]: ...

    @property
    def timings(self) -> Sequence[TimingRecord]: ...


class Run(Protocol):
    @property
    def notebooks(self) -> Sequence[Notebook]: ...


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
    entries = _entries(new)
    matches, lost = pair(_entries(old), entries)
    pairs = [(then, entry.row) for then, entry in zip(matches, entries, strict=True)]

    changes = []
    for then, now in pairs:
        if _is_timed(then) and _is_timed(now):
            judged = same_device and then.backend == now.backend == "cuda"
            changes.append(Change(then, now, judge(then, now, threshold) if judged else None))
    return Comparison(
        threshold,
        changes,
        newly_failing=[now for then, now in pairs if _fails(now) and not (then and _fails(then))],
        newly_passing=[now for then, now in pairs if then and _fails(then) and not _fails(now)],
        added=[now for then, now in pairs if not then],
        lost=lost,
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


def _entries(run: Run) -> list[Entry]:
    checks = [Entry(each.name, row) for each in run.notebooks for row in each.checks]
    timings = [Entry(each.name, row) for each in run.notebooks for row in each.timings]
    return [entry for entry in checks + timings if _was_run(entry.row)]


def _is_timed(row: Row | None) -> TypeGuard[TimingRecord]:
    return isinstance(row, TimingRecord) and row.status == "timed"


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
