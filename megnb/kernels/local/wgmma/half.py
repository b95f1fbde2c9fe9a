"""The tilings of gemm.cu."""

import math
from functools import cached_property

import numpy as np

from megnb.backends.arrays import VECTOR_BYTES
from megnb.kernels.local.search import Ints, Tilings
from megnb.kernels.local.wgmma.products import PANEL, ROW_BYTES, SPLITS, WARPGROUP, Products
from megnb.planning.source import Variant, c_type

NARROWEST_COPY = 8  # bytes
MOST_PANELS = 4  # of sums in a warpgroup: 128 registers for each thread
OTHER_REGISTERS = 40

SETTINGS = {
    "warpgroups": (1, 2, 4),
    "panels_m": (1, 2),
    "panels_n": (1, 2, 3, 4),
    "split_k": SPLITS,
    "stages": (2, 3, 4, 5, 6),
}


class Half(Products):
    name, settings, element_bytes = "wgmma", {**SETTINGS, "fixed": (0, 1)}, 2

    def _tilings(self) -> Tilings:
        t = Tilings.grid(SETTINGS, self.layer.forced)
        fits = t.panels_m * t.panels_n <= MOST_PANELS
        if self._reads_chwn:
            fits &= (t.split_k == 1) & (PANEL * t.panels_n >= self.layer.problem.out_channels)
        return t.where(fits & (self._copy_bytes >= NARROWEST_COPY))

    @cached_property
    def _reads_chwn(self) -> bool:
        """That suits any channels, but cannot split K, and costs channels-last images a pass."""
        layer, p = self.layer, self.layer.problem
        if p.pass_ != "backward_filter" or p.out_channels > MOST_PANELS * PANEL:
            return False
        fills_card = p.filter.size >= layer.card.multiprocessors * PANEL * p.out_channels
        is_free = fills_card and layer.src.is_contiguous and layer.dst.is_contiguous
        run_bytes = 2 * math.gcd(p.in_channels, p.out_channels)
        return run_bytes % (VECTOR_BYTES if is_free else NARROWEST_COPY) > 0

    def _tile(self, t: Tilings) -> tuple[Ints, Ints]:
        return PANEL * t.warpgroups * t.panels_m, PANEL * t.panels_n

    def _tiles_ahead(self, t: Tilings) -> Ints:
        return t.stages - 1

    def _registers(self, t: Tilings) -> Ints:
        # A thread keeps a pointer for each row that it copies. The panels of an MN-major B share
        # theirs.
        (tile_m, tile_n), is_backward = self._tile(t), self.layer.problem.pass_ == "backward_data"
        rows = tile_m + (tile_n if is_backward or self._reads_chwn else PANEL)
        pointers = rows * ROW_BYTES // self._copy_bytes // (WARPGROUP * t.warpgroups)
        return 32 * t.panels_m * t.panels_n + 2 * pointers + OTHER_REGISTERS

    def _shared_bytes(self, t: Tilings) -> Ints:
        """A stage that K is too short to reach needs no memory."""
        stages = np.minimum(t.stages, self._longest_tiles(t))
        epilogue = t.warpgroups * PANEL * (ROW_BYTES * t.panels_n + VECTOR_BYTES)
        return np.maximum(stages * sum(self._tile(t)) * ROW_BYTES, epilogue)

    def _variant(self, t: Tilings) -> Variant:
        element = c_type(self.layer.problem.dtype)
        constants = (
            *(element, "float" if t.split_k > 1 else element, self._pass_type, t.warpgroups),
            *(t.panels_m, t.panels_n, self._copy_bytes // 2, t.stages, int(self._resident(t))),
        )
        return Variant("local/wgmma/gemm.cu", "gemm_wgmma", constants)
