"""Plan staged.cu, the tuned kernel of Images2Neibs backward."""

import bisect
import math
from typing import NamedTuple

from megnb.backends.arrays import VECTOR_BYTES
from megnb.backends.card import RESERVED_SHARED_BYTES, WARP
from megnb.kernels.images2neibs.geometry import (
    index_type,
    is_channels_last,
    pack_windows,
    planes_of,
    summed_type,
    tile_channels,
)
from megnb.kernels.images2neibs.problem import NeibsProblem
from megnb.kernels.window.geometry import Axis
from megnb.planning.plan import Launch, Plan, Request, ceil_div, round_up
from megnb.planning.sizing import SECTOR_BYTES
from megnb.planning.source import Variant
from megnb.planning.structs import Divisor, Int32, pack

THREADS = 256  # and twice as many for a tile that leaves room for few blocks
RESIDENT_BLOCKS = (4, 3, 2)  # on a multiprocessor: more overlap better, but have smaller tiles
TOLERATED_STAGING = 1.75  # bytes staged for each byte of diff, which L2 supplies at little cost
WIDTH_FRACTIONS = (1, 2, 3, 4, 6, 8, 16, 32)  # of the widest tile, that are tried
UNROLLED_TAPS = 4  # on one column of pixels
SWIZZLED_WINDOW = 32  # windows of a multiple of these bytes crowd into few banks
SWIZZLE_BYTES = 128
TABLE_ENTRY_BYTES = 8
SEGMENT_BYTES = 64  # what starting another row of windows costs, in bytes read for nothing


class Tile(NamedTuple):
    planes: int
    rows: int
    cols: int
    whole_rows: bool
    pitch: int
    staged_rows: int
    plane_pitch: int = 0  # only in a tile of channels-last images

    @property
    def lines(self) -> int:
        """The rows that a thread may go down."""
        return self.rows if self.plane_pitch else self.planes * self.rows

    @property
    def table_offset(self) -> int:
        staged = self.planes * self.plane_pitch or self.staged_rows * self.pitch
        return round_up(staged + 2 * VECTOR_BYTES, SWIZZLE_BYTES)

    @property
    def shared_bytes(self) -> int:
        return self.table_offset + self.lines * TABLE_ENTRY_BYTES


def staged(problem: NeibsProblem, request: Request) -> Plan | None:
    """None if shared memory holds too few windows for staging to pay."""
    grad = request.operands["grad"]
    channels = tile_channels(problem) if is_channels_last(grad) else 0
    tile = _choose_tile(problem, request, channels)
    if tile is None:
        return None
    (rows, cols), size = problem.window, problem.src.dtype.itemsize
    window_bytes = rows.taps * cols.taps * size
    col_taps = _taps_on_pixel(cols)
    # A tile's corner may lie a tile beyond the last window.
    index = index_type(problem, request, problem.dst.size + rows.size * cols.positions)
    template = (
        summed_type(problem.src.dtype),
        index,
        col_taps if col_taps <= UNROLLED_TAPS else 0,
        window_bytes % SWIZZLED_WINDOW == 0,
        bool(channels),
    )
    variant = Variant("images2neibs/staged.cu", "neibs_backward_staged", template)
    counts = _tile_counts(problem, tile)
    tiling = pack(
        index,
        diff_count=problem.dst.size,
        row_tiles=Divisor(counts[1]),
        col_tiles=Divisor(counts[2]),
        rows=Divisor(Int32(tile.rows)),
        cols=Divisor(Int32(tile.cols)),
        planes=Int32(tile.planes),
        pitch=Int32(tile.pitch),
        row_step=Int32(_tap_step(rows, tile.pitch, cols.taps * size)),
        col_step=Int32(_tap_step(cols, window_bytes, size)),
        table_offset=Int32(tile.table_offset),
        whole_rows=tile.whole_rows,
        channels=grad.shape[1],
        image_stride=grad.strides[0] if grad.shape[0] > 1 else 0,
        channel_tiles=Divisor(ceil_div(grad.shape[1], channels or 1)),
        plane_pitch=Int32(tile.plane_pitch),
    )
    windows = pack_windows(index, planes_of(problem), problem.window)
    is_large = tile.shared_bytes * RESIDENT_BLOCKS[0] > request.card.shared_per_multiprocessor
    threads = 2 * THREADS if is_large else THREADS
    if not channels:
        threads = round_up(tile.cols * min(threads // tile.cols, tile.lines), WARP)
    arguments = ("diff", "grad", windows, tiling)
    launch = Launch(variant, math.prod(counts), threads, arguments, tile.shared_bytes)
    reason = f"each block stages the windows over {tile.planes}×{tile.rows}×{tile.cols} pixels"
    return Plan("staged", reason, (launch,))


def _choose_tile(problem: NeibsProblem, request: Request, channels: int) -> Tile | None:
    """The tile that stages least, in the first budget where that is not much more than diff.

    Here and below, `channels` are those of a channels-last tile, or 0 for an NCHW one.
    """
    card = request.card
    budgets = [card.shared_per_multiprocessor // n - RESERVED_SHARED_BYTES for n in RESIDENT_BLOCKS]
    if kib := request.algo.settings.get("kib"):
        budgets = [kib * 1024]
    best, widths = None, _widths(problem, THREADS // (channels or 1))
    for budget in budgets:
        tiles = filter(None, (_tallest(problem, n, channels, budget) for n in widths))
        best = min(tiles, key=lambda tile: _staged_bytes(problem, tile), default=None)
        if best and _staged_bytes(problem, best) <= TOLERATED_STAGING * problem.dst.nbytes:
            break
    if kib or not best:
        return best
    # The naive kernel reads a sector for each element at most. Copying grad instead adds less.
    most = TOLERATED_STAGING * problem.dst.nbytes if channels else SECTOR_BYTES * problem.dst.size
    pays = _staged_bytes(problem, best) < most
    return _spread(problem, best, channels, card.multiprocessors) if pays else None


def _widths(problem: NeibsProblem, most: int) -> list[int]:
    """Widths that cut the image evenly, and leave a thread for each column."""
    cols = problem.window.cols
    limits = (ceil_div(min(cols.size, most), parts) for parts in WIDTH_FRACTIONS)
    return sorted({_even(cols, limit) for limit in limits}, reverse=True)


def _tallest(problem: NeibsProblem, cols: int, channels: int, budget: int) -> Tile | None:
    height, planes = problem.window.rows.size, planes_of(problem)
    most = height * planes if cols == problem.window.cols.size and not channels else height
    lines = bisect.bisect_right(
        range(1, min(most, budget) + 1),
        budget,
        key=lambda n: _tile(problem, n, cols, channels).shared_bytes,
    )
    return _tile(problem, _even(problem.window.rows, lines), cols, channels) if lines else None


def _spread(problem: NeibsProblem, tile: Tile, channels: int, multiprocessors: int) -> Tile:
    """Lower the tiles of a small problem until each multiprocessor has two."""
    blocks = math.prod(_tile_counts(problem, tile))
    if blocks >= 2 * multiprocessors:
        return tile
    lines = ceil_div(tile.lines * blocks, 2 * multiprocessors)
    return _tile(problem, _even(problem.window.rows, lines), tile.cols, channels)


def _tile(problem: NeibsProblem, lines: int, width: int, channels: int) -> Tile:
    """A tile of `lines` image rows, or of as many whole planes as those hold."""
    rows, cols = problem.window
    window_bytes = rows.taps * cols.taps * problem.src.dtype.itemsize
    planes, height = max(1, lines // rows.size), min(lines, rows.size)
    pitch, whole_rows = cols.positions * window_bytes, width == cols.size and not channels
    if not whole_rows:
        # Rows are copied in whole vectors, which must not reach into each other.
        least = _windows_over(cols, width) * window_bytes + 2 * VECTOR_BYTES
        pitch = least + (pitch - least) % VECTOR_BYTES
    staged_rows = (planes - 1) * rows.positions + _windows_over(rows, height)
    if not channels:
        return Tile(planes, height, width, whole_rows, pitch, staged_rows)
    # One vector past a whole turn of the banks, so that neighbouring channels meet different ones.
    plane_pitch = round_up(staged_rows * pitch, SWIZZLE_BYTES) + VECTOR_BYTES
    plane_pitch += rows.positions * cols.positions * window_bytes % VECTOR_BYTES
    return Tile(channels, height, width, whole_rows, pitch, staged_rows, plane_pitch)


def _tile_counts(problem: NeibsProblem, tile: Tile) -> list[int]:
    counts = list(map(ceil_div, (planes_of(problem), *problem.window.image), tile))
    if tile.plane_pitch:
        counts[0] = problem.src.shape[0] * ceil_div(problem.src.shape[1], tile.planes)
    return counts


def _staged_bytes(problem: NeibsProblem, tile: Tile) -> float:
    rows, cols = problem.window
    window_bytes = rows.taps * cols.taps * problem.src.dtype.itemsize
    cuts = ceil_div(cols.size, tile.cols) - 1
    row_bytes = _restaged(cols, tile.cols) * window_bytes + cuts * SEGMENT_BYTES
    return planes_of(problem) * _restaged(rows, tile.rows) * row_bytes


def _restaged(axis: Axis, pixels: int) -> float:
    """Windows staged along an axis, where those on a cut between tiles count twice."""
    on_cut = max(0, _windows_over(axis, pixels) - pixels / axis.stride)
    return axis.positions + (ceil_div(axis.size, pixels) - 1) * on_cut


def _windows_over(axis: Axis, pixels: int) -> int:
    """The most windows over a tile of this length. Whole strides make all tiles start alike."""
    lead = 0 if pixels % axis.stride else (axis.span - 1 - axis.pad) % axis.stride
    return min(axis.positions, (pixels + axis.span - 2 - lead) // axis.stride + 1)


def _taps_on_pixel(axis: Axis) -> int:
    return min(
        ceil_div(axis.taps, axis.tap_spacing), ceil_div(axis.positions, axis.position_spacing)
    )


def _tap_step(axis: Axis, window_bytes: int, tap_bytes: int) -> int:
    """A later tap on the same pixel belongs to an earlier window."""
    step = axis.tap_spacing * tap_bytes - axis.position_spacing * window_bytes
    return step if _taps_on_pixel(axis) > 1 else 0


def _even(axis: Axis, most: int) -> int:
    """The length of equal tiles, as few as `most` allows, in whole strides if it allows that."""
    if most >= axis.size:
        return most
    unit = axis.stride if most >= axis.stride else 1
    return round_up(ceil_div(axis.size, ceil_div(axis.size, most - most % unit)), unit)
