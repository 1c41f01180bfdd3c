import pytest

from tests.fuzz.random_graphs import Program

pytestmark = pytest.mark.filterwarnings("ignore::lanewise.PromotionWarning")


@pytest.mark.parametrize("seed", range(12))
def test_against_numpy(place, seed):
    Program(seed).check(place)


@pytest.mark.parametrize("seed", range(85, 125))
def test_the_chosen_strategies_and_the_last_resort_agree_with_numpy(hopper, seed):
    program = Program(seed)
    for program.strategy in (None, "Distribute"):
        program.check(hopper)
