"""The tilings of backward_filter.cu: which there are, and what each does."""

import numpy as np

from megnb.backends.card import WARP
from megnb.kernels.local.fused.blocks import ITEM_REGISTERS, OTHER_REGISTERS, WARPS, Blocks
from megnb.kernels.local.fused.estimate import Work
from megnb.kernels.local.fused.patch import Patch
from megnb.kernels.local.search import Ints, Tilings, factors
from megnb.kernels.local.shape import split_share
from megnb.planning.plan import ceil_div

OUTS = (8, 16, 32, 64)
MOST_SUMS = 160


class BackwardFilter(Blocks):
    def tilings(self) -> Tilings:
        p, forced = self.problem, self.layer.forced
        t = self.tiles(*p.window.positions).crossed("ins", factors(p.in_channels, 128), forced)
        t = t.crossed("outs", (min(x, p.out_channels) for x in OUTS), forced)
        t = t.where((p.in_channels % t.ins == 0) & (t.outs <= p.out_channels))
        t = t.crossed("warps", WARPS, forced)
        t = t.where(self._sums(t) <= MOST_SUMS)
        return t.preferring(t.warps <= t.rows * t.cols)

    def work(self, t: Tilings) -> Work:
        p, patches, (height, width) = self.problem, self._patches(t), self.problem.window.positions
        tiles = p.groups * ceil_div(height, t.rows) * ceil_div(width, t.cols)
        items = sum(ceil_div(x.items, WARP * t.warps) for x in patches)
        tiles_m, tiles_n = self._tiles(t)
        steps = self._positions(t) * t.warps * self.sample_tiles(t) * t.samples // self.mma_k

        positions, weights = t.rows * t.cols, self._terms(t) * t.outs
        stores = positions * ceil_div(weights, WARP * self._width(t))
        pieces = np.where(t.outs == p.out_channels, stores, positions * self._terms(t))
        starts = np.where(t.outs == p.out_channels, weights, np.gcd(t.outs, p.out_channels))
        return Work(
            blocks=tiles * (p.in_channels // t.ins) * ceil_div(p.out_channels, t.outs),
            warps=t.warps,
            registers=OTHER_REGISTERS
            + 2 * self._positions(t)
            + self._sums(t)
            + items * (patches[0].vector + 2 * ITEM_REGISTERS + 1)
            + tiles_m
            + tiles_n * (self.size + 1),
            shared_bytes=np.maximum(sum(x.nbytes for x in patches), t.warps * weights * self.size),
            patches=patches,
            rounds=self.sample_tiles(t),
            stage_waits=self.sample_tiles(t),
            weight_waits=0,
            tasks=1,
            fragments=steps * (tiles_m + tiles_n / 2),
            mmas=steps * tiles_m * tiles_n,
            weight_loads=0,
            weight_lines=0,
            positions=0,
            results=positions * tiles_m * tiles_n * (2 + 2 * (t.outs % 2)),
            stores=stores,
            runs=positions,
            split_sectors=pieces * split_share(self.layer.filter.misalignment, starts * self.size),
            weight_bytes=0,
            read_bytes=p.src.nbytes + p.dst.nbytes,
            written_bytes=p.filter.nbytes,
        )

    def reach(self, t: Tilings) -> Ints:
        return 1

    def constants(self, t: Tilings) -> tuple[str | int, ...]:
        src, diff = self._patches(t)
        return src.type, diff.type, t.samples // self.mma_k, t.warps, self._width(t)

    def _patches(self, t: Tilings) -> list[Patch]:
        # One load of B has eight channels of one pixel, which a skew of 1 puts in different banks.
        diff = Patch(self.layer.dst, t.outs, t.rows, t.cols, t.samples, (t.cols, 1, 0))
        return [self.src_patch(t, t.ins), diff]

    def _terms(self, t: Tilings) -> Ints:
        return t.ins * (self.problem.depth // self.problem.in_channels)

    def _tiles(self, t: Tilings) -> tuple[Ints, Ints]:
        """Along M and N."""
        return ceil_div(self._terms(t), 16), ceil_div(t.outs, 8)

    def _positions(self, t: Tilings) -> Ints:
        """Of a warp."""
        return ceil_div(t.rows * t.cols, t.warps)

    def _sums(self, t: Tilings) -> Ints:
        tiles_m, tiles_n = self._tiles(t)
        return 4 * self._positions(t) * tiles_m * tiles_n

    def _width(self, t: Tilings) -> Ints:
        outs = self.problem.out_channels
        run = np.where(t.outs == outs, self._terms(t) * outs, np.gcd(t.outs, outs))
        return np.gcd(self.filter_vector, run)
