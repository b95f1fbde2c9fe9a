"""The cases that operators are timed on: four sets of our own, and users' files."""

import itertools
import os
from pathlib import Path

from megnb.suites.case import Case
from megnb.suites.workloads import files
from megnb.suites.workloads.entries import Workload, nearest

NAMES = ("quick", "models", "megdnn", "odd-layers")
WITHOUT_PEERS = ("megdnn",)

_FILES = {"quick": "quick.yaml", "models": "models.json", "odd-layers": "odd-layers.json"}


def load(name_or_path: str | os.PathLike[str]) -> list[Workload]:
    """Read and validate a set of workloads. Whatever is wrong with it is a `ValueError`."""
    if name_or_path == "megdnn":
        return _megdnn()
    if name_or_path in _FILES:
        return files.read(Path(__file__).with_name(_FILES[str(name_or_path)]))
    text = os.fspath(name_or_path)
    path = os.path.expanduser(text)
    if not os.path.exists(path):
        raise ValueError(
            f"workloads is {text!r}, which is neither a file nor a set's name{nearest(text, NAMES)}"
        )
    return files.read(Path(path))


def cases(operator: str, family: str, name_or_path: str | os.PathLike[str]) -> list[Case]:
    if name_or_path == "megdnn" and "backward" in operator:
        return []  # MegDNN benchmarks no gradient
    chosen = (workload for workload in load(name_or_path) if workload.family == family)
    return [case for workload in chosen for case in workload.cases(operator)]


def _megdnn() -> list[Workload]:
    """The cases of MegDNN's benchmarks."""
    models = {workload.name: workload for workload in load("models")}
    workloads = [models[name] for name in ("group-22", "group-12", "group-11", "neibs-1x1")]

    pairs = (list(itertools.product(x, repeat=2)) for x in ((3, 4), (0, 1), (1, 2), (1, 2)))
    images = itertools.product((1, 64), (64, 128), (64, 128))
    for number, ((n, c, side), *window) in enumerate(itertools.product(images, *pairs), 1):
        settings = dict(zip(("window", "pad", "stride", "dilate"), window, strict=True))
        workloads.append(Workload(f"neibs-{number}", "images2neibs", (n, c, side, side), settings))

    directions = list(itertools.product((False, True), repeat=2))
    for number, (c, flags) in enumerate(itertools.product((1, 3), directions), 1):
        flips = dict(zip(("vertical", "horizontal"), flags, strict=True))
        workloads.append(Workload(f"flip-{number}", "flip", (3, 101, 98, c), flips, ("int32",)))
    return workloads
