"""Fill torch.compile's disk cache from several processes, since one case takes it some 10 s.

The processes only save time: what they fail to compile is compiled, or shown as failed, when it is
timed.
"""

import hashlib
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import psutil

from megnb import backends
from megnb.backends.base import Backend
from megnb.operators import OPERATORS
from megnb.operators.call import Call
from megnb.timing import bulk, contenders, operands, roles

# What one process may hold. A formula's intermediates are several times its operands.
DEVICE_BYTES, HOST_BYTES, FOOTPRINTS = 2**30, 3 * 2**30, 3
FEWEST_CASES = 3  # a process takes as long to start as a case takes to compile


def warm(calls: Sequence[Call], backend: Backend) -> None:
    """Compile the peers of those `calls` whose operator another process can look up by name."""
    free = bulk.free_bytes(backend)
    known = [x for x in calls if OPERATORS.get(x.operator.name) is x.operator]
    cold = [x for x in known if _needs(x) <= free and not _stamp(x, backend).exists()]
    if len(cold) < FEWEST_CASES:
        return
    on_device = free * len(cold) // sum(map(_needs, cold))
    on_host = psutil.virtual_memory().available // HOST_BYTES
    if (count := min(len(cold), os.cpu_count() or 1, on_device, on_host)) > 1:
        _run_workers(cold, count, backend)


def work(folder: str, device: str) -> None:
    """Take jobs from `folder` until none is left."""
    from megnb.peers import graphs

    backend = backends.cuda.on_device(int(device))
    with backend.xp.cuda.Device(int(device)), backend.activate(), graphs.settings():
        for job in sorted(Path(folder).glob("*.job")):
            with suppress(Exception):  # also if another process has taken the job
                name, case = pickle.loads(job.rename(job.with_suffix(".taken")).read_bytes())
                _compile(Call(OPERATORS[name], case), backend)
            bulk.release(backend)


def _run_workers(calls: Sequence[Call], count: int, backend: Backend) -> None:
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(sys.path),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
    }
    code = f"import sys, {__name__} as warm; warm.work(*sys.argv[1:])"
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        for number, call in enumerate(calls):
            job = call.operator.name, replace(call.case, rngs={})
            Path(folder, f"{number:06}.job").write_bytes(pickle.dumps(job))
        command = [sys.executable, "-c", code, folder, str(backend.xp.cuda.Device().id)]
        workers = []
        for _ in range(count):
            worker = subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL)
            workers.append(stack.enter_context(worker))
            stack.callback(worker.kill)
        for worker in workers:
            worker.wait()


def _compile(call: Call, backend: Backend) -> None:
    arrays = operands.Operands(call, backend, seed=0)
    arrays.filler(operands.BEFORE)()
    contenders.peers(call.operator, roles.COMPILED)[-1].on_tensors(arrays)()
    backend.synchronize()
    stamp = _stamp(call, backend)
    stamp.parent.mkdir(exist_ok=True)
    stamp.touch()


def _stamp(call: Call, backend: Backend) -> Path:
    """A file that says that `call` was compiled. It lies in the cache, and so goes with it."""
    import torch
    from torch._inductor.runtime.runtime_utils import cache_dir

    layouts = [call.layout(position) for position, _ in operands.arrays_of(call)]
    key = (
        torch.__version__,
        backend.card.name,
        call.operator.name,
        call.inputs,
        call.params,
        layouts,
    )
    return Path(cache_dir(), "megnb", hashlib.sha256(repr(key).encode()).hexdigest())


def _needs(call: Call) -> int:
    return DEVICE_BYTES + FOOTPRINTS * operands.footprint(call)
