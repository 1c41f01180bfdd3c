"""Choosing among candidates, and remembering the choice."""

import os
import pickle
import subprocess
import sys
import textwrap
import weakref

import numpy as np
import pytest
from tuning_kit import add, stage, tuned

import lanewise as lw
from lanewise import gpu, tile
from lanewise.kernels.tuning import contest

TOO_LARGE = 1 << 28


@lw.autotune(STEP=[1, 2])
@lw.kernel
def named(x, STEP: lw.Const[int]):
    x[gpu.global_id(0)] += STEP


@pytest.fixture
def contests(monkeypatch):
    """A list of the contests held. In each, the last candidate that fits is the fastest."""
    held = []

    def scripted(trials, progress):
        held.append([trial.candidate.settings for trial in trials])
        return {trial: 1.0 / (1 + k) for k, trial in enumerate(trials)}

    monkeypatch.setattr(contest, "median_times", scripted)
    return held


def test_the_winner_runs_and_is_shown(place, contests, capsys):
    kernel, x = tuned(add, [{"STEP": 1}, {"STEP": 2}], SCALE=[1, 10]), np.zeros(8, np.int32)
    assert kernel.best is None
    for launches in range(1, 5):
        kernel.on(place).over(8)(x)
        assert x.tolist() == [20 * launches] * 8
    assert contests == [[{"STEP": step, "SCALE": scale} for step in (1, 2) for scale in (1, 10)]]
    (result,) = kernel.results
    assert kernel.best == result.best == {"STEP": 2, "SCALE": 10}
    assert [each.seconds for each in result.timings] == [1 / 4, 1 / 3, 1 / 2, 1]
    assert "250.00 ms  STEP=2, SCALE=10" in str(result)
    printed = capsys.readouterr()
    assert (printed.out, len(printed.err.splitlines())) == ("", 2)
    assert "add is fastest with STEP=2, SCALE=10" in printed.err


def test_progress_can_be_silenced(contests, capsys, monkeypatch):
    monkeypatch.setenv("LANEWISE_PROGRESS", "0")
    tuned(add, STEP=[1, 2]).over(8)(np.zeros(8, np.int32))
    assert (len(contests), capsys.readouterr().err) == (1, "")


def test_a_constant_that_is_passed_is_not_searched(contests):
    kernel = tuned(add, STEP=[1, 2], SCALE=[1, 10])
    calls = [((5,), {}, 50), ((6,), {}, 60), ((), {"SCALE": 3}, 6), ((3,), {"SCALE": 7}, 21)]
    for arguments, keywords, expected in calls * 2:
        kernel.over(8)(x := np.zeros(8, np.int32), *arguments, **keywords)
        assert x.tolist() == [expected] * 8
    scales = [{"SCALE": 1}, {"SCALE": 10}]
    assert contests == [scales, scales, [{"STEP": 1}, {"STEP": 2}]]


def test_a_function_in_the_subscript_gets_constants_defaults_and_options(contests):
    kernel, x, seen = tuned(add, STEP=[1, 2], block=[4, 8]), np.zeros(16, np.int32), []

    def geometry(block, SCALE, STEP, n=16):
        seen.append((STEP, SCALE, block))
        return n // block, block

    for _ in range(2):
        kernel[geometry](x)
    assert x.tolist() == [4] * 16
    assert seen == [(1, 1, 4), (1, 1, 8), (2, 1, 4), (2, 1, 8), (2, 1, 8)]
    with pytest.raises(lw.LaunchError, match=r"(?s)`STEPS`.*Did you mean STEP\?"):
        kernel[lambda STEPS: (1, 8)](x)


def test_size_classes(contests):
    kernel = tuned(add, STEP=[1, 2])
    arrays = [(np.zeros(n, np.int32), count) for n, count in ((100, 1), (128, 1), (97, 1), (96, 2))]
    arrays += [(np.zeros(100, np.int64), 3), (np.zeros(200, np.int32)[::2], 4)]
    for x, count in arrays:
        kernel.over(len(x))(x)
        assert (len(contests), x.tolist()) == (count, [2] * len(x))


def test_integer_arguments_count_as_sizes(contests):
    def fill(x, n, weight, STEP: lw.Const[int]):
        x[0] = n * weight * STEP

    kernel, x = tuned(fill, STEP=[1, 2]), np.zeros(1)
    for n, weight, count in (100, 1.0, 1), (120, 500.0, 1), (1000, 1.0, 2):
        kernel.over(1)(x, n, weight)
        assert (len(contests), x[0]) == (count, n * weight * 2)


def test_other_candidates_or_helpers_are_tuned_afresh(contests):
    def with_helper(helper):
        def apply(x, STEP: lw.Const[int]):
            x[0] = helper(STEP)

        return apply

    def double(n):
        return 2 * n

    def triple(n):
        return 3 * n

    x = np.zeros(1, np.int32)
    cases = (double, [1, 2], 1), (double, [1, 2], 1), (triple, [1, 2], 2), (double, [2, 1], 3)
    for helper, steps, count in cases:
        tuned(with_helper(helper), STEP=steps).over(1)(x)
        assert (len(contests), x[0]) == (count, helper(steps[-1]))


def test_another_process_reads_the_winner_from_disk(place, tmp_path):
    script = f"""
        import numpy as np
        import lanewise as lw

        @lw.autotune(STEP=[11, 12, 13])
        @lw.kernel
        def bump(x, STEP: lw.Const[int]):
            x[0] += max(STEP, 0)

        bump.on({place!r}).over(1)(x := np.zeros(1, np.int32))
        print(x[0] == bump.best["STEP"], bump.results[0].timings)
    """
    (path := tmp_path / "script.py").write_text(textwrap.dedent(script))
    first, second = (
        subprocess.run(
            [sys.executable, path],
            env={**os.environ, "PYTHONHASHSEED": seed},
            capture_output=True,
            text=True,
        )
        for seed in "12"
    )
    assert first.stdout.startswith("True"), first.stderr
    assert second.stdout == first.stdout
    assert ("tuning bump" in first.stderr, second.stderr) == (True, "")


def test_candidates_that_do_not_fit_are_skipped(place):
    listed = [{"SIZE": TOO_LARGE}, {"SIZE": 8, "block": 16}, {"SIZE": 16}]
    kernel, x = tuned(stage, listed).on(place), np.arange(8, dtype=np.int32)
    kernel[1, 8](x)
    assert x.tolist() == [23 - i for i in range(8)]
    winner, *skipped = kernel.results[0].timings
    assert (winner.settings, winner.reason) == ({"SIZE": 16}, "")
    assert [each.seconds for each in skipped] == [None, None]
    assert "shared" in skipped[0].reason.lower()


def test_when_none_fits_each_reason_is_given(place):
    kernel = tuned(stage, SIZE=[TOO_LARGE, 2 * TOO_LARGE]).on(place)
    pattern = f"(?s)None of the 2 candidates.*SIZE={TOO_LARGE}: .*SIZE={2 * TOO_LARGE}: "
    with pytest.raises(lw.CompileError, match=pattern):
        kernel[1, 8](np.zeros(8, np.int32))


def test_an_error_that_all_share_is_raised_as_it_is():
    (x := np.zeros(8, np.int32)).flags.writeable = False
    with pytest.raises(lw.LaunchError, match=r"^The kernel writes to `x`, which is read-only"):
        tuned(add, STEP=[1, 2]).over(8)(x)


def test_a_winner_that_stops_fitting_gives_way(contests):
    kernel, x = tuned(add, STEP=[1, 2]), np.zeros(8, np.int32)
    kernel[lambda: (1, 8)](x)
    kernel[lambda STEP: (1, 8 if STEP == 1 else 4096)](x)
    assert (len(contests), x.tolist()) == (1, [3] * 8)


def test_an_empty_grid_does_nothing_and_cannot_win(contests):
    kernel, x = tuned(add, STEP=[1, 2]), np.zeros(8, np.int32)
    kernel.over(0)(x)
    assert (contests, x.any()) == ([], False)
    kernel.over(lambda STEP: 8 * (STEP == 1))(x)
    assert x.tolist() == [1] * 8


def test_the_simulator_takes_the_first_that_fits(contests):
    kernel, x = tuned(stage, SIZE=[TOO_LARGE, 8, 16]), np.zeros(8, np.int32)
    kernel.on("sim:sm_80")[1, 8](x)
    assert (contests, kernel.results, x.tolist()) == ([], [], [8] * 8)


def test_a_kernel_that_prints_is_not_timed(place, capfd):
    def speak(x, STEP: lw.Const[int]):
        print("step", STEP)

    tuned(speak, STEP=[3, 4]).on(place).over(1)(np.zeros(1))
    assert capfd.readouterr().out == "step 3\n"


def test_no_array_is_kept_alive():
    kernel, x = tuned(stage, SIZE=[TOO_LARGE, 8, 16]), np.ones(8, np.int32)
    kernel[1, 8](x)
    alive = weakref.ref(x)
    del x
    assert alive() is None


def test_it_is_pickled_by_name():
    assert pickle.loads(pickle.dumps(named.on("cpu"))) is named.on("cpu")


@pytest.mark.parametrize(
    ("candidates", "values", "message"),
    [
        (None, {"STEPS": [1]}, r"Did you mean STEP\?"),
        (None, {"fast_math": [True]}, r"Did you mean fastmath\?"),
        (None, {"x": [1]}, "`x` is passed at run time"),
        (None, {"STEP": 1}, "must be a list"),
        (None, {"STEP": []}, "must not be empty"),
        (None, {"block": [0]}, "block= must be"),
        (None, {}, "nothing to choose from"),
        ({"STEP": 1}, {}, "must be a list"),
        ([1], {}, "must be a dict"),
        ([{"STEP": 1}], {"STEP": [2]}, "both in a candidate and by keyword"),
    ],
)
def test_bad_candidates_are_refused_at_once(candidates, values, message):
    with pytest.raises(lw.CompileError, match=message):
        tuned(add, candidates, **values)


def test_it_must_stand_above_a_kernel():
    with pytest.raises(lw.CompileError, match="takes a kernel"):
        lw.autotune(STEP=[1])(add)


def _check_a_tile_kernel(place):
    @lw.autotune([{"BM": 16}, {"BM": 32, "warps": 4}])
    @tile.kernel
    def accumulate(x, y, BM: lw.Const[int], BN: lw.Const[int] = 32):
        start = gpu.block_id(0) * BM, gpu.block_id(1) * BN
        tile.store(y, start, tile.load(y, start, (BM, BN)) + tile.load(x, start, (BM, BN)))

    x = np.random.default_rng(0).random((40, 50), np.float32)
    y = np.ones_like(x)
    accumulate.on(place)[lambda BM, BN: (lw.cdiv(40, BM), lw.cdiv(50, BN))](x, y)
    np.testing.assert_array_equal(y, x + 1)
    return accumulate


def test_a_tile_kernel(place):
    (result,) = _check_a_tile_kernel(place).results
    assert [each.reason for each in result.timings] == ["", ""]


def test_a_tile_kernel_on_the_simulator():
    assert _check_a_tile_kernel("sim:sm_80").best == {"BM": 16}
