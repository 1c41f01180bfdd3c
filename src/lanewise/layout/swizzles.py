"""The XOR swizzles of shared memory, and the wgmma descriptors that name swizzled tiles."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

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


class LaneSwizzle(NamedTuple):
    """One for a tile that lanes read and write for themselves, `grain` bytes each."""

    grain: int
    flips: tuple[tuple[int, int], ...]  # Bits of a row's number, and the address bit each flips.
    turned: int = 0  # If the tile is turned on its way in: how far apart the writers' rows are.

    @property
    def period(self) -> int:
        """The rows after which it repeats."""
        return 2 * max([4, *(bit for bit, _ in self.flips)])

    def flipped(self, row: Any) -> Any:
        """What the addresses in `row` are XOR-ed with."""
        result: Any = 0
        for bit, flip in self.flips:
            result = result ^ row // bit % 2 * flip
        return result


def for_lanes(width: int, grain: int, readers: Sequence[int], turned: int) -> LaneSwizzle:
    """The swizzle in which lanes that are served together meet in no bank.

    Each bit of a reading lane's number moves it down by one of `readers` rows of `width` bytes.
    A `turned` tile is written 32 bytes to a row, in four rows that are that far apart.
    """
    line, count = max(WIDTHS), (max(WIDTHS) // grain).bit_length() - 1
    # The address bit that each bit of the row decides. Short rows share a line of the banks.
    decides = {1 << k: width << k for k in range((line // width).bit_length() - 1)}
    others = sorted(set(readers[:count]) - decides.keys())
    flips = [(bit, grain << k) for k, bit in enumerate(others) if grain << k < width]
    decides.update(flips)
    writers = [turned, 2 * turned] if turned else []
    # In this order, it also suits chips that read two lines at once.
    highest = (line // 2, line // 4) if width == line // 2 else (line // 4, line // 2)
    free = [bit for bit in highest if bit not in map(decides.get, writers)]
    flips += zip((bit for bit in writers if decides.get(bit, 0) < line // 4), free, strict=False)
    return LaneSwizzle(grain, tuple(flips), turned)
