"""Times from a GPU, this machine's or the recorded one, and what they come to."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from statistics import geometric_mean

from IPython.display import Markdown, display
from tabulate import tabulate

from megnb import plots
from megnb.plots.canvas import Plot
from megnb.plots.contenders import OURS, group, is_timed
from megnb.records import CeilingRecord, TimingRecord
from megnb.report.results import Run
from megnb.timing import roles


@dataclass(frozen=True)
class GpuTimes:
    """Without a GPU or a recording, `device` is empty and there is nothing to show."""

    device: str = ""
    ceilings: CeilingRecord | None = None
    records: list[TimingRecord] = field(default_factory=list)
    recorded_on: str = ""  # the date, if the times are not this run's

    @classmethod
    def of_recording(cls, run: Run | None, operators: Collection[str]) -> "GpuTimes":
        if run is None:
            return cls()
        records = [record for record in run.timings if record.operator in operators]
        return cls(run.environment.device, run.ceilings, records, run.environment.time[:10])

    @property
    def source(self) -> str:
        return f"recorded run: {self.device}" if self.recorded_on else self.device

    def roofline(self) -> Plot | None:
        return self._draw(lambda records: plots.roofline(records, self.ceilings), self.records)

    def bandwidth(self) -> Plot | None:
        return self._draw(lambda records: plots.bandwidth(records, self.ceilings), self.records)

    def sweep(self) -> Plot | None:
        return self._draw(plots.sweep, [record for record in self.records if record.is_sweep])

    def summary(self) -> str:
        if not self.device:
            return "This machine has no GPU, and this copy of megnb holds no recorded run."
        opening = (
            f"**Recorded run.** Nothing here ran on a GPU, so the rest of this section shows "
            f"the run that comes with megnb: {self.device}, {self.recorded_on}."
            if self.recorded_on
            else f"**Measured in this run**, on {self.device}."
        )
        timed = filter(is_timed, self._workloads)
        rows = [_means(name, own) for name, own in group(timed, lambda r: r.operator).items()]
        if not rows:
            return f"{opening} No workload was timed."
        table = tabulate(rows, "keys", "pipe", stralign="right")
        return f"{opening} The ratios are geometric means over the workloads.\n\n{table}"

    def _ipython_display_(self) -> None:
        display(Markdown(self.summary()))
        if self.recorded_on and (plot := self._draw(plots.timings, self._workloads)):
            display(plot)

    @property
    def _workloads(self) -> list[TimingRecord]:
        return [record for record in self.records if not record.is_sweep]

    def _draw(self, plot: Callable[..., Plot], records: list[TimingRecord]) -> Plot | None:
        return plot(records).stamp(self.source) if records else None


def _means(operator: str, records: list[TimingRecord]) -> dict[str, str]:
    races = [
        {"floor": race[0].floor_us} | {record.impl: record.cold_us for record in race}
        for race in group(records, lambda r: (r.workload, r.case, r.dtype)).values()
    ]

    def ratio(above: str, below: str) -> str:
        pairs = ((race.get(above), race.get(below)) for race in races)
        ratios = [a / b for a, b in pairs if a and b]
        return f"{geometric_mean(ratios):.2f}×" if ratios else ""

    row = {"operator": f"`{operator}`", "workloads": str(len(races))}
    for rival in (roles.NAIVE, *roles.PEERS):
        row[f"speed-up over {OURS[rival].label}"] = ratio(rival, roles.OURS)
    row["time ÷ floor"] = ratio(roles.OURS, "floor")
    return {heading: cell for heading, cell in row.items() if cell}
