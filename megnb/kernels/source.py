"""Name a kernel in a .cu file, and pack the struct that tells it the problem's geometry."""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from megnb.backends.base import Program

_ROOT = Path(__file__).parent
_SCALARS = {"int": "i4", "int32": "i4", "int64": "i8", "uint32": "u4", "uint64": "u8"}
_SCALARS |= {"bool": "?", "float": "f4", "double": "f8"}
_C_NAMES = {"float32": "float", "float64": "double"}


def c_type(dtype: np.dtype) -> str:
    """The name of a real type in common/types.cuh."""
    return _C_NAMES.get(dtype.name, dtype.name)


def c_bits(size: int) -> str:
    """The type that moves `size` bytes (1, 2, 4, 8 or 16) in one access."""
    return f"Bits<{size}>"


def pack_index(value: int, index_type: str = "int32") -> bytes:
    return np.array(value, index_type).tobytes()


@dataclass(frozen=True)
class Variant:
    """One instantiation of a kernel template."""

    file: str  # from megnb/kernels, as in "flip/naive.cu"
    name: str
    template_arguments: tuple[str | int | bool, ...] = ()
    defines: tuple[tuple[str, str], ...] = ()

    def __str__(self) -> str:
        words = (str(x).lower() if isinstance(x, bool) else str(x) for x in self.template_arguments)
        return f"{self.name}<{', '.join(words)}>" if self.template_arguments else self.name

    @property
    def program(self) -> Program:
        return Program(_text(self.file), str(self), self.file, _headers(self.file), self.defines)

    def pack(self, struct: str, index_type: str, /, **members: Any) -> bytes:
        """Lay `members` out as this file or one of its headers declares `struct`.

        Reading the declaration keeps C++ and Python from drifting apart. `index_type` stands for
        `Index`. A `Divisor` is given as its integer, an array as a list and a struct as a dict.
        """
        dtype, value = _member(self.file, struct, index_type, members)
        packed = np.zeros((), dtype)  # zeroes the padding too
        packed[()] = value
        return packed.tobytes()

    def fixing(
        self, struct: str, members: Mapping, threads: int, resident_blocks: int
    ) -> "Variant":
        """This kernel for one geometry only, as common/geometry.cuh describes."""
        values = repr(_member(self.file, struct, "int32", members)[1])
        initializer = values.translate(str.maketrans("()[]", "{}{}", " ")).lower()
        fixed = {"GEOMETRY": initializer, "THREADS": threads, "RESIDENT_BLOCKS": resident_blocks}
        return replace(self, defines=tuple((f"FIXED_{k}", str(v)) for k, v in fixed.items()))


@functools.cache
def _text(file: str) -> str:
    return (_ROOT / file).read_text(encoding="utf-8")


@functools.cache
def _headers(file: str) -> tuple[tuple[str, str], ...]:
    found: dict[str, str] = {}
    for name in re.findall(r'^#include "(.+)"', _text(file), re.MULTILINE):
        found |= {**dict(_headers(name)), name: _text(name)}
    return tuple(found.items())


@functools.cache
def _declaration(file: str, struct: str) -> dict[str, str]:
    """Map a struct's data members, which must come before its methods, to their types."""
    code = "\n".join([_text(file), *(text for _, text in _headers(file))])
    body = re.sub(r"//.*", "", code).split(f"struct {struct} {{", 1)[1]
    statements = re.split(r"__device__|\};", body, maxsplit=1)[0].split(";")[:-1]
    members: dict[str, str] = {}
    for statement in statements:
        type_, names = statement.split(maxsplit=1)
        members |= {name.partition("[")[0].strip(): type_ for name in names.split(",")}
    return members


def _member(file: str, type_: str, index_type: str, value: Any) -> tuple[np.dtype, Any]:
    type_ = type_.replace("Index", index_type)
    if isinstance(value, list):
        items = [_member(file, type_, index_type, item) for item in value]
        return np.dtype((items[0][0], len(items))), [item for _, item in items]
    if isinstance(value, np.generic | np.ndarray):
        value = value.item()  # NumPy's integers would wrap where Python's are refused
    if type_ in _SCALARS:
        return np.dtype(_SCALARS[type_]), value
    struct, _, argument = type_.removesuffix(">").partition("<")
    if struct == "Divisor":
        size = np.dtype(_SCALARS[argument]).itemsize
        return np.dtype(", ".join([f"u{size}"] * 3), align=True), _multiply_shift(value, 8 * size)
    return _struct(file, struct, argument or index_type, value)


def _struct(file: str, struct: str, index_type: str, values: Mapping) -> tuple[np.dtype, tuple]:
    declared = _declaration(file, struct)
    if declared.keys() != values.keys():
        raise TypeError(f"{struct} declares {sorted(declared)}, but got {sorted(values)}")
    members = {name: _member(file, t, index_type, values[name]) for name, t in declared.items()}
    dtype = np.dtype([(name, dtype) for name, (dtype, _) in members.items()], align=True)
    return dtype, tuple(value for _, value in members.values())


def _multiply_shift(divisor: int, bits: int) -> tuple[int, int, int]:
    """Granlund and Montgomery's constants, for common/divisor.cuh."""
    if divisor == 0:  # an empty axis is counted up to, but never divided by
        return 0, 0, 0
    shift = (divisor - 1).bit_length()
    return divisor, (((1 << shift) - divisor) << bits) // divisor + 1, shift
