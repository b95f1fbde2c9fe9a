"""Time one call on the GPU with few samples, for benchmarks that go through thousands."""

import itertools
import math
import time
from collections.abc import Sequence
from statistics import median
from typing import Any, NamedTuple

import click

from megnb import backends
from megnb.checking import bulk
from megnb.operators.call import Call
from megnb.operators.rules import roundoff
from megnb.specs import Spec
from megnb.timing import clocks

SAMPLES = 3


class Times(NamedTuple):
    device_us: float
    first_call_seconds: float  # with planning, and compiling unless the kernel was cached


def sum_tolerance(call: Call) -> bulk.Tolerance:
    """For results that are sums of products, as Local's are."""
    typical = math.sqrt(call.cost.flops / 2 / call.outputs[0].size)
    return bulk.Tolerance(1e-3 * typical, 4 * roundoff(call.dtype))


def _in_channels_last(x: Any) -> Any:
    is_image = getattr(x, "ndim", 0) == 4
    return x.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2) if is_image else x


def checked_time(
    call: Call, tolerances: Sequence[bulk.Tolerance], *, channels_last: bool = False
) -> Times:
    """Each output must match the naive kernel's within its own tolerance."""
    backend = backends.get("cuda")
    inputs = [
        bulk.random(backend, x, seed) if isinstance(x, Spec) else x
        for seed, x in enumerate(call.inputs, 1)
    ]
    expected, outs = ([backend.xp.empty(*spec) for spec in call.outputs] for _ in range(2))
    call.bind(call.operator, inputs, expected)(algo="naive")
    for out in outs:
        bulk.poison(out)
    if channels_last:
        inputs, outs = ([*map(_in_channels_last, arrays)] for arrays in (inputs, outs))
    run = call.bind(call.operator, inputs, outs)
    start = time.perf_counter()
    run()
    first_call_seconds = time.perf_counter() - start
    for got, wanted, tolerance in zip(outs, expected, tolerances, strict=True):
        if bulk.differences(backend, backend.xp.ascontiguousarray(got), wanted, tolerance)[0]:
            raise click.ClickException(f"{call.operator.name} is wrong for {call}")
    clock = clocks.clock_of(backend)
    clock.wake()
    samples = filter(None, (clock.held(run, cold=True) for _ in itertools.count()))
    device_us = median(sample.device_us for sample in itertools.islice(samples, SAMPLES))
    return Times(device_us, first_call_seconds)
