"""Time promising tilings of random Local layers on this GPU, as samples for fit_local.py."""

import multiprocessing
import os
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from random_layers import KINDS, draw

import megnb
from megnb import backends
from megnb.backends import toolchain
from megnb.backends.arrays import Operand
from megnb.backends.card import Card
from megnb.kernels.local import planner
from megnb.kernels.local.layer import OPERANDS, LayerPass, channels_last
from megnb.kernels.local.problem import LocalProblem
from megnb.kernels.local.search import Search, Tilings
from megnb.kernels.window.geometry import window_of
from megnb.planning.plan import Algo, Request
from megnb.specs import Spec

# For each row. wgmma has few kernels, which are soon compiled.
TILINGS = {"direct": 5, "fused": 5, "tiled": 5, "wgmma": 10, "wgmma_chwn": 5, "wgmma_tf32": 6}
HOPELESS = 1.8  # times the best method's estimate
# Tilings are picked by estimates with random errors, whose logarithms have these deviations.
COST_DOUBT, SETTING_DOUBT = 0.4, 0.06
REPEATS, EVICTED_BYTES, LARGEST_OPERAND = 4, 2**28, 2**29


class Row(NamedTuple):
    workload: dict[str, Any]
    pass_: Any
    dtype: str
    is_channels_last: bool

    @classmethod
    def drawn(cls, seed: int) -> "Row":
        rng = np.random.default_rng(seed)
        workload = draw(rng.choice([*KINDS, "any", "any"]), rng)
        pass_, dtype = (str(rng.choice(list(x))) for x in (OPERANDS, workload["dtypes"]))
        return cls(workload, pass_, dtype, bool(rng.random() < 0.3))

    def layer(self, card: Card, algo: str = "auto") -> LayerPass:
        w, dtype = self.workload, np.dtype(self.dtype)
        (batch, channels, *image), groups = w["src"], w["groups"]
        window = window_of(tuple(image), w["window"], w["pad"], w["stride"], w.get("dilate", 1))
        sizes = batch, groups, channels // groups, w["out_channels"] // groups
        p = LocalProblem(self.pass_, dtype, *sizes, window, mirrored=False, grouped=True)
        specs: dict[str, Spec] = {"src": p.src, "filter": p.filter, "dst": p.dst, "diff": p.dst}
        specs["grad"] = p.outputs[0]
        images = channels_last if self.is_channels_last else Operand.dense
        operands = {
            name: (images if len(specs[name].shape) == 4 else Operand.dense)(specs[name])
            for name in OPERANDS[self.pass_]
        }
        return LayerPass.of(p, Request(operands, card, Algo.parse(algo)))


def doubtful_cycles(search: Search, t: Tilings, rng: np.random.Generator) -> np.ndarray:
    """With other costs, and with a penalty or a bonus for each value of each setting."""
    costs = search.costs_type._make(x * rng.lognormal(0, COST_DOUBT) for x in search.costs)
    cycles = search.cycles(t, costs._replace(sharpness=search.costs.sharpness))
    for values in vars(t).values():
        cycles = cycles * rng.lognormal(0, SETTING_DOUBT, values.max() + 1)[values]
    return cycles


def prepare(job: tuple[Row, int, Card]) -> tuple[Row, list[str]]:
    """Pick tilings that somewhat different costs would make the best, and compile them."""
    row, seed, card = job
    rng = np.random.default_rng(seed)
    layer, found = row.layer(card), []
    for name in planner.suitable(layer):
        if name in planner.SEARCHES and len(
            t := (search := planner.SEARCHES[name](layer)).candidates()
        ):
            cycles = search.cycles(t, search.costs)
            found.append((cycles.min(), search, t.where(np.argsort(cycles)[:20_000])))
    algos = []
    for lowest, search, t in found:
        if lowest > HOPELESS * min(x[0] for x in found):
            continue
        for i in range(TILINGS[search.name]):
            cycles = doubtful_cycles(search, t, rng) if i else search.cycles(t, search.costs)
            best = int(np.argmin(cycles))
            algos.append(f"{search.name}:{t.pick(best)}")
            for launch in search.plan(t.pick(best)).launches:
                toolchain.compile_program(launch.variant.program, f"sm_{card.arch}")
            if not len(t := t.where(np.arange(len(t)) != best)):
                break
    return row, algos


class Timer:
    """Each sample follows a read that evicts L2, and that is long enough to hide the host."""

    def __init__(self) -> None:
        self._cupy = cupy = backends.get("cuda").xp
        self._evicted = cupy.ones(EVICTED_BYTES // 4, "f")
        values = cupy.random.default_rng(0).standard_normal(LARGEST_OPERAND, "f")
        self._pools = {
            name: [values.astype(name) for _ in range(3)] for name in ("float32", "float16")
        }

    def __call__(self, row: Row, algo: str) -> tuple[float, Any]:
        """The time in microseconds, and a view of the result."""
        cupy, layer = self._cupy, row.layer(backends.get("cuda").card)
        *inputs, out = (
            cupy.ndarray(
                x.shape, x.dtype, pool.data, [step * x.dtype.itemsize for step in x.strides]
            )
            for x, pool in zip(
                map(layer.operands.get, OPERANDS[row.pass_]), self._pools[row.dtype], strict=True
            )
        )
        arguments = (*inputs, *[out.shape] * (row.pass_ != "forward"))
        window = {name: row.workload.get(name, 1) for name in ("pad", "stride", "dilate")}
        operator = getattr(megnb, f"group_local_{row.pass_}")
        out.fill(np.nan)
        operator(*arguments, **window, out=out, algo=algo)
        events = [(cupy.cuda.Event(), cupy.cuda.Event()) for _ in range(REPEATS)]
        for start, end in events:
            self._evicted.sum(), self._evicted.sum()
            start.record()
            operator(*arguments, **window, out=out, algo=algo)
            end.record()
        end.synchronize()
        # The least, as the compilers beside this process can hold a launch up.
        return 1e3 * min(cupy.cuda.get_elapsed_time(*x) for x in events[1:]), out


def sample(seconds: float, first_seed: int) -> Iterator[tuple[Row, dict[str, float]]]:
    """Yield rows, with the time of each `algo`. All of a row's tilings must give one result."""
    end, card = time.monotonic() + seconds, backends.get("cuda").card
    with multiprocessing.get_context("spawn").Pool(max((os.cpu_count() or 1) - 1, 1)) as pool:
        seeds = range(first_seed, first_seed + 10**4)
        prepared = pool.imap_unordered(prepare, ((Row.drawn(x), x, card) for x in seeds))
        timer = Timer()
        for row, algos in prepared:
            times, first = {}, None
            for algo in algos:
                times[algo], result = timer(row, algo)
                first = result.copy() if first is None else first
                if not abs(result - first).max() <= abs(first).max() * 2e-3:
                    raise SystemExit(f"{algo} and {algos[0]} disagree on {row}")
            yield row, times
            if time.monotonic() > end:
                return
