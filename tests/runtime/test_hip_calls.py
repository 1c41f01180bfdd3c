"""What reaches HIP, checked without a card. The code objects are real, and the library is not."""

import ctypes
import os
import types

import numpy as np
import pytest
from launch_kit import REPEATS, add_one, copy, fibonacci_of, fresh, is_native, saxpy, wait_for_grid

import lanewise as lw
from lanewise import gpu
from lanewise.backends.amd import hip_library
from lanewise.diagnostics import sites
from lanewise.runtime import dlpack, places
from lanewise.targets import launch_record
from tests.runtime.fake_driver import PROCESSORS, DeviceArray

STREAM, OTHER_STREAM = 0x5000_0000, 0x6000_0000
ROCM, ILLEGAL_ADDRESS = 10, 700


def word(kernel, launch, number):
    """What a launch passed for a word of the launch record."""
    (variant,) = (each for each in kernel._variants._all if each.compiled.code == launch.code)
    return launch.parameter([p.word for p in variant.compiled.program.parameters].index(number))


def words_at(address, count):
    return (ctypes.c_int64 * count).from_address(address)


def test_the_places(fake_hip, monkeypatch):
    fake_hip.chips = [b"gfx1201", b"gfx1036", b"gfx90a:sramecc+:xnack-"]
    assert lw.available_places() == ["hip", "cpu"]
    found = {each.name: str(each.target) for each in places.local_devices()}
    assert found == {"hip:0": "gfx1201", "hip:2": "gfx90a", "cpu": "cpu"}
    fake_hip.context = 2
    monkeypatch.setenv("LANEWISE_PLACE", "hip")
    fresh(add_one)[1, 8](np.zeros(8))
    assert [(each.context, b"gfx90a" in each.code) for each in fake_hip.launches] == [(2, True)]
    with pytest.raises(lw.LaunchError, match="hip:1 is gfx1036, and Lanewise compiles for gfx90a"):
        fresh(add_one).on("hip:1")[1, 8](np.zeros(8))
    with pytest.raises(lw.LaunchError, match=r"no hip:3\. This machine has 3 AMD GPUs"):
        fresh(add_one).on("hip:3")[1, 8](np.zeros(8))


@pytest.mark.parametrize(("offset", "missing"), [(396, "R0600"), (1160, ""), (4000, "")])
def test_the_chip_is_found_wherever_a_release_keeps_it(fake_hip, offset, missing):
    fake_hip.chip_offset, fake_hip.missing = offset, {f"hipGetDeviceProperties{missing}"}
    assert places.device("hip").target is lw.target("gfx942")


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"chips": []}, "no AMD GPU here"),
        ({"_hipInit": lambda: 101}, "no AMD GPU here"),
        ({"_hipInit": lambda: 35}, r"did not start: something went wrong \(hipError35\)"),
        ({"version": 40421401}, "older than ROCm 5"),
        ({"chips": [b"gfx9420"]}, "hip:0 is gfx9420"),
        ({"chips": [b""]}, "hip:0 is a chip that HIP does not name"),
        (None, "no HIP library here"),
    ],
)
def test_no_usable_gpu(fake_hip, monkeypatch, change, problem):
    if change is None:
        monkeypatch.setattr(hip_library, "load", lambda: None)
    vars(fake_hip).update(change or {})
    with pytest.raises(lw.LaunchError, match=rf"(?s){problem}.*launch_kit\.py"):
        fresh(add_one).on("hip")[1, 8](np.zeros(8))
    assert lw.available_places() == [each.name for each in places.local_devices()] == ["cpu"]


def test_bench_waits_for_every_known_chip(fake_hip):
    fake_hip.chips, waited = [b"gfx1201", b"gfx1036", b"gfx90a"], set()
    fake_hip._hipDeviceSynchronize = lambda: waited.add(fake_hip.context) or 0
    lw.bench(list, seconds=0.001)
    assert waited == {0, 2}


def test_a_forked_process_is_refused(fake_hip, monkeypatch):
    places.device("hip")
    monkeypatch.setattr(os, "getpid", lambda: -1)
    with pytest.raises(lw.LaunchError, match=r"(?s)HIP cannot be used.*spawn"):
        fresh(add_one).on("hip")[1, 8](np.zeros(8))


def test_a_failure_is_explained_and_is_not_left_for_torch_to_find(fake_hip):
    places.device("hip")
    fake_hip.chips = [b"gfx950"]
    with pytest.raises(lw.LaunchError, match=r"did not load the code for gfx942.*hipError209"):
        fresh(add_one).on("hip")[1, 8](np.zeros(8))
    assert fake_hip.last_error == 0


@pytest.mark.parametrize("chip", ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"])
def test_both_launchers_put_each_parameter_where_the_code_object_wants_it(fake_hip, chip):
    def mixed(tiny, x, wide, half, single, double):
        staged = gpu.shared(8, np.float64)
        staged[gpu.thread_id(0) % 8] = double
        gpu.barrier()
        x[0] = np.float64(tiny) + wide + half + single + staged[1]

    fake_hip.chips = [chip.encode()]
    x = DeviceArray(np.zeros(4))
    numbers = np.int8(-3), np.int64(2**40 + 5), np.float16(1.5), np.float32(0.1), np.float64(0.3)
    launch = fresh(mixed)[(2, 3, 4), (5, 6, 7), STREAM, 48]
    for _ in range(REPEATS):
        launch(numbers[0], x, *numbers[1:])
    assert is_native(lambda: launch(numbers[0], x, *numbers[1:]))
    first, *others = fake_hip.launches
    assert [each.segment for each in others] == [first.segment] * REPEATS
    for each in fake_hip.launches:
        assert (each.sizes, each.shared, each.stream) == ([2, 3, 4, 5, 6, 7], 64 + 48, STREAM)
    passed = [
        (each[".value_kind"], first.segment[each[".offset"] :][: each[".size"]])
        for each in first.listed
    ]
    expected = [("by_value", number.tobytes()) for number in numbers]
    expected.insert(1, ("global_buffer", np.int64(x.data.ptr).tobytes()))
    assert [each for each in passed if each in expected] == expected


@pytest.mark.parametrize(("current", "used"), [(0, 1), (1, 0)])
def test_the_current_device_is_put_back(fake_hip, current, used):
    kernel, x = fresh(add_one), DeviceArray(np.zeros(8), used)
    fake_hip.context = current
    for _ in range(REPEATS):
        kernel[1, 8](x)
        assert fake_hip.context == current
    assert is_native(lambda: kernel[1, 8](x))
    assert {each.context for each in fake_hip.launches} == {used}


@pytest.mark.parametrize(("chip", "threads"), [(b"gfx942", 64), (b"gfx1100", 32)])
def test_a_chosen_block_is_at_least_a_wave(fake_hip, chip, threads):
    fake_hip.chips, kernel, x = [chip], fresh(add_one), DeviceArray(np.zeros(1024))
    for _ in range(REPEATS):
        kernel.over(1024)(x)
    assert {tuple(each.sizes) for each in fake_hip.launches} == {
        (1024 // threads, 1, 1, threads, 1, 1)
    }


@pytest.mark.parametrize("blocks", [2**24 - 1, 2**24, 22_121_216, 2**31 - 1])
def test_a_grid_of_2_to_the_32_threads_goes_in_pieces(fake_hip, blocks):
    @lw.kernel
    def note(last):
        if gpu.block_id(0) == gpu.grid_dim(0) - 1:
            last[0] = gpu.global_id(0)

    for _ in range(REPEATS):
        fake_hip.launches.clear()
        note[(blocks, 2), 256](DeviceArray(np.zeros(1, np.int64)))
        covered = 0
        for piece in fake_hip.launches:
            assert word(note, piece, launch_record.FIRST_BLOCK) == covered
            assert word(note, piece, launch_record.GRID) == blocks
            assert piece.sizes[1:] == [2, 1, 256, 1, 1]
            covered += piece.sizes[0]
        assert covered == blocks
    assert (len(fake_hip.launches) == 1) == (blocks * 256 < 2**32)


def test_no_two_launches_that_may_overlap_share_the_state_of_a_grid_barrier(fake_hip):
    kernel, x = fresh(wait_for_grid), DeviceArray(np.zeros(8))
    for stream in [STREAM] * REPEATS + [OTHER_STREAM]:
        kernel[4, 64, stream](x)
    fake_hip.capturing = True
    for _ in range(40):
        kernel[4, 64, STREAM](x)
    states = [word(kernel, each, launch_record.GRID_STATE) for each in fake_hip.launches]
    assert len(set(states[:REPEATS])) == 1 and len(set(states)) == 42
    assert all(each.cooperative for each in fake_hip.launches)
    assert not any(words_at(state, 1)[0] for state in states)
    assert kernel.max_grid(256, x) == 8 * PROCESSORS
    with pytest.raises(lw.LaunchError, match="hip:0 holds 264"):
        kernel[265, 1024](x)


@pytest.mark.parametrize(
    ("function", "change", "problem"),
    [
        (wait_for_grid, {"missing": {"hipModuleLaunchCooperativeKernel"}}, "barrier needs hipMod"),
        (wait_for_grid, {"cooperative": False}, "which hip:0 does not offer"),
        (fibonacci_of, {"missing": {"hipDeviceSetLimit"}}, "Recursion needs hipDeviceSetLimit"),
    ],
)
def test_what_a_library_lacks_is_refused(fake_hip, function, change, problem):
    vars(fake_hip).update(change)
    with pytest.raises(lw.LaunchError, match=problem):
        fresh(function)[1, 1](DeviceArray(np.zeros(8, np.int64)))
    assert not fake_hip.launches


def test_recursion_gets_its_stack(fake_hip):
    fresh(fibonacci_of)[1, 1](DeviceArray(np.zeros(8, np.int64)))
    ((_, _, metadata),) = fake_hip.functions
    assert metadata[".uses_dynamic_stack"]  # HIP ignores the limit otherwise.
    # Some releases give a thread 16 KiB at most, and say nothing.
    assert lw.target("gfx942").stack_bytes <= fake_hip.stack_limit <= 16 * 1024


def test_faults_and_prints_come_back(fake_hip, capsys):
    @lw.kernel
    def talk(x):
        print("the fake found", x[0])
        assert x[1] == 0, "it is not zero"

    def play(launch):
        def site(text):
            return next(
                number for number, (at, _) in sites.KNOWN.items() if text in str(at.template)
            )

        faults = words_at(word(talk, launch, launch_record.FAULTS), 4)
        words_at(word(talk, launch, launch_record.OUTPUT), 3)[:] = 2, site("the fake found"), 41
        faults[launch_record.CLAIMED], faults[launch_record.FAULT_SITE] = 1, site("is not zero")
        words_at(faults[launch_record.DOORBELL], 1)[0] = 1
        return 0

    x = DeviceArray(np.zeros(2, np.int64))
    for _ in range(REPEATS):
        talk[1, 1](x)
    fake_hip.on_launch = play
    assert is_native(lambda: talk[1, 1](x))
    with pytest.raises(lw.KernelError, match="it is not zero"):
        talk[1, 1](x)
    lw.synchronize()
    assert (capsys.readouterr().out, len(fake_hip.launches)) == ("the fake found 41\n", REPEATS + 1)
    assert fake_hip.host_flags == [0x40000003]  # Coherent, mapped and portable.


def test_a_crash_is_a_kernel_error(fake_hip):
    fake_hip._hipStreamSynchronize = lambda: ILLEGAL_ADDRESS
    with pytest.raises(lw.KernelError, match="crashed hip:0"):
        fresh(add_one).on("hip")[1, 8](np.zeros(8))


def test_host_arrays_go_there_and_back(fake_hip):
    def play(launch):
        kinds = [each[".value_kind"] for each in launch.listed]
        cells = words_at(launch.parameter(kinds.index("global_buffer")), 4)
        assert ctypes.addressof(cells) != x.ctypes.data
        cells[:] = [cell + 1 for cell in cells]
        return 0

    x, fake_hip.on_launch = np.arange(4), play
    fresh(add_one).on("hip")[1, 4](x)
    assert (x.tolist(), fake_hip.memory) == ([1, 2, 3, 4], {})


@pytest.fixture
def rocm_torch(torch, fake_hip, monkeypatch):
    """Torch, whose host tensors say through DLPack what those of a build for ROCm say."""
    real = dlpack.exchange_of(torch.Tensor)

    @ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)
    def describe(item, address):
        tensor = dlpack.Tensor.from_address(address)
        ctypes.pointer(tensor)[0] = real.tensor(item)
        tensor.device_type, tensor.device_id = ROCM, 1
        return 0

    @ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int32, ctypes.c_int32, ctypes.c_void_p)
    def current_stream(kind, ordinal, result):
        words_at(result, 1)[0] = OTHER_STREAM
        return (kind, ordinal) != (ROCM, 1)

    addresses = (ctypes.cast(each, ctypes.c_void_p).value for each in (describe, current_stream))
    exchange = dlpack.Exchange(*addresses)
    monkeypatch.setattr(dlpack, "exchange_of", lambda cls: exchange)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda _: OTHER_STREAM, False)
    yield torch  # The two functions must outlive the test.


@pytest.mark.parametrize("name", ["float32", "float8_e4m3fnuz", "float8_e5m2fnuz"])
def test_tensors_of_rocm(fake_hip, rocm_torch, name):
    kernel, source = fresh(copy), rocm_torch.zeros(8, dtype=getattr(rocm_torch, name))
    target = rocm_torch.zeros(8)
    for _ in range(REPEATS):
        kernel[1, 8](source, target)
    assert is_native(lambda: kernel[1, 8](source, target))
    for launch in fake_hip.launches:
        assert (launch.context, launch.stream) == (1, OTHER_STREAM)
        assert word(kernel, launch, launch_record.FIRST_ARGUMENT) == source.data_ptr()
    with pytest.raises(lw.LaunchError, match="on hip:1, and the kernel is bound to cuda"):
        kernel.on("cuda")[1, 8](source, target)


def test_a_fused_function_allocates_with_the_framework(fake_hip, rocm_torch):
    fused, fake_hip.current_stream.ptr = lw.fuse(lambda x: x * 2), STREAM
    for given, address, where in (
        (rocm_torch.ones(300), rocm_torch.Tensor.data_ptr, (1, OTHER_STREAM)),
        (DeviceArray(np.ones(300, np.float32)), lambda array: array.data.ptr, (0, STREAM)),
    ):
        for _ in range(REPEATS):
            result = fused(given)
            launch = fake_hip.launches.pop()
            assert (type(result), tuple(result.shape)) == (type(given), (300,))
            assert (launch.context, launch.stream) == where
            assert np.int64(address(result)).tobytes() in launch.segment


class RocmExporter:
    """Like an array of JAX on ROCm, it has DLPack alone."""

    def __init__(self, array):
        self.array, self.streams = array, []

    def __dlpack_device__(self):
        return ROCM, 0

    def __dlpack__(self, stream, max_version):
        self.streams.append(stream)
        capsule = self.array.__dlpack__(max_version=max_version)
        dlpack.open_capsule(capsule)[0].device_type = ROCM
        return capsule


def test_dlpack_alone_is_ordered_with_the_other_arrays(fake_hip):
    x, y = RocmExporter(np.zeros(8)), DeviceArray(np.zeros(8))
    fake_hip.current_stream.ptr = STREAM
    fresh(saxpy)[1, 8](2.0, x, y)
    assert x.streams == [0]  # On ROCm, the protocol forbids the 1 that it wants for CUDA.
    assert (fake_hip.launches[0].stream, fake_hip.waits) == (STREAM, [STREAM, 0])


def test_hip_is_asked_where_the_cuda_array_interface_points(fake_hip):
    x = np.zeros(8)
    fresh(add_one)[1, 8](types.SimpleNamespace(__cuda_array_interface__=x.__array_interface__))
    assert fake_hip.launches[0].context == 1
