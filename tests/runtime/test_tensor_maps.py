"""The tensor maps that launches build: what the driver is told, and what a GPU then copies."""

import ctypes

import numpy as np
import pytest
from fake_driver import DeviceArray
from launch_kit import REPEATS, fresh, is_native
from numpy.lib.stride_tricks import as_strided

import lanewise as lw
from lanewise import gpu, nvgpu
from lanewise.dialects.nvgpu import TensorMapParameter


def copy_tile(source, target, start: lw.Const[tuple] = (0, 0), reduce: lw.Const[str] = None):
    tile = gpu.shared((8, 64 // source.dtype.itemsize), source.dtype, swizzle=True)
    landed = nvgpu.mbarriers(1)[0]
    landed.arrive(expect=8 * 64)
    nvgpu.tma_load(tile, source, start, landed)
    landed.wait(0)
    nvgpu.tma_store(target, (0, 0), tile, reduce=reduce)
    nvgpu.tma_commit()
    nvgpu.tma_wait()


def aligned(shape, dtype=np.float32):
    size = np.prod(shape) * np.dtype(dtype).itemsize
    block = np.zeros(size + 16, np.uint8)
    return block[-block.ctypes.data % 16 :][:size].view(dtype).reshape(shape)


def numbered(shape, dtype=np.float32):
    array = aligned(shape, dtype)
    array.flat = np.arange(array.size) % 50 + 1
    return array


def watch(fake, kernel, *arrays):
    """Have the driver decode the maps of each launch."""
    parameters = lw.compile(kernel, *arrays, target="sm_90a").program.parameters
    fake.map_positions = [
        position for position, each in enumerate(parameters) if isinstance(each, TensorMapParameter)
    ]


def test_a_map_is_a_constant_parameter():
    compiled = lw.compile(fresh(copy_tile), aligned((8, 16)), aligned((8, 16)), target="sm_90a")
    assert compiled.asm.count(".param .align 64 .b8") == 2
    assert compiled.resources.local_bytes == 0


@pytest.mark.parametrize(
    ("dtype", "kind"),
    [(np.int8, 0), (np.int16, 1), (np.uint32, 2), (np.int32, 3), (np.float16, 6), (lw.bfloat16, 9)],
)
def test_both_launchers_make_the_same_maps(fake, dtype, kind):
    kernel, size = fresh(copy_tile), np.dtype(dtype).itemsize
    source, target = aligned((3, 20, 128), dtype)[:, ::2, :100], aligned((5, 64), dtype)
    watch(fake, kernel, source, target, (1, 0, 0))
    for _ in range(REPEATS):
        kernel[1, 1](DeviceArray(source), DeviceArray(target), (1, 0, 0))
    assert is_native(lambda: kernel[1, 1](DeviceArray(source), DeviceArray(target), (1, 0, 0)))
    assert len(fake.maps) == 4  # Each launcher made each map once.
    for launch in fake.launches:
        read, written = launch.maps
        assert (read.address, read.kind, read.swizzle) == (source.ctypes.data, kind, 2)
        assert (read.sizes, read.strides) == ((100, 10, 3), (256 * size, 2560 * size))
        assert read.box == (64 // size, 8, 1)
        assert (written.address, written.sizes) == (target.ctypes.data, (64, 5))


def test_a_map_follows_its_array(fake):
    kernel, whole, target = fresh(copy_tile), aligned((32, 32)), DeviceArray(aligned((8, 16)))
    watch(fake, kernel, whole, target.array)
    for _ in range(REPEATS):
        kernel[1, 1](DeviceArray(whole), target)
    for view in (whole[:16], whole[16:], whole[::2], whole[::2, :7], whole):
        before = len(fake.maps)
        assert is_native(lambda view=view: kernel[1, 1](DeviceArray(view), target))
        made = fake.launches[-1].maps[0]
        assert (made.address, made.sizes) == (view.ctypes.data, view.shape[::-1])
        assert (made.strides, len(fake.maps)) == (view.strides[:1], before + 1)


def test_unit_axes_and_empty_arrays_get_legal_maps(fake):
    kernel, whole = fresh(copy_tile), aligned((8, 16))
    watch(fake, kernel, whole, whole)
    for stride in (-64, 4, 2**50):
        row = DeviceArray(whole[:1])
        row.strides = stride, 4
        kernel[1, 1](row, DeviceArray(whole))
        assert fake.launches[-1].maps[0].sizes == (16, 1)
    for empty in (whole[:0], whole[:, :0]) * 2:
        kernel[1, 1](DeviceArray(empty), DeviceArray(empty))
        read, written = fake.launches[-1].maps
        assert read.sizes == written.sizes == (1, 1)
        assert ctypes.string_at(read.address, 16) == bytes(16)
        assert abs(written.address - read.address) >= 128


def test_stores_through_an_explicit_map_spare_the_zeros_too(fake):
    def clear(target):
        tile = gpu.shared((8, 16), np.float32)
        nvgpu.tma_store(nvgpu.tensor_map(target, tile), (0, 0), tile)

    empty, written = aligned((0, 16)), []
    for kernel, count in ((fresh(clear), 1), (fresh(copy_tile), 2)):
        watch(fake, kernel, *[empty] * count)
        kernel[1, 1](*[DeviceArray(empty)] * count)
        written.append(fake.launches[-1].maps[-1].address)
    assert written[0] == written[1]


@pytest.mark.parametrize(
    ("shape", "strides", "problem"),
    [
        ((8, 16), (-64, 4), "a stride of -64 bytes along axis 0"),
        ((2, 16), (2**40, 4), "a stride of 1,099,511,627,776 bytes along axis 0"),
        ((2**31 + 1, 16), (0, 4), "2,147,483,649 elements along axis 0"),
    ],
)
def test_arrays_that_no_map_describes(fake, shape, strides, problem):
    kernel, source, target = fresh(copy_tile), aligned((8, 16)), DeviceArray(aligned((8, 16)))
    for _ in range(REPEATS):
        kernel[1, 1](DeviceArray(source), target)
    with pytest.raises(lw.LaunchError, match=f"`source` has {problem}"):
        kernel[1, 1](DeviceArray(as_strided(source, shape, strides)), target)
    assert len(fake.launches) == REPEATS


def test_a_captured_host_array_is_mapped_where_it_was_copied(fake):
    table, target = numbered((8, 16)), aligned((8, 16))
    kernel = fresh(lambda target: copy_tile(table, target))
    watch(fake, kernel, target)
    kernel.on("cuda:0")[1, 1](target)
    address = fake.launches[0].maps[0].address
    assert address != table.ctypes.data
    assert ctypes.string_at(address, table.nbytes) == table.tobytes()


def test_a_write_through_a_map_may_overlap_an_array_that_is_read():
    def place_tile(starts, target):
        nvgpu.tma_store(target, (starts[0, 0], 0), gpu.shared((8, 16), np.int32))

    first, second = aligned((2, 8, 16), np.int32)
    assert "noalias" in lw.compile(fresh(place_tile), first, second, target="sm_90a").llvm
    assert "noalias" not in lw.compile(fresh(place_tile), first, first, target="sm_90a").llvm


def test_copies_of_awkward_arrays(hopper):
    kernel, whole = fresh(copy_tile).on(hopper), numbered((20, 32))
    kernel[1, 1](whole, whole[:0])  # This must not spoil the zeros that later empty arrays give.
    repeated = np.broadcast_to(whole[0], (6, 32))
    for source in (whole, whole[::3, :5], whole[::-1][:1], repeated, whole[:0], whole[:, :0]):
        target, expected = numbered((8, 16)), np.zeros((8, 16), np.float32)
        kernel[1, 1](source, target)
        expected[: source.shape[0], : source.shape[1]] = source[:8, :16]
        assert np.array_equal(target, expected)


@pytest.mark.parametrize("dtype", [np.int32, np.float32, np.float16, lw.bfloat16])
def test_reductions_know_their_type(hopper, dtype):
    source, target = numbered((8, 16), dtype), numbered((8, 16), dtype)
    source *= dtype(-2)
    expected = source + target
    fresh(copy_tile).on(hopper)[1, 1](source, target, reduce="add")
    assert np.array_equal(target, expected)


def test_changing_tensors_in_native_launches_and_a_graph(hopper, torch_cuda):
    torch, kernel = torch_cuda, fresh(copy_tile)
    sources, targets = torch.rand(8, 8, 16, device=hopper), torch.zeros(8, 8, 16, device=hopper)
    for number in range(4):
        kernel[1, 1](sources[number], targets[number])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for number in range(4, 8):
            kernel[1, 1](sources[number], targets[number])
    graph.replay()
    assert torch.equal(sources, targets)
