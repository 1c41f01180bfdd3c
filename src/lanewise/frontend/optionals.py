"""Values that are None on some paths, which the option `optionals` allows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from lanewise.frontend.context import current


@dataclass(frozen=True)
class Optional:
    """`item` in the threads where `present` holds, and None in the others."""

    item: Any
    present: Any


def unwrapped(item: Any) -> Any:
    """`item`, for a use that does not take None. A thread in which it is None fails."""
    if type(item) is not Optional:
        return item
    tracer = current()
    present = tracer.language.truth(item.present)
    tracer.fail_unless(present, TypeError, lambda: ["a value is needed here, and this is None"])
    return item.item
