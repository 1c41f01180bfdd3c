"""Packs elements that were cut from other words with v_perm_b32, as turning a tile needs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise.dialects import amdgpu, core
from lanewise.frontend.context import current, macro
from lanewise.frontend.values import Number, strong
from lanewise.ir import Constant, Value
from lanewise.ir.types import U32
from lanewise.language import fragments

_Byte = tuple[Value, int]  # A word, and a position in it.


def _bytes_of(element: Any) -> list[_Byte]:
    """Nothing, unless it is a run of whole bytes of a uint32."""
    cast = element.value.op if isinstance(element, Number) else None
    if cast is None or cast.kind is not core.CAST or not element.value.type.integer:
        return []
    word, bits, size = cast.operands[0], 0, element.dtype.itemsize
    if word.op and word.op.kind is core.RAW_SHIFT_RIGHT:
        if isinstance(amount := word.op.operands[1], Constant):
            word, bits = word.op.operands[0], amount.number
    whole = word.type is U32 and bits % 8 == 0 and bits // 8 + size <= 4
    return [(word, bits // 8 + k) for k in range(size * whole)]


def _gathered(sources: Sequence[_Byte]) -> Value:
    words = list(dict.fromkeys(word for word, _ in sources))
    if len(words) <= 2:
        picks = tuple(4 * words.index(word) + position for word, position in sources)
        if picks == (0, 1, 2, 3):
            return words[0]
        return current().build(amdgpu.PERMUTE_BYTES, words[0], words[-1], picks=picks)
    # Each first step takes the neighbours of its bytes too. LLVM then shares it with their word.
    halves = []
    for pair in (sources[:2], sources[2:]):
        both = _gathered([(word, position & 2 | k) for k in (0, 1) for word, position in pair])
        halves += [(both, 2 * (position & 1) + k) for k, (_, position) in enumerate(pair)]
    return _gathered(halves)


@macro
def _permuted(run: tuple[Any, ...]) -> Any:
    sources = [source for element in run for source in _bytes_of(element)]
    return strong(_gathered(sources)) if len(sources) == 4 else None


def pack(run: tuple[Any, ...]) -> Any:
    word = _permuted(run)
    return fragments.pack(run) if word is None else word
