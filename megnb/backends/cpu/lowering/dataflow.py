"""Which statements of a function write and read each register."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from megnb.backends.cpu.lowering.flow import Block
from megnb.backends.ptx.syntax import Address, Operand, Register, Statement

_WITHOUT_RESULT = ("bra", "brx", "call", "nanosleep")
_READING_MEMORY = ("ld", "ldu", "atom")


def registers_in(operands: Iterable[Operand]) -> list[Register]:
    found = []
    for operand in operands:
        if type(operand) is Register:
            found.append(operand)
        elif isinstance(operand, (list, tuple)):
            found += registers_in(operand)
    return found


def _result_count(statement: Statement) -> int:
    if statement.name in ("bar", "barrier"):
        return "red" in statement.modifiers
    if statement.name in _WITHOUT_RESULT or not statement.operands:
        return 0
    return not isinstance(statement.operands[0], Address)


def results_of(statement: Statement) -> list[Register]:
    return registers_in(statement.operands[: _result_count(statement)])


def sources_of(statement: Statement) -> list[Register]:
    return registers_in([statement.guard, *statement.operands[_result_count(statement) :]])


class Dataflow:
    def __init__(self, blocks: list[Block]) -> None:
        self.blocks = blocks
        self.writers: dict[Register, list[Statement]] = defaultdict(list)
        self.readers: dict[Register, list[Statement]] = defaultdict(list)
        self.statements = [x for b in blocks for x in (*b.statements, b.branch) if x]
        self._homes = {x: b for b in blocks for x in (*b.statements, b.branch) if x}
        self._positions = {x: index for index, x in enumerate(self.statements)}
        for statement in self.statements:
            for register in results_of(statement):
                self.writers[register].append(statement)
            for register in sources_of(statement):
                self.readers[register].append(statement)

    def is_used(self, statement: Statement) -> bool:
        return any(self.readers[register] for register in results_of(statement))

    def spans_blocks(self, register: Register) -> bool:
        return len({self._homes[x] for x in self.writers[register] + self.readers[register]}) > 1

    def may_go_unused(self, statement: Statement) -> bool:
        """Whether its own block at most copies its results, or uses them under a guard."""
        block = self._homes[statement]
        return not any(
            self._homes[reader] is block
            and self._positions[reader] > self._positions[statement]
            and not (reader.name == "mov" or reader.guard)
            for register in results_of(statement)
            for reader in self.readers[register]
        )

    def decides_a_branch(self, statement: Statement) -> bool:
        return statement in self._deciders

    def starts_a_swap_loop(self, statement: Statement) -> bool:
        """Whether it is the first guess for atomicCAS, which makes up for a stale one."""
        return statement in self._guesses

    def writes_back(self, store: Statement) -> bool:
        """Whether its value is computed from a load of its own address, as in `*p += 1`."""
        sources = self.ancestors(registers_in(store.operands[1:2]))
        return any(x.name == "ld" and x.operands[1] == store.operands[0] for x in sources)

    @cached_property
    def _deciders(self) -> set[Statement]:
        return self.ancestors(x.guard for x in self.statements if x.guard)

    @cached_property
    def _guesses(self) -> set[Statement]:
        swaps = (x for x in self.statements if x.name == "atom" and "cas" in x.modifiers)
        return self.ancestors(r for x in swaps for r in registers_in(x.operands[2:3]))

    def ancestors(self, registers: Iterable[Register]) -> set[Statement]:
        """The statements that these are computed from, as far back as memory."""
        found: set[Statement] = set()
        pending = list(registers)
        while pending:
            for writer in self.writers[pending.pop()]:
                if writer not in found:
                    found.add(writer)
                    pending += [] if writer.name in _READING_MEMORY else sources_of(writer)
        return found
