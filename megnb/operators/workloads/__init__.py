"""The cases that operators are timed on: the families' standard sets, and users' files."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from megnb.operators.case import Case
from megnb.operators.workloads import files
from megnb.operators.workloads.entries import Schema, Workload, plain_schema
from megnb.spelling import nearest

NAMES = ("quick", "models", "megdnn", "odd-layers", "layer-kinds")

INCLUDED: dict[str, Schema] = {}

# Users' families, which a file may name beside the included ones: those of the operators made in
# this process, and those that a report leaves to its other notebooks.
GUESTS_VARIABLE = "MEGNB_GUEST_FAMILIES"
GUESTS: set[str] = set()


def _guests() -> set[str]:
    return GUESTS.union(json.loads(os.environ.get(GUESTS_VARIABLE, "[]")))


def include(families: Mapping[str, Schema]) -> None:
    """These make up the standard sets, and any file may name them."""
    INCLUDED.update(families)


def sets_in(folder: Path) -> dict[str, Path]:
    return {path.stem: path for kind in ("yaml", "json") for path in folder.glob(f"*.{kind}")}


def load(name_or_path: str | os.PathLike[str], *, shared: bool = False) -> list[Workload]:
    """Read and validate a standard set or a file. A `shared` file may also hold users' families."""
    if name_or_path in NAMES:
        return [x for family in INCLUDED.values() for x in of_family(family, name_or_path)]
    return files.read(_path_of(name_or_path, NAMES), INCLUDED, shared=shared, guests=_guests())


def for_users(path: Path) -> dict[str, str]:
    """The family of each workload in a file that is for no included family, by its name."""
    return files.others(path, INCLUDED)


def of_family(family: Schema, name_or_path: str | os.PathLike[str]) -> list[Workload]:
    """Its workloads in a set or a file. An included family may have none, but a user's may not."""
    is_included, text = INCLUDED.get(family.name) is family, os.fspath(name_or_path)
    source = family.sets.get(text)
    if callable(source):
        return source(family)
    if source is None and is_included and text in NAMES:
        return []
    path = _path_of(source or text, NAMES if is_included else tuple(family.sets))
    schemas = INCLUDED | {family.name: family}
    listed = files.read(
        path, schemas, shared=not is_included, guests=_guests() if is_included else ()
    )
    found = [workload for workload in listed if workload.family == family.name]
    if not (found or is_included):
        raise ValueError(f"{path} has no workload with `family: {family.name}`")
    return found


def cases(family: Schema, operator: str, name_or_path: str | os.PathLike[str]) -> list[Case]:
    chosen = (x for x in of_family(family, name_or_path) if x.only in ("", operator))
    return [case for workload in chosen for case in workload.cases(operator)]


def own_cases(family: str, path: str | os.PathLike[str]) -> list[Case]:
    """The cases that a file spells out for an operator that belongs to no `Family`."""
    return cases(plain_schema(family), family, path)


def _path_of(given: str | os.PathLike[str], sets: tuple[str, ...]) -> Path:
    text = os.fspath(given)
    if not os.path.exists(path := os.path.expanduser(text)):
        hint = nearest(text, sets) if sets else ""
        raise ValueError(f"workloads is {text!r}, which is neither a file nor a set's name{hint}")
    return Path(path)
