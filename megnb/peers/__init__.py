"""The PyTorch formulas that our kernels are timed against. torch is imported on use."""

from collections.abc import Callable
from typing import Any

FORMULAS: dict[str, tuple[Callable[..., Any], ...]] = {}
