"""The figure that every plot is drawn on, and its axes, legends and labels."""

import io
import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from matplotlib import font_manager, rcParams
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator
from PIL import Image

WIDTH = 10.0  # inches
COLUMNS = 3
MOST_ROWS = 40  # more labelled rows than this are a wall of text
INK, MUTED, FAINT, ALARM = "#1f2328", "#59636e", "#e4e7eb", "#cf222e"

_DPI = 110
_HEADER = 0.72  # inches, for the question and the line under it
_NAME_LENGTH = 44


class Plot(Figure):
    """A figure headed by the question that it answers. pyplot never hears of it."""

    def __init__(self, question: str, detail: str, height: float) -> None:
        total = height + _HEADER
        super().__init__(figsize=(WIDTH, total), dpi=_DPI, facecolor="white")
        FigureCanvasAgg(self)
        self.question = question
        self.set_layout_engine("constrained", rect=(0.005, 0, 0.985, height / total), h_pad=0.06)
        self.text(0.01, 1 - 0.30 / total, question, size=13, weight="bold", color=INK)
        self.text(0.01, 1 - 0.55 / total, detail, size=9.5, color=MUTED)

    def stamp(self, source: str) -> Self:
        """Say in the corner where the figures come from, so that it travels with the image."""
        top = 1 - 0.30 / self.get_figheight()
        self.text(0.99, top, literal(source), size=9.5, weight="bold", color=MUTED, ha="right")
        return self

    def key(self, entries: Iterable[tuple[Artist, str]]) -> None:
        """Put the legend under the panels, where it hides nothing."""
        handles, labels = zip(*entries, strict=True)
        one_line = sum(len(label) + 7 for label in labels) < 150
        legend = self.legend(
            handles,
            [" "] * len(labels),  # matplotlib drops a label that starts with an underscore
            loc="outside lower center",
            ncols=len(labels) if one_line else 135 // (max(map(len, labels)) + 7),
            frameon=False,
            fontsize=9,
            handletextpad=0.4,
        )
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set(text=label, color=INK)

    def panels(self, titles: Sequence[str], **shared: bool) -> list[Axes]:
        columns = min(len(titles), COLUMNS)
        grid = self.subplots(panel_rows(titles), columns, squeeze=False, **shared)  # type: ignore[call-overload]
        for unused in grid.flat[len(titles) :]:
            unused.remove()
        return [dress(axes, title) for axes, title in zip(grid.flat, titles, strict=False)]

    def encode(self) -> tuple[str, bytes]:
        """Return a MIME type and an image. A palette makes notebooks half the size."""
        canvas = FigureCanvasAgg(self)
        canvas.draw()
        pixels = Image.fromarray(np.asarray(canvas.buffer_rgba())[..., :3])
        file = io.BytesIO()
        pixels.quantize(256, Image.Quantize.MAXCOVERAGE).save(file, "png")
        return "image/png", file.getvalue()

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        mime, image = self.encode()
        return {mime: image, "text/plain": self.question}, {mime: {"alt": self.question}}


def notice(question: str, why: str) -> Plot:
    """Stand in for a plot that has nothing to draw."""
    return Plot(question, why, height=0.05)


def panel_rows(titles: Sequence[Any]) -> int:
    return math.ceil(len(titles) / COLUMNS)


def dress(axes: Axes, title: str = "") -> Axes:
    axes.set_title(title, loc="left", size=10, color=INK)
    axes.set_facecolor("white")
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(MUTED)
    axes.tick_params(labelsize=8.5, color=MUTED, labelcolor=INK)
    axes.grid(color=FAINT, linewidth=0.7)
    axes.set_axisbelow(True)
    for axis in (axes.xaxis, axes.yaxis):
        axis.label.set(size=9, color=MUTED)
    return axes


def log_axis(axis: Axis, values: Iterable[float], label: str, unit: str = "") -> None:
    """Make `axis` logarithmic and wide enough for `values`, with plain numbers at its ticks."""
    values = list(values) or [1.0]
    low, high = min(values), max(values)
    margin = max(1.3, (high / low) ** 0.06, (4 * low / high) ** 0.5)
    name = axis.axis_name  # type: ignore[attr-defined]
    axis.axes.set(**{f"{name}scale": "log", f"{name}lim": (low / margin, high * margin)})
    width = WIDTH / axis.axes.get_gridspec().ncols if name == "x" else 4  # type: ignore[union-attr]
    decades = math.log10(high / low * margin**2)
    if decades < 0.45 * width:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5), numticks=99))
    else:
        axis.set_major_locator(LogLocator(numticks=max(7, int(width))))
    if name == "x" and decades > 1.4 * width:
        axis.set_tick_params(labelsize=7.5)  # or 10,000 would touch 100,000
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: number(value) + unit))
    axis.set_label_text(label)


def label_rows(axes: Axes, labels: Sequence[str]) -> None:
    """Name the rows at y = 0, 1, ... from the top, and stripe them."""
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.grid(False, axis="y")
    axes.spines["left"].set_visible(False)
    for row in range(0, len(labels), 2):
        axes.axhspan(row - 0.5, row + 0.5, color="#f5f6f8", linewidth=0, zorder=0)


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"


def literal(name: str, lines: int = 1) -> str:
    """Fit a user's name into `lines` short lines, as text and never as mathematics."""
    name = _drawable(" ".join(name.split()))
    room = _NAME_LENGTH * lines
    if len(name) > room:
        name = f"{name[: room // 2]}…{name[1 - room // 2 :]}"
    return textwrap.fill(name, _NAME_LENGTH + 8).replace("$", r"\$")


def _drawable(text: str) -> str:
    """Escape what matplotlib's fonts lack, which it would draw as boxes that all look alike."""
    if text.isascii():
        return text
    families = (font_manager.FontProperties(family=[name]) for name in rcParams["font.family"])
    fonts = [font_manager.get_font(font_manager.findfont(family)) for family in families]
    return "".join(
        letter if any(font.get_char_index(ord(letter)) for font in fonts) else ascii(letter)[1:-1]
        for letter in text
    )
