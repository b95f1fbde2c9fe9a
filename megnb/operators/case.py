"""One call to an operator, described without its values."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from megnb.specs import REALS, Shape, is_integer, is_number, is_sequence

Generator = Callable[[np.random.Generator, Shape, np.dtype], np.ndarray]

LONGEST_PRINTED_ARRAY = 256
_EXAMPLES = {
    "params": "{'axis': 0}",
    "dtypes": "{0: 'float16'}",
    "rngs": "{0: megnb.Uniform(0, 1)}",
}


@dataclass(frozen=True)
class Layout:
    """A shape with strides and an offset from an aligned address, both in elements.

    It stands wherever a shape does. Strides may be negative, or 0 to broadcast an input.
    """

    shape: Shape
    strides: Shape | None = None
    offset: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", _shape_of(self.shape))
        if not is_integer(self.offset) or self.offset < 0:
            raise ValueError(f"offset must be a non-negative integer, but got {self.offset!r}")
        if (strides := self.strides) is not None:
            if not _are_integers(strides) or len(strides) != len(self.shape):
                raise ValueError(
                    f"strides must be one integer for each axis of {self.shape}, "
                    f"but got {strides!r}"
                )
            object.__setattr__(self, "strides", tuple(map(int, strides)))

    def __repr__(self) -> str:
        strides = "" if self.strides is None else f", strides={self.strides}"
        offset = f", offset={self.offset}" if self.offset else ""
        return f"megnb.Layout({self.shape}{strides}{offset})"


Entry = Shape | Layout | np.ndarray | np.generic | float | None


@dataclass(frozen=True)
class Case:
    """One call to check or time. `layouts` has the inputs and then the outputs.

    Each is a shape or a `Layout`. An input may also be an array to use as it is, or a number, and
    an output of None is deduced. `dtypes` and `rngs` are keyed by position in `layouts`. An input
    is standard normal by default, of the first input's float type or else float32.
    `epsilon` holds the result to MegDNN's rule as well as to the operator's own, `algo` forces a
    kernel variant, and `name` labels the case.

    For inputs that depend on each other, `make(rng)` returns them all, in the place of `layouts`.
    """

    layouts: Sequence[Entry] = ()
    params: Mapping[str, Any] = field(default_factory=dict)
    dtypes: Mapping[int, Any] = field(default_factory=dict)
    rngs: Mapping[int, Generator] = field(default_factory=dict)
    epsilon: float | None = None
    algo: str = "auto"
    name: str = ""
    make: Callable[[np.random.Generator], Any] | None = None

    def __post_init__(self) -> None:
        for name, example in _EXAMPLES.items():
            value = getattr(self, name)
            if not isinstance(value, Mapping) or (
                name == "rngs" and not all(map(callable, value.values()))
            ):
                raise TypeError(f"{name} must be a dict such as {example}, but got {value!r:.60}")
        if self.make is not None:
            if not callable(self.make):
                raise TypeError(f"make must be a function of (rng), but got {self.make!r:.60}")
            if self.layouts or self.rngs:
                raise ValueError("make gives all the inputs, so its case takes no layouts or rngs")
        elif not isinstance(self.layouts, list | tuple) or all(map(is_integer, self.layouts)):
            raise TypeError(
                "a case is a list with a shape for each input and output, such as "
                f"[(2, 3), None], but got {self.layouts!r}"
            )
        object.__setattr__(self, "layouts", tuple(map(_entry_of, self.layouts)))
        object.__setattr__(self, "dtypes", {i: dtype_of(x) for i, x in self.dtypes.items()})
        object.__setattr__(self, "name", "" if self.name is None else str(self.name))

    def made(self, *seeds: int) -> tuple[Entry, ...]:
        """One draw of `make`'s inputs."""
        assert self.make
        values = self.make(np.random.default_rng(seeds))
        values = values if isinstance(values, tuple | list) else [values]
        for position, x in enumerate(values):
            if not (hasattr(x, "dtype") or is_number(x)):
                raise TypeError(
                    f"make must return arrays and numbers, but input {position} is {x!r:.60}"
                )
        return tuple(map(_entry_of, values))

    def __repr__(self) -> str:
        """Source code that makes this case again."""
        listed = f"[{', '.join(map(source_of, self.layouts))}]"
        words = [f"make={name_of(self.make, 'make')}" if self.make else listed]
        for name in ("params", "dtypes", "rngs"):
            if items := getattr(self, name).items():
                words.append(f"{name}={{{', '.join(f'{k!r}: {source_of(v)}' for k, v in items)}}}")
        for name in ("epsilon", "algo", "name"):
            if getattr(self, name) != getattr(Case, name):
                words.append(f"{name}={getattr(self, name)!r}")
        return f"megnb.Case({', '.join(words)})"


class SolvedCase(Case):
    """Its shapes were worked out from its parameters, so one that it omits is not left open."""


def case_of(value: Case | Sequence[Entry]) -> Case:
    return value if isinstance(value, Case) else Case(value)


def is_scalar(value: Any) -> bool:
    """Whether an input is a bare number. An array without axes is still an array."""
    return is_number(value) and not isinstance(value, np.ndarray)


def shape_in(entry: Any) -> Shape:
    """The shape that an entry of a case stands for. A number and None have no axes."""
    return tuple(entry if isinstance(entry, tuple | list) else getattr(entry, "shape", ()))


def dtype_of(value: Any) -> np.dtype:
    try:
        is_torchs = type(value).__module__ == "torch"
        return np.dtype(str(value).removeprefix("torch.") if is_torchs else value)
    except TypeError:
        names = ", ".join(dtype.name for dtype in REALS)
        raise TypeError(f"{value!r} is no type; these are: {names}") from None


def dtypes_of(values: Any) -> tuple[np.dtype, ...]:
    """From a type, several, or their names with commas between."""
    names = values.split(",") if isinstance(values, str) else values
    names = names if isinstance(names, list | tuple | set) else [names]
    return tuple(dict.fromkeys(dtype_of(x.strip() if isinstance(x, str) else x) for x in names))


def source_of(value: Any) -> str:
    """How a user would write `value`. A function or a large array can only be named."""
    if isinstance(value, np.dtype):
        return repr(value.name)
    if isinstance(value, np.ndarray) and value.size > LONGEST_PRINTED_ARRAY:
        return f"array_{'x'.join(map(str, value.shape))}"
    if isinstance(value, np.ndarray):
        items = ", ".join(map(source_of, value.ravel().tolist()))
        return f"np.array([{items}], {value.dtype.name!r}).reshape({value.shape})"
    if isinstance(value, float) and not np.isfinite(value):
        return f"float('{value}')"
    return name_of(value, "") or repr(value)


def name_of(function: Any, default: str) -> str:
    name = getattr(function, "__name__", "")
    return name if name.isidentifier() else default


def _entry_of(value: Any) -> Entry:
    if value is None or isinstance(value, Layout | np.ndarray) or is_number(value):
        return value
    if hasattr(value, "data_ptr"):
        from megnb.backends.tensors import array_of

        return array_of(value)
    if hasattr(value, "dtype"):
        raise TypeError(
            "an input's values must be a NumPy array or a torch tensor, but got a "
            f"{type(value).__module__} array; bring it to the host with .get()"
        )
    return _shape_of(value)


def _shape_of(value: Any) -> Shape:
    if not _are_integers(value) or min(value, default=0) < 0:
        raise ValueError(f"a shape is a tuple of non-negative integers, but got {value!r}")
    return tuple(map(int, value))


def _are_integers(value: Any) -> bool:
    return is_sequence(value) and all(map(is_integer, value))
