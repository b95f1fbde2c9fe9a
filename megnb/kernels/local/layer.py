"""What all of Local's planners share: the operands' names and the geometry in layer.cuh."""

import math
import struct

from megnb.kernels.plan import Request
from megnb.kernels.source import Variant
from megnb.problems.local import LocalProblem
from megnb.problems.window import Axis

OPERANDS = {
    "forward": ("src", "filter", "dst"),
    "backward_data": ("filter", "diff", "grad"),
    "backward_filter": ("src", "diff", "grad"),
}


def index_type(problem: LocalProblem, request: Request, *largest: int) -> str:
    reach = math.prod(
        axis.size + 2 * axis.pad + axis.stride + axis.dilate for axis in problem.window
    )
    return request.index_type(reach, *largest)


def pack_index(value: int, index: str) -> bytes:
    return struct.pack("i" if index == "int32" else "q", value)


def pack_layer(problem: LocalProblem, variant: Variant, index: str) -> bytes:
    return variant.pack(
        "Layer",
        index,
        batch=problem.batch,
        depth=problem.depth,
        image_size=math.prod(problem.window.image),
        map_size=math.prod(problem.window.positions),
        groups=problem.groups,
        in_channels=problem.in_channels,
        out_channels=problem.out_channels,
        rows=_axis(problem.window.rows, problem.mirrored),
        cols=_axis(problem.window.cols, problem.mirrored),
    )


def _axis(axis: Axis, mirrored: bool) -> dict[str, int]:
    return {
        "pixels": axis.size,
        "positions": axis.positions,
        "taps": axis.taps,
        "stride": axis.stride,
        "origin": (axis.span - 1 if mirrored else 0) - axis.pad,
        "step": -axis.dilate if mirrored else axis.dilate,
    }
