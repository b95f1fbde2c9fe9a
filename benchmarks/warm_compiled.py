"""Compile the PyTorch peers of every operator at once, ahead of `megnb report --peers compiled`.

python benchmarks/warm_compiled.py models odd-layers
"""

import sys
import time

from megnb import backends
from megnb.operators import OPERATORS
from megnb.operators.call import Call
from megnb.suites import workloads
from megnb.timing.warm import warm

if __name__ == "__main__":
    start = time.perf_counter()
    calls = [
        Call(operator, case)
        for name in sys.argv[1:] or ["models"]
        for operator in OPERATORS.values()
        for case in workloads.cases(operator.name, operator.family, name)
    ]
    warm(calls, backends.get("cuda"))
    print(f"{len(calls)} cases in {time.perf_counter() - start:.0f} s")
