"""Random divergent kernels, against a model in plain Python that walks them with a set of lanes."""

import pytest

from tests.fuzz.random_barriers import Program


@pytest.mark.parametrize("seed", range(1, 7))
def test_a_random_kernel(each_kind, seed):
    Program(seed).check(f"sim:{each_kind}")
