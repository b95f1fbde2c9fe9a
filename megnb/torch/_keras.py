"""The weights of Keras 2's `LocallyConnected2D`, rearranged for `LocallyConnected2d`.

Axes are lettered as for einsum: output position (h, w), output channel o, input channel c, window
element (i, j) and input pixel (y, x).
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from megnb import reference
from megnb.torch._local import margins

if TYPE_CHECKING:
    from megnb.torch._locally_connected import LocallyConnected2d

# The order in which Keras flattens an input, a window and an output. It declares the bias h, w, o
# in both formats, but for channels_first it then reshapes it, without transposing, to o, h, w.
_ORDERS = {"channels_last": ("yxc", "ijc", "hwo"), "channels_first": ("cyx", "cij", "ohw")}
_WEIGHT = "hwcijo"


def state_dict(
    layer: "LocallyConnected2d", weights: Sequence[Any], data_format: str
) -> dict[str, Tensor]:
    if data_format not in _ORDERS:
        raise ValueError(f"data_format must be {' or '.join(_ORDERS)}, but got {data_format!r}")
    if layer.groups != 1 or layer.dilation != (1, 1):
        raise ValueError("Keras has no groups or dilation, so both must be 1 in this layer")
    if layer.padding == "same" and not all(taps % 2 for taps in layer.kernel_size):
        raise ValueError("for an even window, Keras's padding='same' pads the other side than ours")
    names = ["kernel"] if layer.bias is None else ["kernel", "bias"]
    if len(weights) != len(names):
        raise ValueError(f"weights has {len(weights)} arrays, but must be [{', '.join(names)}]")

    kernel, *biases = map(np.asarray, weights)
    state = {"weight": _weight(layer, kernel, data_format)}
    for bias in biases:
        sizes = {"o": layer.out_channels, **dict(zip("hw", layer.output_size, strict=True))}
        if bias.shape != (expected := (*layer.output_size, layer.out_channels)):
            raise ValueError(f"the Keras bias has shape {bias.shape}, but {expected} would fit")
        state["bias"] = _rearrange(bias, _ORDERS[data_format][2], "ohw", sizes)
    return {name: torch.tensor(array, device="cpu") for name, array in state.items()}


def _weight(layer: "LocallyConnected2d", kernel: np.ndarray, data_format: str) -> np.ndarray:
    """Keras's `implementation` setting picks one of three forms, which their ranks tell apart."""
    inputs, window, outputs = _ORDERS[data_format]
    sizes = dict(zip(_WEIGHT + "yx", (*layer.weight.shape, *layer.input_size), strict=True))

    def shape(*axes: str) -> tuple[int, ...]:
        return tuple(math.prod(sizes[letter] for letter in letters) for letters in axes)

    if kernel.shape == shape("hw", window, "o") and layer.padding in ("valid", (0, 0)):
        return _rearrange(kernel, f"hw{window}o", _WEIGHT, sizes)

    pixels = _pixels_read(layer)[:, :, None, :, :, None]
    reads_image = np.broadcast_to(pixels >= 0, shape(*_WEIGHT))
    if kernel.shape == shape(*inputs, *outputs):  # a dense matrix, of which Keras masks the rest
        dense = _rearrange(kernel, inputs + outputs, "hwcyxo", sizes)
        dense = dense.reshape(shape("h", "w", "c", "yx") + shape("", "o"))
        picked = np.take_along_axis(dense, pixels.reshape(shape("h", "w", "", "ij", "", "")), 3)
        return np.where(reads_image, picked.reshape(reads_image.shape), 0)
    if kernel.shape == (reads_image.sum(),):  # that matrix's unmasked entries, output by output
        weight = np.zeros(shape(*outputs, *window), kernel.dtype)
        weight[_rearrange(reads_image, _WEIGHT, outputs + window, sizes)] = kernel
        return _rearrange(weight, outputs + window, _WEIGHT, sizes)
    raise ValueError(
        f"the Keras kernel has shape {kernel.shape}, but a {data_format} layer like this one has "
        f"{shape('hw', window, 'o')} (implementation=1, which never pads), "
        f"{shape(*inputs, *outputs)} (2) or ({reads_image.sum()},) (3)"
    )


def _pixels_read(layer: "LocallyConnected2d") -> np.ndarray:
    """For each h, w, i, j the flat index of its input pixel, or -1 in the padding."""
    pad, _ = margins(layer.padding, layer.kernel_size, layer.stride, layer.dilation)
    numbers = np.arange(1, math.prod(layer.input_size) + 1).reshape(1, 1, *layer.input_size)
    windows = reference.images2neibs_forward(
        numbers, window=layer.kernel_size, pad=pad, stride=layer.stride
    )
    return windows[0, 0] - 1


def _rearrange(array: np.ndarray, given: str, wanted: str, sizes: dict[str, int]) -> np.ndarray:
    return np.einsum(f"{given}->{wanted}", array.reshape([sizes[letter] for letter in given]))
