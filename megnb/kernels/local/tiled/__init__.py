"""Local as an implicit GEMM on tiles in shared memory, for batches that reuse each weight."""

import math
from dataclasses import fields

import numpy as np

from megnb.backends.card import WARP
from megnb.kernels.local.layer import OPERANDS, has_aligned_rows, is_worth_fixing, layer_members
from megnb.kernels.local.tiled import estimate, search
from megnb.kernels.local.tiled.passes import PASSES
from megnb.kernels.local.tiled.passes.base import Pass
from megnb.kernels.local.tiled.tiling import Arithmetic, Tiling
from megnb.kernels.plan import NULL, Launch, Plan, Request, ceil_div
from megnb.kernels.source import Variant, c_bits, c_type, pack_index
from megnb.problems.base import FLOAT32, FLOAT64, Spec
from megnb.problems.local import LocalProblem

SETTINGS = {field.name: range(1, 33) for field in fields(Tiling)}
SETTINGS |= {"stages": range(2, 5), "source": range(3)}
SETTINGS |= dict.fromkeys(("pack_out", "tensor", "fixed"), range(2))

TENSOR_ARCH = 80
# A split-TF32 product errs by a few roundings, which only a sum of several terms has to spare.
FEWEST_SPLIT_TERMS = 8
# Up to here, one FMA for each real column is cheaper than splitting and three mma for eight.
NARROW_CHANNELS = 5
_PACK_TILE, _PACK_THREADS = 64, 256


def plan(problem: LocalProblem, request: Request, room: int) -> Plan | None:
    """Return None if no tiling fits the card. A filter that is read must be aligned."""
    pass_ = pass_of(problem, request)
    t = search.best(pass_, request.card, request.algo.settings, room)
    return None if t is None else launches(pass_, t, request)


def pass_of(problem: LocalProblem, request: Request) -> Pass:
    size = problem.dtype.itemsize
    tensor = request.card.arch >= TENSOR_ARCH and problem.dtype != FLOAT64
    tensor &= problem.dtype != FLOAT32 or _fewest_terms(problem) >= FEWEST_SPLIT_TERMS
    tensor &= request.algo.settings.get("tensor") != 0
    fixed = is_worth_fixing(problem, request)
    narrow = fixed and problem.dtype == FLOAT32 and problem.pass_ == "backward_data"
    narrow &= problem.in_channels <= NARROW_CHANNELS
    arithmetic = Arithmetic(size, tensor and not narrow, narrow)
    return PASSES[problem.pass_](problem, arithmetic, has_aligned_rows(problem, request), fixed)


def launches(pass_: Pass, t: Tiling, request: Request) -> Plan:
    problem, work = pass_.problem, pass_.work(t)
    *inputs, result = OPERANDS[problem.pass_]
    before, after, workspace = [], [], {}
    if t.pack_in:
        workspace = {f"packed_{name}": pass_.packed(x) for name, x in pass_.activations.items()}
        before.append(_pack(pass_, request))
    if t.pack_out:
        part = problem.dtype if t.splits == 1 else np.dtype(f"f{pass_.math.wide_size}")
        workspace[f"packed_{result}"] = Spec(
            (t.splits, *pass_.packed(*problem.outputs).shape), part
        )
        after.append(_unpack(pass_, request, result, part, t.splits))

    constants = c_type(problem.dtype), t.tile_m, t.tile_n, pass_.math.tensor, pass_.aligned
    variant = Variant(f"local/tiled/{problem.pass_}.cu", f"{problem.pass_}_tiled", constants)
    names = [f"packed_{x}" if f"packed_{x}" in workspace else x for x in (*inputs, result)]
    members = {"layer": layer_members(problem), **pass_.members(t)}
    if pass_.fixed:
        resident = estimate.resident_blocks(pass_, t, work, request.card)
        variant = variant.fixing(pass_.struct, members, WARP * t.warps, int(resident))
    arguments: tuple[str | bytes, ...] = (*names, variant.pack(pass_.struct, "int32", **members))
    shape = int(work.blocks), WARP * t.warps
    product = Launch(variant, *shape, arguments, int(work.shared_bytes))
    return Plan("tiled", _reason(pass_, t), (*before, product, *after), workspace)


def _fewest_terms(problem: LocalProblem) -> int:
    """A lower bound on the terms of any result that has some."""
    if problem.pass_ == "forward":
        inside = (
            min(x.taps - ceil_div(x.pad, x.dilate), x.size // x.dilate) for x in problem.window
        )
        return problem.in_channels * math.prod(max(taps, 1) for taps in inside)
    return problem.out_channels if problem.pass_ == "backward_data" else problem.batch


def _packing(pass_: Pass, variant: Variant, images: Spec, misalignment: int) -> tuple[int, bytes]:
    pixels, pitch = pass_.packed(images).shape
    sample_tiles = ceil_div(pitch, _PACK_TILE)
    blocks = sample_tiles * ceil_div(pixels, _PACK_TILE)
    return blocks, variant.pack(
        "Packing",
        "int32",
        sample_tiles=sample_tiles,
        batch=pass_.problem.batch,
        pitch=pitch,
        pixels=pixels,
        blocks=blocks,
        aligned=(pixels * images.dtype.itemsize | misalignment) % 16 == 0,
    )


def _pack(pass_: Pass, request: Request) -> Launch:
    variant = Variant("local/tiled/pack.cu", "pack", (c_bits(pass_.math.size),))
    pointers: list[str | bytes] = []
    blocks, geometry = 0, []
    for name, images in pass_.activations.items():
        count, packing = _packing(pass_, variant, images, request.operands[name].misalignment)
        pointers += name, f"packed_{name}"
        geometry.append(packing)
        blocks += count
    arguments = (*[*pointers, NULL, NULL][:4], geometry[0], geometry[-1])
    return Launch(variant, blocks, _PACK_THREADS, arguments)


def _unpack(pass_: Pass, request: Request, name: str, part: np.dtype, splits: int) -> Launch:
    variant = Variant("local/tiled/pack.cu", "unpack", (c_type(pass_.problem.dtype), c_type(part)))
    blocks, packing = _packing(
        pass_, variant, pass_.problem.outputs[0], request.operands[name].misalignment
    )
    arguments = f"packed_{name}", name, packing, pack_index(splits)
    return Launch(variant, blocks, _PACK_THREADS, arguments)


def _reason(pass_: Pass, t: Tiling) -> str:
    settings = ",".join(f"{field.name}={getattr(t, field.name)}" for field in fields(t))
    tile = f"{t.rows * t.warps_m}×{t.columns * t.warps_n}"
    return (
        f"each weight serves {pass_.problem.batch} samples, so a block computes a {tile} tile at "
        f"{t.positions} position{'s' * (t.positions > 1)} by {pass_.math}; "
        f"the lowest estimate is for {settings}"
    )
