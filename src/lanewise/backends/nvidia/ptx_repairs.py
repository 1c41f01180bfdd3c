"""Rewrites correct PTX that ptxas is known to assemble wrongly, or to misread."""

from __future__ import annotations

import re

_STORE = re.compile(r"^\s*(st\.[\w.:]*\.[bsu](8|16|32)\s+\[[^\]]*\]), ([^;]*);", re.MULTILINE)
_ABSOLUTE = re.compile(r"^\tabs\.s(16|32|64)\s+(%\w+), (%\w+);", re.MULTILINE)
_NEGATION = re.compile(r"^\tneg\.s(16|32)\s+(%\w+), (%\w+);", re.MULTILINE)
_EXTREME = re.compile(r"\b(?:min|max)(?:\.relu)?\.s(?:16|32)\s+%\w+, ([^;]*);")
_COPY = re.compile(r"\b(?:mov|cvt\.[su]\d+)\.[bsu]\d+\s+(%\w+), (%\w+);")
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


def _without_abs(found: re.Match[str]) -> str:
    bits, result, value = found.groups()
    sign = f".reg .b{bits} lw_sign; shr.s{bits} lw_sign, {value}, {int(bits) - 1};"
    flipped = f"xor.b{bits} {result}, {value}, lw_sign;"
    return f"\t{{ {sign} {flipped} sub.s{bits} {result}, {result}, lw_sign; }}"


def _without_compared_negations(ptx: str) -> str:
    if not _NEGATION.search(ptx):
        return ptx
    sources: dict[str, list[str]] = {}
    for result, value in _COPY.findall(ptx):
        sources.setdefault(result, []).append(value)
    compared = [name for operands in _EXTREME.findall(ptx) for name in operands.split(", ")]
    for name in compared:  # The list grows as it is read.
        compared += sources.pop(name, ())
    affected = set(compared)

    def replaced(found: re.Match[str]) -> str:
        bits, result, value = found.groups()
        instead = f"\tadd.s{bits} {result}, {value}, -1; not.b{bits} {result}, {result};"
        return instead if result in affected else found[0]

    return _NEGATION.sub(replaced, ptx)


def repair(ptx: str) -> str:
    """Avoids three faults of ptxas 13.0, which a driver of that age has too.

    - A store may take the low bits of a wider register. But if a float instruction wrote that
      register, the number is stored converted to an integer instead.
    - `abs` is taken never to be negative, which that of the least integer is.
    - Where two signed minima or maxima become one instruction, a negated operand loses its sign.
    """
    ptx = _ABSOLUTE.sub(_without_abs, _STORE.sub(_truncated_first, ptx))
    return _without_compared_negations(ptx)


def _unescaped(file: re.Match[str]) -> str:
    name = file[2].encode().decode("unicode_escape")  # Each character is now one byte of UTF-8.
    return file[1] + re.sub(r'[^ -~]|"|\\$', lambda odd: f"%{ord(odd[0]):02X}", name) + '"'


def respell_files(ptx: str) -> str:
    """ptxas knows no escapes, and reads only ASCII. What it cannot take is written as in a URL."""
    return _FILE.sub(_unescaped, ptx)
