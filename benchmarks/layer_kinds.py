"""Local's time over the floor on ten kinds of layer. Exits 1 if a goal is missed.

WORKLOADS is a set or a file, such as one from random_layers.py. A name is a kind and a number.
"""

from collections.abc import Iterator
from statistics import geometric_mean

import click
import pandas as pd
from checked_time import checked_time, sum_tolerance
from goals import Goal, finish

from megnb import backends
from megnb.kernels import OPERATORS
from megnb.operators.call import Call
from megnb.timing import ceilings

MEANS, WORST_KIND, WORST_ROW = {"float32": 1.5, "float16": 1.8}, 2.5, 5
CHANNELS_LAST = 1.1  # times NCHW


def measure(workloads: str) -> Iterator[dict[str, str | float]]:
    limits = ceilings.measure(backends.get("cuda"))
    for operator in (x for name, x in OPERATORS.items() if "local" in name):
        for call in (Call(operator, case) for case in operator.workloads(workloads)):
            name, dtype, tolerances = str(call.case.name), call.dtype.name, [sum_tolerance(call)]
            floor = ceilings.floor_us(limits, call.cost, dtype)
            yield {
                "row": f"{name} {operator.name} {dtype}",
                "kind": name.rpartition("-")[0],
                "dtype": dtype,
                "NCHW": checked_time(call, tolerances).device_us / floor,
                "NHWC": checked_time(call, tolerances, channels_last=True).device_us / floor,
            }


@click.command(help=__doc__)
@click.argument("workloads", default="layer-kinds")
def main(workloads: str) -> None:
    rows = pd.DataFrame(measure(workloads)).set_index("row")
    kinds = rows.pivot_table(["NCHW", "NHWC"], "kind", "dtype", geometric_mean, margins=True)
    print(backends.get("cuda").card.name, kinds.round(2).to_string(), sep="\n")
    goals = []
    for dtype, most in MEANS.items():
        means = kinds["NCHW", dtype]
        goals.append(Goal(f"{dtype}: all kinds", means.pop("All"), most=most))
        goals.append(Goal.for_all(f"{dtype}: each kind", means.to_dict(), most=WORST_KIND))
    goals.append(Goal.for_all("each row", rows["NCHW"].to_dict(), most=WORST_ROW))
    ratio = geometric_mean(rows["NHWC"] / rows["NCHW"])
    finish([*goals, Goal("channels-last ÷ NCHW", ratio, most=CHANNELS_LAST)])


if __name__ == "__main__":
    main()
