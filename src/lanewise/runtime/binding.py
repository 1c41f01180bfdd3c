"""Replays the reads of a compilation against the arguments of a launch, and fills the record."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.frontend.reads import (
    NUMBER_WORDS,
    Check,
    Read,
    Step,
    passed_as,
    same_value,
    take_step,
)
from lanewise.runtime.arrays import View, Views

_WORDS = struct.Struct(f"={NUMBER_WORDS}q")
_PYTHON_NUMBER = struct.Struct("=ddf4xf4x")


def number_bytes(item: Any) -> bytes:
    """The words of a number that is passed at run time."""
    if isinstance(item, np.generic) and item.dtype.kind not in "biu":
        parts = (item.real, item.imag) if item.dtype.kind == "c" else (item,)
        return b"".join(part.tobytes().ljust(8, b"\0") for part in parts).ljust(_WORDS.size, b"\0")
    if isinstance(item, float | complex):
        # `struct` refuses what is too large for a float32, where `ctypes` gives infinity.
        singles = ctypes.c_float(item.real).value, ctypes.c_float(item.imag).value
        return _PYTHON_NUMBER.pack(item.real, item.imag, *singles)
    return (int(item) % 2**64).to_bytes(_WORDS.size, "little")


class Binding:
    """The outcome of a replay. It `matches` if the compiled code is right for these arguments."""

    def __init__(
        self, reads: Sequence[Read], arguments: Sequence[Any], size: int, views: Views | None = None
    ) -> None:
        self._view_of = (views or Views()).of
        self.words = [0] * size
        self.objects: list[Any] = []  # The result of each read.
        self.views: dict[Read, View] = {}
        # The constants that have other values now, if nothing else differs.
        self.changed: list[Read] = []
        self.matches = all(self._replay(read, arguments) for read in reads)
        if not self.matches:
            self.changed.clear()
        self.matches &= not self.changed

    def _replay(self, read: Read, arguments: Sequence[Any]) -> bool:
        parent = self.objects[read.parent.index] if read.parent else arguments
        try:
            item = take_step(read.step, read.key, parent)
            view = self._view_of(item) if read.check == Check.ARRAY else None
        except Exception:  # Compiling again meets the same problem, and names its line.
            return False
        self.objects.append(item)
        if read.check == Check.TYPE:
            return type(item) is read.expected
        if read.check == Check.IDENTITY:
            return item is read.expected
        if read.check == Check.NUMBER:
            if passed_as(item) != read.expected:
                return False
            self.words[read.word : read.word + NUMBER_WORDS] = _WORDS.unpack(number_bytes(item))
        elif read.check == Check.ARRAY:
            if view is None or len(view.shape) != read.expected.ndim:
                return False
            self.views[read] = view
            return bool(view.fill(self.words, read.word) == read.expected)
        elif not same_value(item, read.expected):
            self.changed.append(read)
            if read.step == Step.APPLY and read.key is len:
                return False
            return type(item) is not bool and (
                isinstance(item, tuple) or passed_as(item) is not None
            )
        return True
