"""results.json: what a report found, in a format that every later release can read."""

import json
import math
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from megnb.records import KINDS, CeilingRecord, CheckRecord, TimingRecord
from megnb.report import shipped
from megnb.report.decoding import decode

if TYPE_CHECKING:
    import pandas as pd

FILENAME = "results.json"
FORMAT = "megnb-results"
VERSION = 1

_RUN_COLUMNS = ("time", "device", "commit")
_SIGNIFICANT_DIGITS = 7  # a nanosecond in ten milliseconds

PathLike = str | os.PathLike[str]


class ResultsError(ValueError):
    """A file is not one that this release can read as results."""


@dataclass(frozen=True)
class Environment:
    """What a run ran on, and how it was started."""

    backend: str  # "cuda" or "cpu"
    device: str
    time: str = ""  # the start, in ISO 8601
    command: str = ""
    seed: int = 0
    commit: str = ""
    driver: str = ""
    power_limit_w: float | None = None
    other_work: str = ""  # on the card
    versions: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Breakage:
    """Why a notebook did not run to its end."""

    cause: str  # "raised", "timeout", "exited" or "died"
    cell: int  # counted from 1 over all cells of the notebook as it was given; 0 before the first
    source: str
    message: str


@dataclass(frozen=True)
class NotebookRun:
    name: str
    seconds: float = 0.0
    broken: Breakage | None = None
    ceilings: list[CeilingRecord] = field(default_factory=list)
    checks: list[CheckRecord] = field(default_factory=list)
    timings: list[TimingRecord] = field(default_factory=list)


@dataclass(frozen=True)
class Run:
    environment: Environment
    notebooks: list[NotebookRun]

    @property
    def checks(self) -> list[CheckRecord]:
        return [check for notebook in self.notebooks for check in notebook.checks]

    @property
    def timings(self) -> list[TimingRecord]:
        return [timing for notebook in self.notebooks for timing in notebook.timings]

    @property
    def ceilings(self) -> CeilingRecord | None:
        """The best that the card did, over the notebooks that measured it."""
        measured = [ceilings for notebook in self.notebooks for ceilings in notebook.ceilings]
        if not measured:
            return None
        rates = [rate for ceilings in measured for rate in ceilings.flops_per_second.items()]
        return CeilingRecord(
            launch_us=min(ceilings.launch_us for ceilings in measured),
            bytes_per_second=max(ceilings.bytes_per_second for ceilings in measured),
            flops_per_second=dict(sorted(rates)),  # each type's highest rate comes last
            matrix_source=measured[0].matrix_source,
        )


def write(run: Run, path: Path) -> None:
    """Write strict JSON with one record to a line, so that it can be searched and diffed."""
    notebooks = [asdict(notebook) for notebook in run.notebooks]
    rows = {
        kind: [{"notebook": each["name"], **row} for each in notebooks for row in each.pop(kind)]
        for kind in KINDS
    }
    head = {"format": FORMAT, "version": VERSION, "environment": asdict(run.environment)}
    members = [f'"{key}":{_dump(value)}' for key, value in head.items()]
    for key, table in {"notebooks": notebooks, **rows}.items():
        members.append(f'"{key}":[' + ",".join(f"\n{_dump(row)}" for row in table) + "\n]")
    path.write_text("{\n" + ",\n".join(members) + "\n}\n", encoding="utf-8")


def locate(path: PathLike) -> Path:
    """Return a results.json, given the file or the report folder that holds it."""
    path = Path(path).expanduser()
    return path / FILENAME if path.is_dir() else path


def read(path: PathLike) -> Run:
    path = locate(path)
    try:
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise ResultsError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise ResultsError(f"{path} is not a report's {FILENAME}: bad JSON ({error})") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ResultsError(f'{path} is not a report\'s {FILENAME}: it lacks "format": "{FORMAT}"')
    if (version := document.get("version")) != VERSION:
        raise ResultsError(
            f"{path} has format version {version!r}, but this megnb reads version {VERSION}: "
            "upgrade megnb"
        )
    try:
        return _run_of(document)
    except ValueError as error:
        raise ResultsError(f"{path} is damaged: {error}") from None


def recorded() -> Run | None:
    """The H100 run that comes with megnb."""
    return read(shipped.RECORDED_RUN) if shipped.RECORDED_RUN.exists() else None


def load_results(*paths: PathLike | Iterable[PathLike]) -> "pd.DataFrame":
    """Return the checks and timings of one report or many as a data frame.

    A path is a results.json, a report folder, or a folder of report folders. The column `kind` is
    "check" or "timing", and `run` tells the reports apart.
    """
    import pandas as pd

    if not paths:
        raise TypeError('load_results needs a report, as in load_results("reports")')
    groups = [[each] if isinstance(each, str | os.PathLike) else each for each in paths]
    files = [file for group in groups for path in group for file in _files_at(Path(path))]
    rows = []
    for file in dict.fromkeys(files):
        run = read(file)
        about = {key: getattr(run.environment, key) for key in _RUN_COLUMNS}
        about["run"] = str(file.parent if file.name == FILENAME else file)
        for notebook in run.notebooks:
            for kind, records in (("check", notebook.checks), ("timing", notebook.timings)):
                rows += [
                    about | {"notebook": notebook.name, "kind": kind} | vars(r) for r in records
                ]
    fields = CheckRecord.__annotations__ | TimingRecord.__annotations__
    frame = pd.DataFrame(rows, columns=["run", *_RUN_COLUMNS, "notebook", "kind", *fields])
    return frame.assign(time=pd.to_datetime(frame["time"], utc=True))


def _files_at(path: Path) -> list[Path]:
    path = path.expanduser()
    if not path.is_dir() or locate(path).exists():
        return [locate(path)]
    if not (files := sorted(path.glob(f"[!.]*/{FILENAME}"))):
        raise ResultsError(f"{path} holds no {FILENAME}, and no folder that does")
    return files


def _run_of(document: dict[str, Any]) -> Run:
    run = decode(Run, document, "results")
    by_name = {notebook.name: notebook for notebook in run.notebooks}
    for kind, record_type in KINDS.items():
        for index, row in enumerate(decode(list[dict], document.get(kind), kind)):
            where = f"{kind}[{index}]"
            if (notebook := by_name.get(str(row.get("notebook")))) is None:
                raise ValueError(f"{where} belongs to no notebook of the run")
            getattr(notebook, kind).append(decode(record_type, row, where))
    return run


def _dump(value: Any) -> str:
    return json.dumps(_plain(value), separators=(",", ":"), allow_nan=False)


def _plain(value: Any) -> Any:
    """Shorten floats, and replace those that JSON cannot hold by null."""
    match value:
        case float():
            return float(f"{value:.{_SIGNIFICANT_DIGITS}g}") if math.isfinite(value) else None
        case dict():
            return {key: _plain(item) for key, item in value.items()}
        case list():
            return [_plain(item) for item in value]
    return value
