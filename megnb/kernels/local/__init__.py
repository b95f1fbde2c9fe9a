"""Local and GroupLocal on a backend. Local is GroupLocal with one group."""

from megnb.backends.arrays import Array
from megnb.kernels.local.planner import plan
from megnb.kernels.routine import Routine
from megnb.problems.base import Shape
from megnb.problems.local import GROUP_LOCAL, LOCAL
from megnb.problems.window import Pair

LOCAL_FORWARD = Routine(LOCAL.describe_forward, plan, ("src", "filter"), ("dst",))
LOCAL_BACKWARD_DATA = Routine(LOCAL.describe_backward_data, plan, ("filter", "diff"), ("grad",))
LOCAL_BACKWARD_FILTER = Routine(LOCAL.describe_backward_filter, plan, ("src", "diff"), ("grad",))
GROUP_LOCAL_FORWARD = Routine(GROUP_LOCAL.describe_forward, plan, ("src", "filter"), ("dst",))
GROUP_LOCAL_BACKWARD_DATA = Routine(
    GROUP_LOCAL.describe_backward_data, plan, ("filter", "diff"), ("grad",)
)
GROUP_LOCAL_BACKWARD_FILTER = Routine(
    GROUP_LOCAL.describe_backward_filter, plan, ("src", "diff"), ("grad",)
)


def local_forward(
    src: Array,
    filter: Array,
    *,
    pad: Pair = 0,
    stride: Pair = 1,
    dilate: Pair = 1,
    mode: str = "cross_correlation",
    out: Array | None = None,
    algo: str = "auto",
) -> Array:
    return LOCAL_FORWARD((src, filter), (pad, stride, dilate, mode), out, algo)


def local_backward_data(
    filter: Array,
    diff: Array,
    src_shape: Shape,
    *,
    pad: Pair = 0,
    stride: Pair = 1,
    dilate: Pair = 1,
    mode: str = "cross_correlation",
    out: Array | None = None,
    algo: str = "auto",
) -> Array:
    return LOCAL_BACKWARD_DATA((filter, diff), (src_shape, pad, stride, dilate, mode), out, algo)


def local_backward_filter(
    src: Array,
    diff: Array,
    filter_shape: Shape,
    *,
    pad: Pair = 0,
    stride: Pair = 1,
    dilate: Pair = 1,
    mode: str = "cross_correlation",
    out: Array | None = None,
    algo: str = "auto",
) -> Array:
    return LOCAL_BACKWARD_FILTER((src, diff), (filter_shape, pad, stride, dilate, mode), out, algo)


def group_local_forward(
    src: Array,
    filter: Array,
    *,
    pad: Pair = 0,
    stride: Pair = 1,
    dilate: Pair = 1,
    mode: str = "cross_correlation",
    out: Array | None = None,
    algo: str = "auto",
) -> Array:
    return GROUP_LOCAL_FORWARD((src, filter), (pad, stride, dilate, mode), out, algo)


def group_local_backward_data(
    filter: Array,
    diff: Array,
    src_shape: Shape,
    *,
    pad: Pair = 0,
    stride: Pair = 1,
    dilate: Pair = 1,
    mode: str = "cross_correlation",
    out: Array | None = None,
    algo: str = "auto",
) -> Array:
    return GROUP_LOCAL_BACKWARD_DATA(
        (filter, diff), (src_shape, pad, stride, dilate, mode), out, algo
    )


def group_local_backward_filter(
    src: Array,
    diff: Array,
    filter_shape: Shape,
    *,
    pad: Pair = 0,
    stride: Pair = 1,
    dilate: Pair = 1,
    mode: str = "cross_correlation",
    out: Array | None = None,
    algo: str = "auto",
) -> Array:
    return GROUP_LOCAL_BACKWARD_FILTER(
        (src, diff), (filter_shape, pad, stride, dilate, mode), out, algo
    )
