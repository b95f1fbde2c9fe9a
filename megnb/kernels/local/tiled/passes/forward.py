"""The layout of forward.cu."""

import math

import numpy as np

from megnb.kernels.local.tiled.passes.base import MapsPass, Members
from megnb.kernels.local.tiled.tiling import BANK_BYTES, Ints, Patch, Tiling, Work, swizzle
from megnb.kernels.plan import ceil_div, evened, round_up
from megnb.problems.base import Spec

PADDING_WORTH_SKIPPING = 0.05  # about half the share of weights that meet padding


class Forward(MapsPass):
    struct = "Forward"

    @property
    def extents(self) -> tuple[int, int, int]:
        return self.problem.batch, self.problem.out_channels, self.problem.window.cols.positions

    @property
    def activations(self) -> dict[str, Spec]:
        return {"src": self.problem.src}

    def _chunk(self, t: Tiling) -> tuple[Patch, Members, Ints]:
        """The patch, the chunk's members, and the bytes that its weights take."""
        taps, out_channels = self.problem.window.cols.taps, self.problem.out_channels
        all_lines = self.problem.depth // taps
        lines = evened(all_lines, np.maximum(t.steps * self.math.step // taps, 1))
        patch, slots = self._window_patch(t, lines, t.rows, self.math.term_padding)
        padded_terms = round_up(lines * taps, self.math.step)
        columns = np.minimum(t.warps_n * t.columns, out_channels)
        one_run = (columns == out_channels) & (not self.aligned)
        row_vectors = ceil_div(columns, self.math.vector) + (not self.aligned)
        row_pitch: Ints = np.where(one_run, columns * self.math.size, 16 * row_vectors)
        chunk: Members = {
            "terms": lines * taps,
            "padded_terms": padded_terms,
            "chunks": ceil_div(all_lines, lines),
            "columns": columns,
            "one_run": one_run,
            "row_vectors": row_vectors,
            "row_pitch": row_pitch,
            "table_size": round_up(4 * t.positions * padded_terms, BANK_BYTES),
        }
        weights_size = round_up(padded_terms * row_pitch, BANK_BYTES) + BANK_BYTES * one_run
        return patch, chunk | slots, weights_size

    def work(self, t: Tiling) -> Work:
        patch, chunk, weights_size = self._chunk(t)
        turns = self._turns(t, chunk["chunks"])
        stage_size = self._stage_size(t, patch, weights_size)
        image_rows = self.problem.groups * self.problem.window.rows.positions
        patch_rows = t.warps_k * t.warps_m * patch.rows
        return Work(
            blocks=math.prod(self._tiles(t)) * t.splits * image_rows,
            shared_bytes=self._shared_bytes(t, stage_size, turns, chunk["table_size"]),
            turns=(turns + chunk["chunks"] / (t.splits * t.warps_k)) / 2,
            most_turns=turns,
            steps=chunk["padded_terms"] // self.math.step,
            chain=turns * chunk["padded_terms"] // self.math.step,
            loops=1,
            patch_rows=patch_rows,
            slots=patch.slots,
            patch_elements=patch_rows * t.rows,
            weight_vectors=t.positions * t.warps_k * weights_size // 16,
            weight_run=np.where(
                chunk["columns"] == self.problem.out_channels, weights_size, chunk["row_pitch"]
            ),
            results=t.warps // t.warps_k * t.rows * t.columns,
        )

    def members(self, t: Tiling) -> Members:
        patch, chunk, weights_size = self._chunk(t)
        padding = sum(x.pad / x.taps / x.positions for x in self.problem.window)
        return chunk | {
            "maps": self._maps(t, patch, weights_size),
            "swizzle": swizzle(chunk["row_pitch"], self.math.term_granule),
            "skips_padding": padding > PADDING_WORTH_SKIPPING,
        }
