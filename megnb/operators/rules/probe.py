"""Learn how rounding affects a reference, by running it on moved inputs and in narrower types."""

import copy
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from megnb.operators.case import is_scalar
from megnb.operators.generators import is_inexact
from megnb.operators.rules import BLOCK_ELEMENTS, Block, Evaluation, blocks, roundoff, widen
from megnb.operators.rules.rebinding import with_numpy
from megnb.operators.rules.single import SingleNumpy, as_single, jitter, narrow
from megnb.specs import Shape

Results = Sequence[np.ndarray]
Part = tuple[Block, Evaluation]

MASK = 2**13  # values from here up, such as -1e4 and -1e9, say nothing of the others' size
SPREADS = 3  # deviations that hold nearly all of an input without an offset
RESCALING = 1024.0  # a power of two, which rounds nothing


class Probe:
    """A reference near one set of inputs. Each measure is a list with an array for each output."""

    def __init__(self, evaluation: Evaluation) -> None:
        self._evaluation, self._wide = evaluation, evaluation.widened()
        params = {name: narrow(x) for name, x in evaluation.params.items()}
        self._in_float32 = replace(evaluation, params=params)
        self._rng = np.random.default_rng(0)
        self.values = evaluation.on(evaluation.widened())
        self.numpy = SingleNumpy()  # what the reference sees in `float32_error`
        self._movable = [i for i in range(len(self._wide)) if self._is_quantity(i)]
        self._sizes = {
            half: {i: _size_to_move_by(self._wide[i], half) for i in self._movable}
            for half in (False, True)
        }

    def movement(self, step: float, draws: int, *, half: bool = False) -> Results:
        """How far each element goes when the inputs move by about `step` of their size."""
        moved = (self._moved(self._noise(half), step) for _ in range(draws))
        return self._farthest((self._attempt(inputs), self.values) for inputs in moved)

    def both_sides(self, step: float, pairs: int = 1, *, half: bool = False) -> Results:
        """As `movement`, for moves and their opposites. One of a pair crosses any jump in reach."""
        noises = (self._noise(half) for _ in range(pairs))
        moved = (self._moved(noise, signed) for noise in noises for signed in (step, -step))
        return self._farthest((self._attempt(inputs), self.values) for inputs in moved)

    def float32_error(self, step: float, draws: int) -> Results:
        """The reference's largest error in float32, on inputs far enough off to round anew."""
        function = with_numpy(self._evaluation.function, self.numpy)
        single = replace(self._in_float32, function=function)

        def draw() -> tuple[Results | None, Results | None]:
            moved = self._moved(self._noise(half=True), step)
            with jitter(self._rng):
                results = self._attempt(list(map(as_single, moved)), single)
            return results, self._attempt([x if is_scalar(x) else widen(narrow(x)) for x in moved])

        return self._farthest(draw() for _ in range(draws))

    def half_error(self, step: float, draws: int) -> Results:
        """The reference's largest error when each of its steps is rounded to a half type.

        There is none where the data have an offset: rows at 100 ± 1 need float32 statistics.
        """
        inputs = self._evaluation.inputs
        halves = {i: inputs[i] for i in self._movable if _is_half(inputs[i].dtype)}
        rank = max((x.ndim for x in halves.values()), default=0)
        if not halves or any(x.ndim == rank and _offset(x) for x in halves.values()):
            return self._farthest([])

        def in_torch(step: float) -> tuple[Results | None, Results | None]:
            moved = self._moved(self._noise(half=True), step)
            rounded = [moved[i].astype(x.dtype) if i in halves else x for i, x in enumerate(inputs)]
            return self._attempt(rounded), self._attempt(list(map(widen, rounded)))

        def in_numpy(rng: np.random.Generator | None) -> tuple[Results | None, Results]:
            singles = [as_single(x) if i in halves else x for i, x in enumerate(self._wide)]
            with jitter(rng, max(roundoff(x.dtype) for x in halves.values())):
                return self._attempt(singles), self.values

        # The first draw rounds as the type itself does, which may be the same way in every element.
        if self._evaluation.uses_torch:
            return self._farthest(in_torch(step * bool(draw)) for draw in range(draws))
        return self._farthest(in_numpy(self._rng if draw else None) for draw in range(draws))

    def error_as_given(self, *, half: bool) -> Results:
        """The reference's error on these very inputs, in float32 or else in their own types."""
        inputs = self._evaluation.inputs
        if half:
            results = self._attempt(inputs)
        else:
            results = self._attempt(list(map(as_single, inputs)), self._in_float32)
        # A zero may be all that an overflow or an underflow left, unless it is a count.
        kept = results and [
            np.where((x == 0) & (half or is_inexact(x.dtype)), np.nan, widen(x)) for x in results
        ]
        return self._farthest([(kept, self.values)])

    def terms(self) -> list[float]:
        """About how many elements of one input reach each element, by how far a NaN spreads."""
        terms = [1.0] * len(self.values)
        for i in self._movable:
            if not (size := self._wide[i].size):
                continue
            marked = np.array(self._wide[i] * 1.0)
            marked.flat[[0, size // 2]] = np.nan  # two places, as one may be masked
            for k, result in enumerate(self._attempt(self._with(i, marked)) or ()):
                reached = np.isnan(widen(result)) & ~np.isnan(widen(self.values[k]))
                terms[k] = max(terms[k], int(reached.sum()) * size / max(result.size, 1))
        return terms

    def cancelled_offsets(self) -> list[float]:
        """The largest offset of an input that the reference ignores, as a softmax does."""
        offsets = [0.0] * len(self.values)
        for i in self._movable:
            if centre := _offset(self._wide[i]):
                for k, result in enumerate(
                    self._attempt(self._with(i, self._wide[i] - centre)) or ()
                ):
                    if _agree(result, self.values[k]):
                        offsets[k] = max(offsets[k], abs(centre))
        return offsets

    def through_ratios(self, step: float) -> Results:
        """How far each element jumps with the ratios within an input that it takes its scale from.

        A quantiser's x / (max |x| / 127) is 63.5 where x is half of the maximum, but only if no
        step rounds. Equal sizes move alike, so the ties of an argmax stay ties.
        """
        farthest = list(self._farthest([]))
        generic = self._moved(self._noise(half=False), 2.0**-6)  # away from any tie
        plain = self._attempt(generic)
        for i in self._movable:
            scaled = self._attempt([*generic[:i], RESCALING * generic[i], *generic[i + 1 :]])
            x = np.nan_to_num(self._wide[i], posinf=0, neginf=0)
            sizes, ranks = np.unique(abs(x), return_inverse=True)
            noise = {i: x * self._rng.uniform(-2, 2, sizes.size)[ranks].reshape(x.shape)}
            moved = (self._attempt(self._moved(noise, signed)) for signed in (step, -step))
            jumps = self._farthest((results, self.values) for results in moved)
            for k, (new, old) in enumerate(zip(scaled or (), plain or (), strict=False)):
                if _agree(new, old) or _agree(new, RESCALING * widen(old)):
                    farthest[k] = np.maximum(farthest[k], jumps[k])
        return farthest

    def _is_quantity(self, i: int) -> bool:
        """Whether input `i` is computed with, unlike a mask of 0 and 1, an index or packed bits."""
        x = self._wide[i]
        if is_scalar(x) or ((x == 0) | (x == 1)).all():
            return False
        if is_inexact(x.dtype):
            return True
        results = self._attempt(self._with(i, x * (1 - 2.0**-50)))
        return results is not None and all(
            is_inexact(value.dtype) and _agree(result, value)
            for result, value in zip(results, self.values, strict=True)
        )

    def _with(self, i: int, x: np.ndarray) -> list[Any]:
        return [*self._wide[:i], x, *self._wide[i + 1 :]]

    def _noise(self, half: bool) -> dict[int, np.ndarray]:
        """For each movable input, up to twice each element's size, of either sign."""
        return {
            i: size * (4 * self._rng.random(size.shape, np.float32) - 2)
            for i, size in self._sizes[half].items()
        }

    def _moved(self, noise: dict[int, np.ndarray], step: float) -> list[Any]:
        return [
            np.asarray(x + step * noise[i]) if i in noise else x for i, x in enumerate(self._wide)
        ]

    def _attempt(self, inputs: Sequence[Any], variant: Evaluation | None = None) -> Results | None:
        """None if the reference refuses these inputs or gives other shapes, as it is free to."""
        try:
            results = (variant or self._evaluation).on(list(map(copy.copy, inputs)))
        except MemoryError:
            raise
        except Exception:
            return None
        return results if [x.shape for x in results] == [x.shape for x in self.values] else None

    def _farthest(self, pairs: Iterable[tuple[Results | None, Results | None]]) -> Results:
        farthest = [np.zeros(x.shape) for x in self.values]
        for these, those in pairs:
            for most, a, b in zip(farthest, these or (), those or (), strict=False):
                distance = abs(np.subtract(a, b, dtype=complex if b.dtype.kind == "c" else float))
                np.maximum(most, distance, out=most, where=np.isfinite(distance))
        return farthest


def independent_parts(evaluation: Evaluation) -> tuple[list[Shape], list[Part]] | None:
    """The outputs' shapes and the blocks, if each block of the inputs gives its own results."""
    shape = max(map(np.shape, evaluation.inputs), key=math.prod)

    def cut(x: Any, block: Block) -> Any:
        if is_scalar(x) or x.shape[: len(block)] != shape[: len(block)]:
            return x
        is_weight = x.ndim == 1 < len(shape) and x.shape == shape[-1:] and is_inexact(x.dtype)
        return x if is_weight else x[block]

    parts = [
        (block, replace(evaluation, inputs=[cut(x, block) for x in evaluation.inputs]))
        for block in blocks(shape)
    ]
    if any(np.size(x) > BLOCK_ELEMENTS for x in parts[0][1].inputs):
        return None
    try:
        whole = evaluation.on(list(map(narrow, evaluation.inputs)))
        for block, part in parts:
            results = part.on(list(map(narrow, part.inputs)))
            for a, b in zip(whole, results, strict=True):
                if a[block].shape != b.shape or a[block].tobytes() != b.tobytes():
                    return None
    except Exception:
        return None
    return [x.shape for x in whole], parts


def centre_and_spread(x: np.ndarray) -> tuple[Any, float]:
    """The mean and deviation of an input's first elements, masks aside."""
    sample = widen(x.flat[:BLOCK_ELEMENTS]) * 1.0
    sample = sample[abs(sample) < MASK]
    return (sample.mean(), float(sample.std() or abs(sample[0]))) if sample.size else (0.0, 1.0)


def _offset(x: np.ndarray) -> Any:
    centre, spread = centre_and_spread(x)
    return centre if abs(centre) > SPREADS * spread else 0.0


def _is_half(dtype: np.dtype) -> bool:
    return is_inexact(dtype) and dtype.itemsize == 2


def _agree(a: np.ndarray, b: np.ndarray) -> bool:
    return np.allclose(widen(a), widen(b), rtol=1e-6, atol=1e-12, equal_nan=True)


def _size_to_move_by(x: np.ndarray, half: bool) -> np.ndarray:
    size = np.nan_to_num(abs(x * 1.0), posinf=0)
    if not half:
        return size
    if not is_inexact(x.dtype):
        return size * 2.0**-12  # kernels compute with integers in float32 at the least
    # An offset is left out: rounding rows at 100 ± 1 to a half type would leave nothing to check.
    centre, spread = centre_and_spread(x)
    return np.fmin(size, abs(x - centre) + SPREADS * spread)
