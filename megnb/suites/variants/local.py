"""Cases that reach every Local kernel, and every tile with a geometry compiled in."""

import itertools
from collections.abc import Iterator
from typing import Any

from megnb.kernels.local.tiled.tiling import FMA_TILES, HALF_TILES, NARROW_TILES, SPLIT_TILES
from megnb.problems.base import FLOATS
from megnb.problems.window import window_of
from megnb.suites.case import Case

_IMAGE, _TAPS = (4, 9), (2, 3)
_PARAMS = {"pad": (1, 2), "stride": (1, 2), "dilate": (2, 1)}
_ALIGNED, _RAGGED = 24, 21  # output channels

# Between them: each way of staging, of sharing a result's terms out and of writing it.
_TILINGS = (
    "source=1,pack_out=1,positions=3,warps_m=1,warps_n=1,warps_k=1,splits=1,steps=1,stages=3",
    "source=2,pack_out=0,positions=2,warps_m=1,warps_n=2,warps_k=2,splits=1,steps=2,stages=2",
    "source=1,pack_out=1,positions=1,warps_m=2,warps_n=1,warps_k=1,splits=2,steps=1,stages=4",
)
_COPIED = "source=0,pack_out=0,positions=3,warps_k=1,splits=1"


def cases(operator_name: str) -> list[Case]:
    grouped = operator_name.startswith("group_")
    pass_ = operator_name.partition("local_")[2]
    # Both families run the same kernels, so only one pays for compiling geometries in.
    forced = [*_general(), *([] if grouped else _fixed(pass_))]
    return [_case(pass_, 2 if grouped else None, *arguments) for arguments in forced]


def _general() -> Iterator[tuple[Any, ...]]:
    for dtype in FLOATS:
        yield from ((dtype, f"naive:index={bits}", 3, 5) for bits in (32, 64))
        for out_channels in (_ALIGNED, _RAGGED):
            yield dtype, "streamed", 3, out_channels
            yield from ((dtype, f"tiled:{tiling}", 19, out_channels) for tiling in _TILINGS)
            yield dtype, "tiled:tensor=0", 19, out_channels
            if dtype.itemsize >= 4:
                yield dtype, f"tiled:{_COPIED}", 19, out_channels


def _fixed(pass_: str) -> Iterator[tuple[Any, ...]]:
    tiles = [
        *(("float16", tile) for tile in HALF_TILES),
        *(("bfloat16", tile) for tile in HALF_TILES[2::4]),  # only its mma instruction differs
        *(("float32", tile) for tile in SPLIT_TILES),
        *(("float64", tile) for tile in FMA_TILES),
    ]
    tilings = itertools.cycle(_TILINGS)
    for out_channels in (_ALIGNED, _RAGGED):
        for dtype, (m, n) in tiles:
            yield dtype, f"tiled:fixed=1,tile_m={m},tile_n={n},{next(tilings)}", 40, out_channels
        for m, n in NARROW_TILES if pass_ == "backward_data" else ():
            yield "float32", f"tiled:fixed=1,tile_m={m},tile_n={n}", 70, out_channels, 3
        for dtype, batch in [("float32", 1), ("float32", 2), ("float16", 3)]:
            yield dtype, "streamed:fixed=1", batch, out_channels, 15 if batch < 3 else 9


def _case(
    pass_: str,
    groups: int | None,
    dtype: Any,
    algo: str,
    batch: int,
    out_channels: int,
    in_channels: int = 11,
) -> Case:
    positions = window_of(_IMAGE, _TAPS, **_PARAMS).positions
    src = (batch, (groups or 1) * in_channels, *_IMAGE)
    dst = (batch, (groups or 1) * out_channels, *positions)
    filter = (*([groups] if groups else []), *positions, in_channels, *_TAPS, out_channels)
    layouts = {
        "forward": (src, filter, dst),
        "backward_data": (filter, dst, src),
        "backward_filter": (src, dst, filter),
    }
    mode = "convolution" if out_channels == _RAGGED else "cross_correlation"
    return Case(layouts[pass_], {**_PARAMS, "mode": mode}, {0: dtype}, algo=algo)
