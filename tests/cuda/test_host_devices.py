"""Which device `lanewise.cuda` uses, its streams and memory, and sharing with other libraries."""

import asyncio
import ctypes
import gc
import multiprocessing
import os
import threading
import types
import warnings
import weakref

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda
from lanewise.backends.nvidia import driver, presence
from lanewise.cuda.host import contexts, devices
from lanewise.runtime import dlpack
from tests.machine import GPUS, torch_on
from tests.runtime.fake_driver import CONTEXT, PROCESSORS
from tests.runtime.launch_kit import REPEATS, is_native

MEGABYTE = 1 << 20
needs_nvidia = pytest.mark.skipif("cuda" not in GPUS, reason="needs an NVIDIA GPU")


def _add_one(x):
    i = cuda.grid(1)
    if i < len(x):
        x[i] += 1


@cuda.jit
def slowly_fill(x, value):
    for _ in range(200):
        cuda.nanosleep(100_000)
    x[cuda.grid(1)] = value


@pytest.fixture(autouse=True)
def undecided(monkeypatch):
    """As in a new process, with nothing in the environment."""
    monkeypatch.delenv("LANEWISE_PLACE", raising=False)
    monkeypatch.setattr(devices, "_notice_given", threading.Lock())
    monkeypatch.setattr(contexts, "_contexts", {})
    devices._has_gpu.cache_clear()
    yield
    devices._has_gpu.cache_clear()


@pytest.fixture
def at(place, monkeypatch):
    monkeypatch.setenv("LANEWISE_PLACE", place)
    return place


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """A folder that stands for the device files and the PCI bus of a machine with no driver."""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(presence, "DEVICE_FILES", str(tmp_path / "nvidia[0-9]*"))
    monkeypatch.setattr(presence, "PCI_DEVICES", str(tmp_path / "pci*"))
    monkeypatch.setattr(driver, "unstarted", lambda: None)
    return tmp_path


@pytest.fixture
def gpu(machine, fake):
    fake.total_bytes = 160 * MEGABYTE
    yield fake
    gc.collect()  # Later, what is dropped would hand its fake handle to a real driver.


def plug_in(machine, vendor="0x10de", kind="0x030200", owner="nouveau"):
    (card := machine / "pci0").mkdir()
    (card / "vendor").write_text(vendor)
    (card / "class").write_text(kind)
    (card / "driver").symlink_to(machine / owner)


def assert_on_the_cpu():
    with warnings.catch_warnings(record=True) as notices:
        warnings.simplefilter("always")
        assert not cuda.is_available() and cuda.cuda_error() is None and not notices
        array = cuda.to_device([1, 2])
        assert devices.place() == "cpu"
    assert [(each.category, each.filename) for each in notices] == [(cuda.NoGpuWarning, __file__)]
    assert not hasattr(array, "__cuda_array_interface__")


def assert_refused(reason):
    for _ in range(2):
        with pytest.raises(cuda.CudaSupportError, match=f"(?s){reason}.*LANEWISE_PLACE=cpu"):
            cuda.to_device([1])
    assert not cuda.is_available() and reason in cuda.cuda_error()


@pytest.mark.parametrize(
    "card", [None, {"vendor": "0x8086"}, {"kind": "0x040300"}, {"owner": "nvidia"}]
)
def test_with_no_gpu_there_is_one_notice(machine, card):
    if card:
        plug_in(machine, **card)
    assert_on_the_cpu()


@pytest.mark.parametrize("install", [plug_in, lambda machine: (machine / "nvidia0").touch()])
def test_a_gpu_with_no_driver_is_an_error(machine, install, monkeypatch):
    install(machine)
    assert_refused("driver was not found")
    monkeypatch.setenv("LANEWISE_PLACE", "cpu")
    assert cuda.to_device([1])[0] == 1


@pytest.mark.parametrize(
    ("code", "card", "visible", "is_error"),
    [
        (803, False, None, True),
        (100, True, None, True),
        (100, False, None, False),
        (100, True, "7", False),
        (803, True, "", False),
    ],
)
def test_a_driver_that_does_not_start(machine, gpu, monkeypatch, code, card, visible, is_error):
    gpu._cuInit = lambda: code
    if card:
        plug_in(machine)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert_refused("did not start") if is_error else assert_on_the_cpu()


def test_numbas_switch_disables_the_gpu(gpu, monkeypatch):
    monkeypatch.setattr("lanewise.cuda.config.DISABLE_CUDA", True)
    assert_refused("NUMBA_DISABLE_CUDA")


def test_a_forked_process_is_refused(gpu, monkeypatch):
    assert cuda.is_available() and devices.place() == "cuda"
    monkeypatch.setattr(os, "getpid", lambda: -1)
    with pytest.raises(cuda.CudaSupportError, match="forked"):
        cuda.to_device([1])


def test_selecting_and_asking_a_gpu(gpu, capsys):
    (device,) = cuda.list_devices()
    assert (device.name, device.compute_capability) == ("NVIDIA H100", (9, 0))
    assert (device.MULTIPROCESSOR_COUNT, gpu.context) == (PROCESSORS, 0)
    with cuda.gpus[0]:
        assert gpu.context == CONTEXT
    assert gpu.context == 0
    assert cuda.select_device(0) == device == cuda.get_current_device()
    assert gpu.context == CONTEXT and not hasattr(device, "NO_SUCH_THING")
    with pytest.raises(cuda.CudaSupportError, match="no device 1"):
        cuda.select_device(1)


def test_a_device_answers_what_launches_need(at, capsys):
    device = cuda.select_device(0)
    array = cuda.to_device(np.zeros(device.MAX_THREADS_PER_BLOCK))
    cuda.jit(_add_one)[1, len(array)](array)
    assert array[-1] == 1 and device.WARP_SIZE in (32, 64) and device.MULTIPROCESSOR_COUNT > 0
    free, total = cuda.current_context().get_memory_info()
    assert 0 < free <= total and len(device.uuid) == 40
    assert cuda.detect() == (at != "cpu")
    assert ("Found 0 " in capsys.readouterr().out) == (at == "cpu")
    cuda.close()
    assert array[0] == 1


def address_of(array):
    return array.device_ctypes_pointer.value


def test_memory_is_reused_only_after_the_device_was_waited_for(gpu):
    freed_at = {}
    for _ in range(100):
        address = address_of(cuda.device_array(1000))
        assert address not in freed_at or "synchronize" in gpu.log[freed_at[address] :]
        freed_at[address] = len(gpu.log)
    assert len(gpu.memory) <= 17 and gpu.log.count("synchronize") <= 100 // 16


def test_memory_that_is_kept_is_bounded_and_released(gpu):
    context = cuda.current_context()
    for size in range(1, 30):
        cuda.device_array(size * MEGABYTE, np.uint8)
        assert gpu.bytes_in_use() <= gpu.total_bytes / 16
    with cuda.defer_cleanup():
        waits = len(gpu.log)
        for _ in range(20):
            cuda.device_array(MEGABYTE, np.uint8)
        context.deallocations.clear()
        assert len(gpu.log) == waits and len(context.deallocations) == 20
    context.deallocations.clear()
    assert not gpu.memory


def test_running_out_of_memory(gpu):
    cycle = [cuda.device_array(100 * MEGABYTE, np.uint8)]
    cycle.append(cycle)
    with pytest.raises(MemoryError) as caught:
        cuda.device_array(100 * MEGABYTE, np.uint8)
    assert isinstance(caught.value, cuda.driver.CudaAPIError) and caught.value.code == 2
    del cycle
    cuda.device_array(MEGABYTE, np.uint8)
    assert cuda.device_array(160 * MEGABYTE, np.uint8).size == gpu.bytes_in_use()


def test_launches_with_host_arrays_reuse_their_memory(gpu):
    kernel, seen = cuda.jit(_add_one), set()
    gpu.on_launch = lambda launch: seen.update(gpu.memory) or 0
    for _ in range(4):
        kernel[1, 8](np.zeros(5 * MEGABYTE, np.uint8))
    assert seen == gpu.memory.keys() and "synchronize" not in gpu.log


def test_the_streams_that_launches_go_to(gpu):
    kernel, ours, theirs = cuda.jit(_add_one), cuda.stream(), cuda.external_stream(1 << 40)
    array = cuda.device_array(8, stream=ours)
    cases = [
        (kernel[1, 8], array, 0),
        (kernel[1, 8, ours], array, int(ours)),
        (kernel[1, 8], array.bind(theirs), int(theirs)),
        (kernel[1, 8, cuda.default_stream()], array.bind(theirs), 0),
        (kernel[1, 8, ours], cuda.mapped_array(8), int(ours)),
    ]
    for launch, argument, stream in cases:
        native = [is_native(lambda: launch(argument)) for _ in range(REPEATS)]  # noqa: B023
        assert native[-1] and {each.stream for each in gpu.launches[-REPEATS:]} == {stream}
    assert gpu.streams[int(ours)] == 0, "it must keep order with the default stream"


def test_a_launch_with_no_arrays_is_waited_for_only_if_it_may_report(gpu):
    def silent(address):
        pass

    def talkative(address):
        print(address)

    waits = []
    gpu._cuStreamSynchronize = lambda stream: waits.append(stream) or 0
    for function, expected in (silent, (True, False)), (talkative, (False, True)):
        launch = cuda.jit(function)[1, 1]
        native = [is_native(lambda: launch(8)) for _ in range(REPEATS)]  # noqa: B023
        assert (native[-1], 0 in waits) == expected


def test_streams_and_events_are_destroyed(gpu):
    for _ in range(5):
        cuda.event().record(cuda.stream())
    cuda.close()
    assert not gpu.streams and not gpu.events


def test_the_host_array_of_a_queued_copy_stays_alive(gpu):
    stream, host, status = cuda.stream(), np.ones(8), [600]
    gpu._cuEventQuery = lambda: status[0]
    array, watched = cuda.to_device(host, stream), weakref.ref(host)
    del host
    array.copy_to_device(np.ones(8))
    assert watched() is not None
    status[0] = 0
    stream.synchronize()
    assert watched() is None


def test_the_cuda_array_interface(gpu):
    record = np.dtype([("a", "i1"), ("b", "f8")], align=True)
    host, stream = np.array([(1, 2), (3, 4), (5, 6)], record), cuda.stream()
    array = cuda.to_device(host)
    assert array.__cuda_array_interface__["strides"] is None
    assert array.__cuda_array_interface__["stream"] is None
    assert array.bind(cuda.default_stream()).__cuda_array_interface__["stream"] == 1
    interface, waits = array.bind(stream)[::-2].__cuda_array_interface__, []
    gpu.cuStreamSynchronize = lambda handle: waits.append(handle.value) or 0
    cuda.from_cuda_array_interface(interface, sync=False)
    view = cuda.as_cuda_array(types.SimpleNamespace(__cuda_array_interface__=interface))
    assert waits == [int(stream)] == [int(view.stream)]
    assert view.copy_to_host().tolist() == host[::-2].tolist()
    with pytest.raises(NotImplementedError, match="Masked"):
        cuda.from_cuda_array_interface(interface | {"mask": array})
    with pytest.raises(TypeError, match="ndarray"):
        cuda.as_cuda_array(host)


def test_a_read_only_array_is_never_written(gpu):
    kernel, array = cuda.jit(_add_one), cuda.device_array(8)
    interface = array.__cuda_array_interface__ | {"data": (address_of(array), True)}
    locked = cuda.from_cuda_array_interface(interface, array)[:]
    for _ in range(REPEATS):
        kernel[1, 8](array)
    with pytest.raises(lw.LaunchError, match="read-only"):
        kernel[1, 8](locked)
    with pytest.raises(ValueError, match="read-only"):
        locked[0] = 1


def test_dlpack_names_the_gpu_and_keeps_the_array(gpu):
    array = cuda.device_array((4, 6), ml_dtypes.bfloat16)[1:, ::2]
    capsule, address, watched = array.__dlpack__(), address_of(array), weakref.ref(array._owner)
    del array
    tensor = dlpack.open_capsule(capsule)[0]
    assert (tensor.data, tensor.device_type, tensor.dtype.name) == (address, 2, "bfloat16")
    assert (tensor.shape[:2], tensor.strides[:2]) == ([3, 3], [6, 2]) and watched()
    del capsule
    assert watched() is None


def test_torch_shares_an_array(at):
    torch = pytest.importorskip("torch") if at == "cpu" else torch_on(at)
    array = cuda.to_device(np.arange(6.0))
    torch.from_dlpack(array[1::2]).mul_(10)
    assert array.copy_to_host().tolist() == [0, 10, 2, 30, 4, 50]


def test_events_and_callbacks(at):
    stream, start, end, calls = cuda.stream(), cuda.event(), cuda.event(), []
    with pytest.raises(cuda.driver.CudaAPIError):
        start.elapsed_time(end)
    start.record(stream)
    stream.add_callback(lambda *given: calls.append(given), "note")
    end.record(stream)
    end.wait()
    end.synchronize()
    assert end.query() and cuda.event_elapsed_time(start, end) >= 0
    assert calls == [(stream, 0, "note")]
    with pytest.raises(cuda.driver.CudaAPIError, match="timing=False"):
        start.elapsed_time(cuda.event(timing=False))

    async def wait():
        return await stream.async_done()

    assert asyncio.run(wait()) is stream


@pytest.mark.parametrize("where", ["sim:sm_90a", *GPUS])
def test_waiting_reports_prints_and_faults(where, monkeypatch, capsys):
    @lw.kernel
    def fail(x):
        print(x[0])
        assert x[0] == 0

    monkeypatch.setenv("LANEWISE_PLACE", where)
    stream, array = cuda.stream(), cuda.to_device([7])
    for wait in cuda.synchronize, stream.synchronize, array.copy_to_host:
        fail[1, 1, stream](array)
        with pytest.raises(lw.KernelError):
            wait()
        assert capsys.readouterr().out == "7\n"


def test_the_driver_calls_back_from_its_own_thread(gpu):
    queued, calls = [], []
    gpu._cuStreamAddCallback = lambda _, function, data: queued.append((function, data)) or 0
    held = [cuda.device_array(100 * MEGABYTE, np.uint8)]
    cuda.stream().add_callback(lambda _, status, arg: calls.append(status) or arg.clear(), held)
    ((function, data),) = queued
    ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int, ctypes.c_int64)(function)(0, 700, data)
    assert calls == [700] and not held and "synchronize" not in gpu.log


@needs_nvidia
def test_freed_memory_outlasts_work_on_a_stream_that_keeps_no_order():
    side = torch_on("cuda").cuda.Stream()
    slowly_fill[1, 32, side](cuda.device_array(32), 1.0)
    cuda.synchronize()
    slowly_fill[1, 32, side](cuda.device_array(32), 1.0)
    for _ in range(40):
        cuda.device_array(32)
    arrays = [cuda.to_device(np.zeros(32)) for _ in range(40)]
    cuda.synchronize()
    assert not any(each.copy_to_host().any() for each in arrays)


@needs_nvidia
def test_queued_copies_and_the_default_stream_keep_order():
    stream, out = cuda.stream(), cuda.pinned_array(32)
    out[:] = 0
    slowly_fill[1, 32, stream](array := cuda.device_array(32), 3.0)
    cuda.jit(_add_one)[1, 32](array)
    array.copy_to_host(out, stream)
    stream.synchronize()
    assert out.tolist() == [4] * 32


@needs_nvidia
def test_torch_and_cupy_share_memory_both_ways():
    torch, cupy = torch_on("cuda"), pytest.importorskip("cupy")
    array = cuda.to_device(np.zeros(32, np.float32), cuda.stream())
    slowly_fill[1, 32, array.stream](array, 1.0)
    cupy.asarray(array)[:] += 1
    torch.as_tensor(array, device="cuda").add_(1)
    cupy.from_dlpack(array[::2])[:] *= 2
    assert array.copy_to_host().tolist() == [6, 3] * 16
    for theirs in torch.zeros(8, device="cuda")[::2], cupy.zeros(8)[::-2]:
        cuda.as_cuda_array(theirs)[1:] = [1, 2, 3]
        assert theirs.tolist() == [0, 1, 2, 3]


@needs_nvidia
def test_the_driver_refuses_and_goes_on():
    with pytest.raises(MemoryError):
        cuda.device_array(2 * cuda.current_context().get_memory_info().total, np.uint8)
    with cuda.pinned(host := np.ones(1 << 12)), pytest.raises(cuda.driver.CudaAPIError):
        with cuda.pinned(host):
            pass
    gc.collect()
    assert cuda.to_device(host)[5] == 1 and cuda.driver.get_version() >= (11, 0)


def add_one_through(handle):
    with handle as array:
        cuda.jit(_add_one)[1, 8](array)


@needs_nvidia
def test_another_process_shares_an_array():
    before, array = cuda.to_device(np.zeros(4)), cuda.to_device(np.zeros(4))
    spawn = multiprocessing.get_context("spawn")
    worker = spawn.Process(target=add_one_through, args=(array[1::2].get_ipc_handle(),))
    worker.start()
    worker.join()
    assert array.copy_to_host().tolist() == [0, 1, 0, 1] and not before.copy_to_host().any()
