"""Splits integers into their narrow fields, without the slow conversions from integer to float.

A field is put among the low bits of a float whose exponent makes those count in ones, and that
float is then subtracted again.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.diagnostics import CompileError
from lanewise.frontend import dtypes
from lanewise.frontend.context import current, macro
from lanewise.frontend.values import Tile, constant_int, describe
from lanewise.language.arrays import axis_of
from lanewise.language.narrow_floats import subtract_pairs
from lanewise.language.tiles.elementwise import arange, call_on_elements, require_tile, reshaped
from lanewise.language.tiles.shaping import expand_dims

_COUNTS_IN_ONES = {"float16": 0x6400, "bfloat16": 0x4300}  # The bits of 1024 and of 128.


def _sign(word: Any, bits: int) -> int:
    return 1 << (bits - 1) if word.dtype.kind == "i" else 0


def _field(word: Any, number: Any, bits: int, dtype: Any) -> Any:
    sign, start, ones = _sign(word, bits), number * bits, (1 << bits) - 1
    if np.dtype(dtype).kind in "iu":
        return dtype(np.int32((np.uint32(word) >> start) & ones ^ sign) - sign)
    place = start & 15  # One shift serves all the fields of half a word.
    zero = (150 - place) << 23 | sign << place
    field = (np.uint32(word) >> (start & 16)) & (ones << place)
    return dtype((field ^ zero).view(np.float32) - zero.view(np.float32))


def _pair(word: Any, number: Any, bits: int, name: str) -> Any:
    """Two neighbouring fields, as 16-bit floats in the halves of a uint32."""
    both = (np.uint32(word) >> 2 * bits * number) & ((1 << 2 * bits) - 1)
    zeros = np.uint32(0x10001 * (_COUNTS_IN_ONES[name] | _sign(word, bits)))
    apart = both * (1 + (1 << 16 - bits)) & 0x10001 * ((1 << bits) - 1)
    return subtract_pairs(apart ^ zeros, zeros, name)


def _half(pair: Any, number: Any, dtype: Any) -> Any:
    return np.uint16(pair >> 16 * number).view(dtype)


def _spread(tile: Tile, axis: int, count: int, part: Any, *constants: Any) -> Tile:
    """Each element becomes `count` of them along `axis`."""
    numbers = reshaped(arange(count, dtypes.UINT32), (count, *[1] * (len(tile.shape) - axis - 1)))
    parts = call_on_elements(part, expand_dims(tile, axis + 1), numbers, *constants)
    return reshaped(parts, tuple(n * count if k == axis else n for k, n in enumerate(tile.shape)))


@macro
def unpack(packed: Any, dtype: Any = None, *, bits: int = 4, axis: int = -1) -> Any:
    """Split each integer into fields of `bits`, the lowest first, which lengthen `axis`.

    The fields of a signed type are signed. They become `dtype`, by default an 8-bit integer.
    """
    packed, width = require_tile(packed, "What is unpacked"), constant_int(bits, "bits=")
    if packed.dtype.kind not in "iu" or packed.dtype.itemsize > 4 or width not in (1, 2, 4, 8):
        raise CompileError(
            f"Fields of {width} bits cannot be unpacked from {describe(packed)}.",
            "They have 1, 2, 4 or 8 bits, in integers of up to 32.",
        )
    along, count = axis_of(packed, axis), 8 * packed.dtype.itemsize // width
    kind = dtypes.parse(f"{packed.dtype.kind}1" if dtype is None else dtype)
    if kind.name in _COUNTS_IN_ONES and width <= 4 and current().target.register_bytes:
        pairs = _spread(packed, along, count // 2, _pair, width, kind.name)
        return _spread(pairs, along, 2, _half, kind.scalar_type)
    return _spread(packed, along, count, _field, width, kind.scalar_type)
