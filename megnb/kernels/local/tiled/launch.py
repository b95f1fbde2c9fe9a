"""Turn the chosen tiling into launches: the GEMM, and the transposes around it."""

import numpy as np

from megnb.backends.card import WARP
from megnb.kernels.local import chwn
from megnb.kernels.local.layer import OPERANDS
from megnb.kernels.local.tiled.estimate import resident_blocks
from megnb.kernels.local.tiled.layout import lay_out
from megnb.kernels.local.tiled.tiling import Gemm, Tiling
from megnb.planning.plan import Launch, Plan
from megnb.planning.source import Variant, c_type
from megnb.planning.structs import pack, pack_index
from megnb.specs import Spec


def launches(gemm: Gemm, t: Tiling) -> Plan:
    layer, problem, layout = gemm.layer, gemm.problem, lay_out(gemm, t)
    *inputs, result = OPERANDS[problem.pass_]
    before, after, workspace = [], [], {}
    if t.chwn_in:
        workspace = {f"{name}_chwn": chwn.workspace(layer, name) for name in gemm.activations}
        before.append(chwn.to_chwn(layer, gemm.activations))
    if t.chwn_out:
        part = problem.dtype if t.split_k == 1 else np.dtype(f"f{gemm.math.accumulator_size}")
        workspace[f"{result}_chwn"] = Spec((t.split_k, *chwn.workspace(layer, result).shape), part)
        after.append(chwn.from_chwn(layer, part, t.split_k))

    constants = c_type(problem.dtype), t.tile_m, t.tile_n, gemm.math.tensor, gemm.aligned
    variant = Variant(f"local/tiled/{problem.pass_}.cu", f"{problem.pass_}_tiled", constants)
    geometry = pack("int32", layer=gemm.layer.members(), **layout.members())
    threads = WARP * t.warps
    if gemm.fixed:
        resident = resident_blocks(gemm, t, layout, gemm.layer.card)
        variant = variant.fixing(geometry, threads, int(resident))
    names = [f"{x}_chwn" if f"{x}_chwn" in workspace else x for x in (*inputs, result)]
    arguments: tuple[str | bytes, ...] = (*names, geometry, pack_index(gemm.layer.batch))
    main = Launch(variant, int(layout.blocks), threads, arguments, int(layout.shared_bytes))
    return Plan("tiled", _reason(gemm, t), (*before, main, *after), workspace)


def _reason(gemm: Gemm, t: Tiling) -> str:
    tile = f"{t.warp_m * t.warps_m}×{t.warp_n * t.warps_n}"
    return (
        f"each weight serves {gemm.layer.batch} samples, so a block computes a {tile} tile at "
        f"{t.positions} position{'s' * (t.positions > 1)} by {gemm.math}"
    )
