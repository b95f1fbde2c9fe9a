"""Other sizes for a case, around those at which kernels change their ways."""

import math
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace

from megnb.checking.hard import defined
from megnb.operators.call import Call
from megnb.planning.plan import round_up
from megnb.specs import Spec

# One element, less than a vector, around a warp, and around the usual blocks.
SIZES = (1, 3, 31, 32, 33, 127, 257, 1025)
MOST_ELEMENTS = 2**17  # in all inputs, unless the case has more itself
LONGEST_STEP = 256  # as for groups of quantised weights


def around(call: Call, seed: int, done: Collection[str]) -> Iterator[Call]:
    """Each size in turn changes wherever it occurs, unless an array or a `Layout` fixes it."""
    entries = list(map(call.entry, range(len(call.inputs))))
    fixed = {size for x in entries for size in getattr(x, "shape", ())}
    free = [size for x in entries if isinstance(x, tuple) for size in x if size not in fixed]
    for old in dict.fromkeys(size for size in reversed(free) if size > 1):
        if not (multiple := _multiple(call, old, seed)):
            continue
        steps = (_row_step(call, x) for x in _arrays(call) if x.shape[-1:] == (old,))
        step = math.lcm(multiple, *steps)
        for new in sorted({round_up(size, step) for size in SIZES} - {old}):
            if other := _resized(call, old, new, seed, done, MOST_ELEMENTS):
                yield other


def keeps_rows_aligned(call: Call, other: Call) -> bool:
    """A kernel that counts on alignment may count on it for each row, if the case grants that."""
    pairs = zip(_arrays(call), _arrays(other), strict=True)
    return all(not new.shape or new.shape[-1] % _row_step(call, old) == 0 for old, new in pairs)


def _multiple(call: Call, size: int, seed: int) -> int | None:
    """The least step by which the reference lets `size` change, such as 2 if it halves the rows.

    Small sizes do not tell: halves of 1 and 2 elements broadcast.
    """
    for step in (x for x in range(1, min(size, LONGEST_STEP) + 1) if size % x == 0):
        nearby = (new for new in (size - step, max(size + step, 5)) if new > 3)
        if any(_resized(call, size, new, seed, (), math.inf) for new in nearby):
            return step
    return None


def _resized(
    call: Call, old: int, new: int, seed: int, done: Collection[str], most: float
) -> Call | None:
    """None if it is `done`, grows beyond `most` elements, or leaves the reference undefined."""
    entries = [
        tuple(new if size == old else size for size in x) if isinstance(x, tuple) else x
        for x in map(call.entry, range(len(call.inputs)))
    ]
    outputs = [None] * (len(call.case.layouts) - len(entries))
    with suppress(Exception):  # a reference or a generator may refuse it in any way
        other = Call(call.operator, replace(call.case, layouts=entries + outputs), seed)
        before, after = (sum(x.size for x in _arrays(each)) for each in (call, other))
        is_wanted = after <= max(before, most) and str(other) not in done
        if is_wanted and defined(other, other.generate(seed, 0)):
            return other
    return None


def _row_step(call: Call, spec: Spec) -> int:
    step = max(call.operator.alignment // spec.dtype.itemsize, 1)
    return step if len(spec.shape) > 1 and spec.shape[-1] % step == 0 else 1


def _arrays(call: Call) -> list[Spec]:
    return [x for x in call.inputs if isinstance(x, Spec)]
