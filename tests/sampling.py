"""What the Hypothesis tests share."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


def pairs(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))
