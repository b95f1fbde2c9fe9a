"""The strided copy that lets kernels for dense arrays take any layout."""

from collections.abc import Sequence

from megnb.backends.arrays import Operand
from megnb.kernels.plan import Launch, Request, ceil_div
from megnb.kernels.source import Variant, c_bits
from megnb.problems.base import Shape

THREADS = 256
MAX_BLOCKS = 2**20  # a grid-stride loop does the rest
_RANKS = (4, 64)  # compiled for few axes, and for as many as NumPy allows


def merge_axes(shape: Shape, strides: Sequence[Shape]) -> list[tuple[int, Shape]]:
    """Drop axes of size 1 and join those that every operand walks as one, innermost first.

    Each axis comes as its size and its stride in each operand. There is at least one.
    """
    axes: list[tuple[int, Shape]] = []
    for size, *steps in reversed(list(zip(shape, *strides, strict=True))):
        if size == 1:
            continue
        if axes and steps == [axes[-1][0] * step for step in axes[-1][1]]:
            axes[-1] = (axes[-1][0] * size, axes[-1][1])
        else:
            axes.append((size, tuple(steps)))
    return axes or [(1, (1,) * len(strides))]


def stride_loop_blocks(count: int) -> int:
    """Blocks of THREADS for a kernel that covers `count` items with `for_each_index`."""
    return min(ceil_div(count, THREADS), MAX_BLOCKS)


def copy(request: Request, src_name: str, src: Operand, dst_name: str, dst: Operand) -> Launch:
    axes = merge_axes(src.shape, [src.strides, dst.strides])
    room = next(rank for rank in _RANKS if rank >= len(axes))
    index = request.index_type()
    variant = Variant("common/copy.cu", "strided_copy", (c_bits(src.dtype.itemsize), index, room))
    padded = axes + [(1, (0, 0))] * (room - len(axes))
    geometry = variant.pack(
        "CopyGeometry",
        index,
        count=src.spec.size,
        rank=len(axes),
        sizes=[size for size, _ in padded],
        src_strides=[strides[0] for _, strides in padded],
        dst_strides=[strides[1] for _, strides in padded],
    )
    blocks = stride_loop_blocks(src.spec.size)
    return Launch(variant, blocks, THREADS, (src_name, dst_name, geometry))
