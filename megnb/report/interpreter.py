"""Jupyter kernels that run in the calling interpreter, and import this very copy of megnb."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import psutil
import zmq
from jupyter_client.connect import KernelConnectionInfo
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from jupyter_client.provisioning import LocalProvisioner
from jupyter_core.utils import run_sync

from megnb.report.cell_errors import STARTUP
from megnb.report.environment import child_variables
from megnb.report.forking import ForkServer

KERNEL_NAME = "python3"


class OnlyThisInterpreter(KernelSpecManager):
    """Sees no installed kernelspec, and so falls back on ipykernel under `sys.executable`."""

    def _kernel_dirs_default(self) -> list[str]:
        return []


class Kernels:
    """Starts kernels from any thread, and leaves none of their processes behind."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: set[psutil.Process] = set()
        self._closed = False

    @contextlib.contextmanager
    def start(
        self, scratch: Path, cwd: Path, variables: Mapping[str, str], server: ForkServer | None
    ) -> Iterator["_Manager"]:
        """Without a `server`, the kernel is a new interpreter."""
        manager = _Manager(scratch)
        if server:
            manager.provisioner = _Forking(server, manager)
        with self._lock, manager.log_file.open("wb") as log:
            if self._closed:
                raise InterruptedError("the report was stopped")
            run_sync(manager.start_kernel)(
                extra_arguments=[
                    "--HistoryManager.enabled=False",
                    f"--IPKernelApp.code_to_run={STARTUP}",
                ],
                cwd=cwd,
                env=child_variables() | dict(variables),
                stdout=log,
                stderr=log,
            )
            process = psutil.Process(manager.provisioner.pid)  # type: ignore[union-attr]
            self._running.add(process)
        try:
            yield manager
        finally:
            processes = _process_tree(process)
            run_sync(manager.shutdown_kernel)(now=not manager.is_idle)
            _kill(processes)
            with self._lock:
                self._running.remove(process)

    def close(self) -> None:
        """Kill every kernel now, and refuse to start more."""
        with self._lock:
            self._closed = True
            for process in self._running:
                _kill(_process_tree(process))


class _Manager(AsyncKernelManager):
    def __init__(self, scratch: Path) -> None:
        super().__init__(
            kernel_name=KERNEL_NAME,
            kernel_spec_manager=OnlyThisInterpreter(),
            connection_file=str(scratch / "connection.json"),
        )
        self.log_file = scratch / "log"
        self.is_idle = False  # an idle kernel is given time to flush its files
        # Kernels that start together can draw the same TCP port, but never the same file.
        sockets = scratch / "socket"
        if zmq.has("ipc") and len(os.fsencode(f"{sockets}-9")) < zmq.IPC_PATH_MAX_LEN:
            self.transport, self.ip = "ipc", str(sockets)


class _Forking(LocalProvisioner):
    def __init__(self, server: ForkServer, manager: _Manager) -> None:
        super().__init__(kernel_spec=manager.kernel_spec, parent=manager)
        self._server, self._log_file = server, manager.log_file

    async def launch_kernel(self, cmd: list[str], **options: Any) -> KernelConnectionInfo:
        arguments = cmd[cmd.index("-f") :]
        pid = self._server.fork(arguments, options["cwd"], options["env"], self._log_file)
        self.process, self.pid, self.pgid = _Forked(pid), pid, pid
        return self.connection_info


class _Forked(psutil.Process):
    """What a provisioner needs of a `Popen`, for a process that is not our child."""

    stdin = stdout = stderr = None

    def poll(self) -> int | None:
        with contextlib.suppress(psutil.NoSuchProcess):
            if self.status() != psutil.STATUS_ZOMBIE:
                return None
        return 0

    def wait(self, timeout: float | None = None) -> int:
        """It is only called once `poll` has seen the end."""
        return 0

    def send_signal(self, sig: int) -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            super().send_signal(sig)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)


def _process_tree(kernel: psutil.Process) -> list[psutil.Process]:
    try:
        return [kernel, *kernel.children(recursive=True)]
    except psutil.NoSuchProcess:
        return [kernel]


def _kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()
    if os.name == "posix":  # a kernel leads a process group, in which its orphans stay
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(processes[0].pid, signal.SIGKILL)
