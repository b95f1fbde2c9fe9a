"""A report's folder, which holds the old report until the new one is complete."""

import contextlib
import hashlib
import itertools
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from pathlib import Path

import filelock

from megnb import stopping
from megnb.backends import cache
from megnb.report import results

INDEX, SUMMARY, COMPARISON = "index.html", "summary.md", "compare.html"
PLOTS = ("speedups", "roofline", "bandwidth", "errors")

_FILLER = ("nvidia", "geforce", "emulation", "of")  # words that a folder's name does without


def check(folder: Path, names: Sequence[str], sources: Iterable[Path]) -> None:
    """Refuse a folder that cannot be written, or in which a report would replace a user's file."""
    for source in sources:
        if source.resolve().parent == folder.resolve():
            raise ValueError(f"the report would overwrite {source}: choose another --out")
    with _locked(folder):
        theirs = _files_for(names) - _files_of_report(folder)
        if taken := sorted(name for name in theirs if (folder / name).exists()):
            raise ValueError(
                f"{folder} holds {', '.join(taken)}, which a report would overwrite though no "
                "readable report put it there: choose another --out"
            )
    _require_writable(folder)


def check_comparison(page: Path, compared: Iterable[Path]) -> None:
    """Refuse to write a comparison over what it compares, or over a part of any report."""
    target = page.resolve()
    parts = _files_of_report(target.parent) - {COMPARISON}
    if target.exists() and (target.name in parts or any(map(target.samefile, compared))):
        raise ValueError(f"the page would overwrite a report's {page}: choose another --out")


def claim(device: str) -> Path:
    """Make a new folder under reports/, named for the device and the time."""
    words = [word for word in re.findall("[a-z0-9]+", device.lower()) if word not in _FILLER]
    stem = "-".join([*words, f"{datetime.now():%Y%m%d-%H%M%S}"])
    _require_writable(Path("reports"))
    for number in itertools.count(1):
        folder = Path("reports", stem if number == 1 else f"{stem}-{number}")
        with contextlib.suppress(FileExistsError):
            folder.mkdir(parents=True)
            break
    return folder


@contextlib.contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Yield an empty draft folder. Unless the block raises, its files become `folder`'s report.

    Files move one by one, since the folder may be a mount, a shell's own, or hold other files.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=folder) as name:
        yield Path(name)
        new = {file.name: file for file in Path(name).iterdir()}
        with _locked(folder), stopping.ignored():
            stale = _files_of_report(folder) - new.keys()
            for file in new.values():
                file.replace(folder / file.name)
            for file in list(folder.iterdir()):
                if file.name in stale:
                    file.unlink()


def _files_for(names: Iterable[str]) -> set[str]:
    pages = {name + suffix for name in names for suffix in (".ipynb", ".html")}
    return {results.FILENAME, INDEX, SUMMARY, *pages, *(f"{plot}.png" for plot in PLOTS)}


def _files_of_report(folder: Path) -> set[str]:
    try:
        run = results.read(folder / results.FILENAME)
    except results.ResultsError:
        return set()
    return _files_for(notebook.name for notebook in run.notebooks) | {COMPARISON}


def _require_writable(folder: Path) -> None:
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise ValueError(f"cannot write a report to {folder}: {error.strerror}") from None


def _locked(folder: Path) -> filelock.BaseFileLock:
    digest = hashlib.sha256(bytes(folder.resolve())).hexdigest()[:32]
    cache.folder().mkdir(parents=True, exist_ok=True)
    return filelock.FileLock(cache.folder() / f"{digest}.lock")
