"""The manual's examples run as they stand, and its links lead somewhere."""

import re
import shutil
from pathlib import Path

import pytest

from megnb import backends

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(r"^(<!-- not run: .+? -->\n)?```python\n((?s:.*?))^```$", re.MULTILINE)


def examples(page):
    """The blocks to run, padded so that a traceback gives their lines in the page."""
    text = page.read_text(encoding="utf-8")
    found = (block for block in BLOCK.finditer(text) if not block[1])
    return ["\n" * text.count("\n", 0, block.start(2)) + block[2] for block in found]


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_a_pages_examples_run_in_order(page, tmp_path, monkeypatch):
    report = tmp_path / "reports" / "earlier"
    report.mkdir(parents=True)
    shutil.copy(ROOT / "tests/report/data/version-1.json", report / "results.json")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    with backends.use("cpu"):
        for example in examples(page):
            exec(compile(example, page, "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_to_files(page):
    prose = re.sub(r"(?s)```.*?```|`.*?`", "", page.read_text(encoding="utf-8"))
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
