"""A thin layer as shape.cuh and stencil.cuh see it, and what both kernels' tilings share."""

import math
from abc import abstractmethod

import numpy as np

from megnb.backends.card import WARP
from megnb.kernels.local.direct import estimate
from megnb.kernels.local.direct.estimate import Costs, Work
from megnb.kernels.local.layer import LayerPass
from megnb.kernels.local.search import Ints, Search, Tilings, factors
from megnb.kernels.local.shape import Images, is_indexable, layer_type, sector_excess
from megnb.planning.plan import ceil_div, round_up
from megnb.planning.sizing import LINE_BYTES, SECTOR_BYTES
from megnb.planning.source import template
from megnb.planning.structs import pack_index

FEWEST_THREADS, MOST_THREADS = 96, 512
SITES = (8, 16, 32, 64, 128, 256)
IN_FLIGHT = (16, 40, 72)  # registers for loads
LONGEST_SPAN = 64  # rows of the input that a thread's unrolled loop goes over

SETTINGS = {
    "cells": range(1, 9),  # a thread's register tile
    "samples": range(1, 17),
    "channels": range(1, 17),
    "step": range(1, 9),  # input channels that a thread takes at once
    "ins": range(1, 17),  # backward filter: input channels and rows of the window in its tile
    "tap_rows": range(1, LONGEST_SPAN + 1),
    "holds": range(2),  # whether its weights stay in registers
    "source": range(3),  # of the weights: gather.cu
    "sites": SITES,  # a block's threads
    "channel_threads": range(1, 17),
    "term_threads": range(1, 17),
    "sample_threads": range(1, 33),
    "split_k": range(1, 9),
    "chunks": range(1, 65),  # that the weights are staged in
    "batch_parts": range(1, 257),  # blocks that share the batch
    "in_flight": range(1, 129),
    "fixed": (1,),
}


class Stencil(Search[Costs]):
    """Threads stand on positions, or in backward data on pixels. They read `input` around them."""

    name, costs_type, settings = "direct", Costs, SETTINGS

    def __init__(self, layer: LayerPass) -> None:
        self.layer, self.problem = layer, layer.problem
        p, (rows, cols) = layer.problem, layer.problem.window
        self.batch, self.size, self.sum_size = p.batch, p.dtype.itemsize, max(p.dtype.itemsize, 4)
        self.src, self.dst = Images.of(layer.src), Images.of(layer.dst)
        self.weights, self.taps = p.depth * p.out_channels, rows.taps
        # In channels-last images, a thread's neighbour in memory has the next group.
        self.groups_first = p.groups > 1 and self.src.channel == self.dst.channel == 1
        self.backward = p.pass_ == "backward_data"
        self.is_masked = self.backward or rows.pad + cols.pad > 0
        if self.backward:
            self.input, self.output = self.dst, self.src
            self.inputs, self.outputs = p.out_channels, p.in_channels
            self.height, self.width = ceil_div(rows.size, rows.stride), cols.size
            self.cell_rows, self.columns = rows.stride, ceil_div(cols.taps, cols.tap_spacing)
        else:
            self.input, self.output = self.src, self.dst
            self.inputs, self.outputs = p.in_channels, p.out_channels
            self.height, self.width = p.window.positions
            self.cell_rows, self.columns = 1, cols.taps

    @abstractmethod
    def tilings(self, t: Tilings) -> Tilings:
        """Complete the register tiles `t` with the kernel's other settings."""

    @abstractmethod
    def work(self, t: Tilings) -> Work: ...

    def candidates(self) -> Tilings:
        p, forced = self.problem, self.layer.forced
        too_tall = max(p.window.rows.span, p.window.rows.stride) > LONGEST_SPAN
        if too_tall or not is_indexable(self.layer):
            return Tilings.none()
        # Taller bands only pay where neighbouring cells read the same rows.
        cells = (1, 2, 3, 4, 6) if self.rows_read(2) < 2 * self.rows_read(1) else (1,)
        t = Tilings().crossed("cells", (x for x in cells if x <= self.height), forced)
        t = t.crossed("samples", (1, 2, 4, 8, *[3] * (self.batch == 3)), forced)
        t = t.crossed("channels", factors(self.outputs, 16), forced)
        t = t.where((t.samples <= self.layer.fewest_samples) & (self.outputs % t.channels == 0))
        t = self.tilings(t).crossed("in_flight", IN_FLIGHT, forced)
        if not len(t):
            return t
        work = self.work(t)
        return t.where(
            (estimate.resident_blocks(work, self.layer.card) > 0) & (work.blocks < 2**31)
        )

    def cycles(self, t: Tilings, c: Costs) -> Ints:
        return estimate.cycles(self.work(t), self.layer.card, c)

    def with_sites(self, t: Tilings, *others: str) -> Tilings:
        """Fill blocks of whole warps, whose threads also count along the settings `others`."""
        t = t.crossed("sites", SITES, self.layer.forced)
        threads: Ints = math.prod(getattr(t, name) for name in ("sites", *others))
        fits = (threads <= MOST_THREADS) & (threads % WARP == 0)
        return t.where(fits).preferring(threads[fits] >= FEWEST_THREADS)

    def site_blocks(self, t: Tilings) -> Ints:
        return ceil_div(self.problem.groups * ceil_div(self.height, t.cells) * self.width, t.sites)

    def rows_read(self, cells: Ints) -> Ints:
        """The rows of the input that a band needs."""
        rows = self.problem.window.rows
        offsets = np.arange(rows.taps) * rows.dilate - rows.pad
        offsets, step = (offsets // rows.stride, 1) if self.backward else (offsets, rows.stride)
        bands = (np.add.outer(offsets, np.arange(n) * step) for n in range(np.max(cells) + 1))
        return np.array([len(np.unique(band)) for band in bands])[cells]

    def wavefronts(self, t: Tilings, images: Images, channels: int, stride: float = 1) -> Ints:
        """For one access of a warp, whose neighbouring sites are `stride` columns apart."""
        step = self._lane_step(images, channels, stride)
        lanes = np.minimum(t.sites, WARP)
        return WARP / lanes * np.clip(lanes * step / LINE_BYTES, 0.75, lanes)

    def lane_bytes(self, images: Images, channels: int, stride: float = 1) -> float:
        """A lane's share of the sectors of such an access."""
        return min(self._lane_step(images, channels, stride), SECTOR_BYTES)

    def halo(self, t: Tilings) -> Ints:
        """How many times the blocks read the input from L2."""
        rows, cols = self.problem.window
        band = t.cells * (1 if self.backward else rows.stride)
        bands = 1 if self.groups_first else np.maximum(t.sites / self.width, 1)
        vertical = 1 + np.maximum(self.rows_read(t.cells) - band, 0) / (band * bands)
        if self.groups_first:
            return vertical * (
                1
                + (ceil_div(cols.taps, cols.stride) - 1)
                * np.minimum(self.problem.groups / t.sites, 1)
            )
        run = t.sites / cols.stride if self.backward else t.sites * cols.stride
        return vertical * (
            sector_excess(run * self.input.col * self.size) + (self.columns - 1) / run
        )

    def stencil_type(self, cells: int, src_channels: int, dst_channels: int) -> str:
        """For threads that move this many channels of src and of dst."""
        src = self.src._replace(vector=self.src.width(src_channels))
        dst = self.dst._replace(vector=self.dst.width(dst_channels))
        layer = layer_type(self.layer, src, dst, groups_first=self.groups_first)
        return template("BackwardData" if self.backward else "Forward", layer, cells)

    def batch_shares(self, t: Tilings) -> tuple[int, tuple[bytes, ...]]:
        """How many blocks share the true batch, and the arguments that tell the kernel so."""
        batch = self.layer.batch
        each = round_up(ceil_div(batch, t.batch_parts), t.samples)
        return ceil_div(batch, each), tuple(map(pack_index, (batch, each, ceil_div(batch, each))))

    def _lane_step(self, images: Images, channels: int, stride: float) -> float:
        return self.size * (channels if self.groups_first else images.col * stride)
