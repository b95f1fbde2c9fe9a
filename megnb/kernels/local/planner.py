"""Choose a method for one of Local's passes."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from megnb.backends.arrays import Operand
from megnb.kernels.local import direct, fused, streamed, tiled, wgmma
from megnb.kernels.local.layer import (
    FEW_SAMPLES,
    OPERANDS,
    TENSOR_ARCH,
    LayerPass,
    is_channels_last,
    reach,
)
from megnb.kernels.local.problem import LocalProblem
from megnb.kernels.local.search import Search, Tilings
from megnb.planning.plan import INT32_ROOM, Algo, Launch, Plan, Request
from megnb.planning.routine import CACHED_CALLS
from megnb.planning.sizing import THREADS, stride_loop_blocks
from megnb.planning.source import Variant, c_type
from megnb.planning.staging import Planner, plan_staged
from megnb.planning.structs import pack, pack_index

SEARCHES: dict[str, Callable[[LayerPass], Search]] = {
    "direct": direct.search,
    "fused": fused.search,
    "tiled": tiled.Tiled,
    "wgmma": wgmma.Half,
    "wgmma_chwn": wgmma.Chwn,
    "wgmma_tf32": wgmma.Tf32,
}
_SETTINGS: dict[str, Mapping[str, Sequence[int]]] = {
    "direct": direct.Stencil.settings,
    "fused": fused.Blocks.settings,
    "streamed": streamed.SETTINGS,
    "tiled": tiled.Tiled.settings,
    "wgmma": wgmma.Half.settings,
    "wgmma_chwn": wgmma.Chwn.settings,
    "wgmma_tf32": wgmma.Tf32.settings,
}

# `streamed` gives a block to each position, which needs about this many weights to be busy.
FEWEST_STREAMED_WEIGHTS = 1024
# With more weights to a position, no `direct` or `fused` tiling comes near, so none is listed.
MOST_THIN_WEIGHTS = 2**14
ANY_ALIGNMENT = ("direct", "fused", "wgmma_chwn")  # of the filter


def plan(problem: LocalProblem, request: Request) -> Plan:
    request.algo.require(["naive", *_SETTINGS], **_SETTINGS.get(request.algo.method, {}))
    *inputs, result = OPERANDS[problem.pass_]
    return plan_in_known_layouts(_plan, problem, request, inputs, [result])


def plan_in_known_layouts(
    planner: Planner, problem: Any, request: Request, inputs: Sequence[str], outputs: Sequence[str]
) -> Plan:
    """The kernels take contiguous operands and channels-last images. Others are copied."""

    def is_unknown(name: str) -> bool:
        operand = request.operands[name]
        return not (
            operand.is_contiguous or (len(operand.shape) == 4 and is_channels_last(operand))
        )

    copied = ([*filter(is_unknown, names)] for names in (inputs, outputs))
    return plan_staged(planner, problem, request, *copied)


def _plan(problem: LocalProblem, request: Request) -> Plan:
    method = request.algo.method
    if method == "naive":
        return _naive(problem, request, "one thread for each result")
    if not (problem.src.size and problem.filter.size):
        return _naive(problem, request, "there are no terms to sum")
    if not _counts_in_32_bits(problem):
        return _naive(problem, request, "the tuned kernels' 32-bit indices cannot cover this layer")
    if method.startswith("wgmma") and request.card.arch != wgmma.ARCH:
        # So that one suite runs on every card.
        method, request = "tiled", replace(request, algo=Algo("tiled"))
    layer = LayerPass.of(problem, request)
    methods = suitable(layer) if method == "auto" else [method]
    found = _tuned(layer, tuple(methods))
    if found is None and method != "auto":
        raise ValueError(f"algo {method!r} with these settings does not fit this problem and card")
    return found or _naive(problem, request, "no tuned kernel fits this problem and card")


def _counts_in_32_bits(problem: LocalProblem) -> bool:
    """The tuned kernels do so within a sample or a position's weights."""
    weights = problem.depth * problem.out_channels
    samples = [math.prod(x.shape[1:]) for x in (problem.src, problem.dst)]
    return max(weights, *samples, 2 * problem.batch, reach(problem)) <= INT32_ROOM


def suitable(layer: LayerPass) -> list[str]:
    """A layer whose geometry is not compiled in is small, and takes a kernel that many share."""
    weights = layer.problem.depth * layer.problem.out_channels
    if layer.batch <= FEW_SAMPLES:
        return (
            ["direct", "streamed"]
            if layer.fixed and weights < FEWEST_STREAMED_WEIGHTS
            else ["streamed"]
        )
    if not layer.fixed:
        return ["tiled"]
    thin = ["direct", "fused"] if layer.card.arch >= TENSOR_ARCH else ["direct"]
    return ["tiled", "wgmma", "wgmma_chwn", "wgmma_tf32", *thin * (weights <= MOST_THIN_WEIGHTS)]


def _tuned(layer: LayerPass, methods: tuple[str, ...]) -> Plan | None:
    """The tiling with the lowest estimate, or else `streamed`, which has none."""
    reads_filter = layer.problem.pass_ != "backward_filter"
    if "tiled" in methods and reads_filter and layer.filter.misalignment:
        # Its copies start at the 16-byte boundary before a row, which must be in the filter.
        aligned = replace(
            layer, filter=Operand.dense(layer.filter.spec), reserved=layer.filter.spec.nbytes
        )
        inner = _tuned(aligned, methods)
        if inner and inner.method in ANY_ALIGNMENT:
            return _tuned(layer, (inner.method,))
        return inner and plan_staged(lambda *_: inner, None, layer.request, ["filter"], [])
    # The workspace that suits a bucket's largest batch may be too much for this one.
    for batch in (layer.problem.batch, layer.fewest_samples):
        if not (choice := _quickest(layer.for_bucket(batch), methods)):
            return streamed.plan(layer) if "streamed" in methods else None
        name, tiling = choice
        found = SEARCHES[name](layer).plan(tiling)
        if found.workspace_bytes <= layer.workspace_limit:
            break
    return replace(found, reason=f"{found.reason}; the lowest estimate is for {tiling}")


@functools.lru_cache(CACHED_CALLS)
def _quickest(layer: LayerPass, methods: tuple[str, ...]) -> tuple[str, Tilings] | None:
    best = []
    for search in (SEARCHES[name](layer) for name in methods if name in SEARCHES):
        if len(tilings := search.candidates()):
            cycles = search.cycles(tilings, search.costs)
            best.append((cycles.min(), search.name, tilings.pick(int(np.argmin(cycles)))))
    return min(best)[1:] if best else None


def _naive(problem: LocalProblem, request: Request, reason: str) -> Plan:
    def plan_contiguous(problem: LocalProblem, request: Request) -> Plan:
        index, count = request.index_type(reach(problem)), problem.outputs[0].size
        variant = Variant(
            "local/naive.cu", f"{problem.pass_}_naive", (c_type(problem.dtype), index)
        )
        layer = LayerPass.of(problem, request).members() | {"batch": problem.batch}
        arguments = (*OPERANDS[problem.pass_], pack(index, **layer), pack_index(count, index))
        return Plan(
            "naive", reason, (Launch(variant, stride_loop_blocks(count), THREADS, arguments),)
        )

    *inputs, outputs = (
        [x] * (not request.operands[x].is_contiguous) for x in OPERANDS[problem.pass_]
    )
    return plan_staged(plan_contiguous, problem, request, inputs[0] + inputs[1], outputs)
