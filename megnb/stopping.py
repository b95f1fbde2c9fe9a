"""The signals that stop a command: Ctrl-C, `kill`, and a terminal that closes."""

import contextlib
import signal
import sys
from collections.abc import Iterator
from typing import Any


def exiting() -> contextlib.AbstractContextManager[None]:
    """Turn them into `SystemExit` with the shell's status, so that clean-ups run."""
    return _handled(_exit)


def ignored() -> contextlib.AbstractContextManager[None]:
    return _handled(signal.SIG_IGN)


@contextlib.contextmanager
def _handled(handler: Any) -> Iterator[None]:
    stops = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as it is under nohup
        stops.append(signal.SIGHUP)
    before = {stop: signal.signal(stop, handler) for stop in stops}
    try:
        yield
    finally:
        for stop, earlier in before.items():
            signal.signal(stop, earlier)


def _exit(number: int, _frame: object) -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # both the terminal and the shell send one
    sys.exit(128 + number)
