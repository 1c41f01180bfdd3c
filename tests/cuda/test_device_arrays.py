"""Device arrays: whatever is done to one is done to a NumPy array too, and they must agree."""

import copy
import pickle

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices
from numpy.testing import assert_array_equal

import lanewise as lw
from lanewise import cuda
from lanewise.cuda.cudadrv import devicearray, driver
from lanewise.cuda.kernels.transpose import transpose
from tests.machine import PLACES
from tests.runtime.launch_kit import REPEATS, is_native

SHAPE = 3, 4, 5
INNER = np.dtype([("flag", "?"), ("cells", "f4", (2, 3))])
RECORD = np.dtype([("count", "i2"), ("inner", INNER), ("name", "U3")], align=True)


@pytest.fixture(autouse=True, scope="module", params=[*PLACES, "sim:sm_90a"])
def where(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LANEWISE_PLACE", request.param)
        yield request.param


def counted(shape=SHAPE, dtype=np.int32):
    return np.arange(np.prod(shape)).astype(dtype).reshape(shape)


def same(device, host):
    assert_array_equal(device.copy_to_host(), host, strict=True)


@pytest.fixture(scope="module")
def add_one(where):
    @cuda.jit
    def add_one(x):
        i = cuda.grid(1)
        if i < len(x):
            x[i] += 1

    return add_one


INPUTS = {
    "C": counted(),
    "F": np.asfortranarray(counted()),
    "permuted": counted().transpose(1, 2, 0),
    "strided": counted()[::-1, 1::2, ::-2],
    "broadcast": np.broadcast_to(counted((4, 1))[::2], (3, 2, 5)),
    "empty": counted((3, 0, 2)),
    "no axes": np.array(2.5),
    "dates": counted(dtype="M8[s]"),
    "swapped": counted(dtype=">i2"),
    "text": np.array(["a", "bcd"]),
    "bfloat16": counted(dtype=ml_dtypes.bfloat16),
}


@pytest.mark.parametrize("name", INPUTS)
def test_there_and_back(name):
    host = INPUTS[name]
    array = cuda.to_device(host)
    same(array, host)
    assert (array.shape, array.size, array.nbytes) == (host.shape, host.size, host.nbytes)
    assert array.alloc_size <= host.nbytes
    assert not host.flags.forc or array.strides == host.strides
    for order in "CF":
        assert_array_equal(array.copy_to_host(np.zeros(host.shape, host.dtype, order)), host)
    for make in cuda.device_array_like, cuda.pinned_array_like, cuda.managed_array_like:
        assert name in ("broadcast", "empty") or make(host).strides == np.empty_like(host).strides


def test_it_is_a_copy_with_memory_of_its_own(add_one):
    host = counted(6)
    array = cuda.to_device(host)
    host[:] = 0
    array.copy_to_host()[:] = 0
    twin, view = copy.deepcopy(array), copy.copy(array)[1::2]
    del array
    add_one[1, 8](view)
    same(view, counted(6)[1::2] + 1)
    same(twin, counted(6))
    assert cuda.to_device(twin) is twin and cuda.to_device(host, to=twin) is twin
    same(twin, host)


@settings(max_examples=60)
@given(st.data())
def test_indexing_reads_what_numpy_reads(data):
    host = counted()
    array = cuda.to_device(host)
    while isinstance(host, np.ndarray) and data.draw(st.booleans()):
        key = data.draw(basic_indices(host.shape, allow_newaxis=True))
        host, array = host[key], array[key]
    if isinstance(host, np.ndarray):
        same(array, host)
        assert not host.size or array.strides == host.strides
        assert array.flags == {name: host.flags[name] for name in array.flags}
    else:
        assert (type(array), array) == (type(host), host)


@settings(max_examples=15)
@given(basic_indices(SHAPE), st.sampled_from(["number", "zero", "host", "row", "device"]))
def test_assignment_writes_what_numpy_writes(key, kind):
    host = counted()
    array, shape = cuda.to_device(host), np.shape(host[key])
    values = {"number": -7.5, "zero": 0, "row": -counted(shape[-1:] or ())}
    host[key] = value = values.get(kind, -counted(shape))
    array[key] = cuda.to_device(value) if kind == "device" else value
    same(array, host)


def test_assignment_between_overlapping_views_and_dtypes():
    host = counted(12)
    array = cuda.to_device(host)
    for target, source in [
        (np.s_[1:], np.s_[:-1]),
        (np.s_[::-1], np.s_[:]),
        (np.s_[:], np.s_[3:4]),
    ]:
        host[target], array[target] = host[source].copy(), array[source]
        same(array, host)
    array[:] = cuda.to_device(np.linspace(-9, 9, 12))
    same(array, np.linspace(-9, 9, 12).astype(np.int32))


def test_a_sparse_view_of_a_large_array():
    host = counted((3, 40_000))
    array, out = cuda.to_device(host), np.zeros((4, 3), np.int32)
    array[::-1, 7:9].copy_to_host(out.T[:, ::2])
    assert_array_equal(out.T, np.insert(host[::-1, 7:9], [1, 2], 0, axis=1))
    array[1] = host[1] = 0x01020304
    array[:, 5].copy_to_device(host[:, 6])
    host[:, 5] = host[:, 6]
    same(array, host)


@pytest.mark.parametrize(
    "change",
    [
        lambda a: a.reshape(6, -1),
        lambda a: a.reshape((60,)).reshape(5, 12, order="F"),
        lambda a: a[:, :, ::2].reshape(12, 3),
        lambda a: a[:1, :1, :1].reshape(1),
        lambda a: a.ravel(),
        lambda a: a[:1, :, 2:3].squeeze(),
        lambda a: a[:1, :, 2:3].squeeze(2),
        lambda a: a[::2, :, 1:].view(np.int64),
        lambda a: a[:, ::-1].view(np.uint8),
    ],
)
def test_views_share_memory(change):
    host = counted()
    array = cuda.to_device(host)
    view, expected = change(array), change(host)
    same(view, expected)
    assert view.strides == expected.strides
    view[(-1,) * view.ndim] = expected[(-1,) * view.ndim] = 99
    same(array, host)


def test_a_transpose_is_a_copy_in_c_order():
    host = counted((4, 6))
    array = cuda.to_device(host)
    turned = array[:, ::2].T
    array[:] = 0
    same(turned, host[:, ::2].T)
    assert turned.is_c_contiguous()
    same(transpose(turned, cuda.device_array((4, 3), np.int32, order="F")), host[:, ::2])
    same(np.transpose(cuda.to_device(counted()), (1, 2, 0)), counted().transpose(1, 2, 0))


def test_split():
    parts = [each.copy_to_host().tolist() for each in cuda.to_device(np.arange(5)).split(2)]
    assert parts == [[0, 1], [2, 3], [4]]


def test_records_and_their_fields():
    host = np.zeros(3, RECORD)
    array = cuda.to_device(host)
    for each in host, array:
        each[1]["count"], each[2]["name"] = 5, "xy"
        each[1]["inner"]["cells"][1] = [1, 2, 3]
        each["inner"]["flag"][::2] = True
    same(array, host)
    same(array[::-2], host[::-2])
    assert isinstance(record := array[1], devicearray.DeviceRecord)
    assert (record["count"], record[0], array[2]["name"]) == (5, 5, "xy")
    assert record.copy_to_host(np.zeros(1, RECORD)[0]) == host[1]
    assert cuda.to_device(host[2]).copy_to_host() == host[2]


def test_copies_of_plain_bytes():
    first, second = cuda.device_array(4, np.int16), cuda.device_array(4, np.int16)
    driver.host_to_device(first, np.arange(4, dtype=np.int16), 8)
    driver.device_memset(second, 1, driver.device_memory_size(second))
    driver.device_to_device(second, first[1:], 4)
    driver.device_to_host(out := bytearray(8), second, 8)
    assert np.frombuffer(out, np.int16).tolist() == [1, 2, 257, 257]
    same(devicearray.DeviceNDArray(2, 4, np.int16, gpu_data=second.gpu_data), np.int16([1, 257]))


@pytest.mark.parametrize(
    ("error", "misuse"),
    [
        (IndexError, lambda a: a[3]),
        (IndexError, lambda a: a[0, 0, 0, 0]),
        (TypeError, lambda a: a[[0, 1]]),
        (TypeError, lambda a: a[np.array([1])]),
        (TypeError, lambda a: a[True]),
        (KeyError, lambda a: a["x"]),
        (NotImplementedError, lambda a: a[:, :2].reshape(-1)),
        (NotImplementedError, lambda a: a[0, 0, ::2].ravel()),
        (ValueError, lambda a: a.reshape(7)),
        (ValueError, lambda a: a.view(np.int64)),
        (ValueError, lambda a: a[..., ::2].view(np.int8)),
        (ValueError, lambda a: a.setitem(0, np.ones(3))),
        (ValueError, lambda a: a.copy_to_host(counted((5, 4, 3)))),
        (ValueError, lambda a: a.copy_to_host(np.broadcast_to(np.int32(0), SHAPE))),
        (ValueError, lambda a: a.copy_to_device(counted(0))),
        (TypeError, lambda a: a.copy_to_device(counted(dtype=np.float32))),
        (ValueError, lambda a: devicearray.DeviceNDArray(61, 4, np.int32, gpu_data=a.gpu_data)),
        (ValueError, lambda a: driver.device_memset(a, 0, 241)),
        (TypeError, pickle.dumps),
        (TypeError, lambda _: cuda.to_device(np.array([None]))),
        (TypeError, lambda _: cuda.to_device(np.ma.array([1]))),
        (TypeError, lambda _: cuda.device_array((2.0, 3))),
        (ValueError, lambda _: cuda.device_array(-1)),
        (ValueError, lambda _: cuda.device_array(3, order="K")),
        (MemoryError, lambda _: cuda.device_array(1 << 55)),
        (lw.LaunchError, lambda _: cuda.device_array(3, stream="fast")),
    ],
)
def test_misuse(error, misuse):
    array = cuda.to_device(counted())
    with pytest.raises(error):
        misuse(array)
    same(array, counted())


def test_a_dtype_that_kernels_do_not_take(add_one):
    for _ in range(REPEATS):
        add_one[1, 1](cuda.to_device(np.zeros(3, np.float32)))
    with pytest.raises(lw.LaunchError, match=">f4"):
        add_one[1, 1](cuda.device_array(3, ">f4"))


@pytest.mark.parametrize("make", [cuda.device_array, cuda.mapped_array, cuda.managed_array])
def test_launches_run_no_python(make, where, add_one):
    stream, array = cuda.stream(), make(8, np.int32)
    array[:] = 0
    for _ in range(REPEATS):
        add_one[1, 8, stream](array)
    view = array[4:]  # One that no launch has seen.
    assert is_native(lambda: add_one[1, 8, stream](view)) or where.startswith("sim")
    stream.synchronize()
    same(array, np.int32([REPEATS] * 4 + [REPEATS + 1] * 4))


def test_a_copy_of_a_mapped_array_is_an_ordinary_one(add_one):
    mapped = cuda.mapped_array(8, np.int32)
    mapped[:] = 1
    for _ in range(REPEATS):
        add_one[1, 8](mapped)
    cuda.synchronize()
    for plain in mapped.copy(), mapped + 0, pickle.loads(pickle.dumps(mapped)):
        add_one[1, 8](plain)
        assert plain.tolist() == [REPEATS + 2] * 8 and not cuda.is_cuda_array(plain)
    assert cuda.is_cuda_array(mapped[::2]) and cuda.to_device(mapped) is mapped
    assert type(mapped.sum()) is np.int64


def test_host_arrays_that_are_mapped_or_pinned_for_a_while(add_one):
    host, stream = counted(8), cuda.stream()
    with cuda.mapped(host[::-2], stream=stream) as array:
        add_one[1, 8, stream](array)
    assert host.tolist() == [0, 2, 2, 4, 4, 6, 6, 8]
    with cuda.pinned(host), stream.auto_synchronize():
        add_one[1, 8, stream](array := cuda.to_device(host, stream))
        array.copy_to_host(host)
    assert host.tolist() == [1, 3, 3, 5, 5, 7, 7, 9]


def test_other_kernels_and_fused_functions_take_them():
    @lw.kernel
    def double(x):
        x[lw.gpu.global_id(0)] *= 2

    array = cuda.to_device(counted(8, np.float32))
    double.over(8)(array)
    result = lw.fuse(lambda x: x[::2] + 1)(array)
    same(result, 4 * counted(4, np.float32) + 1)
