"""Names, strings, comments and data in the C that is also C++. Users' text stays text."""

from __future__ import annotations

import math
import re
import struct
import textwrap
from collections.abc import Iterable, Mapping, Sequence

WIDTH = 100
_PLAIN = frozenset(range(0x20, 0x7F)) - frozenset(b'"\\?')  # Question marks make trigraphs.


def identifier(name: str) -> str:
    """Letters, digits and single underscores, none of which is at an end."""
    spelled = re.sub(r"[^\x00-\x7f]", lambda found: f"_u{ord(found[0]):04x}_", name)
    return re.sub(r"[^A-Za-z0-9]+", "_", spelled).strip("_") or "unnamed"


class Names:
    """Gives each name out once."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def take(self, wanted: str) -> str:
        name, count = wanted, 1
        while name in self._taken:
            name = f"{wanted}_{(count := count + 1)}"
        self._taken.add(name)
        return name


def string(text: str) -> str:
    data = text.encode(errors="backslashreplace")
    parts = (chr(n) if n in _PLAIN else "\\n" if n == ord("\n") else f"\\{n:03o}" for n in data)
    return f'"{"".join(parts)}"'


def comment(text: str) -> str:
    shown = (each if each.isprintable() or each == "\n" else " " for each in text)
    safe = re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0> ", "".join(shown))
    lines = [part for line in safe.split("\n") for part in textwrap.wrap(line, WIDTH - 6) or [""]]
    # The end of a line must not join the next, as a backslash would make it.
    lines = [f"{line}." if line.endswith("\\") else line for line in lines]
    return "/* " + "\n".join([lines[0], *(f" * {line}".rstrip() for line in lines[1:])]) + " */"


def integer(number: int) -> str:
    """An int64_t with the same low bits."""
    number = (int(number) + 2**63) % 2**64 - 2**63
    return "INT64_MIN" if number == -(2**63) else str(number)


def real(number: float) -> str:
    if math.isfinite(number):
        return repr(float(number))
    return "NAN" if math.isnan(number) else "INFINITY" if number > 0 else "-INFINITY"


def braces(*items: object) -> str:
    return f"{{{', '.join(map(str, items))}}}"


def constants(named: Mapping[str, int]) -> str:
    return "".join(f"#define LANEWISE_{name} ({number})\n" for name, number in named.items())


def declaration(start: str, parameters: Sequence[str]) -> str:
    """`start` is what comes before the parenthesis."""
    line = f"{start}({', '.join(parameters) or 'void'})"
    return line if len(line) < WIDTH - 2 else f"{start}(\n    " + ",\n    ".join(parameters) + ")"


class Data:
    """Constant arrays, each of which is defined once."""

    def __init__(self) -> None:
        self._names: dict[tuple[str, str], str] = {}

    def array(self, type_: str, items: Iterable[object], in_line: int = 1) -> str:
        """Its name, or NULL if it is empty."""
        listed = list(map(str, items))
        lines = (", ".join(listed[at : at + in_line]) for at in range(0, len(listed), in_line))
        if not (text := ",\n    ".join(lines)):
            return "NULL"
        return self._names.setdefault((type_, text), f"lanewise_data{len(self._names)}")

    def counted(self, type_: str, items: Iterable[object], in_line: int = 1) -> str:
        """The array and its length, as two fields of a struct."""
        listed = list(items)
        return f"{self.array(type_, listed, in_line)}, {len(listed)}"

    def words(self, words: Iterable[int]) -> str:
        return self.array("int64_t", map(integer, words), 16)

    def bytes(self, content: bytes) -> str:
        """They are followed by a zero. Compilers read words much faster than bytes."""
        padded = content + bytes(8 - len(content) % 8)
        words = struct.unpack(f"<{len(padded) // 8}Q", padded)
        return self.array("LANEWISE_ALIGNED uint64_t", map(hex, words), 5)

    def __str__(self) -> str:
        return "".join(
            f"static const {type_} {name}[] = {{\n    {text}}};\n"
            for (type_, text), name in self._names.items()
        )
