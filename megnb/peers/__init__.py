"""The PyTorch formulas that our kernels are timed against. torch is imported on use."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Formula:
    """A function of tensors with its operator's signature, in a module that imports torch."""

    module: str
    name: str

    def load(self) -> Callable[..., Any]:
        return getattr(importlib.import_module(f"{__name__}.{self.module}"), self.name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.load()(*args, **kwargs)


def _formulas(module: str, *names: str) -> tuple[Formula, ...]:
    return tuple(Formula(module, name) for name in names)


_LOCAL = {
    "forward": _formulas("local", "forward_by_views", "forward_by_columns"),
    "backward_data": _formulas("local", "backward_data"),
    "backward_filter": _formulas("local", "backward_filter_by_views", "backward_filter_by_columns"),
}

# "eager" is the fastest of an operator's formulas, and "compiled" is made from its first.
FORMULAS: dict[str, tuple[Formula, ...]] = {
    **{f"{group}local_{name}": x for group in ("", "group_") for name, x in _LOCAL.items()},
    "images2neibs_forward": _formulas("images2neibs", "forward"),
    "images2neibs_backward": _formulas("images2neibs", "backward"),
    "flip": _formulas("flip", "flip"),
    "lsq_forward": _formulas("lsq", "forward"),
    "lsq_backward": _formulas("lsq", "backward"),
}
