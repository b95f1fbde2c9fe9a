"""The record that ties an operator's reference, kernels, cases and peers together."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from megnb import backends
from megnb.kernels.plan import Plan
from megnb.kernels.routine import Routine
from megnb.problems.base import Cost, Spec
from megnb.suites.case import Case


@dataclass(eq=False)
class Operator:
    """An operator. Calling it runs its kernel."""

    name: str
    reference: Callable[..., Any]
    _: KW_ONLY
    family: str = ""
    kernel: Callable[..., Any] | None = None
    shape_rule: Callable[..., tuple[Spec, ...]] | None = None
    cost: Callable[..., Cost] | None = None
    suites: Mapping[str, Sequence[Case]] | Callable[[str], Sequence[Case]] | None = None
    workloads: Mapping[str, Sequence[Case]] | Callable[[str], Sequence[Case]] | None = None
    peers: Sequence[Callable[..., Any]] = ()
    _routine: Routine | None = None
    _slicer: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        self.__name__ = self.name
        self.__doc__ = self.reference.__doc__
        self.__signature__ = inspect.signature(self.kernel or self.reference)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return (self.kernel or self.reference)(*args, **kwargs)

    def plan(
        self, *args: Any, algo: str = "auto", backend: str | None = None, **kwargs: Any
    ) -> Plan:
        """Return the launches that the same call would make, and why. Nothing runs."""
        if self._routine is None:
            raise TypeError(f"{self.name} has no planner")
        bound = inspect.signature(self.reference).bind(*args, **kwargs)
        bound.apply_defaults()
        return self._routine.explain(bound.arguments, algo, backends.get(backend).card)
