"""Local and GroupLocal away from the `models` rows: bfloat16, tenfold sizes and first calls.

Exits 1 if a goal is missed. Kernels are compiled into an empty cache.
"""

import math
import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace

import click
import numpy as np
from checked_time import Times, checked_time, sum_tolerance
from goals import Goal, finish

from megnb.kernels import OPERATORS
from megnb.operators import workloads
from megnb.operators.call import Call
from megnb.operators.workloads.entries import Workload

GROWN = ("cifar-local3", "deepface-l5", "yolo", "alltnn-2", "group-wide")
FACTOR = 10


def calls(layer: Workload, dtype: str) -> list[Call]:
    return [Call(OPERATORS[name], case) for name, case in layer.calls(np.dtype(dtype)).items()]


def grown(layer: Workload) -> Iterator[tuple[str, Workload]]:
    batch, channels, *image = layer.src
    yield "batch", replace(layer, src=(FACTOR * batch, channels, *image))
    sides = (round(side * math.sqrt(FACTOR)) for side in image)
    yield "area", replace(layer, src=(batch, channels, *sides))


def measure(call: Call) -> Times:
    return checked_time(call, [sum_tolerance(call)])


def label(call: Call) -> str:
    return f"{call.case.name} {call.operator.name}"


def goals() -> Iterator[Goal]:
    layers = [x for x in workloads.load("models") if x.family.endswith("local")]
    slowdowns, first_calls = {}, {}
    for layer in (x for x in layers if "float16" in x.dtypes):
        for half, brain in zip(calls(layer, "float16"), calls(layer, "bfloat16"), strict=True):
            slowdowns[label(half)] = measure(brain).device_us / measure(half).device_us
    yield Goal.for_all("bfloat16 ÷ float16", slowdowns, most=1.1)

    growths: dict[str, dict[str, float]] = {"batch": {}, "area": {}}
    for layer in (x for x in layers if x.name in GROWN):
        for axis, larger in grown(layer):
            for small, large in zip(calls(layer, "float32"), calls(larger, "float32"), strict=True):
                before, after = measure(small), measure(large)
                work = large.cost.flops / small.cost.flops
                growths[axis][label(small)] = after.device_us / before.device_us / work
                first_calls[f"{label(small)}, {axis}"] = after.first_call_seconds
    for axis, ratios in growths.items():
        yield Goal.for_all(f"{FACTOR}× the {axis}: growth of time ÷ of work", ratios, most=1.1)
    yield Goal.for_all("first call on a new shape, seconds", first_calls, most=3)


@click.command(help=__doc__)
def main() -> None:
    with tempfile.TemporaryDirectory() as cache:
        os.environ["MEGNB_CACHE_DIR"] = cache
        finish(list(goals()))


if __name__ == "__main__":
    main()
