import pytest

from megnb import backends


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and backends.get().name != "cuda":
        pytest.skip("needs a CUDA device")


@pytest.fixture
def backend():
    """The default backend: cuda on a machine with a GPU, else cpu."""
    return backends.get()
