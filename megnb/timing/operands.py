"""The arrays that all contenders on one case share."""

from collections.abc import Callable

import numpy as np

from megnb.backends.arrays import Operand
from megnb.backends.base import Backend
from megnb.checking import bulk
from megnb.checking.bench import Bench
from megnb.checking.hard import gives_integers
from megnb.operators.call import Call
from megnb.operators.generators import is_inexact
from megnb.specs import Cost

# Versions of the inputs' values: for the check before timing, and for the one after.
BEFORE, AFTER = 0, 1

# Where its arrays lie changes a kernel's time by up to 0.5 µs, which is a tenth of a short one's.
PLACEMENTS, SMALL_BYTES = 16, 32 * 2**20

EMULATED = Cost(bytes=16 * 2**20, flops=10**8)  # about a second for each call


class Operands(Bench):
    """A bench whose inputs are made on the backend, in the order of its stream."""

    def __init__(self, call: Call, backend: Backend, seed: int) -> None:
        super().__init__(call, backend)
        self.outputs, self._seed = self.place_outputs(), seed

    def filler(self, version: int) -> Callable[[], None]:
        """Return a call that queues the inputs' change, in place, to one version of values."""
        rng = self.call.rng(self._seed, version)
        made = self.call.generate(self._seed, version) if self.call.case.make else None
        steps = [
            guarded.writer(made[position]) if made else self._filler(position, rng, version)
            for position, guarded in self._inputs.items()
        ]

        def fill() -> None:
            for step in steps:
                step()

        return fill

    def _filler(self, position: int, rng: np.random.Generator, version: int) -> Callable[[], None]:
        guarded, given = self._inputs[position], self.call.entry(position)
        if isinstance(given, np.ndarray):
            return guarded.writer(given)
        generator = self.call.generator(position)
        is_large = self.call.is_shuffleable(position) and guarded.array.nbytes > bulk.POOL_BYTES
        # Pieces of a pool repeat, which would make ties for an argmax that a true draw lacks.
        minds_ties = is_inexact(guarded.operand.dtype) and gives_integers(self.call)
        if is_large and not (minds_ties and version in (BEFORE, AFTER)):
            return guarded.drawer(generator, int(rng.integers(1, 2**63)))
        return guarded.writer(generator(rng, *self.call.inputs[position]))


def placements(call: Call, backend: Backend, seed: int) -> list[Operands]:
    """One set of operands or, if their place in memory would show in the time, many."""
    on_gpu = backend.name == "cuda"
    count = placement_count(footprint(call), bulk.free_bytes(backend)) if on_gpu else 1
    return [Operands(call, backend, seed) for _ in range(count)]


def placement_count(case_bytes: int, free_bytes: int) -> int:
    """The copies must leave half of the free memory to workspaces and peers."""
    return PLACEMENTS if case_bytes <= min(SMALL_BYTES, free_bytes // (2 * PLACEMENTS)) else 1


def footprint(call: Call) -> int:
    """The bytes of the operands, and of the expected results beside them."""
    total = sum(spec.nbytes for spec in call.outputs)
    for position, spec in call.arrays.items():
        strides = call.layout(position).strides
        start, stop = Operand(*spec, strides).extent if strides else (0, spec.nbytes)
        total += stop - start
    return total


def require_room(call: Call, backend: Backend) -> None:
    """Raise `MemoryError` for a case that the device cannot hold, or that is slow to emulate."""
    cost, needed = call.cost, footprint(call)
    if backend.name == "cuda":
        if needed > (free := bulk.free_bytes(backend)):
            raise MemoryError(f"it needs {_mib(needed)}, but the device has {_mib(free)} free")
    elif (size := max(cost.bytes, needed // 2)) > EMULATED.bytes:
        raise MemoryError(f"{_mib(size)}, and the limit to emulate is {_mib(EMULATED.bytes)}")
    elif cost.flops > EMULATED.flops:
        flops, limit = cost.flops / 1e6, EMULATED.flops / 1e6
        raise MemoryError(f"{flops:,.0f} MFLOP, and the limit to emulate is {limit:,.0f}")


def _mib(size: int) -> str:
    return f"{size / 2**20:,.1f} MiB"
