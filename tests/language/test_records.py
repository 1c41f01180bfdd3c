"""Structured arrays and records. The oracle is the same function on NumPy's record arrays."""

import numpy as np
import pytest
from language_checks import assert_like_python, define, refusal, run

import lanewise as lw
from lanewise import gpu, tile

INNER = [("low", np.int8), ("high", np.float32)]
FIELDS = [
    ("flag", np.bool_),
    ("x", np.float64),
    ("count", np.int32),
    ("z", np.complex64),
    ("grid", np.int16, (2, 3)),
    ("inner", INNER),
    ("pairs", INNER, (2,)),
]
ALIGNED, PACKED = np.dtype(FIELDS, align=True), np.dtype(FIELDS)


def sample(dtype, count):
    """Records in which no two numbers are the same."""
    records, start = np.zeros(count, dtype), 0
    nested = (records[name][part] for name in ("inner", "pairs") for part in ("low", "high"))
    for view in (*(records[name] for name in dtype.names[:5]), *nested):
        view[...] = (np.arange(view.size).reshape(view.shape) + start) % 101
        start += 7
    return records.view(np.recarray)


def heavier(first, second):
    return first if first.x > second.x else second


def update(i, a, b, out):
    mine, other = a[i], b[len(b) - 1 - i]
    mine.x += other["count"]
    a["count"][i] = a.grid[i, 1, i % 3] + b.inner.low[i]
    mine["z"] *= 2j
    mine.grid[i % 2] = other.grid[0, ::-1]
    mine.pairs[i % 2].high -= mine.inner["high"]
    mine.inner = other.pairs[1]
    heavier(mine, out[i]).flag = i % 3 == 0
    if i % 2:
        out[i] = mine
    else:
        out[i].pairs[:] = (i, 2.5)
        out[i][2] = len(mine) + mine[-2][0]
    for pair in out[i].pairs:
        low, high = pair
        pair.high = low + 2 * high


@lw.kernel
def in_each_thread(function, *arguments):
    function(gpu.global_id(0), *arguments)


def assert_updates(place, function, count, *arrays):
    """`arrays` make the arguments afresh."""
    actual, expected = ([make() for make in arrays] for _ in range(2))
    for i in range(count):
        function(i, *expected)
    in_each_thread.on(place).over(count)(function, *actual)
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_fields_of_aligned_packed_and_strided_arrays(place):
    arrays = (
        lambda: sample(ALIGNED, 37),
        lambda: sample(PACKED, 74)[::-2],
        lambda: sample(ALIGNED, 37),
    )
    assert_updates(place, update, 37, *arrays)


@pytest.mark.parametrize("chip", ["sim:sm_90a", "sim:gfx942"])
def test_no_access_is_misaligned_on_a_simulated_chip(chip):
    arrays = (lambda: sample(PACKED, 9)[1:], lambda: sample(ALIGNED, 8), lambda: sample(PACKED, 8))
    assert_updates(chip, update, 8, *arrays)


def test_local_and_shared_records(place):
    @lw.kernel
    def turn(a, out):
        i = gpu.thread_id(0)
        own, common = gpu.local(3, ALIGNED), gpu.shared(40, PACKED)
        plain = gpu.local(4, np.int32)
        for k in range(3):
            own[k] = a[(i + k) % 40]
            plain[k] = i + k
        own[i % 3].grid[1, i % 2] = plain[i % 3]
        common[i] = own[i % 3]
        gpu.barrier()
        out[i] = common[39 - i]

    a, out, i = sample(ALIGNED, 40), np.zeros(40, ALIGNED), np.arange(40)
    turn.on(place)[1, 40](a, out)
    expected = a[(i + i % 3) % 40]
    expected.grid[i, 1, i % 2] = i + i % 3
    np.testing.assert_array_equal(out, expected[::-1])


def test_a_record_argument_is_written_in_place(place):
    def change(record, source):
        record.count += source["count"]
        record["grid"] = source.grid

    a = sample(ALIGNED, 3)
    alone, expected = a[2].copy(), a.copy()
    for _ in range(3):
        run(place, change, a[0], alone)
        change(expected[0], expected[2])
    run(place, change, alone, a[1])
    change(last := expected[2].copy(), expected[1])
    np.testing.assert_array_equal(a, expected)
    assert alone == last
    a.flags.writeable = False
    with pytest.raises(lw.LaunchError, match="read-only"):
        run(place, change, a[0], alone)


def test_repeated_launches_tell_dtypes_apart(place):
    @lw.kernel
    def mark(a):
        a[0].x = 7

    layouts = [("x", "f4"), ("y", "i4")], [("y", "i4"), ("x", "f4")], [("x", "i4"), ("y", "i4")]
    for layout in layouts * 2:
        for _ in range(4):
            a = np.zeros(1, layout)
            mark.on(place)[1, 1](a)
            assert (a["x"][0], a["y"][0]) == (7, 0)
    a[:], a.dtype.names = 0, ("y", "x")
    mark.on(place)[1, 1](a)
    assert a[0].tolist() == (0, 7)


def test_atomics_on_fields(place):
    @lw.kernel
    def tally(a):
        i = gpu.global_id(0)
        gpu.atomic_add(a["count"], i % 3, 1)
        gpu.atomic_max(a[1].pairs.high, i % 2, i)

    a = np.zeros(3, ALIGNED)
    tally.on(place).over(99)(a)
    assert a["count"].tolist() == [33] * 3 and a["pairs"]["high"][1].tolist() == [98, 97]
    assert "aligned" in refusal(tally, np.zeros(3, PACKED)).message


def test_whole_arrays_of_records(place):
    def shuffle(a, b, pairs):
        a[1:] = a[:-1]
        a["x"] = a["count"]
        b[:2] = a[4]
        b[2:4].inner = 3
        pairs[0] = pairs.view(SWAPPED)[0]

    def arguments():
        return sample(ALIGNED, 6), sample(PACKED, 5), np.array([(1, 2)], "i4,i4")

    actual, expected = arguments(), arguments()
    run(place, shuffle, *actual)
    shuffle(*expected)
    expected[2][0] = (2, 1)  # NumPy misses this overlap.
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


SWAPPED = np.dtype({"names": ["a", "b"], "formats": ["i4", "i4"], "offsets": [4, 0]})
TABLE = sample(ALIGNED, 5)


def test_a_captured_array(place):
    def look_up(n):
        row = TABLE[n % 5]
        return row.count, TABLE.grid.shape, TABLE.x.strides, TABLE.itemsize, row.dtype == ALIGNED

    assert_like_python(place, look_up)


def test_an_index_of_a_subarray_is_checked(place):
    def reach(a, k):
        a[0].grid[0, k] = 1

    with pytest.raises(lw.KernelError, match=r"index 3 .* axis 1 .* \(2, 3\)"):
        run(place, reach, np.zeros(2, ALIGNED), 3)


@pytest.mark.parametrize(
    "line, words",
    [
        ("a[0].missing = 1", "no field 'missing'"),
        ("a[0].x = a[0].missing", "no attribute `missing`"),
        ("a[0] = (1, 2)", "2 values cannot be assigned to a record of 7"),
        ("a[0].x = a[1]", "A number is needed"),
        ("a[0].x = a[1] + 1", "A number is needed"),
        ("a[0][a[0].count] = 1", "at compile time"),
        ("a[0].x = a.sum()", "umber"),
        ("gpu.atomic_add(a, 0, 1)", "works on a number"),
    ],
)
def test_refusals(line, words):
    assert words in refusal(define(f"def f(a):\n    {line}"), np.zeros(2, ALIGNED)).message


def test_what_takes_no_records():
    @tile.kernel
    def copy(a):
        tile.store(a, (0,), tile.load(a, (0,), (4,)))

    a = np.zeros(4, ALIGNED)
    with pytest.raises(lw.CompileError, match="arrays of numbers"):
        copy[1](a)
    with pytest.raises(lw.CompileError, match="arrays of numbers"):
        lw.fuse(lambda a: a + 1)(a)
    with pytest.raises(lw.LaunchError, match="do not take arrays of"):
        run("cpu", lambda a: None, np.zeros(1, [("x", object)]))
