"""Speed-ups and times of a run, as tables. Emulated times are in none of them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import geometric_mean
from typing import Any, NamedTuple

from megnb.records import TimingRecord
from megnb.report.findings import subject
from megnb.report.results import Run
from megnb.report.tables import Table, microseconds
from megnb.timing import roles

# In the order in which a headline prefers them.
RIVALS = {roles.EAGER: "PyTorch eager", roles.COMPILED: "torch.compile", roles.NAIVE: "naive"}


class Result(NamedTuple):
    """One implementation's time on one workload, and the others' times there."""

    record: TimingRecord
    time: float
    others: Mapping[str, float]


def results(timings: Iterable[TimingRecord]) -> list[Result]:
    found = []
    for race in _races(timings):
        times = {impl: row.cold_us for impl, row in race.items() if row.cold_us}
        for impl in times:
            others = {name: time for name, time in times.items() if name != impl}
            found += [Result(race[impl], times[impl], others)] * (impl not in RIVALS)
    return found


def speedup(group: Sequence[Result], rival: str) -> float | None:
    """The geometric mean, over the workloads on which `rival` was timed too."""
    ratios = [each.others[rival] / each.time for each in group if rival in each.others]
    return geometric_mean(ratios) if ratios else None


def headline(timings: Iterable[TimingRecord]) -> list[tuple[str, str]]:
    """Figures and their captions against the first two rivals, for a user's best or for ours."""
    by_impl = defaultdict(list)
    for result in results(timings):
        by_impl[result.record.impl].append(result)
    impls = [impl for impl in by_impl if impl != roles.OURS] or list(by_impl)
    figures = []
    for rival, label in RIVALS.items():
        if gains := [(gain, impl) for impl in impls if (gain := speedup(by_impl[impl], rival))]:
            gain, impl = max(gains)
            figures.append((_times(gain), f"{impl} " * (impl != roles.OURS) + f"vs {label}"))
    return figures[:2]


def by_notebook(run: Run) -> Table:
    groups = defaultdict(list)
    for notebook in run.notebooks:
        for result in results(notebook.timings):
            impl = result.record.impl
            groups[notebook.name + f" ({impl})" * (impl != roles.OURS),].append(result)
    return _speedups(("notebook",), groups)


def by_operator(run: Run) -> Table:
    groups = defaultdict(list)
    for result in results(run.timings):
        groups[subject(result.record), result.record.dtype].append(result)
    return _speedups(("operator", "type"), groups)


def every_time(timings: Iterable[TimingRecord]) -> Table:
    """A row for each workload, with a column of microseconds for each implementation."""
    races = _races(timings)
    impls = list(dict.fromkeys(impl for race in races for impl in race))
    rows = []
    for race in races:
        first = next(iter(race.values()))
        times = [microseconds(r.cold_us) or r.status if (r := race.get(i)) else "" for i in impls]
        name = first.workload or first.case
        rows.append((name, first.operator, first.dtype, microseconds(first.floor_us), *times))
    headers = ("workload", "operator", "type", "floor", *(RIVALS.get(i, i) for i in impls))
    return Table(headers, rows, range(3, len(headers)))


def _races(timings: Iterable[TimingRecord]) -> list[dict[str, TimingRecord]]:
    """An implementation that comes to a workload again starts another race."""
    races: dict[tuple, list[dict[str, TimingRecord]]] = defaultdict(lambda: [{}])
    for row in timings:
        if row.backend != "cpu" and not row.is_sweep:
            held = races[row.operator, row.workload, row.case, row.dtype]
            if row.impl in held[-1]:
                held.append({})
            held[-1][row.impl] = row
    return [race for held in races.values() for race in held]


def _speedups(labels: Sequence[str], groups: Mapping[Any, list[Result]]) -> Table:
    met = {name for group in groups.values() for result in group for name in result.others}
    rivals = [rival for rival in (*RIVALS, roles.OURS) if rival in met]
    rows = []
    for key, group in groups.items():
        slack = [each.time / each.record.floor_us for each in group if each.record.floor_us]
        over_floor = _times(geometric_mean(slack) if slack else None)
        rows.append((*key, f"{len(group):,}", *(_gain(group, r) for r in rivals), over_floor))
    headers = (*labels, "timed", *(f"vs {RIVALS.get(r, r)}" for r in rivals), "time ÷ floor")
    return Table(headers, rows, range(len(labels), len(headers)))


def _gain(group: Sequence[Result], rival: str) -> str:
    met = sum(rival in result.others for result in group)
    return _times(speedup(group, rival)) + f" (on {met:,})" * (0 < met < len(group))


def _times(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:,.{2 if ratio < 10 else 1}f}×"
