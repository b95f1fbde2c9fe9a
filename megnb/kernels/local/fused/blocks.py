"""What the tilings of the three fused kernels share: a block has a tile of one group's images."""

import math
from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from megnb.backends.arrays import VECTOR_BYTES
from megnb.backends.card import WARP
from megnb.kernels.local.fused import estimate
from megnb.kernels.local.fused.estimate import Costs, Work
from megnb.kernels.local.fused.patch import Patch
from megnb.kernels.local.layer import OPERANDS, LayerPass
from megnb.kernels.local.search import MOST_REGISTERS, Ints, Search, Tilings
from megnb.kernels.local.shape import Images, is_indexable, layer_type, split_share
from megnb.planning.plan import INT32_ROOM, Launch, Plan, ceil_div, evened
from megnb.planning.sizing import SECTOR_BYTES
from megnb.planning.source import Variant, c_type
from megnb.planning.structs import pack_index

SETTINGS = {
    "samples": (16, 32, 64),  # of a block's patch
    "rows": range(1, 65),  # a block's results; backward data counts `stride` columns as one
    "cols": range(1, 1025),
    "ins": range(1, 257),  # its input channels and output channels
    "outs": range(1, 257),
    "warps": range(1, 33),
    "positions": (1, 2, 4),  # forward: that a warp takes together
    "segments": range(1, 33),  # backward data: of a row, each of which one warp walks along
    "in_flight": range(8, 129),  # registers for the loads that stage a patch
    "fixed": (1,),
}
ROWS, COLS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16), (8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 512)
WARPS, IN_FLIGHT = (4, 8, 12, 16), (32, 56)
WEIGHT_REGISTERS, OTHER_REGISTERS = 40, 24
ITEM_REGISTERS = 3  # for where it comes from and goes to


class Written(NamedTuple):
    """What results.cuh does for a block."""

    nbytes: Ints
    stores: Ints
    runs: Ints
    split_sectors: Ints


class Blocks(Search[Costs]):
    name, costs_type, settings = "fused", Costs, SETTINGS

    def __init__(self, layer: LayerPass) -> None:
        self.layer, self.problem = layer, (p := layer.problem)
        self.size, self.weights = p.dtype.itemsize, p.depth * p.out_channels
        self.mma_k = 2 * VECTOR_BYTES // self.size
        self.filter_vector = math.gcd(VECTOR_BYTES, layer.filter.misalignment) // self.size

    @abstractmethod
    def tilings(self) -> Tilings: ...

    @abstractmethod
    def work(self, t: Tilings) -> Work: ...

    @abstractmethod
    def reach(self, t: Tilings) -> Ints:
        """The positions over whose weights a block counts in 32 bits."""

    @abstractmethod
    def constants(self, t: Tilings) -> tuple[str | int, ...]:
        """The kernel's template arguments between the layer and its resident blocks."""

    def candidates(self) -> Tilings:
        suits = self.layer.suits_tensor_cores and is_indexable(self.layer)
        if not suits or not len(t := self.tilings()):
            return Tilings.none()
        work = self.work(t)
        fits = (work.registers <= MOST_REGISTERS) & (work.blocks < 2**31)
        fits &= self.reach(t) * self.weights <= INT32_ROOM
        return t.where(fits & (estimate.resident_blocks(work, self.layer.card) > 0))

    def cycles(self, t: Tilings, c: Costs) -> Ints:
        return estimate.cycles(self.work(t), self.layer.card, c)

    def plan(self, t: Tilings) -> Plan:
        layer, pass_, work = self.layer, self.problem.pass_, self.work(t)
        shape = layer_type(layer, Images.of(layer.src), Images.of(layer.dst))
        resident = estimate.resident_blocks(work, layer.card)
        constants = c_type(self.problem.dtype), shape, *self.constants(t), resident
        variant = Variant(f"local/fused/{pass_}.cu", f"{pass_}_fused", constants)
        blocks = int(work.blocks)
        if pass_ != "backward_filter":
            blocks = blocks // self.sample_tiles(t) * ceil_div(layer.batch, t.samples)
        arguments: tuple[str | bytes, ...] = (*OPERANDS[pass_], pack_index(layer.batch))
        launch = Launch(variant, blocks, WARP * t.warps, arguments, int(work.shared_bytes))
        reason = (
            f"a position has only {self.weights:,} weights, so blocks transpose their own patches "
            "of the images for tensor cores"
        )
        return Plan(self.name, reason, (launch,))

    def tiles(self, height: int, width: int) -> Tilings:
        """Tiles are even, or else whole sectors wide."""
        forced, sector = self.layer.forced, SECTOR_BYTES // self.size
        samples = (x for x in SETTINGS["samples"] if x <= max(self.problem.batch, 16))
        t = Tilings().crossed("samples", samples, forced)
        t = t.crossed("rows", (evened(height, x) for x in ROWS), forced)
        whole_sectors = (x for x in COLS if x % sector == 0 and 2 * x <= width)
        return t.crossed("cols", (*(evened(width, x) for x in COLS), *whole_sectors), forced)

    def sample_tiles(self, t: Tilings) -> Ints:
        return ceil_div(self.problem.batch, t.samples)

    def src_patch(self, t: Tilings, channels: Ints) -> Patch:
        """With these skews, one term of a window after another falls in the next bank."""
        rows, cols = self.problem.window
        height, width = ((n - 1) * x.stride + x.span for n, x in ((t.rows, rows), (t.cols, cols)))
        taps = rows.taps * cols.taps * (-1 if self.problem.mirrored else 1)
        return Patch(self.layer.src, channels, height, width, t.samples, (cols.taps, taps, 4))

    def staging(self, t: Tilings, patch: Patch) -> tuple[Ints, Ints, Ints]:
        """The items that a thread stages at a time, how often it does, and their registers."""
        each = ceil_div(patch.items, WARP * t.warps)
        items = evened(each, t.in_flight // patch.vector)
        return items, ceil_div(each, items), items * (patch.vector + ITEM_REGISTERS)

    def written(
        self, t: Tilings, channels: Ints, cols: Ints, is_whole: Ints, stored_size: Ints
    ) -> Written:
        """For a tile `cols` wide, which `is_whole` rows or not."""
        images = self.layer.operands[OPERANDS[self.problem.pass_][-1]]
        strides = Images.of(images)
        planes, pixels = channels * t.samples, t.rows * cols
        nbytes = 4 * channels * (t.samples * (ceil_div(pixels * stored_size, 4) | 1) + 8)
        if strides.col > 1:
            stores = ceil_div(planes * pixels, WARP)
            pieces = np.where(channels == strides.col, stores, t.samples * pixels)
            share = split_share(images.misalignment, channels * self.size, strides.col * self.size)
            return Written(nbytes, stores, stores, pieces * share)
        length = np.where(is_whole, pixels, cols)
        runs = planes * pixels // length
        steps = strides.sample, strides.channel, length, np.where(is_whole, 0, strides.row)
        share = split_share(images.misalignment, *(x * self.size for x in steps))
        stores = runs * ceil_div(length + SECTOR_BYTES // self.size - 1, WARP)
        return Written(nbytes, stores, runs, runs * share)
