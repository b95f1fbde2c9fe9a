"""keras_answers.npz holds what Keras 2.15.0's `LocallyConnected2D` computed on a CPU, in each data
format and implementation. Values are small random integers, and images are stored N, C, H, W.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from megnb.torch import LocallyConnected2d

ANSWERS = dict(np.load(Path(__file__).with_name("keras_answers.npz")))
KERNEL, BIAS = np.zeros((9, 18, 3)), np.zeros((3, 3, 3))


@pytest.mark.parametrize("case", json.loads(str(ANSWERS["index"])), ids=lambda case: case["name"])
def test_loaded_weights_give_the_output_that_keras_gave(case):
    input, kernel, bias, output = (
        ANSWERS[f"{case['name']}/{key}"] for key in ("input", "kernel", "bias", "output")
    )
    strided_same = case["padding"] == "same" and case["strides"] != [1, 1]
    padding = [taps // 2 for taps in case["kernel_size"]] if strided_same else case["padding"]
    layer = LocallyConnected2d(2, 3, (5, 6), case["kernel_size"], case["strides"], padding)
    layer.load_keras_weights([kernel, bias], case["data_format"])
    np.testing.assert_array_equal(layer(torch.tensor(input)).detach(), output)


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({}, [[KERNEL]], r"must be \[kernel, bias\]"),
        ({"bias": False}, [[KERNEL, BIAS]], r"must be \[kernel\]"),
        ({}, [[KERNEL[:4], BIAS]], r"has \(9, 18, 3\)"),
        ({}, [[KERNEL, BIAS[0]]], r"\(3, 3, 3\) would fit"),
        ({}, [[KERNEL, BIAS], "NHWC"], "data_format must be"),
        ({"dilation": 2}, [[KERNEL, BIAS]], "no groups or dilation"),
        ({"kernel_size": 2, "padding": "same"}, [[KERNEL, BIAS]], "pads the other side"),
    ],
)
def test_weights_that_do_not_fit_are_refused_and_change_nothing(settings, arguments, message):
    layer = LocallyConnected2d(2, 3, 5, **{"kernel_size": 3} | settings)
    before = layer.weight.clone()
    with pytest.raises(ValueError, match=message):
        layer.load_keras_weights(*arguments)
    assert torch.equal(layer.weight, before)
