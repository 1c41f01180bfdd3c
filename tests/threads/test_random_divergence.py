"""Random control flow around warp operations, against a model that moves all lanes in step."""

import pytest

from tests.fuzz.random_divergence import Program


@pytest.mark.usefixtures("kernel")
@pytest.mark.parametrize("seed", range(12))
def test_random_divergence(place, seed):
    Program(seed).check(place)
