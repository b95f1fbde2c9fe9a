"""How often `megnb compare` errs on this GPU.

    python benchmarks/compare_error_rates.py [--runs 3] [--workloads models] [--out DIR]

Separate processes time the same code, and every two of them are compared. One more process plants
a slowdown: each kernel is recompiled so that its first block spins, for as long as it takes to
make the call 15% slower there. The goals are no regression between runs of the same code, at most
1% of their cases called changed, and the planted slowdown always found.
"""

import argparse
import functools
import itertools
import pickle
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from statistics import median
from types import SimpleNamespace

from tabulate import tabulate

import megnb
from megnb import backends
from megnb.backends import nvrtc
from megnb.backends.base import Double
from megnb.operators import OPERATORS
from megnb.operators.call import Call
from megnb.timing import roles, sampling
from megnb.timing.clocks import clock_of
from megnb.timing.compare import DEFAULT_THRESHOLD, compare
from megnb.timing.operands import BEFORE, placements

SLOWDOWN = 1.15
THRESHOLDS = sorted({3, 5, 7, 11, DEFAULT_THRESHOLD})
BISECTIONS = 9
NOISY_UNDER_US, MANY_SAMPLES = 50, 48
SLOW_NAIVE_FLOPS = 2e9  # above this, timing the naive kernel would take most of the run
SPIN = """
  if (blockIdx.x + blockIdx.y + blockIdx.z == 0) {
    unsigned long long planted_start, planted_now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(planted_start));
    do {
      asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(planted_now));
    } while (planted_now - planted_start < planted_ns);
  }"""


def with_spin(program):
    """The same kernel with a new first parameter: the nanoseconds that its first block wastes."""
    head = rf"(__global__\b[^{{;]*?\b{program.entry.partition('<')[0]}\s*\()([^{{;]*\{{)"
    patch = functools.partial(re.sub, head, rf"\1double planted_ns, \2{SPIN}")
    headers = tuple((name, patch(text)) for name, text in program.headers)
    planted = replace(program, source=patch(program.source), headers=headers)
    if planted == program:
        raise ValueError(f"found no definition of {program.entry} in {program.filename}")
    return planted


class Planter:
    def __init__(self, backend):
        self.backend, self.spin_ns = backend, 0.0

    def plant(self, call):
        """Slow this call down from now on, and return by how much."""
        runs = []
        for operands in placements(call, self.backend, seed=0):
            operands.filler(BEFORE)()
            runs.append(call.bind(call.operator.kernel, operands.inputs, operands.outputs))
        self.backend.bind = self._bind
        runs[0]()  # the operator keeps the launchers that it is given now
        del self.backend.bind

        plain = self._time_us(runs, 0.0, MANY_SAMPLES)
        times = MANY_SAMPLES if plain < NOISY_UNDER_US else 3
        low, high = 0.0, SLOWDOWN * plain * 1e3
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            too_slow = self._time_us(runs, middle, times) > SLOWDOWN * plain
            low, high = (low, middle) if too_slow else (middle, high)
        return self._time_us(runs, high, MANY_SAMPLES) / plain

    def _bind(self, program, grid, block, shared_bytes, arguments):
        bind = type(self.backend).bind.__get__(self.backend)
        plain = bind(program, grid, block, shared_bytes, arguments)
        slow = bind(with_spin(program), grid, block, shared_bytes, [Double(-1), *arguments])
        return lambda values, stream: (
            slow([*values, self.spin_ns], stream) if self.spin_ns else plain(values, stream)
        )

    def _time_us(self, runs, spin_ns, times):
        self.spin_ns, turns = spin_ns, itertools.cycle(runs)
        series = sampling.Series(lambda: next(turns)())
        sampling.sample(clock_of(self.backend), [series], 0, times)
        return median(series.cold)


def calls_of(workloads):
    return [Call(op, case) for op in OPERATORS.values() for case in op.workloads(workloads)]


def time_once(workloads, planted):
    planter, timings, slowdowns = Planter(backends.get("cuda")), [], []
    for call in calls_of(workloads):
        if planted:
            slowdowns.append(planter.plant(call))
        bench = megnb.Benchmarker(call.operator, peers="none")
        if call.cost.flops > SLOW_NAIVE_FLOPS:
            ours, naive = bench._contenders
            bench._contenders = [ours, replace(naive, absent="it only checks")]
        results = bench.run([call.case])
        results.assert_passed()
        timings += results.records
    return SimpleNamespace(checks=[], timings=timings, slowdowns=slowdowns)


def compile_planted(workloads):
    plans = (call.operator.plan(*call.inputs, **call.params) for call in calls_of(workloads))
    programs = {launch.variant.program for plan in plans for launch in plan.launches}
    arch = f"sm_{backends.get('cuda').card.arch}"
    with ThreadPoolExecutor() as pool:
        everything = [*programs, *map(with_spin, programs)]
        list(pool.map(nvrtc.compile_program, everything, itertools.repeat(arch)))


def in_new_process(workloads, path, *options):
    command = [sys.executable, __file__, "--workloads", workloads, "--save", path, *options]
    subprocess.run(command, check=True)
    return pickle.loads(path.read_bytes())


def tally(plain, planted, threshold):
    def changes(pairs):
        compared = (compare(*pair, same_device=True, threshold=threshold) for pair in pairs)
        return [change for comparison in compared for change in comparison.changes]

    same = changes(itertools.permutations(plain, 2))
    slowed = [x for x in changes((run, planted) for run in plain) if x.new.impl == roles.OURS]
    return {
        "threshold %": threshold,
        "same code: cases": len(same),
        "regressions": sum(x.is_regression for x in same),
        "changed": sum(x.verdict in ("faster", "slower") for x in same),
        "unclear": sum(x.verdict == "unclear" for x in same),
        "largest %": round(max(x.percent for x in same), 1),
        "planted: cases": len(slowed),
        "found": sum(x.is_regression for x in slowed),
        "least %": round(min(x.percent for x in slowed), 1),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=3, help="of the same code, at least 2")
    parser.add_argument("--workloads", default="models")
    parser.add_argument("--out", type=Path, help="a folder to keep each run's records in")
    parser.add_argument("--save", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--planted", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.save:
        options.save.write_bytes(pickle.dumps(time_once(options.workloads, options.planted)))
        return 0

    compile_planted(options.workloads)
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.out or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        paths = [folder / f"run-{number}.pickle" for number in range(options.runs)]
        plain = [in_new_process(options.workloads, path) for path in paths]
        planted = in_new_process(options.workloads, folder / "planted.pickle", "--planted")

    rows = {threshold: tally(plain, planted, threshold) for threshold in THRESHOLDS}
    least, most = (100 * (f(planted.slowdowns) - 1) for f in (min, max))
    print(f"{backends.get('cuda').card.name}; planted slowdowns of {least:.1f}% to {most:.1f}%")
    print(tabulate(rows.values(), "keys"))
    row = rows[DEFAULT_THRESHOLD]
    quiet = not row["regressions"] and row["changed"] <= 0.01 * row["same code: cases"]
    met = quiet and row["found"] == row["planted: cases"]
    print(f"At the default of {DEFAULT_THRESHOLD:g}% the goals are {'met' if met else 'MISSED'}.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
