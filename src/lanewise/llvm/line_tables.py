"""The metadata from which LLVM makes line tables.

Only the user's frames appear, each as a function inlined into the one before. So what comes from
Lanewise's own library belongs to the line that called it.
"""

from __future__ import annotations

import re

from lanewise.diagnostics import Location, SourceText
from lanewise.ir import Function

_FIRST_NUMBER = 1000  # Lower numbers are for the metadata of back ends.
_LAST_COLUMN = 0xFFFF
_NO_SOURCE = SourceText("<lanewise>", "", (), internal=True)


def quoted(text: str) -> str:
    """`text` as one of LLVM's strings."""
    data = text.encode(errors="replace")
    plain = re.sub(rb'[^ -~]|["\\]', lambda odd: b"\\%02X" % odd[0][0], data)
    return f'"{plain.decode()}"'


def _user_frames(location: Location | None) -> list[Location]:
    return [frame for frame in location.chain() if not frame.source.internal] if location else []


class LineTables:
    """Those of one module. `emission` is LLVM's name for how much goes into its output."""

    def __init__(self, emission: str) -> None:
        self._emission = emission
        self._nodes: dict[str, str] = {}  # The number of each, by its text.
        self._unit = f"!{_FIRST_NUMBER}"
        self._first_file = ""
        self._subprogram, self._source = "", _NO_SOURCE
        self._places: dict[Location, str | None] = {}

    def _node(self, text: str) -> str:
        return self._nodes.setdefault(text, f"!{_FIRST_NUMBER + 1 + len(self._nodes)}")

    def _file(self, source: SourceText) -> str:
        return self._node(f'!DIFile(filename: {quoted(source.file)}, directory: "")')

    def _function(self, name: str, source: SourceText, more: str = "") -> str:
        file, type_ = self._file(source), self._node("!DISubroutineType(types: !{})")
        return self._node(
            f"distinct !DISubprogram(name: {quoted(name)}, scope: {file}, file: {file}, {more}"
            f"type: {type_}, spFlags: DISPFlagDefinition | DISPFlagOptimized, unit: {self._unit})"
        )

    def enter(self, function: Function, symbol: str) -> tuple[str, str]:
        """Start on a function. This gives its own node, and the place of its first instructions."""
        chains = (_user_frames(op.location) for op in function.body.walk())
        first = next((chain[0] for chain in chains if chain), None)
        self._source, line = (first.source, first.line) if first else (_NO_SOURCE, 0)
        details = f"linkageName: {quoted(symbol)}, line: {line}, scopeLine: {line}, "
        name = self._source.function or function.name
        self._subprogram, self._places = self._function(name, self._source, details), {}
        self._first_file = self._first_file or self._file(self._source)
        return self._subprogram, self._node(f"!DILocation(line: {line}, scope: {self._subprogram})")

    def place(self, location: Location) -> str | None:
        """None if no line of the user's led there."""
        if location not in self._places:
            place = None
            for frame in _user_frames(location):
                place = self._frame(frame, place)
            self._places[location] = place
        return self._places[location]

    def _frame(self, frame: Location, caller: str | None) -> str:
        source, scope = frame.source, self._subprogram
        if caller:
            scope = f"{self._function(source.function, source)}, inlinedAt: {caller}"
        elif source.file != self._source.file:
            fields = f"scope: {scope}, file: {self._file(source)}, discriminator: 0"
            scope = self._node(f"!DILexicalBlockFile({fields})")
        column = min(frame.span.col_offset + 1, _LAST_COLUMN)
        return self._node(f"!DILocation(line: {frame.line}, column: {column}, scope: {scope})")

    def text(self) -> str:
        version = self._node('!{i32 2, !"Debug Info Version", i32 3}')
        unit = (
            f"distinct !DICompileUnit(language: DW_LANG_Python, file: {self._first_file}, "
            f'producer: "Lanewise", isOptimized: true, emissionKind: {self._emission}, '
            "nameTableKind: None)"
        )
        lines = [f"!llvm.dbg.cu = !{{{self._unit}}}", f"!llvm.module.flags = !{{{version}}}"]
        lines += [
            f"{number} = {text}" for text, number in {unit: self._unit, **self._nodes}.items()
        ]
        return "\n".join([*lines, ""])
