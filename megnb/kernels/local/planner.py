"""Choose a method for one of Local's passes."""

from megnb.kernels.local.layer import OPERANDS, index_type, pack_index, pack_layer
from megnb.kernels.plan import Launch, Plan, Request
from megnb.kernels.source import Variant, c_type
from megnb.kernels.strided import THREADS, stride_loop_blocks
from megnb.problems.local import LocalProblem


def plan(problem: LocalProblem, request: Request) -> Plan:
    request.algo.require(["naive"])
    return _naive(problem, request)


def _naive(problem: LocalProblem, request: Request) -> Plan:
    index, count = index_type(problem, request), problem.outputs[0].size
    variant = Variant("local/naive.cu", f"{problem.pass_}_naive", (c_type(problem.dtype), index))
    geometry = pack_layer(problem, variant, index), pack_index(count, index)
    arguments = (*OPERANDS[problem.pass_], *geometry)
    launch = Launch(variant, stride_loop_blocks(count), THREADS, arguments)
    return Plan("naive", "one thread for each result", (launch,))
