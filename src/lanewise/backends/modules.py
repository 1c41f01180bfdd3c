"""The code that a device has loaded, and which of it no kernel uses any more.

Nothing is unloaded by a finaliser. That could run while a stream is being captured or a lock is
held, and Python discards a Ctrl-C that lands in one. A device unloads when it finds that safe.
"""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Claim(NamedTuple):
    """A module stays loaded for as long as one of these lives."""

    module: Any
    pinned: ctypes.c_int64  # Once this is set it stays for good, as others' graphs may run it.
    # An array, which the cycle collector ignores. That would clear a weak reference to anything
    # else before it runs finalisers, and one of those may still launch the kernel.
    token: object


class _ClaimOn(weakref.ref[Any]):
    code: bytes


class Modules:
    """Equal code is loaded once. Except for `preload`, its callers must take turns."""

    def __init__(self, unload: Callable[[Any], object]) -> None:
        self._unload = unload
        self._loaded: dict[bytes, tuple[Any, ctypes.c_int64]] = {}
        self._claims: dict[bytes, _ClaimOn] = {}
        self.dropped: list[_ClaimOn] = []

    def preload(self, code: bytes, load: Callable[[bytes], Any]) -> None:
        if code not in self._loaded:
            entry = load(code), ctypes.c_int64()
            if self._loaded.setdefault(code, entry) is not entry:
                self._unload(entry[0])

    def claim(self, code: bytes, load: Callable[[bytes], Any]) -> Claim:
        self.preload(code, load)
        if code not in self._claims or (token := self._claims[code]()) is None:
            reference = _ClaimOn(token := np.empty(0), self.dropped.append)
            reference.code = code
            self._claims[code] = reference
        return Claim(*self._loaded[code], token)

    def unload_dropped(self, wait: Callable[[], object] = lambda: None) -> None:
        """`wait` returns when all that has been launched has run."""
        count = len(self.dropped)  # A kernel that is dropped during the wait may be launched in it.
        wait()
        for _ in range(count):
            reference = self.dropped.pop(0)
            if self._claims.get(code := reference.code) is reference:
                del self._claims[code]
                if not self._loaded[code][1]:
                    self._unload(self._loaded.pop(code)[0])
