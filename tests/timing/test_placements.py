"""Small cases are timed on many copies of their operands."""

import pytest

import megnb
from megnb.operators.call import Call
from megnb.timing import contenders, operands
from megnb.timing.trial import Trial

CASE = megnb.Case([(2, 5, 7, 3), None], {"vertical": True})


def address(array):
    return array.ctypes.data if hasattr(array, "ctypes") else array.data.ptr


def outcome_of(impl, backend):
    placements = [operands.Operands(Call(megnb.flip, CASE), backend, 0) for _ in range(3)]
    (outcome,) = Trial(placements, contenders.given(impl)).run(seconds=1, times=5)
    return outcome


def test_samples_go_round_every_placement(backend):
    seen = set()

    def honest(src, *, vertical, out):
        seen.add((address(src), address(out)))
        out[...] = src[:, ::-1]

    outcome = outcome_of(honest, backend)
    assert (outcome.status, len(outcome.series.cold), len(seen)) == ("timed", 5, 3)


def test_an_impl_that_works_only_on_the_arrays_it_saw_first_gets_no_figure(backend):
    seen = []

    def partial(src, *, vertical, out):
        seen.append(address(src))
        if seen[-1] == seen[0]:
            out[...] = src[:, ::-1]

    assert outcome_of(partial, backend).status == "wrong"


def test_an_impl_that_remembers_only_its_last_call_gets_no_figure(backend):
    last = {}

    def remembering(src, *, vertical, out):
        if last.get("address") != address(src):
            last.update(address=address(src), answer=src[:, ::-1].copy())
        out[...] = last["answer"]

    assert outcome_of(remembering, backend).status == "wrong"


@pytest.mark.gpu
@pytest.mark.parametrize(("batch", "copies"), [(1, 16), (1000, 1)])
def test_only_small_cases_are_copied(backend, batch, copies):
    call = Call(megnb.flip, megnb.Case([(batch, 64, 64, 3), None]))
    assert len(operands.placements(call, backend, seed=0)) == copies
