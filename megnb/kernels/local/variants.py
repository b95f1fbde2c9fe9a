"""Cases that reach every Local kernel, and every tile with a geometry compiled in."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from megnb.kernels.local.cases import Layer, case, in_channels_last
from megnb.kernels.local.tiled.tiling import FMA_TILES, HALF_TILES, SKINNY_TILES, TF32X3_TILES
from megnb.kernels.window.cases import Sliding
from megnb.operators.case import Case
from megnb.operators.generators import NonFinite
from megnb.specs import FLOATS

_SLIDING = Sliding((4, 9), (2, 3), pad=(1, 2), stride=(1, 2), dilate=(2, 1))
_ALIGNED, _UNALIGNED = 24, 21  # output channels
_MIRRORED = (_UNALIGNED, 72)  # those of the cases in convolution mode

# Between them: each way of staging, of splitting K and of writing the result.
_TILINGS = (
    "source=1,chwn_out=1,positions=3,warps_m=1,warps_n=1,warps_k=1,split_k=1,k_steps=1,stages=3",
    "source=2,chwn_out=0,positions=2,warps_m=1,warps_n=2,warps_k=2,split_k=1,k_steps=2,stages=2",
    "source=1,chwn_out=1,positions=1,warps_m=2,warps_n=1,warps_k=1,split_k=2,k_steps=1,stages=4",
)
_ASYNC = "source=0,chwn_out=0,positions=3,warps_k=1,split_k=1"


# Between them: each source of the weights, and each way in which threads and blocks share a result.
_DIRECT = "cells=2,samples=2,channels=2,sites=32,channel_threads=2,sample_threads=2,in_flight=72"
_GATHERS = (
    f"{_DIRECT},step=1,holds=0,source=0,split_k=1,batch_parts=2",
    f"{_DIRECT},step=2,holds=0,source=1,split_k=1,chunks=1,batch_parts=1",
    f"{_DIRECT},step=1,holds=0,source=1,split_k=2,chunks=2,batch_parts=1",
    "cells=1,samples=4,channels=1,step=1,holds=1,source=0,sites=64,in_flight=72",
)
_RUN = "cells=1,samples=1,channels=4,holds=0,source=2,sites=64,in_flight=72"
_FILTERS = (
    f"{_DIRECT},ins=2,tap_rows=2,term_threads=1,batch_parts=1",
    "cells=1,samples=4,channels=1,ins=1,tap_rows=1,term_threads=4,sites=8,batch_parts=4,in_flight=72",
    "cells=1,samples=1,channels=4,ins=4,tap_rows=2,sample_threads=1,sites=64,in_flight=72",
)
# Each width of wgmma, with the batch, input channels and output channels that fill it unevenly.
_WGMMAS = (
    ("warpgroups=1,panels_m=2,panels_n=1,split_k=1,stages=2", 70, 20, 12),
    ("warpgroups=2,panels_m=1,panels_n=2,split_k=2,stages=3", 70, 72, 72),
    ("warpgroups=1,panels_m=1,panels_n=3,split_k=1,stages=4", 9, 136, 136),
    ("warpgroups=2,panels_m=1,panels_n=4,split_k=1,stages=3", 9, 200, 200),
)
_TF32_WGMMAS = (
    ("warpgroups=1,tile_n=32,split_k=1", 70, 9, 11),
    ("warpgroups=2,tile_n=64,split_k=2", 70, 42, 42),
    ("warpgroups=1,tile_n=96,split_k=1", 9, 72, 72),
    ("warpgroups=2,tile_n=128,split_k=1", 9, 136, 100),
)
# Warpgroups that have one position or span several, with each width of the weights' vectors.
_CHWN_WGMMAS = (
    ("warpgroups=1,tiles_m=4,panels=4,stages=3", 200, 51, 49),
    ("warpgroups=2,tiles_m=1,panels=1,stages=2", 19, 16, 16),
    ("warpgroups=3,tiles_m=2,panels=2,stages=4", 140, 9, 82),
    ("warpgroups=2,tiles_m=3,panels=3,stages=2", 140, 35, 21),
)
# Tiles that have whole rows or not, and all channels or some: batch, inputs and outputs.
_FUSED = (
    ("samples=16,rows=2,cols=8,ins=3,outs=8,warps=4,positions=2,segments=2", 19, 3, 8),
    ("samples=32,rows=3,cols=2,ins=2,outs=16,warps=4,positions=1,segments=1", 40, 4, 32),
    ("samples=16,rows=1,cols=3,ins=1,warps=4,positions=4,segments=1", 9, 9, _UNALIGNED),
)
_SHORT = Sliding((2, 3), 2, pad=(0, 1), stride=(1, 2))
_STRIDED, _UNSTRIDED = Sliding((5, 9), 3, pad=1, stride=2), Sliding((2, 7), (2, 3), pad=(0, 1))


def cases(operator: str) -> list[Case]:
    # Both families run the same kernels, so only one pays for compiling geometries in.
    grouped = operator.startswith("group")
    own = (_direct(operator), _fused()) if grouped else (_fixed(operator), _wgmma(operator))
    listed = [_case(operator, *arguments) for arguments in itertools.chain(_general(), *own)]
    # Every method also takes channels-last images as they lie.
    moved = [x for x in listed if x.dtypes[0] == "float32" and "tile_m" not in x.algo]
    moved += [x for x in listed if x.algo.startswith("wgmma") and x.dtypes[0] == "float16"]
    # These multiply zeros for taps that a result lacks, which must not spread an infinity.
    padded = [x for x in listed if x.algo.startswith(("fused", "wgmma_chwn"))]
    images = int(operator.endswith("data"))
    infinite = [replace(x, rngs={images: NonFinite()}) for x in padded]
    return [*listed, *map(in_channels_last, moved), *infinite]


def _direct(operator: str) -> Iterator[tuple[Any, ...]]:
    tilings = _FILTERS if operator.endswith("filter") else _GATHERS
    for dtype in ("float32", "float16"):
        yield from ((dtype, f"direct:{tiling}", 19, 4, 4) for tiling in tilings)
    yield from ((dtype, f"direct:{tilings[1]}", 9, 4, 4) for dtype in ("bfloat16", "float64"))
    yield "float16", "direct:in_flight=72,samples=1", 3, _UNALIGNED, 1
    if operator.endswith("forward"):
        yield "float16", f"direct:{_RUN}", 5, 4, 3


def _fused() -> Iterator[tuple[Any, ...]]:
    for dtype, (tiling, batch, ins, outs) in itertools.product(("float32", "float16"), _FUSED):
        yield dtype, f"fused:{tiling}", batch, outs, ins, _STRIDED
    yield "bfloat16", "fused:samples=64", 70, 3, 3, _UNSTRIDED


def _wgmma(operator: str) -> Iterator[tuple[Any, ...]]:
    for tiling, batch, ins, outs in _CHWN_WGMMAS:
        if operator.endswith("filter"):
            yield "float16", "wgmma", batch, outs, ins, _SHORT
        else:
            yield "float16", f"wgmma_chwn:{tiling}", batch, outs, ins, _UNSTRIDED
    for dtype, algo in [("float16", "wgmma"), ("float32", "wgmma_tf32:warpgroups=2,tile_n=64")]:
        yield dtype, algo, 9, 64, 64, _SHORT  # no K tile spans two taps
    for tiling, batch, ins, outs in _WGMMAS:
        yield "float16", f"wgmma:{tiling}", batch, outs, ins, _SHORT
    for tiling, batch, ins, outs in _TF32_WGMMAS:
        yield "float32", f"wgmma_tf32:{tiling}", batch, outs, ins, _SHORT
    yield "bfloat16", f"wgmma:{_WGMMAS[1][0]}", 19, 24, 16
    yield "float16", "wgmma", 19, 24, 8, Sliding((2, 3), (2, 3))  # the window is the image


def _general() -> Iterator[tuple[Any, ...]]:
    for dtype in FLOATS:
        yield from ((dtype, f"naive:index={bits}", 3, 5) for bits in (32, 64))
        for out_channels in (_ALIGNED, _UNALIGNED):
            yield dtype, "streamed", 3, out_channels
            yield from ((dtype, f"tiled:{tiling}", 19, out_channels) for tiling in _TILINGS)
            yield dtype, "tiled:tensor=0", 19, out_channels
            if dtype.itemsize >= 4:
                yield dtype, f"tiled:{_ASYNC}", 19, out_channels


def _fixed(operator: str) -> Iterator[tuple[Any, ...]]:
    tiles = [
        *(("float16", tile) for tile in HALF_TILES),
        *(("bfloat16", tile) for tile in HALF_TILES[2::4]),  # only its mma instruction differs
        *(("float32", tile) for tile in TF32X3_TILES),
        *(("float64", tile) for tile in FMA_TILES),
    ]
    tilings = itertools.cycle(_TILINGS)
    for out_channels in (_ALIGNED, _UNALIGNED):
        for dtype, (m, n) in tiles:
            yield dtype, f"tiled:fixed=1,tile_m={m},tile_n={n},{next(tilings)}", 40, out_channels
        for m, n in SKINNY_TILES if operator.endswith("data") else ():
            yield "float32", f"tiled:fixed=1,tile_m={m},tile_n={n}", 70, out_channels, 3
        for dtype, batch in [("float32", 1), ("float32", 2), ("float16", 3)]:
            yield dtype, "streamed:fixed=1", batch, out_channels, 15 if batch < 3 else 9


def _case(
    operator: str,
    dtype: Any,
    algo: str,
    batch: int,
    out_channels: int,
    in_channels: int = 11,
    sliding: Sliding = _SLIDING,
) -> Case:
    mode = "convolution" if out_channels in _MIRRORED else "cross_correlation"
    layer = Layer(batch, in_channels, out_channels, sliding)
    return case(operator, layer, mode, dtypes={0: dtype}, algo=algo)
