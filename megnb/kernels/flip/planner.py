"""Choose a kernel for Flip."""

from megnb.kernels.plan import Launch, Plan, Request
from megnb.kernels.source import Variant, c_bits
from megnb.kernels.strided import THREADS, stride_loop_blocks
from megnb.problems.flip import FlipProblem


def plan(problem: FlipProblem, request: Request) -> Plan:
    request.algo.require(["naive"])
    return _naive(problem, request)


def _naive(problem: FlipProblem, request: Request) -> Plan:
    _, height, width, channels = problem.src.shape
    index = request.index_type()
    variant = Variant("flip/naive.cu", "flip_naive", (c_bits(problem.src.dtype.itemsize), index))
    shape = variant.pack(
        "FlipShape",
        index,
        count=problem.src.size,
        height=height,
        width=width,
        channels=channels,
        vertical=problem.vertical,
        horizontal=problem.horizontal,
    )
    launch = Launch(variant, stride_loop_blocks(problem.src.size), THREADS, ("src", "dst", shape))
    return Plan("naive", "one thread for each result", (launch,))
