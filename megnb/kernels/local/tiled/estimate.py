"""Estimate how long each candidate tiling takes, in multiprocessor cycles.

A launch is bound by instruction issue, shared memory, the link to L2 or DRAM, or else by how long
one block takes when nothing hides its waits. The estimate is a smooth maximum of these.
"""

import math
from typing import NamedTuple

import numpy as np

from megnb.backends.card import WARP, Card
from megnb.kernels.local import search
from megnb.kernels.local.search import MOST_REGISTERS, REGISTERS_PER_LANE, SCHEDULERS, Ints
from megnb.kernels.local.shape import split_share
from megnb.kernels.local.tiled.layout import Layout
from megnb.kernels.local.tiled.tiling import ASYNC, GATHER, Gemm, Tiling
from megnb.planning.plan import ceil_div, round_up


class Costs(NamedTuple):
    # Issue slots of one warp
    mma: float
    k_step: float
    k_loop: float
    iteration: float
    patch_pixel: float
    element: float
    vector: float
    unaligned_vector: float
    result: float
    weight_result: float  # of an aligned filter gradient, for each 4 bytes
    block: float
    # Cycles of a multiprocessor
    wavefront: float
    async_element: float  # for a warp's worth, as are the next two
    gathered_element: float
    scattered_line: float
    l2_line: float
    patch_line: float  # for a run of pixels that is read where it lies
    # Cycles of one block alone
    instruction_latency: float
    step_latency: float
    copy_latency: float
    gather_latency: float
    start: float
    launch: float
    extra_launch: float
    # Bytes in a cycle, for each multiprocessor
    l2_rate: float
    dram_rate: float
    transpose_rate: float
    # Bytes that could move in the time lost on each run of NCHW positions
    read_run: float
    split_sector: float
    # Shares of the whole
    barrier: float  # lost by a block that has no other to run while it waits
    tail: float  # of the room that a last wave of blocks leaves empty
    spill: float  # for each register that a thread lacks
    # Exponents
    crowding: float
    sharpness: float


def resident_blocks(gemm: Gemm, t: Tiling, layout: Layout, card: Card) -> Ints:
    """How many blocks share a multiprocessor."""
    most = SCHEDULERS * REGISTERS_PER_LANE // gemm.math.most_warps(t) // 8 * 8
    room = search.resident_blocks(
        card, t.warps, np.minimum(_registers(gemm, t), most), layout.shared_bytes
    )
    return np.clip(room, 1, ceil_div(layout.blocks, card.multiprocessors))


def cycles(gemm: Gemm, t: Tiling, layout: Layout, card: Card, c: Costs) -> Ints:
    each = ceil_div(layout.blocks, card.multiprocessors)
    resident = resident_blocks(gemm, t, layout, card)
    slots = _issue_slots(gemm, t, layout, c)
    # Warps that share a scheduler finish at the pace of the fullest one.
    crowding = (round_up(resident * t.warps, SCHEDULERS) / (resident * t.warps)) ** c.crowding
    limits = (
        each * slots / SCHEDULERS * crowding,
        each * _memory_pipe(gemm, t, layout, c),
        each * _l2_link(gemm, t, layout, c),
        (each / resident + ceil_div(each, resident)) / 2 * _block_latency(t, layout, slots, c),
        _dram_bytes(gemm, t, c) / (c.dram_rate * card.multiprocessors),
    )
    product = search.smooth_maximum(c.sharpness, *limits)
    granted = np.minimum(
        REGISTERS_PER_LANE // ceil_div(resident * t.warps, SCHEDULERS), MOST_REGISTERS
    )
    lacking = np.maximum(_registers(gemm, t) - granted, 0)
    idle_slots = round_up(each, resident) / each - 1
    product = product * (1 + c.barrier / resident + c.spill * lacking + c.tail * idle_slots)
    return c.launch + product + _transposes(gemm, t, card, c)


def _registers(gemm: Gemm, t: Tiling) -> Ints:
    """How many a thread needs. A filter gradient's epilogue runs inside its mainloop."""
    sums = gemm.math.accumulator_registers(t)
    if gemm.reads_filter:
        return sums * (1.5 if gemm.math.tf32x3 else 1.25) + 56
    return sums * (1.5 if gemm.math.tf32x3 else 1.75) + 72


def _fragment_wavefronts(gemm: Gemm, t: Tiling) -> Ints:
    """Shared-memory wavefronts that load a warp's fragments for one mma step."""
    gathers_weights = gemm.reads_filter and not gemm.aligned
    return 4 * t.tile_m + (4 if gathers_weights else 2) * t.tile_n


def _issue_slots(gemm: Gemm, t: Tiling, layout: Layout, c: Costs) -> Ints:
    """For all warps of a block. On an H100, an mma holds its scheduler's other instructions up."""
    math, tiles, fragments = gemm.math, t.tile_m * t.tile_n, _fragment_wavefronts(gemm, t)
    if math.tf32x3:
        additions = np.where(layout.short_k, 0, 2)
        step = tiles * (3 * c.mma + additions) + 14 * t.tile_m + 10 * t.tile_n
    elif math.tensor:
        step = tiles * c.mma + 2 * fragments - 6 * t.tile_m - 3 * t.tile_n
    elif math.skinny:
        step = (4 * t.tile_m + 2) * gemm.problem.in_channels + 16
    else:
        step = math.mma_k * (4 * tiles + 4 * (t.tile_m + t.tile_n))
    vectors = layout.patch_elements / math.vector
    patch = np.where(t.chwn_in, vectors * c.vector, layout.patch_elements * c.element)
    weights = layout.weight_vectors * (c.vector if gemm.aligned else c.unaligned_vector)
    staging = (patch + weights) / WARP + layout.patch_pixels * c.patch_pixel
    iteration = (
        t.warps * (layout.k_steps * (step + c.k_step) + layout.k_loops * c.k_loop + c.iteration)
        + staging
    )
    in_vectors = gemm.aligned and not gemm.reads_filter
    result = c.weight_result * math.size / 4 if in_vectors else c.result * np.sqrt(t.warps_k)
    writing = layout.results / WARP * result
    return layout.iterations * iteration + writing + t.warps * c.block


def _memory_pipe(gemm: Gemm, t: Tiling, layout: Layout, c: Costs) -> Ints:
    """Shared memory and the L1 cache, which looks up one line in a cycle."""
    staged = 16 * layout.weight_vectors + layout.patch_elements * gemm.math.size
    wavefronts = t.warps * layout.k_steps * _fragment_wavefronts(gemm, t) + staged / 128
    element = (t.source == ASYNC) * c.async_element + (t.source == GATHER) * c.gathered_element
    in_place = layout.patch_elements / WARP * element * (1 + 4 / layout.patch_run)
    return layout.iterations * (wavefronts * c.wavefront + in_place) + layout.results / 16


def _l2_link(gemm: Gemm, t: Tiling, layout: Layout, c: Costs) -> Ints:
    size = gemm.math.size
    # A run of elements that are read where they lie drags in most of a sector beyond its ends.
    patch_runs = np.where(t.chwn_in, 0, layout.patch_elements / layout.patch_run)
    patch = layout.patch_elements * size + patch_runs * 16
    weights = 16 * layout.weight_vectors
    reading = (patch + weights) / c.l2_rate + weights / layout.weight_run * c.l2_line
    reading = reading + patch_runs * c.patch_line
    if gemm.reads_filter:
        channels_last = gemm.layer.is_transposed(gemm.result)
        runs = layout.results / np.where(
            t.chwn_out, t.warp_m, np.minimum(t.warp_n, 16) if channels_last else t.positions
        )
    else:
        runs = layout.results * size / layout.weight_run
    return layout.iterations * reading + layout.results * size / c.l2_rate + runs * c.scattered_line


def _dram_bytes(gemm: Gemm, t: Tiling, c: Costs) -> Ints:
    """Where NCHW images are not transposed first, a block has only short runs of them."""
    layer, total = gemm.layer, gemm.problem.cost.bytes
    for name, images in gemm.activations.items():
        run = t.positions * images.shape[-1] / gemm.width
        if layer.operands[name].is_contiguous and math.prod(images.shape[2:]) > 1:
            total = total + (1 - t.chwn_in) * images.size / run * c.read_run
    if gemm.reads_filter and not layer.is_transposed(gemm.result):
        share = split_share(gemm.math.size * gemm.width, gemm.math.size * t.positions)
        runs = gemm.problem.outputs[0].size / t.positions * (gemm.width > 1)
        total = total + (1 - t.chwn_out) * runs * share * c.split_sector
    return total


def _block_latency(t: Tiling, layout: Layout, slots: Ints, c: Costs) -> Ints:
    """One block's cycles when no other hides its waits."""
    iterations = (layout.iterations + layout.most_iterations) / 2
    waits = c.copy_latency / (t.stages - 1) + (t.source == GATHER) * c.gather_latency
    own = slots / t.warps * c.instruction_latency * iterations / np.maximum(layout.iterations, 1e-3)
    return c.start + np.hypot(
        own + iterations * layout.k_steps * c.step_latency, iterations * waits
    )


def _transposes(gemm: Gemm, t: Tiling, card: Card, c: Costs) -> Ints:
    rate = c.transpose_rate * card.multiprocessors
    inputs = 2 * sum(x.nbytes for x in gemm.activations.values())
    parts = np.where(t.split_k > 1, t.split_k * gemm.math.accumulator_size / gemm.math.size, 1)
    result = gemm.problem.outputs[0].nbytes * (1 + parts)
    return t.chwn_in * (c.extra_launch + inputs / rate) + t.chwn_out * (
        c.extra_launch + result / rate
    )
