"""The sections and variables of a 64-bit ELF file, which a cubin and a host library both are."""

import struct
from typing import NamedTuple

_SYMBOL_TABLE, _ZEROS = 2, 8
_OBJECTS = (1, 13)  # the second is CUDA's own
_WRITABLE, _LOADED = 1, 2


class Section(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    alignment: int

    @property
    def is_constant(self) -> bool:
        return self.flags & (_WRITABLE | _LOADED) == _LOADED


class Variable(NamedTuple):
    name: str
    address: int
    size: int
    section: Section


class Elf:
    def __init__(self, image: bytes) -> None:
        self._image = image
        table, size, count = struct.unpack_from("<40xQ10xHH", image)
        self.sections = [
            Section(*struct.unpack_from("<IIQQQQI4xQ", image, table + i * size))
            for i in range(count)
        ]
        symbols = next(section for section in self.sections if section.type == _SYMBOL_TABLE)
        names = self.sections[symbols.link].offset
        entries = struct.iter_unpack("<IBxHQQ", image[symbols.offset :][: symbols.size])
        self.variables = [
            Variable(self._text(names + name), address, size, self.sections[section])
            for name, info, section, address, size in entries
            if info & 0xF in _OBJECTS and 0 < section < count
        ]

    def variable(self, name: str) -> Variable:
        return next(variable for variable in self.variables if variable.name == name)

    def read(self, name: str) -> bytes:
        """Return a variable's initial value."""
        _, address, size, section = self.variable(name)
        start = section.offset + address - section.address
        return bytes(size) if section.type == _ZEROS else self._image[start : start + size]

    def _text(self, start: int) -> str:
        return self._image[start : self._image.index(0, start)].decode()
