"""The Python half of the gallery's kernels: each function launches the kernel it is given."""

import itertools
from pathlib import Path

import numpy as np

import megnb

_C_TYPES = {"float32": "float", "float16": "__half", "bfloat16": "__nv_bfloat16"}
_C_TYPES |= {"int32": "int", "int64": "long long"}
_AXIS = np.dtype([(name, "i4") for name in ("pixels", "positions", "taps", "pad", "stride")])
_THREADS = 64
_launches = itertools.count()


def implementation(operator, dtype, edit=None):
    """The operator's kernel for `dtype`, with the text edit[0] replaced by edit[1]."""
    name = operator.name.removeprefix("group_")
    file = operator.family if operator.family in ("flip", "lsq") else "windows"
    source = Path(__file__).with_name(f"{file}.cu").read_text()
    if edit:
        assert source.count(edit[0]) == 1, f"{edit[0]!r} must occur once in {file}.cu"
        source = source.replace(*edit)
    kernel = megnb.Kernel(source, name, {"ELEMENT": _C_TYPES[dtype.name]}, strided=True)

    def gallery(*args, out, **params):
        globals()[name](kernel, *args, out=out, **params)

    return gallery


def flip(kernel, src, *, vertical, horizontal, out):
    batch, height, width, channels = src.shape
    geometry = height, width, channels, vertical, horizontal, out.strides[0] // out.itemsize
    kernel(batch * height, _THREADS, (src, out, *map(int, geometry)))


def images2neibs_forward(kernel, src, *, out, window, **params):
    axes = _axes(src.shape[2:], out.shape[2:4], out.shape[4:], **params)
    _for_each(kernel, out, src, out, out.size, *axes)


def images2neibs_backward(kernel, diff, src_shape, *, out, **params):
    axes = _axes(src_shape[2:], diff.shape[2:4], diff.shape[4:], **params)
    _for_each(kernel, out, diff, out, out.size, *axes, next(_launches))


def local_forward(kernel, src, filter, *, out, mode, **params):
    inputs, *taps, outputs = filter.shape[-4:]
    axes = _axes(src.shape[2:], out.shape[2:], taps, **params)
    layer = src.shape[1] // inputs, inputs, outputs, int(mode == "convolution")
    _for_each(kernel, out, src, filter, out, out.size, *axes, *layer)


def lsq_forward(kernel, src, scale, zero_point, grad_scale, *, qmin, qmax, out):
    _for_each(kernel, out, src, scale, zero_point, out, out.size, qmin, qmax)


def lsq_backward(kernel, diff, src, *parameters, qmin, qmax, reduce, out):
    _for_each(kernel, src, diff, src, *parameters, *out, src.size, qmin, qmax)


def _for_each(kernel, array, *arguments):
    kernel(-(-array.size // _THREADS), _THREADS, arguments)


def _axes(image, positions, taps, *, pad, stride, dilate):
    assert dilate == 1
    axes = zip(image, positions, taps, *(np.broadcast_to(x, 2) for x in (pad, stride)), strict=True)
    return [np.array(axis, _AXIS) for axis in axes]
