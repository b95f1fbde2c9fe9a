"""Make a report, from what was asked for to its folder."""

import shutil
import tempfile
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import nbformat

from megnb.report import environment, findings, folder, jobs, results, runner, speed
from megnb.report.environment import Device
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
    folder: Path


def prepare(targets: Sequence[str], options: Options, out: Path | None) -> Request:
    """Raise a ValueError or a BackendError if the call is wrong."""
    device = environment.probe(options.backend)
    planned = jobs.plan(targets, replace(options, backend=device.backend))
    if out:
        folder.check(out, [job.name for job in planned], [job.source for job in planned])
    return Request(planned, device, options.seed, out or folder.claim(device.name))


def make(request: Request, timeout: int, command: str) -> Run:
    from megnb.report.pages import write_pages  # a wrong call need not wait for matplotlib

    before = environment.describe(request.device, command, request.seed)
    notebooks = runner.run(request.jobs, request.device.backend, timeout)
    run = Run(environment.reviewed(before, request.device), notebooks)
    with folder.replacing(request.folder) as draft:
        results.write(run, draft / results.FILENAME)
        for job in request.jobs:
            text = nbformat.writes(job.notebook) + "\n"
            (draft / f"{job.name}.ipynb").write_text(text, encoding="utf-8", errors="replace")
        try:
            write_pages(draft, {job.name: job.source.parent for job in request.jobs})
        except Exception as error:
            kept = shutil.copytree(draft, Path(tempfile.mkdtemp(prefix="megnb-"), "report"))
            error.add_note(f"The pages could not be written, but the results are kept in {kept}")
            raise
    return run


def synopsis(run: Run) -> str:
    """The report in brief, for the terminal."""
    parts = []
    for notebook in run.notebooks:
        found = findings.failures(notebook)
        for title, message in found[:_MOST_FAILURES]:
            parts.append(f"{title}\n{textwrap.indent(message[:_LONGEST_MESSAGE].rstrip(), '  ')}")
    parts += [table.text() for table in (findings.overview(run), speed.by_notebook(run)) if table]
    if caveats := findings.caveats(run).rows[:_MOST_FAILURES]:
        parts.append("\n".join(f"{status}: {what}: {why}" for status, what, why in caveats))
    return printable("\n\n".join([*parts, f"{run.environment.device}. {findings.verdict(run)}"]))
