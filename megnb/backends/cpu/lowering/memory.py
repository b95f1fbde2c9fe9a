"""Rules for loads, stores, atomics, fences and addresses."""

from collections.abc import Iterable
from typing import Any

from megnb.backends.cpu import abi
from megnb.backends.cpu.abi import Space, Strength
from megnb.backends.cpu.lowering.builder import Builder, lowers, vector
from megnb.backends.cpu.lowering.code import ZERO, Constant, Op, Unsupported, Value, temporary
from megnb.backends.ptx.syntax import BITS, Address, Operand, Register, Variable

SPACES = dict.fromkeys(("global", "const"), Space.GLOBAL) | {"local": Space.LOCAL}
SPACES |= dict.fromkeys(("shared", "shared::cta", "shared::cluster"), Space.SHARED)
_PARAMETERS = ("param", "param::entry", "param::func")
_ORDERS = {"relaxed": 0, "acquire": abi.ACQUIRES, "release": abi.RELEASES}
_ORDERS |= dict.fromkeys(("acq_rel", "sc"), abi.ACQUIRES | abi.RELEASES)
_SCOPES = {"cta": abi.BLOCK_SCOPE, "cluster": abi.BLOCK_SCOPE, "gpu": 0, "gl": 0, "sys": 0}
_UPDATES = ("exch", "cas", "add", "and", "or", "xor", "inc", "dec", "min", "max")


def take_space(b: Builder) -> Space:
    if b.take(*_PARAMETERS):  # a kernel's are constants, and a function's are in its frame
        return Space.GLOBAL if b.routine.function.is_kernel else Space.LOCAL
    return SPACES.get(b.take(*SPACES), Space.GENERIC)


def take_ordering(b: Builder, default: str = "relaxed") -> int:
    return _ORDERS[b.take(*_ORDERS) or default] | _SCOPES.get(b.take(*_SCOPES), 0)


def split_address(b: Builder, address: Operand) -> tuple[Value, int]:
    if not isinstance(address, Address):
        raise Unsupported
    base, offset = address.base, address.offset
    if isinstance(base, Register):
        return base, offset
    return (b.address_of(base) if isinstance(base, Variable) else b.value(base, "u64")), offset


def access(
    b: Builder, name: str, address: Operand, space: Space, d: Register | None = None, /, **rest: Any
) -> Op:
    """Emit an operation on memory. A variable is always in its own space."""
    base, offset = split_address(b, address)
    if isinstance(address.base, Variable):
        is_constant = address.base in b.routine.kernel.parameter_offsets
        space = Space.GLOBAL if is_constant else SPACES.get(address.base.space, Space.LOCAL)
    op = b.emit(name, d, base, offset=offset, space=space, **rest)
    op.flags |= abi.WIDE_ADDRESS * (base.bits == 64) | abi.HAS_LINE * b.statement.has_line
    return op


def load(b: Builder, address: Operand, space: Space, targets: list[Register], size: int) -> Op:
    op = access(b, f"load.{size}", address, space, items=[*targets], written=len(targets))
    op.count, op.counted_bytes = len(targets), size * len(targets)
    return op


def store(b: Builder, address: Operand, space: Space, values: list[Value], size: int) -> Op:
    op = access(b, f"store.{size}", address, space, items=[*values])
    op.count, op.counted_bytes = len(values), size * len(values)
    return op


def _qualify(b: Builder, op: Op) -> None:
    """Apply the modifiers that ld and st share."""
    modifiers, flow = b.statement.modifiers, b.routine.flow
    b.take("v2", "v4", "v8")
    if op.counted_bytes not in (1, 2, 4, 8, 16):
        raise Unsupported
    if any(order in modifiers for order in _ORDERS):
        b.take("mmio")
        op.strength = Strength.STRONG
        op.flags |= take_ordering(b) | abi.OBSERVES
    elif b.take("volatile"):
        op.strength = Strength.VOLATILE
        op.flags |= abi.WRITES_BACK * (b.name == "st" and flow.writes_back(b.statement))
    op.flags |= abi.OF_GROUPS * b.statement.is_of_groups
    if b.name == "ld":
        skips_cache = op.strength or "cg" in modifiers or "cv" in modifiers
        if skips_cache and flow.decides_a_branch(b.statement):
            op.flags |= abi.OBSERVES
            op.strength = op.strength and Strength.STRONG
        if flow.starts_a_swap_loop(b.statement):
            op.strength = Strength.STRONG
        if not op.strength and flow.may_go_unused(b.statement):
            op.flags |= abi.SPECULATIVE
    if b.statement.merged_bytes is not None:
        op.counted_bytes = b.statement.merged_bytes
    if any(x in modifiers for x in ("const", *_PARAMETERS)):
        op.counted_bytes = 0  # these go through the constant cache


@lowers("ld", "ldu")
def _load(b: Builder) -> None:
    targets, address, bits = vector(b.operands[0]), b.operands[1], BITS[b.type]
    space, size = take_space(b), bits // 8
    fits = [
        isinstance(x, Register) and (x.bits == bits or (x.bits <= 32 and b.type[0] != "s"))
        for x in targets
    ]
    loaded = [
        x if fit and bits <= x.bits else temporary(bits)
        for x, fit in zip(targets, fits, strict=True)
    ]
    start = b.routine.kernel.parameter_offsets.get(getattr(address, "base", None))
    if start is None:
        _qualify(b, load(b, address, space, loaded, size))
    elif 0 <= address.offset <= address.base.size - size * len(targets):
        b.take("v2", "v4")
        for index, register in enumerate(loaded):
            b.emit(f"parameter.{size}", register, offset=start + address.offset + index * size)
    else:
        raise Unsupported
    for target, value in zip(targets, loaded, strict=True):
        if target is not value:
            b.assign(target, value, b.type)


@lowers("st")
def _store(b: Builder) -> None:
    bits, operands = BITS[b.type], vector(b.operands[1])
    is_ready = (isinstance(x, Register) and bits <= x.bits <= 32 for x in operands)
    values = [
        x if ready else b.value(x, b.type) for x, ready in zip(operands, is_ready, strict=True)
    ]
    _qualify(b, store(b, b.operands[0], take_space(b), values, bits // 8))


def combiner(update: str, type_: str) -> str:
    is_typed = update in ("min", "max") or "f" in type_
    return f"atom.{update}.{type_}" if is_typed else f"atom.{update}"


@lowers("atom", "red")
def _atomic(b: Builder) -> None:
    operands: list[Operand] = b.operands if b.name == "atom" else [None, *b.operands]
    targets, address, values, *rest = operands
    space, flags, update, bits = take_space(b), take_ordering(b), b.take(*_UPDATES), BITS[b.type]
    b.take("noftz")
    b.take("v2", "v4", "v8")
    is_used = b.name == "atom" and b.routine.flow.is_used(b.statement)
    sources = [b.value(x, b.type) for x in vector(values)]
    swapped = b.value(rest[0], b.type) if update == "cas" else ZERO
    results = b.targets(vector(targets), bits) if is_used else [None] * len(sources)
    for index, (result, source) in enumerate(zip(results, sources, strict=True)):
        at = address._replace(offset=address.offset + index * bits // 8)
        op = access(b, combiner(update, b.type), at, space, result, b=source, c=swapped)
        op.bytes, op.strength = bits // 8, Strength.STRONG
        op.counted_bytes = 0 if index else min(bits // 8 * len(sources), 16)
        op.flags |= flags | abi.OBSERVES * is_used


@lowers("membar", "fence")
def _fence(b: Builder) -> None:
    if b.take("proxy"):
        is_async = b.take("async", "async::generic")
        b.modifiers.clear()  # the other proxies see the same memory here
        b.emit("fence.proxy" if is_async else "nothing")
    else:
        b.take("mbarrier_init", "sync_restrict::shared::cta", "sync_restrict::shared::cluster")
        b.emit("fence", flags=take_ordering(b, "acq_rel"))


@lowers("cvta")
def _convert_address(b: Builder) -> None:
    to_space, is_parameter = b.take("to"), "param" in b.modifiers
    tag = take_space(b) << abi.SPACE_SHIFT
    if BITS[b.type] != 64 or (is_parameter and tag):
        raise Unsupported
    address = b.source(1)
    b.result(b.same("sub" if to_space else "add", address, tag) if tag else address)


@lowers("mapa")
def _map_to_block(b: Builder) -> None:
    """A cluster has only this block."""
    b.take("shared::cluster")
    b.result(b.source(1))


@lowers("isspacep")
def _is_in_space(b: Builder) -> None:
    kernel, address = b.routine.kernel, b.source(1, "u64")

    def is_in_any(variables: Iterable[Any]) -> Value:
        found: Value = ZERO
        for variable in variables:
            offset = b.same("sub", address, b.address_of(variable))
            found = b.op("or.32", found, b.op("lt.u64", offset, Constant(variable.size, 64)))
        return found

    # Constants and parameters lie in global memory here, as only the parameters do on a card.
    constants = (x for x in kernel.module.variables if x.space == "const")
    if b.take(*_PARAMETERS):
        return b.result(is_in_any(kernel.parameter_offsets))
    if b.take("const"):
        return b.result(is_in_any(constants))
    space, tag = take_space(b), b.op("shr.u64", address, abi.SPACE_SHIFT, wide=True)
    is_there = b.op("eq.64", tag, Constant(space, 64))
    b.result(is_there if space else b.op("and.32", is_there, b.invert(is_in_any(constants))))


@lowers("prefetch", "prefetchu", "applypriority", "discard", "nanosleep", "pmevent")
@lowers("griddepcontrol", "setmaxnreg")
def _nothing(b: Builder) -> None:
    b.modifiers.clear()
    b.emit("nothing")


@lowers("createpolicy")
def _cache_policy(b: Builder) -> None:
    b.modifiers.clear()
    b.result(Constant(0, 64))
