"""The layout of backward_data.cu."""

import math

import numpy as np

from megnb.kernels.local.tiled.passes.base import MapsPass, Members
from megnb.kernels.local.tiled.tiling import Ints, Patch, Tiling, Work, swizzle
from megnb.kernels.plan import ceil_div, evened
from megnb.problems.base import Spec


class BackwardData(MapsPass):
    struct = "BackwardData"

    @property
    def extents(self) -> tuple[int, int, int]:
        return self.problem.batch, self.problem.in_channels, self.problem.window.cols.size

    @property
    def activations(self) -> dict[str, Spec]:
        return {"diff": self.problem.dst}

    @property
    def spans(self) -> list[int]:
        readers = self._most_readers[1]
        return [ceil_div(readers, parts) for parts in (1, 2, 3, readers)]

    @property
    def _most_readers(self) -> list[int]:
        """How many taps can read one pixel, along each axis."""
        window = self.problem.window
        return [ceil_div(x.taps, x.tap_spacing) for x in window]

    def _chunk(self, t: Tiling) -> tuple[Patch, Members, Ints]:
        """The patch, the chunk's members, and the bytes that its weights take."""
        cols, out_channels = self.problem.window.cols, self.problem.out_channels
        channels = evened(ceil_div(out_channels, self.math.step), t.steps) * self.math.step
        first_taps = (min(cols.tap_spacing, cols.taps) - 1) * cols.dilate
        first_slots = (t.positions - 1 + first_taps) // cols.stride + 1
        slots = first_slots + (t.span - 1) * cols.position_spacing
        tap_vectors = channels // self.math.vector + (not self.aligned)
        row_vectors = t.span * tap_vectors | (not self.aligned)
        chunk = {
            "taps": t.span,
            "tap_chunks": ceil_div(self._most_readers[1], t.span),
            "channel_chunks": ceil_div(out_channels, channels),
            "tap_vectors": tap_vectors,
            "row_vectors": row_vectors,
        }
        patch = Patch(self.math.size, channels, slots, t.rows, self.math.term_padding)
        return patch, chunk, t.warps_n * t.columns * 16 * row_vectors

    def work(self, t: Tiling) -> Work:
        patch, chunk, weights_size = self._chunk(t)
        rows, cols = self.problem.window
        row_chunks = chunk["tap_chunks"] * chunk["channel_chunks"]
        most_turns = self._turns(t, self._most_readers[0] * row_chunks)
        # Pixels near an edge, or between strides, have fewer readers than the most.
        mean_rows = min(rows.taps * rows.positions / rows.size, self._most_readers[0])
        mean_cols = min(cols.taps * cols.positions / cols.size, self._most_readers[1])
        taps = (mean_cols + self._most_readers[1]) / 2 / chunk["tap_chunks"]
        stage_size = self._stage_size(t, patch, weights_size)
        turns = mean_rows * row_chunks / (t.splits * t.warps_k)
        patch_rows = t.warps_k * t.warps_m * patch.rows
        return Work(
            blocks=math.prod(self._tiles(t)) * t.splits * self.problem.groups * rows.size,
            shared_bytes=self._shared_bytes(t, stage_size, most_turns),
            turns=np.minimum(turns + 0.5 * (t.splits * t.warps_k > 1), most_turns),
            most_turns=most_turns,
            steps=taps * patch.lines / self.math.step,
            chain=most_turns * t.span * patch.lines // self.math.step,
            loops=taps,
            patch_rows=patch_rows,
            slots=patch.slots,
            patch_elements=patch_rows * t.rows,
            weight_vectors=t.warps // t.warps_m * t.columns * taps * chunk["tap_vectors"],
            weight_run=16 * chunk["tap_vectors"],
            results=t.warps // t.warps_k * t.rows * t.columns,
        )

    def members(self, t: Tiling) -> Members:
        patch, chunk, weights_size = self._chunk(t)
        maps = self._maps(t, patch, weights_size)
        return chunk | {"maps": maps, "swizzle": swizzle(16 * chunk["row_vectors"], 16)}
