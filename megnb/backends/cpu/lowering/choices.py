"""Branches that only choose between values, as those within `logf` or a 64-bit division do.

An unset condition there is no fault yet, just as in a `selp`: its lanes go straight to where the
two ways meet, and all that either way writes is unset.
"""

from functools import cache
from typing import TYPE_CHECKING

from megnb.backends.cpu import abi
from megnb.backends.cpu.lowering.code import Constant, Op
from megnb.backends.cpu.lowering.dataflow import registers_in, results_of
from megnb.backends.cpu.lowering.flow import Block
from megnb.backends.ptx.syntax import Address, Register, Statement

if TYPE_CHECKING:
    from megnb.backends.cpu.lowering.functions import Routine

# These do more than compute, although they have no address.
_WITH_EFFECTS = {"bar", "barrier", "membar", "fence", "call", "ret", "exit", "trap", "cp"}
_WITH_EFFECTS |= {"shfl", "vote", "match", "redux", "elect", "mma", "wmma", "wgmma", "movmatrix"}

Written = list[Register | int]  # registers, and the numbers of local arrays


def find(routine: "Routine") -> dict[Block, Op]:
    """For each block that ends in such a branch, the operation that goes before it."""
    rank = {block: index for index, block in enumerate(routine.blocks)}

    @cache
    def written_in(block: Block) -> Written | None:
        found: Written = []
        for statement in block.statements:
            if (written := _written_by(routine, statement)) is None:
                return None
            found += written
        return found

    skips = {}
    for block in routine.blocks:
        if not (block.branch and block.branch.guard):
            continue
        inside: dict[Block, Written] = {}
        ahead = {*block.successors}
        while len(ahead) > 1:
            if (written := written_in(first := min(ahead, key=rank.__getitem__))) is None:
                break
            inside[first] = written
            ahead = {x for x in (*ahead, *first.successors) if x not in inside}
        if len(ahead) == 1:
            unset = dict.fromkeys(x for each in inside.values() for x in each)
            registers = [x for x in unset if isinstance(x, Register)]
            arrays = [x for x in unset if isinstance(x, int)]
            skips[block] = Op(
                "skip_if_unset",
                a=block.branch.guard,
                b=routine.frame_pointer or Constant(0, 64),
                items=[len(registers), len(arrays), *registers, *arrays],
                written=len(registers),
                offset=ahead.pop(),
                statement=block.branch,
            )
    return skips


def _written_by(routine: "Routine", statement: Statement) -> Written | None:
    """None if it has other effects. `sinf` and its kin need a local array and a table."""
    flow, is_local = routine.flow, "local" in statement.modifiers
    addresses = [x for x in statement.operands if isinstance(x, Address)]
    if statement.name == "st" and is_local:
        taken = flow.ancestors(registers_in(addresses)) & routine.local_arrays.keys()
        # Triton's compiler does not tell a depot's arrays apart.
        starts = [routine.local_arrays[x][0] for x in taken] or routine.undivided_depot
        return [x // (2 * abi.LOCAL_BIAS) for x in sorted(starts)] or None
    if statement.name == "ld" and not is_local:
        sources = flow.ancestors(registers_in(addresses)) if "nc" in statement.modifiers else ()
        if not any("__cudart" in getattr(x, "name", "") for y in sources for x in y.operands):
            return None
    elif statement.name in _WITH_EFFECTS or (addresses and statement.name not in ("ld", "mov")):
        return None
    return [x for x in results_of(statement) if flow.spans_blocks(x)]
