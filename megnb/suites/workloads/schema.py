"""Validate a file's entries, converting each value from text to what its key calls for."""

import functools
import re
import reprlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from decimal import Decimal
from typing import Any

import numpy as np

from megnb.problems.local import MODES
from megnb.suites.workloads.entries import FAMILIES, REQUIRED, Workload, nearest

MAX_RANK = 8
MAX_SIZE = 2**31 - 1

_COMMON_KEYS = ("name", "family", "src", "dtypes", "origin")
_FLAGS = dict.fromkeys(("true", "yes", "on", "1"), True)
_FLAGS |= dict.fromkeys(("false", "no", "off", "0"), False)
_NUMBER = re.compile(r"[-+]?[0-9]{1,30}(\.[0-9]{0,30})?([eE][-+]?[0-9]{1,2})?")


def workloads_of(entries: Any) -> tuple[Workload, ...]:
    if not isinstance(entries, list) or not entries:
        raise ValueError(
            "it must hold a list of one or more workloads, such as "
            '[{"family": "flip", "src": [8, 64, 64, 3], "vertical": true}]'
        )
    workloads = []
    for number, entry in enumerate(entries, 1):
        try:
            workloads.append(_workload(entry, number))
        except ValueError as error:
            name = entry.get("name") if isinstance(entry, dict) else None
            label = f" ({reprlib.repr(name)})" if name else ""
            raise ValueError(f"entry {number}{label}: {error}") from None
    require_distinct("name", (workload.name for workload in workloads))
    return tuple(workloads)


def require_distinct(what: str, words: Iterable[str], place: str = "") -> None:
    for word, count in Counter(words).items():
        if count > 1:
            raise ValueError(f"{place}the {what} {reprlib.repr(word)} is given {count} times")


def _workload(entry: Any, number: int) -> Workload:
    if not isinstance(entry, dict):
        raise ValueError(f"it must have keys such as family and src, but is {reprlib.repr(entry)}")
    name = _word("family", entry["family"], FAMILIES) if "family" in entry else ""
    keys = [*_COMMON_KEYS, *(FAMILIES[name].defaults if name else _SETTINGS)]
    for key in entry:
        if key not in keys:
            scope = f" for {name}" if name else ""
            raise ValueError(f"unknown key {reprlib.repr(key)}{scope}{nearest(str(key), keys)}")
    if not name:
        raise ValueError(f"family is missing: it must be one of {', '.join(FAMILIES)}")
    family = FAMILIES[name]
    required = ["src", *(key for key, default in family.defaults.items() if default is REQUIRED)]
    if missing := [key for key in required if key not in entry]:
        raise ValueError(f"{name} needs {' and '.join(missing)}")

    settings = {
        key: _SETTINGS[key](key, entry[key]) if key in entry else default
        for key, default in family.defaults.items()
    }
    workload = Workload(
        _text("name", entry.get("name", f"{name}-{number}")),
        name,
        _shape(entry["src"]),
        settings,
        _dtypes(entry.get("dtypes", "float32"), [dtype.name for dtype in family.dtypes]),
    )
    workload.calls(np.dtype(workload.dtypes[0]))  # refuses impossible geometry
    return workload


def _wrong(key: str, wanted: str, value: Any) -> ValueError:
    return ValueError(f"{key} must be {wanted}, but is {reprlib.repr(value)}")


def _text(key: str, value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise _wrong(key, "a word", value)
    return value.strip()


def _word(key: str, value: Any, valid: Collection[str]) -> str:
    if (word := _text(key, value)) not in valid:
        raise ValueError(f"{key} is {reprlib.repr(word)}{nearest(word, valid)}")
    return word


def _integer(key: str, value: Any) -> int:
    if not isinstance(value, str) or not _NUMBER.fullmatch(value.strip()):
        raise _wrong(key, "an integer", value)
    if (number := Decimal(value)) != int(number):
        raise _wrong(key, "an integer", value)
    return int(number)


def _count(key: str, value: Any) -> int:
    if not 1 <= (count := _integer(key, value)) <= MAX_SIZE:
        raise _wrong(key, f"from 1 to {MAX_SIZE}", count)
    return count


def _pair(key: str, value: Any) -> int | tuple[int, int]:
    """Equal halves become one integer, so that a case is the same however it was spelt."""
    halves = value if isinstance(value, list) else [value, value]
    if len(halves) != 2:
        raise _wrong(key, "an integer or [height, width]", value)
    height, width = (_integer(f"{key}, or each of its [height, width],", half) for half in halves)
    return height if height == width else (height, width)


def _flag(key: str, value: Any) -> bool:
    if not isinstance(value, str | bool) or (word := str(value).strip().lower()) not in _FLAGS:
        raise _wrong(key, "true or false", value)
    return _FLAGS[word]


def _shape(value: Any) -> tuple[int, ...]:
    if not isinstance(value, list) or not 1 <= len(value) <= MAX_RANK:
        raise _wrong("src", f"a list of 1 to {MAX_RANK} sizes, like [8, 3, 32, 32]", value)
    return tuple(_count("each size in src", size) for size in value)


def _dtypes(value: Any, valid: Collection[str]) -> tuple[str, ...]:
    names = value if isinstance(value, list) else [value]
    if not 1 <= len(names) <= len(valid):
        raise _wrong("dtypes", f"a list of 1 to {len(valid)} types", value)
    return tuple(dict.fromkeys(_word("a type in dtypes", name, valid) for name in names))


_SETTINGS: dict[str, Callable[[str, Any], Any]] = {
    **dict.fromkeys(("window", "pad", "stride", "dilate"), _pair),
    **dict.fromkeys(("out_channels", "groups", "batch_step"), _count),
    **dict.fromkeys(("qmin", "qmax"), _integer),
    **dict.fromkeys(("vertical", "horizontal", "per_channel", "reduce"), _flag),
    "mode": functools.partial(_word, valid=MODES),
}
