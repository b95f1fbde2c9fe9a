"""Rules for calls and returns.

Each function has registers of its own, and a frame in local memory for its arrays, its parameters
and the address to return to. A function that may call itself saves its registers there too.
"""

from megnb.backends.cpu.abi import Space
from megnb.backends.cpu.lowering import memory
from megnb.backends.cpu.lowering.builder import Builder, lowers
from megnb.backends.cpu.lowering.code import Constant, Op, Unsupported, Value, temporary
from megnb.backends.ptx.syntax import Address, Function, Operand, Register, Special, Variable

_RETURN_ADDRESS = "return address"


def parts_of(operands: list[Operand]) -> tuple[list[Operand], Operand, list[Operand]]:
    """The results, the function or the register that points to it, and the arguments."""
    results = operands[0] if isinstance(operands[0], list) else None
    callee, *rest = operands[results is not None :]
    return results or [], callee, rest[0] if rest and isinstance(rest[0], list) else []


def fits(function: Function, results: list[Operand], arguments: list[Operand]) -> bool:
    pairs = (function.results, results), (function.parameters, arguments)
    return all(
        [x.size for x in formal] == [getattr(x, "size", None) for x in actual]
        for formal, actual in pairs
    )


def _load(b: Builder, address: Value, size: int, offset: int = 0) -> Register:
    memory.load(
        b, Address(_held(b, address), offset), Space.LOCAL, [value := temporary(8 * size)], size
    )
    return value


def _store(b: Builder, address: Value, value: Value, size: int, offset: int = 0) -> None:
    memory.store(b, Address(_held(b, address), offset), Space.LOCAL, [value], size)


def _held(b: Builder, value: Value) -> Register:
    return value if isinstance(value, Register) else b.same("mov", value)


def _copy(b: Builder, source: Value, to: Value, size: int) -> None:
    step = next(step for step in (8, 4, 2, 1) if size % step == 0)
    for offset in range(0, size, step):
        _store(b, to, _load(b, source, step, offset), step, offset)


@lowers("call")
def _call(b: Builder) -> None:
    results, callee, arguments = parts_of(b.operands)
    if b.statement.guard or not all(isinstance(x, Variable) for x in (*results, *arguments)):
        raise Unsupported
    if isinstance(callee, Function) and callee.text is None:
        return _call_built_in(b, callee.name, results, arguments)
    if isinstance(callee, Function):
        if not fits(callee, results, arguments):
            raise Unsupported
        return _call_function(b, callee, results, arguments)
    pointer, end = b.value(callee, "u64"), Op("nothing")
    for function in b.routine.kernel.pointed_functions:
        if fits(function, results, arguments):
            following = Op("nothing")
            is_another = b.op("ne.64", pointer, b.routine.kernel.function_address(function))
            b.emit("branch", guard=is_another, offset=following)
            _call_function(b, function, results, arguments)
            b.emit("branch", offset=end)
            b.ops.append(following)
    b.emit("unsupported", offset=b.routine.kernel.refusal("calls through a wrong pointer"))
    b.ops.append(end)


def _call_function(
    b: Builder, function: Function, results: list[Variable], arguments: list[Variable]
) -> None:
    caller, callee = b.routine, b.routine.kernel.routines[function]
    pointer = caller.kernel.frame_pointer
    saved = [*caller.flow.writers] if caller.is_recursive else []
    slots = [(x, caller.frame.address(x, 8), max(x.bits, 32) // 8) for x in saved]

    def in_callee(address: int) -> Value:
        return b.same("add", b.in_frame(address), Constant(0, 64, caller.frame))

    start = b.same("mov", in_callee(0))
    b.emit("enter", None, start, offset=callee.frame)
    for register, address, size in slots:
        _store(b, b.in_frame(address), register, size)
    for formal, actual in zip(function.parameters, arguments, strict=True):
        _copy(b, b.address_of(actual), in_callee(callee.frame.of(formal)), formal.size)
    call = Op("call", offset=callee.blocks[0])
    _store(b, in_callee(callee.frame.address(_RETURN_ADDRESS, 4)), Constant(1, 32, call), 4)
    b.emit("mov.64", pointer, start)
    b.ops.append(call)
    b.ops.append(Op("sub.64", pointer, pointer, Constant(0, 64, caller.frame)))
    for register, address, size in slots:
        b.emit(f"mov.{8 * size}", register, _load(b, b.in_frame(address), size))
    for formal, actual in zip(function.results, results, strict=True):
        _copy(b, in_callee(callee.frame.of(formal)), b.address_of(actual), formal.size)


def _call_built_in(
    b: Builder, name: str, results: list[Variable], arguments: list[Variable]
) -> None:
    if name not in ("vprintf", "__assertfail"):
        raise Unsupported(f"calls {name}")
    text, values = (_load(b, b.address_of(x), 8) for x in arguments[:2])
    count = b.op("printf" if name == "vprintf" else "assert", text, values)
    for result in results:
        _store(b, b.address_of(result), count, 4)


@lowers("ret")
def _return(b: Builder) -> None:
    if b.routine.function.is_kernel:
        b.emit("exit")
    else:
        address = b.in_frame(b.routine.frame.address(_RETURN_ADDRESS, 4))
        b.emit("return", None, _load(b, address, 4))


@lowers("exit", "trap")
def _end(b: Builder) -> None:
    # A grid's barrier traps if the driver has left no workspace for it in these registers.
    if b.statement.is_of_groups and any(
        Special("envreg1") in x.operands for x in b.routine.flow.statements
    ):
        raise Unsupported("needs a cooperative launch")
    b.emit(b.name)
