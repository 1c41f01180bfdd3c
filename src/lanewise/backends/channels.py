"""Reads what threads wrote to the fault and output channels."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence

from lanewise.diagnostics import KernelError, sites
from lanewise.targets import launch_record

# The last record may start just inside the limit.
OUTPUT_ALLOCATION = 1 + launch_record.OUTPUT_WORDS + launch_record.FAULT_WORDS


def fault(channel: Sequence[int]) -> KernelError | None:
    if not channel[launch_record.CLAIMED]:
        return None
    site, _ = sites.KNOWN[channel[launch_record.FAULT_SITE]]
    return site.error(channel[launch_record.FAULT_VALUES :])


def words_to_read(requested: int) -> int:
    return min(requested, OUTPUT_ALLOCATION - 1)


def print_output(requested: int, records: Sequence[int]) -> None:
    """Print `records`, which are the first words of the `requested` ones."""
    position, lines = 0, []
    while position < min(requested, launch_record.OUTPUT_WORDS):
        site, count = sites.KNOWN[records[position]]
        lines.append(site.template.fill(records[position + 1 : position + 1 + count]))
        position += 1 + count
    sys.stdout.write("".join(lines))
    if position < requested:
        warnings.warn(
            f"Kernels printed over {launch_record.OUTPUT_WORDS:,} values and lines before the host "
            f"could read them. Only the first {len(lines):,} lines are shown.",
            RuntimeWarning,
            stacklevel=2,
        )
