"""Tells whether torch has yet to negate or conjugate what a tensor's memory holds.

DLPack does not say, and asking takes longer than all the rest of reading a tensor. So the native
launcher reads the tensor's dispatch keys, at a place that is found by searching a real tensor for
what torch itself reports.
"""

from __future__ import annotations

import ctypes
import sys
from typing import Any, NamedTuple

_BODY_WORDS = 24  # A c10::TensorImpl has at least so many.


class Flags(NamedTuple):
    body_word: int  # The word of the Python object that points to its TensorImpl.
    keys_word: int  # The word of that which holds the dispatch keys.
    lazy_bits: int


def is_lazy(tensor: Any) -> bool:
    return bool(tensor.is_conj() or tensor.is_neg())


def _find(value: int, address: int, count: int) -> int:
    (position,) = (
        position
        for position, word in enumerate((ctypes.c_uint64 * count).from_address(address))
        if word == value
    )
    return position


def flags_of(tensor: Any) -> Flags | None:
    """None if this version of torch does not show where they are."""
    try:
        core = sys.modules["torch"]._C
        lazy = core.DispatchKeySet(core.DispatchKey.Negative).add(core.DispatchKey.Conjugate)
        return Flags(
            _find(tensor._cdata, id(tensor), core.TensorBase.__basicsize__ // 8),
            _find(core._dispatch_keys(tensor).raw_repr(), tensor._cdata, _BODY_WORDS),
            ctypes.c_int64(lazy.raw_repr()).value,
        )
    except (AttributeError, TypeError, ValueError):
        return None
