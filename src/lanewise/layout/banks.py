"""The banks of shared memory, and which lanes of a warp they serve together.

A pass serves as many lanes as could fill the banks. It is repeated until each bank has given all
the distinct words that those lanes want of it, and each repeat is a conflict.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

BANK_BYTES = 4
_WIDE_BYTES, _QUAD, _PERIOD = 16, 4, 32
_WORD_BITS = 24


class Banks(NamedTuple):
    for_reads: int = 32
    for_writes: int = 32
    # Where a 16-byte read does not serve neighbours together: the pass of each four of 32 lanes.
    wide_read_passes: tuple[int, ...] = ()

    def number(self, *, writes: bool) -> int:
        return self.for_writes if writes else self.for_reads

    def passes(self, threads: ArrayLike, size: int, *, writes: bool) -> NDArray[np.int64]:
        """A number for each of `threads`, which is the same for those that are served together."""
        numbers: NDArray[np.int64] = np.asarray(threads, np.int64)
        if size == _WIDE_BYTES and self.wide_read_passes and not writes:
            table = np.array(self.wide_read_passes, np.int64)
            return numbers // _PERIOD * len(table) + table[numbers % _PERIOD // _QUAD]
        return numbers // (self.number(writes=writes) * BANK_BYTES // max(size, BANK_BYTES))

    def conflicts(self, threads: ArrayLike, offsets: ArrayLike, size: int, *, writes: bool) -> int:
        """The repeats, if each of `threads` accesses `size` aligned bytes at its byte offset."""
        # The words of a wide access are in neighbouring banks, and conflict as the first ones do.
        words, banks = np.asarray(offsets, np.int64) // BANK_BYTES, self.number(writes=writes)
        wanted = np.unique(self.passes(threads, size, writes=writes) << _WORD_BITS | words)
        passes, words = np.divmod(wanted, 1 << _WORD_BITS)
        loads = np.bincount(passes * banks + words % banks, minlength=(passes[-1] + 1) * banks)
        return int(np.maximum(loads.reshape(-1, banks).max(axis=1) - 1, 0).sum())
