"""Rules for integer and bit instructions, and for moves."""

from megnb.backends.cpu.lowering import reals
from megnb.backends.cpu.lowering.builder import Builder, lowers
from megnb.backends.cpu.lowering.code import ZERO, Constant, Unsupported, Value
from megnb.backends.ptx.syntax import BITS, Register

# The selectors of prmt's modes, for the last two bits of its control being 3, 2, 1 and 0.
_PERMUTATIONS = {
    "f4e": 0x6543_5432_4321_3210,
    "b4e": 0x0123_7012_6701_5670,
    "rc8": 0x3333_2222_1111_0000,
    "ecl": 0x3333_3222_3211_3210,
    "ecr": 0x3210_2210_1110_0000,
    "rc16": 0x3232_1010_3232_1010,
}


def full_type(type_: str) -> str:
    """The type that an integer is computed in."""
    return ("s" if type_[0] == "s" else "u") + str(max(BITS[type_], 32))


def _finish(b: Builder, value: Value) -> None:
    b.result(b.keep_low(value, BITS[b.type]))


def _typed(b: Builder, name: str, *sources: Value | int) -> Register:
    return b.op(f"{name}.{full_type(b.type)}", *sources, wide=BITS[b.type] == 64)


def _clamp_to_int32(b: Builder, wide: Value) -> Value:
    wide = b.op("min.s64", wide, Constant(2**31 - 1, 64), wide=True)
    return b.op("max.s64", wide, Constant(2**64 - 2**31, 64), wide=True)


@lowers("add", "sub", "addc", "subc")
def _add(b: Builder) -> None:
    if b.type in reals.TYPES:
        return reals.arithmetic(b)
    name, x, y = b.name[:3], b.source(1), b.source(2)
    if b.statement in b.routine.local_arrays:
        y = Constant(b.routine.local_arrays[b.statement][1], 64)
    if b.type.endswith("x2"):
        b.result(b.in_halves(lambda p, q: b.same(name, p, q), x, y))
    elif b.take("sat"):
        b.result(_clamp_to_int32(b, b.same(name, b.widen(x, True), b.widen(y, True))))
    else:
        _finish(b, _with_carry(b, name, x, y))


def _with_carry(b: Builder, name: str, x: Value, y: Value) -> Value:
    """The flag is the adder's carry, which for a subtraction means that nothing was borrowed."""
    takes_carry, gives_carry = b.name.endswith("c"), b.take("cc")
    if not (takes_carry or gives_carry):
        return b.same(name, x, y)
    y, flag, unsigned = b.invert(y) if name == "sub" else y, b.routine.carry, f"u{max(x.bits, 32)}"
    carry = flag if takes_carry else Constant(name == "sub")
    partial = b.same("add", x, y)
    total = b.same("add", partial, b.widen(carry) if x.bits == 64 else carry)
    if gives_carry:
        wraps = b.op(f"lt.{unsigned}", partial, x), b.op(f"lt.{unsigned}", total, partial)
        b.assign(flag, b.same("and", b.same("or", *wraps), 1))
    return total


@lowers("mul", "mad", "madc", "mul24", "mad24")
def _multiply(b: Builder) -> None:
    if b.type in reals.TYPES:
        return reals.arithmetic(b)
    part, bits, adds = b.take("lo", "hi", "wide") or "lo", BITS[b.type], b.name.startswith("mad")
    x, y = b.integer(b.operands[1], b.type), b.integer(b.operands[2], b.type)
    if b.name == "mad" and part == "lo" and not b.modifiers:
        return _finish(b, b.same("mad", x, y, b.source(3)))
    product: Value
    if b.name.endswith("24"):
        x, y = (_typed(b, "bfe", value, 0, 24) for value in (x, y))
        whole = b.op(f"mul.wide.{b.type}", x, y, wide=True)
        product = b.op("low", b.op("shr.u64", whole, 16 * (part == "hi"), wide=True))
    elif part == "lo" or bits == 16:
        product = b.same("mul", x, y)
        product = b.op("shr.u32", product, 16) if part == "hi" else product
    else:
        product = b.op(f"mul.{part}.{b.type}", x, y, wide=part == "wide" or bits == 64)
    bits <<= part == "wide"
    if adds and b.take("sat"):
        product = _clamp_to_int32(
            b, b.same("add", *(b.widen(v, True) for v in (product, b.source(3))))
        )
    elif adds:
        product = _with_carry(b, "add", product, b.source(3, f"b{bits}"))
    b.result(b.keep_low(product, bits))


@lowers("div", "rem", "min", "max")
def _by_sign(b: Builder) -> None:
    if b.type in reals.TYPES:
        return reals.arithmetic(b)
    type_, rectifies = b.type.removesuffix("x2"), b.take("relu")

    def compute(*pair: Value) -> Value:
        is_narrow = type_ == "s16"
        x, y = (b.op("sign_extend", v, 16) if is_narrow else v for v in pair)
        value = b.op(f"{b.name}.{full_type(type_)}", x, y, wide=BITS[type_] == 64)
        return b.op("max.s32", value, 0) if rectifies else value

    x, y = b.source(1), b.source(2)
    _finish(b, compute(x, y) if type_ == b.type else b.in_halves(compute, x, y))


@lowers("abs", "neg")
def _sign(b: Builder) -> None:
    if b.type in reals.TYPES:
        return reals.arithmetic(b)
    x = b.integer(b.operands[1], b.type)
    negated = b.name == "neg" and b.same("sub", Constant(0, max(x.bits, 32)), x)
    _finish(b, negated or _typed(b, "abs", x))


@lowers("sad")
def _absolute_difference(b: Builder) -> None:
    x, y = b.integer(b.operands[1], b.type), b.integer(b.operands[2], b.type)
    difference = b.same("sub", _typed(b, "max", x, y), _typed(b, "min", x, y))
    _finish(b, b.same("add", difference, b.source(3)))


@lowers("vabsdiff2", "vabsdiff4")
def _absolute_differences(b: Builder) -> None:
    """The video instructions that `__vabsdiffu4`, `__vsadu4` and their kin still make."""
    bits, sums = 32 // int(b.name[-1]), b.take("add")
    total = b.source(3) if sums else ZERO
    for start in range(0, 32, bits):
        x, y = (b.op(f"bfe.{b.types[i]}", b.source(i), start, bits) for i in (1, 2))
        part = b.op("abs.s32", b.op("sub.32", x, y))
        total = b.op(
            "add.32", total, part if sums else b.op("shl.32", b.keep_low(part, bits), start)
        )
    b.result(total)


@lowers("dp4a")
def _dot_of_bytes(b: Builder) -> None:
    b.result(b.op(f"dp4a.{b.types[0]}.{b.types[1]}", b.source(1), b.source(2), b.source(3)))


@lowers("dp2a")
def _dot_of_pairs(b: Builder) -> None:
    first, total = 16 * (b.take("lo", "hi") == "hi"), b.source(3)
    for i in range(2):
        x = b.op(f"bfe.{b.types[0]}", b.source(1), 16 * i, 16)
        total = b.same("mad", x, b.op(f"bfe.{b.types[1]}", b.source(2), first + 8 * i, 8), total)
    b.result(total)


@lowers("and", "or", "xor")
def _logic(b: Builder) -> None:
    b.result(b.same(b.name, b.source(1), b.source(2)))


@lowers("not")
def _not(b: Builder) -> None:
    _finish(b, b.invert(b.source(1)))


@lowers("cnot")
def _is_zero(b: Builder) -> None:
    x = b.source(1)
    b.result(b.same("and", b.op(f"eq.{max(x.bits, 32)}", x, ZERO), 1))


@lowers("lop3")
def _truth_table(b: Builder) -> None:
    """As and, or and xor, which know which unset bits matter."""

    def expand(table: int, inputs: list[Value]) -> Value:
        half = 1 << len(inputs) >> 1
        if not inputs:
            return Constant(-table & 0xFFFFFFFF)
        if_clear, if_set = table & (1 << half) - 1, table >> half
        low = expand(if_clear, inputs[1:])
        if if_clear == if_set:
            return low
        if if_clear ^ if_set == (1 << half) - 1:
            return b.same("xor", inputs[0], low) if if_clear else inputs[0]
        high = b.same("and", inputs[0], expand(if_set, inputs[1:]))
        return b.same("or", high, b.same("and", b.invert(inputs[0]), low)) if if_clear else high

    b.result(expand(b.operands[4] & 0xFF, [b.source(i) for i in (1, 2, 3)]))


@lowers("shl")
def _shift_left(b: Builder) -> None:
    _finish(b, b.same("shl", b.source(1), b.source(2, "u32")))


@lowers("shr")
def _shift_right(b: Builder) -> None:
    _finish(b, _typed(b, "shr", b.integer(b.operands[1], b.type), b.source(2, "u32")))


def _count(b: Builder, index: int) -> Value:
    count = b.source(index, "u32")
    return (
        b.op("and.32", count, 31)
        if b.take("wrap", "clamp") == "wrap"
        else b.op("min.u32", count, 32)
    )


@lowers("shf")
def _funnel_shift(b: Builder) -> None:
    b.result(b.op(f"shf.{b.take('l', 'r')}", b.source(1), b.source(2), _count(b, 3)))


@lowers("szext")
def _extend(b: Builder) -> None:
    b.result(_typed(b, "bfe", b.source(1), 0, _count(b, 2)))


@lowers("bmsk")
def _bit_mask(b: Builder) -> None:
    name, limit = ("and.32", 31) if b.take("wrap", "clamp") == "wrap" else ("min.u32", 32)
    position, length = (b.op(name, b.source(i), limit) for i in (1, 2))
    b.result(b.op("bfi.32", -1, 0, b.op("pack.16", position, length)))


@lowers("bfe")
def _extract(b: Builder) -> None:
    b.result(_typed(b, "bfe", b.source(1), b.source(2, "u32"), b.source(3, "u32")))


@lowers("bfi")
def _insert(b: Builder) -> None:
    field = b.op("pack.16", b.source(3, "u32"), b.source(4, "u32"))
    b.result(b.same("bfi", b.source(1), b.source(2), field))


@lowers("prmt")
def _permute(b: Builder) -> None:
    selectors = b.source(3)
    if mode := b.take(*_PERMUTATIONS):
        shift = b.op("shl.32", b.op("and.32", selectors, 3), 4)
        table = Constant(_PERMUTATIONS[mode], 64)
        selectors = b.op("low", b.op("shr.u64", table, shift, wide=True))
    b.result(b.op("prmt", b.source(1), b.source(2), selectors))


@lowers("popc")
def _population(b: Builder) -> None:
    b.result(b.op("popc", b.widen(b.source(1))))


@lowers("clz")
def _leading_zeros(b: Builder) -> None:
    b.result(b.op("sub.32", BITS[b.type] - 1, b.op("bfind", b.widen(b.source(1)))))


@lowers("bfind")
def _highest_bit(b: Builder) -> None:
    x, top = b.source(1), BITS[b.type] - 1
    if b.type[0] == "s":
        x = b.same("xor", x, _typed(b, "shr", x, top))
    found = b.op("bfind", b.widen(x))
    if b.take("shiftamt"):
        found = b.select(b.op("eq.32", found, -1), found, b.op("sub.32", top, found))
    b.result(found)


@lowers("brev")
def _reverse(b: Builder) -> None:
    reverse = b.op("brev", b.widen(b.source(1)), wide=True)
    b.result(reverse if BITS[b.type] == 64 else b.op("high", reverse))


@lowers("fns")
def _nth_one(b: Builder) -> None:
    b.result(b.op("fns", b.source(1), b.source(2), b.source(3)))


@lowers("mov")
def _move(b: Builder) -> None:
    target, source = b.operands
    bits = BITS[b.type]
    if isinstance(source, list) and len(source) > 1:
        each = bits // len(source)
        parts = [b.value(x, f"b{each}") for x in source]
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            if each == 8:
                parts = [b.op("prmt", low, high, 0x1140) for low, high in pairs]
            else:
                parts = [b.op(f"pack.{each}", *pair, wide=each == 32) for pair in pairs]
            each *= 2
        b.result(parts[0])
    elif isinstance(target, list) and len(target) > 1:
        each, whole = bits // len(target), b.source(1)
        if each > 32:
            raise Unsupported
        words = [b.op("low", whole), b.op("high", whole)] if bits == 64 else [b.same("mov", whole)]
        for index, part in enumerate(target):
            word, shift = divmod(index * each, 32)
            piece = b.op("shr.u32", words[word], shift) if shift else words[word]
            b.assign(part, b.keep_low(piece, each))
    else:
        b.result(b.source(1))
