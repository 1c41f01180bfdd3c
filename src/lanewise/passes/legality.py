"""Refuses what a target lacks, all at once. LLVM would end the process instead."""

from __future__ import annotations

from lanewise.diagnostics import Location, UnsupportedFeature
from lanewise.passes.survey import Needs
from lanewise.targets import Target
from lanewise.targets.table import availability, family_of

# By the start of a feature's name.
_PORTABLE_WAYS = {
    "clusterid": "Without clusters, gpu.block_id gives the same number.",
    "barrier_cluster": "gpu.barrier works within a block everywhere.",
    "mbarrier": "gpu.barrier works everywhere.",
    "redux": "gpu.warp_sum, warp_min and warp_max pick the best that each chip has.",
    "elect": "`gpu.lane_id() == 0` picks a lane everywhere.",
    "cvt": "Casts such as lw.bfloat16(x) use software where a chip has no instruction.",
    "bf16": "Ordinary arithmetic on bfloat16 works everywhere.",
    "f32x2": "Ordinary arithmetic on float32 works everywhere.",
    "tanh": "math.tanh works everywhere.",
    "atom": "gpu.atomic_add and its kin use a loop where a chip has no instruction.",
    "cp_": "Plain assignments between arrays, and gpu.barrier, work everywhere.",
    "ld": "Plain indexing works everywhere.",
    "stmatrix": "Plain indexing works everywhere.",
    "buffer_": "Plain indexing works everywhere.",
    "convert_": "Casts such as lw.bfloat16(x) use software where a chip has no instruction.",
    "dpp": "gpu.shuffle and its kin work everywhere.",
    "mfma": "gpu.mma and tile.dot pick the matrix instructions that each chip has.",
    "wmma": "gpu.mma and tile.dot pick the matrix instructions that each chip has.",
}


def _problem(
    feature: str, what: str, location: Location | None, target: Target
) -> UnsupportedFeature:
    if family := family_of(feature):
        message = f"{what} needs {family}, and the target is {target}."
    else:
        message = f"{what} needs {feature}, which {target} ({target.generation}) does not have."
    ways = [way for start, way in _PORTABLE_WAYS.items() if feature.startswith(start)]
    choice = f"`if gpu.has({feature!r}):` lets other targets run other code."
    remedy = " ".join([f"It is available {availability(feature)}.", *ways]) + f"\n{choice}"
    return UnsupportedFeature(message, remedy, location, feature=feature, target=target)


def check_features(needs: Needs, target: Target) -> None:
    missing = [feature for feature in needs if not target.has(feature)]
    # Any other feature says more than that the target is another vendor's.
    telling = [feature for feature in missing if not family_of(feature)]
    problems = [_problem(feature, *needs[feature], target) for feature in telling or missing]
    if problems:
        problems[0].others = problems[1:]
        raise problems[0]
