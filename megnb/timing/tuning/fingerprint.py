"""A digest of the source that a function runs, as far as it can be seen without calling it."""

import functools
import hashlib
import inspect
import os
import pickle
import site
import sysconfig
import uuid
from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import numpy as np

from megnb.backends.kernel import Kernel
from megnb.operators.operator import Operator

SOURCES = (".cu", ".cuh", ".h", ".hpp", ".inl", ".ptx")

_PLAIN = (bool, int, float, complex, bytes, type(None), np.generic, np.dtype)
_MEGNB = str(Path(__file__).parents[2]) + os.sep
_INSTALLED = (
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
    _MEGNB,
)


def fingerprint(*values: Any) -> str:
    walk = _Walk()
    for position, value in enumerate(values):
        walk.visit(str(position), value)
    return hashlib.sha256(repr(sorted(walk.facts)).encode()).hexdigest()


def fingerprint_of_setting(setting: Mapping[str, Any]) -> str:
    """A setting is no log, so all that its lists and objects hold counts too."""

    def state(value: Any) -> bytes:
        if isinstance(value, Kernel) or inspect.isfunction(value):
            return b""
        try:
            return pickle.dumps(value)
        except Exception:  # then nothing tells it from another, and it is never found again
            return uuid.uuid4().bytes

    return fingerprint(*((name, setting[name], state(setting[name])) for name in sorted(setting)))


class _Walk:
    """Follows a function's code, defaults, closure and globals, and the CUDA files that they name.

    Lists, dicts and objects also serve as logs and as caches that fill while a tuning runs. So of
    what they hold, only code counts.
    """

    def __init__(self) -> None:
        self.facts: set[str] = set()
        self._seen: dict[int, Any] = {}

    def visit(self, name: str, value: Any, *, is_state: bool = False) -> None:
        if isinstance(value, str | os.PathLike):
            self._text(name, str(value), is_state)
        elif isinstance(value, (*_PLAIN, np.ndarray)):
            if not is_state:
                self.facts.add(f"{name}={_digest(value)}")
        elif isinstance(value, tuple | frozenset):
            items = value if isinstance(value, tuple) else sorted(value, key=repr)
            for position, item in enumerate(items):
                self.visit(f"{name}[{position}]", item, is_state=is_state)
        else:
            if not is_state and isinstance(own := getattr(value, "__name__", None), str):
                self.facts.add(f"{name} is {own}")
            elif not is_state and _is_constant(value):
                self.facts.add(f"{name} is {value!r}")
            if id(value) not in self._seen:
                self._seen[id(value)] = value
                self._object(name, value, is_state)

    def _object(self, name: str, value: Any, is_state: bool) -> None:
        parts: Mapping[str, Any] = {}
        if isinstance(value, Kernel):
            self.facts.add(f"{name}={value._program!r}, {value._symbols!r}")
        elif isinstance(value, CodeType):
            parts = {"code": value.co_code, "names": value.co_names, "consts": value.co_consts}
        elif isinstance(value, functools.partial):
            parts = {"function": value.func, "args": value.args, **value.keywords}
        elif isinstance(value, Operator):
            parts = {"kernel": value.kernel, "reference": value.reference}
        elif inspect.ismethod(value):
            parts = {"function": value.__func__, "self": value.__self__}
        elif inspect.isfunction(value):
            parts = dict(_parts_of(value)) if _is_users(value.__code__.co_filename) else {}
        elif isinstance(value, ModuleType | type):
            module = inspect.getmodule(value)
            if _is_users(getattr(module, "__file__", None) or "") or _is_main(module):
                parts = {k: x for k, x in vars(value).items() if k == "__call__" or k[:2] != "__"}
        elif type(value).__module__.startswith("triton."):
            configs = tuple(map(str, getattr(value, "configs", ())))
            fields = {key: getattr(value, key, None) for key in ("fn", "values", "value")}
            parts = {"configs": configs, **fields}
        else:
            parts = {"type": type(value), "wrapped": getattr(value, "__wrapped__", None)}
            parts = {} if is_state and not callable(value) else parts
            for item in _contents(value):
                self.visit(name, item, is_state=True)
        for key, part in parts.items():
            self.visit(f"{name}.{key}", part)

    def _text(self, name: str, text: str, is_state: bool) -> None:
        if not is_state:
            self.facts.add(f"{name}={text}")
        if "\n" in text or ";" in text:
            self.facts.add(text)
        elif text.endswith(SOURCES) or (text.strip("./") and os.path.isdir(text)):
            self._folder(Path(text).parent if text.endswith(SOURCES) else Path(text))

    def _folder(self, folder: Path) -> None:
        """All of its sources, since any of them may be included."""
        for path in folder.glob("*") if os.path.isdir(folder) else ():
            if path.suffix in SOURCES and path.is_file():
                self.facts.add(f"{path.name}: {_digest(path.read_bytes())}")


def _parts_of(function: Any) -> Iterator[tuple[str, Any]]:
    code = function.__code__
    yield from {"code": code, "defaults": function.__defaults__}.items()
    yield from (function.__kwdefaults__ or {}).items()
    yield "folder", os.path.splitext(code.co_filename)[0] + ".cu" if _is_file(code) else None
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield name, cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    yield from ((x, function.__globals__[x]) for x in _names(code) if x in function.__globals__)


def _is_file(code: CodeType) -> bool:
    """Whether it names a source, which may then lie beside its own file."""
    names_source = any(isinstance(x, str) and x.endswith(SOURCES) for x in code.co_consts)
    return names_source and os.path.isfile(code.co_filename)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names(inner) if isinstance(inner, CodeType) else ()


def _contents(value: Any) -> list[Any]:
    if isinstance(value, dict | list | set):
        return list(value.values() if isinstance(value, dict) else value)
    if type(value).__module__.startswith("cupy."):
        return [getattr(value, "code", None)]  # of a RawKernel
    module = inspect.getmodule(type(value))
    is_own = _is_main(module) or _is_users(getattr(module, "__file__", None) or "")
    return list(getattr(value, "__dict__", {}).values()) if is_own else []


def _is_constant(value: Any) -> bool:
    """Whether its text says what it is, as that of `tl.float16` or of an enum's member does."""
    is_value = isinstance(value, Hashable) and not (callable(value) or hasattr(value, "shape"))
    return is_value and " at 0x" not in repr(value)


def _is_users(path: str) -> bool:
    return bool(path) and not path.startswith(_INSTALLED)


def _is_main(module: ModuleType | None) -> bool:
    return getattr(module, "__name__", "") == "__main__"


def _digest(value: Any) -> str:
    if isinstance(value, np.ndarray):
        value = repr((value.shape, value.dtype)).encode() + value.tobytes()
    return hashlib.sha256(value).hexdigest() if isinstance(value, bytes) else repr(value)
