"""The tilings of backward_filter.cu: which there are, what each does, and its launch."""

import math

import numpy as np

from megnb.backends.arrays import VECTOR_BYTES
from megnb.kernels.local import split_k
from megnb.kernels.local.direct.estimate import Work, resident_blocks
from megnb.kernels.local.direct.stencil import Stencil
from megnb.kernels.local.search import Ints, Tilings, factors
from megnb.kernels.local.shape import sector_excess, split_share
from megnb.planning.plan import Launch, Plan, ceil_div
from megnb.planning.sizing import busy_threads
from megnb.planning.source import Variant, c_type, template

FEWEST_SUMS, MOST_SUMS = 24, 160  # registers
LONGEST_LOOP = 800  # FMAs


class BackwardFilter(Stencil):
    def tilings(self, t: Tilings) -> Tilings:
        p, forced = self.problem, self.layer.forced
        t = t.crossed("ins", factors(self.inputs, 16), forced)
        t = t.crossed("tap_rows", factors(self.taps, self.taps), forced)
        t = t.where((self.inputs % t.ins == 0) & (self.taps % t.tap_rows == 0))
        t = t.where((t.tap_rows == self.taps) | ((t.ins == 1) & (t.cells == 1)))
        t = t.where(self._sums(t) * self.sum_size // 4 <= MOST_SUMS)
        t = t.preferring(self._sums(t) >= min(self.weights, FEWEST_SUMS))
        t = t.preferring(self._sums(t) * t.samples <= LONGEST_LOOP)

        t = t.crossed("channel_threads", factors(self.outputs, 16), forced)
        t = t.where(self.outputs % (t.channels * t.channel_threads) == 0)
        t = t.crossed("term_threads", factors(self.inputs * self.taps, 16), forced)
        t = t.where(self.inputs * self.taps % (t.ins * t.tap_rows * t.term_threads) == 0)
        t = t.crossed("sample_threads", (1, 2, 4, 8, 16, 32), forced)
        t = t.preferring((t.sample_threads == 1) | (2 * t.samples * t.sample_threads <= self.batch))
        t = self.with_sites(t, "channel_threads", "term_threads", "sample_threads")

        t = t.crossed("batch_parts", (1, 4, 16, 64, 256), forced)
        t = t.where((t.batch_parts == 1) | (p.filter.size <= split_k.MOST_ELEMENTS))
        pays = 2 * t.samples * t.sample_threads * t.batch_parts <= self.batch
        pays &= self._blocks(t) * self._threads(t) <= 4 * busy_threads(self.layer.request)
        pays &= t.batch_parts * p.filter.size * self.sum_size <= self.layer.workspace_limit
        return t.preferring((t.batch_parts == 1) | pays)

    def work(self, t: Tilings) -> Work:
        p, blocks, threads, sums = self.problem, self._blocks(t), self._threads(t), self._sums(t)
        rounds = ceil_div(self.batch, t.samples * t.sample_threads * t.batch_parts)
        samples = (rounds * t.samples + self.batch / (t.sample_threads * t.batch_parts)) / 2
        src_vector, diff_vector = self.src.width(t.ins), self.dst.width(t.channels)
        rows = np.where(t.tap_rows == self.taps, self.rows_read(t.cells), t.tap_rows)
        src_loads = samples * rows * self.columns * t.ins / src_vector
        diff_loads = samples * t.cells * t.channels / diff_vector
        loads = src_loads + diff_loads
        fresh = (p.src.size / src_vector + p.dst.size / diff_vector) / (blocks * threads)

        run, block_channels = self._block_weights(t), t.channels * t.channel_threads
        channel_blocks, term_blocks = (
            self.outputs // block_channels,
            p.depth * block_channels // run,
        )
        in_order = (t.cells == 1) & (not self.groups_first) & (run == self.weights)
        run_bytes = np.where(channel_blocks > 1, block_channels, run) * self.size
        excess = np.where(in_order, 1, sector_excess(run_bytes))
        width = self._weight_vector(t)
        written = sums / t.sample_threads / width
        conversions = (self.size == 2) * (
            src_loads * src_vector + diff_loads * diff_vector + written
        )
        lane_bytes = self.lane_bytes(self.src, self.inputs, p.window.cols.stride)
        return Work(
            blocks=blocks,
            threads=threads,
            shared_bytes=t.cells
            * t.sites
            * (4 + t.sample_threads * (run // width | 1) * width * self.sum_size),
            tile_registers=(sums + t.samples * t.cells * t.channels) * self.sum_size // 4,
            load_registers=t.in_flight,
            rounds=rounds,
            fmas=samples * sums,
            loads=loads,
            fresh_loads=np.minimum(fresh, loads),
            hoistable_loads=loads / samples * t.samples,
            other_instructions=sums * (1 + 2 / width)
            + 2 * written
            + self.is_masked * src_loads / 2
            + conversions,
            copies=written * np.where(in_order, 0.125, 0.5),
            barriers=1 + written / 8,
            weight_waits=0,
            load_wavefronts=src_loads
            * self.wavefronts(t, self.src, self.inputs, p.window.cols.stride)
            + diff_loads * self.wavefronts(t, self.dst, self.outputs),
            shared_wavefronts=2 * sums,
            store_wavefronts=written * excess * np.maximum(width * self.size / 4, 1),
            scattered_lines=0,
            l2_bytes=p.filter.nbytes * excess
            + (t.batch_parts > 1) * 2 * t.batch_parts * p.filter.size * self.sum_size
            + p.src.nbytes * channel_blocks * self.halo(t)
            + p.dst.nbytes * term_blocks * sector_excess(t.sites * self.dst.col * self.size),
            read_bytes=p.src.nbytes + p.dst.nbytes,
            written_bytes=p.filter.nbytes,
            window_bytes=rows * t.ins / src_vector * lane_bytes,
            missed_bytes=blocks * threads * src_loads * lane_bytes,
            halo_bytes=p.src.nbytes * (self.halo(t) - 1),
            split_by_blocks=np.where(
                in_order, 0, p.filter.nbytes / run_bytes * split_share(run_bytes)
            ),
            extra_launches=t.batch_parts > 1,
        )

    def plan(self, t: Tilings) -> Plan:
        filter, work, (parts, shares) = self.problem.filter, self.work(t), self.batch_shares(t)
        result, workspace, after = "grad", {}, []
        if t.batch_parts > 1:
            result = "backward_filter_parts"
            workspace[result] = split_k.parts_of(filter, parts)
            after.append(split_k.add_parts(result, parts, "grad", filter))
        tile = template(
            "Tile",
            *(t.samples, t.channels, t.ins, t.tap_rows, t.sites, t.channel_threads, t.term_threads),
            *(t.sample_threads, self._weight_vector(t), resident_blocks(work, self.layer.card)),
        )
        types = c_type(filter.dtype), c_type(workspace.get(result, filter).dtype)
        constants = *types, self.stencil_type(t.cells, t.ins, t.channels), tile
        variant = Variant("local/direct/backward_filter.cu", "backward_filter_direct", constants)
        blocks = int(work.blocks) // t.batch_parts * parts
        arguments: tuple[str | bytes, ...] = ("src", "diff", result, *shares)
        launch = Launch(variant, blocks, work.threads, arguments, int(work.shared_bytes))
        reason = f"a position has only {self.weights:,} weights, so threads sum them in registers"
        return Plan(self.name, reason, (launch, *after), workspace)

    def _sums(self, t: Tilings) -> Ints:
        return t.cells * t.ins * t.tap_rows * self.columns * t.channels

    def _weight_vector(self, t: Tilings) -> Ints:
        aligned = math.gcd(VECTOR_BYTES, self.layer.filter.misalignment) // self.size
        return np.gcd(min(aligned, VECTOR_BYTES // self.sum_size), t.channels)

    def _threads(self, t: Tilings) -> Ints:
        return t.sites * t.channel_threads * t.term_threads * t.sample_threads

    def _block_weights(self, t: Tilings) -> Ints:
        """Of each position."""
        return self._sums(t) // t.cells * t.channel_threads * t.term_threads

    def _blocks(self, t: Tilings) -> Ints:
        return self.site_blocks(t) * (self.weights // self._block_weights(t)) * t.batch_parts
