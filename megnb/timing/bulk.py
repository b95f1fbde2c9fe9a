"""Allocate, fill and compare arrays in a backend's own memory."""

import functools
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from megnb.backends.arrays import VECTOR_BYTES, Array, kind_of
from megnb.backends.base import Backend
from megnb.checking.memory import NAN_BYTE, Guarded, fill_bytes
from megnb.kernels.source import c_bits, c_type
from megnb.problems.base import FLOATS, Spec
from megnb.suites.case import Generator, Layout
from megnb.suites.generators import Normal
from megnb.timing import launch

POOL_BYTES = 2**16  # stays in L1 while it is copied from


class Tolerance(NamedTuple):
    absolute: float = 0.0
    relative: float = 0.0


class Storage(Guarded):
    """An array in a given layout that is filled on the backend, in the order of its stream."""

    def drawer(self, generator: Generator, seed: int) -> Callable[[], None]:
        """Return a call that queues a fill with pieces of one sample of `generator`."""
        return self._filler(_pool(self._backend, generator, self.operand.dtype), seed)

    def writer(self, values: np.ndarray) -> Callable[[], None]:
        """Return a call that queues a fill with `values`."""
        return self._filler(self._backend.xp.asarray(self._image_of(values)), 0)

    def _filler(self, pool: Array, seed: int) -> Callable[[], None]:
        count, pieces = self._size // VECTOR_BYTES, pool.size // VECTOR_BYTES
        arguments = self._bytes, np.int64(count), pool, np.uint64(pieces), np.uint64(seed)
        return launch.prepare(self._backend, launch.variant("bulk.cu", "fill"), count, *arguments)


def random(backend: Backend, spec: Spec, seed: int) -> Array:
    storage = Storage(backend, Layout(spec.shape), spec.dtype)
    storage.drawer(Normal(), seed)()
    return storage.array


def poison(array: Array) -> None:
    """Fill a contiguous array with NaN, unless it is read-only."""
    if not isinstance(array, np.ndarray) or array.flags.writeable:
        fill_bytes(array.reshape(-1).view(np.uint8), NAN_BYTE)


def adopt(backend: Backend, result: Array) -> Array:
    """A result of any array library as one of the backend's, without a copy where it can be."""
    if not hasattr(result, "data_ptr"):
        return backend.xp.asarray(result)
    torch = sys.modules["torch"]
    tensor = result.detach().to("cuda" if backend.name == "cuda" else "cpu").contiguous()
    octets = backend.xp.asarray(tensor.reshape(-1).view(torch.uint8))
    return octets.view(np.dtype(str(tensor.dtype).removeprefix("torch."))).reshape(tensor.shape)


def dense(array: Array) -> Array:
    """`array` if it is contiguous and aligned, or else a copy that is."""
    aligned = kind_of("array", array).address(array) % VECTOR_BYTES == 0
    return array if array.flags.c_contiguous and aligned else copy(array)


def copy(array: Array) -> Array:
    return _as_bits(array).copy(order="C").view(array.dtype)


def to_host(backend: Backend, array: Array) -> np.ndarray:
    return backend.to_host(array if array.flags.c_contiguous else copy(array)).copy()


def differences(
    backend: Backend, got: Array, expected: Array, tolerance: Tolerance | None
) -> tuple[int, int]:
    """Count the elements of two dense arrays that differ, and find the first's flat index.

    Without a tolerance, and for any type but a real float, bits are compared.
    """
    by_value = tolerance is not None and got.dtype in FLOATS
    size = min(got.dtype.itemsize, 8)
    words = got.dtype.itemsize // size  # in an element
    element = c_type(got.dtype) if by_value else c_bits(size)
    tally = backend.xp.asarray(np.array([0, 2**64 - 1], np.uint64))
    limits = map(np.float64, tolerance or Tolerance())
    kernel = launch.variant("bulk.cu", "count_differences", element)
    arguments = got, expected, np.int64(got.size * words), *limits, tally
    launch.prepare(backend, kernel, got.nbytes // VECTOR_BYTES, *arguments)()
    count, first = map(int, backend.to_host(tally))
    return -(-count // words), first // words


def free_bytes(backend: Backend) -> int:
    """The device's memory that can still be had, with what CuPy's pool keeps for reuse."""
    free, _ = backend.xp.cuda.runtime.memGetInfo()
    pool = backend.xp.get_default_memory_pool()
    kept = pool.free_bytes()
    if kept > free:  # leave room for other libraries
        pool.free_all_blocks()
    return free + kept


def release(backend: Backend) -> None:
    """CuPy and PyTorch each keep the device memory that was freed, and the other cannot use it."""
    backend.xp.get_default_memory_pool().free_all_blocks()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()


def _as_bits(array: Array) -> Array:
    """CuPy compiles a copying kernel for each type, so let types of one size share it."""
    size = array.dtype.itemsize
    return array.view(f"u{size}") if size <= 8 else array


@functools.lru_cache(maxsize=32)
def _pool(backend: Backend, generator: Generator, dtype: np.dtype) -> Array:
    values = generator(np.random.default_rng(0), (POOL_BYTES // dtype.itemsize,), dtype)
    return backend.xp.asarray(np.asarray(values, dtype).view(np.uint8))
