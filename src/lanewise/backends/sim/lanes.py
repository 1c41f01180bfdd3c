"""Groups of threads that run together, and the registers that they read and write.

A thread's lane is its position in a batch. A value is a NumPy scalar if all the lanes of a group
agree on it, and otherwise an array with a row for each. Nothing changes such an array once made.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from lanewise.ir import Value

Data = Any  # A NumPy scalar or array.
WARP = 32  # For NVIDIA's own instructions. All else asks its batch.
WARPGROUP = 4 * WARP
_LONGEST_ANCESTRY = 12


class Lanes:
    """Lanes in rising order. `positions` says where they are among those of `parent`."""

    __slots__ = ("depth", "index", "parent", "positions", "size")

    def __init__(self, index: Data, parent: Lanes | None = None, positions: Data = None) -> None:
        self.index = index
        self.size: int = len(index)
        self.parent = parent
        self.positions = positions
        self.depth: int = parent.depth + 1 if parent else 0

    def split(self, condition: Data) -> tuple[Lanes | None, Lanes | None]:
        """Those for which `condition` holds, and the others."""
        count = np.count_nonzero(condition)
        if not count:
            return None, self
        if count == self.size or not np.ndim(condition):
            return self, None
        return self._part(condition), self._part(~condition)

    def _part(self, chosen: Data) -> Lanes:
        positions = np.flatnonzero(chosen)
        if self.depth < _LONGEST_ANCESTRY:
            return Lanes(self.index[positions], self, positions)
        return Lanes(self.index[positions], self.parent, self.positions[positions])

    def joined(self, other: Lanes | None) -> Lanes:
        """The union. It is the very group that both came from, if that is who they are."""
        if other is None:
            return self
        if self.parent is other.parent and self.parent is not None:
            chosen = np.zeros(self.parent.size, bool)
            chosen[self.positions] = chosen[other.positions] = True
            return self.parent.split(chosen)[0] or self
        index = np.sort(np.concatenate([self.index, other.index]), kind="stable")
        whole = self.parent
        while whole is not None:
            if whole.size >= len(index):
                positions = np.searchsorted(whole.index, index)
                if (whole.index.take(positions, mode="clip") == index).all():
                    return whole if whole.size == len(index) else Lanes(index, whole, positions)
            whole = whole.parent
        return Lanes(index)

    def spread(self, data: Data) -> Data:
        """`data` with a row for each lane."""
        return data if data.ndim else np.full(self.size, data)


def groups(keys: Data) -> Iterator[tuple[int, Data]]:
    """Each distinct key, with the rising positions that have it."""
    if len(keys) and (keys == keys[0]).all():
        yield int(keys[0]), np.arange(len(keys))
    elif len(keys):
        order = np.argsort(keys, kind="stable")
        for positions in np.split(order, run_starts(keys[order])[1:]):
            yield int(keys[positions[0]]), positions


def run_starts(keys: Data) -> Data:
    """Where each run of equal keys begins."""
    return np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]]))


class _Register:
    """`data` is what `lanes` hold. It reaches `backing` only when other lanes come."""

    __slots__ = ("backing", "data", "lanes", "unsaved")

    def __init__(self, lanes: Lanes, data: Data) -> None:
        self.lanes, self.data, self.unsaved = lanes, data, True
        self.backing: Data = None


class Registers:
    """The values of one call of a function, for the `alive` lanes that are in it."""

    def __init__(self, width: int, alive: int) -> None:
        self.alive = alive
        self._width = width
        self._held: dict[Value, _Register] = {}

    def _save(self, register: _Register) -> None:
        data = register.data
        if register.backing is None:
            register.backing = np.zeros((self._width, *data.shape[1:]), data.dtype)
        if register.unsaved:
            register.backing[register.lanes.index] = data
            register.unsaved = False

    def read(self, value: Value, lanes: Lanes) -> Data:
        register = self._held[value]
        data = register.data
        if register.lanes is lanes or (register.backing is None and not data.ndim):
            return data
        if register.lanes is lanes.parent:
            return data[lanes.positions] if data.ndim else data
        self._save(register)
        register.lanes, register.data = lanes, register.backing[lanes.index]
        return register.data

    def write(self, value: Value, lanes: Lanes, data: Data) -> None:
        register = self._held.get(value)
        if register is None or lanes.size == self.alive:
            self._held[value] = _Register(lanes, data)
            return
        if register.lanes is not lanes:
            self._save(register)
        register.lanes, register.data, register.unsaved = lanes, data, True
