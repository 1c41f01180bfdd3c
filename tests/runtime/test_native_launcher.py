"""The native launcher does what a launch in Python does, and takes over from it."""

import dataclasses
import enum
import gc
import pickle
import sys
import tracemalloc
import weakref
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from launch_kit import REPEATS, add_one, copy, copy_2d, fresh, is_native, saxpy, store_at

import lanewise as lw
from lanewise import gpu
from lanewise.passes.facts import Facts
from lanewise.runtime import record, torch_layout


def put(x, value):
    x[0] = value


def settle(launch):
    """Repeat `launch` until it must be native."""
    for _ in range(2):
        launch()
    assert is_native(launch)


class Count(int):
    pass


class Level(enum.IntEnum):
    LOW, HIGH = 1, 2


NUMBERS = {
    np.int64: [
        *(0, -1, 2**63 - 1, -(2**63), True, False, Count(7), Level.LOW, Level.HIGH),
        *(np.True_, np.False_, np.int8(-3), np.uint8(200), np.int16(-300), np.uint16(60_000)),
        *(np.int32(-(2**31)), np.uint32(2**32 - 1), np.int64(-5), np.longlong(-6)),
    ],
    np.uint64: [2**63, 2**64 - 1, 5, np.uint64(2**64 - 2)],
    np.float32: [0.1, -0.0, 1e300, 1e-50, float("nan"), 3, np.float64(0.1)],
    np.float64: [
        *(0.1, np.float16(-0.1), np.float32(-0.1), np.float64(-0.1)),
        *(lw.bfloat16(-1.5), lw.float8_e4m3fn(-1.5), lw.float8_e5m2(-1.5)),
    ],
    np.complex64: [0.1 - 0.3j, np.complex64(1 - 2j), np.complex128(3 - 4j), 2.5],
}


@pytest.mark.parametrize("dtype", NUMBERS)
def test_every_kind_of_number(dtype):
    kernel, x = fresh(put), np.zeros(1, dtype)
    for value in NUMBERS[dtype]:
        settle(lambda value=value: kernel[1, 1](x, value))
    for value in NUMBERS[dtype]:
        assert is_native(lambda value=value: kernel[1, 1](x, value))
        with np.errstate(over="ignore"):
            assert x.tobytes() == np.array([value]).astype(dtype).tobytes(), repr(value)


def test_an_int_past_64_bits_is_not_wrapped():
    kernel, x = fresh(put), np.zeros(1, np.uint64)
    for value in (1, 2**63):
        settle(lambda value=value: kernel[1, 1](x, value))
    for value in (2**64, -(2**63) - 1, 2**64 + 2**63):
        with pytest.raises(lw.LaunchError, match="`value` is"):
            kernel[1, 1](x, value)


def test_a_narrow_scalar_as_an_index_and_a_bound():
    @lw.kernel
    def mark(x, index):
        x[index] = 1

    for cls in (np.int8, np.int32, int):
        x = np.zeros(300)
        settle(lambda x=x, cls=cls: mark[1, 1](x, cls(5)))
        mark[1, 1](x, cls(-2))
        assert np.flatnonzero(x).tolist() == [5, 298]
        with pytest.raises(lw.KernelError):
            mark[1, 1](x[:100], cls(-101))


ARRAYS = {
    "dense": lambda: np.zeros(8, np.float32),
    "other dtype": lambda: np.zeros(8, np.int32),
    "other name for a dtype": lambda: np.zeros(8, np.longlong),
    "its usual name": lambda: np.zeros(8, np.int64),
    "unpickled": lambda: pickle.loads(pickle.dumps(np.zeros(8, np.float32))),
    "stepped": lambda: np.zeros(16, np.float32)[::2],
    "reversed": lambda: np.zeros(8, np.float32)[::-1],
    "offset": lambda: np.zeros(9, np.float32)[1:],
    "unaligned": lambda: np.zeros(33, np.uint8)[1:].view(np.float32),
    "subclass": lambda: np.zeros(8, np.float32).view(np.recarray),
    "empty": lambda: np.zeros(0, np.float32),
}


def test_one_kernel_meets_every_kind_of_array():
    kernel = fresh(add_one)
    for make in ARRAYS.values():
        settle(lambda make=make: kernel[1, 8](make()))
    for name, make in ARRAYS.items():
        x = make()
        assert is_native(lambda x=x: kernel[1, 8](x)), name
        assert (x == 1).all(), name
    kernel[1, 8](rows := np.zeros((8, 2), np.float32))
    assert (rows == 1).all()
    frozen = np.zeros(8, np.float32)
    frozen.flags.writeable = False
    with pytest.raises(lw.LaunchError, match="read-only"):
        kernel[1, 8](frozen)
    with pytest.raises(lw.LaunchError, match="byte order"):
        kernel[1, 8](np.zeros(8, np.dtype(np.float32).newbyteorder()))
    with pytest.raises(lw.LaunchError, match="mask"):
        kernel[1, 8](np.ma.zeros(8, np.float32))


def test_buffers():
    kernel, data = fresh(add_one), bytearray(4)
    for _ in range(REPEATS):
        kernel[1, 4](data)
        kernel[1, 4](memoryview(data)[::2])
    data.append(0)
    assert list(data) == [2 * REPEATS, REPEATS] * 2 + [0]


SHARED_COPY = fresh(copy_2d)
SLICES = st.builds(slice, st.integers(0, 5), st.none(), st.sampled_from([1, 1, 2, -1]))


@given(rows=SLICES, columns=SLICES, transposed=st.booleans())
def test_random_views(rows, columns, transposed):
    source, whole = np.arange(64.0).reshape(8, 8), np.zeros((8, 8))
    source = source.T if transposed else source
    expected = whole.copy()
    expected[rows, columns] = source[rows, columns]
    for _ in range(3):
        whole[:] = 0
        SHARED_COPY.over(whole[rows, columns].shape)(source[rows, columns], whole[rows, columns])
        assert (whole == expected).all()


def test_facts_are_checked():
    kernel, x = fresh(copy), np.zeros(16)
    settle(lambda: kernel[1, 16](np.ones(8), x[:8]))
    for _ in range(REPEATS):
        with pytest.raises(lw.KernelError):
            kernel[1, 16](np.ones(7), x[:8])
    assert not x[8:].any()


def test_a_slower_variant_does_not_hide_a_faster_one():
    kernel, x, y = fresh(copy), np.zeros(8), np.zeros(8)
    settle(lambda: kernel[1, 8](x, x))
    assert not is_native(lambda: kernel[1, 8](x, y))
    settle(lambda: kernel[1, 8](x, y))
    assert is_native(lambda: kernel[1, 8](x, x))


WORDS = st.sampled_from([0, 1, -1, 5, 2**31, 2**60, -(2**60), 2**62, 2**63 - 1, -(2**63)])


@given(words=st.lists(WORDS, min_size=8, max_size=8), constant=st.sampled_from([0, -3, 2**62]))
def test_a_fact_never_holds_wrongly(words, constant):
    a, b = words[:2]
    for polynomial, value in (
        ({(): constant, (0,): 1, (1,): -1}, constant + a - b),
        ({(): constant, (0,): -1}, constant - a),
        ({(): constant, (0, 1): -2}, constant - 2 * a * b),
    ):
        facts = Facts(8, ())
        facts.assume(polynomial)
        holds = record.failing_fact(words, record.encode_facts(facts), 0) < 0
        assert holds <= (value >= 0)
        if max(abs(a), abs(b)) < 100:
            assert holds == (value >= 0)


def test_keywords_and_defaults():
    def affine(x, scale=2, *, shift=1):
        x[0] = scale * 10 + shift

    kernel, x = fresh(affine), np.zeros(1)
    calls = [
        (21, lambda: kernel[1, 1](x)),
        (31, lambda: kernel[1, 1](x, 3)),
        (41, lambda: kernel[1, 1](x, scale=4)),
        (25, lambda: kernel[1, 1](x, shift=5)),
        (67, lambda: kernel[1, 1](x, scale=6, shift=7)),
        (76, lambda: kernel[1, 1](x, shift=6, scale=7)),
        (89, lambda: kernel[1, 1](**{"shift": 9, "x": x, "".join("scale"): 8})),
    ]
    for _, launch in calls:
        settle(launch)
    for expected, launch in calls:
        assert is_native(launch)
        assert x[0] == expected
    affine.__defaults__, affine.__kwdefaults__ = (5,), {"shift": 4}
    kernel[1, 1](x)
    assert x[0] == 54
    affine.__defaults__ = None
    with pytest.raises(lw.LaunchError, match="missing its argument `scale`"):
        kernel[1, 1](x)


def test_constants_are_told_apart():
    @lw.kernel
    def measure(x, value: lw.Const[object]):
        x[0] = len(repr(value)) if isinstance(value, str) else value

    x = np.zeros(1)
    texts = "1000", "1001", "1000.0", "0.0", "-0.0", "True", "1", "np.float32(0.1)"
    for text in texts:
        settle(lambda text=text: measure[1, 1](x, eval(text)))
    for text in texts:  # Evaluating again gives an equal object, and not the same one.
        assert is_native(lambda text=text: measure[1, 1](x, eval(text)))
        assert x.tobytes() == np.float64(eval(text)).tobytes()


class Pair(NamedTuple):
    array: np.ndarray
    step: float


@dataclasses.dataclass(frozen=True)
class Box:
    array: np.ndarray
    step: float


@pytest.mark.parametrize("cls", [Pair, Box])
def test_records_as_arguments(cls):
    @lw.kernel
    def advance(item, others):
        item.array[0] += item.step + sum(others)

    x = np.zeros(1)
    for step in range(10):
        advance[1, 1](cls(x, float(step)), (1, 2.0))
    y = np.zeros(1)
    assert is_native(lambda: advance[1, 1](cls(y, 0.5), (10, 20.0)))
    advance[1, 1](cls(y, 0.5), (100, 200.0, 300))
    assert (x[0], y[0]) == (75, 631)


def test_every_spelling_of_a_configuration(torch):
    kernel, x = fresh(add_one), np.zeros(8)
    settle(lambda: kernel[1, 8](x))
    settle(lambda: kernel.over(8)(x))
    for launch in (
        *(kernel[np.int32(2), np.uint8(4)], kernel[(2,), (4, 1, 1)], kernel[True, 8, None]),
        *(kernel[torch.Size([2, 1]), 4, 0, 0], kernel.over((8,)), kernel.over(np.int64(8))),
    ):
        assert is_native(lambda launch=launch: launch(x))
    kernel[[2], [4]](x)
    kernel.over((8, 1))(x)
    assert x.tolist() == [14] * 8


def test_a_stored_configuration_becomes_native():
    launch, x = fresh(add_one)[1, 8], np.zeros(8)
    settle(lambda: launch(x))


@pytest.mark.parametrize("knows_layout", [True, False])
def test_torch_tensors_that_only_look_alike(torch, monkeypatch, knows_layout):
    assert torch_layout.layout_for(torch.ones(1)) is not None
    if not knows_layout:
        monkeypatch.setattr(torch_layout, "layout_for", lambda _: None)
    kernel, x, y = fresh(copy), torch.ones(8), torch.zeros(8)
    settle(lambda: kernel[1, 8](x, y))
    with torch.inference_mode():
        assert is_native(lambda: kernel[1, 8](torch.ones(8), y))
    followed = x.clone().requires_grad_() * 2
    with torch.no_grad():
        assert is_native(lambda: kernel[1, 8](followed, y))
    assert is_native(lambda: kernel[1, 8](torch.ones(0), torch.ones(0)))
    freed = torch.ones(12)[4 * knows_layout :][:8]
    freed.untyped_storage().resize_(0)
    for odd in (torch._neg_view(x), x.to("meta"), x.to_sparse(), freed):
        with pytest.raises(lw.LaunchError, match="`source` cannot be passed"):
            kernel[1, 8](odd, y)
    assert y.tolist() == [2] * 8


def test_torch_tensors_that_change_under_the_launcher(torch, torch_device):
    kernel, x = fresh(add_one), torch.zeros(8, device=torch_device)
    settle(lambda: kernel[1, 16](x))
    x.resize_(16).zero_()
    kernel[1, 16](x)
    assert x.tolist() == [1] * 16
    x.data = torch.zeros(16, dtype=torch.int32, device=torch_device)[4:12]
    kernel[1, 16](x)
    assert x.tolist() == [1] * 8
    original = torch.zeros(8, device=torch_device)
    copied_on_write = torch._lazy_clone(original)
    kernel[1, 16](copied_on_write)
    assert (original.sum().item(), copied_on_write.sum().item()) == (0, 8)


def test_a_torch_tensor_of_many_axes(torch, torch_device):
    @lw.kernel
    def last(x):
        x[-1, -1, -1, -1, -1, -1] += 1

    x = torch.zeros((2,) * 6, device=torch_device)
    settle(lambda: last[1, 1](x))
    assert x.flatten().tolist() == [0] * 63 + [3]


def test_an_interrupt_is_not_swallowed():
    class Size:
        interrupts = 0

        def __index__(self):
            if self.interrupts:
                self.interrupts -= 1
                raise KeyboardInterrupt
            return 8

    kernel, x, size = fresh(add_one), np.zeros(8), Size()
    settle(lambda: kernel[1, size](x))
    size.interrupts = 1
    with pytest.raises(KeyboardInterrupt):
        kernel[1, size](x)


def test_launches_leak_nothing(torch):
    settings = {"table": np.ones(8), "offsets": [1000, 2000]}

    @lw.kernel
    def mix(a, x, y, pair, name: lw.Const[str]):
        i = gpu.global_id(0)
        y[i] = (a * x[i]).real + settings["table"][i] + settings["offsets"][1] + pair[0] + len(name)

    failing, where = fresh(store_at), np.array([99])
    a, x, y, pair, name = 1j, torch.ones(8), np.zeros(8), (1.5, 2), "".join("name")
    watched = a, x, y, pair, pair[0], name, where, settings, *settings.values(), gpu

    def run(times):
        for _ in range(times):
            mix[1, (8,), 0](a, x, y, pair, name="".join(name))
            mix[1, 8](a, x, y[::-1], pair, name)
        for _ in range(times // 10):
            with pytest.raises(lw.KernelError):
                failing[1, 1](y, where)
        # NumPy's `item` looks a method up by a new string each time, which this cache keeps.
        (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
        gc.collect()
        return [*map(sys.getrefcount, watched)], sys.getrefcount(None), sys.getrefcount(False)

    before = run(50)
    assert is_native(lambda: mix[1, 8](a, x, y[::-1], pair, name))
    tracemalloc.start()
    try:
        after = run(1000)
        grown = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert after[0] == before[0]
    assert np.allclose(after[1:], before[1:], rtol=0, atol=100)
    assert grown < 4000


def test_no_argument_is_kept(torch):
    @lw.kernel
    def apply(function, box, x):
        x[0] = function(box.array[0])

    gc.collect()
    gc.disable()  # An array may be huge, so it must not have to wait for the collector.
    try:
        for _ in range(REPEATS):
            box, x = Box(np.ones(1), 1.0), torch.zeros(1)
            references = [weakref.ref(each) for each in (box, box.array, x)]
            apply[1, 1](lambda value: value + 1, box, x)
            del box, x
            assert [each() for each in references] == [None] * 3
    finally:
        gc.enable()


def test_a_kernel_and_what_it_captures_are_collected():
    def make():
        table = np.ones(8)

        @lw.kernel
        def look_up(x):
            x[0] = table[0]

        for each in (look_up, look_up.on("cpu")):
            settle(lambda each=each: each[1, 1](np.zeros(1)))
        return [weakref.ref(each) for each in (look_up, look_up.function, table)]

    references = make()
    gc.collect()
    assert [each() for each in references] == [None] * 3


def test_more_kinds_than_there_is_room_for():
    kernel = fresh(saxpy)
    kinds = [type("Kind", (np.ndarray,), {}) for _ in range(70)]
    for cls in (*kinds, kinds[0]):
        x = np.ones(4).view(cls)
        settle(lambda x=x: kernel[1, 4](1.0, x, x))
        assert x.tolist() == [8] * 4
