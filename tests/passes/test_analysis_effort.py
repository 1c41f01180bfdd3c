"""The range analysis does work in proportion to the kernel. Steps are counted, not timed."""

import numpy as np
import pytest

import lanewise as lw
from lanewise import gpu
from lanewise.passes.prover import Prover
from tests.fuzz.kit import define


def nested_loops(depth):
    lines = []
    for level in range(depth):
        body = [
            "for j in range(n):",
            "    i += j",
            "    n -= 1",
            "    if x[i] > n:",
            "        break",
        ]
        lines += ["    " * level + line for line in body]
    return lines


def branches(count):
    return ["if x[i] > n:", "    i += 1"] * count


def shared_conditions(count):
    mixes = ["a, b = a & b, b & (a | b) & a"] * count
    return ["a, b = i < n, i > 2", *mixes, "if not a:", "    return"]


@pytest.mark.parametrize(
    ("write", "size", "growth"),
    [(nested_loops, 5, 5), (branches, 40, 2.2), (shared_conditions, 20, 2)],
)
def test_doubling_the_kernel(monkeypatch, write, size, growth):
    steps, interval = [], Prover.interval

    def counted(self, polynomial):
        steps[-1] += 1
        return interval(self, polynomial)

    monkeypatch.setattr(Prover, "interval", counted)
    for count in (size, 2 * size):
        lines = ["def body(x, n):", "i = gpu.global_id(0)", *write(count), "x[i] = n"]
        kernel = lw.kernel(define("\n    ".join(lines) + "\n", "body", {"gpu": gpu}))
        steps.append(0)
        lw.compile(kernel, np.zeros(9999, np.int32), 3, target="sm_90a")
    assert steps[1] <= growth * steps[0]
