"""datetime64, timedelta64 and fixed-width strings. The oracle is NumPy."""

import itertools
import warnings

import numpy as np
import pytest
from language_checks import assert_assembles, define, refusal, run

import lanewise as lw
from lanewise import gpu

MISSING = np.iinfo(np.int64).min
FIRST, SECOND = np.array(
    list(itertools.product([MISSING, -100_003, -7, 0, 2, 59, 36_524], repeat=2))
).T


@lw.kernel
def mapped(function, inputs, outputs):
    i = gpu.global_id(0)
    for output, result in zip(outputs, function(*[each[i] for each in inputs]), strict=True):
        output[i] = result


def assert_like_numpy(place, function, *inputs):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        expected = function(*inputs)
    outputs = tuple(np.zeros_like(each) for each in expected)
    mapped.on(place).over(len(inputs[0]))(function, inputs, outputs)
    assert_assembles(mapped, function, inputs, outputs)
    for position, pair in enumerate(zip(outputs, expected, strict=True)):
        np.testing.assert_array_equal(*pair, f"result {position}")


def compared(x, y):
    extremes = np.minimum(x, y), np.maximum(x, y), np.fmin(x, y), np.fmax(x, y)
    return x < y, x <= y, x > y, x >= y, x == y, x != y, np.isnat(x), np.isfinite(y), *extremes


def test_durations(place):
    def work(x, y, n):
        scaled = x * n, 0.5 * x, x / n, x // n, x / (n * np.float64(0.75)), x + n, x > n
        signs = -x, +x, abs(x), np.sign(x) > 0, x.astype(np.int64), x.view(np.int64).view("m8[h]")
        return (
            x + y,
            x - y,
            x / y,
            x // y,
            x % y,
            *np.divmod(y, x),
            *scaled,
            *signs,
            *compared(x, y),
        )

    counts = np.arange(len(FIRST), dtype=np.int32) % 5 - 2
    assert_like_numpy(place, work, FIRST.view("m8[s]"), SECOND.view("m8[250ms]"), counts)


def test_dates(place):
    def work(x, y, step):
        later = x + np.timedelta64(36, "h"), y - np.datetime64("2001-02-03T04")
        return x - y, x + step, step + y, y - step, *later, *compared(x, y)

    assert_like_numpy(place, work, FIRST.view("M8[M]"), SECOND.view("M8[D]"), SECOND.view("m8[W]"))


def test_the_calendar_and_changes_of_unit(place):
    def work(day, hour, month, span):
        months = day.astype("M8[M]"), day.astype("M8[Y]"), hour.astype("M8[3M]")
        days = month.astype("M8[D]"), month.astype("M8[s]"), day.astype("M8[W]")
        return *months, *days, month.astype("M8[Y]"), span.astype("m8[D]"), hour.astype("M8[D]")

    ticks = np.concatenate([[MISSING], np.arange(-800, 12_000), np.arange(-(10**6), 10**6, 997)])
    assert_like_numpy(place, work, *(ticks.view(u) for u in ("M8[D]", "M8[h]", "M8[M]", "m8[M]")))


def test_variables_arguments_and_fields(place, capfd):
    def work(events, since, out):
        total, latest = 0, since
        for event in events:
            if event.at > since:
                total += event.length
                latest = max(latest, event.at + event.length)
        events[0].at, events[1].at = latest, "NaT"
        out[0], out[1], out[2] = total, np.timedelta64(len(events), "m"), events.length.sum()
        print(latest, total)

    kernel, compiled = lw.kernel(work).on(place), []
    for since in ("2020-01-01", "2020-01-02", "2020-01-03", "2020-01-02T12", "2020-01-01"):
        rows = [(f"2020-01-0{day}T06", 100 * day) for day in (2, 5, 3)]
        events = np.array(rows, [("at", "M8[h]"), ("length", "m8[s]")]).view(np.recarray)
        actual, expected = (
            (events.copy(), np.datetime64(since), np.zeros(3, "m8[ms]")) for _ in "ab"
        )
        kernel[1, 1](*actual)
        printed = capfd.readouterr().out
        work(*expected)
        assert printed == capfd.readouterr().out
        assert [each.tobytes() for each in actual] == [each.tobytes() for each in expected]
        compiled.append(sum(lw.cache_info()[:2]))
    assert compiled[2] == compiled[1] < compiled[3]


def test_repeated_launches_tell_units_apart(place):
    @lw.kernel
    def wait(x):
        x[0] += np.timedelta64(1, "m")

    for unit, ticks in [("s", 60)] * 4 + [("ms", 60_000)] * 4:
        wait.on(place)[1, 1](x := np.zeros(1, f"M8[{unit}]"))
        assert x.view(np.int64)[0] == ticks


def test_strings(place):
    def work(names, tags, out):
        names[0], names[1] = names[1], names[0]
        names[2], tags[0]["tag"], tags[1]["tag"] = "é", b"longer", tags[2]["tag"]
        for k, name in enumerate(names):
            out[k] = len(name), name == "ab", "abc" != name, name < names[0], name >= "ab"

    def arguments():
        tags = np.array([(1, b"x"), (2, b"yyy"), (3, b"z")], [("n", "i1"), ("tag", "S3")])
        return np.array(["ab", "abc", "wxyz", ""]), tags, np.zeros((4, 5), int)

    actual, expected = arguments(), arguments()
    run(place, work, *actual)
    work(*expected)
    for pair in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(*pair)


@pytest.mark.parametrize(
    "line, words",
    [
        ("t[0] = t[0] + t[1]", r"add() does not take datetime64[s] and datetime64[s]"),
        ("t[0] = t[0] * 2", "does not take"),
        ("t[0] = x[0]", "cannot become datetime64[s]"),
        ("x[0] = t[0]", "A number is needed"),
        ("x[0] = np.sin(t[0])", "does not take"),
        ("x[0] = np.isnat(x[0])", "takes a date or a duration"),
        ("t[0] = 'soon'", "ValueError"),
        ("s[0] = x[0]", "needs bytes"),
    ],
)
def test_refusals(line, words):
    arrays = np.zeros(2, "M8[s]"), np.zeros(2), np.zeros(2, "S2")
    assert words in refusal(define(f"def f(t, x, s):\n    {line}"), *arrays).message
