"""A slice of the random programs."""

import pytest
from random_tile_programs import check_program

pytestmark = pytest.mark.filterwarnings("ignore::lanewise.PromotionWarning")


@pytest.mark.parametrize("seed", range(8))
def test_a_random_program_does_what_numpy_does(path, seed):
    assert check_program(seed, path)
