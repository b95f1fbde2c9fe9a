import ml_dtypes
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import megnb
from megnb.backends.card import CARDS
from megnb.kernels import OPERATORS
from megnb.kernels.local import planner
from megnb.kernels.local.direct import Stencil
from megnb.kernels.local.fused import Blocks
from megnb.kernels.local.layer import bucket
from megnb.kernels.local.tiled.tiling import HALF_TILES, TF32X3_TILES
from megnb.kernels.local.wgmma import Chwn
from megnb.kernels.local.wgmma.products import Products
from megnb.operators.call import Call
from megnb.specs import Spec
from tests.sampling import pairs, seeded

PASSES = ("forward", "backward_data", "backward_filter")
LAYERS = [name for name in OPERATORS if "local" in name]


@st.composite
def calls(draw, dtypes, ins=(1, 3, 9, 20), outs=(3, 8, 11, 24, 41), most_dilation=3):
    """Small integers, so that every summation order gives the reference's very result."""
    batch, groups = draw(st.sampled_from([1, 3, 8, 17, 40])), draw(st.integers(1, 2))
    ins, outs = draw(st.sampled_from(ins)), draw(st.sampled_from(outs))
    image, taps = (draw(st.integers(1, 4)), draw(st.integers(1, 11))), draw(pairs(1, 4))
    params = {"pad": draw(pairs(0, 2)), "stride": draw(pairs(1, 3))}
    params["dilate"] = draw(pairs(1, most_dilation))
    positions = [
        (size + 2 * pad - dilate * (count - 1) - 1) // stride + 1
        for size, count, pad, stride, dilate in zip(image, taps, *params.values(), strict=True)
    ]
    assume(min(positions) > 0)
    params["mode"] = draw(st.sampled_from(["cross_correlation", "convolution"]))
    dtype, rng = draw(st.sampled_from(dtypes)), np.random.default_rng(0)
    src, filter, diff = (
        rng.integers(-3, 4, shape).astype(dtype)
        for shape in (
            (batch, groups * ins, *image),
            (groups, *positions, ins, *taps, outs),
            (batch, groups * outs, *positions),
        )
    )
    arguments = ((src, filter), (filter, diff, src.shape), (src, diff, filter.shape))
    pass_ = draw(st.integers(0, 2))
    transposed = draw(st.tuples(*[st.booleans()] * 4))
    return OPERATORS[f"group_local_{PASSES[pass_]}"], arguments[pass_], params, transposed


TILINGS = st.fixed_dictionaries(
    {},
    optional={
        "warps_m": st.integers(1, 2),
        "warps_n": st.integers(1, 2),
        "warps_k": st.integers(1, 2),
        "positions": st.integers(1, 5),
        "split_k": st.integers(1, 2),
        "k_steps": st.integers(1, 3),
        "span": st.integers(1, 3),
        "stages": st.integers(2, 4),
        "source": st.integers(0, 2),
        "chwn_out": st.integers(0, 1),
    },
)


def in_channels_last(images):
    return np.ascontiguousarray(images.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)


def assert_exact(call, method, forced):
    operator, arguments, params, transposed = call
    algo = f"{method}:" + ",".join(f"{name}={value}" for name, value in forced.items())
    expected = operator.reference(*arguments, **params)
    *arguments, out = (
        in_channels_last(x) if moved and getattr(x, "ndim", 0) == 4 else x
        for x, moved in zip((*arguments, np.full_like(expected, np.nan)), transposed, strict=False)
    )
    try:
        operator(*arguments, **params, out=out, algo=algo)
    except ValueError as error:
        assume("does not fit" not in str(error))
        raise
    np.testing.assert_array_equal(out, expected)


@seeded(120)
@given(calls([np.float32, np.float16]), TILINGS)
def test_any_tiling_gives_the_exact_sums(call, tiling):
    assert_exact(call, "tiled", tiling)


@seeded(60)
@given(calls([np.float32]), st.sampled_from([1, 2, 8, 32]), st.sampled_from([32, 128]))
def test_any_streaming_gives_the_exact_sums(call, columns, threads):
    assert_exact(call, "streamed", {"columns": columns, "threads": threads})


@pytest.mark.slow
@seeded(40)
@given(
    calls([np.float32, np.float16, ml_dtypes.bfloat16, np.float64]),
    TILINGS,
    st.sampled_from(HALF_TILES + TF32X3_TILES),
)
def test_a_geometry_that_is_compiled_in_gives_the_exact_sums(call, tiling, tile):
    assert_exact(call, "tiled", {**tiling, "fixed": 1, "tile_m": tile[0], "tile_n": tile[1]})


def assert_exact_for_some_candidate(call, method, seed):
    rng = np.random.default_rng(seed)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(planner, "_quickest", planner._quickest.__wrapped__)
        for search in (Stencil, Blocks, Products, Chwn):
            patch.setattr(search, "cycles", lambda self, tilings, costs: rng.random(len(tilings)))
        assert_exact(call, method, {})


@seeded(40)
@given(
    calls([np.float32, np.float16, np.float64], (1, 2, 3, 4), (1, 2, 3, 8)), st.integers(0, 2**30)
)
def test_any_direct_tiling_gives_the_exact_sums(call, seed):
    assert_exact_for_some_candidate(call, "direct", seed)


@seeded(40)
@given(
    calls([np.float32, np.float16], (1, 3, 4, 9), (3, 8, 11, 32), most_dilation=1),
    st.integers(0, 2**30),
)
def test_any_fused_tiling_gives_the_exact_sums(call, seed):
    assert_exact_for_some_candidate(call, "fused", seed)


def test_a_fused_tile_as_wide_as_the_image_need_not_start_at_its_edge():
    rng, shape, window = np.random.default_rng(0), (16, 2, 4, 16), {"pad": 1, "stride": 2}
    filter, diff = (
        rng.integers(-3, 4, x).astype("f2") for x in [(2, 8, 2, 3, 3, 8), (16, 8, 2, 8)]
    )
    operator, algo = megnb.local_backward_data, "fused:cols=8,rows=2,segments=1"
    expected = operator.reference(filter, diff, shape, **window)
    np.testing.assert_array_equal(operator(filter, diff, shape, **window, algo=algo), expected)


@seeded(15)
@given(calls([np.float16], (3, 17, 50), (8, 34, 81), most_dilation=1), st.integers(0, 2**30))
def test_any_chwn_wgmma_tiling_gives_the_exact_sums(call, seed):
    assert_exact_for_some_candidate(call, "wgmma_chwn", seed)


@pytest.mark.parametrize(
    ("algo", "stride"), [("fused", 1), ("fused", 2), ("wgmma_chwn:warpgroups=1,tiles_m=1", 1)]
)
@pytest.mark.parametrize("pass_", PASSES[:2])
def test_an_infinity_reaches_only_the_windows_that_have_it(algo, stride, pass_):
    width, operator = (9 - 3) // stride + 1, OPERATORS[f"local_{pass_}"]
    shapes = (9, 2, 3, 9), (1, width, 2, 3, 3, 8), (9, 8, 1, width)
    src, filter, diff = (np.ones(shape, np.float16) for shape in shapes)
    src[4, 1, 1, 4] = diff[4, 5, 0, 1] = np.inf
    arguments = (src, filter) if pass_ == "forward" else (filter, diff, src.shape)
    result = operator(*arguments, stride=stride, algo=algo)
    expected = operator.reference(*arguments, stride=stride)
    np.testing.assert_array_equal(np.where(np.isnan(result), np.inf, result), expected)


@seeded(20)
@given(
    calls([np.float16, ml_dtypes.bfloat16], (4, 9, 24, 64, 72), (4, 11, 40, 64, 72)),
    st.integers(0, 2**30),
)
def test_any_wgmma_tiling_gives_the_exact_sums(call, seed):
    assert_exact_for_some_candidate(call, "wgmma", seed)


@seeded(15)
@given(calls([np.float32], (9, 10, 32, 40, 72), (9, 10, 32, 40, 104)), st.integers(0, 2**30))
def test_any_tf32_wgmma_tiling_gives_the_exact_sums(call, seed):
    assert_exact_for_some_candidate(call, "wgmma_tf32", seed)


SPLITTING = ("tiled:warps_k=1,split_k=1", "wgmma_tf32:warpgroups=1,tile_n=32,split_k=1")


@pytest.mark.parametrize("algo", [*SPLITTING, "fused"])
@pytest.mark.parametrize("pass_", PASSES)
@pytest.mark.parametrize("scales", [(2.0**120, 2.0**-20), (2.0**-140, 2.0**100), (np.inf, 1)])
def test_3xtf32_takes_the_whole_range_of_float32(algo, pass_, scales):
    rng, operator = np.random.default_rng(0), OPERATORS[f"local_{pass_}"]
    src, filter, diff = (9, 8, 2, 3), (1, 2, 8, 2, 2, 11), (9, 11, 1, 2)
    *shapes, result = {
        "forward": (src, filter, ()),
        "backward_data": (filter, diff, [src]),
        "backward_filter": (src, diff, [filter]),
    }[pass_]
    inputs = [
        np.float32(x) * rng.integers(1, 99, y).astype("f")
        for x, y in zip(scales, shapes, strict=True)
    ]
    np.testing.assert_array_equal(
        operator(*inputs, *result, algo=algo), operator.reference(*inputs, *result)
    )


@pytest.mark.parametrize("algo", SPLITTING)
def test_long_float32_sums_have_no_bias(algo):
    rng = np.random.default_rng(0)
    src = rng.uniform(1, 2, (16, 1024, 3, 3)).astype(np.float32)
    filter = rng.uniform(1, 2, (1, 1, 1024, 3, 3, 16)).astype(np.float32)
    exact = src.reshape(16, -1).astype(float) @ filter.reshape(-1, 16).astype(float)
    result = megnb.local_forward(src, filter, algo=algo)
    # Truncating each of the 1,152 steps would lose about 300 roundings.
    assert abs(np.mean(result[:, :, 0, 0] / exact - 1)) < 8 * 2.0**-24


@pytest.mark.parametrize("card", CARDS)
@pytest.mark.parametrize("name", LAYERS)
def test_every_workload_has_a_tuned_plan_that_fits_the_card(name, card):
    operator = OPERATORS[name]
    for source in ("models", "odd-layers", "layer-kinds"):
        for case in operator.workloads(source):
            call = Call(operator, case)
            plan = call.bind(operator.plan, call.inputs)(backend=f"cpu:{card}")
            assert plan.method != "naive"
            assert plan.workspace_bytes <= sum(x.nbytes for x in (*call.inputs, *call.outputs))
            for launch in plan.launches:
                shapes = (launch.grid, 1, 1), (launch.threads, 1, 1)
                CARDS[card].check_launch(*shapes, launch.shared_bytes)


def layer_plan(batch, **keywords):
    src, filter = (batch, 16, 7, 7), (5, 5, 16, 3, 3, 16)
    return megnb.local_forward.plan(*(Spec(x, np.dtype("f")) for x in (src, filter)), **keywords)


def test_a_plan_says_what_it_launches_and_why():
    assert repr(layer_plan(1)).startswith("streamed: a batch of 1 hardly reuses a weight")
    assert "forward_tiled<float, 1, 2, true, true><<<" in repr(layer_plan(32, backend="cpu"))
    assert "by FMA" in repr(layer_plan(32, backend="cpu:t4"))


@pytest.mark.parametrize(("channels", "reason"), [(0, "no terms"), (2**31, "32-bit indices")])
def test_a_plan_that_falls_back_to_the_naive_kernel_says_why(channels, reason):
    shapes = (8, channels, 1, 1), (1, 1, channels, 1, 1, 2)
    plan = megnb.local_forward.plan(*(Spec(x, np.dtype("f")) for x in shapes))
    assert plan.method == "naive" and reason in plan.reason


def plan_of(images, filter, dtype="float32", **keywords):
    src = Spec(images, np.dtype(dtype))
    return megnb.group_local_forward.plan(
        src, Spec(filter, src.dtype), **{"backend": "cpu", **keywords}
    )


THIN, WIDE = ((48, 50, 50), (48, 48, 48, 1, 3, 3, 1)), ((192, 9, 9), (1, 7, 7, 192, 3, 3, 384))


def test_thin_layers_are_direct_and_wide_ones_take_wgmma_only_on_hopper():
    assert plan_of((64, *THIN[0]), THIN[1]).method == "direct"
    assert plan_of((256, *WIDE[0]), WIDE[1], "float16").method == "wgmma"
    assert plan_of((256, *WIDE[0]), WIDE[1]).method == "wgmma_tf32"
    assert plan_of((256, *WIDE[0]), WIDE[1], "float16", backend="cpu:a100").method == "tiled"


def test_half_types_take_tensor_cores_with_few_channels_and_wgmma_with_odd_ones():
    few, odd = (
        ((64, 24, 40, 40), (6, 38, 38, 4, 3, 3, 8)),
        ((256, 67, 20, 20), (1, 18, 18, 67, 3, 3, 59)),
    )
    assert plan_of(*few, "float16").method == "fused"
    assert plan_of(*few, "float16", backend="cpu:t4").method != "fused"
    assert plan_of(*odd, "float16").method == "wgmma_chwn"


def test_a_long_sequence_can_be_fused():
    shapes = (32, 4, 1, 10**6), (1, 1, 10**6 - 4, 4, 1, 5, 8)
    assert plan_of(*shapes, "float16", algo="fused").method == "fused"


def test_a_filter_gradient_with_few_positions_shares_its_batch_among_blocks():
    src, diff = (Spec((65536, 60, x, x), np.dtype("f2")) for x in (3, 1))
    plan = megnb.local_backward_filter.plan(src, diff, (1, 1, 60, 3, 3, 60), backend="cpu")
    assert plan.launches[-1].variant.name == "add_parts"


def test_a_misaligned_filter_is_not_copied_for_a_thin_layer():
    src, shape = np.empty((64, *THIN[0]), "f2"), THIN[1]
    filter = np.empty(np.prod(shape) + 1, "f2")[1:].reshape(shape)
    assert not megnb.group_local_forward.plan(src, filter, backend="cpu").workspace


def test_buckets_cover_every_batch_size_once():
    buckets = dict.fromkeys(map(bucket, range(1, 4097)))
    assert [batch for sizes in buckets for batch in sizes] == list(range(1, 4097))


@pytest.mark.parametrize(("sample", "filter"), [THIN, WIDE])
def test_a_new_batch_size_seldom_needs_a_new_kernel(sample, filter):
    plans = (plan_of((batch, *sample), filter) for batch in range(65, 129))
    assert len({launch.variant.program for plan in plans for launch in plan.launches}) <= 6


@pytest.mark.parametrize(("sample", "filter"), [THIN, WIDE])
@pytest.mark.parametrize("batch", [2, 64])
def test_channels_last_images_are_not_copied(sample, filter, batch):
    src = in_channels_last(np.empty((batch, *sample), np.float16))
    plan = megnb.group_local_forward.plan(src, np.empty(filter, np.float16), backend="cpu")
    assert not plan.workspace.keys() & {"dense_src", "src_nhwc"}


def test_a_tiny_layer_is_one_launch():
    assert len(layer_plan(32).launches) == 1


@pytest.mark.parametrize(
    "algo",
    ["tiled:stages=5", "tiled:positions=0", "tiled:source=3", "streamed:threads=33", "tiled:m=1"],
)
def test_impossible_settings_are_refused(algo):
    with pytest.raises(ValueError, match="algo"):
        layer_plan(8, algo=algo)
