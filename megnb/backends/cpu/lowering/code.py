"""The interpreter's instructions, before registers have slots and blocks have addresses."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from megnb.backends.base import CompileError
from megnb.backends.cpu import abi
from megnb.backends.ptx.syntax import Register, Statement, Variable

MOST_LOCAL_OBJECTS = 2**12


class Unsupported(Exception):
    """The emulator lacks this form of an instruction."""


class Constant(NamedTuple):
    """A `symbol` adds what is known only later: an Op's or Variable's address, or a Frame's end."""

    value: int
    bits: int = 32
    symbol: Any = None


Value = Register | Constant
ZERO = Constant(0)


def temporary(bits: int = 32) -> Register:
    return Register(max(bits, 32), is_temporary=True)


@dataclass(eq=False, slots=True)
class Op:
    """`Instruction` of runtime/launch.h. Among `items`, ints and texts stand for themselves."""

    name: str
    d: Register | None = None
    a: Value = ZERO
    b: Value = ZERO
    c: Value = ZERO
    e: Value = ZERO
    items: list[Any] = field(default_factory=list)
    written: int = 0  # how many of the items' values, from the first, are results
    offset: Any = 0  # or the Block, Op or Frame that gives it
    flags: int = 0
    mode: int = 0
    space: int = 0
    strength: int = 0
    bytes: int = 0
    count: int = 0
    counted_bytes: int = 0
    guard: Register | None = None
    statement: Statement | None = None


class Frame:
    """A function's local memory. All frames of a kernel number their objects in one `table`."""

    def __init__(self, table: list[tuple[int, int]]) -> None:
        self._table = table
        self._addresses: dict[object, int] = {}
        self.bytes = 0

    def address(self, key: object, size: int) -> int:
        """An object's address, counted from the frame's."""
        if key not in self._addresses:
            self._addresses[key] = self._add(self.bytes, size)
            self.bytes += -(-size // 16) * 16
        return self._addresses[key]

    def part_of(self, whole: int, start: int, size: int) -> int:
        """Another address for some of an object's bytes, through which only those are in reach."""
        return self._add(self._table[whole // (2 * abi.LOCAL_BIAS)][0] + start, size)

    def _add(self, start: int, size: int) -> int:
        if len(self._table) == MOST_LOCAL_OBJECTS:
            raise CompileError(
                f"the cpu backend takes at most {MOST_LOCAL_OBJECTS} local variables"
            )
        self._table.append((start, size))
        return (2 * len(self._table) - 1) * abi.LOCAL_BIAS

    def of(self, variable: Variable) -> int:
        # Each call declares its parameters anew, under the same names.
        key = (variable.name, variable.size) if variable.space == "param" else (variable, 0)
        return self.address(key, variable.size)
