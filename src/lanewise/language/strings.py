"""The elements of NumPy's fixed-width string arrays. They can be copied, compared and measured."""

from __future__ import annotations

import dataclasses
from typing import Any

from lanewise.diagnostics import CompileError
from lanewise.frontend.context import macro
from lanewise.frontend.values import Array, describe
from lanewise.language import indexing, records


@dataclasses.dataclass(frozen=True, eq=False)
class FixedString:
    """Its characters are padded with zeros. The methods are in the kernel language."""

    kind: str
    characters: tuple[Any, ...]

    def __len__(self) -> int:
        length = 0
        for position, character in enumerate(self.characters):
            length = position + 1 if character else length
        return length

    def __eq__(self, other: Any) -> Any:
        return _aligned(self, other)[0] == _aligned(self, other)[1]

    def __ne__(self, other: Any) -> Any:
        return not self == other

    def __lt__(self, other: Any) -> Any:
        return _aligned(self, other)[0] < _aligned(self, other)[1]

    def __le__(self, other: Any) -> Any:
        return not self > other

    def __gt__(self, other: Any) -> Any:
        return _aligned(self, other)[0] > _aligned(self, other)[1]

    def __ge__(self, other: Any) -> Any:
        return not self < other


def _characters(item: Any, kind: str) -> tuple[Any, ...]:
    if isinstance(item, FixedString) and item.kind == kind:
        return item.characters
    if isinstance(item, bytes if kind == "S" else str):
        return tuple(item if isinstance(item, bytes) else map(ord, item))
    wanted = "bytes" if kind == "S" else "a str"
    raise CompileError(f"This needs {wanted}, or an element that is, and got {describe(item)}.")


def _padded(characters: tuple[Any, ...], width: int) -> tuple[Any, ...]:
    return (*characters, *[0] * width)[:width]


@macro
def _aligned(string: FixedString, other: Any) -> tuple[Any, ...]:
    pair = string.characters, _characters(other, string.kind)
    return tuple(_padded(each, max(map(len, pair))) for each in pair)


def read(cell: Array) -> FixedString:
    view = records.field(cell, "")
    characters = (indexing.read(view, k, trusted=True) for k in range(view.shape[0]))
    return FixedString(cell.dtype.kind, tuple(characters))


def write(cell: Array, item: Any) -> None:
    """As in NumPy, what does not fit is cut off."""
    view, kind = records.field(cell, ""), cell.dtype.kind
    if isinstance(item, Array) and not item.shape:
        item = indexing.load(item)
    if kind == "S" and isinstance(item, str) and item.isascii():
        item = item.encode()
    for position, character in enumerate(_padded(_characters(item, kind), view.shape[0])):
        indexing.store(indexing.subscript(view, position, trusted=True), character)
