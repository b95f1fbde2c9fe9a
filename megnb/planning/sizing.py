"""How planners size a launch: its blocks, each thread's share, and the width of an access."""

import math

from megnb.backends.arrays import VECTOR_BYTES
from megnb.planning.plan import Request, ceil_div, round_up

THREADS = 256
MAX_BLOCKS = 2**20  # a grid-stride loop does the rest
ITEMS = range(1, 1025)  # for each thread, that `algo` may force
SECTOR_BYTES, LINE_BYTES = 32, 128
SHORTEST_PERIOD = 2048  # bytes; shorter ones would scatter a warp's accesses


def stride_loop_blocks(count: int) -> int:
    """Blocks of THREADS for a kernel that covers `count` items with `for_each_index`."""
    return min(ceil_div(count, THREADS), MAX_BLOCKS)


def items_per_thread(request: Request, count: int, most: int) -> int:
    """How many of `count` items a thread takes: `most`, unless that leaves the card half idle."""
    return request.algo.settings.get("items", min(most, max(1, count // busy_threads(request))))


def busy_threads(request: Request) -> int:
    """Threads that keep the card's memory busy."""
    return request.card.multiprocessors * request.card.threads_per_multiprocessor // 2


def rows_per_period(row_bytes: int, most: int) -> int:
    """How many dense rows to take as one, so that it is long and made of whole vectors.

    If that takes no more than `most`, it is made of whole cache lines too.
    """
    long_enough = max(1, min(ceil_div(SHORTEST_PERIOD, row_bytes), most))
    lines, vectors = (
        round_up(long_enough, size // math.gcd(size, row_bytes))
        for size in (LINE_BYTES, VECTOR_BYTES)
    )
    return lines if lines <= most else vectors


def power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


def widest_unit(*byte_counts: int) -> int:
    """The widest access that divides all of these sizes and misalignments."""
    return math.gcd(VECTOR_BYTES, *byte_counts)
