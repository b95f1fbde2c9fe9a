"""The eleven operators."""

import functools
from types import ModuleType

from megnb import peers, reference
from megnb.kernels import flip, images2neibs, local, lsq
from megnb.operators.operator import Operator
from megnb.suites import slices, workloads


def _record(name: str, family: str, kernels: ModuleType) -> Operator:
    routine = getattr(kernels, name.upper())
    return Operator(
        name,
        getattr(reference, name),
        family=family,
        kernel=getattr(kernels, name),
        shape_rule=lambda **arguments: routine.describe(**arguments).outputs,
        cost=lambda **arguments: routine.describe(**arguments).cost,
        workloads=functools.partial(workloads.cases, name, family),
        peers=peers.FORMULAS.get(name, ()),
        _routine=routine,
        _slicer=slices.SLICERS.get(name),
    )


OPERATORS = {
    record.name: record
    for record in (
        _record("local_forward", "local", local),
        _record("local_backward_data", "local", local),
        _record("local_backward_filter", "local", local),
        _record("group_local_forward", "group_local", local),
        _record("group_local_backward_data", "group_local", local),
        _record("group_local_backward_filter", "group_local", local),
        _record("images2neibs_forward", "images2neibs", images2neibs),
        _record("images2neibs_backward", "images2neibs", images2neibs),
        _record("flip", "flip", flip),
        _record("lsq_forward", "lsq", lsq),
        _record("lsq_backward", "lsq", lsq),
    )
}
