"""Rules for the tensor cores: mma, wmma, wgmma, and the moves of their fragments."""

import re
from typing import NamedTuple

from megnb.backends.cpu import abi
from megnb.backends.cpu.abi import Space
from megnb.backends.cpu.lowering import memory, warps
from megnb.backends.cpu.lowering.builder import Builder, lowers, vector
from megnb.backends.cpu.lowering.code import ZERO, Op, Unsupported, Value, temporary
from megnb.backends.ptx.syntax import BITS, Address, Operand

# These follow runtime/tensor_cores.h.
_ELEMENTS = ["f16", "bf16", "tf32", "e4m3", "e5m2", "f32", "f64"]
_ELEMENTS += ["s8", "u8", "s4", "u4", "b1", "s32"]
_FP8 = ("e4m3", "e5m2")
_OPTIONS_INDEX = 13
_SATURATES, _XORS, _NEGATES, _TRANSPOSES_A, _TRANSPOSES_B, _AS_HALVES = (
    1 << bit for bit in range(6)
)


class Shape(NamedTuple):
    m: int
    n: int
    k: int


def _take_shape(b: Builder) -> Shape:
    for modifier in b.modifiers:
        if sizes := re.fullmatch(r"m(\d+)n(\d+)k(\d+)", modifier):
            b.take(modifier)
            return Shape(*map(int, sizes.groups()))
    raise Unsupported


def _registers(rows: int, columns: int, type_: str) -> int:
    """How many each lane needs for a matrix."""
    count, rest = divmod(rows * columns * min(BITS[type_], 32), 32 * 32)
    if rest or rows % 8 or not 0 < rows * columns <= 32 * 256:
        raise Unsupported
    return count


def _summation(b: Builder, type_: str, k: int) -> tuple[int, int]:
    """The terms of a block, and the bits kept below its largest (Khattak and Mikaitis, 2025)."""
    is_hopper = b.routine.kernel.arch >= 90
    if type_ in _FP8 and not _is_widened(b, type_):
        return 32 if is_hopper else 16, 13
    if type_ == "tf32":  # ptxas makes two instructions of a wmma's K
        return min(8 if is_hopper and b.name != "wmma" else 4, k), 24 + is_hopper
    return min(16 if is_hopper else 8, k), 24 + is_hopper


def _is_widened(b: Builder, type_: str) -> bool:
    """Hopper's mma has no fp8, so ptxas converts it to float16."""
    return type_ in _FP8 and b.name == "mma" and b.routine.kernel.arch >= 90


def _product(b: Builder, name: str, shape: Shape, types: list[str], operands: list[Operand]) -> Op:
    """`types` and `operands` are those of D, A, B and C. An operand that is in memory is []."""
    m, n, k = shape
    sizes = (m, n), (m, k), (n, k), (m, n)
    fragments: list[list[Value]] = []
    for operand, type_, size in zip(operands, types, sizes, strict=True):
        count, bits = _registers(*size, type_), max(BITS[type_], 32)
        parts = vector(operand)[:count]  # wmma holds half-precision operands twice
        if len(parts) not in (0, count) or count > 128 or (bits == 64 and max(shape) > 16):
            raise Unsupported
        fragments.append(
            [b.value(x, f"b{bits}") for x in parts] if fragments else [*b.targets(parts, bits)]
        )
    options = _SATURATES * bool(b.take("satfinite")) | _XORS * (b.take("xor", "and") == "xor")
    options |= _AS_HALVES * _is_widened(b, types[1])
    b.take("popc")
    if options & _SATURATES and types[0] != "s32":
        raise Unsupported
    header = [*shape, *map(_ELEMENTS.index, types), *map(len, fragments)]
    header += [*_summation(b, types[1], k), options]
    items = [*header, *(x for fragment in fragments for x in fragment)]
    return b.emit(name, items=items, written=len(fragments[0]))


@lowers("mma")
def _mma(b: Builder) -> None:
    shape = _take_shape(b)
    if (b.take("row"), b.take("col")) != ("row", "col"):
        raise Unsupported
    _product(b, "mma", shape, b.types, b.operands)


@lowers("wgmma")
def _wgmma(b: Builder) -> None:
    b.routine.kernel.has_descriptors = True
    if b.take("fence"):  # ptxas adds any that is missing
        b.emit("nothing")
    elif b.take("commit_group"):
        b.emit("wgmma.commit")
    elif b.take("wait_group"):
        b.emit("wgmma.wait", offset=int(b.operands[0]))
    elif b.take("mma_async"):
        _start_wgmma(b)
    else:
        raise Unsupported


def _start_wgmma(b: Builder) -> None:
    d, a, descriptor, accumulates, *rest = b.operands
    shape, is_in_registers = _take_shape(b)._replace(m=16), isinstance(a, list)
    if shape.k * BITS[b.types[1]] != 256 or b.types[1] == "b1":
        raise Unsupported
    sources = [ZERO if is_in_registers else b.value(a, "b64"), b.value(descriptor, "b64")]
    sources.append(b.value(accumulates, "pred"))
    op = _product(
        b, "wgmma", shape, [*b.types, b.types[0]], [d, a if is_in_registers else [], [], d]
    )
    op.a, op.b, op.c = sources
    scales, transposes = rest[:2], [0, 0, *rest[2:]][-2:]
    options = _NEGATES * (scales.count(-1) == 1)
    options |= _TRANSPOSES_A * bool(transposes[0]) | _TRANSPOSES_B * bool(transposes[1])
    op.items[_OPTIONS_INDEX] |= options


@lowers("ldmatrix", "stmatrix")
def _move_matrices(b: Builder) -> None:
    loads = b.name == "ldmatrix"
    registers, address = b.operands if loads else b.operands[::-1]
    parts = vector(registers)
    if not (b.take("m8n8") and b.take(f"x{len(parts)}") and b.type == "b16" and len(parts) <= 4):
        raise Unsupported
    memory.take_space(b)
    items = b.targets(parts, 32) if loads else [b.value(x, "b32") for x in parts]
    op = memory.access(b, b.name, address, Space.SHARED, items=items, count=len(parts))
    op.written, op.mode = len(parts) * loads, bool(b.take("trans"))
    if loads and b.routine.flow.may_go_unused(b.statement):
        op.flags |= abi.SPECULATIVE | abi.WHOLE_WARP


@lowers("movmatrix")
def _transpose(b: Builder) -> None:
    b.take("m8n8")
    b.take("trans")
    b.emit("movmatrix", *b.targets(b.operands[:1], 32), b.source(1, "b32"))


@lowers("wmma")
def _wmma(b: Builder) -> None:
    shape = _take_shape(b)
    if not b.take("mma"):
        return _move_fragment(b, shape)
    b.take("row", "col")
    b.take("row", "col")
    b.take("rn")
    types = b.types if len(b.types) == 4 else [b.types[0], "f16", "f16", b.types[1]]
    _product(b, "mma", shape, types, b.operands)


def _corners(rows: int, columns: int, width: int, along_first: bool) -> list[tuple[int, int]]:
    """Of a fragment's tiles, in the order that runtime/tensor_cores.h describes."""
    corners = [(row, column) for row in range(0, rows, 8) for column in range(0, columns, width)]
    return corners if along_first else sorted(corners, key=lambda corner: corner[::-1])


def _move_fragment(b: Builder, shape: Shape) -> None:
    """wmma.load and wmma.store, as plain accesses of each lane."""
    loads, role = b.take("load", "store") == "load", b.take("a", "b", "c", "d")
    registers, address, *stride = b.operands if loads else [*b.operands[1::-1], *b.operands[2:]]
    m, n, k = shape
    rows, columns = {"a": (m, k), "b": (n, k)}.get(role, (m, n))
    is_by_rows = (b.take("row", "col") == "row") != (role == "b")
    space, bits = memory.take_space(b), BITS[b.type]
    per_register = max(32 // bits, 1)
    per_lane = per_register if role in "ab" else 2
    step = b.value(stride[0] if stride else columns if is_by_rows else rows, "u32")
    pitch = b.op("shr.u32", b.op("mul.32", step, bits), 3)
    base, offset = memory.split_address(b, address)
    lane = b.op("laneid")
    quad, first = b.op("shr.u32", lane, 2), b.op("mul.32", b.op("and.32", lane, 3), per_lane)

    def address_of(row: int, column: int) -> Address:
        indices = b.op("add.32", quad, row), b.op("add.32", first, column)
        major, minor = indices if is_by_rows else indices[::-1]
        within = b.op("mad.32", major, pitch, b.op("shr.u32", b.op("mul.32", minor, bits), 3))
        return Address(b.same("add", base, b.widen(within) if base.bits == 64 else within), offset)

    per_access = per_register if is_by_rows else 1
    size, pieces = per_access * bits // 8, per_register // per_access
    places = [
        (row, column + index)
        for row, column in _corners(rows, columns, 4 * per_lane, role == "b")
        for index in range(0, per_lane, per_access)
    ]
    warps.sync_warp(b)
    if space == Space.SHARED and role in "ab" and (b.type == "f16" or (bits == 8 and is_by_rows)):
        # ptxas makes ldmatrix of these, so each row must be aligned for a load of 16 bytes.
        row = b.op("mul.32", quad, pitch)
        start = Address(b.same("add", base, b.widen(row) if base.bits == 64 else row), offset)
        check = memory.load(b, start, space, [temporary(64), temporary(64)], 8)
        check.counted_bytes = 0
    for number, register in enumerate(vector(registers)):
        own = [places[(number * pieces + index) % len(places)] for index in range(pieces)]
        if loads:
            whole: Value = ZERO
            for index, place in enumerate(own):
                memory.load(b, address_of(*place), space, [part := temporary(bits)], size)
                whole = b.op("or.32", whole, b.op("shl.32", part, index * bits)) if index else part
            b.assign(register, whole)
        else:
            whole = b.value(register, f"b{max(bits, 32)}")
            for index, place in enumerate(own):
                value = b.op("shr.u32", whole, index * bits) if index else whole
                memory.store(b, address_of(*place), space, [value], size)
    warps.sync_warp(b)
