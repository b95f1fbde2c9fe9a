"""Cut a large call down to a part that the reference can check.

A slicer takes a call's arguments by name. The part keeps whole sums and lies at the end of the
result, where indices are largest. Arrays are only indexed, so they may be on any device.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from megnb.problems.base import Shape

LSQ_ELEMENTS = 2**16

_ALL, _LAST = slice(None), slice(-1, None)


class Part(NamedTuple):
    """The call with `changes` to its arguments gives `result[where]`, for each result."""

    changes: dict[str, Any]
    where: tuple[slice, ...]


def _local_forward(src: Any, filter: Any, **_: Any) -> Part:
    """The last sample's last channel."""
    group, channels = _last_group(filter.shape), slice(-filter.shape[-4], None)
    changes = {"src": src[_LAST, channels], "filter": filter[*group, ..., _LAST]}
    return Part(changes, (_LAST, _LAST))


def _local_backward_data(filter: Any, diff: Any, src_shape: Shape, **_: Any) -> Part:
    """The last sample's last channel."""
    changes = {
        "filter": filter[*_last_group(filter.shape), :, :, _LAST],
        "diff": diff[_LAST, -filter.shape[-1] :],
        "src_shape": (1, 1, *src_shape[2:]),
    }
    return Part(changes, (_LAST, _LAST))


def _local_backward_filter(src: Any, diff: Any, filter_shape: Shape, **_: Any) -> Part:
    """The weights between the last channel in and the last channel out."""
    index = (*_last_group(filter_shape), _ALL, _ALL, _LAST, _ALL, _ALL, _LAST)
    shape = tuple(size if cut == _ALL else 1 for size, cut in zip(filter_shape, index, strict=True))
    return Part({"src": src[:, _LAST], "diff": diff[:, _LAST], "filter_shape": shape}, index)


def _last_group(filter_shape: Shape) -> tuple[slice, ...]:
    return (_LAST,) * (len(filter_shape) - 6)


def _images2neibs_forward(src: Any, **_: Any) -> Part:
    return Part({"src": src[_LAST, _LAST]}, (_LAST, _LAST))


def _images2neibs_backward(diff: Any, src_shape: Shape, **_: Any) -> Part:
    return Part({"diff": diff[_LAST, _LAST], "src_shape": (1, 1, *src_shape[2:])}, (_LAST, _LAST))


def _flip(src: Any, **_: Any) -> Part:
    return Part({"src": src[_LAST]}, (_LAST,))


def _lsq(src: Any, reduce: bool = False, **others: Any) -> Part | None:
    """The end of the leading axes. A sum over the whole array has no part."""
    if reduce:
        return None
    index = tuple(
        slice(-max(1, LSQ_ELEMENTS // math.prod(src.shape[axis + 1 :])), None)
        for axis in range(src.ndim)
    )
    arrays = {name: x for name, x in {"src": src, **others}.items() if getattr(x, "ndim", 0)}
    return Part({name: x[index[-x.ndim :]] for name, x in arrays.items()}, index)


Slicer = Callable[..., Part | None]

SLICERS: dict[str, Slicer] = {
    "local_forward": _local_forward,
    "local_backward_data": _local_backward_data,
    "local_backward_filter": _local_backward_filter,
    "group_local_forward": _local_forward,
    "group_local_backward_data": _local_backward_data,
    "group_local_backward_filter": _local_backward_filter,
    "images2neibs_forward": _images2neibs_forward,
    "images2neibs_backward": _images2neibs_backward,
    "flip": _flip,
    "lsq_forward": _lsq,
    "lsq_backward": _lsq,
}
