"""A slice of the random programs: small ones that fit on every chip and differ in their ops."""

import pytest
from random_tile_programs import check_program

pytestmark = pytest.mark.filterwarnings("ignore::lanewise.PromotionWarning")


@pytest.mark.parametrize("seed", [0, 9, 13, 31, 38, 39])
def test_a_random_program_does_what_numpy_does(path, seed):
    assert check_program(seed, path)
