from typing import Any

from megnb.kernels.plan import Plan, Request


def plan(problem: Any, request: Request) -> Plan:
    raise NotImplementedError("this family has no kernels yet")
