"""List the tilings that fit a problem and a card."""

from collections.abc import Iterable, Mapping

import numpy as np

from megnb.backends.card import Card
from megnb.kernels.local import chwn
from megnb.kernels.local.search import Ints
from megnb.kernels.local.tiled.layout import lay_out
from megnb.kernels.local.tiled.tiling import (
    ASYNC,
    CHWN,
    GATHER,
    SMALL_TILE,
    Gemm,
    Tiling,
)
from megnb.planning.plan import ceil_div, evened

MOST_POSITIONS = 16
K_STEPS = (1, 2, 3, 4, 6, 8, 9)
WASTE_MARGIN = 1.35  # how much more padding than the tightest candidate has is worth considering
FEW_BLOCKS = 2  # for each multiprocessor; below it, splitting K can pay


def candidates(gemm: Gemm, card: Card, forced: Mapping[str, int], workspace_limit: int) -> Tiling:
    """Cross one choice after another. Only `forced` settings can exceed `workspace_limit`."""

    def cross(t: Tiling, name: str, options: Iterable[int]) -> Tiling:
        return t.crossed(name, options, forced)

    math = gemm.math
    tiles = math.tiles if gemm.fixed else (SMALL_TILE,)
    tile_m, tile_n = np.array(tiles).T
    t = Tiling(tile_m=tile_m, tile_n=tile_n)
    for name in ("tile_m", "tile_n"):  # other cards and types have other tiles
        t = t.preferring(getattr(t, name) == forced.get(name))
    t = cross(t, "warps_m", (1, 2, 3, 4, 8))
    t = cross(t, "warps_n", (1, 2, 3, 4, 8))
    t = cross(t, "positions", (evened(gemm.width, p) for p in range(1, MOST_POSITIONS + 1)))
    t = t.where(t.warps <= math.most_warps(t))
    covered = _covered(gemm.m, t.warp_m * t.warps_m) * _covered(gemm.n, t.warp_n * t.warps_n)
    t = t.preferring(covered <= WASTE_MARGIN * covered.min(initial=np.inf))

    if gemm.reads_filter:
        few = FEW_BLOCKS * card.multiprocessors
        t = cross(t, "warps_k", (1, 2, 3, 4, 8))
        t = t.where(t.warps <= math.most_warps(t))
        t = t.preferring((t.warps_k == 1) | (lay_out(gemm, t).blocks < 2 * few))
        t = cross(t, "split_k", (1, 2, 3, 4, 5, 8))
        t = t.preferring(
            (t.split_k == 1) | ((t.warps_k == 1) & (lay_out(gemm, t).blocks < 2 * few))
        )
        t = cross(t, "chwn_out", (0, 1))
        t = t.where((t.split_k == 1) | (t.chwn_out == 1))
    t = cross(t, "source", (ASYNC, CHWN, GATHER))
    t = t.where((t.source != ASYNC) | (math.size >= 4))
    t = t.preferring(_workspace_bytes(gemm, t) <= workspace_limit)
    t = t.preferring((t.warps >= 4) & (t.chwn_in >= t.chwn_out))

    t = cross(cross(t, "k_steps", K_STEPS), "span", _spans(gemm))
    t = t.where(lay_out(gemm, t).shared_bytes <= card.shared_per_block)
    t = cross(t, "stages", (2, 3, 4))
    layout = lay_out(gemm, t)
    return t.where((layout.shared_bytes <= card.shared_per_block) & (layout.blocks < 2**31))


def _spans(gemm: Gemm) -> list[int]:
    if gemm.problem.pass_ == "backward_data":
        cols = gemm.problem.window.cols
        taps = ceil_div(cols.taps, cols.tap_spacing)  # that read one pixel
        return [ceil_div(taps, parts) for parts in (1, 2, 3, taps)]
    return [1] if gemm.reads_filter else [1, 2, 4, 8, 16, 32]


def _workspace_bytes(gemm: Gemm, t: Tiling) -> Ints:
    inputs = sum(chwn.workspace(gemm.layer, name).nbytes for name in gemm.activations)
    element = np.where(t.split_k > 1, t.split_k * gemm.math.accumulator_size, gemm.math.size)
    result = chwn.workspace(gemm.layer, gemm.result).size * element if gemm.reads_filter else 0
    return t.chwn_in * inputs + t.chwn_out * result


def _covered(size: int, tile: Ints) -> Ints:
    """The length that whole tiles cover, over the true one."""
    return ceil_div(size, tile) * tile / size
