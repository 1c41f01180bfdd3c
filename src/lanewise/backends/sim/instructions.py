"""The table of what each op does. The other modules fill it in.

An op is a list of stages. A gate says which lanes can go on, and an action is what they then do.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from lanewise.ir import OpKind

# It takes a `Here` and the operands, and gives nothing, the result, or a list of results.
Action = TypeVar("Action", bound=Callable[..., Any])


class Gate(NamedTuple):
    """Both functions take a `Here` and the operands."""

    opens: Callable[..., Any]  # For all the lanes, or for each.
    awaited: Callable[..., str]  # What a warp is waiting for, when it never opens.
    reconverges: bool = False  # Whether it only gathers lanes that lockstep keeps together.


STAGES: dict[OpKind, list[Gate | Callable[..., Any]]] = {}


def runs(*kinds: OpKind, after: Gate | None = None) -> Callable[[Action], Action]:
    """Add an action to the stages of `kinds`, behind the gate `after`."""

    def add(action: Action) -> Action:
        for kind in kinds:
            STAGES.setdefault(kind, []).extend([after, action] if after else [action])
        return action

    return add
