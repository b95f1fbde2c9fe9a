"""The Python side of patch.cuh, and the work of staging a patch."""

import math
from typing import NamedTuple

import numpy as np

from megnb.backends.arrays import VECTOR_BYTES, Operand
from megnb.backends.card import WARP
from megnb.kernels.local.search import Ints
from megnb.kernels.local.shape import Images
from megnb.planning.plan import ceil_div
from megnb.planning.sizing import LINE_BYTES, SECTOR_BYTES
from megnb.planning.source import template

BANK_VECTORS = 8


class Patch(NamedTuple):
    """The pitches of its rows, channels and planes are padded to `skews`, modulo the banks."""

    images: Operand
    channels: Ints
    rows: Ints
    cols: Ints
    samples: Ints
    skews: tuple[Ints, Ints, Ints]

    @property
    def vector(self) -> int:
        return VECTOR_BYTES // self.images.dtype.itemsize

    @property
    def planes(self) -> Ints:
        return self.samples // self.vector

    @property
    def pixels(self) -> int:
        """That a thread loads at once."""
        size, strides = self.images.dtype.itemsize, Images.of(self.images)
        is_even = (self.images.misalignment | strides.sample * size) % 4 == 0
        return 2 if size == 2 and strides.col == 1 and is_even else 1

    @property
    def items(self) -> Ints:
        row = self.cols // 2 + 1 if self.pixels == 2 else self.cols
        return self.planes * self.channels * self.rows * row

    @property
    def pitches(self) -> list[Ints]:
        found, pitch = [], 1
        sizes = self.cols, self.rows, self.channels, self.planes
        for inner, count, skew in zip(sizes, sizes[1:], self.skews, strict=False):
            pitch = inner * pitch + (count > 1) * (skew - inner * pitch) % BANK_VECTORS
            found.append(pitch)
        return found

    @property
    def nbytes(self) -> Ints:
        return VECTOR_BYTES * self.planes * self.pitches[-1]

    @property
    def type(self) -> str:
        sizes = self.channels, self.rows, self.cols, self.planes
        return template("Patch", *sizes, *self.pitches, self.pixels)

    @property
    def loads(self) -> Ints:
        """By a warp, as are the next two."""
        return ceil_div(self.items, WARP) * self.vector

    @property
    def wavefronts(self) -> Ints:
        return 4 * self.pixels * ceil_div(self.items, WARP)

    @property
    def lines(self) -> Ints:
        """Of the cache, that all the loads look up."""
        run, gap = self._run
        runs = self.pixels * WARP * self.images.dtype.itemsize / run
        return self.loads * (1 + runs * np.minimum(gap + run, LINE_BYTES + run) / LINE_BYTES)

    @property
    def read_bytes(self) -> Ints:
        """In whole sectors."""
        (run, gap), (*_, height, width) = self._run, self.images.shape
        inside = np.minimum(self.rows, height) * np.minimum(self.cols, width)
        wanted = math.prod((self.channels, inside, self.samples, self.images.dtype.itemsize))
        return wanted * (1 + np.minimum(gap, SECTOR_BYTES) / run)

    @property
    def _run(self) -> tuple[Ints, Ints]:
        """The bytes that are contiguous in the images, and those from there to the next run."""
        (_, channels, height, width), size = self.images.shape, self.images.dtype.itemsize
        if not self.images.is_contiguous:
            return self.channels * size, (channels - self.channels) * size
        is_whole = self.cols >= width
        run = np.where(is_whole, np.minimum(self.rows, height) * width, self.cols)
        return run * size, (np.where(is_whole, height * width, width) - run) * size
