"""Hold a report's times to the speed goals. Exits 1 if one is missed.

REPORTS come from `megnb report --peers compiled`, on the workloads `models` or `odd-layers`. The
best peer is the fastest of PyTorch eager and `torch.compile` in the same run, and MegDNN's recorded
time on an H100.
"""

from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean

import click
import pandas as pd
from goals import SMALLEST_FLOOR_US, Goal, finish

import megnb
from megnb.operators import workloads
from megnb.records import SWEEP_PREFIX

ROW = ["workload", "operator", "dtype"]
MEGDNN = Path(__file__).with_name("megdnn_h100.csv")


def rows_of(reports: tuple[str, ...]) -> pd.DataFrame:
    timings = megnb.load_results(*reports).query("kind == 'timing'")
    rows = timings.pivot_table("cold_us", ROW, "impl", dropna=False)
    rows = timings.groupby(ROW)[["floor_us"]].first().join(rows)
    rows = rows[~rows.index.get_level_values("workload").str.startswith(SWEEP_PREFIX)]
    if "compiled" not in rows or rows["megnb"].isna().any():
        raise click.UsageError("the reports must time megnb on every row, with --peers compiled")
    rows = rows.join(pd.read_csv(MEGDNN, comment="#", index_col=ROW))
    best = rows[["eager", "compiled", "megdnn"]].min(axis=1)
    rows["gain"] = best / rows["megnb"]
    rows["of_allowance"] = rows["megnb"] / (best + (0.05 * best).clip(lower=1))
    rows["of_floor"] = rows["megnb"] / rows["floor_us"]
    return rows.reset_index().set_axis([" ".join(row) for row in rows.index])


def mean_gain(label: str, rows: pd.DataFrame, least: float) -> Goal:
    gain = geometric_mean(rows["gain"])
    return Goal(f"{label}: mean gain on the best peer", gain, least, note=f"{len(rows)} rows")


def never_behind(label: str, rows: pd.DataFrame) -> Goal:
    label += ": time ÷ (best peer + 5% or 1 µs)"
    return Goal.for_all(label, rows["of_allowance"].to_dict(), most=1)


def model_goals(rows: pd.DataFrame) -> Iterator[Goal]:
    is_local = rows["operator"].str.contains("local")
    local, moving = rows[is_local], rows[~is_local]
    single = local.query("dtype == 'float32'")
    yield mean_gain("Local float32", single, 2.1)
    for pass_ in ("forward", "backward_data", "backward_filter"):
        yield mean_gain(
            f"Local float32 {pass_}", single[single["operator"].str.endswith(pass_)], 1.7
        )
    yield mean_gain("Local float16", local.query("dtype == 'float16'"), 5.5)
    yield never_behind("Local", local)
    for dtype, most in (("float32", 1.4), ("float16", 1.6)):
        mean = geometric_mean(local[local["dtype"] == dtype]["of_floor"])
        yield Goal(f"Local {dtype}: mean time ÷ floor", mean, most=most)

    large = moving[moving["floor_us"] > SMALLEST_FLOOR_US]
    for label, condition, most in [
        ("Images2Neibs backward", "operator == 'images2neibs_backward'", 1.25),
        ("Images2Neibs forward, Flip, LSQ", "operator != 'images2neibs_backward'", 1.12),
    ]:
        ratios = large.query(condition)["of_floor"].to_dict()
        yield Goal.for_all(f"{label}: time ÷ floor", ratios, most=most)
    backward = moving.query("operator == 'images2neibs_backward'")
    yield mean_gain("Images2Neibs backward", backward, 2.0)
    yield never_behind("Images2Neibs, Flip, LSQ", moving)


def odd_goals(rows: pd.DataFrame) -> Iterator[Goal]:
    yield mean_gain("odd-layers", rows, 1.7)
    yield Goal.for_all("odd-layers: gain on the best peer", rows["gain"].to_dict(), least=0.8)


@click.command(help=__doc__)
@click.argument("reports", nargs=-1, required=True, type=click.Path(exists=True))
def main(reports: tuple[str, ...]) -> None:
    rows, goals = rows_of(reports), []
    for name, goals_of in (("models", model_goals), ("odd-layers", odd_goals)):
        names = {layer.name for layer in workloads.load(name)}
        if names <= set(rows["workload"]):
            goals += goals_of(rows[rows["workload"].isin(names)])
    if not goals:
        raise click.UsageError("the reports hold neither all of `models` nor all of `odd-layers`")
    finish(goals)


if __name__ == "__main__":
    main()
