"""The tilings of backward_data.cu: which there are, and what each does."""

import numpy as np

from megnb.kernels.local.fused.blocks import IN_FLIGHT, OTHER_REGISTERS, WEIGHT_REGISTERS, Blocks
from megnb.kernels.local.fused.estimate import Work
from megnb.kernels.local.fused.patch import Patch
from megnb.kernels.local.layer import LayerPass
from megnb.kernels.local.search import Ints, Tilings, factors
from megnb.kernels.local.shape import sector_excess
from megnb.planning.plan import ceil_div, evened
from megnb.planning.sizing import LINE_BYTES

SEGMENTS, WARPS = (1, 2, 3, 4, 6, 8, 16), (4, 6, 8, 10, 12, 16)
MOST_SUMS, MOST_WEIGHTS, MOST_POSITIONS = 96, 96, 4  # the first two in registers


class BackwardData(Blocks):
    def __init__(self, layer: LayerPass) -> None:
        super().__init__(layer)
        rows, cols = self.problem.window
        self._readers, self._slots = (ceil_div(x.taps, x.stride) for x in (rows, cols))
        self._cells = (cols.size - 1 + cols.pad) // cols.stride + 1 - cols.pad // cols.stride

    def tilings(self) -> Tilings:
        p, forced, (rows, cols) = self.problem, self.layer.forced, self.problem.window
        if rows.dilate > 1 or cols.dilate > 1 or rows.taps < rows.stride:
            return Tilings.none()
        t = self.tiles(rows.size, self._cells)
        t = t.crossed("ins", factors(p.in_channels, 32)[-3:], forced)
        t = t.where((p.in_channels % t.ins == 0) & (self._sums(t) <= MOST_SUMS))
        t = t.crossed("outs", factors(p.out_channels, 64), forced)
        t = t.where((p.out_channels % t.outs == 0) & (self._weight_registers(t) <= MOST_WEIGHTS))
        t = t.preferring((t.outs == p.out_channels) | (t.outs >= self.mma_k // 2))
        t = t.crossed("segments", SEGMENTS, forced)
        t = t.preferring((t.segments == 1) | (t.cols >= t.segments * self._slots))
        t = t.where(self._patch(t).nbytes <= self.layer.card.shared_per_block)
        t = t.crossed("warps", WARPS, forced)
        walks = t.rows * t.segments
        t = t.preferring(
            (walks >= 0.75 * t.warps * ceil_div(walks, t.warps)) & (walks <= 3 * t.warps)
        )
        return t.crossed("in_flight", IN_FLIGHT, forced)

    def work(self, t: Tilings) -> Work:
        p, patch, (rows, cols) = self.problem, self._patch(t), self.problem.window
        rounds, walks, cells = p.out_channels // t.outs, t.rows * t.segments, self._block_cells(t)
        col_tiles = ceil_div(self._cells, cells)
        width = np.where(col_tiles == 1, cols.size, cells * cols.stride)
        written = self.written(t, t.ins, width, col_tiles == 1, np.where(rounds > 1, 4, self.size))
        _, stage_waits, stage_registers = self.staging(t, patch)

        positions = rounds * walks * self._length(t)
        steps = positions * self._steps(t)
        # 3xTF32 skips the steps that only a reader past the window's last row would fill.
        products = steps * (rows.taps / rows.stride / self._readers if self.size == 4 else 1)
        weight_loads = steps * self._tiles_n(t) * self.mma_k // 4 // self._width(t)
        # A load has two taps of four tracks, for each reader in its step.
        readers = np.minimum(ceil_div(self.mma_k, t.outs), self._readers)
        apart = min(cols.stride * p.out_channels * self.size / LINE_BYTES, 1)
        lines = readers * np.minimum(t.ins * cols.stride, 4) * (1 + apart) / (1 + (cols.stride > 1))
        taps = rows.taps / rows.stride * cols.taps
        registers = self._sums(t) + self._positions(t) * self._weight_registers(t)
        registers += self._tiles_n(t) + self._steps(t) * (1 + self.mma_k // 4 // self._width(t))
        tiles = p.groups * ceil_div(rows.size, t.rows) * col_tiles * (p.in_channels // t.ins)
        turns = ceil_div(walks, t.warps)
        return Work(
            blocks=tiles * self.sample_tiles(t),
            warps=t.warps,
            registers=OTHER_REGISTERS + 4 * self.size + np.maximum(stage_registers, registers),
            shared_bytes=patch.nbytes + written.nbytes,
            patches=[patch],
            rounds=rounds,
            stage_waits=rounds * stage_waits,
            weight_waits=rounds * turns * ceil_div(self._length(t), self._positions(t)),
            tasks=turns * t.warps / walks,
            fragments=products * t.samples // 16,
            mmas=products * t.samples // 16 * self._tiles_n(t),
            weight_loads=weight_loads,
            weight_lines=weight_loads * lines,
            positions=positions,
            results=positions * self._lane_tracks(t) * t.samples // 8 * (1 + (rounds > 1)),
            stores=written.stores,
            runs=written.runs,
            split_sectors=written.split_sectors,
            weight_bytes=positions
            * (taps * t.ins * t.outs * self.size)
            * np.where(rounds > 1, sector_excess(t.outs * self.size), 1),
            read_bytes=p.dst.nbytes + p.filter.nbytes,
            written_bytes=p.src.nbytes,
        )

    def reach(self, t: Tilings) -> Ints:
        patch, spare_readers = self._patch(t), ceil_div(self.mma_k, t.outs)
        return (patch.rows + spare_readers) * (self.problem.window.cols.positions + patch.cols)

    def constants(self, t: Tilings) -> tuple[str | int, ...]:
        patch = self._patch(t)
        tile = t.samples // 16, t.ins, t.rows, t.segments, ceil_div(t.cols, t.segments), t.warps
        return patch.type, *tile, self._positions(t), self._width(t), self.staging(t, patch)[0]

    def _patch(self, t: Tilings) -> Patch:
        """The skews spread one load of A over the banks.

        It has the terms 0, 1, 4, 5, 8, 9, 12, 13 in half types, and 0, 2, 4, 6 twice in float32.
        """
        rows = self.problem.window.rows
        latest_phase = np.where(t.rows % rows.stride, rows.stride - 1, rows.pad % rows.stride)
        height = self._readers + (latest_phase + t.rows - 1) // rows.stride
        width = self._block_cells(t) + self._slots - 1
        skews = -2 if self.size == 2 else -t.outs, 1, 1
        return Patch(self.layer.dst, t.outs, height, width, t.samples, skews)

    def _block_cells(self, t: Tilings) -> Ints:
        return t.segments * ceil_div(t.cols, t.segments)

    def _length(self, t: Tilings) -> Ints:
        """The positions of one walk."""
        return ceil_div(t.cols, t.segments) + self._slots - 1

    def _positions(self, t: Tilings) -> Ints:
        room = np.clip(WEIGHT_REGISTERS // self._weight_registers(t), 1, MOST_POSITIONS)
        return evened(self._length(t), room)

    def _lane_tracks(self, t: Tilings) -> Ints:
        return ceil_div(t.ins * self.problem.window.cols.stride, 4)

    def _tiles_n(self, t: Tilings) -> Ints:
        return ceil_div(self._lane_tracks(t) * self._slots, 2)

    def _steps(self, t: Tilings) -> Ints:
        return ceil_div(self._readers * t.outs, self.mma_k)

    def _width(self, t: Tilings) -> Ints:
        return np.gcd(np.gcd(self.filter_vector, self.mma_k // 4), t.outs)

    def _sums(self, t: Tilings) -> Ints:
        return t.samples // 4 * self._tiles_n(t)

    def _weight_registers(self, t: Tilings) -> Ints:
        """For one position."""
        return self._steps(t) * self._tiles_n(t) * np.where(self._width(t) * self.size == 2, 4, 2)
