"""What `make` would install, by the machine's driver. Nothing is installed here."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="needs make")


def installs(target, nvidia_smi, folder):
    fake = folder / "nvidia-smi"
    fake.write_text(f"#!/bin/sh\n{nvidia_smi}\n")
    fake.chmod(0o755)
    steps = subprocess.check_output(
        ["make", "--dry-run", target, f"VENV={folder / 'venv'}"],
        cwd=Path(__file__).parents[1],
        env={"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"},
        text=True,
    )
    lines = (line for line in steps.splitlines() if "pip install" in line)
    return {line.partition("--editable")[2].replace('"', "").strip() for line in lines}


@pytest.mark.parametrize(
    ("nvidia_smi", "expected"),
    [
        ("echo 'NVIDIA-SMI has failed.'; exit 9", {".[cuda13]", ".[compiler]"}),
        ("echo 550.54.15; echo 550.54.15", {".[cuda12]", ".[torch] torch<2.11"}),
        ("echo 580.65.06", {".[cuda13]", ".[torch] torch==2.13.0"}),
    ],
)
def test_a_report_gets_the_drivers_cuda_and_torch_only_on_a_gpu(nvidia_smi, expected, tmp_path):
    assert installs("report", nvidia_smi, tmp_path) == expected


def test_the_tests_get_cupy_and_torch_without_a_gpu_too(tmp_path):
    expected = {".[cuda13]", ".[compiler]", ".[torch] torch==2.13.0", ".[test]"}
    assert installs("test", "exit 9", tmp_path) == expected
