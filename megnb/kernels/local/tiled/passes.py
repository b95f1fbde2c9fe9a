"""Each pass's shared-memory layout, grid and geometry, as functions of a tiling.

The arithmetic works on one tiling or on arrays of candidates alike.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from megnb.kernels.local.tiled.tiling import (
    BANK_BYTES,
    GATHERED,
    Arithmetic,
    Ints,
    Patch,
    Tiling,
    Work,
    swizzle,
)
from megnb.kernels.plan import ceil_div, evened, round_up
from megnb.problems.base import Spec
from megnb.problems.local import LocalProblem

Members = dict[str, Any]


@dataclass(frozen=True)
class Pass(ABC):
    problem: LocalProblem
    math: Arithmetic
    aligned: bool  # whether every row of the filter starts at a multiple of 16 bytes
    fixed: bool  # whether the geometry is compiled in

    struct: ClassVar[str]
    reads_filter: ClassVar[bool] = False

    @property
    @abstractmethod
    def extents(self) -> tuple[int, int, int]:
        """The product's rows and columns, and how many positions can share a block."""

    @property
    @abstractmethod
    def activations(self) -> dict[str, Spec]:
        """The inputs that are images."""

    @property
    def spans(self) -> list[int]:
        return [1]

    @abstractmethod
    def work(self, t: Tiling) -> Work: ...

    @abstractmethod
    def members(self, t: Tiling) -> Members:
        """The values for `struct`."""

    @property
    def pitch(self) -> int:
        """Samples in a packed row."""
        return round_up(self.problem.batch, self.math.vector)

    def packed(self, images: Spec) -> Spec:
        return Spec((images.size // self.problem.batch, self.pitch), images.dtype)

    def has_short_sums(self, work: Work) -> Ints:
        return work.chain * self.math.step <= SHORT_SUM_TERMS

    def _tiles(self, t: Tiling) -> tuple[Ints, Ints, Ints]:
        rows, columns, positions = self.extents
        return (
            ceil_div(rows, t.rows * t.warps_m),
            ceil_div(columns, t.columns * t.warps_n),
            ceil_div(positions, t.positions),
        )

    def _images(self, images: Spec, packed: bool, gathers: bool = False) -> Members:
        batch = self.problem.batch
        return {
            "batch": batch,
            "sample_stride": 1 if packed else images.size // batch,
            "pixel_stride": self.pitch if packed else 1,
            "packed": packed,
            "gathers": gathers,
        }

    def _window_patch(
        self, t: Tiling, lines: Ints, samples: Ints, padding: int = 0
    ) -> tuple[Patch, Members]:
        """A patch of src, and where each position finds each tap in it."""
        cols = self.problem.window.cols
        step = np.gcd(np.where(t.positions > 1, cols.stride, 0), cols.dilate)
        position_slots, tap_slots = cols.stride // step, cols.dilate // step
        last_tap = (cols.taps - 1) * tap_slots
        slots = (t.positions - 1) * position_slots + last_tap + 1
        first_slot = last_tap if self.problem.mirrored else 0
        tap_slots = -tap_slots if self.problem.mirrored else tap_slots
        # Consecutive terms then step through the banks evenly, across the ends of lines too.
        patch = Patch(
            self.math.size, lines, slots, samples, padding, cols.taps * tap_slots % 8, step
        )
        return patch, {
            "position_slots": position_slots,
            "first_slot": first_slot,
            "tap_slots": tap_slots,
        }


def _warps(t: Tiling) -> Members:
    return {"m": t.warps_m, "n": t.warps_n, "p": t.positions, "k": t.warps_k}


class MapsPass(Pass):
    """A pass whose result is images: maps.cuh."""

    reads_filter = True

    def _stage_size(self, t: Tiling, patch: Patch, weights_size: Ints) -> Ints:
        return t.warps_k * (t.warps_m * patch.size + t.positions * weights_size)

    def _turns(self, t: Tiling, chunks: Ints) -> Ints:
        return ceil_div(ceil_div(chunks, t.splits), t.warps_k)

    def _shared_bytes(self, t: Tiling, stage_size: Ints, turns: Ints, table: Ints = 0) -> Ints:
        buffers = np.minimum(t.stages, turns) * stage_size
        sums = t.warps * (t.columns * (t.rows + 4) + 4) * self.math.wide_size
        return np.maximum(table + buffers, sums)

    def _maps(self, t: Tiling, patch: Patch, weights_size: int) -> Members:
        (source,), (result,) = self.activations.values(), self.problem.outputs
        sample_tiles, channel_tiles, position_tiles = self._tiles(t)
        return {
            "warps": _warps(t),
            "sample_tiles": sample_tiles,
            "channel_tiles": channel_tiles,
            "position_tiles": position_tiles,
            "splits": t.splits,
            "source": self._images(source, t.pack_in, t.source == GATHERED),
            "result": self._images(result, t.pack_out),
            "patch": patch.members(t.warps_n * t.positions, t.source == GATHERED),
            "stages": t.stages,
            "short_sums": self.has_short_sums(self.work(t)),
            "stage_size": self._stage_size(t, patch, weights_size),
            "weights_size": weights_size,
            "split_stride": self.packed(result).size,
        }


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
        row_pitch = np.where(one_run, columns * self.math.size, 16 * row_vectors)
        chunk = {
            "terms": lines * taps,
            "padded_terms": padded_terms,
            "chunks": ceil_div(all_lines, lines),
            "columns": columns,
            "one_run": one_run,
            "row_vectors": row_vectors,
            "row_pitch": row_pitch,
            "table_size": round_up(4 * t.positions * padded_terms, BANK_BYTES),
        }
        return (
            patch,
            chunk | slots,
            round_up(padded_terms * row_pitch, BANK_BYTES) + BANK_BYTES * one_run,
        )

    def work(self, t: Tiling) -> Work:
        patch, chunk, weights_size = self._chunk(t)
        turns, stage_size = (
            self._turns(t, chunk["chunks"]),
            self._stage_size(t, patch, weights_size),
        )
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
        window = self.problem.window
        return chunk | {
            "maps": self._maps(t, patch, weights_size),
            "swizzle": swizzle(chunk["row_pitch"], self.math.term_granule),
            "skips_padding": sum(x.pad / x.taps / x.positions for x in window)
            > PADDING_WORTH_SKIPPING,
        }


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
        return [ceil_div(x.taps, x.stride // math.gcd(x.stride, x.dilate)) for x in window]

    def _chunk(self, t: Tiling) -> tuple[Patch, Members, Ints]:
        """The patch, the chunk's members, and the bytes that its weights take."""
        cols, out_channels = self.problem.window.cols, self.problem.out_channels
        channels = evened(ceil_div(out_channels, self.math.step), t.steps) * self.math.step
        common = math.gcd(cols.stride, cols.dilate)
        first_taps = (min(cols.stride // common, cols.taps) - 1) * cols.dilate
        slots = (
            (t.positions - 1 + first_taps) // cols.stride
            + 1
            + (t.span - 1) * (cols.dilate // common)
        )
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
        most_taps = self._most_readers[1] / chunk["tap_chunks"]
        taps = (
            min(cols.taps * cols.positions / cols.size, self._most_readers[1]) / chunk["tap_chunks"]
            + most_taps
        ) / 2
        turns = mean_rows * row_chunks / (t.splits * t.warps_k)
        patch_rows = t.warps_k * t.warps_m * patch.rows
        return Work(
            blocks=math.prod(self._tiles(t)) * t.splits * self.problem.groups * rows.size,
            shared_bytes=self._shared_bytes(
                t, self._stage_size(t, patch, weights_size), most_turns
            ),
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
        return {"warps": _warps(t), "short_sums": short_sums, **images, **patches, **layout}


# Truncating this many terms errs about as much as rounding each of them to nearest does.
SHORT_SUM_TERMS = 256
PADDING_WORTH_SKIPPING = 0.05  # about half the share of weights that meet padding
KEPT_DIFF_BYTES = 112 * 1024  # leaves half of the largest shared memory to the pipeline

PASSES: dict[str, type[Pass]] = {
    "forward": Forward,
    "backward_data": BackwardData,
    "backward_filter": BackwardFilter,
}
