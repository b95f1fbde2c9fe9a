"""Which of the gallery's faults the usual comparisons let through."""

import numpy as np
from tabulate import tabulate

import megnb
from megnb import backends
from megnb.checking.comparison import Epsilon, compare
from megnb.checking.memory import Guarded
from megnb.operators.call import Call
from megnb.operators.rules import Expected, widen
from tests.checking.gallery.exhibits import EXHIBITS

TOLERANCE = 1e-3


def table():
    rows = []
    for exhibit in EXHIBITS:
        impl = exhibit.faulty()
        checker = megnb.Checker(exhibit.operator, impl, backend="cpu")
        (record,) = checker.run([exhibit.case], record=False)
        ours = f"`{record.cause}`" if record.cause else "**passes**"
        rows.append([exhibit.operator.name, exhibit.fault, *_usual_verdicts(exhibit, impl), ours])
    headers = ["Operator", "The kernel…", "`allclose`", "MegDNN's rule", "Checker"]
    return tabulate(rows, headers, "github")


def _usual_verdicts(exhibit, impl):
    """One call on the same inputs, into zeroed memory, and a look at the result alone."""
    call = Call(exhibit.operator, exhibit.case)
    inputs = call.generate(0, 0)
    wanted = _listed(exhibit.operator.reference(*inputs, **call.params))
    with backends.use("cpu") as backend:
        positions = enumerate(call.outputs, len(inputs))
        outs = [Guarded(backend, call.layout(i), spec.dtype) for i, spec in positions]
        for out in outs:
            out.fill(0)
        arrays = [out.array for out in outs]
        try:
            returned = call.bind(impl, [x.copy() for x in inputs], arrays)()
        except megnb.KernelFault:
            return ["no result"] * 2
    pairs = list(zip(arrays if returned is None else [returned], wanted, strict=True))
    close = all(np.allclose(widen(a), widen(b), TOLERANCE, TOLERANCE, True) for a, b in pairs)
    megdnn = all(
        (a.shape, a.dtype) == (b.shape, b.dtype)
        and compare(a, Expected(b), Epsilon(*[TOLERANCE] * 3)).passed
        for a, b in pairs
    )
    return ["**passes**" if passed else "fails" for passed in (close, megdnn)]


def _listed(results):
    return results if isinstance(results, tuple) else (results,)
