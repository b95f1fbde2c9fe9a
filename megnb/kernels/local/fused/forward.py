"""The tilings of forward.cu: which there are, and what each does."""

import numpy as np

from megnb.backends.card import WARP
from megnb.kernels.local.fused.blocks import (
    IN_FLIGHT,
    OTHER_REGISTERS,
    SETTINGS,
    WARPS,
    WEIGHT_REGISTERS,
    Blocks,
)
from megnb.kernels.local.fused.estimate import Work
from megnb.kernels.local.search import Ints, Tilings
from megnb.planning.plan import ceil_div, evened
from megnb.planning.sizing import LINE_BYTES

OUTS = (8, 16, 32)
MOST_SUMS = 64


class Forward(Blocks):
    def tilings(self) -> Tilings:
        p, forced = self.problem, self.layer.forced
        t = self.tiles(*p.window.positions)
        t = t.crossed("outs", (x for x in OUTS if x < max(2 * p.out_channels, 16)), forced)
        t = t.where(np.isin(t.outs, OUTS))
        t = t.where(self.src_patch(t, p.in_channels).nbytes <= self.layer.card.shared_per_block)
        t = t.crossed("warps", WARPS, forced).crossed("positions", SETTINGS["positions"], forced)
        t = t.where(self._sums(t) <= MOST_SUMS)
        t = t.preferring(t.warps * t.positions <= t.rows * t.cols)
        return t.crossed("in_flight", IN_FLIGHT, forced)

    def work(self, t: Tilings) -> Work:
        p, patch = self.problem, self.src_patch(t, self.problem.in_channels)
        (height, width), channels = p.window.positions, np.minimum(t.outs, p.out_channels)
        tiles = ceil_div(height, t.rows) * ceil_div(width, t.cols)
        written = self.written(t, channels, t.cols, t.cols == width, self.size)
        _, stage_waits, stage_registers = self.staging(t, patch)

        turns = ceil_div(t.rows * t.cols, t.positions)
        positions, chunks = turns * t.positions, ceil_div(self._all_steps, self._steps(t))
        steps = positions * chunks * self._steps(t)
        weight_loads = steps * self.mma_k // 4 * t.outs // 8 // self._width(t)
        weight_registers = t.positions * self._steps(t) * self._step_registers(t)
        return Work(
            blocks=p.groups * tiles * ceil_div(p.out_channels, t.outs) * self.sample_tiles(t),
            warps=t.warps,
            registers=OTHER_REGISTERS
            + np.maximum(stage_registers, self._sums(t) + weight_registers + 4 * self.size),
            shared_bytes=patch.nbytes + written.nbytes,
            patches=[patch],
            rounds=1,
            stage_waits=stage_waits,
            weight_waits=ceil_div(turns, t.warps) * chunks,
            tasks=ceil_div(turns, t.warps) * t.warps / turns,
            fragments=steps * t.samples // 16,
            mmas=steps * t.samples // 16 * t.outs // 8,
            weight_loads=weight_loads,
            weight_lines=weight_loads * np.clip(4 * p.out_channels * self.size / LINE_BYTES, 1, 4),
            positions=positions * chunks,
            results=turns * self._sums(t) // np.minimum(t.positions, 4 // self.size),
            stores=written.stores,
            runs=written.runs,
            split_sectors=written.split_sectors,
            weight_bytes=t.rows * t.cols * p.depth * channels * self.size,
            read_bytes=p.src.nbytes + p.filter.nbytes,
            written_bytes=p.dst.nbytes,
        )

    def reach(self, t: Tilings) -> Ints:
        return (t.rows - 1) * self.problem.window.cols.positions + t.cols

    def constants(self, t: Tilings) -> tuple[str | int, ...]:
        patch = self.src_patch(t, self.problem.in_channels)
        tile = t.samples // 16, t.outs // 8, t.rows, t.cols, t.warps, t.positions
        return patch.type, *tile, self._steps(t), self._width(t), self.staging(t, patch)[0]

    @property
    def _all_steps(self) -> int:
        return ceil_div(self.problem.depth, self.mma_k)

    def _steps(self, t: Tilings) -> Ints:
        """Whose weights are loaded together."""
        room = WEIGHT_REGISTERS // (t.positions * self._step_registers(t))
        return evened(self._all_steps, np.maximum(room, 1))

    def _step_registers(self, t: Tilings) -> Ints:
        return t.outs // 8 * np.where(self._width(t) * self.size == 2, 4, 2)

    def _width(self, t: Tilings) -> Ints:
        return np.gcd(np.gcd(self.filter_vector, self.problem.out_channels), t.outs // 8)

    def _sums(self, t: Tilings) -> Ints:
        return t.positions * t.samples * t.outs // WARP
