"""Arrays inside poisoned buffers, so that a stray access or a missing write leaves a trace."""

import sys
from dataclasses import replace
from typing import Any

import numpy as np

from megnb.backends.arrays import VECTOR_BYTES, Array, Operand
from megnb.backends.base import Backend
from megnb.kernels.plan import round_up
from megnb.operators.rules import blocks
from megnb.problems.base import BFLOAT16, Spec
from megnb.suites.case import Layout

NAN_BYTE = 0xFF  # repeated, it is NaN in every float type
# An integer may rightly be all ones, but not in both fills. As a float it is small, so that what
# is added to it shows.
OTHER_BYTE = 0x3C
MARGIN_BYTES = 4096
ALIGNMENT = 256  # what cudaMalloc gives


class Guarded:
    """`array` lies on the backend as `layout` says, with margins before and after it.

    Buffers are inspected on the host, so that a GPU is trusted with nothing but copies.
    """

    def __init__(
        self, backend: Backend, layout: Layout, dtype: np.dtype, margin: int = MARGIN_BYTES
    ) -> None:
        dense = Operand.dense(Spec(layout.shape, dtype))
        self.operand = dense if layout.strides is None else replace(dense, strides=layout.strides)
        start, stop = self.operand.extent
        self._origin = margin + round_up(-start, VECTOR_BYTES) + layout.offset * dtype.itemsize
        self._start, self._stop = self._origin + start, self._origin + stop
        self._size = self._stop + margin
        self._backend = backend
        if backend.xp is np:
            spare = np.empty(self._size + ALIGNMENT, np.uint8)
            self._bytes: Array = spare[-spare.ctypes.data % ALIGNMENT :][: self._size]
            self.array = self.view(self._bytes)
        else:
            self._bytes = backend.xp.empty(self._size, np.uint8)
            self.array = self._device_view()

    def view(self, image: np.ndarray) -> np.ndarray:
        """The array's elements within a host image of the buffer."""
        shape, dtype = self.operand.spec
        strides = [stride * dtype.itemsize for stride in self.operand.strides]
        return np.ndarray(shape, dtype, image, self._origin, strides)

    def load(self, values: np.ndarray) -> np.ndarray:
        """Store `values` amid NaN, and return the buffer's image."""
        image = self._image_of(values)
        image.flags.writeable = False
        if self._backend.xp is np:
            self._bytes[:] = image
        else:
            self._bytes.set(image)
        return image

    def fill(self, byte: int) -> None:
        fill_bytes(self._bytes, byte)

    def snapshot(self) -> np.ndarray:
        return self._bytes.copy() if self._backend.xp is np else self._backend.to_host(self._bytes)

    def matches(self, image: np.ndarray) -> bool:
        current = self._backend.to_host(self._bytes)
        return all(np.array_equal(current[block], image[block]) for block in blocks(image.shape))

    def trespass(self, image: np.ndarray, byte: int) -> str:
        """Where, outside the array's elements, `image` no longer holds the fill, if anywhere."""
        size = self.operand.dtype.itemsize
        if (before := np.flatnonzero(image[: self._start] != byte)).size:
            return _count(before, size, "before the start", self._start - 1 - before[-1])
        if (after := np.flatnonzero(image[self._stop :] != byte)).size:
            return _count(after, size, "past the end", after[0])
        if not self.operand.is_contiguous:
            touched = image != byte
            self.view(touched.view(np.uint8))[...] = 0
            if (between := np.flatnonzero(touched)).size:
                return _count(between, size, "in the stride gaps", between[0] - self._start - size)
        return ""

    def _image_of(self, values: np.ndarray) -> np.ndarray:
        image = np.full(self._size, NAN_BYTE, np.uint8)
        self.view(image)[...] = values
        return image

    def _device_view(self) -> Array:
        shape, dtype = self.operand.spec
        strides = tuple(abs(stride) * dtype.itemsize for stride in self.operand.strides)
        upward = self._backend.xp.ndarray(shape, dtype, self._bytes.data + self._start, strides)
        directions = (slice(None, None, -1 if step < 0 else 1) for step in self.operand.strides)
        return upward[(*directions, ...)]


def fill_bytes(buffer: Array, byte: int) -> None:
    if isinstance(buffer, np.ndarray):
        buffer.fill(byte)
    elif buffer.size:
        buffer.data.memset_async(byte, buffer.size)


def to_numpy(result: Any, backend: Backend) -> np.ndarray:
    """Copy a NumPy array, a CuPy array, a torch tensor or a number to the host."""
    if (torch := sys.modules.get("torch")) and isinstance(result, torch.Tensor):
        tensor = result.detach().resolve_conj().resolve_neg().to("cpu", copy=True)
        if tensor.dtype == torch.bfloat16:
            return tensor.view(torch.int16).numpy().view(BFLOAT16)
        return tensor.numpy()
    if backend.xp is not np and isinstance(result, backend.xp.ndarray):
        return backend.to_host(result)
    return np.array(result)


def _count(offsets: np.ndarray, size: int, place: str, distance: int) -> str:
    count = np.unique(offsets // size).size
    first = f"the nearest at a distance of {distance // size + 1}"
    return f"{count:,} element{'s' * (count > 1)} ({first}) {place}"
