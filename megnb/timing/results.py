"""The rows of a Benchmarker's run, as a table, a frame or a plot."""

import html
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, fields
from typing import Any

from tabulate import tabulate

from megnb.checking import CheckError
from megnb.records import CeilingRecord, TimingRecord
from megnb.timing import roles

SHOWN_ROWS = 200
SHOWN_FAILURES = 10
NOTE_LENGTH = 240

_EMULATED = "Emulated on the CPU: these times say nothing about a GPU's."
_WORDS = ("workload", "type", "impl", "note")


class Timings:
    """One record for each implementation and case. `ceilings` is None if they were emulated."""

    def __init__(self, records: Sequence[TimingRecord], ceilings: CeilingRecord | None) -> None:
        self.records, self.ceilings = list(records), ceilings

    @property
    def failures(self) -> list[TimingRecord]:
        """The rows that were wrong or raised, except those of peers."""
        return list(filter(roles.is_failure, self.records))

    @property
    def passed(self) -> bool:
        """Whether something was checked and timed, and nothing failed."""
        return not self.failures and any(row.status == "timed" for row in self.records)

    def assert_passed(self) -> None:
        if not self.passed:
            rows = (self.failures or self.records)[:SHOWN_FAILURES]
            lines = [f"{x.operator}, {x.impl}, {x.workload}, {x.dtype}: {x.message}" for x in rows]
            raise CheckError("\n".join([self._summary(), *lines]))

    def to_frame(self) -> Any:
        """A pandas data frame of the records."""
        import pandas

        columns = [field.name for field in fields(TimingRecord)]
        return pandas.DataFrame(map(asdict, self.records), columns=columns)

    def plot(self) -> Any:
        from megnb import plots

        return plots.timings(self.records)

    def __len__(self) -> int:
        return len(self.records)

    def __bool__(self) -> bool:
        return self.passed

    def __iter__(self) -> Iterator[TimingRecord]:
        return iter(self.records)

    def __add__(self, other: "Timings") -> "Timings":
        if not isinstance(other, Timings):
            return NotImplemented
        return Timings(self.records + other.records, self.ceilings or other.ceilings)

    def __radd__(self, other: int) -> "Timings":
        return self if other == 0 else NotImplemented  # for `sum`

    def __repr__(self) -> str:
        tables = (f"{name}\n{table}" for name, table in self._tables("simple"))
        return "\n\n".join([self._summary(), *tables])

    def _repr_html_(self) -> str:
        tables = (f"<h4>{html.escape(name)}</h4>{x}" for name, x in self._tables("html"))
        return "\n".join([f"<p>{html.escape(self._summary())}</p>", *tables])

    def _summary(self) -> str:
        timed = [row for row in self.records if row.status == "timed"]
        words = [f"{len(timed):,} of {len(self):,} rows were checked and timed."]
        if not timed:
            words = ["Nothing was timed."]
        if self.failures:
            words.append(f"FAILED: {len(self.failures):,}.")
        if any(row.backend == "cpu" for row in timed):
            words.append(_EMULATED)
        if len(self) > SHOWN_ROWS:
            words.append(f"The tables stop at {SHOWN_ROWS} rows; to_frame() has them all.")
        return " ".join(words)

    def _tables(self, style: str) -> list[tuple[str, str]]:
        """One for each operator. Cases with a failure come first, and within a case the fastest."""
        grouped = itertools.groupby(self.records, lambda x: (x.operator, x.workload, x.case))
        cases = [sorted(rows, key=lambda x: (x.cold_us is None, x.cold_us)) for _, rows in grouped]
        cases.sort(key=lambda rows: not any(map(roles.is_failure, rows)))
        ranked = ((row, rows[0]) for rows in cases for row in rows)
        lines = defaultdict(list)
        for row, best in itertools.islice(ranked, SHOWN_ROWS):
            lines[row.operator].append(_cells(row, best))
        return [(operator, _table(own, style)) for operator, own in lines.items()]


def _table(lines: list[dict[str, str]], style: str) -> str:
    names = [name for name in lines[0] if any(line[name] for line in lines)]
    rows = [[line[name] for name in names] for line in lines]
    sides = ["left" if name in _WORDS else "right" for name in names]
    return str(tabulate(rows, names, style, disable_numparse=True, colalign=sides))


def _cells(row: TimingRecord, best: TimingRecord) -> dict[str, str]:
    cold = row.cold_us if row.backend == "cuda" else None
    note = "; ".join(row.flags) if row.status == "timed" else f"{row.status}: {row.message}"
    return {
        "workload": row.workload,
        "type": row.dtype,
        "impl": row.impl,
        "emulated µs": "" if cold else _figure(row.cold_us, 0),
        "cold µs": _figure(cold),
        "spread µs": _figure(cold and row.spread_us, 2),
        "× best": _figure(cold and best.cold_us and cold / best.cold_us, 2),
        "× floor": _figure(cold and row.floor_us and cold / row.floor_us, 2),
        "GB/s": _figure(cold and row.bytes / cold / 1e3, 0),
        "TFLOP/s": _figure(row.flops / cold / 1e6 if cold and row.flops else None, 2),
        "hot µs": _figure(row.hot_us),
        "host µs": _figure(row.host_us),
        "note": note if len(note) <= NOTE_LENGTH else f"{note[:NOTE_LENGTH]}…",
    }


def _figure(value: float | None, decimals: int = 1) -> str:
    return "" if value is None else f"{value:,.{decimals}f}"
