"""`megnb.tune`: the fastest of a kernel's settings that is right."""

import inspect
import itertools
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from megnb import backends
from megnb.checking.settings import CaseSettings
from megnb.operators.case import Case, case_of
from megnb.operators.operator import Operator
from megnb.operators.signatures import parameters_of
from megnb.timing import selection
from megnb.timing.benchmarker import Workloads
from megnb.timing.rows import cost_of
from megnb.timing.tuning.memory import Memory
from megnb.timing.tuning.results import COLUMNS, Tuned
from megnb.timing.tuning.search import search
from megnb.timing.tuning.stage import Job

MOST_SETTINGS = 100_000  # in a grid, before `where`


def tune(
    op: Operator,
    impl: Callable[..., Any],
    grid: Mapping[str, Iterable[Any]],
    workloads: Workloads | Case | None = None,
    *,
    where: Callable[..., bool] | None = None,
    cache: str | os.PathLike[str] | None = None,
    backend: str | None = None,
    arrays: str | None = None,
    seed: int = 0,
) -> Tuned:
    """Check and time `impl` with each combination of `grid`'s values as its keywords.

        tuned = megnb.tune(op, mine, {"TILE": [16, 32], "WARPS": [2, 4]}, [[(512, 512), None]])

    `workloads` are as for `Benchmarker.run`. `where` takes the settings that it names, and says
    whether to try them. `cache` is a JSON file that keeps the outcomes for a later run.
    """
    defaults, device = CaseSettings(op, seed, arrays), backends.get(backend)
    settings = _settings(op, impl, grid, where)
    if workloads is None or isinstance(workloads, str | os.PathLike):
        cases = selection.named_cases(op, workloads, device.name)
    else:
        cases = [workloads] if isinstance(workloads, Case) else list(map(case_of, workloads))
    if not cases:
        raise ValueError("there is no workload to tune on")
    calls = list(map(defaults._call, cases))
    for call in calls:
        cost_of(call)  # a case that is no valid call raises now
    job = Job(impl, arrays or op.arrays, settings, calls, seed)
    memory = Memory(cache, job, device)
    try:
        search(job, device, memory)
    finally:
        memory.save()
    return Tuned(job, memory)


def _settings(
    op: Operator, impl: Callable[..., Any], grid: Any, where: Callable[..., bool] | None
) -> list[dict[str, Any]]:
    if not callable(impl):
        raise TypeError(f"impl must be a function, but got {type(impl).__name__}")
    if not (isinstance(grid, Mapping) and grid):
        raise TypeError(f"grid must be like {{'TILE': [16, 32]}}, but got {grid!r:.60}")
    axes = {name: _values(name, values) for name, values in grid.items()}
    for name in axes:
        if name in (*COLUMNS, *op._parameters, "out"):
            raise ValueError(f"a setting cannot be called {name!r}, as that name is taken")
    if strays := [name for name in axes if name not in _taken_by(impl, list(axes))]:
        raise TypeError(f"grid has the setting {strays[0]!r}, but impl takes no such keyword")
    if math.prod(map(len, axes.values())) > MOST_SETTINGS:
        raise ValueError(f"grid has more than the limit of {MOST_SETTINGS:,} settings")
    settings = [dict(zip(axes, x, strict=True)) for x in itertools.product(*axes.values())]
    if where is not None:
        if not callable(where):
            raise TypeError(f"where must be a function of settings, but got {where!r:.60}")
        named = _taken_by(where, list(axes))
        settings = [x for x in settings if where(**{k: x[k] for k in named})]
    if not settings:
        raise ValueError("where leaves none of the grid's settings")
    return settings


def _values(name: str, values: Any) -> list[Any]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise TypeError(f"grid[{name!r}] must be a list of values, but got {values!r:.60}")
    listed = itertools.islice(values, MOST_SETTINGS + 1)
    plain = (x.tolist() if hasattr(x, "tolist") and not callable(x) else x for x in listed)
    # Two kernels of one name print alike.
    if not (distinct := list({id(x) if callable(x) else repr(x): x for x in plain}.values())):
        raise ValueError(f"grid[{name!r}] has no values")
    return distinct


def _taken_by(function: Callable[..., Any], names: Sequence[str]) -> list[str]:
    accepted = parameters_of(function)
    takes_any = any(p.kind == inspect.Parameter.VAR_KEYWORD for p in accepted.values())
    return [name for name in names if takes_any or name in accepted]
