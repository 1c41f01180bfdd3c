import numpy as np
import pytest
from random_graphs import Program

import lanewise as lw


def require_equal(program, place, strategy=None):
    ours, theirs = program.arguments(), program.arguments()
    found = lw.fuse(program.function, strategy=strategy).on(place)(*ours)
    for result, exact in zip([*found, *ours], [*program.function(*theirs), *theirs], strict=True):
        np.testing.assert_array_equal(result, exact, program.text, strict=True)


@pytest.mark.parametrize("seed", range(12))
def test_against_numpy(place, seed):
    require_equal(Program(seed, steps=8), place)


@pytest.mark.parametrize("seed", range(100, 160))
def test_the_chosen_strategies_and_the_last_resort_agree_with_numpy(hopper, seed):
    program = Program(seed, dtype=(np.float64, np.int64)[seed % 2])
    require_equal(program, hopper)
    require_equal(program, hopper, "Distribute")
