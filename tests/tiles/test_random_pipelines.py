"""Random jumps and failures around loads that run ahead, against the same code run in Python."""

import pytest

from tests.fuzz.random_pipelines import Program

pytestmark = pytest.mark.filterwarnings("ignore::lanewise.PromotionWarning")


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 4, 175, 722, 730])
def test_a_random_pipeline_does_what_python_does(place, seed):
    Program(seed).check(place)
