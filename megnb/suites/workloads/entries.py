"""One layer to time, and the call that it stands for with each operator of its family."""

import difflib
import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from megnb.problems import flip, images2neibs, local, lsq
from megnb.problems.base import COPYABLE, FLOAT32, FLOATS, Shape, Spec, shape_of
from megnb.problems.window import window_of
from megnb.suites.case import Case, Layout
from megnb.suites.layouts import dense_strides

REQUIRED = None  # in place of a setting's default

# Other libraries' names for types, whose nearest by spelling would be the wrong one.
_SYNONYMS = {"float": "float32", "half": "float16", "double": "float64", "int": "int32"}
_SYNONYMS |= {"fp16": "float16", "fp32": "float32", "fp64": "float64", "bf16": "bfloat16"}


@dataclass(frozen=True)
class Workload:
    name: str
    family: str
    src: Shape
    settings: Mapping[str, Any]  # all of the family's
    dtypes: tuple[str, ...] = ("float32",)

    def cases(self, operator: str) -> list[Case]:
        """One case for each of the types that `operator` takes."""
        found = (self.calls(np.dtype(dtype)).get(operator) for dtype in self.dtypes)
        return [case for case in found if case]

    def calls(self, dtype: np.dtype) -> dict[str, Case]:
        """Map the family's operators to their cases. Impossible geometry is a `ValueError`."""
        return FAMILIES[self.family].calls(self, Spec(self.src, dtype), **self.settings)

    def case(self, dtype: np.dtype, layouts: tuple, params: Mapping[str, Any]) -> Case:
        return Case(layouts, params, {0: dtype}, name=self.name)


def nearest(word: str, valid: Collection[str]) -> str:
    """The end of a message that refuses `word`."""
    listing = f"one of {', '.join(valid)}"
    meant = _SYNONYMS.get(word.lower(), word.lower())
    if close := difflib.get_close_matches(meant, valid, n=1, cutoff=0.5):
        return f": did you mean {close[0]!r}? It must be {listing}"
    return f": it must be {listing}"


def _local(
    workload: Workload, src: Spec, *, out_channels: int, window: Any, groups: int, **params: Any
) -> dict[str, Case]:
    grouped = workload.family == "group_local"
    if groups != 1 and not grouped:
        raise ValueError(f"groups is {groups}, which needs the family group_local")
    _, channels, *image = shape_of("src", src.shape, "N, C, IH, IW")
    if channels % groups or out_channels % groups:
        raise ValueError(
            f"groups is {groups}, which must divide both src's {channels} channels and the "
            f"{out_channels} out_channels"
        )
    slide = window_of(tuple(image), window, params["pad"], params["stride"], params["dilate"])
    weights = (*slide.positions, channels // groups, *slide.taps, out_channels // groups)
    filter = (groups, *weights) if grouped else weights
    dst = local.Family(grouped).describe_forward(src, Spec(filter, src.dtype), **params).dst.shape
    passes = {
        "forward": (src.shape, filter, None),
        "backward_data": (filter, dst, src.shape),
        "backward_filter": (src.shape, dst, filter),
    }
    return {
        f"{workload.family}_{name}": workload.case(src.dtype, layouts, params)
        for name, layouts in passes.items()
    }


def _images2neibs(workload: Workload, src: Spec, *, window: Any, **params: Any) -> dict[str, Case]:
    dst = images2neibs.describe_forward(src, window, **params).dst.shape
    forward = workload.case(src.dtype, (src.shape, None), {"window": window, **params})
    calls = {"images2neibs_forward": forward}
    if src.dtype in images2neibs.SUMMABLE:
        calls["images2neibs_backward"] = workload.case(src.dtype, (dst, src.shape), params)
    return calls


def _flip(workload: Workload, src: Spec, **params: bool) -> dict[str, Case]:
    flip.describe(src, **params)
    return {"flip": workload.case(src.dtype, (src.shape, None), params)}


def _lsq(
    workload: Workload,
    src: Spec,
    *,
    per_channel: bool,
    batch_step: int,
    reduce: bool,
    **limits: int,
) -> dict[str, Case]:
    lsq.describe_forward(src, 1.0, 0.0, 1.0, **limits)
    first, *others = dense_strides(src.shape)
    data = Layout(src.shape, (batch_step * first, *others)) if batch_step > 1 else src.shape
    scale = (src.shape[0], *[1] * len(others)) if per_channel else (1,)
    steps = functools.partial(_step_sizes, max(1, *map(abs, limits.values())))

    def case(count: int, params: Mapping[str, Any]) -> Case:
        layouts = (*[data] * count, scale, 0.0, 1.0, *[None] * count)
        dtypes = {0: src.dtype, count: np.promote_types(src.dtype, FLOAT32)}
        return Case(layouts, params, dtypes, {count: steps}, name=workload.name)

    return {"lsq_forward": case(1, limits), "lsq_backward": case(2, {**limits, "reduce": reduce})}


def _step_sizes(limit: int, rng: np.random.Generator, shape: Shape, dtype: np.dtype) -> np.ndarray:
    """Steps at which a few percent of standard normal data saturate."""
    return (rng.uniform(1.5, 2.5, shape) / limit).astype(dtype)


class Family(NamedTuple):
    calls: Callable[..., dict[str, Case]]
    dtypes: tuple[np.dtype, ...]
    defaults: Mapping[str, Any]


_SLIDING = {"pad": 0, "stride": 1, "dilate": 1}
_LOCAL = Family(
    _local,
    FLOATS,
    {"out_channels": REQUIRED, "window": REQUIRED, **_SLIDING, "groups": 1, "mode": local.MODES[0]},
)
FAMILIES = {
    "local": _LOCAL,
    "group_local": _LOCAL,
    "images2neibs": Family(_images2neibs, COPYABLE, {"window": 3, **_SLIDING}),
    "flip": Family(_flip, COPYABLE, {"vertical": False, "horizontal": False}),
    "lsq": Family(
        _lsq,
        FLOATS,
        {
            "qmin": REQUIRED,
            "qmax": REQUIRED,
            "per_channel": False,
            "batch_step": 1,
            "reduce": False,
        },
    ),
}
