"""The pieces of WebAssembly's binary format that linking reads and writes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

HEADER = b"\0asm\1\0\0\0"
CUSTOM, TYPE, IMPORT, FUNCTION, TABLE, MEMORY, GLOBAL, EXPORT = range(8)
ELEMENT, CODE, DATA, DATA_COUNT = 9, 10, 11, 12
_ORDER = TYPE, IMPORT, FUNCTION, TABLE, MEMORY, GLOBAL, EXPORT, ELEMENT, DATA_COUNT, CODE, DATA
OF_FUNCTION, OF_TABLE, OF_MEMORY, OF_GLOBAL = range(4)  # The kinds of import and export.
I32, END = b"\x7f", b"\x0b"


def number(value: int, signed: bool = False) -> bytes:
    """LEB128, of a value that is not negative."""
    if value < (0x40 if signed else 0x80):
        return bytes([value])
    return bytes([value & 0x7F | 0x80]) + number(value >> 7, signed)


def constant(value: int) -> bytes:
    """The instruction `i32.const`."""
    return b"\x41" + number(value, signed=True)


def sized(content: bytes) -> bytes:
    return number(len(content)) + content


def name(text: str) -> bytes:
    return sized(text.encode())


def vector(items: Iterable[bytes]) -> bytes:
    listed = list(items)
    return number(len(listed)) + b"".join(listed)


class Reader:
    def __init__(self, data: bytes) -> None:
        self._data, self._position = data, 0

    def __bool__(self) -> bool:
        return self._position < len(self._data)

    def take(self, count: int) -> bytes:
        self._position += count
        return self._data[self._position - count : self._position]

    def rest(self) -> bytes:
        return self.take(len(self._data) - self._position)

    def number(self) -> int:
        (byte,) = self.take(1)
        return byte if byte < 0x80 else byte & 0x7F | self.number() << 7

    def sized(self) -> bytes:
        return self.take(self.number())

    def constant(self) -> int:
        """An expression that is one `i32.const`, of a value that is not negative."""
        _, value, _ = self.take(1), self.number(), self.take(1)
        return value

    def limits(self) -> int:
        """The least size of a memory or a table."""
        has_most, least = self.number() & 1, self.number()
        if has_most:
            self.number()
        return least


def sections_of(module: bytes) -> dict[int, bytes]:
    reader, sections = Reader(module[len(HEADER) :]), {}
    while reader:
        kind = reader.number()
        sections[kind] = reader.sized()
    return sections


def module_of(sections: Mapping[int, bytes]) -> bytes:
    """Custom sections are left out."""
    return HEADER + b"".join(number(k) + sized(sections[k]) for k in _ORDER if k in sections)
