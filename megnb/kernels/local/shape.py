"""The Python side of shape.cuh, and what runs of its images cost in sectors."""

import math
from typing import NamedTuple

import numpy as np

from megnb.backends.arrays import VECTOR_BYTES, Operand
from megnb.kernels.local.layer import LayerPass, channels_last, reach
from megnb.kernels.local.search import Ints
from megnb.planning.sizing import SECTOR_BYTES
from megnb.planning.source import template

INDEX_ROOM = 2**29  # offsets are 32 bits, and reach past both ends of an image


class Images(NamedTuple):
    """An activation's strides in elements, and how many channels can move in one access."""

    sample: int
    channel: int
    row: int
    col: int
    vector: int

    @classmethod
    def of(cls, operand: Operand) -> "Images":
        if operand.is_contiguous:
            return cls._make((*Operand.dense(operand.spec).strides, 1))
        size = operand.dtype.itemsize
        aligned = math.gcd(VECTOR_BYTES, operand.misalignment, operand.shape[1] * size)
        return cls._make((*channels_last(operand.spec).strides, aligned // size))

    def width(self, channels: Ints) -> Ints:
        """The widest access to tiles of this many channels."""
        return np.gcd(self.vector, channels)


def is_indexable(layer: LayerPass) -> bool:
    p = layer.problem
    return p.groups * max(p.in_channels, p.out_channels) * reach(p) <= INDEX_ROOM


def layer_type(layer: LayerPass, src: Images, dst: Images, *, groups_first: bool = False) -> str:
    p = layer.problem
    axes = (
        template("Axis", x.size, x.positions, x.taps, x.stride, x.pad, x.dilate) for x in p.window
    )
    strides = (template("Strides", *x) for x in (src, dst))
    channels = p.groups, p.in_channels, p.out_channels
    return template("Layer", *channels, *axes, p.mirrored, *strides, groups_first)


def sector_excess(run_bytes: Ints) -> Ints:
    """A run that starts anywhere drags in part of a sector beyond its ends."""
    return 1 + SECTOR_BYTES / 2 / run_bytes


def split_share(*steps: Ints) -> Ints:
    """The share of runs that start inside a sector, if starts are sums of these steps in bytes.

    Writing the two parts of a sector separately takes L2 as long as several whole ones.
    """
    return 1 - np.gcd.reduce(np.broadcast_arrays(SECTOR_BYTES, *steps)) / SECTOR_BYTES
