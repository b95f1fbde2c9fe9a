from pathlib import Path

import pytest

from megnb.report import folder


def contents(path):
    return {file.name: file.read_text() for file in path.iterdir()}


@pytest.fixture
def earlier(tmp_path, make):
    make.saved(make.run(name="lsq"), tmp_path)
    for name in ("index.html", "lsq.html", "lsq.ipynb", "errors.png", "notes.txt", "mine.ipynb"):
        (tmp_path / name).write_text("old")
    return tmp_path


def test_a_new_report_replaces_all_of_the_old_one_and_nothing_else(earlier):
    folder.check(earlier, ["flip", "lsq"], [])
    with folder.replacing(earlier) as draft:
        for name in ("results.json", "index.html", "flip.html"):
            (draft / name).write_text("new")
    new = dict.fromkeys(("results.json", "index.html", "flip.html"), "new")
    assert contents(earlier) == new | {"notes.txt": "old", "mine.ipynb": "old"}


def test_a_report_that_is_never_finished_leaves_the_old_one_whole(earlier):
    before = contents(earlier)
    with pytest.raises(KeyboardInterrupt), folder.replacing(earlier) as draft:
        (draft / "index.html").write_text("new")
        raise KeyboardInterrupt
    assert contents(earlier) == before


def test_of_two_reports_into_one_folder_the_last_stands_alone(tmp_path, make):
    with folder.replacing(tmp_path) as last, folder.replacing(tmp_path) as first:
        for draft, name in ((first, "flip"), (last, "lsq")):
            make.saved(make.run(name=name), draft)
            (draft / f"{name}.html").touch()
    assert contents(tmp_path).keys() == {"results.json", "lsq.html"}


def test_a_users_file_is_never_overwritten(earlier):
    with pytest.raises(ValueError, match=r"holds mine\.ipynb"):
        folder.check(earlier, ["mine"], [])
    with pytest.raises(ValueError, match=r"would overwrite .*lsq\.ipynb"):
        folder.check(earlier, ["lsq"], [earlier / "lsq.ipynb"])
    (earlier / "results.json").write_text('{"accuracy": 0.9}')
    with pytest.raises(ValueError, match=r"index\.html, results\.json"):
        folder.check(earlier, ["flip"], [])


def test_a_folder_that_cannot_be_made_is_refused_up_front(earlier):
    with pytest.raises(ValueError, match="cannot write a report"):
        folder.check(earlier / "notes.txt" / "out", ["flip"], [])


def test_default_folders_are_named_for_the_device_and_never_shared(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    claimed = {folder.claim("NVIDIA H100 80GB HBM3") for _ in range(3)}
    assert len(claimed) == 3
    assert claimed == set(Path("reports").glob("h100-80gb-hbm3-2*"))
