"""Buffer loads, stores and atomics against plain Python, and the instructions that they become."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import lanewise as lw
from lanewise import amdgpu, gpu, tile
from lanewise.dialects import amdgpu as dialect
from lanewise.frontend import dtypes
from tests.amdgpu.ops_kit import CDNA, CHIPS, instructions, mnemonics, on_chips, refusal

EVERY_TYPE = [dtype.scalar_type for dtype in dtypes.BY_NAME.values()]
FAR = [2**29, 2**30, 2**31, 2**32, 2**32 + 1, 2**62, 2**63 - 1, -(2**32), -(2**63)]
one_chip = on_chips("gfx942")


def load_runs(x, places, out, count):
    i = gpu.global_id(0)
    index = tuple(places[i, axis] for axis in range(x.ndim))
    for k, value in enumerate(amdgpu.buffer_load(x, index, count=count)):
        out[i, k] = value


def store_runs(x, places, values, count):
    i = gpu.global_id(0)
    index = tuple(places[i, axis] for axis in range(x.ndim))
    amdgpu.buffer_store(x, index, [values[i, k] for k in range(count)])


@lw.kernel
def loads(x, places, out, count: lw.Const[int]):
    load_runs(x, places, out, count)


@lw.kernel
def stores(x, places, values, count: lw.Const[int]):
    store_runs(x, places, values, count)


def numbered(shape, dtype):
    values = np.arange(np.prod(shape)).reshape(shape) % 13 + 1
    if np.dtype(dtype).kind in "bc":
        values = values % 3 > 0 if np.dtype(dtype).kind == "b" else values * (1 + 2j)
    return values.astype(dtype)


def around(shape, count):
    """Runs that do not overlap: inside, across both ends, just outside and far outside."""
    near = [range(-1, size + 1) for size in shape[:-1]]
    near.append(range(-count - 1, shape[-1] + count, count))
    places = np.stack(np.meshgrid(*near, indexing="ij"), -1).reshape(-1, len(shape))
    far = [far * np.eye(len(shape), dtype=np.int64) for far in FAR]
    return np.concatenate([places, *far])


def cells(shape, places, count):
    """For each element inside the array: its thread, its place in the run, and its index."""
    for thread, (*outer, first) in enumerate(places.tolist()):
        for k in range(count):
            index = (*outer, first + k)
            if all(0 <= i < size for i, size in zip(index, shape, strict=True)):
                yield thread, k, index


def check_loads(x, count, where, kernel=loads):
    places = around(x.shape, count)
    out, expected = (np.full((len(places), count), fill, x.dtype) for fill in (1, 0))
    for thread, k, index in cells(x.shape, places, count):
        expected[thread, k] = x[index]
    kernel.on(where).over(len(places))(x, places, out, count)
    assert out.tobytes() == expected.tobytes()


def check_stores(whole, view, count, where, kernel=stores):
    """Nothing of `whole` but the elements of its view may change."""
    x, expected = view(whole), whole.copy()
    places = around(x.shape, count)
    values = numbered((len(places), count), x.dtype)[::-1].copy()
    for thread, k, index in cells(x.shape, places, count):
        view(expected)[index] = values[thread, k]
    kernel.on(where).over(len(places))(x, places, values, count)
    assert whole.tobytes() == expected.tobytes()


VIEWS = {
    "dense": lambda x: x,
    "window": lambda x: x[1:-1, 2:-1],
    "transposed": lambda x: x.T,
    "reversed": lambda x: x[::-1, ::-2],
    "reversed rows": lambda x: x[::-1],
    "row": lambda x: x[2, 1:-1],
    "three axes": lambda x: x.reshape(2, 3, 10)[:, ::-1],
    "empty": lambda x: x[:0],
    "misaligned": lambda x: x.view(np.uint8).ravel()[1:45].view(np.float32),
}


@one_chip
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_any_layout(chip, where, view):
    check_loads(view(numbered((6, 10), np.float32)), 3, where)
    check_stores(numbered((6, 10), np.float32), view, 3, where)


@one_chip
def test_zero_strides(chip, where):
    check_loads(np.broadcast_to(numbered((4, 1), np.int16), (4, 5)), 2, where)


@on_chips("gfx1201")
def test_every_type(chip, where):
    @lw.kernel
    def shift(pairs):
        i = gpu.global_id(0)
        for x, y in pairs:
            amdgpu.buffer_store(y, (0, i), amdgpu.buffer_load(x, i - 1))
            amdgpu.buffer_store(y, (1, 2 * i), amdgpu.buffer_load(x, 2 * i - 1, count=2))

    pairs = tuple((numbered(5, dtype), np.ones((2, 7), dtype)) for dtype in EVERY_TYPE)
    shift.on(where).over(9)(pairs)
    for x, y in pairs:
        assert y.tolist() == [[0, *x.tolist(), 0]] * 2, x.dtype


@one_chip
def test_views_made_in_the_kernel_have_their_own_bounds(chip, where):
    @lw.kernel
    def neighbours(x, y, out):
        i = gpu.global_id(0)
        inner, either = x[i, 1:4][::-1], x[i] if i % 2 else y[i]
        for k in range(-1, 4):
            out[i, k + 1] = amdgpu.buffer_load(inner, k)
        out[i, 5] = amdgpu.buffer_load(either, np.uint64(i))
        out[i, 6] = amdgpu.buffer_load(x[i, 0, ...], ()) + amdgpu.buffer_load(inner, 2**64)

    x, y, out = numbered((6, 5), np.int32)[::-1], -numbered((6, 5), np.int32), np.ones((6, 7), int)
    neighbours.on(where).over(6)(x, y, out)
    diagonal = [y[0, 0], x[1, 1], y[2, 2], x[3, 3], y[4, 4], 0]
    assert out.tolist() == [[0, *x[i, 3:0:-1], 0, diagonal[i], x[i, 0]] for i in range(6)]


def test_arrays_too_large_for_a_descriptor_take_plain_accesses(monkeypatch):
    monkeypatch.setattr(dialect, "BUFFER_BYTES", 100)

    @lw.kernel
    def load(x, places, out, count: lw.Const[int]):
        load_runs(x, places, out, count)

    @lw.kernel
    def store(x, places, values, count: lw.Const[int]):
        store_runs(x, places, values, count)

    for rows in (2, 6):
        check_loads(numbered((rows, 10), np.float32)[::-1], 2, "sim:gfx942", load)
        check_stores(numbered((rows, 10), np.float32), lambda x: x, 2, "sim:gfx942", store)


@pytest.mark.parametrize(("length", "plain"), [(2**29 - 1, False), (2**29, True), (2**33, True)])
def test_only_a_large_array_compiles_the_plain_access(length, plain):
    def first(x, y):
        amdgpu.buffer_store(y, 0, amdgpu.buffer_load(x, gpu.global_id(0)))

    y = np.zeros(4, np.float32)
    found = mnemonics(first, as_strided(y.copy(), (length,), (4,)), y, chip="gfx942")
    assert ("global_load_dword" in found) == plain


@one_chip
def test_overlapping_and_read_only_arrays(chip, where):
    @lw.kernel
    def write_then_read(x, y, out):
        before = amdgpu.buffer_load(y, 0)
        amdgpu.buffer_store(x, 0, 7, count=2)
        out[0] = amdgpu.buffer_load(y, 0) - before

    x, out = np.ones(4, np.int32), np.zeros(1, np.int32)
    write_then_read.on(where).over(1)(x, x[1:], out)
    assert (x.tolist(), out[0]) == ([7, 7, 1, 1], 6)
    assert "noalias readonly" not in lw.compile(write_then_read, x, x[1:], out, target=chip).llvm
    x.flags.writeable = False
    with pytest.raises(lw.LaunchError, match="read-only"):
        write_then_read.on(where).over(1)(x, out, out)


def update_all(x, old, index, value):
    old[0] = amdgpu.buffer_atomic_add(x[0], index, value)
    old[1] = amdgpu.buffer_atomic_min(x[1], index, value)
    old[2] = amdgpu.buffer_atomic_max(x[2], index, value)
    old[3] = amdgpu.buffer_atomic_exchange(x[3], index, value)
    old[4] = amdgpu.buffer_atomic_cas(x[4], index, 6, value)
    if x.dtype.kind in "iu":
        old[5] = amdgpu.buffer_atomic_and(x[5], index, value)
        old[6] = amdgpu.buffer_atomic_or(x[6], index, value)
        old[7] = amdgpu.buffer_atomic_xor(x[7], index, value)


@lw.kernel(boundscheck=False)
def updates(x, old, values):
    i = gpu.global_id(0)
    update_all(x, old[:, i], i - 1, values[i])


@on_chips("gfx1100")
@pytest.mark.parametrize("dtype", ["i4", "u4", "i8", "u1", "f2", "f4", "f8"])
def test_atomics(chip, where, dtype):
    first = np.array([6, 6, 2, 6]).astype(dtype)
    values = np.array([1, 3, -5, 12, np.nan if "f" in dtype else 0, 1, 1]).astype(dtype)
    given = values[1:5]
    expected = [first + given, np.minimum(first, given), np.maximum(first, given), given]
    expected.append(np.where(first == 6, given, first))
    expected += [] if "f" in dtype else [first & given, first | given, first ^ given]
    whole, old = np.ones((len(expected), 7), dtype), np.ones((len(expected), 7), dtype)
    whole[:, 1:5] = first
    updates.on(where).over(7)(whole[:, 1:5], old, values)
    np.testing.assert_array_equal(whole, np.pad(expected, [(0, 0), (1, 2)], constant_values=1))
    assert (old == [0, *first, 0, 0]).all()


@one_chip
def test_colliding_atomics_all_count(chip, where):
    @lw.kernel
    def histogram(data, counts, sums):
        amdgpu.buffer_atomic_add(counts, data[gpu.global_id(0)], 1)
        amdgpu.buffer_atomic_add(sums, data[gpu.global_id(0)], 1j)

    data = np.random.default_rng(0).integers(-3, 12, 500)
    counts, sums = np.zeros(8, np.float32), np.zeros(8, np.complex64)
    histogram.on(where).over(500)(data, counts, sums)
    assert counts.tolist() == sums.imag.tolist() == [(data == k).sum() for k in range(8)]


@one_chip
def test_a_lock_made_of_buffer_atomics(chip, where):
    @lw.kernel
    def count(lock, total):
        while amdgpu.buffer_atomic_cas(lock, 0, 0, 1) != 0:
            pass
        gpu.fence()
        total[0] += 1
        gpu.fence()
        amdgpu.buffer_atomic_exchange(lock, 0, 0)

    count.on(where)[2, 5](np.zeros(1, np.int32), total := np.zeros(1, np.int32))
    assert total[0] == 10


@one_chip
def test_a_tile_kernel_makes_each_access_once(chip, where):
    @tile.kernel
    def kernel(x, out):
        amdgpu.buffer_atomic_add(x, 0, amdgpu.buffer_load(x, 5) + 1)
        tile.store(out, (0,), tile.load(x, (0,), (256,)))

    kernel.on(where)[1](np.zeros(1, np.int32), out := np.ones(2, np.int32))
    assert out.tolist() == [1, 0]


@on_chips("gfx942", "gfx1100")
def test_lanes_leave_a_loop_with_different_arrays(chip, where):
    @lw.kernel
    def mark_first_large(x, y):
        i, chosen = gpu.global_id(0), x[0]
        for j in range(x.shape[1]):
            chosen = y[i, j:] if j % 2 else x[i, j:]
            if amdgpu.buffer_load(chosen, 0) > 9:
                break
        amdgpu.buffer_store(chosen, 0, -1)

    x, y = numbered((7, 6), np.int32), numbered((7, 6), np.int32)[::-1]
    expected = x.copy(), y.copy()
    for i in range(7):
        j = next((j for j in range(6) if expected[j % 2][i, j] > 9), 5)
        expected[j % 2][i, j] = -1
    mark_first_large.on(where).over(7)(x, y)
    np.testing.assert_array_equal((x, y), expected)
    assert lw.compile(mark_first_large, x, y, target=chip).asm


@pytest.mark.parametrize("chip", CHIPS)
def test_instructions_of_loads_and_stores(chip):
    def copy(pairs):
        i = gpu.global_id(0)
        for x, y in pairs:
            amdgpu.buffer_store(y, i, amdgpu.buffer_load(x, i))
        x, y = pairs[2]
        amdgpu.buffer_store(y, 4 * i, amdgpu.buffer_load(x, 4 * i, count=4))

    types = bool, lw.bfloat16, np.float32, np.complex64
    lines = instructions(copy, tuple((lw.Array[each, 1],) * 2 for each in types), chip=chip)
    found = {line.split()[0] for line in lines if line.startswith(("buffer", "global", "flat"))}
    read, written = "ubyte ushort dword dwordx2 dwordx4", "byte short dword dwordx2 dwordx4"
    if chip not in CDNA:
        read, written = "u8 u16 b32 b64 b128", "b8 b16 b32 b64 b128"
    expected = {f"buffer_load_{each}" for each in read.split()}
    assert found == expected | {f"buffer_store_{each}" for each in written.split()}
    # The last word of the descriptor, as MLIR's amdgpu dialect makes it for each family.
    assert any(line.endswith("0x27000" if chip in CDNA else "0x31027000") for line in lines)


@pytest.mark.parametrize("chip", CHIPS)
def test_instructions_of_atomics(chip):
    @lw.kernel(boundscheck=False)
    def kernel(arrays):
        for x in arrays:
            update_all(x, x[8], gpu.global_id(0), x[9, 0])

    types = np.int32, np.uint64, np.float32, np.float64
    lines = instructions(kernel, tuple(lw.Array[each, 2] for each in types), chip=chip)
    atomics = [line for line in lines if line.startswith("buffer_atomic")]
    names = (
        "add smin smax swap cmpswap and or xor add_f32 add_f64 "
        "add_x2 umin_x2 umax_x2 swap_x2 cmpswap_x2 and_x2 or_x2 xor_x2"
        if chip in CDNA
        else "add_u32 min_i32 max_i32 swap_b32 cmpswap_b32 and_b32 or_b32 xor_b32 add_f32 "
        "add_u64 min_u64 max_u64 swap_b64 cmpswap_b64 and_b64 or_b64 xor_b64"
    )
    assert {line.split()[0].removeprefix("buffer_atomic_") for line in atomics} == {*names.split()}
    assert all(("SCOPE_DEV" in line) == (chip == "gfx1201") for line in atomics)


def test_a_wave_shares_one_descriptor_for_its_rows():
    def own_row(x):
        amdgpu.buffer_store(x[gpu.global_id(0)], 3, 1)

    found = mnemonics(lw.kernel(own_row, boundscheck=False), lw.Array[np.int32, 2], chip="gfx942")
    assert "buffer_store_dword" in found
    assert "v_readfirstlane_b32" not in found


@pytest.mark.parametrize("chip", ["sm_90a", "cpu"])
@pytest.mark.parametrize("name", sorted({*amdgpu.__all__} - {"mfma", "wmma"}))
def test_refused_elsewhere(chip, name):
    function = getattr(amdgpu, name)
    arguments = {
        "dpp": (1, "row_mirror"),
        "positions": ("a", (16, 16, 16), np.float16),
        "sched_group_barrier": ("ds", 1),
        **dict.fromkeys(("iglp_opt", "lds_barrier", "sched_barrier"), ()),
    }.get(name, (1,))
    rest = {"buffer_load": (0,), "buffer_atomic_cas": (0, 1, 2)}.get(name, (0, 1))
    on_array = name.startswith("buffer")

    def kernel(x):
        function(*((x, *rest) if on_array else arguments))

    feature = refusal(kernel, lw.Array[np.int32, 1], chip=chip, line="function(*")
    assert feature == ("buffer_access" if on_array else "amdgpu")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: amdgpu.buffer_load(x, 0), "an index for each axis"),
        (lambda x: amdgpu.buffer_load(x, (0, 0.5)), "takes integers"),
        (lambda x: amdgpu.buffer_load(x, (0, 0), count=0), "from 1 to 64"),
        (lambda x: amdgpu.buffer_load(x, (0, 0), count=len(x)), "compile time"),
        (lambda x: amdgpu.buffer_load(x[0, 0, ...], (), count=2), "no axes"),
        (lambda x: amdgpu.buffer_load(gpu.shared(4, int), 0), "in global memory"),
        (lambda x: amdgpu.buffer_load(3, 0), "in global memory"),
        (lambda x: amdgpu.buffer_store(x, (0, 0), (1, 2), count=4), "count= is 4"),
        (lambda x: amdgpu.buffer_store(x, (0, 0), ()), "from 1 to 64"),
        (lambda x: amdgpu.buffer_store(x, (0, 0), x), "A number is needed"),
        (lambda x: amdgpu.buffer_atomic_or(x, (0, 0), 1), "takes integers"),
    ],
)
def test_bad_operands(call, message):
    def kernel(x):
        call(x)

    with pytest.raises(lw.CompileError, match=message):
        lw.compile(kernel, lw.Array[np.float32, 2], target="gfx942")
