"""Plans the rings of a chip with no asynchronous copies, whose warps fill and read them in turn.

Each has one slot, which a barrier frees after its last use. So rings that are never in use together
share their memory.
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.ir import Op, Value
from lanewise.tiling import staging
from lanewise.tiling.flow import Flow
from lanewise.tiling.hazards import Hazards
from lanewise.tiling.lookahead import look_ahead
from lanewise.tiling.panels import PanelShape
from lanewise.tiling.schedule import Schedule
from lanewise.tiling.staging import Group, Ring

_AHEAD = "registers take the next trip's tile during this trip's work"


def _why_not_ahead(op: Op, group: Group, flow: Flow, hazards: Hazards, schedule: Schedule) -> str:
    if schedule.overrides.copy == "plain" or schedule.overrides.stages == 1:
        return "it was asked for"
    reason = staging.why_not_ahead(group, flow, hazards)
    return reason or "not every trip of a counted loop makes it" * (not look_ahead([op], flow))


def plan_rings(
    flow: Flow, hazards: Hazards, buffers: dict[Value, PanelShape], schedule: Schedule
) -> list[Ring]:
    """Other loads in the loop of a product are added to `buffers`, if they can run ahead."""
    groups: list[Group] = []
    for op, shape, group in staging.candidates(flow, buffers, schedule):
        reason = _why_not_ahead(op, group, flow, hazards, schedule)
        schedule.note("copy", "plain" if reason else "async", reason or _AHEAD, op)
        if (reason and op.result not in buffers) or group.may_skip_uses(flow):
            continue
        buffers[op.result] = shape
        group = group._replace(lookahead=None if reason else look_ahead([op], flow))
        joined = groups[-1].joined(group, flow) if groups else None
        alike = joined and (joined.lookahead is None) == (group.lookahead is None)
        if joined and alike and flow.order[op] < flow.order[joined.first_use]:
            groups[-1] = joined._replace(
                lookahead=group.lookahead and look_ahead(joined.loads, flow)
            )
        else:
            groups.append(group)
    shapes = ([buffers[op.result] for op in group.loads] for group in groups)
    return _placed(
        [Ring([g], own, False, False) for g, own in zip(groups, shapes, strict=True)], flow
    )


def _placed(rings: Sequence[Ring], flow: Flow) -> list[Ring]:
    """Each takes the first place that is free while it is in use."""
    placed: list[Ring] = []
    for ring in rings:
        start, offset = flow.order[ring.loads[0]], 0
        busy = (each for each in placed if each.groups[0].end(flow) >= start)
        for other in sorted(busy, key=lambda each: each.offset):
            if offset + ring.bytes > other.offset:
                offset = max(offset, other.offset + other.bytes)
        placed.append(ring._replace(offset=offset))
    return placed


def bytes_of(rings: Sequence[Ring]) -> int:
    return max((ring.offset + ring.bytes for ring in rings), default=0)
