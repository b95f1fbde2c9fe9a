"""Plots of checks and timings. Each takes records and returns a figure that shows once."""

from megnb.plots.accuracy import errors
from megnb.plots.limits import bandwidth, roofline
from megnb.plots.ratios import changes, speedups
from megnb.plots.times import sweep, timings

__all__ = ["bandwidth", "changes", "errors", "roofline", "speedups", "sweep", "timings"]
