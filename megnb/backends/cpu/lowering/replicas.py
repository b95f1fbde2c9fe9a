"""Loads that several warps repeat, which race only in a warp that goes on to store from them.

Triton spreads a small tensor over all of a block's threads, and lets only one copy be stored. The
other warps' loads race with a store in place, and do no harm. `backends/triton.py` marks its loads
with `.weak`, which means nothing to a card and which NVIDIA's compiler never writes.
"""

from megnb.backends.cpu import abi
from megnb.backends.cpu.lowering.code import Op
from megnb.backends.cpu.lowering.dataflow import Dataflow, results_of
from megnb.backends.ptx.syntax import Register, Statement

_STORING = ("st", "atom", "red", "cp", "stmatrix", "call")


class Replicas:
    """The loads of one source line are a group, with one bit in a mask."""

    def __init__(self, flow: Dataflow) -> None:
        loads = [x for x in flow.statements if x.name == "ld" and "weak" in x.modifiers]
        lines = {place: i for i, place in enumerate(dict.fromkeys(x.place for x in loads))}
        self._groups = {x: lines[x.place] % abi.LOAD_GROUPS for x in loads}
        self._depends = {x: 1 << group for x, group in self._groups.items()}
        held: dict[Register, int] = {}
        pending = loads
        while pending:
            mask = self._depends[statement := pending.pop()]
            for register in results_of(statement):
                if mask & ~held.get(register, 0):
                    held[register] = held.get(register, 0) | mask
                    for reader in flow.readers[register]:
                        self._depends[reader] = self._depends.get(reader, 0) | mask
                        pending.append(reader)
        self._unfollowed = 0  # any store may depend on what reaches a branch or local memory
        for statement, mask in self._depends.items():
            if statement.name in ("bra", "brx") or "local" in statement.modifiers:
                self._unfollowed |= mask

    def mark(self, statement: Statement, ops: list[Op]) -> None:
        if statement in self._groups:
            for load in (op for op in ops if op.name.startswith("load.")):
                load.flags |= abi.REPLICATED
                load.mode = self._groups[statement]
        groups = self._depends.get(statement, 0) | self._unfollowed
        if groups and statement.name in _STORING and "local" not in statement.modifiers:
            ops.append(Op("use_replicas", offset=groups))

    def before(self, branch: Statement | None) -> list[Op]:
        """A branch that may skip a store is a use too."""
        groups = self._depends.get(branch, 0) if branch else 0
        return [Op("use_replicas", offset=groups)] if groups else []
