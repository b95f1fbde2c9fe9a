"""The parts of a PTX module."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

# The width of each type. A predicate is held as 32 equal bits.
BITS = {f"{kind}{bits}": bits for kind in "bus" for bits in (8, 16, 32, 64)}
BITS |= {"f16": 16, "bf16": 16, "f32": 32, "tf32": 32, "f64": 64, "pred": 32, "b128": 128}
BITS |= dict.fromkeys(("f16x2", "bf16x2", "u16x2", "s16x2"), 32)
BITS |= {"e4m3": 8, "e5m2": 8, "e4m3x2": 16, "e5m2x2": 16, "s4": 4, "u4": 4, "b1": 1}


class Line(NamedTuple):
    file: str
    number: int


# A line, and then the lines that it was inlined into.
Place = tuple[Line, ...]


@dataclass(eq=False, slots=True)
class Register:
    bits: int
    is_predicate: bool = False
    is_temporary: bool = False  # it lives within one statement


@dataclass(eq=False, slots=True)
class Label:
    name: str
    targets: list["Label"] = field(default_factory=list)  # of a table of branches


@dataclass(eq=False, slots=True)
class Variable:
    """`size` is in bytes, and 0 for dynamic shared memory."""

    name: str
    space: str
    type: str
    size: int
    alignment: int
    is_array: bool = False
    is_pointer: bool = False
    initialiser: str = ""

    @property
    def source_name(self) -> str:
        """A mangled name ends with its length and itself, and perhaps a serial number."""
        if self.name.startswith("_Z"):
            for found in reversed(list(re.finditer(r"(\d+?)(?=([A-Za-z_]\w*))", self.name))):
                for digits in (found[1], found[1][-2:], found[1][-1:]):
                    name, rest = found[2][: int(digits)], found[2][int(digits) :]
                    if len(name) == int(digits) and re.fullmatch(r"E?(_+\d+_?)?", rest):
                        return name
        return self.name


class Real(NamedTuple):
    """A float literal, by its bits."""

    bits: int
    width: int


class Special(NamedTuple):
    """A read-only register, such as tid.x."""

    name: str


class Negated(NamedTuple):
    predicate: Any


class Both(NamedTuple):
    """Two results, written `first|second`."""

    first: Any
    second: Any


class Address(NamedTuple):
    """[base + offset], or a variable's address plus an offset. A tensor has coordinates too."""

    base: Any
    offset: int = 0
    coordinates: list[Any] | None = None


# Any of the classes above, a Function, an int, a list (a vector), or None for the sink `_`.
Operand = Any


@dataclass(eq=False, slots=True)
class Statement:
    name: str  # "ld" of ld.global.f32
    modifiers: tuple[str, ...]
    operands: list[Operand]
    place: Place
    guard: Register | None = None
    guard_is_negated: bool = False
    has_line: bool = True  # false where the compiler merged several
    is_counted: bool = True  # false for those that the lowering adds
    merged_bytes: int | None = None  # the width that ptxas gives an access, if not its own

    @property
    def opcode(self) -> str:
        return ".".join((self.name, *self.modifiers))

    @property
    def is_of_groups(self) -> bool:
        """Whether it stands in the headers of cooperative groups."""
        return any("/cooperative_groups" in line.file for line in self.place[:1])


@dataclass(eq=False)
class Function:
    name: str
    is_kernel: bool
    parameters: list[Variable]
    results: list[Variable]
    directives: dict[str, tuple[int, ...]]  # as in {"maxntid": (256, 1, 1)}
    text: str | None = None  # of its body, if it has one
    first_line: int = 0
