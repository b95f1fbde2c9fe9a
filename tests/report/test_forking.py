"""Our own notebooks, whose kernels are forked from one process."""

import contextlib
from dataclasses import replace

import psutil
import pytest

from megnb.report import jobs, runner, shipped
from megnb.report.forking import ForkServer

WAS_FORKED = "import sys; assert 'megnb.plots' in sys.modules"
KNOWS_ITS_GUESTS = "from megnb.operators import workloads; assert 'mine' in workloads._guests()"
SEES_A_CHILD_FAIL = "import subprocess; assert subprocess.run(['false']).returncode == 1"


def as_ours(path, **fields):
    (job,) = jobs.plan([str(path)], jobs.Options())
    return replace(job, source=shipped.NOTEBOOKS / path.name, **fields)


def test_forked_kernels_run_and_die_as_others_do_and_leave_nothing(tmp_path, make):
    passes = make.notebook(tmp_path / "a.ipynb", WAS_FORKED, KNOWS_ITS_GUESTS, SEES_A_CHILD_FAIL)
    dies = make.notebook(tmp_path / "b.ipynb", WAS_FORKED, "import os; os._exit(1)")
    users = make.notebook(tmp_path / "c.ipynb", WAS_FORKED)
    planned = [as_ours(passes, guests={"layer": "mine"}), as_ours(dies)]
    planned += jobs.plan([str(users)], jobs.Options())
    before = set(psutil.Process().children(recursive=True))
    with contextlib.closing(ForkServer()) as server:
        outcomes = runner.run(planned, "cpu", 60, server)
        assert len(set(psutil.Process().children(recursive=True)) - before) == 1
    endings = [x.broken and (x.broken.cause, x.broken.cell) for x in outcomes]
    assert endings == [None, ("died", 2), ("raised", 1)]
    assert set(psutil.Process().children(recursive=True)) <= before


def test_a_server_that_cannot_import_says_why(tmp_path, monkeypatch):
    (tmp_path / "matplotlib.py").write_text("raise ImportError('half installed')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with (
        contextlib.closing(ForkServer()) as server,
        pytest.raises(ChildProcessError, match="half installed"),
    ):
        server.fork([], tmp_path, {}, tmp_path / "log")
