"""What a kernel keeps of its globals and closure cells, if its options freeze them."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from lanewise.frontend import hooks

# By the path of a read: what is kept, and the object that it was read from. A path holds that
# object's id, so the object must live as long.
Kept = dict[Hashable, tuple[Any, Any]]


def snapshot(item: Any) -> Any:
    """What `frozen=True` keeps: a copy of a NumPy array, and any other object itself."""
    if isinstance(item, np.void):
        return snapshot(np.array([item]))[0]
    if type(item) not in (np.ndarray, np.recarray):
        return item
    copy = item.copy("K")
    copy.flags.writeable = False
    return copy


def kept_form(keep: Callable[[Any], Any], item: Any) -> Any:
    """`keep` applied to `item`, or to each of its members."""
    if type(item) in (tuple, list) or (isinstance(item, tuple) and hasattr(item, "_fields")):
        members = [kept_form(keep, each) for each in item]
        return tuple.__new__(type(item) if isinstance(item, tuple) else tuple, members)
    return hooks.run(keep, item)
