import multiprocessing
import time
from dataclasses import replace

import pytest

from megnb.backends import cache, nvrtc
from megnb.backends.base import Program


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MEGNB_CACHE_DIR", str(tmp_path / "cache"))


@pytest.mark.parametrize("damage", [lambda x: b"", lambda x: x[:-1], lambda x: b"?" + x[1:]])
def test_a_damaged_entry_is_rebuilt(damage):
    path = cache.fetch("key", ".bin", lambda: b"first").path
    assert cache.fetch("key", ".bin", lambda: b"unused").payload == b"first"
    path.write_bytes(damage(path.read_bytes()))
    assert cache.fetch("key", ".bin", lambda: b"again").payload == b"again"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:os.fork:RuntimeWarning")
def test_concurrent_processes_build_an_entry_once(tmp_path):
    def build():
        with open(tmp_path / "builds", "a") as builds:
            builds.write("x")
        time.sleep(0.2)
        return b"payload"

    context = multiprocessing.get_context("fork")
    workers = [context.Process(target=cache.fetch, args=("key", ".bin", build)) for _ in range(3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0, 0, 0]
    assert (tmp_path / "builds").read_text() == "x"


def test_headers_defines_and_architecture_are_part_of_the_key():
    source = '#include "size.h"\n__global__ void k(int* p) { __shared__ int s[SIZE * TIMES];'
    source += " s[*p] = 1; __syncthreads(); *p = s[0]; }"
    program = Program(
        source, "k", headers=(("size.h", "#define SIZE 8"),), defines=(("TIMES", "1"),)
    )
    edited = replace(program, headers=(("size.h", "#define SIZE 16"),))
    redefined = replace(program, defines=(("TIMES", "3"),))
    built = [nvrtc.compile_program(x, "sm_80") for x in (program, edited, redefined)]
    assert [binary.static_shared_bytes for binary in built] == [32, 64, 96]
    assert nvrtc.compile_program(program, "sm_75").cubin != built[0].cubin
