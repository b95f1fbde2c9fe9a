"""Hold a call's results to what is expected of them. What does not hold raises `Failure`."""

from collections.abc import Collection, Sequence

import numpy as np

from megnb.checking.comparison import (
    Comparison,
    Epsilon,
    compare,
    expect,
    is_exact,
    longest_sum,
    wrong_elements,
)
from megnb.checking.failure import Failure, first_index, stage
from megnb.operators.call import Call
from megnb.operators.generators import NonFinite, RandomBits
from megnb.operators.rules import Expected, blocks, widen
from megnb.operators.rules.judged import Judged

Results = Sequence[np.ndarray]


def judge(
    results: Results, expected: Sequence[Expected], epsilon: Epsilon | None = None
) -> list[Comparison]:
    for result, truth in zip(results, expected, strict=True):
        if truth.value.shape != result.shape:
            raise ValueError(
                f"the reference gives the shape {truth.value.shape}, but the shape rule or "
                f"another draw of the inputs gave {result.shape}"
            )
    if isinstance(expected[0], Judged) and not epsilon:
        _ask(expected[0], results, [x.value for x in expected])
        return [Comparison(0.0, exact=False)]
    comparisons = []
    for position, (result, truth) in enumerate(zip(results, expected, strict=True)):
        comparisons.append(comparison := compare(result, truth, epsilon))
        if not comparison.passed:
            wrong = wrong_elements(result, truth, epsilon)
            ratio = comparison.ratio if np.isfinite(comparison.ratio) else None
            raise Failure("value", label(position, len(results)) + comparison.message, wrong, ratio)
    return comparisons


def judge_case(
    call: Call, results: Results, expected: Sequence[Expected], epsilon: Epsilon | None = None
) -> list[Comparison]:
    """As `judge`, and then by MegDNN's rule too if the case has an epsilon of its own."""
    comparisons = judge(results, expected, epsilon)
    if call.case.epsilon is not None and not epsilon:
        with stage("epsilon", ""):
            judge(results, expected, Epsilon(*[call.case.epsilon] * 3))
    return comparisons


def strictness(call: Call, seed: int, epsilon: Epsilon | None) -> tuple[bool, int | None]:
    """Whether a case's tolerance is zero, and the terms in its longest sum, without any result."""
    expected = expect(call, call.generate(seed, 0))
    terms = longest_sum(expected)
    if isinstance(expected[0], Judged) and not epsilon:
        return False, terms
    outputs = zip(call.outputs, expected, strict=True)
    return all(is_exact(spec.dtype, truth, epsilon) for spec, truth in outputs), terms


@np.errstate(all="ignore")
def all_nan(expected: Sequence[Expected]) -> set[int]:
    """The positions of the outputs that hold no finite value."""
    return {
        position
        for position, value in enumerate(x.value for x in expected)
        if value.size and not any(np.isfinite(widen(value[x])).any() for x in blocks(value.shape))
    }


@np.errstate(all="ignore")
def refuse_all_nan(call: Call, positions: Collection[int]) -> None:
    """These outputs were NaN in every draw. That proves nothing, unless the case asked for NaN."""
    if not positions or any(isinstance(x, NonFinite | RandomBits) for x in call.case.rngs.values()):
        return
    given = (widen(call.entry(i)) for i in range(len(call.inputs)) if not call.is_drawn(i))
    if call.has_drawn_inputs and all(np.isfinite(x).all() for x in given):
        raise Failure(
            "invalid",
            f"{label(min(positions), len(call.outputs))}The reference gives nothing but NaN or "
            "infinities, so nothing was checked. Draw inputs that it is defined on, with set_rng "
            "or rngs=.",
        )


@np.errstate(all="ignore")
def _ask(rule: Judged, results: Results, wanted: Results) -> None:
    """The user's function decides, but is to blame if it refuses the reference's results too."""
    try:
        verdicts = rule.verdicts(results)
        if all(verdict.all() for verdict in verdicts):
            return
        failure = _refusal(verdicts, results, wanted)
    except Exception as error:  # as on an index that is out of range
        failure = Failure("value", f"On its result, compare raised {type(error).__name__}: {error}")
    if not all(verdict.all() for verdict in rule.verdicts(wanted)):
        raise Failure("invalid", "compare refuses the reference's own result.")
    raise failure


def _refusal(verdicts: Results, results: Results, wanted: Results) -> Failure:
    position = next(i for i, verdict in enumerate(verdicts) if not verdict.all())
    wrong, got = ~verdicts[position], results[position]
    if wrong.shape != got.shape:
        return Failure("value", "compare refuses its result.")
    index = first_index(wrong)
    message = (
        f"{label(position, len(results))}compare refuses {wrong.sum():,} of {wrong.size:,} "
        f"elements. The first is at {list(index)}: got {got[index]}, and the reference gives "
        f"{wanted[position][index]}."
    )
    return Failure("value", message, np.asarray(wrong))


def label(position: int, count: int) -> str:
    return f"In output {position}, " if count > 1 else ""
