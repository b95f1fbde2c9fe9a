import re
from pathlib import Path

import pytest

import megnb
from megnb.backends import toolchain
from megnb.backends.card import CARDS
from megnb.kernels import OPERATORS
from megnb.operators.call import Call
from tests.variants import reached

each_operator = pytest.mark.parametrize("operator", OPERATORS.values(), ids=list(OPERATORS))


def on(card, *more):
    return pytest.param(card, *more, marks=[] if card == "h100" else pytest.mark.exhaustive)


def test_the_megdnn_suite_has_megdnns_2736_checks():
    counts = [len(operator.cases("megdnn")) for operator in OPERATORS.values()]
    assert counts == [72, 60, 72, 134, 3, 3, 1156, 1156, 40, 20, 20]
    assert all(case.epsilon for op in OPERATORS.values() for case in op.cases("megdnn"))


@each_operator
def test_every_case_is_valid_and_has_a_name_of_its_own(operator):
    for suite in ("quick", "megdnn", "edge"):
        names = [str(Call(operator, case)) for case in operator.cases(suite)]
        assert len(set(names)) == len(names), [x for x in names if names.count(x) > 1]


@each_operator
def test_quick_passes(operator):
    megnb.Checker(operator).run("quick").assert_passed()


@each_operator
def test_quick_outgrows_a_block_along_every_axis_of_every_large_operand(operator):
    calls = [Call(operator, case) for case in operator.cases("quick")]
    for operand in zip(*((call.inputs[0], call.outputs[0]) for call in calls), strict=True):
        for axis in range(len(operand[0].shape)):
            assert any(x.shape[axis] > 1024 and x.size < 20_000 for x in operand), axis


@pytest.mark.parametrize("direction", [(False, False), (False, True), (True, False), (True, True)])
@pytest.mark.parametrize("handled", [1024, 4096])
def test_quick_fails_a_flip_that_stops_one_block_into_each_row(direction, handled):
    def short(src, *, vertical, horizontal):
        dst = megnb.reference.flip(src, vertical=vertical, horizontal=horizontal).copy()
        if (vertical, horizontal) == direction:
            dst.reshape(*dst.shape[:2], -1)[:, :, handled:] = 0
        return dst

    check = megnb.Checker(megnb.flip, short, backend="cpu")
    with pytest.raises(megnb.CheckError):
        for case in megnb.flip.cases("quick"):
            check.exec(case)


def test_edge_reaches_every_kernel():
    sources = (path.read_text() for path in Path(megnb.kernels.__file__).parent.rglob("*.cu"))
    pattern = r"__global__\s+void\s+(?:(?:__launch_bounds__|LAUNCH_BOUNDS)\(.*\)\s+)?(\w+)\("
    kernels = {name for source in sources for name in re.findall(pattern, source)}
    programs = (x for op in OPERATORS.values() for x in reached(op, CARDS["h100"]))
    assert {program.entry.partition("<")[0] for program in programs} == kernels


def form_of(entry):
    """Without the template arguments that are a geometry or a size, which tiled keeps in macros."""
    if entry.startswith("gemm_wgmma_tf32"):
        kernel_and_pass, _, tile_n, *_ = entry.split(", ")
        return re.sub("<true>|<false>", "", kernel_and_pass), tile_n
    if entry.startswith("gemm_wgmma<"):
        _, _, pass_, _, _, panels_n, *_ = entry.split(", ")
        return pass_.partition("<")[0], panels_n
    return re.sub(r"(<|, )Layer<.*", "", entry)


@each_operator
def test_edge_reaches_the_variants_that_the_timed_models_use(operator):
    calls = (Call(operator, case) for case in operator.workloads("models"))
    plans = (operator.plan(*call.inputs, **call.params, backend="cpu:h100") for call in calls)
    used = {form_of(str(launch.variant)) for plan in plans for launch in plan.launches}
    sharing_kernels = {operator, OPERATORS[operator.name.removeprefix("group_")]}
    assert not used - {
        form_of(x.entry) for op in sharing_kernels for x in reached(op, CARDS["h100"])
    }


@pytest.mark.slow
@pytest.mark.exhaustive
@each_operator
def test_megdnn_passes(operator):
    megnb.Checker(operator).run("megdnn").assert_passed()


@pytest.mark.slow
@each_operator
@pytest.mark.parametrize("card", [on(card) for card in CARDS])
def test_edge_passes_on_each_emulated_card(operator, card):
    megnb.Checker(operator, backend=f"cpu:{card}").run("edge").assert_passed()


@pytest.mark.slow
@pytest.mark.gpu
@each_operator
def test_edge_passes_on_the_gpu(operator):
    megnb.Checker(operator).run("edge").assert_passed()


@pytest.mark.slow
@each_operator
@pytest.mark.parametrize(
    ("card", "arch"),
    [*(on(name, f"sm_{x.arch}") for name, x in CARDS.items()), on("rtx4090", "sm_120")],
)
def test_every_variant_compiles_and_none_spills_on_an_h100(operator, card, arch):
    programs = reached(operator, CARDS[card])
    spills = {x.entry: toolchain.compile_program(x, arch).spill_bytes for x in programs}
    assert spills
    assert arch != "sm_90" or not {name: size for name, size in spills.items() if size}
