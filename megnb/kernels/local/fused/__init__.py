"""Local on tensor cores with its transposes in shared memory, for layers with few channels.

Such a layer is mostly activations, so `tiled` would spend its time on copying them to CHWN.

patch.py            the patches of the images that a block stages
blocks.py           what the three passes' tilings share
forward.py          candidates, their work, and the launch
backward_data.py    the same for each gradient
backward_filter.py
estimate.py         how long that work takes
"""

from megnb.kernels.local.fused.backward_data import BackwardData
from megnb.kernels.local.fused.backward_filter import BackwardFilter
from megnb.kernels.local.fused.blocks import Blocks
from megnb.kernels.local.fused.forward import Forward
from megnb.kernels.local.layer import LayerPass

_PASSES: dict[str, type[Blocks]] = {
    "forward": Forward,
    "backward_data": BackwardData,
    "backward_filter": BackwardFilter,
}


def search(layer: LayerPass) -> Blocks:
    return _PASSES[layer.problem.pass_](layer)
