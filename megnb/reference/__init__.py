"""NumPy definitions of the eleven operators. Sums are taken in float64 and rounded once."""

from megnb.reference._flip import flip
from megnb.reference._images2neibs import images2neibs_backward, images2neibs_forward
from megnb.reference._local import (
    group_local_backward_data,
    group_local_backward_filter,
    group_local_forward,
    local_backward_data,
    local_backward_filter,
    local_forward,
)
from megnb.reference._lsq import lsq_backward, lsq_forward

__all__ = [
    "flip",
    "group_local_backward_data",
    "group_local_backward_filter",
    "group_local_forward",
    "images2neibs_backward",
    "images2neibs_forward",
    "local_backward_data",
    "local_backward_filter",
    "local_forward",
    "lsq_backward",
    "lsq_forward",
]
