"""Find a host C++ compiler, and build the runtime and kernels with it."""

import functools
import hashlib
import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from megnb.backends import cache, signature
from megnb.backends.base import BackendError, CompileError, Program
from megnb.backends.cpu import rewrite
from megnb.backends.elf import Elf

_HERE = Path(__file__).parent
_INSTALL_HINT = (
    "install g++ 11 or newer (on Debian or Ubuntu: apt install g++), or megnb's extra `compiler` "
    '(in a checkout: pip install ".[compiler]")'
)

_FLAGS = ("-std=c++17", "-O3", "-g0", "-fPIC", "-fvisibility=hidden", "-w", "-fno-exceptions")
_FLAGS_OF_KERNELS = (
    # What a GPU does where C++ leaves it open. Only fmaf() fuses, so results are the same anywhere.
    "-fwrapv -fsigned-char -fno-strict-aliasing -fno-finite-loops -ffp-contract=off "
    "-fno-math-errno -fno-delete-null-pointer-checks "
    # The calls that runtime/memory.h and runtime.cpp answer.
    "-fsanitize=thread,alignment,integer-divide-by-zero,return -fno-sanitize-recover=all "
    "-fstack-clash-protection "
    # Nothing of the host's libraries, and nothing of the other kernels in the file.
    "-nostdinc -fno-builtin -fno-rtti -fno-threadsafe-statics -fno-stack-protector -fno-plt "
    "-fno-asynchronous-unwind-tables -ffunction-sections -fdata-sections"
)
_FLAGS_OF_GCC = (
    "--param=tsan-instrument-func-entry-exit=0 -fno-gnu-unique -fmax-errors=5 "
    # These would add accesses that the kernel does not make, or hide some that it does.
    "-fno-tree-loop-im -fno-hoist-adjacent-loads -fno-tree-cselim "
    "-fno-tree-loop-distribute-patterns -fno-aggressive-loop-optimizations"
)
_FLAGS_OF_CLANG = (
    "-mllvm -tsan-instrument-func-entry-exit=0 -mllvm -tsan-instrument-read-before-write "
    "-fno-sanitize-trap=all -ferror-limit=5 -Wno-c++11-narrowing"
)
_SHARED_ALIGNMENT = 65536  # what __shared__ stands for
_X86_FEATURES = ("avx2", "bmi2", "f16c", "fma", "popcnt")


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    version: str
    flags: tuple[str, ...]  # with the features of this processor

    def run(self, folder: Path, *arguments: str) -> str | None:
        """Return the diagnostics if it fails."""
        done = subprocess.run(
            [*self.command, *arguments], cwd=folder, capture_output=True, errors="replace"
        )
        return done.stderr if done.returncode else None


@functools.cache
def find() -> Compiler:
    if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
        raise BackendError(
            f"the cpu backend needs Linux or WSL2 on x86-64 or arm64, but this is {sys.platform} "
            f"on {platform.machine()}. megnb.reference works everywhere."
        )
    too_old = ""
    for command in _candidates():
        macros = _predefined_macros(command)
        is_clang = "__clang_major__" in macros
        major = int(macros.get("__clang_major__") or macros.get("__GNUC__") or 0)
        if major >= (16 if is_clang else 11):
            version = "clang" * is_clang or "gcc"
            version += " " + macros["__VERSION__"].strip('"')
            return Compiler(command, version, (*_FLAGS, *_processor_flags()))
        too_old += f" ({shlex.join(command)} is too old, or does not run)"
    raise BackendError(
        f"the cpu backend needs a C++ compiler, but found none{too_old}: {_INSTALL_HINT}"
    )


def _candidates() -> list[tuple[str, ...]]:
    if chosen := os.environ.get("MEGNB_CXX"):
        return [tuple(shlex.split(chosen))]
    found: list[tuple[str, ...]] = [
        (path,) for path in map(shutil.which, ("g++", "clang++")) if path
    ]
    if (zig := importlib.util.find_spec("ziglang")) and zig.origin:
        found.append((str(Path(zig.origin).with_name("zig")), "cc"))  # `c++` would build libc++
    return found


def _predefined_macros(command: tuple[str, ...]) -> dict[str, str]:
    try:
        listing = subprocess.check_output(
            [*command, "-dM", "-E", "-nostdinc", "-xc++", os.devnull],
            stderr=subprocess.DEVNULL,
            text=True,
        )
    except (OSError, subprocess.CalledProcessError):
        return {}
    definitions = (line.removeprefix("#define ").partition(" ") for line in listing.splitlines())
    return {name: value for name, _, value in definitions}


def _processor_flags() -> list[str]:
    features = set(Path("/proc/cpuinfo").read_text().split())
    return [f"-m{name}" for name in _X86_FEATURES] if features.issuperset(_X86_FEATURES) else []


@functools.cache
def _digest_of_own_sources() -> str:
    files = sorted([*_HERE.glob("include/*"), *_HERE.glob("runtime/*"), Path(__file__)])
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


@functools.cache
def _runtime_key() -> tuple[object, ...]:
    return find(), platform.machine(), platform.libc_ver(), _digest_of_own_sources()


def build_runtime() -> cache.Entry:
    def build() -> bytes:
        compiler = find()
        with tempfile.TemporaryDirectory() as name:
            failure = compiler.run(
                Path(name),
                *compiler.flags,
                *("-shared", f"-I{_HERE / 'include'}", str(_HERE / "runtime" / "runtime.cpp")),
                # Kernels ask for it by this name, and get the copy that is already loaded.
                *("-Wl,-soname,libmegnb_runtime.so", "-lm", "-o", "runtime.so"),
            )
            if failure is not None:
                raise BackendError(
                    f"{compiler.version} could not build the cpu backend: {_INSTALL_HINT}\n"
                    + failure
                )
            return Path(name, "runtime.so").read_bytes()

    return cache.fetch(_runtime_key(), ".so", build)


def build_kernel(program: Program) -> cache.Entry:
    files = {name: rewrite.for_host(text) for name, text in program.headers}
    files["main.cpp"] = _translation_unit(program)
    key = _runtime_key(), files
    return cache.fetch(key, ".so", lambda: _build_kernel(program, files))


def _translation_unit(program: Program) -> str:
    defines = "".join(f"#define {name} {value}\n" for name, value in program.defines)
    return (
        f"#include <cuda_runtime.h>\n{rewrite.for_host(defines)}"
        f'#line 1 "{program.filename}"\n{rewrite.for_host(program.source)}'
        f'{signature.probe(program.entry)}extern "C" {{ MEGNB_ENTRY({program.entry}) }}\n'
    )


def _build_kernel(program: Program, files: dict[str, str]) -> bytes:
    compiler = find()
    own_flags = _FLAGS_OF_CLANG if compiler.version.startswith("clang") else _FLAGS_OF_GCC
    flags = [*compiler.flags, *_FLAGS_OF_KERNELS.split(), *own_flags.split()]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file, text in files.items():
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            (folder / file).write_text(text, encoding="utf-8")
        # Linking is a step of its own, or the compiler would add the sanitizers' libraries.
        failure = compiler.run(
            folder, *flags, "-I.", f"-I{_HERE / 'include'}", "-c", "main.cpp", "-o", "kernel.o"
        ) or compiler.run(
            folder,
            *("-shared", "-nostdlib", "-Wl,--gc-sections", "kernel.o"),
            *(str(build_runtime().path.resolve()), "-o", "kernel.so"),
        )
        if failure is not None:
            raise CompileError(f"the cpu backend could not compile {program.entry}:\n{failure}")
        # Only the object file still shows each variable's alignment. Loaders ignore this tail.
        variables = Elf((folder / "kernel.o").read_bytes()).variables
        shared = [x.name for x in variables if x.section.alignment >= _SHARED_ALIGNMENT]
        return (folder / "kernel.so").read_bytes() + b"\0" + " ".join(shared).encode()


def shared_symbols(kernel: cache.Entry) -> list[str]:
    return kernel.payload.rpartition(b"\0")[2].decode().split()
