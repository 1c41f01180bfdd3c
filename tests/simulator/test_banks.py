"""AMD's banks, against the groups of lanes that AMD has measured or documented."""

import itertools
from collections import Counter

import numpy as np
import pytest

import lanewise as lw
from lanewise import gpu


def lanes(*runs):
    return {lane for first, last in runs for lane in range(first, last + 1)}


def neighbours(count):
    return [lanes((first, first + count - 1)) for first in range(0, 64, count)]


def in_both_halves(*groups):
    return [{lane + half for lane in group} for group in groups for half in (0, 32)]


CROSSED = in_both_halves(
    lanes((0, 3), (20, 23)),
    lanes((4, 7), (16, 19)),
    lanes((8, 11), (28, 31)),
    lanes((12, 15), (24, 27)),
)
WIDER = in_both_halves(lanes((0, 3), (12, 15), (20, 27)), lanes((4, 11), (16, 19), (28, 31)))
# The banks, and the groups among 64 threads for reads of 4, 8 and 16 bytes.
READS = {
    "gfx942": (32, neighbours(32), neighbours(16), CROSSED),
    "gfx950": (64, neighbours(64), neighbours(32), WIDER),
    "gfx1100": (32, neighbours(32), neighbours(16), CROSSED),
    "gfx1201": (32, neighbours(32), neighbours(16), neighbours(8)),
}


def require_groups(banks, groups, size, period, writes):
    for pair in itertools.combinations(range(64), 2):
        together = any(group.issuperset(pair) for group in groups)
        assert banks.conflicts(pair, (0, period), size, writes=writes) == together
    assert banks.conflicts((0, 1), (0, period // 2), size, writes=writes) == 0


@pytest.mark.parametrize("chip", READS)
def test_which_lanes_a_read_serves_together(chip):
    count, *by_size = READS[chip]
    for size, groups in zip((4, 8, 16), by_size, strict=True):
        require_groups(lw.target(chip).banks, groups, size, 4 * count, writes=False)


def test_a_wide_write_serves_eight_neighbours():
    require_groups(lw.target("gfx942").banks, neighbours(8), 16, 128, writes=True)


@pytest.mark.parametrize("chip", READS)
@pytest.mark.parametrize("stride", [1, 2, 32, 33])
def test_the_counts_of_a_strided_read(chip, stride):
    @lw.kernel
    def gather(x, out, stride):
        t, staged = gpu.thread_id(0), gpu.shared(64 * 33, np.float32)
        for row in range(33):
            staged[64 * row + t] = 1
        gpu.barrier()
        out[t] = staged[stride * t] + x[stride * t]

    x, out = np.arange(64 * 33, dtype=np.float32), np.zeros(64, np.float32)
    with lw.count_accesses() as counts:
        gather.on(f"sim:{chip}")[1, 64](x, out, stride)
    (banks, groups, *_), warps = READS[chip], 64 // lw.target(chip).warp_size
    loads = [Counter(stride * lane % banks for lane in group) for group in groups]
    assert counts.bank_conflicts == sum(max(each.values()) - 1 for each in loads)
    assert counts.uncoalesced == warps * (stride > 1)
    assert sum(line.shared_requests for line in counts.lines.values()) == 34 * warps
