"""Fit the costs from which Local's planner estimates its tilings, on layers drawn at random.

    python benchmarks/fit_local.py --seconds 300

It times tilings on this GPU, adds them to --samples, and rewrites the entry for this architecture
in megnb/kernels/local/costs.json. A second run samples the tilings that the first one's costs
favour, and so corrects it. With --seconds 0 it fits the samples that are there, without a GPU.
"""

import argparse
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from sample_local import Row, sample
from scipy.optimize import least_squares

from megnb import backends
from megnb.backends.card import Card
from megnb.kernels.local import planner, search

CYCLES_PER_US = 1755  # only a unit, which all methods share
# Choosing needs the order of one row's tilings more than their level.
LEVEL_WEIGHT = 0.5
INERTIA = 0.3  # holds a cost that the samples say little about near its old value
OUTLIER = 0.1  # a larger error in the logarithm of a time counts less than its square
STEP = 1e-4


class Fit:
    """One method's samples: for each row its search, tilings, and their times in cycles."""

    def __init__(self, name: str, samples: list[tuple[Row, dict[str, float]]], card: Card) -> None:
        self.rows = {}
        for number, (row, times) in enumerate(samples):
            if own := {algo: us for algo, us in times.items() if algo.startswith(f"{name}:")}:
                method = planner.SEARCHES[name](row.layer(card))
                settings = [row.layer(card, algo).forced for algo in own]
                columns = {key: np.array([x[key] for x in settings]) for key in settings[0]}
                cycles = CYCLES_PER_US * np.array(list(own.values()))
                self.rows[number] = method, method.tilings_type(**columns), cycles
                self.costs = method.costs

    def errors(self, logs: np.ndarray) -> np.ndarray:
        """For each row of `logs`, which holds the logarithms of the costs."""
        costs, found = self.costs._make(np.exp(logs).T[:, :, None]), []
        for method, tilings, cycles in self.rows.values():
            errors = np.log(method.cycles(tilings, costs) / cycles)
            errors -= (1 - LEVEL_WEIGHT) * errors.mean(1, keepdims=True)
            found.append(errors * cycles.min() / cycles)  # slow tilings matter less
        return np.hstack([*found, INERTIA * (logs - np.log(self.costs))])

    def improve(self) -> None:
        def slopes(logs: np.ndarray) -> np.ndarray:
            errors = self.errors(np.vstack([logs, logs + STEP * np.eye(len(logs))]))
            return (errors[1:] - errors[0]).T / STEP

        start, options = np.log(self.costs), {"loss": "soft_l1", "f_scale": OUTLIER, "max_nfev": 25}
        best = least_squares(lambda logs: self.errors(logs[None])[0], start, slopes, **options)
        self.costs = self.costs._make(float(f"{x:.3g}") for x in np.exp(best.x))


def regret(fits: list[Fit]) -> float:
    """The chosen tiling's time over the best sampled one's, by geometric mean."""
    rows: dict[int, list[tuple[float, float]]] = {}
    for fit in fits:
        for number, (method, tilings, cycles) in fit.rows.items():
            rows.setdefault(number, []).extend(
                zip(method.cycles(tilings, fit.costs), cycles, strict=True)
            )
    return float(np.exp(np.mean([np.log(min(x)[1] / min(t for _, t in x)) for x in rows.values()])))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=300, help="of sampling")
    parser.add_argument("--samples", type=Path, default=Path("local-samples.jsonl"))
    parser.add_argument("--seed", type=int, help="of the first layer; by default, a new one")
    parser.add_argument("--sample-only", action="store_true")
    options = parser.parse_args()
    if options.seconds:
        card = asdict(backends.get("cuda").card)
        seed = (
            int(np.random.default_rng().integers(2**40)) if options.seed is None else options.seed
        )
        with options.samples.open("a", buffering=1) as file:
            for row, times in sample(options.seconds, seed):
                print(json.dumps([card, row, times]), file=file)
    if options.sample_only:
        return

    lines: list[Any] = [json.loads(x) for x in options.samples.read_text().splitlines()]
    card = Card(**lines[-1][0])
    samples = [(Row(*row), times) for fields, row, times in lines if Card(**fields) == card]
    fits = {name: fit for name in planner.SEARCHES if (fit := Fit(name, samples, card)).rows}
    print(
        f"{sum(len(times) for _, times in samples):,} times of {len(samples):,} rows on {card.name}"
    )
    print(f"Before: the choice takes {regret([*fits.values()]):.3f} times the best tiling's time")
    for fit in fits.values():
        fit.improve()
    print(f"After: {regret([*fits.values()]):.3f}")
    stored = json.loads(search.COSTS_FILE.read_text())
    fitted = {name: fit.costs._asdict() for name, fit in fits.items()}
    stored[f"sm_{card.arch}"] = stored[search.DEFAULT_ARCH] | fitted
    search.COSTS_FILE.write_text(json.dumps(stored, indent=2) + "\n")


if __name__ == "__main__":
    main()
