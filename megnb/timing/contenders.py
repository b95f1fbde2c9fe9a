"""The implementations that are timed against each other."""

import functools
import importlib.util
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from megnb.operators.operator import Operator
from megnb.timing import roles
from megnb.timing.operands import Operands

Impl = Callable[..., Any]


@dataclass(frozen=True)
class Contender:
    name: str
    function: Impl
    trusted: bool = False  # to keep to its stream, leave its inputs alone and remember nothing
    algo: str = ""
    absent: str = ""  # why it cannot run here

    @property
    def is_peer(self) -> bool:
        return self.name in roles.PEERS

    def bind(self, operands: Operands) -> Callable[[], Any]:
        if self.is_peer:
            from megnb.peers import graphs

            return graphs.captured(self.on_tensors(operands))
        bound: Impl = operands.call.bind(self.function, operands.inputs, operands.outputs)
        return functools.partial(bound, algo=self.algo) if self.algo else bound

    def on_tensors(self, operands: Operands) -> Callable[[], Any]:
        """A peer's call, before it is captured."""
        from megnb.peers import graphs

        array_type = operands.backend.xp.ndarray
        inputs = [graphs.tensor_of(x) if isinstance(x, array_type) else x for x in operands.inputs]
        call: Any = operands.call.bind(graphs.loaded(self.function), inputs)
        return graphs.compiled(call) if self.name == roles.COMPILED else call


def own(operator: Operator) -> list[Contender]:
    """The operator's kernel and, if it has one, its naive kernel."""
    if operator.kernel is None:
        return []
    ours = Contender(roles.OURS, operator.kernel, trusted=operator._routine is not None)
    if not ours.trusted or "algo" not in inspect.signature(operator.kernel).parameters:
        return [ours]
    return [ours, Contender(roles.NAIVE, operator.kernel, trusted=True, algo="naive")]


def peers(operator: Operator, choice: str) -> list[Contender]:
    """Each formula runs as "eager", and only the fastest is reported."""
    if choice == "none" or not operator.peers:
        return []
    named = [(roles.EAGER, formula) for formula in operator.peers]
    named += [(roles.COMPILED, operator.peers[0])] * (choice == roles.COMPILED)
    absent = _why_no_torch()
    return [Contender(name, formula, trusted=True, absent=absent) for name, formula in named]


def given(impl: Impl | Mapping[str, Impl] | None) -> list[Contender]:
    reserved = (roles.OURS, roles.NAIVE, *roles.PEERS)
    if impl is None:
        return []
    if not isinstance(impl, Mapping):
        name = getattr(impl, "__name__", "")
        impl = {name if name.isidentifier() and name not in reserved else "yours": impl}
    for key, function in impl.items():
        if not callable(function):
            raise TypeError(
                f"impl must be a function or a dict of them by name, but got {function!r}"
            )
        if key in reserved:
            raise ValueError(f"impl has the name {key!r}, but {', '.join(reserved)} are taken")
    return [Contender(str(key), function) for key, function in impl.items()]


@functools.cache
def _why_no_torch() -> str:
    if importlib.util.find_spec("torch") is None:
        return "PyTorch is not installed: install megnb's extra `torch`"
    try:
        import torch
    except (ImportError, OSError) as error:
        return f"PyTorch could not be imported: {error}"
    return "" if torch.cuda.is_available() else f"PyTorch {torch.__version__} cannot use this GPU"
