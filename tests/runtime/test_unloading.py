"""A kernel that has been dropped gives its code back, unless something may still run that."""

import gc
import itertools

import numpy as np
import pytest
from launch_kit import REPEATS, is_native

import lanewise as lw
from lanewise import cuda as numba_cuda
from lanewise import gpu, tile
from lanewise.backends.gpu import device as gpu_device
from lanewise.fusion import kernels as fused_kernels
from lanewise.runtime import places
from tests.runtime.fake_driver import DeviceArray

pytestmark = pytest.mark.usefixtures("quick_collections")
STREAM = 1 << 40
_numbers = itertools.count(1000)  # Each gives other code.


def threads(number, stream=None):
    def add(x):
        x[gpu.global_id(0)] += number

    return lw.kernel(add)[1, 4, stream]


def tiles(number):
    def add(x):
        tile.store(x, (0,), tile.load(x, (0,), (4,)) + number)

    return tile.kernel(add)[1]


def fused(number):
    def add(x):
        x += number

    return lw.fuse(add)


def numba_style(number):
    def add(x):
        x[numba_cuda.grid(1)] += number

    return numba_cuda.jit(add)[1, 4]


def collect():
    fused_kernels._kernel.cache_clear()  # The latest are kept for other functions to share.
    gc.collect()


def settled(launch, x):
    for _ in range(REPEATS):
        launch(x)
    return launch


@pytest.mark.parametrize("make", [threads, tiles, fused, numba_style])
def test_on_the_cpu(make, monkeypatch):
    monkeypatch.setenv("LANEWISE_PLACE", "cpu")
    loaded, x = places.device("cpu")._libraries._loaded, np.zeros(4, np.float32)
    collect()
    threads(next(_numbers))(x.copy())
    before, number = set(loaded), next(_numbers)
    kept, dropped = settled(make(number), x), settled(make(number), x)
    (library,) = (loaded[code][0] for code in set(loaded) - before)
    del dropped
    collect()
    threads(next(_numbers))(x.copy())
    kept(x)
    assert x.tolist() == [number * (2 * REPEATS + 1)] * 4 and not library.closed
    del kept
    collect()
    threads(next(_numbers))(x.copy())
    assert library.closed


def test_a_finaliser_can_still_launch():
    class Owner:
        def __del__(self):
            threads(next(_numbers))(np.zeros(4))
            self.launch(x)

    x, number, owner = np.zeros(4), next(_numbers), Owner()
    owner.launch, owner.cycle = settled(threads(number), x), owner
    del owner
    gc.collect()
    assert x[0] == number * (REPEATS + 1)


@pytest.mark.parametrize("make", [threads, tiles, fused, numba_style])
def test_a_gpu_unloads_once_it_has_been_waited_for(fake, make, monkeypatch):
    monkeypatch.setenv("LANEWISE_PLACE", "cuda")  # numba's kernels look for a GPU only once.
    x = DeviceArray(np.zeros(4, np.float32))
    collect()
    launch = settled(make(next(_numbers)), x)
    collect()
    lw.synchronize()
    launch(x)
    del launch
    collect()
    assert not fake.unloaded
    lw.synchronize()
    assert fake.unloaded == {1} and fake.log[-2:] == ["synchronize", "unload"]


def test_a_program_that_never_waits(fake, monkeypatch):
    monkeypatch.setattr(gpu_device, "_WORTH_A_WAIT", 2)
    x, counts = DeviceArray(np.zeros(4)), []
    for fake.capturing in False, False, True, False:
        threads(next(_numbers), STREAM)(x)
        gc.collect()
        counts.append(len(fake.unloaded))
    assert counts == [0, 0, 0, 2]


def test_a_loaded_kernel_never_waits(fake, monkeypatch):
    monkeypatch.setattr(gpu_device, "_WORTH_A_WAIT", 1)
    x, kept, dropped = DeviceArray(np.zeros(4)), threads(next(_numbers)), threads(next(_numbers))
    dropped(x)
    kept(x)
    del dropped
    gc.collect()
    fake.log.clear()
    kept(x)
    assert "synchronize" not in fake.log


@pytest.mark.parametrize("is_repeated", [False, True])
def test_what_a_graph_has_captured_stays(fake, is_repeated):
    x, launch = DeviceArray(np.zeros(4)), threads(next(_numbers), STREAM)
    if is_repeated:
        settled(launch, x)
    fake.capturing = True
    assert is_native(lambda kept=launch: kept(x)) == is_repeated
    fake.capturing, launch = False, None
    gc.collect()
    lw.synchronize()
    assert places.device("cuda")._modules._claims == {} and not fake.unloaded


def test_on_a_real_gpu(torch_gpu, gpu_place):
    torch, loaded = torch_gpu, places.device(gpu_place)._modules._loaded
    x, (first, second) = torch.zeros(4, device="cuda"), (next(_numbers) for _ in range(2))
    collect()  # An earlier test's fused kernel would be shared, and the collector would not see it.
    before, launch = set(loaded), settled(threads(first), x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        launch(x)
    del launch
    for make in threads, tiles, fused, numba_style:
        settled(make(second), x)
    collect()
    lw.synchronize()
    assert [bool(loaded[code][1]) for code in set(loaded) - before] == [True]  # It is pinned.
    graph.replay()
    assert x.tolist() == [first * (REPEATS + 1) + 4 * REPEATS * second] * 4
