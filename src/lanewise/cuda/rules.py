"""What operators and builtins mean in numba, where that differs from NumPy's meaning."""

from __future__ import annotations

import functools
from typing import Any

from lanewise.frontend.hooks import Call, Hooks

MEANINGS: dict[int, Any] = {}  # By the id of the function that is written.


@functools.cache
def hooks_for(debug: bool) -> Hooks:
    """They apply to users' code alone, so Lanewise's own functions mean what they always do."""
    hooks = Hooks()

    @hooks.on_call
    def numbas_meaning(call: Call) -> Any:
        return MEANINGS.get(id(call.callee))

    return hooks
