"""Choose a kernel for Images2Neibs."""

import numpy as np

from megnb.kernels.images2neibs.geometry import index_type, pack_windows, planes_of, summed_type
from megnb.kernels.plan import Launch, Plan, Request
from megnb.kernels.source import Variant, c_bits
from megnb.kernels.strided import THREADS, stride_loop_blocks
from megnb.problems.images2neibs import NeibsProblem


def plan(problem: NeibsProblem, request: Request) -> Plan:
    request.algo.require(["naive"])
    return _naive(problem, request, "one thread for each result")


def _naive(problem: NeibsProblem, request: Request, reason: str) -> Plan:
    index, (result,) = index_type(problem, request), problem.outputs
    if problem.backward:
        name, element = "neibs_backward_naive", summed_type(result.dtype)
    else:
        name, element = "neibs_forward_naive", c_bits(result.dtype.itemsize)
    variant = Variant("images2neibs/naive.cu", name, (element, index))
    windows = pack_windows(variant, index, planes_of(problem), problem.window)
    arguments = (*request.operands, np.array(result.size, index).tobytes(), windows)
    launch = Launch(variant, stride_loop_blocks(result.size), THREADS, arguments)
    return Plan("naive", reason, (launch,))
