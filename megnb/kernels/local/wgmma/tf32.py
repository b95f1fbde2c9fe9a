"""The tilings of gemm_tf32.cu."""

import numpy as np

from megnb.kernels.local.layer import SHORTEST_TF32X3_K
from megnb.kernels.local.search import Ints, Tilings
from megnb.kernels.local.wgmma.products import PANEL, ROW_BYTES, SPLITS, WARPGROUP, Products
from megnb.planning.source import Variant

OTHER_REGISTERS = 88  # of which A takes 48: as loaded, and in its two parts

SETTINGS = {"warpgroups": (1, 2), "tile_n": (32, 64, 96, 128), "split_k": SPLITS}


class Tf32(Products):
    name, settings, element_bytes = "wgmma_tf32", {**SETTINGS, "fixed": (0, 1)}, 4

    def _tilings(self) -> Tilings:
        shortest_k = min(self._vector_channels, default=self.layer.fewest_samples)
        t = Tilings.grid(SETTINGS, self.layer.forced)
        return t if shortest_k >= SHORTEST_TF32X3_K else Tilings.none()

    @property
    def _vector_channels(self) -> tuple[int, ...]:
        """Only K is read in vectors, where it is made of channels."""
        p = self.layer.problem
        return {"forward": (p.in_channels,), "backward_data": (p.out_channels,)}.get(p.pass_, ())

    def _tile(self, t: Tilings) -> tuple[Ints, Ints]:
        return PANEL * t.warpgroups, t.tile_n

    def _tiles_ahead(self, t: Tilings) -> Ints:
        return np.ones_like(t.split_k)

    def _registers(self, t: Tilings) -> Ints:
        """Sums are held twice, and a K tile of B waits in registers."""
        return t.tile_n + t.tile_n * self._tile_k // (WARPGROUP * t.warpgroups) + OTHER_REGISTERS

    def _shared_bytes(self, t: Tilings) -> Ints:
        """Two stages of B's two parts."""
        return 4 * t.tile_n * ROW_BYTES

    def _variant(self, t: Tilings) -> Variant:
        width = self._copy_bytes // 4 if self._vector_channels else 1
        writes_pairs = self._shape[1] % 2 == 0 and self._alignment >= 8
        constants = self._pass_type, t.warpgroups, t.tile_n, width, writes_pairs
        return Variant(
            "local/wgmma/gemm_tf32.cu", "gemm_wgmma_tf32", (*constants, int(self._resident(t)))
        )
