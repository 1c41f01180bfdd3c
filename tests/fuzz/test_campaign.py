"""A seeded slice of the random programs, and the campaign that runs many.

The other kinds have their slices beside the tests of their subjects.
"""

import itertools
import os
import threading

import pytest

from tests.fuzz import __main__ as command
from tests.fuzz import campaign
from tests.fuzz.campaign import Result, Trial
from tests.machine import PLACES

pytestmark = pytest.mark.filterwarnings("ignore::lanewise.PromotionWarning")


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("kind", ["scalars", "elements"])
@pytest.mark.parametrize("place", [*PLACES, "wasm", "sim:sm_90a", "sim:gfx942"])
def test_a_random_kernel_does_what_python_does(place, kind, seed):
    if place == "wasm":
        pytest.importorskip("wasmtime")
    Trial(kind, seed + sum(place.encode()), place).program().check(place)


FOUND = {
    "a jump passes lanes that wait": Trial("divergence", 303338, "sim:sm_80"),
    "lanes of two trips meet at one ballot": Trial("barriers", 101586, "sim:sm_90a"),
    "the same, as they take turns": Trial("barriers", 100679, "sim:gfx1201"),
    "the same, in a wave of 64": Trial("barriers", 101168, "sim:gfx942"),
    "a spilled vector is read twice at a variable lane": Trial("barriers", 100743, "cpu"),
}


@pytest.mark.parametrize("trial", FOUND.values(), ids=FOUND)
def test_what_a_campaign_found(trial):
    trial.program().check(trial.place)


def misbehave(trial):
    if trial.kind == "crash":
        os._exit(7)
    if trial.kind == "hang":
        threading.Event().wait()
    return Result(trial, "passed")


def test_a_campaign_outlives_its_workers():
    def outcomes(*kinds, patience):
        trials = [Trial(kind, 0, "cpu") for kind in kinds]
        return [each.outcome for each in campaign.run(trials, 1, 600, patience, misbehave)]

    assert outcomes("crash", "fine", patience=600) == ["crashed", "passed"]
    assert outcomes("hang", "hang", patience=0.1) == ["hung", "hung"]


def test_a_failure_comes_with_its_source_and_the_command_that_repeats_it():
    result = campaign.attempt(trial := Trial("scalars", 5, "nowhere"))
    assert result.outcome == "failed"
    assert trial.program().source in result.details and "LaunchError" in result.details
    options = command.parser().parse_args(trial.command.split()[3:])
    assert list(command.trials(options)) == [trial]


def test_no_program_is_run_twice_and_each_kind_meets_each_place():
    words = "--kinds tiles graphs graphs --places cpu wasm --spread --seeds 0:4"
    trials = list(command.trials(command.parser().parse_args(words.split())))
    assert len({each[:2] for each in trials}) == len(trials) == 12
    assert {each[::2] for each in trials} == set(
        itertools.product(["tiles", "graphs"], ["cpu", "wasm"])
    )


def test_only_distinct_programs_that_passed_are_counted():
    runs = [("cpu", "passed", "a"), ("cpu", "passed", "a"), ("wasm", "passed", "a")]
    runs += [("wasm", "passed", "b"), ("cpu", "unfit", "c"), ("cpu", "failed", "d")]
    table = campaign.summary([Result(Trial("tiles", 0, place), *rest) for place, *rest in runs])
    assert table.splitlines()[1].split() == ["tiles", "1", "2", "2"]
    assert table.endswith("4 passed, 1 unfit, 1 failed, 0 crashed, 0 hung.")
