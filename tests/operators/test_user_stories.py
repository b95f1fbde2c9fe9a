"""What users of other libraries ran into. Expected values are worked out by hand."""

import numpy as np
import pytest

import megnb


def test_a_pair_is_height_then_width():
    src = np.arange(12, dtype=np.float32).reshape(1, 1, 3, 4)
    dst = megnb.images2neibs_forward(src, window=(1, 2), pad=(0, 1), stride=(2, 1), dilate=(1, 3))
    rows = [[[0, 2], [0, 3], [1, 0]], [[0, 10], [8, 11], [9, 0]]]
    assert dst[0, 0, :, :, 0].tolist() == rows


def test_an_output_may_be_one_pixel_wide():
    src = np.arange(12, dtype=np.float32).reshape(1, 1, 4, 3)
    dst = megnb.local_forward(src, np.ones((2, 1, 1, 3, 3, 1), np.float32))
    assert dst.tolist() == [[[[36], [63]]]]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_an_infinity_reaches_only_the_windows_that_hold_it(dtype):
    src = np.ones((35, 16, 5, 5), dtype)
    src[34, 15, 0, 4] = np.inf
    lost = ~np.isfinite(megnb.local_forward(src, np.ones((5, 5, 16, 3, 3, 9), dtype), pad=1))
    assert lost[34, :, :2, 3:].all() and lost.sum() == 9 * 2 * 2


def test_large_int64_values_keep_every_bit_and_their_sums_wrap():
    src = np.int64([2**53 + 1, 2**62 + 1, -(2**63)]).reshape(1, 1, 1, 3)
    windows = megnb.images2neibs_forward(src, window=(1, 2))
    assert windows.ravel().tolist() == [2**53 + 1, 2**62 + 1, 2**62 + 1, -(2**63)]
    grad = megnb.images2neibs_backward(windows, src.shape)
    assert grad.ravel().tolist() == [2**53 + 1, -(2**63) + 2, -(2**63)]


def test_an_odd_image_flips_in_place(backend):
    image = np.arange(3 * 33 * 45 * 3, dtype=np.int32).reshape(3, 33, 45, 3)
    array = backend.xp.array(image)
    megnb.flip(array, vertical=True, horizontal=True, out=array)
    assert np.array_equal(backend.to_host(array), image[:, ::-1, ::-1])


@pytest.mark.parametrize(("batch", "side"), [(33, 4), (1, 150)], ids=["odd batch", "large map"])
def test_every_sample_and_position_gets_its_own_weights(batch, side):
    src = np.arange(batch, dtype=np.float32).reshape(batch, 1, 1, 1) + np.ones((side, side), "f4")
    weights = np.arange(side * side, dtype=np.float32).reshape(side, side)
    dst = megnb.local_forward(src, weights.reshape(side, side, 1, 1, 1, 1))
    assert np.array_equal(dst, src * weights)


@pytest.mark.parametrize("scale", [0.1, np.float64(0.1), np.array(0.1), np.array([0.1])], ids=repr)
def test_a_scale_in_double_precision_is_rounded_to_float32_first(scale):
    # In float32, 0.35 / 0.1 is the tie 3.5. Dividing by the float64 0.1 gives 3.4999999.
    dst = megnb.lsq_forward(np.float32([0.35]), scale, qmin=-8, qmax=7)
    assert dst.dtype == np.float32 and dst[0] == np.float32(4) * np.float32(0.1)


def test_half_precision_gradients_do_not_overflow_when_summed():
    diff, src = np.full(4096, 100, np.float16), np.full(4096, 9, np.float16)
    _, grad_s = megnb.lsq_backward(diff, src, 1.0, qmin=-8, qmax=7, reduce=True)
    assert grad_s.dtype == np.float32 and grad_s == 4096 * 100 * 7

    src = np.float16([200] * 4 + [-200] * 3).reshape(7, 1, 1, 1)
    grad = megnb.local_backward_filter(src, abs(src), (1, 1, 1, 1, 1, 1))
    assert grad.item() == 40000


def test_the_two_gradients_may_not_share_memory():
    x, out = np.ones(8, np.float32), np.zeros(12, np.float32)
    with pytest.raises(ValueError, match="overlap"):
        megnb.lsq_backward(x, x, 1.0, qmin=0, qmax=1, out=(out[:8], out[4:]))
