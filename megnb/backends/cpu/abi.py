"""The interpreter's structs and constants, as runtime/launch.h declares them."""

import ctypes
import enum
from ctypes import c_bool, c_char, c_char_p, c_uint32, c_uint64, c_void_p

import numpy as np

SPACE_SHIFT = 56
LOCAL_BIAS = 1 << 19
PAGE_BYTES = 1024
LOAD_GROUPS = 63


class Space(enum.IntEnum):
    GLOBAL, SHARED, LOCAL, GENERIC = range(4)


class Strength(enum.IntEnum):
    PLAIN, VOLATILE, STRONG = range(3)


class Status(enum.IntEnum):
    DONE, PAUSED, FAULTED, TAINTED, OUT_OF_MEMORY = range(5)


NEGATED_GUARD, WIDE_ADDRESS, ACQUIRES, RELEASES, BLOCK_SCOPE, OBSERVES, HAS_LINE = (
    1 << bit for bit in range(7)
)
SPECULATIVE, WHOLE_WARP, WRITES_BACK, OF_GROUPS, REPLICATED = (1 << bit for bit in range(7, 12))

INSTRUCTION = np.dtype(
    [
        *((name, "u8") for name in ("lanewise", "run", "operation")),
        ("offset", "i8"),
        *((name, "u4") for name in ("d", "a", "b", "c", "e", "guard", "list")),
        ("flags", "u2"),
        *((name, "u1") for name in ("mode", "space", "strength", "bytes", "count")),
        ("counted_bytes", "u1"),
    ],
    align=True,
)
# Traffic is by space (global, shared), direction (load, store, atomic) and then requests, passes
# and ideal passes.
COUNTS = np.dtype(
    [("executions", "u8"), ("lanes", "u8"), ("divergences", "u8"), ("traffic", "u8", (2, 3, 3))]
)


class Region(ctypes.Structure):
    _fields_ = (
        *((name, c_uint64) for name in ("start", "bytes", "allocation")),
        ("name", c_char_p),
        *((name, c_bool) for name in ("is_writable", "is_result", "is_set")),
    )


class Launch(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("code", "lists", "constants", "locals", "parameters")),
        *((name, c_void_p) for name in ("regions", "shared_regions", "counts")),
        *((name, c_uint32) for name in ("code_size", "entry", "constant_slots", "slots")),
        *((name, c_uint32) for name in ("local_count", "stack_bytes", "region_count")),
        *((name, c_uint32) for name in ("shared_count", "resident_blocks")),
        *((name, c_uint32 * 3) for name in ("grid", "block")),
        ("sampled_blocks", c_uint32),
    )


class Report(ctypes.Structure):
    _fields_ = (
        *((name, c_uint64) for name in ("progress", "finished_blocks", "block")),
        *((name, c_uint32) for name in ("thread", "pc")),
        ("cause", c_char_p),
        ("printed", c_void_p),
        ("printed_bytes", c_uint32),
        ("detail", c_char * 1024),
    )
