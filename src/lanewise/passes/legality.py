"""Refuses what a target lacks, all at once. LLVM would end the process instead."""

from __future__ import annotations

from lanewise.diagnostics import Location, UnsupportedFeature
from lanewise.passes.survey import Needs
from lanewise.targets import Target, nvidia

BASELINE = "baseline"  # What every NVIDIA target has, and no other.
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
}


def _problem(
    feature: str, what: str, location: Location | None, target: Target
) -> UnsupportedFeature:
    if feature == BASELINE:
        message = f"{what} needs an NVIDIA GPU, and the target is {target}."
    else:
        message = f"{what} needs {feature}, which {target} ({target.generation}) does not have."
    ways = [way for start, way in _PORTABLE_WAYS.items() if feature.startswith(start)]
    choice = f"`if gpu.has({feature!r}):` lets other targets run other code."
    remedy = " ".join([f"It is available {nvidia.availability(feature)}.", *ways]) + f"\n{choice}"
    return UnsupportedFeature(message, remedy, location, feature=feature, target=target)


def check_features(needs: Needs, target: Target) -> None:
    missing = [feature for feature in needs if not target.has(feature)]
    # Any other feature says more than that the target is not NVIDIA's.
    problems = [
        _problem(f, *needs[f], target) for f in missing if f != BASELINE or len(missing) == 1
    ]
    if problems:
        problems[0].others = problems[1:]
        raise problems[0]
