"""Local for a few samples, where moving the filter once is all the work."""

import math
from typing import Any, NamedTuple

from megnb.backends.card import WARP
from megnb.kernels.local.layer import OPERANDS, has_aligned_rows, is_worth_fixing, layer_members
from megnb.kernels.plan import Launch, Plan, Request, ceil_div, evened, round_up
from megnb.kernels.source import Variant, c_type
from megnb.problems.local import LocalProblem

_POWERS_OF_TWO = (1, 2, 4, 8, 16, 32)
SETTINGS = {
    "threads": (32, 64, 128, 256),
    "columns": _POWERS_OF_TWO,  # threads side by side along oc
    "rows": _POWERS_OF_TWO,  # of the filter, for each thread
    "fixed": (0, 1),
}

MOST_SAMPLES = 8  # that a thread can take at once


class _Arrangement(NamedTuple):
    blocks: int
    threads: int
    struct: str
    members: dict[str, Any]
    shared_bytes: int = 0
    constants: tuple[int, ...] = ()


def plan(problem: LocalProblem, request: Request) -> Plan | None:
    """Return None for a filter gradient over more samples than a thread can hold."""
    if problem.pass_ == "backward_filter" and problem.batch > MOST_SAMPLES:
        return None
    width = 16 // problem.dtype.itemsize if has_aligned_rows(problem, request) else 1
    fixed = is_worth_fixing(problem, request)
    batch = min(problem.batch, MOST_SAMPLES) if fixed else MOST_SAMPLES
    arrange = _gather if problem.pass_ == "backward_data" else _strips
    a = arrange(problem, request, width, batch)

    constants = c_type(problem.dtype), width, batch, *a.constants
    variant = Variant(f"local/streamed/{problem.pass_}.cu", f"{problem.pass_}_streamed", constants)
    members = {"layer": layer_members(problem), **a.members}
    if fixed:
        resident = (
            1024 if batch * width * problem.dtype.itemsize <= 32 and not a.constants else 256
        ) // a.threads
        variant = variant.fixing(a.struct, members, a.threads, min(max(resident, 1), 16))
    arguments = (*OPERANDS[problem.pass_], variant.pack(a.struct, "int32", **members))
    reason = f"each weight serves only {problem.batch} sample(s), so the filter is moved once"
    return Plan(
        "streamed", reason, (Launch(variant, a.blocks, a.threads, arguments, a.shared_bytes),)
    )


def _strips(problem: LocalProblem, request: Request, width: int, batch: int) -> _Arrangement:
    forced, forward = request.algo.settings, problem.pass_ == "forward"
    sites = problem.groups * math.prod(problem.window.positions)
    vectors = problem.out_channels // width
    most_columns = 32 if forward else 128
    while (
        forward
        and most_columns > 4
        and sites * ceil_div(vectors, most_columns) < 2 * request.card.multiprocessors
    ):
        most_columns //= 2
    columns = evened(vectors, forced.get("columns", most_columns))
    rows_each = forced.get("rows", 4 if forward else 8)
    rows = max(
        min(
            forced.get("threads", 256 if forward else 128) // columns,
            ceil_div(problem.depth, rows_each),
        ),
        1,
    )
    column_tiles, part_rows = ceil_div(vectors, columns), rows * rows_each
    parts = ceil_div(problem.batch, batch) if forward else ceil_div(problem.depth, part_rows)
    members = {
        "columns": columns,
        "column_tiles": column_tiles,
        "parts": parts,
        "rows": rows,
        "part_rows": part_rows,
    }
    sums_bytes = forward * batch * rows * columns * width * max(problem.dtype.itemsize, 4)
    return _Arrangement(
        sites * parts * column_tiles, round_up(rows * columns, WARP), "Strips", members, sums_bytes
    )


def _gather(problem: LocalProblem, request: Request, width: int, batch: int) -> _Arrangement:
    forced = request.algo.settings
    vectors = problem.out_channels // width
    items = vectors * math.prod(ceil_div(axis.taps, axis.stride) for axis in problem.window)
    lanes = forced.get("columns", min(1 << (items - 1).bit_length(), WARP))
    channels = forced.get("rows", 8)
    channel_tiles, parts = ceil_div(problem.in_channels, channels), ceil_div(problem.batch, batch)
    teams = problem.groups * math.prod(problem.window.image) * channel_tiles * parts
    threads = forced.get("threads", 128)
    members = {
        "lanes": lanes,
        "channel_tiles": channel_tiles,
        "parts": parts,
        "vectors": vectors,
        "teams": teams,
    }
    return _Arrangement(
        ceil_div(teams * lanes, threads), threads, "Gathering", members, constants=(channels,)
    )
