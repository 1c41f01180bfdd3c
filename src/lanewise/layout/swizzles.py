"""The XOR swizzles of shared memory, and the wgmma descriptors that name swizzled tiles."""

from __future__ import annotations

from typing import Any

WIDTHS = (32, 64, 128)  # The bytes in a row of a swizzled array.
ALIGNMENT = 1024  # The widest pattern repeats after so many bytes.
CHUNK = 16
_MODES = {128: 1, 64: 2, 32: 3}


def mask(width: int) -> int:
    """Bits 7 and up of an address, moved down by three, flip these bits of it."""
    return max(width - CHUNK, 0)


def swizzled(address: Any, width: int) -> Any:
    return address ^ (address >> 3 & mask(width))


def flips_of_row(row: Any, width: int) -> Any:
    """What the numbers of a row's chunks are XOR-ed with, counting rows from an aligned one."""
    return row // (max(WIDTHS) // width) % (width // CHUNK)


def descriptor_fields(width: int, panel_bytes: int) -> int:
    """A descriptor without its address, for rows of `width` bytes in panels `panel_bytes` apart."""
    return max(panel_bytes >> 4, 1) << 16 | 8 * width >> 4 << 32 | _MODES[width] << 62


def read_descriptor(descriptor: int) -> tuple[int, int, int, int]:
    """The start, the bytes between panels and between groups of 8 rows, and the width of a row."""
    start, panel, group = ((descriptor >> shift & 0x3FFF) << 4 for shift in (0, 16, 32))
    return start, panel, group, {mode: width for width, mode in _MODES.items()}[descriptor >> 62]
