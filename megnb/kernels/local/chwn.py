"""The launches of chwn.cu, which transposes activations to CHWN and back."""

import math
from collections.abc import Iterable

import numpy as np

from megnb.kernels.local.layer import OPERANDS, LayerPass, planes, transposed
from megnb.planning.plan import NULL, Launch, ceil_div, round_up
from megnb.planning.sizing import SECTOR_BYTES
from megnb.planning.source import Variant, c_bits, c_type
from megnb.planning.structs import Divisor, pack, pack_index
from megnb.specs import Spec

THREADS = 256
TILE_IN, TILE_OUT = (64, 64), (32, 128)  # samples and pixels


def pitch(layer: LayerPass) -> int:
    """The batch, padded to whole sectors."""
    return round_up(layer.problem.batch, SECTOR_BYTES // layer.problem.dtype.itemsize)


def workspace(layer: LayerPass, name: str) -> Spec:
    images = layer.operands[name]
    return Spec((math.prod(images.shape[1:]), pitch(layer)), images.dtype)


def to_chwn(layer: LayerPass, names: Iterable[str]) -> Launch:
    """For one input or two."""
    variant = Variant("local/chwn.cu", "to_chwn", (c_bits(layer.problem.dtype.itemsize),))
    pointers: list[str | bytes] = []
    blocks, geometries = 0, []
    for name in names:
        count, geometry = _transpose(layer, name, *TILE_IN)
        pointers += name, f"{name}_chwn"
        geometries.append(geometry)
        blocks += count
    arguments = (*[*pointers, NULL, NULL][:4], geometries[0], geometries[-1])
    return Launch(variant, blocks, THREADS, arguments)


def from_chwn(layer: LayerPass, part: np.dtype, split_k: int = 1) -> Launch:
    """For the result, which is the sum of `split_k` parts."""
    name, dtype = OPERANDS[layer.problem.pass_][-1], layer.problem.dtype
    variant = Variant("local/chwn.cu", "from_chwn", (c_type(dtype), c_type(part)))
    overlap = 0 if _is_aligned(layer, name) else SECTOR_BYTES // dtype.itemsize
    blocks, geometry = _transpose(layer, name, *TILE_OUT, overlap)
    return Launch(variant, blocks, THREADS, (f"{name}_chwn", name, geometry, pack_index(split_k)))


def _is_aligned(layer: LayerPass, name: str) -> bool:
    images = layer.operands[name]
    sample_bytes = math.prod(images.shape[1:]) * images.dtype.itemsize
    return not images.misalignment and sample_bytes % SECTOR_BYTES == 0


def _transpose(
    layer: LayerPass, name: str, tile_samples: int, tile_pixels: int, overlap: int = 0
) -> tuple[int, bytes]:
    """The blocks for one array, and its `Transpose`."""
    pixels, _ = workspace(layer, name).shape
    sample_tiles = ceil_div(layer.batch, tile_samples)
    blocks = sample_tiles * ceil_div(pixels + overlap, tile_pixels - overlap)
    return blocks, pack(
        "int32",
        sample_tiles=Divisor(sample_tiles),
        batch=layer.batch,
        pitch=pitch(layer),
        pixels=pixels,
        blocks=blocks,
        order=transposed(*reversed(planes(layer.operands[name]))),
        aligned=_is_aligned(layer, name),
    )
