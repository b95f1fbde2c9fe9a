"""NVRTC, the quick compiler. It needs no GPU, but takes no host code and none of C's headers.

CuPy's own compiler is bypassed because it always flushes subnormals to zero, and because its cache
does not notice a changed header.
"""

import ctypes
import functools
import importlib.util
import os
import pickle
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from megnb.backends.base import BackendError, CompileError, Program, address_of
from megnb.forks import delaying_forks

# After a build with one of these, NVRTC 13.5 optimises all later kernels of its process less well.
_UNOPTIMISED = ("-G", "--device-debug", "-Ofc", "--Ofast-compile")


class Output(NamedTuple):
    symbol: str
    ptx: str
    cubin: bytes = b""
    log: str = ""


@functools.cache
def _library() -> ctypes.CDLL:
    with delaying_forks():
        from cuda import pathfinder

        try:
            return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path)
        except (OSError, RuntimeError) as error:
            reason = str(error).splitlines()[0]
            raise BackendError(
                f"NVRTC could not be loaded ({reason}): pip install nvidia-cuda-nvrtc"
            ) from error


@functools.cache
def version() -> tuple[int, int]:
    major, minor = ctypes.c_int(), ctypes.c_int()
    _library().nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return major.value, minor.value


@functools.cache
def known_archs() -> tuple[int, ...]:
    """The compute capabilities that it compiles for, such as 90."""
    count = ctypes.c_int()
    _library().nvrtcGetNumSupportedArchs(ctypes.byref(count))
    archs = (ctypes.c_int * count.value)()
    _library().nvrtcGetSupportedArchs(archs)
    return tuple(archs)


@functools.cache
def include_dirs() -> tuple[str, ...]:
    """Of CUDA's own headers. The wheels of CUDA 12 keep those that mma.h needs apart."""
    with delaying_forks():
        from cuda import pathfinder

        found = [pathfinder.find_nvidia_header_directory(name) for name in ("cudart", "cccl")]
    found += map(str, wheel_folders("cuda_nvcc/include"))
    return tuple(dict.fromkeys(filter(None, found)))


def wheel_folders(name: str) -> list[Path]:
    """Wherever NVIDIA's wheels have installed a folder such as "cuda_nvcc/bin"."""
    with delaying_forks():
        wheels = importlib.util.find_spec("nvidia")
    roots = wheels.submodule_search_locations or () if wheels else ()
    return [folder for root in roots for folder in Path(root).glob(name)]


def run(program: Program, arch: str, options: Sequence[str]) -> Output:
    """`arch` is like "sm_90", or like "compute_90" to stop at PTX."""
    if not any(option.startswith(_UNOPTIMISED) for option in options):
        return _run_here(program, arch, options)
    child = subprocess.run(
        [sys.executable, "-P", "-c", f"from {__name__} import _answer; _answer()"],
        input=pickle.dumps((program, arch, options)),
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
    )
    if child.returncode:
        raise CompileError(child.stderr.decode(errors="replace"))
    return pickle.loads(child.stdout)


def _answer() -> None:
    try:
        pickle.dump(_run_here(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
    except CompileError as error:
        sys.exit(str(error))


def _run_here(program: Program, arch: str, options: Sequence[str]) -> Output:
    options = [f"--gpu-architecture={arch}", "--device-as-default-execution-space", *options]
    if not program.is_users and version() >= (12, 4):
        options.append("--minimal")  # which leaves out textures and the like, and saves a tenth
    if version() >= (12, 9):
        options.append("--no-cache")  # beside a driver it has one, whose hits lack ptxas's report
    options += [f"--include-path={folder}" for folder in include_dirs()]
    nvrtc, handle, entry = _library(), ctypes.c_void_p(), address_of(program.entry).encode()
    names, texts = (_strings(header[part] for header in program.headers) for part in (0, 1))
    # It looks for headers beside the source first, and names files by that folder.
    home = program.include_dirs[0] if program.include_dirs else Path.cwd()
    path = f"{home}/{program.filename}" if program.include_dirs else program.filename
    source, filename = program.source.encode(), path.encode()
    nvrtc.nvrtcCreateProgram(ctypes.byref(handle), source, filename, len(names), texts, names)

    def fetch(what: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(handle, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(handle, buffer)
        return buffer.raw

    try:
        nvrtc.nvrtcAddNameExpression(handle, entry)
        failed = nvrtc.nvrtcCompileProgram(handle, len(options), _strings(options))
        log = fetch("ProgramLog").rstrip(b"\0").decode(errors="replace")
        if failed:
            log = log.replace(path, program.filename)
            raise CompileError(f"NVRTC could not compile {program.entry}:\n{log}")
        symbol = ctypes.c_char_p(b"")
        nvrtc.nvrtcGetLoweredName(handle, entry, ctypes.byref(symbol))
        ptx = fetch("PTX").rstrip(b"\0").decode(errors="replace")
        ptx = ptx.replace(f'"{home}/{program.filename}"', f'"{program.filename}"')
        for name, _ in program.headers:
            ptx = ptx.replace(f'"{Path.cwd()}/{name}"', f'"{name}"')
        return Output((symbol.value or b"").decode(), ptx, fetch("CUBIN"), log)
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(handle))


def _strings(texts: Iterable[str]) -> ctypes.Array:
    encoded = [text.encode() for text in texts]
    return (ctypes.c_char_p * len(encoded))(*encoded)
