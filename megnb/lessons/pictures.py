"""What each family does to the photograph, computed by its kernels.

Pictures and explorers use the naive kernels, which compile quickly and once for every shape.
"""

import itertools

import numpy as np

import megnb
from megnb.lessons.photograph import Picture, by, despite_faults, photograph, pixels, planes, show

_WINDOW = 5
_SIGNED = {"cmap": "RdBu_r", "vmin": -0.5, "vmax": 0.5}


@despite_faults
def local() -> Picture:
    grey = photograph(80).mean(axis=2)
    shared = edge_filters(np.zeros(grey.shape))
    own = edge_filters(_bearings(len(grey)))
    results = [
        megnb.local_forward(grey[None, None], filter, pad=_WINDOW // 2, algo="naive")[0, 0]
        for filter in (shared, own)
    ]
    picture = Picture(
        "What changes when each position has weights of its own?",
        "A convolution finds vertical edges everywhere. Local can look for another edge in each "
        "place: here, those that circle the centre.",
        count=4,
    )
    sample = own[8::16, 8::16, 0, :, :, 0]
    show(picture.row[0], "src", grey, cmap="gray")
    show(picture.row[1], "one filter for all positions", results[0], **_SIGNED)
    title = f"{sample[..., 0, 0].size} of Local's {grey.size:,} filters"
    show(picture.row[2], title, mosaic(sample / (2 * sample.max())), **_SIGNED)
    show(picture.row[3], "a filter for each position", results[1], **_SIGNED)
    return picture


@despite_faults
def group_local() -> Picture:
    image = photograph(64)
    turns = {"red": 0, "green": np.pi / 2, "blue": np.pi}
    filter = np.stack([edge_filters(_bearings(len(image)) + turn) for turn in turns.values()])
    (results,) = megnb.group_local_forward(planes(image), filter, pad=_WINDOW // 2, algo="naive")
    links = channel_links(groups=3, inputs=4, outputs=4)
    picture = Picture(
        "Which channels does each group see?",
        "With three groups, each colour has a Local layer to itself. No output mixes the channels "
        "of two groups.",
        count=5,
        margin=0.7,
    )
    show(picture.row[0], "src: three channels", image)
    for index, colour in enumerate(turns):
        show(picture.row[1 + index], f"group {index}, from {colour}", results[index], **_SIGNED)
    show(picture.row[4], "links with 3 groups of 4", links, cmap="Blues", vmin=0, vmax=1.3)
    picture.row[4].set(xlabel="output channel", ylabel="input channel")
    return picture


@despite_faults
def images2neibs() -> Picture:
    image = photograph(72)
    src = planes(image)
    windows = megnb.images2neibs_forward(src, window=16, stride=14, algo="naive")
    sums = megnb.images2neibs_backward(windows, src.shape, stride=14, algo="naive")
    picture = Picture(
        "What are an image's windows, and what is their adjoint?",
        "Forward copies out every window. Backward adds them back in place, so it is brighter "
        "where they overlap: it is not the inverse.",
        count=3,
    )
    show(picture.row[0], f"src, {by(src.shape[2:])}", image)
    title = f"forward: {by(windows.shape[2:4])} windows of {by(windows.shape[4:])}"
    show(picture.row[1], title, colour_mosaic(windows))
    show(picture.row[2], "backward, of those windows", pixels(sums))
    return picture


@despite_faults
def flip() -> Picture:
    src = photograph()[None]
    picture = Picture(
        "What does each direction of Flip do?",
        "Rows or columns change places, and each pixel's channels keep their order.",
        count=4,
    )
    titles = ("src", "horizontal", "vertical", "both")
    directions = itertools.product((False, True), repeat=2)
    for axes, title, (vertical, horizontal) in zip(picture.row, titles, directions, strict=True):
        flipped = megnb.flip(src, vertical=vertical, horizontal=horizontal, algo="naive")
        show(axes, title, flipped[0])
    return picture


@despite_faults
def lsq() -> Picture:
    image = photograph()
    picture = Picture(
        "What is left of an image with fewer bits?",
        "Each value moves to the nearest of a few levels, one step apart, and stays a float.",
        count=4,
    )
    show(picture.row[0], "src", image)
    for axes, bits in zip(picture.row[1:], (3, 2, 1), strict=True):
        qmax = 2**bits - 1
        dst = megnb.lsq_forward(image, 1 / qmax, qmin=0, qmax=qmax, algo="naive")
        show(axes, f"{bits}-bit: {len(np.unique(dst))} levels, step {1 / qmax:.2f}", dst)
    return picture


def edge_filters(angles: np.ndarray) -> np.ndarray:
    """Local's filter for one channel: the slope, at each position, along that position's angle."""
    rows, cols = np.indices((_WINDOW, _WINDOW)) - _WINDOW // 2
    angles = angles[..., None, None]
    weights = (cols * np.cos(angles) + rows * np.sin(angles)) * np.exp(-(rows**2 + cols**2) / 2.5)
    return (weights / 3).astype(np.float32)[:, :, None, :, :, None]


def channel_links(groups: int, inputs: int, outputs: int) -> np.ndarray:
    """Which input channel (row) reaches which output channel, found by lighting one at a time."""
    src = np.eye(groups * inputs, dtype=np.float32)[..., None, None]
    filter = np.ones((groups, 1, 1, inputs, 1, 1, outputs), np.float32)
    return megnb.group_local_forward(src, filter, algo="naive")[..., 0, 0]


def mosaic(windows: np.ndarray, gap: float = np.nan) -> np.ndarray:
    """OH, OW, WH, WW as one image, with a pixel of `gap` between the windows."""
    spaced = np.pad(windows, ((0, 0), (0, 0), (0, 1), (0, 1)), constant_values=gap)
    rows, _, height, _ = spaced.shape
    return spaced.transpose(0, 2, 1, 3).reshape(rows * height, -1)[:-1, :-1]


def colour_mosaic(windows: np.ndarray) -> np.ndarray:
    return np.dstack([mosaic(channel, gap=1) for channel in windows[0]])


def _bearings(size: int) -> np.ndarray:
    """The angle at which each pixel lies from the centre."""
    return np.arctan2(*np.indices((size, size)) - (size - 1) / 2)
