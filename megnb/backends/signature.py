"""A kernel's parameters, as either backend's compiler sees them."""

import struct
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np

from megnb.backends.elf import Elf

_VARIABLE = "megnb_parameters"


class Parameter(NamedTuple):
    """`Parameter_` of signature.cuh."""

    size: int
    is_pointer: int
    is_const: int
    kind: int
    item_size: int

    @property
    def dtype(self) -> np.dtype | None:
        """The numbers that it is made of or points to, unless it takes any bytes."""
        kind = chr(self.kind)
        if kind == "V" or (kind == "c" and self.is_pointer):
            return None
        return np.dtype({"E": ml_dtypes.bfloat16, "c": "i1"}.get(kind, f"{kind}{self.item_size}"))


def probe(entry: str) -> str:
    """Source that, put after a kernel's, leaves its parameters in the compiled file."""
    describer = Path(__file__).with_suffix(".cuh").read_text(encoding="utf-8")
    return (
        f'\n\n#line 1 "<signature>"\n{describer}#line 1 "<kernel name>"\n'
        f'extern "C" {{ __device__ auto {_VARIABLE} = '
        f"megnb_types::Of_<decltype(&{entry})>::value_; }}\n"
    )


def read(compiled: Elf) -> tuple[Parameter, ...]:
    return tuple(map(Parameter._make, struct.iter_unpack("5i", compiled.read(_VARIABLE))))[:-1]
