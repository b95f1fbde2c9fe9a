"""Lower a kernel and each function that it may call."""

import itertools
import re
from collections import defaultdict

from megnb.backends.cpu import abi
from megnb.backends.cpu.lowering import (  # noqa: F401  (importing them registers their rules)
    calls,
    choices,
    comparisons,
    conversions,
    copies,
    flow,
    integers,
    matrices,
    ptxas,
    warps,
)
from megnb.backends.cpu.lowering.builder import RULES, Builder
from megnb.backends.cpu.lowering.code import Constant, Frame, Op, Unsupported
from megnb.backends.cpu.lowering.dataflow import Dataflow
from megnb.backends.cpu.lowering.flow import Block
from megnb.backends.cpu.lowering.replicas import Replicas
from megnb.backends.ptx.parser import Module
from megnb.backends.ptx.syntax import Address, Function, Line, Place, Register, Statement, Variable


class Kernel:
    """What all the functions of one kernel share. `routines` has callees before their callers."""

    def __init__(self, module: Module, entry: Function, arch: int, operations: set[str]) -> None:
        self.module, self.arch, self.operations = module, arch, operations
        self.parameter_offsets: dict[object, int] = {}
        self.parameter_bytes = 0
        for parameter in entry.parameters:
            start = -(-self.parameter_bytes // parameter.alignment) * parameter.alignment
            self.parameter_offsets[parameter] = start
            self.parameter_bytes = start + parameter.size
        self.reserved_shared = Variable("reserved", "shared", "b8", 1024, 16)
        self.shared: dict[Variable, None] = {}
        self.has_descriptors = False
        self.local_objects = [(0, 0)]
        self.frame_pointer = Register(64)
        self.refusals: list[str] = []
        self._lines: dict[Line, int] = {}
        self.pointed_functions: list[Function] = []
        self.routines: dict[Function, Routine] = {}
        self._find_routines(entry)
        self._place_in_callers()

    def use_shared(self, variable: Variable) -> Variable:
        self.shared[variable] = None
        return variable

    def function_address(self, function: Function) -> Constant:
        known = function in self.pointed_functions
        return Constant(self.pointed_functions.index(function) + 1 if known else 0, 64)

    def number_of_line(self, line: Line) -> int:
        return self._lines.setdefault(line, len(self._lines))

    def refusal(self, reason: str) -> int:
        self.refusals.append(reason)
        return len(self.refusals) - 1

    def _find_routines(self, entry: Function) -> None:
        found: dict[Function, Routine] = {}
        seen: set[Variable] = set()

        def visit(thing: object, is_called: bool = False) -> None:
            if isinstance(thing, Variable) and thing not in seen:
                seen.add(thing)
                for name in re.findall(r"[A-Za-z_$][\w$]*", thing.initialiser):
                    visit(self.module.scope.find(name))
            elif isinstance(thing, Function) and thing.text is not None:
                if not (is_called or thing in self.pointed_functions or thing.is_kernel):
                    self.pointed_functions.append(thing)
                if thing not in found and (thing is entry or not thing.is_kernel):
                    found[thing] = routine = Routine(self, thing)
                    for statement in routine.flow.statements:
                        for operand in statement.operands:
                            named = operand.base if isinstance(operand, Address) else operand
                            if isinstance(named, Variable | Function):
                                visit(named, statement.name == "call")
                    self.routines[thing] = routine

        visit(entry, is_called=True)

    def _place_in_callers(self) -> None:
        """A function that only one line calls stands in that line, as if it were inlined."""
        sites: dict[object, set[Place]] = defaultdict(set)
        for function, routine in reversed(self.routines.items()):
            is_placed = len(sites[function]) == 1 and function not in self.pointed_functions
            outer = sites[function].pop() if is_placed else ()
            for statement in routine.flow.statements:
                statement.place += outer
                if statement.name == "call":
                    sites[calls.parts_of(statement.operands)[1]].add(statement.place)


class Routine:
    def __init__(self, kernel: Kernel, function: Function) -> None:
        self.kernel, self.function = kernel, function
        self.blocks = flow.arrange(kernel.module.body(function))
        self.flow = Dataflow(self.blocks)
        self._replicas = Replicas(self.flow)
        self.frame = Frame(kernel.local_objects)
        self.carry = Register(32)
        self._find_local_arrays()

    @property
    def frame_pointer(self) -> Register | None:
        """A kernel's own frame starts at 0."""
        return None if self.function.is_kernel else self.kernel.frame_pointer

    @property
    def callees(self) -> list[Function]:
        called = [calls.parts_of(x.operands)[1] for x in self.flow.statements if x.name == "call"]
        direct = [x for x in called if isinstance(x, Function)]
        return direct + (self.kernel.pointed_functions if len(direct) < len(called) else [])

    @property
    def is_recursive(self) -> bool:
        reached, pending = set(), self.callees
        while pending:
            if (callee := pending.pop()) not in reached and callee in self.kernel.routines:
                reached.add(callee)
                pending += self.kernel.routines[callee].callees
        return self.function in reached

    def _find_local_arrays(self) -> None:
        """The compiler puts all local arrays in one depot, which is taken apart again here.

        NVVM takes an array's address as `add.u64 d, %SP, START`, and uses add.s64 otherwise.
        """
        depot, stack_pointers, starts = None, set(), {}
        for statement in self.flow.statements:
            if statement.name not in ("mov", "cvta", "add") or len(statement.operands) < 2:
                continue
            target, source, *rest = statement.operands
            if isinstance(source, Variable) and source.name.startswith("__local_depot"):
                depot = source
                stack_pointers.add(target)
            elif depot and isinstance(source, Register) and source in stack_pointers:
                if statement.name == "cvta":
                    stack_pointers.add(target)
                elif (
                    statement.opcode == "add.u64"
                    and isinstance(rest[0], int)
                    and 0 <= rest[0] < depot.size
                ):
                    starts[statement] = rest[0]
        # For each such statement: its array's address, and how far that is from the depot's.
        self.local_arrays: dict[Statement, tuple[int, int]] = {}
        self.undivided_depot = [self.frame.of(depot)] if depot and not starts else []
        if depot:
            whole, bounds = self.frame.of(depot), sorted({*starts.values(), depot.size})
            parts = {x: self.frame.part_of(whole, x, y - x) for x, y in itertools.pairwise(bounds)}
            self.local_arrays = {x: (parts[at], parts[at] - whole) for x, at in starts.items()}

    def lower(self) -> dict[Block, list[Op]]:
        ptxas.merge_shared_accesses(self.flow)
        ptxas.order_factors(self.flow)
        lowered, skips = {}, choices.find(self)
        for block, following in zip(self.blocks, [*self.blocks[1:], None], strict=True):
            ptxas.fuse_products(block, self.flow)
            ops = [op for statement in block.statements for op in self._lower(statement)]
            ops += [skips[block]] if block in skips else self._replicas.before(block.branch)
            lowered[block] = ops + self._leave(block, following)
        if self.function.is_kernel and (self.frame.bytes or len(self.kernel.routines) > 1):
            start = Op("mov.64", self.kernel.frame_pointer, Constant(0, 64))
            lowered[self.blocks[0]][:0] = start, Op("enter", a=Constant(0, 64), offset=self.frame)
        return lowered

    def _lower(self, statement: Statement) -> list[Op]:
        builder = Builder(self, statement)
        try:
            RULES[statement.name](builder)
            if builder.modifiers or not self.kernel.operations.issuperset(
                x.name for x in builder.ops
            ):
                raise Unsupported
            ops = builder.ops or [Op("nothing")]
            self._replicas.mark(statement, ops)
        # A rule that meets operands or modifiers which it does not know fails to unpack them.
        except (Unsupported, LookupError, ValueError, TypeError, AttributeError) as error:
            is_explained = isinstance(error, Unsupported) and error.args
            reason = str(error) if is_explained else f"uses {statement.opcode}"
            ops = [Op("unsupported", offset=self.kernel.refusal(reason))]
        for op in ops:
            _attribute(op, statement)
        return ops

    def _leave(self, block: Block, following: Block | None) -> list[Op]:
        """The branches at a block's end."""
        ops, branch, then = [], block.branch, block.then
        if branch and branch.name == "brx":
            for index, target in enumerate(block.targets):
                is_chosen = Register(32, is_temporary=True)
                ops.append(Op("eq.32", is_chosen, branch.operands[0], Constant(index)))
                if branch.guard:
                    ops.append(Op("unsupported", offset=self.kernel.refusal("guards a brx")))
                ops.append(Op("branch", guard=is_chosen, offset=target))
            ops.append(Op("trap"))
        elif branch and (branch.guard or block.targets[0] is not following):
            ops.append(Op("branch", offset=block.targets[0]))
        for op in ops:
            assert branch
            _attribute(op, branch)
        if len(ops) == 1 and then and block.targets[0] is following:
            ops[0].offset, then = then, None
            ops[0].flags ^= abi.NEGATED_GUARD
        if then and then is not following:
            ops.append(Op("branch", offset=then))
        return ops


def _attribute(op: Op, statement: Statement) -> None:
    op.statement = statement
    if statement.guard and not op.guard:
        op.guard = statement.guard
        op.flags |= abi.NEGATED_GUARD * statement.guard_is_negated
