"""Estimate how long each candidate tiling takes, in multiprocessor cycles.

A launch is bound by instruction issue, shared memory, the link to L2 or DRAM, or else by how long
one block takes when nothing hides its waits. The estimate is a smooth maximum of these.
"""

from typing import NamedTuple

import numpy as np

from megnb.backends.card import RESERVED_SHARED_BYTES, WARP, Card
from megnb.kernels.local.tiled.passes.base import Pass
from megnb.kernels.local.tiled.tiling import COPIED, GATHERED, Ints, Tiling, Work
from megnb.kernels.plan import ceil_div, round_up


class Costs(NamedTuple):
    """Fitted to an H100. Other cards are planned with the same proportions."""

    # Issue slots of one warp
    mma: float = 4.33
    step: float = 4.73
    loop: float = 23.3
    turn: float = 101
    patch_row: float = 4.05
    element: float = 4.76
    vector: float = 2.84
    ragged_vector: float = 29
    result: float = 32.9
    weight_result: float = 2.68  # of an aligned filter gradient, for each 4 bytes
    block: float = 115
    # Cycles of a multiprocessor
    wavefront: float = 0.687
    copied_element: float = 8.26  # for a warp's worth, as are the next two
    gathered_element: float = 5.93
    scattered_line: float = 3.55
    l2_line: float = 2.31
    # Cycles of one block alone
    instruction_latency: float = 1.28
    step_latency: float = 27.4
    copy_latency: float = 179
    gather_latency: float = 1770
    start: float = 1760
    launch: float = 5590
    # Bytes in a cycle, for each multiprocessor
    l2_rate: float = 56.4
    dram_rate: float = 12.4
    pack_rate: float = 32.3
    # Shares of the whole
    barrier: float = 0.238  # lost by a block that has no other to run while it waits
    tail: float = 0.188  # of the room that a last wave of blocks leaves empty
    spill: float = 0.00309  # for each register that a thread lacks
    # Exponents
    crowding: float = 1.22
    sharpness: float = 2.92


SCHEDULERS = 4
_REGISTERS_PER_LANE = 512  # of one scheduler
_MOST_BLOCKS = 16


def resident_blocks(pass_: Pass, t: Tiling, work: Work, card: Card) -> Ints:
    """How many blocks share a multiprocessor."""
    most = SCHEDULERS * _REGISTERS_PER_LANE // pass_.math.most_warps(t) // 8 * 8
    registers = round_up(np.minimum(_registers(pass_, t), most).astype(int), 8)
    limits = (
        _REGISTERS_PER_LANE // registers * SCHEDULERS // t.warps,
        card.shared_per_multiprocessor // (work.shared_bytes + RESERVED_SHARED_BYTES),
        card.threads_per_multiprocessor // (WARP * t.warps),
        ceil_div(work.blocks, card.multiprocessors),
    )
    return np.clip(np.minimum.reduce(np.broadcast_arrays(*limits)), 1, _MOST_BLOCKS)


def cycles(pass_: Pass, t: Tiling, work: Work, card: Card, c: Costs = Costs()) -> Ints:  # noqa: B008
    each = ceil_div(work.blocks, card.multiprocessors)
    resident = resident_blocks(pass_, t, work, card)
    slots = _issue_slots(pass_, t, work, c)
    # Warps that share a scheduler finish at the pace of the fullest one.
    crowding = (round_up(resident * t.warps, SCHEDULERS) / (resident * t.warps)) ** c.crowding
    limits = (
        each * slots / SCHEDULERS * crowding,
        each * _memory_pipe(pass_, t, work, c),
        each * _l2_link(pass_, t, work, c),
        (each / resident + ceil_div(each, resident)) / 2 * _alone(pass_, t, work, slots, c),
        pass_.problem.cost.bytes / (c.dram_rate * card.multiprocessors),
    )
    product = sum(limit**c.sharpness for limit in limits) ** (1 / c.sharpness)
    granted = np.minimum(_REGISTERS_PER_LANE // ceil_div(resident * t.warps, SCHEDULERS), 255)
    lacking = np.maximum(_registers(pass_, t) - granted, 0)
    idle_slots = round_up(each, resident) / each - 1
    product *= 1 + c.barrier / resident + c.spill * lacking + c.tail * idle_slots
    return c.launch + product + _packing(pass_, t, card, c)


def _registers(pass_: Pass, t: Tiling) -> Ints:
    """That a thread needs. A filter gradient writes its results while it goes on staging."""
    sums = pass_.math.sum_registers(t)
    if pass_.reads_filter:
        return sums * (1.5 if pass_.math.split else 1.25) + 56
    return sums * (1.5 if pass_.math.split else 1.75) + 72


def _fragments(pass_: Pass, t: Tiling) -> Ints:
    """Shared-memory wavefronts in a warp's step."""
    gathers_weights = pass_.reads_filter and not pass_.aligned
    return 4 * t.tile_m + (4 if gathers_weights else 2) * t.tile_n


def _issue_slots(pass_: Pass, t: Tiling, work: Work, c: Costs) -> Ints:
    """For all warps of a block. On an H100, an mma holds its scheduler's other instructions up."""
    math, tiles, fragments = pass_.math, t.tile_m * t.tile_n, _fragments(pass_, t)
    if math.split:
        additions = np.where(pass_.has_short_sums(work), 0, 2)
        step = tiles * (3 * c.mma + additions) + 14 * t.tile_m + 10 * t.tile_n
    elif math.tensor:
        step = tiles * c.mma + 2 * fragments - 6 * t.tile_m - 3 * t.tile_n
    elif math.narrow:
        step = (4 * t.tile_m + 2) * pass_.problem.in_channels + 16
    else:
        step = math.step * (4 * tiles + 4 * (t.tile_m + t.tile_n))
    vectors = work.patch_elements / math.vector
    patch = np.where(t.pack_in, vectors * c.vector, work.patch_elements * c.element)
    weights = work.weight_vectors * (c.vector if pass_.aligned else c.ragged_vector)
    staging = (patch + weights) / WARP + work.patch_rows * c.patch_row
    turn = t.warps * (work.steps * (step + c.step) + work.loops * c.loop + c.turn) + staging
    in_vectors = pass_.aligned and not pass_.reads_filter
    result = c.weight_result * math.size / 4 if in_vectors else c.result * np.sqrt(t.warps_k)
    writing = work.results / WARP * result
    return work.turns * turn + writing + t.warps * c.block


def _memory_pipe(pass_: Pass, t: Tiling, work: Work, c: Costs) -> Ints:
    """Shared memory and the L1 cache, which looks up one line in a cycle."""
    staged = 16 * work.weight_vectors + work.patch_elements * pass_.math.size
    wavefronts = t.warps * work.steps * _fragments(pass_, t) + staged / 128
    element = (t.source == COPIED) * c.copied_element + (t.source == GATHERED) * c.gathered_element
    in_place = work.patch_elements / WARP * element * (1 + 4 / work.slots)
    return work.turns * (wavefronts * c.wavefront + in_place) + work.results / 16


def _l2_link(pass_: Pass, t: Tiling, work: Work, c: Costs) -> Ints:
    size = pass_.math.size
    # A run of bytes in place drags in most of a sector beyond its ends.
    patch = work.patch_elements * (size + np.where(t.pack_in, 0, 16 / work.slots))
    weights = 16 * work.weight_vectors
    reading = (patch + weights) / c.l2_rate + weights / work.weight_run * c.l2_line
    if pass_.reads_filter:
        runs = work.results / np.where(t.pack_out, t.rows, t.positions)
    else:
        runs = work.results * size / work.weight_run
    return work.turns * reading + work.results * size / c.l2_rate + runs * c.scattered_line


def _alone(pass_: Pass, t: Tiling, work: Work, slots: Ints, c: Costs) -> Ints:
    turns = (work.turns + work.most_turns) / 2
    waits = c.copy_latency / (t.stages - 1) + (t.source == GATHERED) * c.gather_latency
    own = slots / t.warps * c.instruction_latency * turns / np.maximum(work.turns, 1e-3)
    return c.start + np.hypot(own + turns * work.steps * c.step_latency, turns * waits)


def _packing(pass_: Pass, t: Tiling, card: Card, c: Costs) -> Ints:
    rate = c.pack_rate * card.multiprocessors
    inputs = 2 * sum(x.nbytes for x in pass_.activations.values())
    parts = np.where(t.splits > 1, t.splits * pass_.math.wide_size / pass_.math.size, 1)
    result = pass_.problem.outputs[0].nbytes * (1 + parts)
    return t.pack_in * (c.launch + inputs / rate) + t.pack_out * (c.launch + result / rate)
