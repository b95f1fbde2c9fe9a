"""Estimate how long each candidate tiling takes, in multiprocessor cycles."""

from types import SimpleNamespace

import numpy as np

from megnb.backends.card import WARP, Card
from megnb.kernels.local.tiled.passes import MapsPass, Pass
from megnb.kernels.local.tiled.tiling import Ints, Tiling, Work
from megnb.kernels.plan import ceil_div, round_up

C = SimpleNamespace(
    mma=7,
    issue=1.2,
    step=10,
    loop=20,
    turn=60,
    row=25,
    vector=8,
    gather=5,
    weight=14,
    result=12,
    result_f=3,
    result_r=8,
    bank=1.1,
    gather_bank=4,
    l2=24,
    dram=12.5,
    latency=1000,
    serial=2.5,
    start=1500,
    step_latency=60,
    scatter=3,
    launch=3500,
    pack=12,
    power=3,
    power2=3,
)


def resident_blocks(pass_: Pass, t: Tiling, work: Work, card: Card) -> Ints:
    registers = np.minimum(
        pass_.math.sum_registers(t) * 1.25 + 48, 2048 // pass_.math.most_warps(t)
    ).astype(int)
    by_registers = 512 // round_up(registers, 8) * 4 // t.warps
    by_shared = card.shared_per_multiprocessor // (work.shared_bytes + 1024)
    by_threads = card.threads_per_multiprocessor // (WARP * t.warps)
    wanted = np.minimum(ceil_div(work.blocks, card.multiprocessors), 16)
    return np.maximum(
        np.minimum(np.minimum(by_registers, by_shared), np.minimum(by_threads, wanted)), 1
    )


def cycles(pass_: Pass, t: Tiling, work: Work, card: Card) -> Ints:
    m, p = pass_.math, pass_.problem
    maps = isinstance(pass_, MapsPass)
    tiles, fragments = t.tile_m * t.tile_n, 4 * t.tile_m + 2 * t.tile_n
    mmas = tiles * (3 if m.split else 1) * m.tensor
    ragged = maps and not pass_.aligned and m.size == 2
    per_step = C.step + (
        7 * tiles + 4.5 * fragments
        if m.split
        else tiles + fragments / 4 + 6 * t.tile_n * ragged
        if m.tensor
        else (4 * tiles + fragments) * m.step
    )
    vectors = work.patch_elements / m.vector
    staging = np.where(
        t.pack_in,
        work.patch_rows * np.minimum(vectors / work.patch_rows, 8) * C.row + vectors * C.vector,
        work.patch_rows * 4 * C.row + work.patch_elements * C.gather * (4 / m.size),
    )
    staging = (staging + work.weight_vectors * C.weight) / WARP
    instructions = t.warps * (work.steps * per_step + work.loops * C.loop + C.turn) + staging
    staged = 16 * work.weight_vectors + work.patch_elements * m.size
    banks = (
        t.warps * work.steps * (fragments + 2 * t.tile_n * ragged)
        + staged / 128
        + (1 - t.pack_in) * work.patch_elements / WARP * C.gather_bank
    )
    tensor = ceil_div(t.warps, 1) / 4 * work.steps * mmas * C.mma
    writing = (
        work.results
        / WARP
        * (
            C.result * t.warps_k**0.5
            if maps
            else (C.result_f * m.size / 2 if pass_.aligned else C.result_r)
        )
    )
    sectors = (1 - t.pack_out) * maps * work.results * (1 / t.positions + m.size / 32) * C.scatter
    each = ceil_div(work.blocks, card.multiprocessors)
    resident = np.minimum(resident_blocks(pass_, t, work, card), each)
    limits = [
        work.turns * tensor,
        (work.turns * instructions + writing) * C.issue / 4,
        work.turns * banks * C.bank,
        work.turns * staged / C.l2 + sectors,
    ]
    busy = each * _blend(limits, C.power)
    warp_turn = instructions / t.warps * C.serial + work.steps * C.step_latency
    alone = (
        C.start
        + (work.turns + work.most_turns) / 2 * _blend([warp_turn, C.latency / (t.stages - 1)], 2)
        + writing / t.warps * C.serial
    )
    waiting = np.ceil(each / resident) * alone
    total = _blend([busy, waiting, p.cost.bytes / C.dram / card.multiprocessors], C.power2)
    packed_in = sum(x.nbytes for x in pass_.activations.values())
    packed_out = p.outputs[0].nbytes * (
        1 + np.where(t.splits > 1, t.splits * m.wide_size / m.size, 1)
    )
    rate = C.pack * card.multiprocessors
    return (
        total
        + t.pack_in * (C.launch + 2 * packed_in / rate)
        + t.pack_out * (C.launch + packed_out / rate)
    )


def _blend(times: list[Ints], power: float) -> Ints:
    return sum(time**power for time in times) ** (1 / power)
