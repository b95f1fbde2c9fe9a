"""Inputs on which a long sum shows what its bound would hide. See docs/checking.md."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from megnb.checking.failure import stage
from megnb.operators.call import Call
from megnb.operators.operator import rule_of

LONG_SUM = 256  # terms; well before the bound grows too wide to see TF32, at about 500
SPARSE_SUM = 16  # terms that a long sum keeps when its inputs are thinned out


def exact_inputs(call: Call, seed: int, like: Sequence[Any]) -> list[Any] | None:
    """Inputs whose sums are the same in any order, if there are sums and no array is given."""
    if any(isinstance(call.entry(i), np.ndarray) for i in range(len(like))):
        return None
    return rule_of(call.operator).exact_inputs(call.rng(seed, 1), like, call.params)


def sparse_inputs(call: Call, seed: int, dense: Sequence[Any], terms: int) -> list[Any]:
    """Zeros add no error, so a long sum of few terms has the tight bound of a short one."""
    first, *others = dense
    kept = call.rng(seed, 2).random(first.shape, np.float32) < SPARSE_SUM / terms
    return [np.where(kept, first, np.zeros((), first.dtype)), *others]


def exact_stage() -> AbstractContextManager[None]:
    return stage("exact", "On inputs whose sums are exact, so that every term shows: ")


def sparse_stage(call: Call) -> AbstractContextManager[None]:
    return stage("precision", f"With most of {call.names[0]} zero, so that lost bits show: ")
