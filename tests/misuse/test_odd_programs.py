"""A wrong or odd program gives a binary or a foreseen error. `verdicts.py` runs many more."""

from collections import Counter

import numpy as np
import pytest
from odd_programs import Case
from valid_programs import PROGRAMS
from verdicts import BINARY, REFUSED, TARGETS, report, verdict, verdicts

import lanewise as lw
from lanewise import tile
from lanewise.language import arithmetic
from tests.machine import HAS_LLD

pytestmark = pytest.mark.skipif(not HAS_LLD, reason="needs lld")


def test_a_slice_of_the_campaign():
    results = dict(verdicts(range(150)))
    faults = [report(seed, each) for seed, each in results.items() if each not in (BINARY, REFUSED)]
    assert not faults, "\n".join(faults)
    counts = Counter(results.values())
    assert min(counts[BINARY], counts[REFUSED]) > 25


@pytest.mark.parametrize("kind", PROGRAMS)
def test_the_programs_to_be_mutated_are_valid(kind):
    target = "sm_90a" if kind != "amd" else TARGETS[kind][0]
    assert {verdict(Case(kind, body), target) for body in PROGRAMS[kind]} == {BINARY}


def test_a_slip_of_the_compilers_is_not_taken_for_a_refusal(monkeypatch):
    monkeypatch.setattr(arithmetic, "apply", None)
    assert verdict(Case("threads", "x[0] = s + x[1]"), "cpu").startswith("TypeError at arithmetic")


@pytest.mark.parametrize(
    "case",
    [
        Case("tiles", "np.squeeze(b'a', tile.arange(8))"),
        Case("tiles", "np.argsort(x, kind=tile.arange(8))"),
        Case("fused", "return np.rint(z)"),
        Case("fused", "return np.spacing(h)"),
        Case("threads", "x[0] = math.pi", "frozen=np.add"),
        Case("threads", "pass", "recursion_limit='deep'"),
    ],
)
def test_what_the_campaign_has_found(case):
    assert verdict(case, "sm_90a") == REFUSED


def test_a_tile_that_only_some_paths_assign(place):
    @tile.kernel
    def last_row(x, out, count):
        for k in range(count):
            row = tile.load(x, (k, 0), (1, 8))
        if count > 1:
            double = row * 2
        tile.store(out, (0, 0), double + row)

    x, out = np.arange(24.0).reshape(3, 8), np.zeros((1, 8))
    last_row.on(place)[1](x, out, 3)
    np.testing.assert_array_equal(out, 3 * x[2:])
    with pytest.raises(lw.KernelError, match="`double` is read before it is assigned"):
        last_row.on(place)[1](x, out, 1)
