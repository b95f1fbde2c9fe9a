"""List the tilings that fit a problem and a card, and take the one with the lowest estimate."""

from collections.abc import Iterable, Mapping

import numpy as np

from megnb.backends.card import Card
from megnb.kernels.local.tiled import estimate
from megnb.kernels.local.tiled.passes.base import Pass
from megnb.kernels.local.tiled.tiling import COPIED, GATHERED, PACKED, SHARED_TILE, Ints, Tiling
from megnb.kernels.plan import ceil_div, evened

MOST_POSITIONS = 16
STEPS = (1, 2, 3, 4, 6, 8, 9)
WASTE_MARGIN = 1.35  # how much more padding than the tightest candidate has is worth considering
FEW_BLOCKS = 2  # for each multiprocessor; below it, sharing one result's terms out can pay


def best(pass_: Pass, card: Card, forced: Mapping[str, int], room: int) -> Tiling | None:
    """`room` is the most workspace in bytes that the tiling may need, unless it is forced to."""
    t = candidates(pass_, card, forced, room)
    if not len(t.tile_m):
        return None
    return t.pick(int(np.argmin(estimate.cycles(pass_, t, pass_.work(t), card))))


def candidates(pass_: Pass, card: Card, forced: Mapping[str, int], room: int) -> Tiling:
    def cross(t: Tiling, name: str, options: Iterable[int]) -> Tiling:
        return t.crossed(name, [forced[name]] if name in forced else options)

    def prefer(t: Tiling, wanted: Ints) -> Tiling:
        """Drop poor candidates early, unless the settings leave no others."""
        return t.where(wanted) if wanted.any() else t

    math, maps = pass_.math, pass_.reads_filter
    rows, columns, positions = pass_.extents
    tiles = math.tiles if pass_.fixed else (SHARED_TILE,)
    t = Tiling(*np.array(tiles).T)
    for name in ("tile_m", "tile_n"):  # other cards and types have other tiles
        t = prefer(t, getattr(t, name) == forced.get(name))
    t = cross(t, "warps_m", (1, 2, 3, 4, 8))
    t = cross(t, "warps_n", (1, 2, 3, 4, 8))
    t = cross(t, "positions", (evened(positions, p) for p in range(1, MOST_POSITIONS + 1)))
    t = t.where(t.warps <= math.most_warps(t))
    covered = _covered(rows, t.rows * t.warps_m) * _covered(columns, t.columns * t.warps_n)
    t = prefer(t, covered <= WASTE_MARGIN * covered.min(initial=np.inf))

    if maps:
        few = FEW_BLOCKS * card.multiprocessors
        t = cross(t, "warps_k", (1, 2, 3, 4, 8))
        t = t.where(t.warps <= math.most_warps(t))
        t = prefer(t, (t.warps_k == 1) | (pass_.work(t).blocks < 2 * few))
        t = cross(t, "splits", (1, 2, 3, 4, 5, 8))
        t = prefer(t, (t.splits == 1) | ((t.warps_k == 1) & (pass_.work(t).blocks < 2 * few)))
        t = cross(t, "pack_out", (0, 1))
        t = t.where((t.splits == 1) | (t.pack_out == 1))
    t = cross(t, "source", (COPIED, PACKED, GATHERED))
    t = t.where((t.source != COPIED) | (math.size >= 4))
    t = prefer(t, workspace_bytes(pass_, t) <= room)
    t = prefer(t, (t.warps >= 4) & (t.pack_in >= t.pack_out))

    t = cross(cross(t, "steps", STEPS), "span", pass_.spans)
    t = t.where(pass_.work(t).shared_bytes <= card.shared_per_block)
    t = cross(t, "stages", (2, 3, 4))
    work = pass_.work(t)
    return t.where((work.shared_bytes <= card.shared_per_block) & (work.blocks < 2**31))


def workspace_bytes(pass_: Pass, t: Tiling) -> Ints:
    inputs = sum(pass_.packed(x).nbytes for x in pass_.activations.values())
    element = np.where(t.splits > 1, t.splits * pass_.math.wide_size, pass_.math.size)
    return t.pack_in * inputs + t.pack_out * element * pass_.packed(pass_.problem.outputs[0]).size


def _covered(size: int, tile: Ints) -> Ints:
    return ceil_div(size, tile) * tile / size
