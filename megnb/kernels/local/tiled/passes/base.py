"""What the passes have in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from megnb.kernels.local.tiled.tiling import GATHERED, Arithmetic, Ints, Patch, Tiling, Work
from megnb.kernels.plan import ceil_div, round_up
from megnb.problems.base import Spec
from megnb.problems.local import LocalProblem

Members = dict[str, Any]

# Truncating this many terms errs about as much as rounding each of them to nearest does.
SHORT_SUM_TERMS = 256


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


def warp_members(t: Tiling) -> Members:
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
            "warps": warp_members(t),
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
