"""Images2Neibs on a backend."""

from megnb.backends.arrays import Array
from megnb.kernels.images2neibs.planner import plan
from megnb.kernels.routine import Routine
from megnb.problems.base import Shape
from megnb.problems.images2neibs import describe_backward, describe_forward
from megnb.problems.window import Pair

IMAGES2NEIBS_FORWARD = Routine(describe_forward, plan, ("src",), ("dst",))
IMAGES2NEIBS_BACKWARD = Routine(describe_backward, plan, ("diff",), ("grad",))


def images2neibs_forward(
    src: Array,
    *,
    window: Pair = 3,
    pad: Pair = 0,
    stride: Pair = 1,
    dilate: Pair = 1,
    out: Array | None = None,
    algo: str = "auto",
) -> Array:
    return IMAGES2NEIBS_FORWARD((src,), (window, pad, stride, dilate), out, algo)


def images2neibs_backward(
    diff: Array,
    src_shape: Shape,
    *,
    pad: Pair = 0,
    stride: Pair = 1,
    dilate: Pair = 1,
    out: Array | None = None,
    algo: str = "auto",
) -> Array:
    return IMAGES2NEIBS_BACKWARD((diff,), (src_shape, pad, stride, dilate), out, algo)
