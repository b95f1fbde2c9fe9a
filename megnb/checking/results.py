"""What `Checker.run` returns."""

import collections
import html
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import astuple, fields
from typing import Any

from tabulate import tabulate

from megnb.records import CheckRecord

FAILURES_SHOWN = 3


class CheckError(AssertionError):
    """An implementation failed a check."""


class CheckResults:
    """One record for each case. It shows as a table, followed by the first failures."""

    def __init__(self, records: Iterable[CheckRecord] = ()) -> None:
        self.records = list(records)

    @property
    def passed(self) -> bool:
        """Whether something was checked, and nothing failed."""
        statuses = {record.status for record in self.records}
        return "passed" in statuses and "failed" not in statuses

    @property
    def failures(self) -> list[CheckRecord]:
        return [record for record in self.records if record.status == "failed"]

    def assert_passed(self) -> None:
        if not self.passed:
            raise CheckError("\n\n".join([self._verdict(), *self._details()]))

    def to_frame(self) -> Any:
        """The records as a pandas DataFrame."""
        import pandas

        columns = [field.name for field in fields(CheckRecord)]
        return pandas.DataFrame(map(astuple, self.records), columns=columns)

    def plot(self) -> Any:
        """Each case's error against its tolerance."""
        from megnb import plots

        return plots.errors(self.records)

    def __len__(self) -> int:
        return len(self.records)

    def __bool__(self) -> bool:
        """So that `assert checker.run(...)` means what it says."""
        return self.passed

    def __iter__(self) -> Iterator[CheckRecord]:
        return iter(self.records)

    def __add__(self, other: "CheckResults") -> "CheckResults":
        if not isinstance(other, CheckResults):
            return NotImplemented
        return CheckResults(self.records + other.records)

    def __radd__(self, other: int) -> "CheckResults":
        return self if other == 0 else NotImplemented  # where `sum` starts

    def __repr__(self) -> str:
        return "\n\n".join(filter(None, [self._verdict(), self._table("simple"), *self._details()]))

    def _repr_html_(self) -> str:
        details = "".join(f"<pre>{html.escape(text)}</pre>" for text in self._details())
        return f"<p><b>{html.escape(self._verdict())}</b></p>{self._table('html')}{details}"

    def _verdict(self) -> str:
        counts = collections.Counter[str](record.status for record in self.records)
        checked = counts["passed"] + counts["failed"]
        skipped = f" ({counts['skipped']:,} skipped)" if counts["skipped"] else ""
        if not checked:
            return f"Nothing was checked{skipped}, which is no pass."
        outcome = "failed" if counts["failed"] else "passed"
        return f"{counts[outcome]:,} of {checked:,} checks {outcome}{skipped}."

    def _table(self, style: str) -> str:
        groups = collections.defaultdict(list)
        for record in self.records:
            key = record.operator, record.impl, record.backend, record.suite, record.dtype
            groups[key].append(record)
        rows = [(*key, *_tally(records)) for key, records in groups.items()]
        headers = ["operator", "impl", "backend", "suite", "type", "passed", "failed"]
        headers.append("worst error / tolerance")
        return str(tabulate(rows, headers, style, disable_numparse=True)) if rows else ""

    def _details(self) -> list[str]:
        if not (failures := self.failures):
            skipped = (x for x in self.records if x.status == "skipped")
            return [f"Skipped {x.case}: {x.message}" for x in itertools.islice(skipped, 1)]
        # The first failure of each kind is the one that was shrunk.
        kinds: dict[tuple[str, ...], CheckRecord] = {}
        for record in failures:
            kinds.setdefault((record.operator, record.impl, record.cause), record)
        shown = list(kinds.values())[:FAILURES_SHOWN]
        rest = len(failures) - len(shown)
        return [*map(explain, shown), *[f"{rest:,} more are in .failures."] * (rest > 0)]


def explain(record: CheckRecord) -> str:
    who = f"{record.operator} ({record.impl} on {record.backend})"
    return f"{who} failed [{record.cause}] on {record.case}\n{record.message}"


def _tally(records: list[CheckRecord]) -> tuple[int, int, str]:
    passed = [record for record in records if record.status == "passed"]
    failed = [record for record in records if record.status == "failed"]
    if failed:
        worst = "failed: " + ", ".join(dict.fromkeys(record.cause for record in failed))
    elif not passed:
        worst = "skipped"
    elif all(record.exact for record in passed):
        worst = "exact"
    else:
        worst = f"{max(record.error_ratio or 0 for record in passed):.3f}"
    return len(passed), len(failed), worst
