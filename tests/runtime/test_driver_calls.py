"""What reaches a GPU's driver, checked without one: the processor stands in for the device."""

import ctypes
import sys
import types

import numpy as np
import pytest
from fake_driver import DeviceArray, fake_cupy
from launch_kit import REPEATS, copy, copy_2d, fresh, is_native, saxpy

import lanewise as lw
from lanewise.backends.strands.host_device import HostDevice
from lanewise.compiler.cache import cached
from lanewise.runtime import places, record
from lanewise.targets.plugins import Place

WORD, SIZE = ctypes.c_int64, ctypes.c_uint32
CONTEXT = 0x7000


class StandIn(HostDevice):
    """Keeps a list of its launches. Only those from Python run."""

    sees_host_memory = False

    def __init__(self):
        super().__init__(Place("cuda:0", lw.target("cpu"), StandIn), cached)
        self.launches, self.orders, self.contexts, self.memory = [], [], [CONTEXT], {}
        self.doorbell = ctypes.pointer(WORD())
        self.functions = {
            "launch": ctypes.CFUNCTYPE(ctypes.c_int, WORD, *[SIZE] * 7, WORD, WORD, WORD)(
                self._launch_kernel
            ),
            "get_context": ctypes.CFUNCTYPE(ctypes.c_int, WORD)(self._get_context),
            "set_context": ctypes.CFUNCTYPE(ctypes.c_int, WORD)(self._set_context),
        }

    def _get_context(self, result):
        WORD.from_address(result).value = self.contexts[-1]
        return 0

    def _set_context(self, context):
        self.contexts.append(context)
        return 0

    def _launch_kernel(self, _, *rest):
        *sizes, stream, pointers, _ = rest
        values = [WORD.from_address(at).value for at in (WORD * self.count).from_address(pointers)]
        self.launches.append((sizes, stream, [value & 0xFFFFFFFF for value in values]))
        return 0

    def launch(self, kernel, words, stream):
        values = [words[each.word] & 0xFFFFFFFF for each in kernel.program.parameters]
        self.launches.append(([*words[:6], words[9]], stream, values))
        self.count = len(values)
        super().launch(kernel, words, stream)

    def shortcut(self, kernel):
        found = {name: ctypes.cast(f, ctypes.c_void_p).value for name, f in self.functions.items()}
        return {**found, "context": CONTEXT, "doorbell": self.doorbell}

    def allocate(self, size):
        block = np.full(size + 256, 0xAB, np.uint8)
        self.memory[address := -(-block.ctypes.data // 256) * 256] = block
        return address

    def free(self, address):
        del self.memory[address]

    def copy_in(self, target, source, size, stream):
        ctypes.memmove(target, source, size)

    copy_out = copy_in

    def order(self, earlier, later):
        self.orders.append((earlier, later))

    def wait(self, stream):
        pass


@pytest.fixture
def stand_in(monkeypatch):
    device = StandIn()
    device.current = types.SimpleNamespace(ptr=0)
    monkeypatch.setitem(sys.modules, "cupy", fake_cupy(device.current, is_hip=False))
    monkeypatch.setitem(places._devices, "cuda:0", device)
    return device


def test_both_launchers_tell_the_driver_the_same(stand_in):
    kernel = fresh(saxpy)
    x, y = DeviceArray(np.ones(600, np.float32)[::-2]), DeviceArray(np.zeros(300, np.float32))
    named = types.SimpleNamespace(cuda_stream=0x5000_0000)
    stand_in.current.ptr = 0x6000_0000
    for launch in (kernel[(5, 1), 64, named, 24], kernel.over(300)):
        for _ in range(REPEATS):
            launch(0.1, x, y)
        assert is_native(lambda launch=launch: launch(0.1, x, y))
    assert stand_in.launches[:5] == [stand_in.launches[0]] * 5
    assert stand_in.launches[5:] == [stand_in.launches[5]] * 5
    assert stand_in.launches[0][:2] == ([5, 1, 1, 64, 1, 1, 24], 0x5000_0000)
    assert stand_in.launches[5][1] == 0x6000_0000


def test_streams_contexts_and_the_doorbell(stand_in):
    kernel, (x, y) = fresh(copy), map(DeviceArray, np.zeros((2, 8)))
    for _ in range(REPEATS):
        kernel[1, 8](x, y)
    stand_in.current.ptr = 0x6000_0000
    default = types.SimpleNamespace(__cuda_stream__=lambda: (0, 0))
    for stream in (None, 0, np.int64(0), 2, 0x5000_0000, default):
        assert is_native(lambda stream=stream: kernel[1, 8, stream](x, y))
    streams = [stream for _, stream, _ in stand_in.launches[REPEATS:]]
    assert streams == [0x6000_0000] * 3 + [2, 0x5000_0000, 0]
    stand_in.contexts = [0x9000]
    kernel[1, 8](x, y)
    assert stand_in.contexts == [0x9000, CONTEXT, 0x9000]
    stand_in.doorbell.contents = WORD(1)  # A later kernel is the first that can report.
    assert not is_native(lambda: kernel[1, 8](x, y))


def test_arrays_on_two_devices(stand_in):
    kernel, (x, y) = fresh(copy), map(DeviceArray, np.zeros((2, 8)))
    for _ in range(REPEATS):
        kernel[1, 8](x, y)
    y.data.device_id = 1
    with pytest.raises(lw.LaunchError, match="`source` is on cuda:0 and `target` is on cuda:1"):
        kernel[1, 8](x, y)
    with pytest.raises(lw.LaunchError, match="`source` is on cuda:0 and `target` is on the host"):
        kernel[1, 8](x, y.array)


def test_copies_leave_the_gaps_of_a_view_alone(stand_in, monkeypatch):
    whole = np.arange(60.0).reshape(6, 10)
    expected = whole.copy()
    expected[::-2, 1::3] = whole[::2, :9:3]
    expected[0, 2] = -1
    # Another thread writes between the view's elements while the kernel runs.
    monkeypatch.setattr(stand_in, "wait", lambda stream: whole.__setitem__((0, 2), -1))
    fresh(copy_2d).on("cuda:0").over((3, 3))(whole[::2, :9:3], whole[::-2, 1::3])
    assert (whole == expected).all()
    assert not stand_in.memory


@pytest.mark.parametrize("target", [lw.target("sm_90a"), lw.target("gfx942")], ids=str)
@pytest.mark.parametrize("folds", [False, True])
def test_chosen_blocks_cover_the_extent_and_fit_a_gpu(folds, target):
    lengths = 1, 2, 28, 65, 1000, 65_536, 70_000, 4_000_000
    extents = [(x, y, z) for x in lengths for y in lengths for z in ((1,) if folds else lengths)]
    limits = [3, 0, folds, 1024, 0, 0, 0, target.warp_size]
    limits += *target.block_limits, *target.grid_limits
    for extent in (each for each in extents if np.prod(each, dtype=float) < 2**38):
        words = [0] * 6 + [*extent, 0]
        assert record.complete_geometry(words, limits) == record.FITS, extent
        assert words[3] * words[4] * words[5] <= 256
        for axis in range(3):
            assert 0 <= words[axis] * words[3 + axis] - extent[axis] < words[3 + axis] or folds
        assert words[1] * words[2] * words[4] >= extent[1]
