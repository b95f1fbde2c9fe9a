"""The outcomes of a tuning so far, and the file that keeps them through an interruption."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

import msgspec

from megnb.backends.base import Backend
from megnb.backends.cache import write_atomically
from megnb.operators.call import Call
from megnb.records import TimingRecord
from megnb.timing.tuning.fingerprint import fingerprint, fingerprint_of_setting
from megnb.timing.tuning.stage import Job
from megnb.version import VERSION

SAVING_SHARE = 0.05  # of the time, at most


@dataclass
class _Entry:
    row: TimingRecord
    final: bool  # whether it was in the race of the fastest


@dataclass
class _File:
    megnb_tune: dict[str, dict[str, _Entry]]  # by source, case and device, and then by setting


class Memory:
    """Cases and settings go by their numbers in `job`."""

    def __init__(self, path: str | os.PathLike[str] | None, job: Job, backend: Backend) -> None:
        self._path = None if path is None else Path(path).expanduser().resolve()
        self._next_save = 0.0
        if self._path is None:
            self._keys = list(map(str, range(len(job.calls))))
            self._names = list(map(str, range(len(job.settings))))
        else:
            device = VERSION, backend.name, backend.card.name
            source = fingerprint(job.impl, job.arrays, job.seed, device)
            self._keys = [fingerprint(source, *_facts(call)) for call in job.calls]
            self._names = [fingerprint_of_setting(x)[:16] for x in job.settings]
        stored = self._read()
        self._entries = {key: stored.get(key, {}) for key in self._keys}
        self.save()  # so that a path that cannot be written says so before the work

    def row(self, case: int, setting: int) -> TimingRecord | None:
        entry = self._entries[self._keys[case]].get(self._names[setting])
        return entry.row if entry else None

    def is_final(self, case: int, setting: int) -> bool:
        return self._entries[self._keys[case]][self._names[setting]].final

    def put(self, case: int, setting: int, row: TimingRecord, *, final: bool) -> None:
        self._entries[self._keys[case]][self._names[setting]] = _Entry(row, final)
        if (start := time.monotonic()) >= self._next_save:
            self.save()
            self._next_save = start + (time.monotonic() - start) / SAVING_SHARE

    def save(self) -> None:
        """Other tunings may share the file. A skip is not kept, as there may be room next time."""
        if self._path is None:
            return
        self._path.parent.mkdir(parents=True, exist_ok=True)
        stored = self._read()
        for key, entries in self._entries.items():
            kept = {name: x for name, x in entries.items() if x.row.status != "skipped"}
            stored[key] = stored.get(key, {}) | kept
        write_atomically(self._path, msgspec.json.encode(_File(stored), enc_hook=float))

    def _read(self) -> dict[str, dict[str, _Entry]]:
        if not (self._path and self._path.exists() and (content := self._path.read_bytes())):
            return {}
        try:
            return msgspec.json.decode(content, type=_File).megnb_tune
        except msgspec.DecodeError as error:
            raise ValueError(
                f"{self._path} is no cache of megnb.tune ({error}): delete it, or name another file"
            ) from None


def _facts(call: Call) -> tuple[object, ...]:
    """All that decides whether a result is right."""
    op, case = call.operator, call.case
    contract = op.reference, op.compare, op.in_place, op.deterministic, op.dtypes, op.arrays
    values = tuple(call.params.items()), tuple(case.rngs.items()), case.make, case.epsilon
    given = tuple(map(call.entry, range(len(call.inputs))))
    return op.name, str(call), case.name, repr(call.outputs), op.alignment, contract, values, given
