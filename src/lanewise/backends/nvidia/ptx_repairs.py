"""Rewrites correct PTX that ptxas is known to assemble wrongly, or to misread."""

from __future__ import annotations

import re

_STORE = re.compile(r"^\s*(st\.[\w.:]*\.[bsu](8|16|32)\s+\[[^\]]*\]), ([^;]*);", re.MULTILINE)
_REGISTER = re.compile(r"%(rs|rd|r)\d+")
_WIDTHS = {"rs": 16, "r": 32, "rd": 64}  # By the names that LLVM gives to registers.
_FILE = re.compile(r'^(\t\.file\t\d+ ")(.*)"$', re.MULTILINE)


def _truncated_first(store: re.Match[str]) -> str:
    bits, lines = int(store[2]), list[str]()
    held = max(bits, 16)

    def narrowed(register: re.Match[str]) -> str:
        width, name = _WIDTHS[register[1]], f"lw_low{len(lines)}"
        if width <= bits:
            return register[0]
        how = (
            f"cvt.u{held}.u{width} {name}, {register[0]}"
            if width > held
            else f"and.b16 {name}, {register[0]}, 255"
        )
        lines.append(f".reg .b{held} {name}; {how};")
        return name

    values = _REGISTER.sub(narrowed, store[3])
    return f"\t{{ {' '.join(lines)} {store[1]}, {values}; }}" if lines else store[0]


def repair(ptx: str) -> str:
    """Make stores take registers of their own width.

    A store may take the low bits of a wider register. But if a float instruction wrote that
    register, ptxas 13.0 stores the number converted to an integer instead.
    """
    return _STORE.sub(_truncated_first, ptx)


def _unescaped(file: re.Match[str]) -> str:
    name = file[2].encode().decode("unicode_escape")  # Each character is now one byte of UTF-8.
    return file[1] + re.sub(r'[^ -~]|"|\\$', lambda odd: f"%{ord(odd[0]):02X}", name) + '"'


def respell_files(ptx: str) -> str:
    """ptxas knows no escapes, and reads only ASCII. What it cannot take is written as in a URL."""
    return _FILE.sub(_unescaped, ptx)
