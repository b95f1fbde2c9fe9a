"""Show how two runs compare: as text for the terminal, and as a page."""

import functools
from collections import Counter, defaultdict
from dataclasses import dataclass, replace

from megnb import plots
from megnb.records import TimingRecord
from megnb.report import findings
from megnb.report.findings import Row, Verdict, case, subject
from megnb.report.rendering import Picture, render
from megnb.report.results import Run
from megnb.report.tables import Table, count, microseconds, printable
from megnb.timing.compare import Change, Comparison, compare
from megnb.timing.pairing import identity

_ORDER = ("slower", "faster", "unclear", "same", None)
_MOST_PRINTED = 30  # rows of each list of cases; the page has them all


@dataclass(frozen=True)
class Changes:
    old: Run
    new: Run
    comparison: Comparison
    strict: bool

    @classmethod
    def between(cls, old: Run, new: Run, threshold: float, strict: bool) -> "Changes":
        same_device = old.environment.device == new.environment.device
        return cls(
            old, new, compare(old, new, same_device=same_device, threshold=threshold), strict
        )

    @property
    def verdict(self) -> Verdict:
        was_broken = {notebook.name for notebook in self.old.notebooks if notebook.broken}
        objections = [
            f"{notebook.name} is newly broken"
            for notebook in self.new.notebooks
            if notebook.broken and notebook.name not in was_broken
        ]
        objections += self.comparison.objections(strict=self.strict)
        sentence = "; ".join(objections) or "no regression was found"
        return Verdict("failed" if objections else "passed", sentence)

    @property
    def tally(self) -> str:
        """One sentence on all the times."""
        counts: Counter[str | None] = Counter(change.verdict for change in self.comparison.changes)
        parts = [", ".join(f"{counts[word]:,} {word}" for word in _ORDER if word and counts[word])]
        if parts[0]:
            parts[0] += f", at a threshold of {self.comparison.threshold:g}%"
        sentence = "; ".join(filter(None, [*parts, self.comparison.unjudged]))
        return f"Speed: {sentence}."

    @property
    def times(self) -> Table:
        changes = sorted(self.comparison.changes, key=lambda change: _ORDER.index(change.verdict))
        judged = any(change.verdict for change in changes)
        headers = ("operator", "implementation", "case", "old µs", "new µs", "change", "verdict")
        columns = slice(None if judged else -2)
        rows = [self._row(change)[columns] for change in changes]
        return Table(headers[columns], rows, range(3, 6))

    @property
    def cases(self) -> dict[str, Table]:
        """The lists of cases that are not empty, by their headings."""
        lists = {
            "Newly failing": self.comparison.newly_failing,
            "Lost: absent or skipped in the new run": self.comparison.lost,
            "Newly passing": self.comparison.newly_passing,
            "Added": self.comparison.added,
        }
        return {
            f"{title} ({len(rows):,})": self._list(rows) for title, rows in lists.items() if rows
        }

    def text(self) -> str:
        parts = [f"old: {_label(self.old)}\nnew: {_label(self.new)}"]
        if self.times:
            # A terminal shows the end, so what matters most goes last.
            parts.append(replace(self.times, rows=self.times.rows[::-1]).text())
        for title, table in self.cases.items():
            hidden = len(table.rows) - _MOST_PRINTED
            more = f"\nand {count(hidden, 'more case')} on the page" * (hidden > 0)
            parts.append(f"{title}\n{Table((), table.rows[:_MOST_PRINTED]).text()}{more}")
        parts.append(f"{self.tally}\n{self.verdict}")
        return printable("\n\n".join(parts))

    def page(self) -> bytes:
        # A ratio of an emulated time to a GPU's would mean nothing.
        rows = [
            (
                f"{subject(c.new)}: {self._case(c.new)}",
                c.old.cold_us,
                c.new.cold_us,
                c.verdict or "",
            )
            for c in self.comparison.changes
            if c.old.backend == c.new.backend
        ]
        threshold = None if self.comparison.unjudged else self.comparison.threshold
        old, new = findings.setting(self.old), findings.setting(self.new)
        settings = [(label, old.get(label, ""), new.get(label, "")) for label in old | new]
        return render(
            "compare.html",
            changes=self,
            picture=Picture.of(plots.changes(rows, threshold=threshold)),
            settings=Table(("", "old", "new"), settings),
        )

    def _row(self, change: Change) -> tuple[str, ...]:
        old, new = change.old, change.new
        judgement = (f"{change.percent:+z.1f}%", change.verdict) if change.verdict else ("", "")
        return new.operator, new.impl, self._case(new), _time(old), _time(new), *judgement

    def _list(self, records: list[Row]) -> Table:
        rows = [
            (
                "timing" if isinstance(row, TimingRecord) else "check",
                subject(row),
                self._case(row),
                row.message.partition("\n")[0],
            )
            for row in records
        ]
        return Table(("", "operator", "case", ""), rows)

    def _case(self, row: Row) -> str:
        notebook = self._notebooks.get(id(row))
        return f"{case(row)} (in {notebook})" if notebook else case(row)

    @functools.cached_property
    def _notebooks(self) -> dict[int, str]:
        return _shared_cases(self.old) | _shared_cases(self.new)


def _shared_cases(run: Run) -> dict[int, str]:
    """By `id`, the notebook of each record whose case is in another notebook too."""
    homes: dict[tuple, dict[int, str]] = defaultdict(dict)
    for notebook in run.notebooks:
        rows: list[Row] = [*notebook.checks, *notebook.timings]
        for row in rows:
            homes[identity(row)][id(row)] = notebook.name
    shared = (each for each in homes.values() if len(set(each.values())) > 1)
    return {row: name for each in shared for row, name in each.items()}


def _time(record: TimingRecord) -> str:
    return microseconds(record.cold_us) + " (emulated)" * (record.backend == "cpu")


def _label(run: Run) -> str:
    facts = findings.setting(run)
    return f"{facts['Device']}, {facts['Time']}, commit {facts['Commit']}"
