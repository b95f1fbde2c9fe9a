"""The names that the Benchmarker gives its own contenders, and whose failure counts."""

from collections.abc import Iterable

from megnb.records import TimingRecord

OURS, NAIVE, EAGER, COMPILED = "megnb", "naive", "eager", "compiled"
PEERS = (EAGER, COMPILED)
PEER_CHOICES = ("none", *PEERS)  # of the `peers` option


def is_failure(record: TimingRecord) -> bool:
    """A peer that fails is shown as that, but it is not ours to fix."""
    return record.status in ("wrong", "failed") and record.impl not in PEERS


def all_skipped(records: Iterable[TimingRecord]) -> bool:
    """Whether there were workloads and none of them ran. Nobody asked for a sweep's."""
    return {record.status for record in records if not record.is_sweep} == {"skipped"}
