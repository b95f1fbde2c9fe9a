"""Compiled kernels on disk, shared between processes."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import filelock
import platformdirs

_DIGEST_BYTES = hashlib.sha256().digest_size


class Entry(NamedTuple):
    path: Path  # the payload and then its digest, which loaders of ELF files ignore
    payload: bytes


def folder() -> Path:
    return Path(os.environ.get("MEGNB_CACHE_DIR") or platformdirs.user_cache_path("megnb"))


def fetch(key: object, suffix: str, build: Callable[[], bytes]) -> Entry:
    """Return what `build` makes, calling it only if no sound entry is stored for `repr(key)`."""
    path = folder() / (hashlib.sha256(repr(key).encode()).hexdigest()[:32] + suffix)
    if (payload := _read(path)) is None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(path.with_suffix(".lock")):
            if (payload := _read(path)) is None:
                payload = build()
                draft = path.with_suffix(".draft")
                draft.write_bytes(payload + hashlib.sha256(payload).digest())
                draft.replace(path)
    return Entry(path, payload)


def _read(path: Path) -> bytes | None:
    try:
        stored = path.read_bytes()
    except FileNotFoundError:
        return None
    payload, digest = stored[:-_DIGEST_BYTES], stored[-_DIGEST_BYTES:]
    return payload if hashlib.sha256(payload).digest() == digest else None
