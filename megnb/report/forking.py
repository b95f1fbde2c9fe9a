"""A process that imports once what our notebooks need, and forks a Jupyter kernel for each.

Without a GPU, those imports would be a quarter of a report's time.
"""

import contextlib
import gc
import importlib
import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from megnb.report.environment import child_variables

_IMPORTED = (
    *("ipykernel.kernelapp", "ipykernel.debugger", "megnb.backends.cpu.backend", "megnb.kernels"),
    *("megnb.checking.checker", "megnb.timing.benchmarker", "megnb.plots", "megnb.lessons"),
)
# Kernels that run side by side need no more threads, and threads would not survive a fork.
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


class ForkServer:
    """It starts to import at once. Its kernels end when it does, as it does when we do."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            env=child_variables() | ONE_THREAD,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def fork(self, arguments: Sequence[str], cwd: Path, env: Mapping[str, str], log: Path) -> int:
        """Return the new kernel's process id."""
        server, request = self._process, json.dumps([arguments, str(cwd), dict(env), str(log)])
        assert server.stdin and server.stdout and server.stderr
        with contextlib.suppress(BrokenPipeError):
            print(request, file=server.stdin, flush=True)
        if not (answer := server.stdout.readline()):
            raise ChildProcessError(f"no Jupyter kernel could start: {server.stderr.read()}")
        return int(answer)

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()


def _serve() -> None:
    for name in _IMPORTED:
        importlib.import_module(name)
    gc.freeze()  # so that no kernel's collections go through all of that
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # which leaves no zombies
    for line in sys.stdin:
        if not os.fork():
            _be_kernel(*json.loads(line))
            return


def _be_kernel(arguments: list[str], cwd: str, env: dict[str, str], log: str) -> None:
    from ipykernel.kernelapp import IPKernelApp

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setsid()
    print(os.getpid(), flush=True)
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
    for stream in (sys.stdout, sys.stderr):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream.fileno())
    os.chdir(cwd)
    os.environ.update(env)
    IPKernelApp.launch_instance([*arguments, f"--IPKernelApp.parent_handle={os.getppid()}"])


if __name__ == "__main__":
    _serve()
