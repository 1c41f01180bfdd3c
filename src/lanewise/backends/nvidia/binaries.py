"""What is inside a cubin, an LTO-IR module, a fatbin, an object or an archive.

NVIDIA's linker accepts some inputs that it should not, and refuses others without saying why, so
the targets of an input are read here first. The layouts are those that CUDA 12 and 13 write.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from lanewise.diagnostics import CompileError
from lanewise.targets.nvidia import Architecture

# The input types of nvJitLink.h.
CUBIN, PTX, LTO_IR, FATBIN, OBJECT, ARCHIVE = range(1, 7)
_LTO_MAGIC, _FATBIN_MAGIC = b"\xed\x43\x4e\x7f", b"\x50\xed\x55\xba\x01\x00\x10\x00"
_CONTAINERS = (b"\x7fELF", OBJECT), (b"!<arch>", ARCHIVE), (_FATBIN_MAGIC, FATBIN)
_CUDA_MACHINE = 190
_WIDEST_ALIGNMENT = 1 << 21
_ENTRY_KINDS = {1: PTX, 2: CUBIN, 8: LTO_IR}
_LTO_NUMBER_TAG, _LTO_SPECIFIC_TAG = 1, 0x20
_SPECIFIC_FLAG, _FAMILY_FLAG = 0x100000, 0x200000


class Image(NamedTuple):
    """Code for one target."""

    kind: int
    architecture: Architecture
    one_chip: bool = False

    def links_into(self, target: Architecture) -> bool:
        if self.one_chip and self.architecture.number != target.number:
            return False
        same_major = self.architecture.number // 10 == target.number // 10
        return self.architecture.fits_in(target) and (self.kind != CUBIN or same_major)


class Binary(NamedTuple):
    origin: str
    kind: int
    data: bytes
    groups: list[list[Image]]  # Each group has builds of the same code, of which one is linked.


def _check_sections(data: bytes) -> None:
    """The linker pads to any alignment that it is told, however long that takes."""
    (table_start,) = struct.unpack_from("<Q", data, 40)
    entry_size, count = struct.unpack_from("<HH", data, 58)
    if table_start + entry_size * count > len(data):
        raise struct.error
    for number in range(count):
        (alignment,) = struct.unpack_from("<Q", data, table_start + entry_size * number + 48)
        if alignment > _WIDEST_ALIGNMENT:
            raise struct.error


def _cubin(data: bytes) -> Image:
    (flags,) = struct.unpack_from("<I", data, 48)
    _check_sections(data)
    number = flags >> 8 & 0xFF if data[8] >= 8 else flags & 0xFF
    named = re.search(rb"-arch sm_%d([af])" % number, data)
    # From Blackwell on, the linker takes a cubin for an earlier chip only from within a fatbin.
    return Image(CUBIN, Architecture(number, named[1].decode() if named else ""), number >= 100)


def _lto_ir(data: bytes) -> Image:
    """A build for a family target is not marked. Its features show once it has become PTX."""
    (at,) = struct.unpack_from("<H", data, 12)
    tags = {}
    while (tag := struct.unpack_from("<HH", data, at))[0]:
        # A value of all ones means that the real one follows, in 32 bits.
        tags[tag[0]], at = tag[1], at + (8 if tag[1] == 0xFFFF else 4)
    if _LTO_NUMBER_TAG not in tags:
        raise struct.error
    suffix = "a" if tags.get(_LTO_SPECIFIC_TAG) == 1 else ""
    return Image(LTO_IR, Architecture(tags[_LTO_NUMBER_TAG] // 10, suffix))


def _fatbins(data: bytes) -> Iterator[list[Image]]:
    end = 0
    while (start := data.find(_FATBIN_MAGIC, end)) >= 0:
        end = start + 16 + struct.unpack_from("<Q", data, start + 8)[0]
        if end > len(data):
            raise struct.error
        yield list(_entries(data, start + 16, end))


def _entries(data: bytes, at: int, end: int) -> Iterator[Image]:
    while at < end:
        kind, _, header, size = struct.unpack_from("<HHIQ", data, at)
        number, flags = struct.unpack_from("<I8xQ", data, at + 28)
        if header < 48 or at + header + size > end:
            raise struct.error
        if data.startswith(b"\x7fELF", at + header):  # Unless it is compressed.
            _check_sections(data[at + header : at + header + size])
        if kind in _ENTRY_KINDS:
            suffix = "a" if flags & _SPECIFIC_FLAG else "f" if flags & _FAMILY_FLAG else ""
            yield Image(_ENTRY_KINDS[kind], Architecture(number, suffix))
        at += header + size


def inspect(data: bytes, origin: str) -> Binary:
    try:
        if data.startswith(_LTO_MAGIC):
            return Binary(origin, LTO_IR, data, [[_lto_ir(data)]])
        is_elf = data.startswith(b"\x7fELF")
        if is_elf and struct.unpack_from("<H", data, 18)[0] == _CUDA_MACHINE:
            return Binary(origin, CUBIN, data, [[_cubin(data)]])
        groups = list(filter(None, _fatbins(data)))
    except struct.error:
        raise CompileError(f"{origin} is damaged: its headers do not fit its contents.") from None
    kind = next((kind for magic, kind in _CONTAINERS if data.startswith(magic)), None)
    if kind is None or not groups:
        raise CompileError(
            f"{origin} is damaged, or holds no device code.",
            "Link a .cu or .ptx file, or LTO-IR, a cubin, a fatbin, a .o or a .a built with -rdc.",
        )
    return Binary(origin, kind, data, groups)
