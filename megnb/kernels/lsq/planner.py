"""Choose a kernel for LSQ."""

from megnb.kernels.lsq.layout import SLOTS, operand_arguments, pass_of, walk_of
from megnb.kernels.lsq.summation import empty_sum, with_sum
from megnb.kernels.plan import Launch, Plan, Request
from megnb.kernels.source import Variant, c_type
from megnb.kernels.strided import THREADS, Axis, max_rank, pack_walk, stride_loop_blocks
from megnb.problems.lsq import LsqProblem


def plan(problem: LsqProblem, request: Request) -> Plan:
    request.algo.require(["naive"])
    if not problem.src.size:
        return empty_sum(request)
    return _naive(problem, request, walk_of(problem, request), "one thread for each element")


def _naive(problem: LsqProblem, request: Request, axes: list[Axis], reason: str) -> Plan:
    index, rank = request.index_type(), max_rank(axes)
    template = (c_type(problem.src.dtype), pass_of(problem), index, rank)
    variant = Variant("lsq/naive.cu", "lsq_naive", template)
    walk = pack_walk(variant, index, axes, rank, len(SLOTS))
    arguments = (*operand_arguments(problem, request, variant), walk)
    launch = Launch(variant, stride_loop_blocks(problem.src.size), THREADS, arguments)
    naive = Plan("naive", reason, (launch,))
    return with_sum(naive, request, axes) if problem.reduce else naive
