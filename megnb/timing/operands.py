"""The arrays that all contenders on one case share."""

from collections.abc import Callable

import numpy as np

from megnb.backends.arrays import Operand
from megnb.backends.base import Backend
from megnb.checking.memory import NAN_BYTE
from megnb.operators.call import Call
from megnb.problems.base import Spec
from megnb.suites.generators import Normal, RandomBits, Uniform
from megnb.timing import bulk

# Versions of the inputs' values: for the check before timing, and for the one after.
BEFORE, AFTER = 0, 1

# Where its arrays lie changes a kernel's time by up to 0.5 µs, which is a tenth of a short one's.
PLACEMENTS, SMALL_BYTES = 16, 32 * 2**20

_INDEPENDENT = (Normal, Uniform, RandomBits)  # generators whose values can be rearranged


class Operands:
    def __init__(self, call: Call, backend: Backend, seed: int) -> None:
        self.call, self.backend, self._seed = call, backend, seed
        storages = {i: bulk.Storage(backend, call.layout(i), x.dtype) for i, x in arrays_of(call)}
        self._inputs = {i: x for i, x in storages.items() if i < len(call.inputs)}
        self._outputs = [x for i, x in storages.items() if i >= len(call.inputs)]
        self.inputs = [storages[i].array if i in storages else x for i, x in enumerate(call.inputs)]
        self.outputs = [storage.array for storage in self._outputs]

    def filler(self, version: int) -> Callable[[], None]:
        """Return a call that queues the inputs' change, in place, to one version of values."""
        rng = self.call.rng(self._seed, version)
        steps = [self._filler(position, version, rng) for position in self._inputs]

        def fill() -> None:
            for step in steps:
                step()

        return fill

    def poison_outputs(self) -> None:
        for storage in self._outputs:
            storage.fill(NAN_BYTE)

    def _filler(self, position: int, version: int, rng: np.random.Generator) -> Callable[[], None]:
        storage, given = self._inputs[position], self.call.entry(position)
        if isinstance(given, np.ndarray):
            # The user's values are timed as they are, and moved only to catch a cached answer.
            return storage.writer(np.roll(given, 1) if version == AFTER else given)
        generator = self.call.generator(position)
        if isinstance(generator, _INDEPENDENT) and storage.array.nbytes > bulk.POOL_BYTES:
            return storage.drawer(generator, int(rng.integers(1, 2**63)))
        return storage.writer(generator(rng, *self.call.inputs[position]))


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
    for position, spec in arrays_of(call):
        strides = call.layout(position).strides
        start, stop = Operand(*spec, strides).extent if strides else (0, spec.nbytes)
        total += stop - start
    return total


def arrays_of(call: Call) -> list[tuple[int, Spec]]:
    return [(i, x) for i, x in enumerate((*call.inputs, *call.outputs)) if isinstance(x, Spec)]
