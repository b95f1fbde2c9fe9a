"""Each pass's shared-memory layout, grid and geometry, as functions of a tiling.

The arithmetic works on one tiling or on arrays of candidates alike.
"""

from megnb.kernels.local.tiled.passes.backward_data import BackwardData
from megnb.kernels.local.tiled.passes.backward_filter import BackwardFilter
from megnb.kernels.local.tiled.passes.base import Pass
from megnb.kernels.local.tiled.passes.forward import Forward

PASSES: dict[str, type[Pass]] = {
    "forward": Forward,
    "backward_data": BackwardData,
    "backward_filter": BackwardFilter,
}
