"""Execute notebooks with papermill, and tell how each of them ended."""

import json
import logging
import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from nbclient.exceptions import CellTimeoutError
from nbformat import NotebookNode
from papermill.clientwrap import PapermillNotebookClient
from papermill.engines import NotebookExecutionManager
from papermill.parameterize import parameterize_notebook
from tqdm import tqdm

from megnb import records
from megnb.operators.workloads import GUESTS_VARIABLE
from megnb.report.findings import tally
from megnb.report.forking import ONE_THREAD, ForkServer
from megnb.report.interpreter import KERNEL_NAME, Kernels
from megnb.report.jobs import Job
from megnb.report.results import Breakage, NotebookRun

_PATIENCE = 120  # seconds for a kernel to start or to deliver its output, on a busy machine
# Notebooks differ in length, and wait for kernels that another compiles. With more, no core idles.
_NOTEBOOKS_PER_CORE = 3
_LOG_TAIL = 2000  # characters
_UNHEARD = logging.Logger(__name__, logging.CRITICAL)  # the report says it better


def run(
    jobs: Sequence[Job], backend: str, timeout: int, server: ForkServer | None = None
) -> list[NotebookRun]:
    """Execute each job's notebook in place. `timeout` is for one cell, in seconds."""
    variables = {"MEGNB_BACKEND": backend}
    # Notebooks on one GPU would disturb each other's timings. Emulated times are of no account.
    workers = 1
    if backend != "cuda":
        workers = min(len(jobs), _NOTEBOOKS_PER_CORE * len(os.sched_getaffinity(0)))
    if workers > 1:
        variables |= ONE_THREAD
    kernels = Kernels()
    cells = sum(len(job.notebook.cells) for job in jobs)
    pace = 0.2 if sys.stderr.isatty() else 15  # seconds between updates; a log keeps them all
    bar_format = "{desc:14.14} {bar:30} {n_fmt}/{total_fmt} cells, {elapsed}"
    with (
        tqdm(total=cells, mininterval=pace, miniters=0, bar_format=bar_format) as bar,
        ThreadPoolExecutor(workers) as pool,
    ):

        def run_one(job: Job) -> NotebookRun:
            def advance(count: int) -> None:
                with bar.get_lock():
                    bar.set_description_str(job.name, refresh=False)
                    bar.update(count)

            # A user's notebook gets an interpreter in which nothing is imported yet.
            forks = workers > 1 and not job.cwd
            return _Execution(job, timeout, advance).run(
                kernels, variables, server if forks else None
            )

        try:
            return list(pool.map(run_one, jobs))
        finally:
            kernels.close()


class _Exited(Exception):
    """A cell called `exit()`, which in a notebook raises nothing."""


class _Client(PapermillNotebookClient):
    """Also hears of errors that do not stop the notebook, as under `%%capture` or in a widget."""

    on_error: Callable[[NotebookNode, dict], None]

    def process_message(self, message: dict, cell: NotebookNode, cell_index: int) -> Any:
        if message["msg_type"] == "error":
            self.on_error(cell, message["content"])
        return super().process_message(message, cell, cell_index)


class _Execution:
    def __init__(self, job: Job, timeout: int, advance: Callable[[int], None]) -> None:
        self._job, self._timeout, self._advance = job, timeout, advance
        self._cells: list[NotebookNode] = list(job.notebook.cells)  # without the injected one
        self._numbers = {id(cell): number for number, cell in enumerate(self._cells, 1)}
        self._number = 0  # of the cell that is running
        self._error: dict[str, Any] | None = None  # the kernel's reply to a cell that raised
        self._first_errors: dict[int, str] = {}  # by the cell's number

    def run(
        self, kernels: Kernels, variables: dict[str, str], server: ForkServer | None
    ) -> NotebookRun:
        start = time.monotonic()
        found = NotebookRun(self._job.name)
        try:
            with tempfile.TemporaryDirectory(prefix="megnb-") as name:
                scratch, journal = Path(name), Path(name, "journal")
                journal.touch()
                variables = variables | {
                    records.JOURNAL_VARIABLE: str(journal),
                    GUESTS_VARIABLE: json.dumps(sorted(set(self._job.guests.values()))),
                }
                with kernels.start(scratch, self._job.cwd or scratch, variables, server) as kernel:
                    ending = self._execute(kernel)
                _read_journal(journal, into=found)
        except Exception as error:  # as on a full disk; the other notebooks' results must survive
            ending, self._error = ("died", f"It could not be run to its end: {error!r}"), None
        self._advance(len(self._cells) - self._number)
        if ending:
            self._first_errors.pop(self._number, None)  # the ending stands for it
        broken = None
        if ending and not self._is_verdict(found):
            broken = self._breakage(self._number, *ending)
        elif self._first_errors:
            number, message = min(self._first_errors.items())
            broken = self._breakage(number, "raised", message)
        return replace(found, seconds=round(time.monotonic() - start, 1), broken=broken)

    def _execute(self, kernel: Any) -> tuple[str, str] | None:
        """Return the cause and the message of an early end."""
        notebook = self._job.notebook
        if self._job.parameters:
            parameterize_notebook(
                notebook, self._job.parameters, kernel_name=KERNEL_NAME, language="python"
            )
        manager = NotebookExecutionManager(notebook, progress_bar=False)
        client = _Client(
            manager,
            km=kernel,
            timeout=self._timeout,
            startup_timeout=_PATIENCE,
            iopub_timeout=_PATIENCE,
            record_timing=False,
            log=_UNHEARD,
            on_cell_start=self._on_start,
            on_cell_executed=self._on_reply,
        )
        client.on_error = self._on_error
        manager.notebook_start()
        try:
            client.execute()
        except CellTimeoutError:
            return "timeout", f"It was still running after {self._timeout} s (see --timeout)."
        except _Exited:
            return "exited", "It called exit()."
        except RuntimeError:  # a DeadKernelError, or a kernel that never started
            log = kernel.log_file.read_text(errors="replace")[-_LOG_TAIL:]
            return "died", f"The Python process ended, crashed or ran out of memory.\n{log}".strip()
        finally:
            manager.notebook_complete()
            if client.kc:
                client.kc.stop_channels()
        kernel.is_idle = True
        if not notebook.metadata.papermill["exception"] or not self._error:
            return None
        name, value = self._error["ename"], self._error["evalue"]
        return "exited" if name == "SystemExit" else "raised", f"{name}: {value}"

    def _on_start(self, cell: NotebookNode, cell_index: int) -> None:
        self._error = None
        if number := self._numbers.get(id(cell)):
            self._advance(number - self._number)
            self._number = number

    def _on_reply(self, cell: NotebookNode, cell_index: int, execute_reply: dict) -> None:
        content = execute_reply["content"]
        self._error = content if content["status"] == "error" else None
        if any(payload["source"] == "ask_exit" for payload in content.get("payload", ())):
            raise _Exited

    def _on_error(self, cell: NotebookNode, error: dict) -> None:
        if "raises-exception" not in cell.metadata.get("tags", ()):
            self._first_errors.setdefault(self._number, f"{error['ename']}: {error['evalue']}")

    def _is_verdict(self, found: NotebookRun) -> bool:
        """Whether the notebook stopped only at a last assertion, over what its records show."""
        later = self._cells[self._number :]
        if not self._error or any(cell.cell_type == "code" and cell.source for cell in later):
            return False
        name, message, rows = self._error["ename"], self._error["evalue"], tally(found)
        if name == "AssertionError" and rows.failures:
            return True
        reasons = filter(None, (row.message for row in rows.failures + rows.never_ran))
        return name in ("AssertionError", "CheckError") and any(x in message for x in reasons)

    def _breakage(self, number: int, cause: str, message: str) -> Breakage:
        if not number:
            return Breakage(cause, 0, "", message)
        cell = self._cells[number - 1]
        cell.metadata.papermill.update(exception=True, status="failed")
        return Breakage(cause, number, cell.source, message)


def _read_journal(journal: Path, into: NotebookRun) -> None:
    *lines, _unfinished = journal.read_text(encoding="utf-8").split("\n")
    for kind, row in map(json.loads, lines):
        getattr(into, kind).append(records.KINDS[kind](**row))
