"""Time implementations of an operator, having checked them."""

from megnb.timing.benchmarker import Benchmarker

__all__ = ["Benchmarker"]
