"""The one choice: the first strategy that takes a dispatch."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from lanewise.diagnostics import CompileError
from lanewise.fusion.planning.expressions import Dispatch, Op
from lanewise.fusion.strategies import distribute, tile_and_fuse, vector_distribute
from lanewise.fusion.strategies.schedule import Schedule, trimmed
from lanewise.targets import Target

STRATEGIES: dict[str, Callable[[Dispatch, Target], Schedule | str]] = {
    "TileAndFuse": tile_and_fuse.schedule,
    "VectorDistribute": vector_distribute.schedule,
    "Distribute": distribute.schedule,
}
LAST_RESORT = "Distribute"


class Choice(NamedTuple):
    strategy: str
    schedule: Schedule
    declined: dict[str, str]  # Why each earlier one did.


def choose(dispatch: Dispatch, target: Target, forced: str | None = None) -> Choice:
    declined: dict[str, str] = {}
    for name in [forced] if forced else STRATEGIES:
        if isinstance(found := STRATEGIES[name](dispatch, target), Schedule):
            if not (target.register_bytes or dispatch.of(Op.DOT) or dispatch.of(Op.ATTEND)):
                found = trimmed(found, dispatch)
            return Choice(name, found.for_lanes(target.warp_size), declined)
        declined[name] = found
    raise CompileError(
        f"The strategy {forced} cannot take this part of the function: {found}.",
        f'Leave strategy= out, or force "{LAST_RESORT}", which takes anything.',
        dispatch.stores[0].value.node.location,
    )


def keeps_on_chip(dispatch: Dispatch, target: Target, forced: str | None) -> bool:
    """Whether inner sums can stay in a dispatch. The last resort would repeat them for each use."""
    return forced != LAST_RESORT and choose(dispatch, target).strategy != LAST_RESORT
