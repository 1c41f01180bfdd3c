"""A slice of the random programs: small ones that fit on every chip and differ in their ops."""

import pytest

from tests.fuzz.random_tiles import Program

pytestmark = pytest.mark.filterwarnings("ignore::lanewise.PromotionWarning")


@pytest.mark.parametrize("seed", [11, 12, 20, 22, 32, 41])
def test_a_random_program_does_what_numpy_does(path, seed):
    Program(seed).check(path)
