"""Draw where the errors fall, as text, which a terminal, a notebook and results.json all keep."""

import itertools
import math

import numpy as np

WIDTH, HEIGHT = 48, 12  # characters; a longer axis is drawn several indices to a character
_LISTED = 6


def draw(wrong: np.ndarray, axes: str) -> str:
    """A strip for each axis, and a map of two axes if the strips do not tell the whole pattern."""
    names = [name.strip() for name in axes.split(",")]
    if not axes or len(names) != wrong.ndim:
        names = [f"axis {axis}" for axis in range(wrong.ndim)]
    hits = {axis: _project(wrong, axis) for axis in range(wrong.ndim) if wrong.shape[axis] > 1}
    if not hits or not wrong.any():
        return ""
    labels = {axis: f"{names[axis]} ({hit.size})" for axis, hit in hits.items()}
    label_width = max(map(len, labels.values()))
    strip_width = min(max(hit.size for hit in hits.values()), WIDTH)
    lines = ["Where they fall (█):"]
    for axis, hit in hits.items():
        lines.append(f"  {labels[axis]:{label_width}}  {_strip(hit):{strip_width}}  {_phrase(hit)}")
    if pair := _entangled(wrong, hits):
        lines.append(f"  {names[pair[0]]} down, {names[pair[1]]} across:")
        rows = _squeeze(_project(wrong, *pair), HEIGHT)
        lines += [f"  {'':{label_width}}  {_strip(row)}" for row in rows]
    return "\n".join(lines)


def _project(wrong: np.ndarray, *kept: int) -> np.ndarray:
    return np.asarray(wrong.any(tuple(axis for axis in range(wrong.ndim) if axis not in kept)))


def _entangled(wrong: np.ndarray, hits: dict[int, np.ndarray]) -> tuple[int, int] | None:
    """The two axes whose map is emptiest beside what their strips suggest, as a border's is."""
    fills = {
        (a, b): _project(wrong, a, b).sum() / (hits[a].sum() * hits[b].sum())
        for a, b in itertools.combinations(hits, 2)
    }
    if not fills or fills[pair := min(fills, key=fills.__getitem__)] == 1:
        return None
    # Scattered errors leave gaps too, but a pattern repeats along the other axes.
    explained = fills[pair] * math.prod(int(hit.sum()) for hit in hits.values())
    return pair if 2 * wrong.sum() > explained else None


def _squeeze(hit: np.ndarray, limit: int) -> np.ndarray:
    cells = min(len(hit), limit)
    return np.logical_or.reduceat(hit, np.arange(cells) * len(hit) // cells)


def _strip(hit: np.ndarray) -> str:
    return "".join(np.where(_squeeze(hit, WIDTH), "█", "·"))


def _phrase(hit: np.ndarray) -> str:
    where = np.flatnonzero(hit)
    first, last, steps = where[0], where[-1], np.unique(np.diff(where))
    if hit.all():
        return "all"
    if where.size == 1:
        return {0: "first only", hit.size - 1: "last only"}.get(first, f"only {first}")
    if steps.tolist() == [1]:
        return f"from {first} on" if last == hit.size - 1 else f"{first} to {last}"
    if where.size <= _LISTED:
        return ", ".join(map(str, where))
    if steps.size == 1:
        return f"{first} to {last} in steps of {steps[0]}"
    return f"{where.size:,} of them, from {first} to {last}"
