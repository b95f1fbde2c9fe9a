"""The tilings of gather.cu: which there are, what each does, and its launch."""

import math

import numpy as np

from megnb.backends.arrays import VECTOR_BYTES
from megnb.backends.card import WARP
from megnb.kernels.local.direct.estimate import Work, resident_blocks
from megnb.kernels.local.direct.stencil import Stencil
from megnb.kernels.local.search import Ints, Tilings, factors
from megnb.kernels.local.shape import sector_excess, split_share
from megnb.planning.plan import Launch, Plan, ceil_div, round_up
from megnb.planning.sizing import LINE_BYTES, SECTOR_BYTES, busy_threads
from megnb.planning.source import Variant, c_type, template

FROM_GLOBAL, FROM_SLICES, FROM_RUN = range(3)  # where a thread's weights come from

MOST_SUMS, MOST_HELD = 100, 160  # registers; the second counts sums and weights together
LONGEST_LOOP = 1600  # FMAs; a longer body would take long to compile, and miss in the cache
LOADS_TO_HOIST = 32
SMALLEST_CHUNK = 16 * 1024  # bytes that are worth a barrier


class Gather(Stencil):
    def tilings(self, t: Tilings) -> Tilings:
        forced, busy = self.layer.forced, busy_threads(self.layer.request)
        t = t.where(self._sums(t) <= MOST_SUMS)
        # Backward data sums over oc, along which the weights are contiguous.
        vector = VECTOR_BYTES // self.size if self.backward else self.input.vector
        steps = [math.gcd(self.inputs, x) for x in (vector, max(vector // 2, 1))]
        t = t.crossed("step", steps + [self.inputs] * (self.backward and self.inputs < 8), forced)
        t = t.where((self.inputs % t.step == 0) & (self._column_fmas(t) <= 2 * LONGEST_LOOP))
        t = t.crossed("holds", (0, 1), forced)
        can_hold = self._tile_registers(t) <= MOST_HELD
        t = t.where((t.holds == 0) | (can_hold & (t.samples * self._weights(t) <= LONGEST_LOOP)))
        t = t.preferring((t.holds == 1) | (t.samples >= min(self.batch, 4)))

        t = t.crossed("channel_threads", factors(self.outputs, 8), forced)
        t = t.where(self.outputs % (t.channels * t.channel_threads) == 0)
        t = t.crossed("sample_threads", (1, 2, 3, 4, 8, 16), forced)
        t = t.preferring(t.sample_threads <= ceil_div(self.batch, t.samples))
        t = t.crossed("split_k", factors(self.inputs, 8), forced)
        t = t.where((self.inputs % (t.step * t.split_k) == 0) & (t.holds * t.split_k <= 1))
        t = self.with_sites(t, "channel_threads", "sample_threads", "split_k")
        register_tiles = self.problem.outputs[0].size * self.sum_size / 4 / self._sums(t)
        t = t.preferring((t.split_k == 1) | (register_tiles * t.split_k <= busy))

        t = t.crossed("source", (FROM_GLOBAL, FROM_SLICES, FROM_RUN), forced)
        in_one_run = not (self.backward or self.groups_first or self.layer.filter.misalignment)
        whole = (t.cells == 1) & (self._channel_blocks(t) == 1)
        t = t.where((t.source != FROM_RUN) | (in_one_run & whole))
        t = t.crossed("chunks", factors(self.inputs, 16), forced)
        t = t.where(self.inputs % (t.chunks * t.step * t.split_k) == 0)
        t = t.where((t.chunks == 1) | ((t.source == FROM_SLICES) & (t.holds == 0)))
        t = t.preferring((t.chunks == 1) | (self._staged_bytes(t) >= SMALLEST_CHUNK))
        t = t.where(self._staged_bytes(t) <= self.layer.card.shared_per_block)
        # Threads that each read whole lines of their own soon overflow L1.
        t = t.preferring((t.source != FROM_GLOBAL) | (self.weights * self.size <= 2 * LINE_BYTES))
        t = t.crossed("batch_parts", (1, 2, 4, 8, 32, 128), forced)
        has_samples = t.samples * t.sample_threads * t.batch_parts <= self.batch
        lacks_threads = self._blocks(t) * self._threads(t) <= 8 * busy
        return t.preferring((t.batch_parts == 1) | (has_samples & lacks_threads))

    def work(self, t: Tilings) -> Work:
        p, blocks, threads = self.problem, self._blocks(t), self._threads(t)
        input, output = (p.dst, p.src) if self.backward else (p.src, p.dst)
        stride = p.window.cols.stride ** (-1.0 if self.backward else 1)
        rounds = ceil_div(self.batch, t.samples * t.sample_threads * t.batch_parts)
        tiles = (rounds + self.batch / (t.samples * t.sample_threads * t.batch_parts)) / 2

        in_vector, out_vector = self.input.width(t.step), self.output.width(t.channels)
        step_loads = t.samples * self.rows_read(t.cells) * self.columns * t.step // in_vector
        loads = tiles * step_loads * self.inputs / (t.step * t.split_k)
        stores = tiles * self._sums(t) * 4 / self.sum_size / out_vector / t.split_k

        from_global, width = t.source == FROM_GLOBAL, self._weight_vector(t)
        weights = self._weights(t) // t.split_k
        fetches = weights * np.where(t.holds, 1, tiles) / width
        is_staged = t.source != FROM_GLOBAL
        stagings = is_staged * np.where((t.chunks == 1) & (t.split_k == 1), 1, rounds)
        staged = stagings * weights / t.sample_threads
        # A run is copied in whole vectors, with an eighth of the arithmetic.
        copies = staged / np.where(t.source == FROM_RUN, 8 * VECTOR_BYTES // self.size, width)
        run = self._weight_run(t)
        weight_bytes = p.filter.nbytes * np.where(
            run < self.weights, sector_excess(run * self.size), 1
        )
        pitch = np.maximum(self.weights * self.size // np.maximum(width * self.size, 4), 1)
        conflicts = np.where(t.source == FROM_RUN, np.gcd(pitch, WARP), 1)
        lines = min(self.weights * self.size / LINE_BYTES, 1) * np.minimum(t.sites, WARP)
        conversions = (self.size == 2) * (loads * in_vector + fetches * width + stores * out_vector)
        side_by_side = np.minimum(run / width, WARP if self.backward else threads // t.sites)
        lane_bytes = self.lane_bytes(self.input, self.inputs, stride)
        # Weights that are not held are read a column at a time, and so must stay in L1 too.
        revisits = from_global & (t.holds == 0)
        weight_sectors = np.minimum(self.weights * self.size, SECTOR_BYTES) * fetches
        split_within, split_by_blocks = self._split_sectors(t)
        return Work(
            blocks=blocks,
            threads=threads,
            shared_bytes=self._shared_bytes(t),
            tile_registers=self._tile_registers(t) + t.samples * t.step * self.sum_size // 4,
            load_registers=t.in_flight,
            rounds=rounds * t.chunks,
            fmas=tiles * t.samples * weights,
            loads=loads,
            fresh_loads=np.minimum(input.size / in_vector / (blocks * threads), loads),
            hoistable_loads=step_loads
            * self._unrolled_steps(t)
            / np.where(self._unrolls_columns(t), 1, self.columns),
            other_instructions=fetches * (1 + from_global)
            + 2 * stores
            + self.is_masked * loads / 2
            + conversions,
            copies=copies / (1 + self.backward * np.minimum(t.cells * self.taps * t.channels, 8)),
            barriers=stagings * t.chunks + 2 * rounds * (t.split_k > 1),
            weight_waits=from_global * fetches / t.in_flight
            + stagings * (t.chunks + 1) / 2
            + (width * self.size < 4) * (t.source == FROM_SLICES) * copies / 16,
            load_wavefronts=loads * self.wavefronts(t, self.input, self.inputs, stride),
            shared_wavefronts=is_staged * fetches * conflicts * np.maximum(width * self.size / 4, 1)
            + 4 * copies
            + 2 * tiles * self._sums(t) * (t.split_k > 1),
            store_wavefronts=stores * self.wavefronts(t, self.output, self.outputs),
            scattered_lines=from_global * fetches * lines,
            l2_bytes=weight_bytes * t.batch_parts * np.maximum(stagings, 1)
            + input.nbytes * self._channel_blocks(t) * self.halo(t)
            + output.nbytes * sector_excess(t.sites * self.size),
            read_bytes=p.filter.nbytes + input.nbytes,
            written_bytes=output.nbytes,
            window_bytes=step_loads / self.columns * lane_bytes
            + revisits * self.rows_read(t.cells) ** self.backward * self.weights * self.size,
            missed_bytes=blocks * threads * (loads * lane_bytes + revisits * weight_sectors),
            halo_bytes=input.nbytes * (self.halo(t) - 1),
            split_by_thread=split_within * (self.output.col > 1),
            split_by_warps=split_within * (self.output.col == 1),
            split_by_blocks=split_by_blocks,
            staged_lines=(t.source == FROM_SLICES) * copies * WARP / side_by_side,
        )

    def plan(self, t: Tilings) -> Plan:
        work = self.work(t)
        tile = template(
            "Tile",
            *(
                t.samples,
                t.channels,
                t.step,
                t.sites,
                t.channel_threads,
                t.sample_threads,
                t.split_k,
            ),
            *(self.inputs // t.chunks, t.source, self._weight_vector(t), bool(t.holds)),
            *(
                self._unrolls_columns(t),
                self._unrolled_steps(t),
                resident_blocks(work, self.layer.card),
            ),
        )
        moved = (t.channels, t.step) if self.backward else (t.step, t.channels)
        constants = c_type(self.problem.dtype), self.stencil_type(t.cells, *moved), tile
        variant = Variant("local/direct/gather.cu", "gather_direct", constants)
        parts, shares = self.batch_shares(t)
        operands = ("diff", "filter", "grad") if self.backward else ("src", "filter", "dst")
        blocks = int(work.blocks) // t.batch_parts * parts
        launch = Launch(variant, blocks, work.threads, (*operands, *shares), int(work.shared_bytes))
        reason = (
            f"a position has only {self.weights:,} weights, so threads stream the images past them"
        )
        return Plan(self.name, reason, (launch,))

    def _weight_run(self, t: Tilings) -> Ints:
        """The weights that a block reads from consecutive addresses."""
        if self.backward:
            row = self.problem.window.cols.taps * self.inputs
            return np.where(t.chunks == 1, row, self.inputs // t.chunks)
        return np.where(self._channel_blocks(t) > 1, t.channels * t.channel_threads, self.weights)

    def _split_sectors(self, t: Tilings) -> tuple[Ints, Ints]:
        """Between the stores of one block, and between blocks."""
        images = self.layer.src if self.backward else self.layer.dst
        count, out = self.problem.outputs[0].size, self.output
        if out.col > 1:
            piece, step = out.width(t.channels), self.outputs if self.groups_first else out.col
            run = np.where(piece == step, WARP * piece, piece)
            share = split_share(images.misalignment, run * self.size)
            block_run = t.channels * t.channel_threads
            block_run = np.where(block_run == step, t.sites * step, block_run)
            across = split_share(images.misalignment, block_run * self.size) / block_run
            return count * share / run, count * across
        # With one row and one channel, a site's number is its result's place in the sample.
        has_rows, lanes = t.cells * self.cell_rows > 1, np.minimum(t.sites, WARP)
        steps = out.sample, out.channel * (self.outputs > 1), out.row * has_rows, lanes
        split = count * split_share(images.misalignment, *(x * self.size for x in steps))
        return split * (1 / lanes + has_rows / self.width), split / t.sites

    def _threads(self, t: Tilings) -> Ints:
        return t.sites * t.channel_threads * t.sample_threads * t.split_k

    def _channel_blocks(self, t: Tilings) -> Ints:
        return self.outputs // (t.channels * t.channel_threads)

    def _blocks(self, t: Tilings) -> Ints:
        return self.site_blocks(t) * self._channel_blocks(t) * t.batch_parts

    def _sums(self, t: Tilings) -> Ints:
        """In registers."""
        return t.samples * t.cells * self.cell_rows * t.channels * self.sum_size // 4

    def _weights(self, t: Tilings) -> Ints:
        """That go into one thread's results."""
        return t.cells * self.taps * self.columns * self.inputs * t.channels

    def _tile_registers(self, t: Tilings) -> Ints:
        weights = np.where(t.holds, self._weights(t), t.step * t.channels)
        return self._sums(t) + weights * self.sum_size // 4

    def _column_fmas(self, t: Tilings) -> Ints:
        return t.samples * t.cells * self.taps * t.step * t.channels

    def _unrolls_columns(self, t: Tilings) -> Ints:
        return (t.holds == 1) | (self._column_fmas(t) * self.columns <= LONGEST_LOOP)

    def _unrolled_steps(self, t: Tilings) -> Ints:
        steps = self.inputs // (t.chunks * t.step * t.split_k)
        wanted = ceil_div(LOADS_TO_HOIST, t.samples * self.taps * self.columns * t.step)
        room = LONGEST_LOOP // (self._column_fmas(t) * self.columns)
        return np.where(t.holds, steps, np.clip(np.minimum(wanted, room), 1, steps))

    def _weight_vector(self, t: Tilings) -> Ints:
        aligned = math.gcd(VECTOR_BYTES, self.layer.filter.misalignment) // self.size
        return np.gcd(aligned, t.step if self.backward else t.channels)

    def _staged_bytes(self, t: Tilings) -> Ints:
        """Of one chunk."""
        width = self._weight_vector(t)
        slices = (t.channel_threads * self._weights(t) // t.chunks // width | 1) * width
        return round_up(
            t.sites * np.choose(t.source, [0, slices, self.weights]) * self.size, VECTOR_BYTES
        )

    def _shared_bytes(self, t: Tilings) -> Ints:
        partial_sums = 4 * self._sums(t) * self._threads(t) // t.split_k * (t.split_k - 1)
        return np.maximum(np.minimum(t.chunks, 2) * self._staged_bytes(t), partial_sums)
