"""The cpu backend: the same CUDA source, built by the host's compiler and checked as it runs.

include/ is CUDA as a kernel sees it, and runtime/ runs its threads as fibers and watches them.
"""

import ctypes
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from megnb.backends.base import Argument, Backend, Double, Launcher, Pointer, Program
from megnb.backends.card import DEFAULT_SHARED_BYTES, Card, Dim3, LaunchError
from megnb.backends.cpu import runtime
from megnb.backends.cpu.library import Library
from megnb.backends.cpu.runtime import Launch, Region

load = functools.cache(Library)


class CpuBackend(Backend):
    name = "cpu"
    xp = np

    def __init__(self, card: Card) -> None:
        self.card = card

    def bind(
        self,
        program: Program,
        grid: Dim3,
        block: Dim3,
        shared_bytes: int,
        arguments: Sequence[Argument],
    ) -> Launcher:
        library = load(program)
        self.card.check_launch(grid, block, library.static_shared_bytes + shared_bytes)
        _check_resources(program.entry, library, block)
        _check_arguments(program.entry, library, arguments)

        cells = [_cell(argument) for argument in arguments]
        varying = [
            (a.slot, cell)
            for a, cell in zip(arguments, cells, strict=True)
            if not isinstance(a, bytes)
        ]
        pointers = [argument for argument in arguments if isinstance(argument, Pointer)]
        listed = [Region(0, p.stop - p.start, f"`{p.name}`".encode(), p.writable) for p in pointers]
        listed += library.regions(shared_bytes)
        regions = (Region * len(listed))(*listed)
        moving = list(zip(pointers, regions, strict=False))
        table = (ctypes.c_void_p * len(cells))(
            *(ctypes.cast(ctypes.pointer(c), ctypes.c_void_p) for c in cells)
        )
        description = Launch(library.kernel, table, regions, len(regions), grid, block)
        host = runtime.load()

        def launch(values: Sequence[Any], stream: int) -> None:
            with host.lock:
                for slot, cell in varying:
                    cell.value = values[slot]
                for pointer, region in moving:
                    region.start = values[pointer.slot] + pointer.start
                host.run(program.entry, description, library.line_of)

        return launch

    def to_host(self, array: Any) -> np.ndarray:
        return np.asarray(array)

    def synchronize(self) -> None:
        """Nothing is ever queued: a launch has ended, or raised its fault, when it returns."""


def _cell(argument: Argument) -> Any:
    """Storage for an argument's bytes."""
    if isinstance(argument, bytes):
        # Of long doubles, for the 16-byte alignment that a struct may need.
        count = len(argument) // 16 + 1
        return (ctypes.c_longdouble * count).from_buffer_copy(argument.ljust(16 * count))
    return ctypes.c_double() if isinstance(argument, Double) else ctypes.c_void_p()


def _check_resources(name: str, library: Library, block: Dim3) -> None:
    if library.static_shared_bytes > DEFAULT_SHARED_BYTES:
        raise LaunchError(
            f"{name} declares {library.static_shared_bytes} bytes of static shared memory, but "
            f"the limit is {DEFAULT_SHARED_BYTES}: only `extern __shared__` memory can be larger"
        )
    if library.most_threads and math.prod(block) > library.most_threads:
        raise LaunchError(
            f"block {block} has {math.prod(block)} threads, but the launch bounds of {name} "
            f"allow {library.most_threads}"
        )


def _check_arguments(name: str, library: Library, arguments: Sequence[Argument]) -> None:
    if len(arguments) != len(library.parameters):
        raise TypeError(
            f"{name} takes {len(library.parameters)} arguments, but got {len(arguments)}"
        )
    for index, (argument, parameter) in enumerate(zip(arguments, library.parameters, strict=True)):
        if isinstance(argument, bytes):
            fits, given = len(argument) == parameter.size, f"{len(argument)} bytes"
        elif isinstance(argument, Pointer):
            fits, given = bool(parameter.is_pointer), f"the array {argument.name}"
        else:
            fits, given = not parameter.is_pointer and parameter.dtype == "f8", "a double"
        if not fits:
            wanted = "a pointer" if parameter.is_pointer else f"a value of {parameter.size} bytes"
            raise TypeError(f"parameter {index} of {name} is {wanted}, but got {given}")
