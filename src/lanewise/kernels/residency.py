"""How many blocks of a kernel run at once, which is the largest grid that a grid barrier allows."""

from __future__ import annotations

import math
from collections.abc import Callable

from lanewise.backends.protocols import Loaded
from lanewise.diagnostics import LaunchError
from lanewise.kernels.variants import Choice
from lanewise.targets.launch_record import BLOCK, DYNAMIC_SHARED, GRID


def _resident_blocks(choice: Choice, kernel: Loaded) -> int:
    words = choice.binding.words
    threads = math.prod(words[BLOCK : BLOCK + 3])
    return choice.device.resident_blocks(kernel, threads, words[DYNAMIC_SHARED])


def require_resident(choice: Choice, kernel: Loaded) -> None:
    words, most = choice.binding.words, _resident_blocks(choice, kernel)
    if (blocks := math.prod(words[GRID : GRID + 3])) > most:
        raise LaunchError(
            f"A grid barrier needs all {blocks} blocks to run at once, and {choice.device.name} "
            f"holds {most} of these blocks.",
            "Launch at most kernel.max_grid(block, *arguments) blocks, and let each thread loop.",
        )


def largest_grid(choose: Callable[[tuple[int, ...]], Choice], cluster: tuple[int, ...]) -> int:
    """`choose` finds the variant for a grid."""

    def resident(clusters: int) -> int:
        choice = choose((clusters * cluster[0], *cluster[1:]))
        return _resident_blocks(choice, choice.load()) // math.prod(cluster)

    # A larger grid may need a variant that checks more indices, and so takes more registers.
    clusters = resident(1)
    while clusters and (fewer := resident(clusters)) < clusters:
        clusters = fewer
    return clusters * math.prod(cluster)
