"""The layout of backward_filter.cu."""

import numpy as np

from megnb.kernels.local.tiled.passes.base import Members, Pass, warp_members
from megnb.kernels.local.tiled.tiling import GATHERED, Patch, Tiling, Work
from megnb.kernels.plan import ceil_div, evened
from megnb.problems.base import Spec

KEPT_DIFF_BYTES = 112 * 1024  # leaves half of the largest shared memory to the pipeline


class BackwardFilter(Pass):
    struct = "BackwardFilter"

    @property
    def extents(self) -> tuple[int, int, int]:
        return self.problem.depth, self.problem.out_channels, self.problem.window.cols.positions

    @property
    def activations(self) -> dict[str, Spec]:
        return {"src": self.problem.src, "diff": self.problem.dst}

    @property
    def spans(self) -> list[int]:
        return [1, 2, 4, 8, 16, 32]

    def _layout(self, t: Tiling) -> tuple[Patch, Patch, Members]:
        batch, taps = self.problem.batch, self.problem.window.cols.taps
        samples = evened(ceil_div(batch, self.math.step), t.steps) * self.math.step
        chunks = ceil_div(batch, samples)
        latest_start = taps - np.gcd(taps, t.rows)  # of a tile, within its first line
        src, slots = self._window_patch(t, ceil_div(latest_start + t.rows, taps), samples)
        diff = Patch(self.math.size, t.columns, t.positions, samples)
        term_tiles, channel_tiles, position_tiles = self._tiles(t)
        tiles = evened(term_tiles, t.span)
        fits = chunks * t.warps_n * diff.size <= KEPT_DIFF_BYTES
        keeps_diff = (chunks <= t.stages) | ((tiles > 1) & fits)
        layout = {
            "channel_tiles": channel_tiles,
            "position_tiles": position_tiles,
            "term_ranges": ceil_div(term_tiles, tiles),
            "sample_chunks": chunks,
            "tiles": tiles,
            "stages": t.stages,
            "diff_buffers": np.where(keeps_diff, chunks, t.stages),
            "keeps_diff": keeps_diff,
        }
        return src, diff, layout | slots

    def work(self, t: Tiling) -> Work:
        src, diff, x = self._layout(t)
        turns = x["tiles"] * x["sample_chunks"]
        scratch = t.warps * 16 * (t.tile_n | 1) * 8 * self.math.size
        buffers = x["diff_buffers"] * t.warps_n * diff.size
        buffers += np.minimum(t.stages, turns) * t.warps_m * src.size
        diff_rows = t.warps_n * diff.rows / np.where(x["keeps_diff"], x["tiles"], 1)
        patch_rows = t.warps_m * src.rows + diff_rows
        image_rows = self.problem.groups * self.problem.window.rows.positions
        mean_tiles = self._tiles(t)[0] / x["term_ranges"]
        return Work(
            blocks=x["channel_tiles"] * x["position_tiles"] * x["term_ranges"] * image_rows,
            shared_bytes=scratch + buffers,
            turns=mean_tiles * x["sample_chunks"],
            most_turns=turns,
            steps=src.samples // self.math.step,
            chain=ceil_div(self.problem.batch, self.math.step),
            loops=1,
            patch_rows=patch_rows,
            slots=src.slots,
            patch_elements=patch_rows * src.samples,
            weight_vectors=0,
            weight_run=t.columns * self.math.size,
            results=mean_tiles * t.warps * t.rows * t.columns,
        )

    def members(self, t: Tiling) -> Members:
        src, diff, layout = self._layout(t)
        images = {
            name: self._images(x, t.pack_in, t.source == GATHERED)
            for name, x in self.activations.items()
        }
        patches = {
            "src_patch": src.members(t.warps_n * t.positions, t.source == GATHERED),
            "diff_patch": diff.members(t.warps_m * t.positions, t.source == GATHERED),
        }
        short_sums = self.has_short_sums(self.work(t))
        return {"warps": warp_members(t), "short_sums": short_sums, **images, **patches, **layout}
