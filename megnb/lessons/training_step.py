"""Time and peak memory of forward plus backward through DeepFace's three local layers, on a GPU."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor, nn

from megnb.lessons.training_plain import in_plain_pytorch
from megnb.torch import LocallyConnected2d

# The largest error that a result may have, as a share of its largest value. TF32 would fail the
# first. The second is a few roundings to float16, of which the longest chain has six.
TOLERANCES = {"float32": 2e-5, "autocast": 5e-3}
PRECISIONS = tuple(TOLERANCES)

_PEERS = {"none": [], "eager": ["eager"], "compiled": ["eager", "compiled"]}
_INPUT_SHAPE = 128, 16, 63, 63
_ROUNDS, _STEPS_PER_ROUND = 7, 5

Step = Callable[[], Sequence[Tensor]]


class StepCost(NamedTuple):
    precision: str
    impl: str  # "megnb", "eager" or "compiled"
    milliseconds: float  # by the wall clock, so the host's share counts
    peak_megabytes: float  # beyond the weights and the input
    error: float  # against plain PyTorch in float32


def deepface_layers() -> nn.Sequential:
    """L4, L5 and L6 of DeepFace (Taigman et al., 2014)."""
    return nn.Sequential(
        LocallyConnected2d(16, 16, 63, 9, device="cuda"),
        LocallyConnected2d(16, 16, 55, 7, stride=2, device="cuda"),
        LocallyConnected2d(16, 16, 25, 5, device="cuda"),
    )


def steps(precision: str, impls: Sequence[str]) -> dict[str, Step]:
    """Each step returns the output, and the gradients for the input and for every parameter."""
    torch.manual_seed(0)
    ours = deepface_layers()
    plain = in_plain_pytorch(ours)
    compiled = torch.compile(plain, fullgraph=True, dynamic=False) if "compiled" in impls else None
    networks = {"megnb": ours, "eager": plain, "compiled": compiled}
    input = torch.randn(_INPUT_SHAPE, device="cuda", requires_grad=True)
    diff = torch.randn(len(input), *ours[-1].bias.shape, device="cuda")  # type: ignore[misc]

    def step_of(network: Any) -> Step:
        wanted = [input, *network.parameters()]

        def step() -> Sequence[Tensor]:
            with torch.autocast("cuda", torch.float16, enabled=precision == "autocast"):
                output = network(input)
            return output.detach(), *torch.autograd.grad(output, wanted, diff)

        return step

    return {impl: step_of(networks[impl]) for impl in impls}


def measure(peers: str) -> list[StepCost]:
    """Check megnb and its peers in each precision, then time them in turns."""
    if peers not in _PEERS:
        raise ValueError(f"peers is {peers!r}, but must be one of {', '.join(_PEERS)}")
    expected = steps("float32", ["eager"])["eager"]()
    costs = []
    for precision in PRECISIONS:
        contenders = steps(precision, ["megnb", *_PEERS[peers]])
        errors = {
            impl: checked_error(f"{impl} in {precision}", step(), expected, TOLERANCES[precision])
            for impl, step in contenders.items()
        }
        rounds = [{impl: _time(step) for impl, step in contenders.items()} for _ in range(_ROUNDS)]
        for impl, step in contenders.items():
            milliseconds = statistics.median(times[impl] for times in rounds)
            costs.append(StepCost(precision, impl, milliseconds, _peak(step), errors[impl]))
    return costs


def checked_error(
    name: str, results: Sequence[Tensor], expected: Sequence[Tensor], tolerance: float
) -> float:
    pairs = zip(results, expected, strict=True)
    error = torch.stack([(a - b).abs().max() / b.abs().max() for a, b in pairs]).max().item()
    if not error <= tolerance:
        raise AssertionError(f"{name} is off by {error:.1e}, but may be off by {tolerance:.0e}")
    return error


def table(costs: Sequence[StepCost]) -> pd.DataFrame:
    ours = {cost.precision: cost.milliseconds for cost in costs if cost.impl == "megnb"}
    rows = {
        (cost.precision, cost.impl): {
            "ms": f"{cost.milliseconds:.2f}",
            "÷ megnb": f"{cost.milliseconds / ours[cost.precision]:.1f}",
            "peak MB": f"{cost.peak_megabytes:,.0f}",
            "error": f"{cost.error:.1e}",
        }
        for cost in costs
    }
    return pd.DataFrame.from_dict(rows, orient="index")


def _time(step: Step) -> float:
    step()  # so that the allocator holds this contender's blocks
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(_STEPS_PER_ROUND):
        step()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e3 / _STEPS_PER_ROUND


def _peak(step: Step) -> float:
    torch.cuda.reset_peak_memory_stats()
    held = torch.cuda.memory_allocated()
    step()
    return (torch.cuda.max_memory_allocated() - held) / 1e6
