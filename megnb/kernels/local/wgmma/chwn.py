"""The tilings of gemm_chwn.cu, their estimate, and the transposes around it."""

import math
from typing import NamedTuple

import numpy as np

from megnb.backends.arrays import VECTOR_BYTES
from megnb.kernels.local import chwn
from megnb.kernels.local.layer import OPERANDS, LayerPass
from megnb.kernels.local.search import (
    MOST_REGISTERS,
    Ints,
    Search,
    Tilings,
    resident_blocks,
    smooth_maximum,
)
from megnb.kernels.local.shape import Images, is_indexable, layer_type
from megnb.kernels.local.wgmma.products import ARCH, PANEL, ROW_BYTES, WARPGROUP
from megnb.planning.plan import INT32_ROOM, Launch, Plan, ceil_div, round_up
from megnb.planning.source import Variant, c_type
from megnb.planning.structs import pack_index

LINES = 16  # of a K tile, which is also a warp's channels
OTHER_REGISTERS = 26

SETTINGS = {
    "warpgroups": (1, 2, 3, 4),
    "tiles_m": (1, 2, 3, 4, 5, 6, 8),  # of 16 channels, for each position
    "panels": (1, 2, 3, 4),  # of 64 samples
    "stages": (2, 3, 4),
}


class Costs(NamedTuple):
    # Cycles of a multiprocessor, for one column of a K tile
    panel: float  # multiplied by a warpgroup
    read_panel: float
    copied_panel: float
    forward_load: float  # by a warp, of weights
    backward_load: float
    written_panel: float  # by a warp, once
    # Cycles of one block alone
    iteration: float
    load_issue: float  # for each of a thread's instructions, as is the next
    copy_issue: float
    copy_latency: float
    weight_latency: float
    start: float
    epilogue: float  # for each panel
    launch: float  # of all three kernels
    # Bytes in a cycle, for each multiprocessor
    l2_rate: float
    dram_rate: float
    transpose_rate: float
    # The share of the room that a last wave of blocks leaves empty
    tail: float
    # An exponent
    sharpness: float


class Chwn(Search[Costs]):
    name, costs_type, settings = "wgmma_chwn", Costs, {**SETTINGS, "fixed": (1,)}

    def __init__(self, layer: LayerPass) -> None:
        self.layer, p = layer, layer.problem
        self._forward = p.pass_ == "forward"
        self._source, self._result = ("src", "dst") if self._forward else ("diff", "grad")
        channels = p.in_channels, p.out_channels
        self._ins, self._outs = channels if self._forward else reversed(channels)
        self._image = p.window.positions if self._forward else p.window.image
        aligned = math.gcd(VECTOR_BYTES, layer.filter.misalignment) // 2
        self._width = math.gcd(aligned, p.out_channels, 2 if self._forward else 4)

    def candidates(self) -> Tilings:
        if not self._suits():
            return Tilings.none()
        t = Tilings.grid(SETTINGS, self.layer.forced)
        # The last warpgroup must have a position.
        t = t.where(self._positions(t) * t.tiles_m > 4 * (t.warpgroups - 1))
        t = t.where((self._registers(t) <= MOST_REGISTERS) & (self._resident(t) > 0))
        t = t.where(self._blocks(t, self.layer.problem.batch) < 2**31)
        tight = (
            (t.tiles_m - 1) * LINES < self._outs,
            (t.panels - 1) * PANEL < self.layer.problem.batch,
        )
        return t.preferring(np.logical_and(*tight))

    def cycles(self, t: Tilings, c: Costs) -> Ints:
        p, card, (rows, cols) = self.layer.problem, self.layer.card, self.layer.problem.window
        each = ceil_div(self._blocks(t, p.batch), card.multiprocessors)
        resident = np.minimum(self._resident(t), each)
        longest = ceil_div(rows.taps * self._ins, LINES)
        mean = longest * min(rows.positions / self._image[0], 1)
        tiles = mean + (longest - mean) / each
        columns, staged = self._columns(t)
        channels = self._positions(t) * np.minimum(t.tiles_m * LINES, self._outs)

        steps = t.warpgroups * columns * t.panels
        loads = channels / LINES * cols.taps * 8 / self._width
        loading = loads * (c.forward_load if self._forward else c.backward_load)
        loading = loading + staged * t.panels * c.copied_panel
        read_bytes = tiles * LINES * (staged * t.panels * ROW_BYTES + 2 * channels * cols.taps)
        waits = c.copy_latency / (t.stages - 1) + c.weight_latency
        issue = columns * 8 / self._width * c.load_issue
        issue = issue + ceil_div(staged, t.warpgroups) * t.panels * c.copy_issue
        alone = tiles * np.hypot(steps * c.panel + c.iteration + issue, waits)
        alone = alone + c.start + c.epilogue * t.panels
        writing = channels / LINES * t.panels * c.written_panel
        gemm = smooth_maximum(
            c.sharpness,
            each * tiles * steps * c.panel,
            each * (tiles * (loading + steps * c.read_panel) + writing),
            each * (read_bytes + channels * t.panels * ROW_BYTES) / c.l2_rate,
            (each / resident + ceil_div(each, resident)) / 2 * alone,
            p.cost.bytes / (c.dram_rate * card.multiprocessors),
        )
        gemm = gemm * (1 + c.tail * (round_up(each, resident) / each - 1))
        moved = 2 * (p.src.nbytes + p.dst.nbytes)
        return c.launch + gemm + moved / (c.transpose_rate * card.multiprocessors)

    def plan(self, t: Tilings) -> Plan:
        layer, dtype = self.layer, self.layer.problem.dtype
        workspace = {f"{x}_chwn": chwn.workspace(layer, x) for x in (self._source, self._result)}
        source, result = workspace
        shape = layer_type(layer, Images.of(layer.src), Images.of(layer.dst))
        constants = (
            *(c_type(dtype), shape, self._forward, t.warpgroups, t.tiles_m, t.panels),
            *(*self._columns(t), self._width, chwn.pitch(layer), t.stages, self._resident(t)),
        )
        gemm = Launch(
            Variant("local/wgmma/gemm_chwn.cu", "gemm_wgmma_chwn", constants),
            int(self._blocks(t, layer.batch)),
            WARPGROUP * t.warpgroups,
            (source, "filter", result, pack_index(layer.batch)),
            int(self._shared_bytes(t)),
        )
        launches = chwn.to_chwn(layer, [self._source]), gemm, chwn.from_chwn(layer, dtype)
        reason = f"{layer.batch} samples fill wgmma's N, and weights reach it through registers"
        return Plan(self.name, reason, launches, workspace)

    def _suits(self) -> bool:
        layer, p, (rows, cols) = self.layer, self.layer.problem, self.layer.problem.window
        if layer.card.arch != ARCH or p.dtype.itemsize != 2 or p.pass_ == "backward_filter":
            return False
        workspace = sum(chwn.workspace(layer, x).nbytes for x in OPERANDS[p.pass_] if x != "filter")
        # The kernel counts in 32 bits from the weights of its own position.
        reach = (rows.taps + rows.pad + LINES) * (cols.positions + 2 * cols.taps + cols.pad)
        return (
            all(x.dilate == 1 and (self._forward or x.stride == 1) for x in p.window)
            and is_indexable(layer)
            and reach * p.depth * p.out_channels <= INT32_ROOM
            and (workspace <= layer.workspace_limit or bool(layer.forced))
        )

    def _positions(self, t: Tilings) -> Ints:
        return 4 * t.warpgroups // t.tiles_m

    def _columns(self, t: Tilings) -> tuple[Ints, Ints]:
        """That a warpgroup multiplies, and that the block stages."""
        cols, last = self.layer.problem.window.cols, self._positions(t) - 1
        spans = [
            np.minimum((4 * i + 3) // t.tiles_m, last) - 4 * i // t.tiles_m
            for i in range(max(SETTINGS["warpgroups"]))
        ]
        columns = np.max(spans, axis=0) * cols.stride + cols.taps
        return columns, 4 * (t.warpgroups - 1) // t.tiles_m * cols.stride + columns

    def _registers(self, t: Tilings) -> Ints:
        """Weights are held for this K tile, and as they are loaded for the next."""
        return (
            32 * t.panels + self._columns(t)[0] * (8 if self._width > 1 else 12) + OTHER_REGISTERS
        )

    def _shared_bytes(self, t: Tilings) -> Ints:
        stages = t.stages * t.panels * self._columns(t)[1] * LINES * ROW_BYTES
        return np.maximum(stages, t.warpgroups * PANEL * (ROW_BYTES * t.panels + VECTOR_BYTES))

    def _resident(self, t: Tilings) -> Ints:
        needs = 4 * t.warpgroups, self._registers(t), self._shared_bytes(t)
        return resident_blocks(self.layer.card, *needs)

    def _blocks(self, t: Tilings, batch: int) -> Ints:
        height, width = self._image
        tiles = ceil_div(width, self._positions(t)) * ceil_div(self._outs, LINES * t.tiles_m)
        return self.layer.problem.groups * height * tiles * ceil_div(batch, PANEL * t.panels)
