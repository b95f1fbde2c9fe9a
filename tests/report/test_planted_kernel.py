"""A copy of the project in which flip's tuned kernel gets its last piece wrong."""

import os
import shutil
import sys

import pytest

from megnb.report import results, shipped

RIGHT, WRONG = "src[g.source(i)]", "src[g.source(i == g.count - 1 ? 0 : i)]"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    root = tmp_path_factory.mktemp("planted")
    shutil.copytree(shipped.PACKAGE, root / "megnb")
    shutil.copytree(shipped.NOTEBOOKS, root / "notebooks")
    kernel = root / "megnb" / "kernels" / "flip" / "gather.cu"
    assert RIGHT in kernel.read_text()
    kernel.write_text(kernel.read_text().replace(RIGHT, WRONG))
    return root


def test_nbval_fails_at_the_verdict_and_at_the_last_assertion(project, command):
    paths = os.pathsep.join([str(project), command.variables["PYTHONPATH"]])
    pytest_in_copy = command.using(sys.executable, "-m", "pytest", PYTHONPATH=paths)
    nbval = ("--nbval-lax", "--nbval-current-env", "--color=no", "notebooks/flip.ipynb")
    status, output = pytest_in_copy.run(*nbval, cwd=project)
    assert status == 1
    assert "Cell outputs differ" in output
    assert " 2 failed, " in output


def test_the_report_exits_with_1_and_is_complete(project, command):
    # `python -m` finds the copy in the current folder, and the notebooks must find the same.
    status, output = command.run("report", "flip", "--peers=none", "--out=out", cwd=project)
    assert status == 1, output
    (flip,) = results.read(project / "out").notebooks
    assert flip.broken is None
    failed = next(check for check in flip.checks if check.status == "failed")
    assert "wrong" in {timing.status for timing in flip.timings}
    assert failed.case in output
    for name in ("index.html", "flip.html", "summary.md"):
        assert "checks failed" in (project / "out" / name).read_text()
    assert (project / "out" / "flip.ipynb").exists()
