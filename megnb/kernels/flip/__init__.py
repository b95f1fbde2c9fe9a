"""Flip on a backend."""

from megnb.backends.arrays import Array
from megnb.kernels.flip.planner import plan
from megnb.kernels.routine import Routine
from megnb.problems.flip import describe

FLIP = Routine(describe, plan, ("src",), ("dst",))


def flip(
    src: Array,
    *,
    vertical: bool = False,
    horizontal: bool = False,
    out: Array | None = None,
    algo: str = "auto",
) -> Array:
    return FLIP((src,), (vertical, horizontal), out, algo)
