"""The notebooks as they are committed. nbval runs them."""

import re
import subprocess
import sys

import nbformat
import papermill
import pytest

from megnb.report import shipped

FAMILIES = ["local", "group_local", "images2neibs", "flip", "lsq"]
NOTEBOOKS = shipped.notebooks()
MOST_BYTES = 400_000

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS.values(), ids=NOTEBOOKS)


def code_cells(path):
    return [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]


@each_notebook
def test_a_notebook_was_run_from_top_to_bottom_without_complaint(path):
    cells = code_cells(path)
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    outputs = [output for cell in cells for output in cell.outputs]
    assert not [x for x in outputs if x.output_type == "error" or x.get("name") == "stderr"]
    assert any("image/png" in output.get("data", {}) for output in outputs)


@each_notebook
def test_a_notebook_has_a_compared_verdict_and_ends_by_asserting(path):
    cells = code_cells(path)
    (verdict,) = [cell for cell in cells if "nbval-check-output" in cell.metadata.get("tags", ())]
    assert verdict.outputs and "FAILED" not in str(verdict.outputs)
    assert "assert" in cells[-1].source


@each_notebook
def test_a_notebook_is_small_and_holds_no_widgets_or_local_paths(path):
    text = path.read_text(encoding="utf-8")
    assert len(text) < MOST_BYTES
    assert not re.search(r"vnd\.jupyter\.widget|[\s\"'(]/\w+/\w+", text)


@pytest.mark.parametrize("family", FAMILIES)
def test_papermill_sees_each_familys_parameters(family):
    names = ["operators", "suite", "backend", "dtypes", "workloads", "peers", "seed"]
    assert list(papermill.inspect_notebook(NOTEBOOKS[family])) == names


def run_papermill(folder, **parameters):
    options = [word for item in parameters.items() for word in ("-p", *item)]
    command = [sys.executable, "-m", "papermill", NOTEBOOKS["lsq"], folder / "out.ipynb", *options]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


@pytest.mark.slow
def test_plain_papermill_checks_what_its_parameters_choose(tmp_path):
    run = run_papermill(tmp_path, operators="lsq_backward", dtypes="float16", workloads="quick")
    assert run.returncode == 0, run.stderr
    (cell,) = [c for c in code_cells(tmp_path / "out.ipynb") if c.source.startswith("checks =")]
    table = cell.outputs[-1].data["text/plain"]
    assert "lsq_backward" in table and "lsq_forward" not in table
    assert "float16" in table and "float32" not in table


@pytest.mark.slow
def test_plain_papermill_refuses_a_misspelt_parameter(tmp_path):
    run = run_papermill(tmp_path, suit="full")
    assert run.returncode and "no parameter 'suit': did you mean 'suite'?" in run.stderr
