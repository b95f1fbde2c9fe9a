"""A kernel that is ready to run, and the variables that it brings with it."""

import functools
from pathlib import Path

import msgspec
import numpy as np

from megnb.backends import cache, toolchain
from megnb.backends.base import Program
from megnb.backends.cpu import abi, build, interpreter
from megnb.backends.cpu.lowering.image import Image, lower
from megnb.backends.ptx.syntax import Line
from megnb.forks import delaying_forks

_VARIABLE_ALIGNMENT = 256


class Loaded:
    @delaying_forks()
    def __init__(self, program: Program, arch: int) -> None:
        self.program, self.name = program, program.entry
        symbol, ptx, _, _ = toolchain.to_ptx(program, arch)
        operations = interpreter.operations()

        def make() -> bytes:
            return msgspec.msgpack.encode(lower(ptx, symbol, program.filename, arch, {*operations}))

        entry = cache.fetch((ptx, symbol, program.filename, arch, _version()), ".image", make)
        self.image = image = msgspec.msgpack.decode(entry.payload, type=Image)
        self.code = np.frombuffer(image.code, abi.INSTRUCTION).copy()
        addresses = np.array([operations[name] for name in image.operations], "u8")
        self.code["operation"] = addresses[self.code["operation"]]
        interpreter.link(self.code)

        self.variables = {x.symbol: _aligned_zeros(x.size) for x in image.variables}
        memories = list(self.variables.values())
        for variable, memory in zip(image.variables, memories, strict=True):
            memory[: len(variable.start)] = np.frombuffer(variable.start, np.uint8)
            for offset, index in variable.pointers:
                memory[offset : offset + 8].view("u8")[0] += memories[index].ctypes.data
        self._constants = np.frombuffer(image.constants, "u8").copy()
        for slot, index in image.pointers:
            self._constants[slot : slot + 2] += memories[index].ctypes.data
        self._lists = np.frombuffer(image.lists, "u4").copy()
        self._locals = np.array(image.local_objects, "u4")

    def describe(self, launch: abi.Launch) -> None:
        """Fill in what all its launches share."""
        launch.code, launch.code_size = self.code.ctypes.data, len(self.code)
        launch.constants, launch.constant_slots = self._constants.ctypes.data, len(self._constants)
        launch.locals, launch.local_count = self._locals.ctypes.data, len(self._locals)
        launch.lists, launch.entry = self._lists.ctypes.data, self.image.entry
        launch.slots, launch.stack_bytes = self.image.slots, self.image.stack_bytes

    def global_regions(self) -> list[abi.Region]:
        regions = []
        for x in (x for x in self.image.variables if x.is_used):
            start, is_own = self.variables[x.symbol].ctypes.data, "$" not in x.name
            name = f"`{x.name}`" if is_own else "the kernel's constants"
            is_writable = is_own and not x.is_constant
            regions.append(abi.Region(start, x.size, start, name.encode(), is_writable))
        return regions

    def shared_regions(self, dynamic_bytes: int) -> list[abi.Region]:
        regions = [
            abi.Region(x.start, x.size, 0, f"shared `{x.name}`".encode(), True, False, x.is_set)
            for x in self.image.shared
        ]
        name = b"dynamic shared memory (shared_mem)"
        return [*regions, abi.Region(self.image.dynamic_shared_start, dynamic_bytes, 0, name, True)]

    def lines_of(self, pc: int) -> list[Line]:
        """An instruction's line and those that it was inlined into, but for CUDA's own headers."""
        place = self.image.places[self.image.place_indices[pc]]
        own = [
            x
            for x in place
            if not x.file.startswith("/") or x.file.startswith(self.program.include_dirs)
        ]
        return own or list(place[-1:])

    def name_place(self, pc: int, most: int = 3) -> str:
        names = dict.fromkeys(f"{Path(x.file).name}:{x.number}" for x in self.lines_of(pc))
        return ", from ".join([*names][:most]) or "its start"


load = functools.cache(Loaded)


@functools.cache
def _version() -> str:
    """Of all that makes an image."""
    here = Path(__file__).parent
    files = *here.glob("lowering/*.py"), *here.parent.glob("ptx/*.py"), here / "abi.py"
    return build.digest(files) + " ".join(interpreter.operations())


def _aligned_zeros(size: int) -> np.ndarray:
    spare = np.zeros(size + 2 * _VARIABLE_ALIGNMENT, np.uint8)
    return spare[-spare.ctypes.data % _VARIABLE_ALIGNMENT :][:size]
