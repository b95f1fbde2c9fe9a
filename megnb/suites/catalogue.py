"""Find a built-in operator's suite. Each family's module has a function for each suite."""

import importlib

from megnb.suites.case import Case

SUITES = ("quick", "megdnn", "edge")


def cases(operator: str, module: str, suite: str) -> list[Case]:
    if suite == "full":
        return [case for part in SUITES for case in cases(operator, module, part)]
    if suite not in SUITES:
        raise ValueError(f"suite is {suite!r}, but must be one of {', '.join(SUITES)}, full")
    found = list(getattr(importlib.import_module(f"megnb.suites.{module}"), suite)(operator))
    return found + variant_cases(operator, module) if suite == "edge" else found


def variant_cases(operator: str, module: str) -> list[Case]:
    """Small cases that force every variant of the operator's kernels."""
    return importlib.import_module(f"megnb.suites.variants.{module}").cases(operator)
