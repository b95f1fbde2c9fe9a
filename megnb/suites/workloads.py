"""The cases that operators are timed on."""

from megnb.suites.case import Case


def cases(operator: str, family: str, name_or_path: str) -> list[Case]:
    raise NotImplementedError("there are no workloads yet")
