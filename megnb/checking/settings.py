"""MegDNN's setters, which the Checker and the Benchmarker share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

from megnb.operators.operator import Operator
from megnb.problems.base import is_integer
from megnb.suites.case import Case, Entry, Generator, case_of, dtype_of, in_types


class CaseSettings:
    """An operator, a seed, and settings that fill in whatever a case leaves open."""

    def __init__(self, op: Operator, seed: int) -> None:
        if not isinstance(op, Operator):
            raise TypeError(
                f"op must be an Operator such as megnb.flip, but got {op!r}; "
                "megnb.Operator(name, reference) makes one"
            )
        if not is_integer(seed) or seed < 0:
            raise ValueError(f"seed must be a non-negative integer, but got {seed!r}")
        self._op, self._seed = op, seed
        self._params: dict[str, Any] = {}
        self._dtypes: dict[int, Any] = {}
        self._rngs: dict[int, Generator] = {}

    def set_param(self, **params: Any) -> Self:
        """Set the operator's parameters. As in MegDNN, this replaces all earlier ones."""
        self._params = params
        return self

    def set_dtype(self, position: int, dtype: Any) -> Self:
        """Set the type of the input or output at `position`, counting the inputs first."""
        self._dtypes[position] = dtype_of(dtype)
        return self

    def set_rng(self, position: int, generator: Generator) -> Self:
        """Draw an input from `Uniform`, `Normal` or a function of (rng, shape, dtype)."""
        if not callable(generator):
            raise TypeError(
                "a generator is megnb.Uniform, megnb.Normal or a function of (rng, shape, "
                f"dtype), but got {type(generator).__name__}; pass an array in its shape's place"
            )
        self._rngs[position] = generator
        return self

    def _complete(self, entries: Case | Sequence[Entry], *, params: bool = True) -> Case:
        case = case_of(entries)
        return replace(
            case,
            params={**self._params, **case.params} if params else case.params,
            dtypes=case.dtypes if 0 in case.dtypes else {**self._dtypes, **case.dtypes},
            rngs={**self._rngs, **case.rngs},
        )

    def _select(self, cases: Sequence[Any], dtypes: Any, *, params: bool) -> list[Case]:
        """Complete `cases`, in `dtypes` only if given. A suite's cases keep their own `params`."""
        chosen = list(map(case_of, cases))
        if dtypes:
            names = dtypes.split(",") if isinstance(dtypes, str) else dtypes
            names = names if isinstance(names, list | tuple | set) else [names]
            types = [dtype_of(x.strip() if isinstance(x, str) else x) for x in names]
            chosen = in_types(chosen, list(dict.fromkeys(types)))
        return [self._complete(case, params=params) for case in chosen]
