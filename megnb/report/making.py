"""Make a report, from what was asked for to its folder."""

import contextlib
import os
import tempfile
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import nbformat

from megnb.backends.cache import write_atomically
from megnb.report import environment, findings, folder, jobs, ownership, results, runner, speed
from megnb.report.environment import Device
from megnb.report.forking import ForkServer
from megnb.report.jobs import Job, Options
from megnb.report.results import Run
from megnb.report.tables import printable

_MOST_FAILURES = 3  # of a notebook's, in the terminal
_LONGEST_MESSAGE = 2000  # characters


class Request(NamedTuple):
    """A report that nothing stands in the way of."""

    jobs: list[Job]
    device: Device
    seed: int
    folder: folder.Folder


class Unfinished(Exception):
    """A report's files could not all be written. The message says where its results are."""


@contextlib.contextmanager
def prepared(
    targets: Sequence[str], options: Options, device: Device, out: Path | None
) -> Iterator[Request]:
    """Raise a ValueError or a BackendError if the call is wrong."""
    planned = jobs.plan(targets, replace(options, backend=device.backend))
    with folder.reserved(out, device.name, {job.name: job.source for job in planned}) as held:
        yield Request(planned, device, options.seed, held)


def execute(request: Request, server: ForkServer, timeout: int, command: str) -> Run:
    before = environment.describe(request.device, command, request.seed)
    notebooks = runner.run(request.jobs, request.device.backend, timeout, server)
    return results.as_stored(Run(environment.reviewed(before, request.device), notebooks))


def untimed_families(run: Run, request: Request) -> list[str]:
    """Those in the workloads file that no notebook took up. Only now can a misspelt one show."""
    guests = {name: family for job in request.jobs for name, family in job.guests.items()}
    timed = {guests.get(row.workload) for row in run.timings}
    return sorted(set(guests.values()).difference(timed))


def save(run: Run, request: Request) -> Path:
    """Write the results before all else, and return the folder that the report ends up in."""
    try:
        draft = request.folder.draft()
        results.write(run, draft / results.FILENAME)
    except OSError as error:
        problem = f"cannot write to {request.folder.path}: {error.strerror}"
        raise Unfinished(f"{problem}. {_rescue(run)}") from None
    kept = f"The results are in {draft / results.FILENAME}"
    try:
        _write_rest(draft, request.jobs)
        return request.folder.publish(draft)
    except SystemExit:
        print(kept)
        raise
    except Exception as error:
        raise Unfinished(f"the pages could not be written: {error!r}. {kept}") from error


def _write_rest(draft: Path, executed: Sequence[Job]) -> None:
    from megnb.report.pages import write_pages  # a wrong call need not wait for matplotlib

    for job in executed:
        text = nbformat.writes(job.notebook) + "\n"
        write_atomically(draft / f"{job.name}.ipynb", text.encode(errors="replace"))
    write_pages(draft, {job.name: job.source.parent for job in executed})
    ownership.write_manifest(draft)


def _rescue(run: Run) -> str:
    for parent in (None, os.curdir, os.path.expanduser("~")):  # one of them may be on another disk
        with contextlib.suppress(OSError):
            path = Path(tempfile.mkdtemp(prefix="megnb-", dir=parent), results.FILENAME)
            try:
                results.write(run, path)
            except OSError:
                path.parent.rmdir()
            else:
                return f"The results are in {path}"
    return "The results could not be saved anywhere"


def synopsis(run: Run) -> str:
    """The report in brief, for the terminal."""
    parts = []
    for notebook in run.notebooks:
        found = findings.failures(notebook)
        for title, message, *_ in found[:_MOST_FAILURES]:
            parts.append(f"{title}\n{textwrap.indent(message[:_LONGEST_MESSAGE].rstrip(), '  ')}")
    tables = findings.culprits(run.notebooks), findings.overview(run), speed.by_notebook(run)
    parts += [table.text() for table in tables if table]
    if caveats := findings.caveats(run).rows[:_MOST_FAILURES]:
        parts.append("\n".join(f"{status}: {what}: {why}" for status, what, why in caveats))
    return printable("\n\n".join([*parts, f"{run.environment.device}. {findings.verdict(run)}"]))
