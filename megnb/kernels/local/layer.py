"""One pass of a layer as every method sees it: its operands' layouts, and layer.cuh's geometry."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from megnb.backends.arrays import VECTOR_BYTES, Operand
from megnb.backends.card import Card
from megnb.kernels.local.problem import LocalProblem
from megnb.kernels.window.geometry import Axis
from megnb.planning.plan import Algo, Request, ceil_div, round_up
from megnb.planning.structs import Divisor
from megnb.specs import Spec

# Compiling a geometry in takes about half a second and saves much index arithmetic. Tests run
# thousands of shapes below this size, where the launch itself is most of the time anyway.
FIXED_GEOMETRY_BYTES = 2**20
# With no more samples, a thread takes them all at once.
FEW_SAMPLES = 4
TENSOR_ARCH = 80  # the first with the mma instructions that we use
# A 3xTF32 product errs by a few roundings, which only a sum of several products has to spare.
SHORTEST_TF32X3_K = 8

OPERANDS = {
    "forward": ("src", "filter", "dst"),
    "backward_data": ("filter", "diff", "grad"),
    "backward_filter": ("src", "diff", "grad"),
}
# Which of those is shaped like src, like the filter and like dst.
_ROLES = {
    "forward": ("src", "filter", "dst"),
    "backward_data": ("grad", "filter", "diff"),
    "backward_filter": ("src", "grad", "diff"),
}


@dataclass(frozen=True)
class LayerPass:
    """The filter is contiguous, and each of src and dst is contiguous or channels-last.

    Where the geometry is compiled in (`fixed`), `problem` has the largest batch of a bucket. All
    the batch sizes of a bucket thus get the same kernels, which are told `batch` when they run.
    """

    problem: LocalProblem
    batch: int
    fixed: bool
    src: Operand
    filter: Operand
    dst: Operand
    card: Card
    algo: Algo
    reserved: int = 0  # bytes of workspace that are taken already

    @classmethod
    def of(cls, problem: LocalProblem, request: Request) -> "LayerPass":
        fixed = bool(request.algo.settings.get("fixed", problem.cost.bytes >= FIXED_GEOMETRY_BYTES))
        planned = replace(problem, batch=bucket(problem.batch)[-1]) if fixed else problem
        src, filter, dst = (request.operands[name] for name in _ROLES[problem.pass_])
        return cls(planned, problem.batch, fixed, src, filter, dst, request.card, request.algo)

    def for_bucket(self, batch: int) -> "LayerPass":
        """The same pass on `batch` samples, which is equal for all passes of one bucket."""
        src, dst = (replace(x, shape=(batch, *x.shape[1:])) for x in (self.src, self.dst))
        return replace(self, batch=batch, src=src, dst=dst)

    @property
    def fewest_samples(self) -> int:
        """That the same kernels may be given."""
        return bucket(self.batch)[0] if self.fixed else self.batch

    @property
    def workspace_limit(self) -> int:
        """The inputs and the result together."""
        return replace(self.problem, batch=self.batch).cost.bytes - self.reserved

    @property
    def request(self) -> Request:
        return Request(self.operands, self.card, self.algo)

    @property
    def forced(self) -> Mapping[str, int]:
        return self.algo.settings

    @property
    def operands(self) -> dict[str, Operand]:
        return dict(zip(_ROLES[self.problem.pass_], (self.src, self.filter, self.dst), strict=True))

    @property
    def has_aligned_rows(self) -> bool:
        """Whether each row of OC weights is made of whole, aligned vectors."""
        row_bytes = self.problem.out_channels * self.problem.dtype.itemsize
        return not self.filter.misalignment and row_bytes % VECTOR_BYTES == 0

    @property
    def suits_tensor_cores(self) -> bool:
        """Whether they are accurate enough, in every result that has any products."""
        p = self.problem
        taps = (min(x.taps - ceil_div(x.pad, x.dilate), x.size // x.dilate) for x in p.window)
        fewest_products = {
            "forward": p.in_channels * math.prod(max(x, 1) for x in taps),
            "backward_data": p.out_channels,
            "backward_filter": self.fewest_samples,
        }[p.pass_]
        size = p.dtype.itemsize
        return size == 2 or (size == 4 and fewest_products >= SHORTEST_TF32X3_K)

    def is_transposed(self, name: str) -> bool:
        """Whether an activation is channels-last, and that differs from contiguous."""
        return not self.operands[name].is_contiguous

    def members(self) -> dict[str, Any]:
        """layer.cuh's `Layer`."""
        p = self.problem
        return {
            "batch": p.batch,
            "depth": p.depth,
            "image_size": math.prod(p.window.image),
            "map_size": math.prod(p.window.positions),
            "groups": Divisor(p.groups),
            "in_channels": Divisor(p.in_channels),
            "out_channels": Divisor(p.out_channels),
            "rows": _axis(p.window.rows, p.mirrored),
            "cols": _axis(p.window.cols, p.mirrored),
            "src_order": transposed(*planes(self.src)),
            "dst_order": transposed(*planes(self.dst)),
        }


def bucket(batch: int) -> range:
    """The batch sizes that share their kernels: 5 to 8, then up to 16, 32, 48, 64, 96, 128, ...

    Samples are tiled by 16 or more, so the small steps cost little. The steps grow with the batch,
    and shrink against it: above 128 there are four to each doubling.
    """
    if batch <= FEW_SAMPLES:
        return range(batch, batch + 1)
    below = 1 << (batch - 1).bit_length() - 1
    step = below if below < 32 else below // 2 if below < 128 else below // 4
    return range(round_up(batch, step) - step + 1, round_up(batch, step) + 1)


def reach(problem: LocalProblem) -> int:
    """A bound on the pixel indices that kernels compute, in the padding and past it too."""
    return math.prod(x.size + 2 * x.pad + x.stride + x.dilate for x in problem.window)


def channels_last(images: Spec) -> Operand:
    _, channels, height, width = images.shape
    return Operand(*images, (height * width * channels, 1, width * channels, channels))


def is_channels_last(images: Operand) -> bool:
    """Images with one channel or one pixel are contiguous too."""
    axes = zip(images.shape, images.strides, channels_last(images.spec).strides, strict=True)
    return all(size == 1 or got == wanted for size, got, wanted in axes)


def planes(images: Operand) -> tuple[int, int]:
    """The channels and pixels of a sample that is channels-last, and otherwise 1 and 1."""
    return (1, 1) if images.is_contiguous else (images.shape[1], math.prod(images.shape[2:]))


def transposed(rows: int, columns: int) -> dict[str, Any]:
    """divisor.cuh's `Transposed`."""
    return {"rows": rows, "columns": Divisor(columns)}


def _axis(axis: Axis, mirrored: bool) -> dict[str, Any]:
    return {
        "pixels": Divisor(axis.size),
        "positions": Divisor(axis.positions),
        "taps": Divisor(axis.taps),
        "stride": Divisor(axis.stride),
        "origin": (axis.span - 1 if mirrored else 0) - axis.pad,
        "step": -axis.dilate if mirrored else axis.dilate,
        "reader_taps": Divisor(axis.tap_spacing),
        "reader_spacing": Divisor(axis.position_spacing),
        "reader_step": -axis.position_spacing if mirrored else axis.position_spacing,
    }
