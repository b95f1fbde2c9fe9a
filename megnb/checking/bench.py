"""Run an implementation once on guarded memory, and see what it did beside computing."""

import functools
import struct
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from megnb.backends.base import Backend, BackendError, KernelFault, Launcher, Program
from megnb.checking.failure import Failure, differing, first_index
from megnb.checking.memory import NAN_BYTE, Guarded, fill_bytes, to_numpy
from megnb.kernels.overlap import overlaps_itself
from megnb.operators.call import Call, takes_out
from megnb.problems.base import Spec
from megnb.suites.case import Layout

# In elements, for inputs and outputs. They differ, so that aligning one does not align the other.
MISALIGNMENTS = (1, 3)


class Bench:
    """The buffers of one case. With `misaligned`, arrays given no `Layout` lose their alignment."""

    def __init__(
        self, call: Call, impl: Callable[..., Any], backend: Backend, *, misaligned: bool = False
    ) -> None:
        self._call, self._backend = call, backend

        def place(position: int, spec: Spec) -> Guarded:
            layout = call.layout(position)
            if misaligned and not isinstance(call.entry(position), Layout):
                layout = replace(layout, offset=MISALIGNMENTS[position >= len(call.inputs)])
            return Guarded(backend, layout, spec.dtype)

        self._inputs = {i: place(i, x) for i, x in enumerate(call.inputs) if isinstance(x, Spec)}
        outputs = enumerate(call.outputs if takes_out(impl) else (), len(call.inputs))
        self._outputs = [place(position, spec) for position, spec in outputs]
        if any(overlaps_itself(out.operand) for out in self._outputs):
            raise ValueError("an output's strides must give each element an address of its own")
        self._impl = impl

    def load(self, values: Sequence[Any]) -> list[Any]:
        """Store the inputs. Return them as they then lie: a broadcast axis holds one value."""
        self._images = {i: guarded.load(values[i]) for i, guarded in self._inputs.items()}
        host, device = list(values), list(values)
        for i, guarded in self._inputs.items():
            host[i], device[i] = guarded.view(self._images[i]), guarded.array
        self._launch = self._call.bind(self._impl, device, [out.array for out in self._outputs])
        return host

    def run(self, byte: int = NAN_BYTE) -> list[np.ndarray]:
        """Fill the outputs with `byte`, run, and return the results."""
        self._poison(byte)
        returned = self._execute()
        self._require_inputs_unchanged()
        if not self._outputs:
            return self._collect(returned)
        results = []
        for position, out in enumerate(self._outputs):
            if place := out.trespass(image := out.snapshot(), byte):
                name = "out" if len(self._outputs) == 1 else f"out[{position}]"
                raise Failure("stray", f"It wrote to {place} of {name}.")
            results.append(out.view(image))
        return results

    def _poison(self, byte: int) -> None:
        xp = self._backend.xp
        for out in self._outputs:
            out.fill(byte)
        if not self._outputs:
            # A result that the implementation allocates is likely to get this memory back.
            for spare in [xp.empty(spec.nbytes, np.uint8) for spec in self._call.outputs]:
                fill_bytes(spare, byte)
        self._backend.synchronize()  # the implementation may use any stream
        if xp is not np:  # the cpu backend watches shared memory itself
            _shared_poisoner(self._backend)((), xp.cuda.get_current_stream().ptr)

    def _execute(self) -> Any:
        try:
            try:
                return self._launch()
            finally:
                self._backend.synchronize()
        except KernelFault as fault:
            raise Failure("fault", str(fault)) from fault
        except (BackendError, MemoryError):
            raise
        except Exception as error:
            raise Failure("error", f"It raised {type(error).__name__}: {error}") from error

    def _require_inputs_unchanged(self) -> None:
        for i, guarded in self._inputs.items():
            if guarded.matches(self._images[i]):
                continue
            name, image = self._call.names[i], guarded.snapshot()
            if place := guarded.trespass(image, NAN_BYTE):
                raise Failure("stray", f"It wrote to {place} of its input {name}.")
            before, after = guarded.view(self._images[i]), guarded.view(image)
            index = first_index(changed := differing(before, after))
            raise Failure(
                "input",
                f"It changed {changed.sum():,} of the {changed.size:,} elements of its input "
                f"{name}. The first is at {list(index)}: {before[index]} became {after[index]}.",
            )

    def _collect(self, returned: Any) -> list[np.ndarray]:
        specs = self._call.outputs
        if returned is None:
            raise Failure(
                "shape", "It returned None: return the result, or take an `out` argument."
            )
        results = returned if isinstance(returned, tuple | list) else [returned]
        if len(results) != len(specs):
            raise Failure("shape", f"It returned {len(results)} results, not {len(specs)}.")
        results = [to_numpy(result, self._backend) for result in results]
        for result, spec in zip(results, specs, strict=True):
            if result.shape != spec.shape:
                raise Failure("shape", f"It returned the shape {result.shape}, not {spec.shape}.")
            if result.dtype != spec.dtype:
                raise Failure("type", f"It returned the type {result.dtype}, not {spec.dtype}.")
        return results


@functools.cache
def _shared_poisoner(backend: Backend) -> Launcher:
    """A block takes all of a multiprocessor's shared memory, so each must get one."""
    path, card = Path(__file__).with_name("poison_shared.cu"), backend.card
    program = Program(path.read_text(encoding="utf-8"), "poison_shared", path.name)
    words = struct.pack("i", card.shared_per_block // 4)
    grid = (4 * card.multiprocessors, 1, 1)
    return backend.bind(program, grid, (256, 1, 1), card.shared_per_block, [words])
