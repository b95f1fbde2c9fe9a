"""A measured figure beside its goal, and a table of them."""

import math
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple, NoReturn, Self

from tabulate import tabulate

SMALLEST_FLOOR_US = 20  # below this a launch weighs more than the bytes


class Goal(NamedTuple):
    label: str
    figure: float
    least: float = -math.inf
    most: float = math.inf
    note: str = ""

    @classmethod
    def for_all(
        cls,
        label: str,
        figures: Mapping[str, float],
        least: float = -math.inf,
        most: float = math.inf,
    ) -> Self:
        """A goal that every case must meet. Its figure is the worst one, or a NaN."""
        sign = 1 if most < math.inf else -1
        worst = max(figures, key=lambda name: (math.isnan(figures[name]), sign * figures[name]))
        misses = sum(not least <= figure <= most for figure in figures.values())
        note = f"{misses} of {len(figures)} miss; worst: {worst}"
        return cls(label, figures[worst], least, most, note)

    @property
    def is_met(self) -> bool:
        return self.least <= self.figure <= self.most


def finish(goals: Sequence[Goal]) -> NoReturn:
    """Print the goals, and exit with 1 if any is missed."""
    rows = [
        (
            goal.label,
            goal.figure,
            f"≤ {goal.most:g}" if goal.most < math.inf else f"≥ {goal.least:g}",
            "met" if goal.is_met else "MISSED",
            goal.note,
        )
        for goal in goals
    ]
    print(tabulate(rows, ["", "measured", "goal", "", ""], floatfmt=".2f"))
    sys.exit(not all(goal.is_met for goal in goals))
