"""A notebook's verdict, in words that depend neither on the backend nor on the number of cases."""

from collections.abc import Iterable

from megnb.records import CheckRecord, TimingRecord
from megnb.timing.roles import all_skipped, is_failure


class Verdict:
    def __init__(
        self, name: str, checks: Iterable[CheckRecord], timings: Iterable[TimingRecord] = ()
    ) -> None:
        checked = [record for record in checks if record.status != "skipped"]
        timings = list(timings)
        self._name = name
        self._had_workloads, self._all_skipped = bool(timings), all_skipped(timings)
        self._checked = bool(checked)
        self._failures: list[CheckRecord | TimingRecord] = [
            *(record for record in checked if record.status == "failed"),
            *filter(is_failure, timings),
        ]

    @property
    def passed(self) -> bool:
        return self._checked and not self._failures and not self._all_skipped

    def __repr__(self) -> str:
        if self._failures:
            culprits = ", ".join(dict.fromkeys(record.operator for record in self._failures))
            return f"{self._name}: FAILED in {culprits}"
        if not self._checked:
            return f"{self._name}: FAILED, since these parameters leave no case to check"
        if self._all_skipped:
            return f"{self._name}: FAILED. The suite passed, but every workload was skipped."
        if not self._had_workloads:
            return f"{self._name}: passed. Every check held, but there was no workload to time."
        return f"{self._name}: passed. Every check held, and no timed kernel was wrong."

    def assert_passed(self) -> None:
        if not self.passed:
            first = [f"\n{r.operator} on {r.case}:\n{r.message}" for r in self._failures[:1]]
            raise AssertionError("".join([repr(self), *first]))
