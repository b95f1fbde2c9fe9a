"""Emit the operations of one statement at a time."""

import struct
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import ml_dtypes
import numpy as np

from megnb.backends.cpu.lowering import special
from megnb.backends.cpu.lowering.code import Constant, Op, Unsupported, Value, temporary
from megnb.backends.ptx.syntax import (
    BITS,
    Address,
    Function,
    Negated,
    Operand,
    Real,
    Register,
    Special,
    Statement,
    Variable,
)

if TYPE_CHECKING:
    from megnb.backends.cpu.lowering.functions import Routine

Rule = Callable[["Builder"], None]
RULES: dict[str, Rule] = {}

# Modifiers that change no value.
_HINTS = frozenset(
    ("sync", "aligned", "uni", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "nc", "weak")
)
_FLOATS: dict[str, Any] = {"f16": "f2", "bf16": ml_dtypes.bfloat16, "f32": "f4", "f64": "f8"}


def lowers(*names: str) -> Callable[[Rule], Rule]:
    """Make a function the rule for the statements with these names."""

    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


class Builder:
    """A rule takes each modifier that it honours. If one is left, the form is unsupported."""

    def __init__(self, routine: "Routine", statement: Statement) -> None:
        self.routine, self.statement = routine, statement
        self.name, self.operands = statement.name, statement.operands
        self.types = [x for x in statement.modifiers if x in BITS]
        self.modifiers = [x for x in statement.modifiers if not (x in BITS or _is_hint(x))]
        self.ops: list[Op] = []

    @property
    def type(self) -> str:
        return self.types[-1]

    def take(self, *choices: str) -> str:
        """The first modifier among `choices`, or ""."""
        for modifier in self.modifiers:
            if modifier in choices:
                self.modifiers.remove(modifier)
                return modifier
        return ""

    def emit(self, name: str, d: Register | None = None, *sources: Value | int, **rest: Any) -> Op:
        values: list[Any] = [Constant(x & 0xFFFFFFFF) if isinstance(x, int) else x for x in sources]
        self.ops.append(op := Op(name, d, *values, **rest))
        return op

    def op(self, name: str, *sources: Value | int, wide: bool = False, mode: int = 0) -> Register:
        """Return the result of an operation, in a temporary. Ints have 32 bits."""
        result = temporary(64 if wide else 32)
        self.emit(name, result, *sources, mode=mode)
        return result

    def same(self, name: str, first: Value, *others: Value | int) -> Register:
        """The same for an operation whose operands and result are all as wide as `first`."""
        bits = max(first.bits, 32)
        rest = (Constant(x & (1 << bits) - 1, bits) if isinstance(x, int) else x for x in others)
        return self.op(f"{name}.{bits}", first, *rest, wide=bits == 64)

    def select(self, condition: Value, if_true: Value, if_false: Value) -> Register:
        wide = if_true.bits == 64
        return self.op(f"select.{32 << wide}", if_true, if_false, condition, wide=wide)

    def invert(self, value: Value) -> Register:
        return self.same("xor", value, -1)

    def keep_low(self, value: Value, bits: int) -> Value:
        if value.bits == 64 and bits < 64:
            value = self.op("low", value)
        return self.op("and.32", value, (1 << bits) - 1) if bits < 32 else value

    def source(self, index: int, type_: str | None = None) -> Value:
        return self.value(self.operands[index], type_ or self.type)

    def value(self, operand: Operand, type_: str) -> Value:
        """An operand as `type_`: zero-extended to 32 bits, or with 64."""
        bits = BITS[type_]
        if isinstance(operand, Register):
            if operand.bits > 64 or bits > max(operand.bits, 32):
                raise Unsupported
            return self.keep_low(operand, bits) if operand.bits > bits else operand
        if isinstance(operand, int | Real):
            return Constant(_literal(operand, type_) & (1 << bits) - 1, max(bits, 32))
        if isinstance(operand, Negated):
            return self.invert(self.value(operand.predicate, "pred"))
        if isinstance(operand, Special):
            value = special.read(self, operand.name)
        elif isinstance(operand, Function):
            value = self.routine.kernel.function_address(operand)
        elif isinstance(operand, Variable):
            value = self.address_of(operand)
        elif isinstance(operand, Address) and isinstance(operand.base, Variable):
            value = self.address_of(operand.base, operand.offset)
        elif isinstance(operand, Address) and isinstance(operand.base, Register):
            return self.same("add", self.value(operand.base, type_), operand.offset)
        elif isinstance(operand, list) and len(operand) == 1:
            return self.value(operand[0], type_)
        else:
            raise Unsupported
        return self.widen(value) if bits == 64 else self.keep_low(value, bits)

    def widen(self, value: Value, signed: bool = False) -> Value:
        return value if value.bits == 64 else self.op(f"widen.{'us'[signed]}32", value, wide=True)

    def integer(self, operand: Operand, type_: str) -> Value:
        """An operand extended to 32 or 64 bits by its own sign."""
        value = self.value(operand, type_)
        is_narrow = type_[0] == "s" and BITS[type_] < 32
        return self.op("sign_extend", value, BITS[type_]) if is_narrow else value

    def address_of(self, variable: Variable, offset: int = 0) -> Value:
        """Its address within its own space."""
        kernel = self.routine.kernel
        if variable.space == "shared":
            return Constant(offset & 0xFFFFFFFF, 32, kernel.use_shared(variable))
        if variable.space in ("global", "const"):
            return Constant(offset & 2**64 - 1, 64, variable)
        if variable in kernel.parameter_offsets:
            address = temporary(64)
            self.emit("parameters", address, offset=kernel.parameter_offsets[variable] + offset)
            return address
        return self.in_frame(self.routine.frame.of(variable) + offset)

    def in_frame(self, address: int) -> Value:
        pointer = self.routine.frame_pointer
        return self.same("add", pointer, address) if pointer else Constant(address, 64)

    def assign(self, target: Operand, value: Value, type_: str | None = None) -> None:
        """Write a result of `type_`. A wider register gets it extended by its sign."""
        if isinstance(target, list) and len(target) == 1:
            target = target[0]
        if target is None:
            return
        if not isinstance(target, Register) or target.bits > 64:
            raise Unsupported
        signed = bool(type_ and type_[0] == "s")
        if type_ and signed and BITS[type_] < min(target.bits, 32):
            value = self.keep_low(self.op("sign_extend", value, BITS[type_]), target.bits)
        if target.bits == 64:
            value = self.widen(value, signed)
        elif value.bits == 64:
            value = self.keep_low(value, target.bits)
        last = self.ops[-1] if self.ops else None
        if last and last.d is value and isinstance(value, Register) and value.is_temporary:
            last.d = target
        else:
            self.emit(f"mov.{max(target.bits, 32)}", target, value)

    def result(self, value: Value) -> None:
        self.assign(self.operands[0], value)

    def targets(self, operands: Iterable[Operand], bits: int) -> list[Register]:
        """Registers for an operation to write straight into, which must be as wide as its own."""
        registers = [temporary(bits) if x is None else x for x in operands]
        if not all(isinstance(x, Register) and max(x.bits, 32) == max(bits, 32) for x in registers):
            raise Unsupported
        return registers

    def in_halves(self, compute: Callable[..., Value], *packed: Value) -> Value:
        """Apply `compute` to the low and to the high 16 bits."""
        low = compute(*(self.keep_low(x, 16) for x in packed))
        return self.op("pack.16", low, compute(*(self.op("shr.u32", x, 16) for x in packed)))


def vector(operand: Operand) -> list[Operand]:
    return operand if isinstance(operand, list) else [operand]


def _is_hint(modifier: str) -> bool:
    return modifier in _HINTS or modifier.startswith(("L1::", "L2::"))


def _literal(number: int | Real, type_: str) -> int:
    if type_ == "pred":
        return -bool(number)
    if isinstance(number, Real):
        if number.width == BITS[type_] or type_ not in (*_FLOATS, "b32"):
            return number.bits
        raw = number.bits.to_bytes(number.width // 8, "little")
        (value,) = struct.unpack("f" if number.width == 32 else "d", raw)
        with np.errstate(over="ignore"):
            return int.from_bytes(np.array(value, _FLOATS.get(type_, "f4")).tobytes(), "little")
    return number
