"""The options that decide how a kernel is launched: block=, cluster= and dependent=."""

import numpy as np
import pytest
from fake_driver import PROCESSORS, SHARED_BYTES, DeviceArray
from launch_kit import REPEATS, add_one, fresh, is_native, wait_for_grid

import lanewise as lw
from lanewise import gpu, nvgpu

FLOATS = lw.Array[np.float32, 1]


def number_clusters(out):
    out[gpu.block_id(1), gpu.block_id(0)] = 10 * nvgpu.cluster_id(1) + nvgpu.cluster_id(0)


def step_after_previous(source, target):
    if gpu.has("griddepcontrol"):
        nvgpu.launch_dependents()
        nvgpu.wait_for_previous()
    i = gpu.global_id(0)
    target[i] = source[len(source) - 1 - i] + 1


@pytest.mark.parametrize("name", ["block", "cluster"])
@pytest.mark.parametrize("value", [0, -2, 2.0, "2", (), (1, 1, 1, 1), (2, 0)])
def test_bad_sizes(name, value):
    with pytest.raises(lw.CompileError, match=f"{name}= must be one to three sizes"):
        lw.kernel(**{name: value})


def test_options_are_checked_and_padded():
    options = fresh(add_one, block=np.int32(64), cluster=[2, 4]).options
    assert (options.block, options.cluster) == ((64, 1, 1), (2, 4, 1))
    with pytest.raises(lw.CompileError, match="has 9 blocks, and a cluster can have 8"):
        lw.kernel(cluster=(3, 3))
    with pytest.raises(lw.CompileError, match="dependent= takes True or False"):
        lw.kernel(dependent="yes")
    for block in (2048, (1, 1, 128)):
        with pytest.raises(lw.CompileError, match="sm_90a allows 1024"):
            lw.compile(fresh(add_one, block=block), FLOATS, target="sm_90a")


def test_the_block_is_exact(place):
    kernel, x = fresh(add_one, block=(32, 1)).on(place), np.zeros(64, np.float32)
    for _ in range(REPEATS):
        kernel[2, 32](x)
    for block in (16, 64, (32, 2)):
        with pytest.raises(lw.LaunchError, match=r"blocks of exactly \(32, 1, 1\) threads"):
            kernel[2, block](x)
    kernel[2, (32, 1, 1)](x)
    assert (x == REPEATS + 1).all()


@pytest.mark.parametrize("options", [{"block": 32}, {"cluster": 2}])
def test_over_refuses_a_declared_shape(options):
    with pytest.raises(lw.LaunchError, match="refuses a kernel that has block= or cluster="):
        fresh(add_one, **options).over(64)(np.zeros(64))


def test_the_code_states_its_shapes():
    compiled = lw.compile(fresh(add_one, block=(64, 2), cluster=(2, 2)), FLOATS, chip="sm_90")
    for directive in (".reqntid 64, 2, 1", ".minnctapersm 1", ".reqnctapercluster 2, 2, 1"):
        assert directive in compiled.asm
    assert compiled.features == {"clusterid"}
    assert compiled.program.cluster == (2, 2, 1)


@pytest.mark.parametrize("target", ["sm_80", "cpu"])
def test_clusters_need_their_feature(target):
    assert not lw.compile(fresh(add_one, cluster=1), FLOATS, target=target).features
    with pytest.raises(lw.UnsupportedFeature, match=r"cluster=\(2, 1, 1\) needs clusterid"):
        lw.compile(fresh(add_one, cluster=2), FLOATS, target=target)


def test_a_grid_is_whole_clusters(fake):
    kernel, x = fresh(add_one, cluster=(2, 3)), DeviceArray(np.zeros(8))
    for _ in range(REPEATS):
        kernel[(4, 3), 8](x)
    assert is_native(lambda: kernel[(6, 9, 5), 8](x))
    for grid, problem in (((3, 3), "2 along axis 0"), ((4, 4), "3 along axis 1"), (2, "3 along")):
        with pytest.raises(lw.LaunchError, match=f"not a multiple of {problem}"):
            kernel[grid, 8](x)
    assert len(fake.launches) == REPEATS + 1


def test_clusters_run(hopper):
    kernel, out = fresh(number_clusters, cluster=(2, 2)).on(hopper), np.zeros((4, 6), np.int32)
    kernel[(6, 4), 32](out)
    rows, columns = np.indices(out.shape) // 2
    assert np.array_equal(out, 10 * rows + columns)
    most = kernel.max_grid(1024, out)
    assert most % 4 == 0
    assert 0 < most <= fresh(number_clusters).on(hopper).max_grid(1024, out)


def test_a_dependent_kernel_must_wait():
    with pytest.raises(lw.CompileError, match="never waits for that kernel"):
        lw.compile(fresh(add_one, dependent=True), FLOATS, target="sm_90a")
    assert not lw.compile(fresh(add_one, dependent=True), FLOATS, target="sm_80").program.dependent


def test_a_dependent_kernel_takes_no_array_for_constant():
    early, usual = (
        lw.compile(fresh(step_after_previous, dependent=each), FLOATS, FLOATS, target="sm_90a")
        for each in (True, False)
    )
    assert early.program.dependent
    assert not usual.program.dependent
    assert "ld.global.nc" not in early.asm


def test_a_chain_of_dependent_launches(torch, torch_device):
    kernel, count = fresh(step_after_previous, dependent=True), 1 << 14
    first, second = torch.arange(count, device=torch_device), torch.zeros(count, dtype=torch.int64)
    second = second.to(torch_device)
    for _ in range(50):
        kernel[count // 256, 256](first, second)
        kernel[count // 256, 256](second, first)
    assert first.tolist() == list(range(100, count + 100))


def test_both_launchers_pass_the_same_attributes(fake):
    x, stream = DeviceArray(np.zeros(8)), 0x5000_0000
    for kernel, arguments, attributes, shared in (
        (fresh(add_one), [x], {}, 48),
        (fresh(wait_for_grid), [x], {2: 1}, 64),
        (fresh(step_after_previous, dependent=True), [x, x], {6: 1}, 48),
    ):
        launch, fake.launches = kernel[(2, 3, 4), (5, 6, 7), stream, 48], []
        for _ in range(REPEATS):
            launch(*arguments)
        assert is_native(lambda launch=launch, arguments=arguments: launch(*arguments))
        for each in fake.launches:
            assert (each.sizes, each.stream) == ([2, 3, 4, 5, 6, 7], stream)
            assert (each.attributes, each.shared) == (attributes, shared)


def test_the_largest_grid_comes_from_the_driver(fake):
    kernel, x = fresh(wait_for_grid), DeviceArray(np.zeros(8))
    assert kernel.max_grid((16, 16), x) == 8 * PROCESSORS
    assert kernel.max_grid(256, x=x, shared_bytes=SHARED_BYTES // 2) == PROCESSORS
    assert fresh(add_one, cluster=(2, 2)).max_grid(1024, x) == 256
    for _ in range(REPEATS):
        kernel[2 * PROCESSORS, 1024](x)
    with pytest.raises(lw.LaunchError, match="all 265 blocks to run at once, and cuda:0 holds 264"):
        kernel[265, 1024](x)


def test_static_shared_memory_of_linked_code_counts(fake):
    kernel, x = fresh(add_one), DeviceArray(np.zeros(8))
    fake.linked_shared = 4096
    for _ in range(REPEATS):
        kernel[1, 8, None, SHARED_BYTES - 4096](x)
    with pytest.raises(lw.LaunchError, match=r"needs 232,449 .* 4,096 for the static arrays of"):
        kernel[1, 8, None, SHARED_BYTES - 4095](x)
