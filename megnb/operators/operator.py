"""The record that ties an operator's reference, kernels, cases and peers together."""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from megnb import backends
from megnb.operators.case import Case, case_of, dtypes_of
from megnb.operators.contract import ALIGNMENTS, ARRAYS, guarded
from megnb.operators.rules import Equal, Rule
from megnb.operators.rules.close import Close
from megnb.operators.rules.judged import ByFunction
from megnb.operators.rules.sums import Sums
from megnb.operators.workloads import GUESTS
from megnb.records import NAIVE, OURS, PEERS
from megnb.specs import flag_of, is_integer
from megnb.spelling import one_of

if TYPE_CHECKING:
    from megnb.backends.profile import Profile

RULES = {"bits": Equal(bits=True), "values": Equal(bits=False), "sums": Sums(), "close": Close()}

Cases = Sequence[Case] | Mapping[str, Sequence[Case]] | Callable[[str], Sequence[Case]]
# What a slicer gives. It keeps whole sums and lies at the result's end, where indices are largest.
Part = tuple[dict[str, Any], tuple[slice, ...]]


@dataclass(eq=False, repr=False)
class Operator:
    """An operator to check and time. Calling it runs its kernel, or else its reference.

        softmax = megnb.Operator("softmax", reference, kernel=mine, suites=[[(8, 33), None]])

    `reference` takes NumPy arrays and then parameters, and returns an array or a tuple of them.
    A parameter whose name ends in `_shape` is filled in from the output. The rest is optional:

    kernel: the implementation, with the reference's signature. It is given `out` if it names it.
    compare: "close" for any formula, "sums" for sums of inputs or of their products, "values" for
        equality (-0 equals 0, NaN matches NaN), "bits", or `judge(got, want, *inputs, **params)`,
        which returns a bool, or a bool for each element.
    in_place: the inputs that the kernel overwrites. The reference returns their new values first.
    deterministic: False if every run must be right but the bits may differ, as with atomics.
    alignment: the bytes that the kernel may count on each array's address to be a multiple of.
    dtypes: the float types that it takes. By default, it is tried on any.
    arrays: "torch" if the reference, the kernel and the judge take and return torch tensors.
    suites, workloads: the cases to check and to time: a list, a dict of lists by name, or a
        function from a name (for workloads, also a file's path) to a list.
    shape_rule, cost: called like the reference, with inputs that have only a `shape` and `dtype`.
        One gives the result's shape, which saves running the reference to learn it, and the other
        (bytes, flops). By default, each input and output moves once.
    output_count: how many results there are, which tells a case's outputs from optional inputs.
    peers: PyTorch functions to be timed against, by default on all sets but `without_peers`.
    naive: a plain implementation, which is timed beside the kernel.
    slicer: cuts a large call down for the reference, while `naive` vouches for the rest. It takes
        the arguments by name and gives (the arguments to replace, their index in each result).
    planner: called like the kernel by `plan`. It gives something to print about that call.
    adjoint_of: the linear operator whose gradient this is. Their inputs are matched by name.
    adjoint_params: gives, from this operator's inputs, the parameters that only `adjoint_of` has.
    axes: names for the result's axes in drawings, such as "N, C, H, W".
    family: the report's page for it.
    """

    name: str
    reference: Callable[..., Any]
    _: KW_ONLY
    kernel: Callable[..., Any] | None = None
    compare: str | Rule | Callable[..., Any] = "close"
    in_place: Sequence[str] = ()
    deterministic: bool = True
    alignment: int = 1
    dtypes: Sequence[Any] = ()
    arrays: str = "numpy"
    suites: Cases | None = None
    workloads: Cases | None = None
    shape_rule: Callable[..., Any] | None = None
    cost: Callable[..., tuple[int, int]] | None = None
    output_count: int = 1
    peers: Sequence[Callable[..., Any]] = ()
    without_peers: Collection[str] = ()
    naive: Callable[..., Any] | None = None
    slicer: Callable[..., Part | None] | None = None
    planner: Callable[..., Any] | None = None
    adjoint_of: "Operator | None" = None
    adjoint_params: Callable[..., Mapping[str, Any]] | None = None
    axes: str = ""
    family: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not callable(self.reference):
            raise TypeError("an Operator takes a name and then a reference function")
        if not (isinstance(self.compare, Rule) or callable(self.compare) or self.compare in RULES):
            raise ValueError(
                f"compare is {self.compare!r}, but must be one of {', '.join(RULES)}, or a function"
            )
        for name in ("kernel", "naive", "slicer", "planner", "adjoint_params"):
            if (value := getattr(self, name)) is not None and not callable(value):
                raise TypeError(f"{name} must be a function, but got {value!r}")
        self.family = self.family or self.name
        GUESTS.add(self.family)
        self.peers = (self.peers,) if callable(self.peers) else self.peers
        self.suites, self.workloads = _as_cases(self.suites), _as_cases(self.workloads)
        plain = _signature_of(self.reference)
        self._parameters = {name: p for name, p in plain.parameters.items() if name != "out"}
        self.__name__ = self.name
        self.__doc__ = inspect.getdoc(self.reference)
        self.__signature__ = inspect.signature(self.kernel) if self.kernel else plain
        self._read_contract()

    def _read_contract(self) -> None:
        names: Any = self.in_place
        is_listed = isinstance(names, Iterable) and not isinstance(names, str)
        self.in_place = tuple(names if is_listed else [names])
        for name in self.in_place:
            one_of("in_place", name, tuple(self._parameters))
        if len(set(self.in_place)) < len(self.in_place):
            raise ValueError(f"in_place names an input twice: {self.in_place}")
        self.output_count = max(self.output_count, len(self.in_place))
        self.deterministic = flag_of("deterministic", self.deterministic)
        if not is_integer(self.alignment) or self.alignment not in ALIGNMENTS:
            raise ValueError(
                f"alignment is {self.alignment!r}, but must be a power of two up to "
                f"{ALIGNMENTS[-1]}, in bytes"
            )
        self.dtypes = () if self.dtypes is None else dtypes_of(self.dtypes)
        one_of("arrays", self.arrays, ARRAYS)

    @property
    def __call__(self) -> Callable[..., Any]:
        # A method would unpack and repack the arguments, which shows in a small call's host time.
        if self.kernel and (self.dtypes or self.alignment > 1 or self.arrays == "torch"):
            return guarded(self, self.kernel)
        return self.kernel or self.reference

    def __repr__(self) -> str:
        return f"<Operator {self.name}({', '.join(self.__signature__.parameters)})>"

    @property
    def kernel_name(self) -> str:
        """What results call `kernel`: "megnb" if it is one of the package's, else its own name."""
        if is_built_in(self.kernel):
            return OURS
        name = getattr(getattr(self.kernel, "func", self.kernel), "__name__", "")
        return name if name.isidentifier() and name not in (OURS, NAIVE, *PEERS) else "kernel"

    def plan(self, *args: Any, backend: str | None = None, **kwargs: Any) -> Any:
        """Return the launches that the same call would make, and why. Nothing runs."""
        if self.planner is None:
            raise TypeError(f"{self.name} has no planner: give it planner=")
        with backends.use(backend):
            return self.planner(*args, **kwargs)

    def profile(self, *args: Any, **kwargs: Any) -> "Profile":
        """Emulate the same call, and count what each line of its kernels costs."""
        from megnb.backends import profile

        if self.kernel is None:
            raise TypeError(f"{self.name} has no kernel to profile: give it kernel=")
        return profile.record(self.kernel, args, kwargs, tensors=self.arrays == "torch")

    def cases(self, suite: str) -> list[Case]:
        """Return the cases of a suite. "full" is all of them."""
        if callable(self.suites):
            return list(self.suites(suite))
        if self.suites is None:
            raise ValueError(f"{self.name} has no suites: pass a list of cases, or give it suites=")
        if not isinstance(self.suites, Mapping):
            return list(self.suites)  # a plain list answers to every name
        if suite in self.suites:
            return list(self.suites[suite])
        if suite == "full":
            return [case for cases in self.suites.values() for case in cases]
        names = ", ".join([*self.suites, "full"])
        raise ValueError(f"suite is {suite!r}, but {self.name} has {names}")


def is_built_in(function: Any) -> bool:
    """Whether this is one of the package's own kernels, or a `functools.partial` of one."""
    module = getattr(getattr(function, "func", function), "__globals__", {}).get("__name__", "")
    return module.startswith("megnb.kernels.")


def rule_of(operator: Operator) -> Rule:
    compare = operator.compare
    if isinstance(compare, str | Rule):
        return RULES[compare] if isinstance(compare, str) else compare
    judge = (
        compare
        if _takes_inputs(compare, operator)
        else lambda got, want, *_, **__: compare(got, want)
    )
    if operator.arrays == "torch":
        from megnb.operators.torch_reference import on_arrays

        judge = on_arrays(judge)
    return ByFunction(judge)


def _takes_inputs(judge: Callable[..., Any], operator: Operator) -> bool:
    """`np.allclose` does not, and would take the first for its tolerance."""
    try:
        parameters = inspect.signature(judge).parameters.values()
    except ValueError:  # as for torch.allclose
        return False
    return any(
        p.kind == p.VAR_POSITIONAL
        or (position > 1 and (p.default is p.empty or p.name in operator._parameters))
        for position, p in enumerate(parameters)
    )


def _signature_of(reference: Callable[..., Any]) -> inspect.Signature:
    if isinstance(reference, np.ufunc):
        names = (f"x{number + 1}" for number in range(reference.nin))
        return inspect.Signature(
            [inspect.Parameter(x, inspect.Parameter.POSITIONAL_ONLY) for x in names]
        )
    try:
        signature = inspect.signature(reference)
    except ValueError:  # as for torch.softmax
        raise TypeError(
            f"the reference {reference.__name__} does not name its inputs: wrap it, as in "
            f"lambda x: {reference.__name__}(x)"
        ) from None
    if any(p.kind == p.VAR_POSITIONAL for p in signature.parameters.values()):
        raise TypeError(f"the reference must name each of its inputs, but takes {signature}")
    return signature


def _as_cases(cases: Cases | None) -> Cases | None:
    if cases is None or callable(cases):
        return cases
    if isinstance(cases, Mapping):
        return {name: list(map(case_of, listed)) for name, listed in cases.items()}
    return list(map(case_of, cases))
