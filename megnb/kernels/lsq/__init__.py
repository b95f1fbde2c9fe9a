"""LSQ on a backend."""

from megnb.backends.arrays import Array
from megnb.kernels.lsq.planner import plan
from megnb.kernels.routine import Routine
from megnb.problems.lsq import describe_backward, describe_forward

_INPUTS = ("src", "scale", "zero_point", "grad_scale")
LSQ_FORWARD = Routine(describe_forward, plan, _INPUTS, ("dst",), takes_strides=True)
LSQ_BACKWARD = Routine(
    describe_backward, plan, ("diff", *_INPUTS), ("grad_src", "grad_s"), takes_strides=True
)


def lsq_forward(
    src: Array,
    scale: float | Array,
    zero_point: float | Array = 0.0,
    grad_scale: float | Array = 1.0,
    *,
    qmin: int,
    qmax: int,
    out: Array | None = None,
    algo: str = "auto",
) -> Array:
    return LSQ_FORWARD((src, scale, zero_point, grad_scale), (qmin, qmax), out, algo)


def lsq_backward(
    diff: Array,
    src: Array,
    scale: float | Array,
    zero_point: float | Array = 0.0,
    grad_scale: float | Array = 1.0,
    *,
    qmin: int,
    qmax: int,
    reduce: bool = False,
    out: tuple[Array, Array] | None = None,
    algo: str = "auto",
) -> tuple[Array, Array]:
    return LSQ_BACKWARD((diff, src, scale, zero_point, grad_scale), (qmin, qmax, reduce), out, algo)
