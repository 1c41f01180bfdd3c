"""`cuda.atomic`."""

from __future__ import annotations

from lanewise.language import atomics


class atomic:
    """Atomic operations on array elements. Each gives the value that the element had before."""

    add = atomics.atomic_add
