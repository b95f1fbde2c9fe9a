"""Estimate how long a fused kernel's work takes, in multiprocessor cycles.

A launch is bound by instruction issue, by L1, by the link to L2, by DRAM, or by how long its blocks
take when nothing hides their waits.
"""

from typing import NamedTuple

import numpy as np

from megnb.backends.card import Card
from megnb.kernels.local import search
from megnb.kernels.local.fused.patch import Patch
from megnb.kernels.local.search import SCHEDULERS, Ints
from megnb.planning.plan import ceil_div, round_up


class Work(NamedTuple):
    """What a launch does. Counts are of warps' instructions in a block, unless they say more."""

    blocks: Ints
    warps: Ints
    registers: Ints
    shared_bytes: Ints
    patches: list[Patch]
    rounds: Ints  # in each of which the patches are staged
    stage_waits: Ints  # of one warp, as are the next two
    weight_waits: Ints
    tasks: Ints  # the most that it has, over the mean
    fragments: Ints  # of A
    mmas: Ints
    weight_loads: Ints
    weight_lines: Ints
    positions: Ints
    results: Ints  # that are stored to shared memory
    stores: Ints
    runs: Ints
    split_sectors: Ints
    weight_bytes: Ints  # that a block reads
    read_bytes: Ints  # of the launch, as is the next
    written_bytes: Ints


class Costs(NamedTuple):
    # Issue slots of one warp
    load: float
    fragment: float
    mma: float
    split_fragment: float  # for 3xTF32, as is the next
    split_mma: float
    weight: float
    position: float
    result: float
    store: float
    run: float
    warp: float
    # Cycles of a multiprocessor's L1
    line: float
    weight_line: float
    wavefront: float
    result_wavefront: float
    # Cycles of one block alone
    instruction_latency: float
    stage_latency: float
    prefetch_latency: float
    weight_latency: float
    start: float
    launch: float
    # Bytes in a cycle, for each multiprocessor
    l2_rate: float
    read_rate: float
    write_rate: float
    split_sector: float  # the bytes that could be written in its time
    # Shares of the whole
    barrier: float  # lost by a block that has no other to run while it waits
    tail: float  # of the room that a last wave of blocks leaves empty
    crowding: float  # lost if shared memory leaves nothing to L1
    # An exponent
    sharpness: float


def resident_blocks(work: Work, card: Card) -> Ints:
    room = search.resident_blocks(card, work.warps, work.registers, work.shared_bytes)
    return np.minimum(room, ceil_div(work.blocks, card.multiprocessors))


def cycles(work: Work, card: Card, c: Costs) -> Ints:
    each = ceil_div(work.blocks, card.multiprocessors)
    resident = resident_blocks(work, card)
    loads, lines, wavefronts, patch_bytes = (
        work.rounds * sum(getattr(patch, count) for patch in work.patches)
        for count in ("loads", "lines", "wavefronts", "read_bytes")
    )
    is_split, prefetches = work.patches[0].images.dtype.itemsize == 4, len(work.patches) > 1
    products = (
        (c.split_fragment if is_split else c.fragment) * work.fragments
        + (c.split_mma if is_split else c.mma) * work.mmas
        + c.weight * work.weight_loads
        + c.position * work.positions
        + c.result * work.results
    )
    moves = c.load * loads + c.store * work.stores + c.run * work.runs + c.warp * work.warps
    l1 = (
        c.line * lines
        + c.weight_line * work.weight_lines
        + c.wavefront * (wavefronts + 4 * work.fragments)
        + c.result_wavefront * (work.results + 2 * work.stores)
    )
    alone = (
        c.start
        + c.instruction_latency * (products * work.tasks + moves) / work.warps
        + (c.prefetch_latency if prefetches else c.stage_latency) * work.stage_waits
        + c.weight_latency * work.weight_waits
    )
    written = work.written_bytes + c.split_sector * work.split_sectors * work.blocks
    total = search.smooth_maximum(
        c.sharpness,
        each * (products + moves) / SCHEDULERS,
        each * l1,
        each * (patch_bytes + work.weight_bytes + work.written_bytes / work.blocks) / c.l2_rate,
        (work.read_bytes / c.read_rate + written / c.write_rate) / card.multiprocessors,
        (each / resident + ceil_div(each, resident)) / 2 * alone,
    )
    taken = resident * work.shared_bytes / card.shared_per_multiprocessor
    idle_slots = round_up(each, resident) / each - 1
    return c.launch + total * (
        1 + c.barrier / resident + c.tail * idle_slots + c.crowding * taken**2
    )
