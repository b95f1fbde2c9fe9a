"""What all Images2Neibs kernels are told about the problem."""

from typing import Any

import numpy as np

from megnb.backends.arrays import Operand
from megnb.kernels.images2neibs.problem import NeibsProblem
from megnb.kernels.window.geometry import Axis, Window
from megnb.planning.plan import Request
from megnb.planning.sizing import SECTOR_BYTES
from megnb.planning.source import c_type
from megnb.planning.structs import Divisor, pack


def index_type(problem: NeibsProblem, request: Request, *largest: int) -> str:
    """Coordinates run over the padded image, which may be far larger than either operand."""
    reach = (axis.size + 2 * axis.pad + axis.stride for axis in problem.window)
    return request.index_type(*reach, *largest)


def summed_type(dtype: np.dtype) -> str:
    """Integer sums wrap, which C++ promises only for unsigned types."""
    return f"u{dtype.name}" if dtype.kind == "i" else c_type(dtype)


def planes_of(problem: NeibsProblem) -> int:
    return problem.src.shape[0] * problem.src.shape[1]


def is_channels_last(images: Operand) -> bool:
    """Whether each image is a dense H, W, C array, and the batch is not NCHW as well."""
    _, channels, _, width = images.shape
    dense = zip(images.shape[1:], images.strides[1:], (1, width * channels, channels), strict=True)
    fits = all(size == 1 or stride == step for size, stride, step in dense)
    return fits and channels > 1 and not images.is_contiguous


def tile_channels(problem: NeibsProblem) -> int:
    """The channels of channels-last images that a block takes: a whole sector of each pixel."""
    return min(problem.src.shape[1], SECTOR_BYTES // problem.src.dtype.itemsize)


def pack_windows(index: str, planes: int, window: Window) -> bytes:
    rows, cols = map(_members, window)
    return pack(index, planes=planes, rows=rows, cols=cols)


def _members(axis: Axis) -> dict[str, Any]:
    divisors = {name: Divisor(getattr(axis, name)) for name in ("taps", "positions", "stride")}
    return divisors | {"size": axis.size, "pad": axis.pad, "dilate": axis.dilate}
