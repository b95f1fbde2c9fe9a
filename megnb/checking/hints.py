"""Name the declaration that an operator seems to lack, when a failure looks like that."""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from megnb.checking.failure import Failure
from megnb.operators.call import Call
from megnb.operators.family import is_included
from megnb.operators.generators import is_inexact
from megnb.operators.operator import Operator
from megnb.operators.rules import BLOCK_ELEMENTS, Evaluation, widen

ATOMICS = "Both runs are right. If it adds with atomics, declare deterministic=False."
SIZE = "If it is not meant for such a size, have it raise an error there."
TIES = "Its inputs have ties. If more than one answer is right, declare compare=function."
TORCH = 'If it is written for torch tensors, declare arrays="torch".'
MAKE = "If an input holds indices or offsets, give it a range, or use megnb.Case(make=function)."
VARYING = (
    "The reference's result changes its shape with the values. Pad it to one shape, or give the "
    "inputs as arrays."
)
TF32 = 'If it uses tl.dot, that rounds to TF32: give it input_precision="ieee", or use set_epsilon.'
TF32_RATIO = 2**13  # its roundoff over float32's

# What Python, PyTorch and Triton say of an array where a tensor should be.
_NO_TENSOR = re.compile(r"ndarray|\bTensor\b|argument '(keep)?dim'|'int' object is not callable")


def declaration(call: Call, failure: Failure, arrays: str | None) -> str:
    """`arrays` is what the implementation was given, if not the operator's."""
    operator = call.operator
    got_tensors = (arrays or operator.arrays) == "torch"
    if failure.cause == "error" and not got_tensors and _NO_TENSOR.search(failure.message):
        return TORCH
    if is_included(operator):  # its contract is not the user's to change
        return ""
    if failure.cause in ("shape", "unwritten", "stray", "fault") and _has_varying_shapes(call):
        return VARYING
    names_type = re.search(rf"dtype|\b{call.dtype.name}\b|Half|BFloat16", failure.message)
    if failure.cause == "error" and names_type and not operator.dtypes:
        return f"If it does not take {call.dtype}, declare the types that it does with dtypes=."
    is_close = failure.cause in ("value", "precision") and (failure.ratio or np.inf) < TF32_RATIO
    if is_close and call.dtype == np.float32 and got_tensors and "triton" in sys.modules:
        return failure.hint or TF32
    return failure.hint


@np.errstate(all="ignore")
def _has_varying_shapes(call: Call) -> bool:
    """As a filter or `unique` has, so that outputs made for one draw do not fit the next."""
    with suppress(Exception):
        for seed in range(1, 4) if not call.operator.shape_rule else ():
            evaluation = Evaluation(call.reference, call.generate(seed), call.params, ())
            results = evaluation.on(evaluation.widened())
            if [x.shape for x in results] != [x.shape for x in call.outputs]:
                return True
    return False


def invalid_case(operator: Operator, error: Exception) -> str:
    message = f"The case or its reference raised {type(error).__name__}: {error}"
    if operator.arrays != "torch" and _NO_TENSOR.search(str(error)):
        return f"{message}\n{TORCH}"
    is_index = isinstance(error, IndexError) or re.search("ind(ex|ices)|out of bounds", str(error))
    return f"{message}\n{MAKE}" if is_index else message


@contextmanager
def on_ties(call: Call, inputs: Iterable[Any]) -> Iterator[None]:
    """Wrong integers, from inputs that repeat a value, may be the indices of other ties."""
    try:
        yield
    except Failure as failure:
        gives_indices = any(spec.dtype.kind in "iu" for spec in call.outputs)
        if failure.cause == "value" and gives_indices and not callable(call.operator.compare):
            arrays = [x for x in inputs if isinstance(x, np.ndarray)]
            keys = [x for x in arrays if is_inexact(x.dtype)] or arrays
            samples = (widen(x.flat[:BLOCK_ELEMENTS]) for x in keys)
            failure.hint = TIES * any(np.unique(x).size < x.size for x in samples)
        raise
