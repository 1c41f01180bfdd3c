"""What a kernel needs of its target and of its launches, its linked code included."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lanewise.backends import backend_for
from lanewise.backends.protocols import Cached, Linkage
from lanewise.diagnostics import (
    CompileError,
    LanewiseError,
    LaunchError,
    Location,
    UnsupportedFeature,
)
from lanewise.dialects import nvgpu
from lanewise.frontend.options import Options
from lanewise.passes import legality
from lanewise.passes import polynomials as poly
from lanewise.passes.facts import Facts
from lanewise.passes.survey import Needs, Survey
from lanewise.targets import Target, launch_record
from lanewise.targets.table import family_of


def _check(
    survey: Survey, needs: Needs, target: Target, cached: Cached
) -> tuple[frozenset[str], Linkage | None]:
    linkage = None
    if survey.linked_calls:
        try:
            linkage = backend_for(target).link(survey.linked_calls, target, cached)
        except LanewiseError:
            # Code that is known to need more than the target has may well not even compile for it.
            legality.check_features(needs, target)
            raise
    needs = {**(linkage.needs if linkage else {}), **needs}
    legality.check_features(needs, target)
    return frozenset(each for each in needs if not family_of(each)), linkage


def settle(
    survey: Survey, required: Needs, targets: Sequence[Target], cached: Cached
) -> tuple[Target, frozenset[str], Linkage | None]:
    """The first of `targets` that suffices, the features that are needed, and the linked code."""
    needs = survey.needs(required)
    for target in targets[:-1]:
        try:
            return target, *_check(survey, needs, target, cached)
        except UnsupportedFeature:
            pass
    return targets[-1], *_check(survey, needs, targets[-1], cached)


def _require_block(block: Sequence[int], who: str, location: Location | None, facts: Facts) -> None:
    for axis, size in enumerate(block):
        excess = poly.shifted(poly.unknown(launch_record.BLOCK + axis), -size)
        bounds, need = (excess, poly.negated(excess)), f"blocks of exactly {block} threads"
        if not all(facts.assume(each, specialise=False, need=need) for each in bounds):
            raise LaunchError(
                f"{who} works only in {need}.",
                f"Launch the kernel as kernel[grid, {block}](...).",
                location,
            )


def _require_whole_clusters(cluster: Sequence[int], who: str, facts: Facts) -> None:
    for axis, size in enumerate(cluster):
        word, need = launch_record.GRID + axis, f"a grid of whole clusters of {cluster} blocks"
        if size > 1 and not facts.assume_multiple(word, size, specialise=False, need=need):
            raise LaunchError(
                f"{who} runs in clusters of {cluster} blocks, and the grid is not a multiple "
                f"of {size} along axis {axis}.",
                f"Round it up to {size} * lanewise.cdiv(blocks, {size}).",
            )


def features_of_options(options: Options, location: Location) -> Needs:
    if math.prod(options.cluster or ()) > 1:
        return {"clusterid": (f"cluster={options.cluster}", location)}
    return {}


def of_options(options: Options, name: str, survey: Survey, target: Target, facts: Facts) -> None:
    """Make facts of the block and the cluster that a kernel declares, and check `dependent`."""
    block = options.block or ()
    if math.prod(block) > target.block_threads or any(
        size > limit for size, limit in zip(block, target.block_limits, strict=False)
    ):
        raise CompileError(
            f"block={block} is too large. {target} allows {target.block_threads} threads in all, "
            f"and {target.block_limits} along the axes."
        )
    _require_block(block, f"`{name}`", None, facts)
    _require_whole_clusters(options.cluster or (), f"`{name}`", facts)
    if starts_early(options, target) and nvgpu.WAIT_FOR_PREVIOUS_GRID not in survey.kinds:
        raise CompileError(
            f"With dependent=True, `{name}` may start before the previous kernel has ended, and it "
            "never waits for that kernel.",
            "Call nvgpu.wait_for_previous() before it touches any array.",
        )


def starts_early(options: Options, target: Target) -> bool:
    return bool(options.dependent) and target.has(nvgpu.WAIT_FOR_PREVIOUS_GRID.feature)


def of_externs(survey: Survey, linkage: Linkage | None, target: Target, facts: Facts) -> int | None:
    """Make facts of the block shapes that externs declare. Gives the shared bytes that they use."""
    if linkage is None:
        return None
    shared_bytes = 0
    cooperating = list(linkage.cooperating)
    for call in survey.linked_calls:
        extern = call.attributes["extern"]
        block, wanted = extern.block(target), extern.shared_bytes(target)
        shared_bytes = max(shared_bytes, wanted)
        cooperating += [call] * bool(block or wanted)
        _require_block(block or (), extern.name, call.location, facts)
    survey.cooperation = survey.cooperation or next(iter(cooperating), None)
    return shared_bytes if shared_bytes or linkage.uses_dynamic_shared else None
