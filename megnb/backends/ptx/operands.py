"""Read an instruction's operands."""

import ast
import operator
import re
import struct
from collections.abc import Callable
from typing import Any

from megnb.backends.ptx.syntax import BITS, Address, Both, Negated, Operand, Real, Register, Special

_PARTS = re.compile(r"(?:\{[^}]*\}|\[[^\]]*\]|\([^)]*\)|[^,])+")
_NAME_AND_OFFSET = re.compile(r"([A-Za-z_$%][\w$]*(?:\.[xyzw])?)\s*(?:([-+].*))?", re.DOTALL)
_OPERATORS: dict[type, Callable[..., int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda a, b: int(a / b),
    ast.Mod: operator.mod,
    ast.LShift: lambda a, b: a << (b & 63),
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Invert: operator.invert,
}


class Scope:
    """The names between a pair of braces. Malformed text raises ValueError."""

    def __init__(self, outer: "Scope | None" = None) -> None:
        self.outer = outer
        self.names: dict[str, Any] = {}
        self.ranges: dict[str, tuple[int, str]] = {}  # "%r" of %r<9>: its count and type
        self._read: dict[str, Operand] = {"_": None, "WARP_SZ": 32}

    def find(self, name: str) -> Any:
        if name in self.names:
            return self.names[name]
        stem = name.rstrip("0123456789")
        count, type_ = self.ranges.get(stem, (0, ""))
        if stem != name and int(name[len(stem) :]) < count:
            return self.names.setdefault(name, Register(BITS[type_], type_ == "pred"))
        return self.outer.find(name) if self.outer else None

    def operands(self, text: str) -> list[Operand]:
        is_nested = "{" in text or "[" in text or "(" in text
        parts = _PARTS.findall(text) if is_nested else text.split(",")
        return [self.operand(part.strip()) for part in parts] if text.strip() else []

    def operand(self, text: str) -> Operand:
        if text not in self._read:
            self._read[text] = self._parse(text)
        return self._read[text]

    def _parse(self, text: str) -> Operand:
        if not text:
            raise ValueError("an operand is missing")
        if text[0] == "[" and text[-1] == "]":
            inner, *coordinates = self.operands(text[1:-1])
            address = inner if isinstance(inner, Address) else Address(inner)
            return address._replace(coordinates=coordinates[0]) if coordinates else address
        if text[0] + text[-1] in ("{}", "()") and not re.match(r"\(\s*[-(~\d]", text):
            return self.operands(text[1:-1])
        if text[0] == "!":
            return Negated(self.operand(text[1:].strip()))
        if text[0] in "0123456789-+(~.":
            return number(text)
        if "|" in text:
            return Both(*(self.operand(part.strip()) for part in text.split("|", 1)))
        parts = _NAME_AND_OFFSET.fullmatch(text)
        if parts and (found := self.find(parts[1])):
            return Address(found, integer(parts[2])) if parts[2] else found
        if re.fullmatch(r"%[a-z_]{3,}[\w.]*", text):
            return Special(text[1:])
        raise ValueError(f"{text} is not declared")


def number(text: str) -> int | Real:
    if hexadecimal := re.fullmatch(r"(-?)0([fFdD])([0-9a-fA-F]+)", text):
        width = 32 if hexadecimal[2] in "fF" else 64
        return Real(int(hexadecimal[3], 16) ^ bool(hexadecimal[1]) << width - 1, width)
    if re.fullmatch(r"[-+]?(\d*\.\d*|\d+(?=[eE]))([eE][-+]?\d+)?", text):
        return Real(int.from_bytes(struct.pack("<d", float(text)), "little"), 64)
    return integer(text)


def integer(text: str) -> int:
    """The value of a constant expression, which is written as in C."""
    try:
        return int(text, 0)
    except ValueError:
        python = re.sub(r"\b0(?=\d)", "0o", re.sub(r"(?<=[\da-fA-F])U\b", "", text.strip()))
    try:
        return _evaluate(ast.parse(python, mode="eval").body)
    except (SyntaxError, KeyError, ArithmeticError, RecursionError):
        raise ValueError(f"{text} is not a number") from None


def _evaluate(node: ast.expr) -> int:
    if isinstance(node, ast.BinOp):
        return _OPERATORS[type(node.op)](_evaluate(node.left), _evaluate(node.right))
    if isinstance(node, ast.UnaryOp):
        return _OPERATORS[type(node.op)](_evaluate(node.operand))
    if isinstance(node, ast.Constant) and isinstance(node.value, int):
        return node.value
    raise SyntaxError
