"""Match the records of two runs, which may hold a case several times and in several notebooks."""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from megnb.records import CheckRecord, TimingRecord

Row = CheckRecord | TimingRecord


class Entry(NamedTuple):
    notebook: str
    row: Row


def identity(row: Row) -> tuple:
    """What the records of one case have in common."""
    workload = row.workload if isinstance(row, TimingRecord) else None
    return row.operator, row.impl, row.case, row.dtype, workload


def pair(old: Sequence[Entry], new: Sequence[Entry]) -> tuple[list[Row | None], list[Row]]:
    """Return each new entry's old row, if it has one, and the old rows that are left.

    A case's records pair off in order: within a notebook, and then across them, as one may have
    been renamed.
    """
    partners: dict[int, int] = {}  # by place in `new`, the place in `old`
    for key in (lambda e: (e.notebook, identity(e.row)), lambda e: identity(e.row)):
        waiting: dict[tuple, deque[int]] = defaultdict(deque)
        for place in _without(old, partners.values()):
            waiting[key(old[place])].append(place)
        for place in _without(new, partners):
            if queue := waiting[key(new[place])]:
                partners[place] = queue.popleft()
    matches = [old[partners[place]].row if place in partners else None for place in range(len(new))]
    return matches, [old[place].row for place in _without(old, partners.values())]


def _without(entries: Sequence[Entry], taken: Iterable[int]) -> list[int]:
    return sorted(set(range(len(entries))).difference(taken))
