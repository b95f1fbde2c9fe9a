"""One call to an operator, described without its values."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from megnb.problems.base import Shape

Generator = Callable[[np.random.Generator, Shape, np.dtype], np.ndarray]


@dataclass(frozen=True)
class Layout:
    """A shape with strides and an offset from an aligned address, both in elements."""

    shape: Shape
    strides: Shape | None = None
    offset: int = 0


@dataclass(frozen=True)
class Case:
    """`layouts` has the inputs and then the outputs.

    An input may also be an array to use as it is, or a number. An output of None is deduced.
    `dtypes` and `rngs` are keyed by position in `layouts`; the default is standard normal float32.
    `algo` forces a kernel variant, and `name` labels a workload.
    """

    layouts: tuple[Shape | Layout | np.ndarray | float | None, ...]
    params: Mapping[str, Any] = field(default_factory=dict)
    dtypes: Mapping[int, Any] = field(default_factory=dict)
    rngs: Mapping[int, Generator] = field(default_factory=dict)
    epsilon: float | None = None
    algo: str = "auto"
    name: str = ""
