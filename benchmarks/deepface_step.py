"""Forward plus backward of DeepFace's three local layers at batch 128, beside plain PyTorch.

Exits 1 unless, in float32 and under autocast, megnb takes at most a fifth of the time of
`torch.compile` on the plain formula, with less peak memory. It then times the step again with
autograd kept on the calling thread, which shows what waking PyTorch's own thread costs this host.
"""

import sys

import click
import torch

from megnb.lessons import training_step

LEAST_SPEED_UP = 5.0


@click.command(help=__doc__)
@click.option(
    "--warm",
    type=click.Choice(training_step.PRECISIONS),
    help="Only fill the compilers' caches for this precision. Several such runs may overlap.",
)
def main(warm: str | None) -> None:
    if not torch.cuda.is_available():
        raise click.UsageError("this benchmark needs a GPU and a build of PyTorch with CUDA")
    if warm:
        for step in training_step.steps(warm, ["megnb", "compiled"]).values():
            step()
        return

    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    met = meets_goals(training_step.measure("compiled"))
    print("\nWith torch.autograd.set_multithreading_enabled(False):")
    with torch.autograd.set_multithreading_enabled(False):
        meets_goals(training_step.measure("compiled"))
    sys.exit(not met)


def meets_goals(costs: list[training_step.StepCost]) -> bool:
    print(training_step.table(costs).to_string())
    by_name = {(cost.precision, cost.impl): cost for cost in costs}
    verdicts = []
    for precision in training_step.PRECISIONS:
        ours, theirs = by_name[precision, "megnb"], by_name[precision, "compiled"]
        speed_up = theirs.milliseconds / ours.milliseconds
        memory = ours.peak_megabytes / theirs.peak_megabytes
        verdicts.append(speed_up >= LEAST_SPEED_UP and memory < 1)
        print(
            f"{precision}: {speed_up:.1f}× torch.compile's speed (goal {LEAST_SPEED_UP:g}×) in "
            f"{memory:.0%} of its memory: {'met' if verdicts[-1] else 'MISSED'}"
        )
    return all(verdicts)


if __name__ == "__main__":
    main()
