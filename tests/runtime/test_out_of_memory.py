"""Running out of a GPU's memory is a MemoryError, after which the same call can succeed."""

import ctypes
import functools
import itertools

import numpy as np
import pytest
from launch_kit import REPEATS, add_one, fresh, store_at

import lanewise as lw
from lanewise import cuda as numba_cuda
from lanewise import gpu
from lanewise.runtime import places
from tests.runtime.fake_driver import OUT_OF_MEMORY, DeviceArray, FakeCuda

pytestmark = pytest.mark.usefixtures("quick_collections")
STREAM = 1 << 40
NEED_MEMORY = (
    *("cuMemAlloc_v2", "cuMemHostAlloc", "cuMemAllocManaged", "cuModuleLoadDataEx"),
    *("cuStreamCreate", "cuEventCreate", "cuLaunchKernel", "cuLaunchKernelEx"),
    "cuDevicePrimaryCtxRetain",
)


def speaks(x):
    print(x[x[0]])


def steps(x, STEP: lw.Const[int]):
    x[gpu.global_id(0)] += STEP


def repeatedly(launch, *arguments):
    return lambda: [launch(*arguments) for _ in range(REPEATS)]


def on_device(size=4):
    return DeviceArray(np.zeros(size, np.int32))


def tuning(number):
    kernel = lw.autotune(STEP=[1, number + 2])(lw.kernel(steps))

    def call():
        kernel[1, 4, STREAM](on_device())
        assert not any(each.reason for each in kernel.results[0].timings)

    return call


def numba_arrays():
    with numba_cuda.stream().auto_synchronize():
        numba_cuda.to_device(np.zeros(4)).copy_to_host()
        numba_cuda.pinned_array(4), numba_cuda.mapped_array(4), numba_cuda.managed_array(4)


CALLS = {
    "host arrays": lambda _: repeatedly(fresh(add_one).on("cuda")[1, 4], np.zeros(4)),
    "channels": lambda _: repeatedly(fresh(speaks)[1, 1], on_device()),
    "fused": lambda _: repeatedly(lw.fuse(lambda x: x - x.max()).on("cuda"), np.zeros(9)),
    "tuning": tuning,
    "numba": lambda _: numba_arrays,
}


def running_out(wanted):
    """A driver whose memory runs out at its call of that number, until `short` is cleared."""
    fake, calls = FakeCuda(), itertools.count()
    fake.short = []

    def failing(body):
        @functools.wraps(body)
        def call(*arguments):
            if next(calls) == wanted:
                fake.short.append(body)
            return OUT_OF_MEMORY if fake.short else body(*arguments)

        return call

    for name in NEED_MEMORY:
        setattr(fake, f"_{name}", failing(getattr(fake, f"_{name}")))
    return fake


@pytest.mark.parametrize("name", CALLS)
def test_at_each_call_of_the_driver(name, monkeypatch):
    monkeypatch.setenv("LANEWISE_PLACE", "cuda")
    for wanted in range(16):
        fake, call = running_out(wanted).install(monkeypatch), CALLS[name](wanted)
        try:
            call()
        except MemoryError as error:
            assert isinstance(error, lw.LaunchError)
        else:
            assert wanted > 3 and not fake.short
            break
        fake.short.clear()
        call()
        device = places.device("cuda")
        if (reports := device._reports).faults:  # It has the doorbell's address, and no fault.
            doorbell = ctypes.addressof(reports.doorbell.contents)
            assert device._words.read(reports.faults, 2) == [doorbell, 0]


def test_on_a_real_gpu(torch_gpu, gpu_place):
    """Nothing is ever touched, so neither the host nor the device is short of memory."""
    too_much = 2 * places.device(gpu_place).memory_info()[1]
    column = torch_gpu.zeros(int(too_much**0.5), dtype=torch_gpu.int8, device="cuda")
    outer = lw.fuse(lambda x: x[:, None] + x[None, :])
    with pytest.raises(torch_gpu.OutOfMemoryError):
        outer(column)
    with pytest.raises(MemoryError):
        numba_cuda.device_array(too_much, np.int8)
    spread = np.lib.stride_tricks.as_strided(np.zeros(1), (2,), (too_much // 8 * 8,))
    launch = fresh(store_at).on(gpu_place)[1, 1]
    with pytest.raises(MemoryError):
        launch(spread, np.zeros(1, int))
    launch(x := np.zeros(2), np.ones(1, int))
    assert x.tolist() == [0, 7] and outer(column[:2] + 1).tolist() == [[2, 2]] * 2
