"""Put test arrays on the default backend, off alignment or with gaps, and read results back."""

import math

import numpy as np
from hypothesis import strategies as st

from megnb import backends

OFFSETS = st.sampled_from([0, 0, 1, 2, 3, 7])  # in elements, from an aligned address


def place(values, offset=0, steps=None):
    """A copy of `values` that is every `steps`-th element of a larger array. Numbers stay."""
    if not isinstance(values, np.ndarray):
        return values
    xp, size = backends.get().xp, values.dtype.itemsize
    steps = steps or (1,) * values.ndim
    shape = [n * abs(step) for n, step in zip(values.shape, steps, strict=True)]
    count, picks = math.prod(shape), (*(slice(None, None, step) for step in steps), ...)
    host = np.zeros(offset + count, values.dtype)
    host[offset:].reshape(shape)[picks] = values
    memory = xp.empty((offset + count) * size, np.uint8)
    memory[...] = xp.asarray(host.view(np.uint8))
    return memory.view(values.dtype)[offset:].reshape(shape)[picks]


def poisoned(like, offset=0, steps=None):
    """An `out` in which no element has the bits of the expected one."""
    bits = ~np.ascontiguousarray(like).reshape(-1).view(np.uint8)
    return place(bits.view(like.dtype).reshape(like.shape), offset, steps)


def fetch(array):
    return backends.get().to_host(array)


def random_bits(shape, dtype):
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.random.default_rng(size).integers(0, 256, size, np.uint8).view(dtype).reshape(shape)


def assert_same_bits(got, expected):
    got = fetch(got)
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    bits = f"u{expected.dtype.itemsize}"
    np.testing.assert_array_equal(got.view(bits), expected.view(bits))


def assert_same_values(got, expected):
    """-0 equals 0, and NaN matches NaN."""
    got = fetch(got)
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    exact = np.float64 if expected.dtype.kind != "i" else expected.dtype
    np.testing.assert_array_equal(got.astype(exact), expected.astype(exact))
