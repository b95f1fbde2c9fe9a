"""The properties of a GPU that plans are chosen from and launches are held to."""

import math
from dataclasses import dataclass

Dim3 = tuple[int, int, int]

WARP = 32
MAX_THREADS = 1024
MAX_BLOCK: Dim3 = (1024, 1024, 64)
MAX_GRID: Dim3 = (2**31 - 1, 65535, 65535)
DEFAULT_SHARED_BYTES = 48 * 1024  # a kernel must opt in to more
RESERVED_SHARED_BYTES = 1024  # that the driver takes for each block


class LaunchError(ValueError):
    """A launch that the card would refuse."""


@dataclass(frozen=True)
class Card:
    name: str
    arch: int  # compute capability, 90 for sm_90
    multiprocessors: int
    threads_per_multiprocessor: int
    shared_per_block: int  # bytes, with opt-in
    shared_per_multiprocessor: int
    l2_bytes: int

    def check_launch(self, grid: Dim3, block: Dim3, shared_bytes: int) -> None:
        for name, sizes, limits in (("grid", grid, MAX_GRID), ("block", block, MAX_BLOCK)):
            if not all(1 <= size <= limit for size, limit in zip(sizes, limits, strict=True)):
                raise LaunchError(f"{name} is {sizes}, but must be from (1, 1, 1) to {limits}")
        if math.prod(block) > MAX_THREADS:
            raise LaunchError(
                f"block {block} has {math.prod(block)} threads, but the limit is {MAX_THREADS}"
            )
        if not 0 <= shared_bytes <= self.shared_per_block:
            raise LaunchError(
                f"the block needs {shared_bytes} bytes of shared memory, but {self.name} allows "
                f"{self.shared_per_block}"
            )


_KIB, _MIB = 2**10, 2**20
CARDS = {
    "h100": Card("H100", 90, 132, 2048, 227 * _KIB, 228 * _KIB, 50 * _MIB),
    "a100": Card("A100", 80, 108, 2048, 163 * _KIB, 164 * _KIB, 40 * _MIB),
    "rtx4090": Card("RTX 4090", 89, 128, 1536, 99 * _KIB, 100 * _KIB, 72 * _MIB),
    "t4": Card("T4", 75, 40, 1024, 64 * _KIB, 64 * _KIB, 4 * _MIB),
}
