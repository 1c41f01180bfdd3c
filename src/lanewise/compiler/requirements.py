"""What a kernel needs of its target and of its launches, its linked code included."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.backends import backend_for
from lanewise.backends.protocols import Linkage
from lanewise.compiler.cache import cached
from lanewise.diagnostics import LanewiseError, LaunchError, UnsupportedFeature
from lanewise.passes import legality
from lanewise.passes import polynomials as poly
from lanewise.passes.facts import Facts
from lanewise.passes.survey import Needs, Survey
from lanewise.targets import Target, launch_record


def _check(survey: Survey, needs: Needs, target: Target) -> tuple[frozenset[str], Linkage | None]:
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
    return frozenset(needs) - {legality.BASELINE}, linkage


def settle(
    survey: Survey, required: Needs, targets: Sequence[Target]
) -> tuple[Target, frozenset[str], Linkage | None]:
    """The first of `targets` that suffices, the features that are needed, and the linked code."""
    needs = survey.needs(required)
    for target in targets[:-1]:
        try:
            return target, *_check(survey, needs, target)
        except UnsupportedFeature:
            pass
    return targets[-1], *_check(survey, needs, targets[-1])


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
        for axis, size in enumerate(block or ()):
            excess = poly.shifted(poly.unknown(launch_record.BLOCK + axis), -size)
            if not all(
                facts.assume(each, specialise=False) for each in (excess, poly.negated(excess))
            ):
                raise LaunchError(
                    f"{extern.name} works only in blocks of exactly {block} threads.",
                    f"Launch the kernel as kernel[grid, {block}](...).",
                    call.location,
                )
    survey.cooperation = survey.cooperation or next(iter(cooperating), None)
    return shared_bytes if shared_bytes or linkage.uses_dynamic_shared else None
