"""Run Triton's kernels on the cpu backend: Triton makes the PTX, and our driver launches it."""

import dataclasses
import linecache
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from triton.backends.compiler import GPUTarget
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime import Autotuner, OutOfResources, driver
from triton.runtime.cache import get_cache_manager
from triton.runtime.errors import PTXASError

from megnb.backends import sources
from megnb.backends.base import Argument, Backend, BackendError, Pointer, Program

UNUSABLE = (OutOfResources, CompileTimeAssertionFailure, PTXASError)

_MOST_THREADS, _REGISTERS, _WARP = 1024, 65536, 32
_KINDS = {"i": "int", "u": "uint", "fp": "float", "f": "float", "bf": "bfloat"}
_INLINE_ASM = re.compile(r"// begin inline asm.*?// end inline asm", re.DOTALL)


@contextmanager
def emulation(backend: Backend) -> Iterator[None]:
    def run(plain: Callable[..., Any], tuner: Autotuner, *args: Any, **kwargs: Any) -> Any:
        # What the emulator picks must never reach a GPU, through either of the tuner's caches.
        choices = vars(tuner).setdefault("emulated_choices", {}).setdefault(backend.card.arch, {})
        with _attributes(tuner, cache=choices, cache_results=False, do_bench=_run_once):
            return plain(tuner, *args, **kwargs)

    with _attributes(driver, _active=_Driver(backend)), _around_autotuners(run):
        yield


def steering(configs: Any) -> AbstractContextManager[None]:
    """Tell `configs` what each autotuner may choose from, and force its choice when asked to."""

    def run(plain: Callable[..., Any], tuner: Autotuner, *args: Any, **kwargs: Any) -> Any:
        with _attributes(tuner, nargs=dict(zip(tuner.arg_names, args, strict=False))):
            choices = tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs
        if configs.forced is None:
            configs.seen = max(configs.seen, list(choices), key=len)
            return plain(tuner, *args, **kwargs)
        with _attributes(tuner, configs=[choices[configs.forced % len(choices)]]):
            return plain(tuner, *args, **kwargs)

    return _around_autotuners(run)


class _Driver:
    """What Triton asks of a GPU's driver, and of its `utils`."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self._card, self.utils = backend, backend.card, self

    def launcher_cls(self, source: Any, metadata: Any) -> "_Launcher":
        """Triton asks again at each launch of a kernel that has no module."""
        if not hasattr(source, "emulated_launcher"):
            source.emulated_launcher = _Launcher(self._backend, source, metadata)
        return source.emulated_launcher

    def get_current_device(self) -> str:
        return f"emulated {self._card.name}"  # which keeps its kernels apart from a GPU's

    def get_current_stream(self, device: Any = None) -> int:
        return 0

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("cuda", self._card.arch, _WARP)

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cpu")

    def get_device_properties(self, device: Any) -> dict[str, int]:
        return {
            "max_shared_mem": self._card.shared_per_block,
            "max_num_regs": _REGISTERS,
            "multiprocessor_count": self._card.multiprocessors,
            "warpSize": _WARP,
        }

    def load_binary(self, name: str, *_: Any) -> tuple[Any, ...]:
        """The module, function, registers, spills and most threads. PTX has no register count.

        Triton would hand a module to the real driver to unload, whenever the kernel is collected.
        """
        return None, name, _REGISTERS // _MOST_THREADS, 0, _MOST_THREADS


class _Launcher:
    def __init__(self, backend: Backend, source: Any, metadata: Any) -> None:
        self._backend, self._signature, self._metadata = backend, source.signature, metadata
        files = get_cache_manager(metadata.hash).get_group(f"{source.name[:150]}.json")
        ptx = next(Path(x).read_text("utf-8") for name, x in files.items() if name.endswith(".ptx"))
        # Triton leaves out this fence after cp.async, which is nothing that its user could mend.
        ptx = ptx.replace("wgmma.fence.", "fence.proxy.async; wgmma.fence.")
        # Nor this: after a reduction all lanes store to one word, and with an FMA their sums may
        # differ by a rounding. Any of them will do, which is what a relaxed store says.
        ptx = ptx.replace("st.shared", "st.relaxed.cta.shared")
        ptx = re.sub(r"\bld\.global(?!\.nc)", "ld.weak.global", ptx)  # see lowering/replicas.py
        self._program = _program_of(ptx, metadata.name, source.fn.fn.__code__.co_filename)
        if metadata.num_ctas > 1 or metadata.global_scratch_size:
            raise BackendError(
                f"{metadata.name} uses clusters or tensor descriptors, which need a GPU"
            )

    def __call__(self, x: int, y: int, z: int, *rest: Any) -> None:
        given = rest[len(rest) - len(self._signature) :]  # after the stream, hooks and the like
        addresses: list[int] = []
        arguments: list[Argument] = []
        for (name, kind), value in zip(self._signature.items(), given, strict=True):
            arguments += _arguments(name, kind, value, addresses)
        arguments += [bytes(8)] * 2  # scratch memory for descriptors and for profiling
        if x * y * z:
            block, shared = (self._metadata.num_warps * _WARP, 1, 1), self._metadata.shared
            self._backend.bind(self._program, (x, y, z), block, shared, arguments)(addresses, 0)


def _program_of(ptx: str, name: str, path: str) -> Program:
    """Point the PTX's lines at `path`, the kernel's source today.

    Triton's cache keeps the path of whichever file or process compiled the same text first. A
    notebook's cell is in no file, so it is named for its kernel, as a `%%cuda` cell is.
    """
    file = path if os.path.isfile(path) else f"{name}.py"
    ptx = re.sub(r'(?m)^\s*\.file\s+1\s+".*"', lambda _: f'.file 1 "{file}"', ptx)
    # LLVM counts the lines of an inline asm onto the line of its call, and loads are such asm.
    ptx = _INLINE_ASM.sub(lambda asm: re.sub(r"\.loc\s.*", "", asm[0]), ptx)
    text = "".join(linecache.getlines(path))
    return dataclasses.replace(sources.of_ptx(ptx, name).program, headers=((file, text),))


def _arguments(name: str, kind: Any, value: Any, addresses: list[int]) -> Sequence[Argument]:
    if isinstance(kind, tuple):
        parts = enumerate(zip(kind, value, strict=True))
        return [x for i, part in parts for x in _arguments(f"{name}[{i}]", *part, addresses)]
    if kind == "constexpr":
        return []
    if kind.startswith("tensordesc"):
        raise BackendError(f"{name} is a tensor descriptor, which needs a GPU")
    if not kind.startswith("*"):
        prefix = kind.rstrip("0123456789")
        bits = max(int(kind.removeprefix(prefix)), 8)
        return [np.array(value).astype(f"{_KINDS[prefix]}{bits}").tobytes()]
    # A kernel may be handed a view, and reach the rest of its tensor from there.
    storage = getattr(value, "base", value).untyped_storage()  # triton.reinterpret has a base
    start = storage.data_ptr() - value.data_ptr()
    addresses.append(value.data_ptr())
    return [Pointer(len(addresses) - 1, name, start, start + storage.nbytes(), True)]


def _run_once(launch: Callable[[], None], quantiles: Sequence[float]) -> list[float]:
    """Emulated times say nothing, so the first configuration that runs is chosen."""
    launch()
    return [1.0] * len(quantiles)


@contextmanager
def _around_autotuners(run: Callable[..., Any]) -> Iterator[None]:
    plain = Autotuner.run
    Autotuner.run = lambda *args, **kwargs: run(plain, *args, **kwargs)
    try:
        yield
    finally:
        Autotuner.run = plain


@contextmanager
def _attributes(target: Any, **values: Any) -> Iterator[None]:
    own = vars(target)
    before = {name: own[name] for name in values if name in own}
    own.update(values)
    try:
        yield
    finally:
        for name in values:
            del own[name]
        own.update(before)
