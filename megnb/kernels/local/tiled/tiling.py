"""The ways to cut a layer into blocks, warps and chunks, and what follows from each."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np

from megnb.backends.card import WARP
from megnb.kernels.plan import ceil_div, round_up

Ints = Any  # an integer, or an array with one for each candidate

BANK_BYTES = 128

# A warp's tile in mma tiles of 16 × 8. Problems whose geometry is not compiled in are small, and
# all share one kernel.
SHARED_TILE = (1, 2)
HALF_TILES = (SHARED_TILE, (2, 2), (2, 4), (2, 8), (4, 1), (4, 2), (4, 3), (4, 4), (4, 6), (8, 2))
SPLIT_TILES = (SHARED_TILE, (1, 4), (2, 2), (2, 3), (2, 4), (4, 1), (4, 2), (4, 3), (4, 4))
FMA_TILES = (SHARED_TILE, (2, 2), (2, 4))
NARROW_TILES = ((4, 1), (8, 1))

# How activations reach shared memory: patch.cuh.
COPIED, PACKED, GATHERED = range(3)


@dataclass(frozen=True)
class Tiling:
    """One candidate, or a column of values for many. `algo=` can force each field by name."""

    tile_m: Ints = 1
    tile_n: Ints = 1
    warps_m: Ints = 1
    warps_n: Ints = 1
    positions: Ints = 1
    warps_k: Ints = 1
    splits: Ints = 1  # blocks that share one result's terms
    steps: Ints = 1  # mma steps in a chunk; in backward data, for each tap
    span: Ints = 1  # backward data: taps in a chunk; backward filter: tiles for each warp
    stages: Ints = 2
    source: Ints = GATHERED
    pack_out: Ints = 0  # whether the result is written with the batch last, and then unpacked

    @property
    def pack_in(self) -> Ints:
        return self.source == PACKED

    @property
    def rows(self) -> Ints:
        return 16 * self.tile_m

    @property
    def columns(self) -> Ints:
        return 8 * self.tile_n

    @property
    def warps(self) -> Ints:
        return self.warps_m * self.warps_n * self.positions * self.warps_k

    def crossed(self, name: str, options: Iterable[int]) -> "Tiling":
        """Every candidate with each of `options` for one field."""
        values = np.array(sorted(set(options)))
        repeated = {key: np.repeat(x, len(values)) for key, x in self._columns().items()}
        return replace(Tiling(**repeated), **{name: np.tile(values, len(self.tile_m))})

    def where(self, keep: Any) -> "Tiling":
        return Tiling(**{name: x[keep] for name, x in self._columns().items()})

    def pick(self, index: int) -> "Tiling":
        return Tiling(**{name: int(x[index]) for name, x in self._columns().items()})

    def _columns(self) -> dict[str, np.ndarray]:
        names = [field.name for field in fields(self)]
        return dict(
            zip(names, np.broadcast_arrays(*(getattr(self, x) for x in names)), strict=True)
        )


@dataclass(frozen=True)
class Arithmetic:
    """How a warp multiplies elements of `size` bytes: product.cuh's constants."""

    size: int
    tensor: bool
    narrow: bool = False  # narrow.cuh instead

    @property
    def tiles(self) -> tuple[tuple[int, int], ...]:
        if self.tensor:
            return SPLIT_TILES if self.split else HALF_TILES
        return NARROW_TILES if self.narrow else FMA_TILES

    @property
    def vector(self) -> int:
        return 16 // self.size

    @property
    def step(self) -> int:
        return 2 * self.vector

    @property
    def split(self) -> bool:
        return self.tensor and self.size == 4

    @property
    def term_granule(self) -> int:
        """The bytes of one term that are read together from an operand that lies by term."""
        return 32 if self.split else 16

    @property
    def term_padding(self) -> int:
        """Split products are bound by instructions, and padding needs fewer than a swizzle."""
        return 32 if self.split else 0

    @property
    def wide_size(self) -> int:
        return max(self.size, 4)

    def sum_registers(self, t: Tiling) -> Ints:
        return 4 * t.tile_m * t.tile_n * (2 if self.split or self.size == 8 else 1)

    def most_warps(self, t: Tiling) -> Ints:
        registers = self.sum_registers(t)
        return np.where(registers <= 64, 512, np.where(registers <= 96, 384, 256)) // WARP

    def __str__(self) -> str:
        return "split TF32" if self.split else "tensor cores" if self.tensor else "FMA"


def swizzle(row_bytes: int, granule: int) -> dict[str, int]:
    """shared.cuh's swizzle for rows `row_bytes` apart."""
    unit = math.gcd(int(row_bytes), BANK_BYTES)
    mask = unit - 1 if unit > granule else 0
    return {"row_shift": (BANK_BYTES // unit).bit_length() - 1, "granule": granule, "mask": mask}


class Patch(NamedTuple):
    """patch.cuh's patch of elements of `element` bytes."""

    element: int
    lines: Ints
    slots: Ints
    samples: Ints
    padding: int = 0  # bytes after each slot, in place of the swizzle
    line_turn: Ints = 1
    pixel_step: Ints = 1

    @property
    def rows(self) -> Ints:
        return self.lines * self.slots

    @property
    def slot_pitch(self) -> Ints:
        return self.samples * self.element + self.padding

    @property
    def line_pitch(self) -> Ints:
        # Slots must step through the banks as `line_turn` says, across the ends of lines too.
        dense = self.slots * self.slot_pitch
        return dense + (self.line_turn * self.slot_pitch - dense) % BANK_BYTES

    @property
    def size(self) -> Ints:
        return round_up(self.lines * self.line_pitch, BANK_BYTES)

    def members(self, warps: int, gathers: bool) -> dict[str, Any]:
        """`warps` stage the patch together."""
        vectors = int(self.samples) * self.element // 16
        lane_shift = min((vectors - 1).bit_length(), 3)
        # Finding a line's or a slot's place costs about as much as staging a few vectors.
        if gathers:
            threads, places, size = warps * WARP, self.rows, vectors
            options = [n for n in range(1, vectors + 1) if vectors % n == 0]
        else:
            threads, places, size = warps * WARP >> lane_shift, self.lines, self.slots
            options = list(range(1, min(size, threads) + 1))
        parts = min(options, key=lambda n: ceil_div(places * n, threads) * (3 + ceil_div(size, n)))
        names = "lines", "slots", "samples", "line_turn", "pixel_step", "slot_pitch", "line_pitch"
        return {name: getattr(self, name) for name in (*names, "size")} | {
            "parts": parts,
            "lane_shift": lane_shift,
            "swizzle": swizzle(16 if self.padding else self.slot_pitch, 16),
        }


class Work(NamedTuple):
    """What a launch does. A turn is one round of a block's pipeline."""

    blocks: Ints
    shared_bytes: Ints
    turns: Ints  # on average
    most_turns: Ints
    steps: Ints  # of a warp, in a turn
    chain: Ints  # the most steps that a warp adds into one result
    loops: Ints  # that those steps are made in
    patch_rows: Ints  # staged by a block, in a turn
    patch_elements: Ints
    slots: Ints  # in a line of the patch
    weight_vectors: Ints
    weight_run: Ints  # bytes of weights that are moved from or to consecutive addresses
    results: Ints  # written by a block
