"""Records, times and pointers as numba's programs use them. tests/language has the core's tests."""

import numpy as np
import pytest

from lanewise import cuda, types

BODY = np.dtype([("mass", np.float32), ("id", np.int64), ("at", np.float64, 3)], align=True)


def test_signatures_device_arrays_and_device_records():
    body = types.from_dtype(BODY)

    @cuda.jit(types.void(body, body), device=True)
    def pull(one, other):
        one.at += other.at

    @cuda.jit((body[:], body))
    def step(bodies, sun):
        common = cuda.shared.array(4, body)
        i = cuda.grid(1)
        common[i] = bodies[i]
        pull(common[i], sun)
        bodies[i] = common[i]
        if i == 0:
            sun.id += 1

    bodies, sun = np.zeros(4, BODY), np.array([(2, 5, (1, 2, 3))], BODY)
    bodies["at"] = np.arange(12).reshape(4, 3)
    there, sun_there = cuda.to_device(bodies), cuda.to_device(sun[0])
    for given in (sun[0], *[sun_there] * 4):
        step[1, 4](there, given)
    np.testing.assert_array_equal(there.copy_to_host()["at"], bodies["at"] + 5 * sun["at"])
    assert (sun[0]["id"], sun_there.copy_to_host()["id"]) == (6, 9)
    with pytest.raises(TypeError, match="No matching definition"):
        step[1, 4](there, np.zeros(1, "f4,i8")[0])


def test_a_signature_converts_a_time():
    @cuda.jit((types.NPTimedelta("s"), types.int64[:]))
    def count(span, out):
        out[0] = np.int64(span)

    count[1, 1](np.timedelta64(3, "m"), out := np.zeros(1, np.int64))
    assert out[0] == 180


def test_arrays_over_a_pointer():
    @cuda.jit((types.CPointer(types.int32), types.uint64, types.int64))
    def number(pointer, address, rows):
        first, second = cuda.carray(pointer, (rows, 3)), cuda.farray(address, (3, rows), np.int32)
        first[1, 0] = first.size
        second[2, 0] = second[0, 1] + 1

    x = cuda.to_device(np.zeros(6, np.int32))
    address = int(x.gpu_data.device_pointer)
    number[1, 1](address, address, 2)
    assert x.copy_to_host().tolist() == [0, 0, 7, 6, 0, 0]
