"""Which timings belong in one plot, and how each implementation is drawn in all of them."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from megnb.plots.canvas import INK, literal
from megnb.records import TimingRecord

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


class Look(NamedTuple):
    label: str
    colour: str
    marker: Any

    def draw(self, axes: Axes, x: Sequence[float], y: Sequence[float], **style: Any) -> None:
        size = 6.5 if len(x) < 200 else 2.5
        style = {"markersize": size, **self._style, **style}
        axes.plot(x, y, **style)

    def entry(self, **style: Any) -> tuple[Artist, str]:
        return Line2D([], [], **self._style | style), self.label

    @property
    def _style(self) -> dict[str, Any]:
        return {"color": self.colour, "marker": self.marker, "linestyle": "", "linewidth": 1.4}


# Okabe and Ito's colours, which stay apart for colour-blind readers; markers repeat the difference.
OURS = {
    "megnb": Look("megnb", "#0072b2", "o"),
    "naive": Look("naive kernel", "#8c959f", "s"),
    "eager": Look("PyTorch eager", "#e69f00", "^"),
    "compiled": Look("torch.compile", "#d55e00", "D"),
}
FLOOR = Look("floor: the hardware's limit", INK, "|")
_GUEST_COLOURS = ("#009e73", "#cc79a7", "#56b4e9", "#6f42c1", "#8a6d1d", "#99c21c", "#882255")
_GUEST_MARKERS = "vP*d<>X"


def looks(impls: Iterable[str]) -> dict[str, Look]:
    """A user's implementation takes its look from its name, unless another here took it first."""
    names = dict.fromkeys(impls)
    chosen = {name: look for name, look in OURS.items() if name in names}
    slots: set[int] = set()
    for name in (name for name in names if name not in OURS):
        slot = zlib.crc32(name.encode()) % len(_GUEST_COLOURS)
        while slot in slots:
            slot += 1
        slots.add(slot)
        lap, colour = divmod(slot, len(_GUEST_COLOURS))
        marker = _GUEST_MARKERS[(colour + lap) % len(_GUEST_MARKERS)]
        chosen[name] = Look(literal(name), _GUEST_COLOURS[colour], marker)
    return chosen


class Field:
    """Timings that may be set against each other: a GPU's, or else emulated ones, never both."""

    def __init__(self, records: Iterable[TimingRecord]) -> None:
        records = list(records)
        measured = [record for record in records if record.backend != "cpu"]
        self.emulated = bool(records) and not measured
        self.records = measured or records
        self.timed = [record for record in self.records if is_timed(record)]
        self.looks = looks(record.impl for record in self.timed)
        self._left_out: Counter[str] = Counter(r.status for r in self.records if not is_timed(r))
        self._left_out += Counter(emulated=len(records) - len(self.records))

    @property
    def time_label(self) -> str:
        return "emulated time (µs)" if self.emulated else "time (µs)"

    def detail(self, reading: str) -> str:
        """The line under the question: how to read the plot, and what it leaves out."""
        if self.emulated:
            reading = "Emulated on the CPU: these times say nothing about a GPU's."
        left_out = ", ".join(f"{count:,} {why}" for why, count in self._left_out.items())
        return f"{reading} Not drawn: {left_out}." if left_out else reading

    def entries(self) -> list[tuple[Artist, str]]:
        return [look.entry() for look in self.looks.values()]

    def scatter(
        self,
        axes: Axes,
        records: Iterable[TimingRecord],
        point: Callable[[Any], tuple[float, float]],
        **style: Any,
    ) -> None:
        """Draw each record at `point(record)` in its implementation's look, with ours on top."""
        by_impl = group(records, lambda record: record.impl)
        for impl in reversed(self.looks):
            if impl in by_impl:
                x, y = zip(*sorted(map(point, by_impl[impl])), strict=True)
                self.looks[impl].draw(axes, x, y, **style)


def is_timed(record: TimingRecord) -> bool:
    return record.status == "timed" and (record.cold_us or 0) > 0


def group(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)
