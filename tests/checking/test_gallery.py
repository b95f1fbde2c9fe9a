from pathlib import Path

import pytest

import megnb
from tests.checking.gallery.exhibits import EXHIBITS
from tests.checking.gallery.table import table

each_exhibit = pytest.mark.parametrize(
    "exhibit", EXHIBITS, ids=[f"{x.operator.name} {x.fault}" for x in EXHIBITS]
)


@pytest.fixture(autouse=True)
def short_patience(monkeypatch):
    monkeypatch.setenv("MEGNB_LOOP_SECONDS", "0.3")


def test_the_gallery_has_25_distinct_faults_over_all_five_families():
    assert len({(x.operator.family, x.edit) for x in EXHIBITS}) >= 25
    assert len({x.operator.family for x in EXHIBITS}) == 5


@each_exhibit
def test_each_fault_is_caught_for_the_right_reason(exhibit):
    backend = "cpu" if exhibit.cause == "fault" else None  # a GPU would miss it, or not survive

    def check(impl):
        return megnb.Checker(exhibit.operator, impl, backend=backend).run([exhibit.case])

    check(exhibit.correct()).assert_passed()
    (record,) = check(exhibit.faulty())
    assert (record.status, record.cause) == ("failed", exhibit.cause), record.message
    assert exhibit.evidence in record.message


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("fault", "evidence"),
    [
        ("writes one element past the end", "past the end"),
        ("stages only one element a thread", "nan"),
    ],
)
def test_margins_and_nan_in_shared_memory_catch_faults_on_a_gpu(fault, evidence):
    (exhibit,) = (x for x in EXHIBITS if x.fault == fault)
    (record,) = megnb.Checker(exhibit.operator, exhibit.faulty()).run([exhibit.case])
    assert record.status == "failed" and evidence in record.message


def test_the_manual_shows_the_table_that_the_command_prints():
    manual = Path(__file__).parents[2] / "docs" / "checking.md"
    assert table() in manual.read_text(encoding="utf-8")
