"""Estimate how long a direct kernel's work takes, in multiprocessor cycles.

A launch is bound by instruction issue, by L1, by the link to L2, by DRAM, or by how long its blocks
take when nothing hides their waits.
"""

from typing import NamedTuple

import numpy as np

from megnb.backends.card import WARP, Card
from megnb.kernels.local import search
from megnb.kernels.local.search import MOST_REGISTERS, REGISTERS_PER_LANE, SCHEDULERS, Ints
from megnb.planning.plan import ceil_div, round_up

BOOKKEEPING_REGISTERS = 16
SPARE_CACHE = 1 / 8  # L1 beyond what shared memory can take


class Work(NamedTuple):
    """What a launch does. Counts are for one thread's whole life, and bytes for the launch."""

    blocks: Ints
    threads: Ints
    shared_bytes: Ints
    tile_registers: Ints  # sums and weights
    load_registers: Ints  # wanted for loads in flight
    rounds: Ints  # of the outer loop
    fmas: Ints
    loads: Ints  # of activations
    fresh_loads: Ints  # those of them that no other thread has made before
    hoistable_loads: Ints  # in one pass of the innermost loop
    other_instructions: Ints
    copies: Ints  # of weights between global and shared memory, each with its index arithmetic
    barriers: Ints
    weight_waits: Ints
    load_wavefronts: Ints
    shared_wavefronts: Ints
    store_wavefronts: Ints
    scattered_lines: Ints  # that loads of a thread's own weights from global memory touch
    l2_bytes: Ints
    read_bytes: Ints  # from DRAM
    written_bytes: Ints
    window_bytes: Ints  # that a thread reads between one column and the next, for L1 to keep
    missed_bytes: Ints  # that the launch reads from L2 again if L1 cannot
    halo_bytes: Ints  # that it reads from DRAM again if its blocks drift apart
    split_by_blocks: Ints  # sectors that the launch writes in two parts
    split_by_warps: Ints = 0
    split_by_thread: Ints = 0
    staged_lines: Ints = 0  # that copies of weights touch
    extra_launches: Ints = 0


class Costs(NamedTuple):
    # Issue slots of one warp
    fma: float
    load: float
    other: float
    copy: float
    round: float
    thread: float
    # Cycles of a multiprocessor's L1
    request: float
    load_wavefront: float
    shared_wavefront: float
    store_wavefront: float
    scattered_line: float
    staged_line: float
    # Cycles of one block alone
    instruction_latency: float
    hit_latency: float
    miss_latency: float
    weight_latency: float
    barrier_latency: float
    start: float
    launch: float
    extra_launch: float
    # Bytes in a cycle, for each multiprocessor
    l2_rate: float
    read_rate: float
    write_rate: float
    # Bytes that could be written in the time of a split sector
    split_by_thread: float
    split_by_warps: float
    split_by_blocks: float
    # Where half of the reuse is lost
    full_cache: float  # the share of L1 that windows fill
    drift: float  # rounds
    # Shares of the whole
    ramp: float  # of a block's time, while the first blocks start and the last ones end
    tail: float  # of the room that a last wave of blocks leaves empty
    crowding: float  # lost if shared memory leaves nothing to L1
    # An exponent
    sharpness: float


def resident_blocks(work: Work, card: Card) -> Ints:
    registers = work.tile_registers + work.load_registers + BOOKKEEPING_REGISTERS
    return search.resident_blocks(card, work.threads // WARP, registers, work.shared_bytes)


def cycles(work: Work, card: Card, c: Costs) -> Ints:
    warps, each = work.threads // WARP, ceil_div(work.blocks, card.multiprocessors)
    room = resident_blocks(work, card)
    resident = np.minimum(room, each)
    slots = (
        c.fma * work.fmas
        + c.load * work.loads
        + c.other * work.other_instructions
        + c.copy * work.copies
        + c.round * work.rounds
        + c.thread
    )
    l1 = (
        c.request * work.loads
        + c.load_wavefront * work.load_wavefronts
        + c.shared_wavefront * work.shared_wavefronts
        + c.store_wavefront * work.store_wavefronts
        + c.scattered_line * work.scattered_lines
        + c.staged_line * work.staged_lines
    )
    # A thread waits once for as many loads as it has spare registers for.
    granted = np.minimum(REGISTERS_PER_LANE // ceil_div(room * warps, SCHEDULERS), MOST_REGISTERS)
    spare = np.maximum(granted - work.tile_registers - BOOKKEEPING_REGISTERS, 1)
    waits = work.loads / np.minimum(spare, work.hoistable_loads)
    alone = (
        c.start
        + c.instruction_latency * slots
        + (c.hit_latency + c.miss_latency * np.sqrt(work.fresh_loads / work.loads)) * waits
        + c.weight_latency * work.weight_waits
        + c.barrier_latency * work.barriers
    )
    taken = resident * work.shared_bytes / card.shared_per_multiprocessor
    cache = (1 + SPARE_CACHE - taken) * card.shared_per_multiprocessor
    filled = resident * work.threads * work.window_bytes / cache
    l2_bytes = work.l2_bytes + work.missed_bytes * filled**2 / (filled**2 + c.full_cache**2)
    drifted = work.rounds / (work.rounds + c.drift)
    splits = c.split_by_thread * work.split_by_thread + c.split_by_warps * work.split_by_warps
    splits = splits + c.split_by_blocks * work.split_by_blocks * (1 + drifted)
    dram = (work.read_bytes + drifted * work.halo_bytes) / c.read_rate
    dram = dram + (work.written_bytes + splits) / c.write_rate
    total = c.ramp * alone + search.smooth_maximum(
        c.sharpness,
        each * slots * round_up(resident * warps, SCHEDULERS) / (resident * SCHEDULERS),
        each * warps * l1,
        l2_bytes / work.blocks * each / c.l2_rate,
        dram / card.multiprocessors,
        (each / resident + ceil_div(each, resident)) / 2 * alone,
    )
    losses = c.tail * (round_up(each, resident) / each - 1) + c.crowding * taken**2
    return c.launch + c.extra_launch * work.extra_launches + total * (1 + losses)
