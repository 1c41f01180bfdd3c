"""What a kernel needs is inferred, and a target that lacks it is refused before LLVM."""

import math
import pickle

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from lanewise import gpu, nvgpu
from lanewise.runtime import places
from lanewise.targets import all_targets, nvidia

Ints = lw.Array[lw.int32, 1]
NVIDIA = [each.name for each in all_targets() if each.vendor == "nvidia"]


@lw.kernel
def plain(out: Ints):
    out[0] = 1


@lw.kernel
def clustered(out: Ints):
    out[gpu.block_id(0)] = nvgpu.cluster_id(0)


def resize_registers():
    nvgpu.asm("setmaxnreg.dec.sync.aligned.u32 40;")


@lw.kernel
def through_helper(out: Ints):
    resize_registers()


@lw.kernel
def stochastic(out: Ints):
    out[0] = nvgpu.asm("cvt.rs.f16x2.f32 %0, %1, %1, %2;", lw.float32(1), out[1], returns=lw.int32)


@lw.kernel
def portable(out: Ints):
    if gpu.has("wgmma_f16"):
        nvgpu.asm("wgmma.fence.sync.aligned;")
        out[0] = 2
    elif gpu.has("clusterid"):
        out[0] = 1 + nvgpu.cluster_id(0)
    else:
        out[0] = 0


def test_the_error_names_feature_target_line_and_way_out():
    with pytest.raises(lw.UnsupportedFeature) as caught:
        lw.compile(clustered, target="sm_89")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.feature, str(error.target)) == ("clusterid", "sm_89")
    line = clustered.function.__code__.co_firstlineno + 2
    for part in (
        "sm_89 (Ada)",
        f"line {line}",
        "nvgpu.cluster_id(0)",
        "from sm_90 on",
        "gpu.block_id",
    ):
        assert part in str(error)


def test_all_problems_are_reported_at_once():
    @lw.kernel(requires={"wgmma_fp8"})
    def demanding(out: Ints):
        out[0] = nvgpu.cluster_id(1)
        resize_registers()

    with pytest.raises(lw.UnsupportedFeature) as caught:
        lw.compile(demanding, target="sm_80")
    problems = [caught.value, *caught.value.others]
    assert [each.feature for each in problems] == ["wgmma_fp8", "clusterid", "setmaxnreg"]
    assert all(each.feature in str(caught.value) for each in problems)


@pytest.mark.parametrize("target", [*NVIDIA, "cpu"])
def test_a_kernel_compiles_exactly_where_its_features_are(target):
    for kernel, feature in [(clustered, "clusterid"), (through_helper, "setmaxnreg")]:
        if lw.target(target).has(feature):
            assert lw.compile(kernel, target=target).features == {feature}
        else:
            with pytest.raises(lw.UnsupportedFeature) as caught:
                lw.compile(kernel, target=target)
            assert caught.value.feature == feature


@pytest.mark.parametrize(
    ("kernel", "chip", "target"),
    [
        (plain, "sm_90", "sm_90"),
        (plain, "sm_121", "sm_121"),
        (clustered, "sm_100", "sm_100"),
        (through_helper, "sm_90", "sm_90a"),
        (through_helper, "sm_103", "sm_103f"),
        (stochastic, "sm_100", "sm_100a"),
        (portable, "sm_90", "sm_90"),
    ],
)
def test_chip_picks_the_most_portable_target(kernel, chip, target):
    compiled = lw.compile(kernel, chip=chip)
    assert str(compiled.target) == target
    assert f".target {target}\n" in compiled.asm
    assert compiled.binary.startswith(b"\x7fELF")


def test_chip_refuses_what_none_of_its_targets_has():
    with pytest.raises(lw.UnsupportedFeature, match="cvt_stochastic"):
        lw.compile(stochastic, chip="sm_120")
    with pytest.raises(lw.CompileError, match="no chip named 'sm_90a'"):
        lw.compile(plain, chip="sm_90a")
    with pytest.raises(lw.CompileError, match="not both"):
        lw.compile(plain, chip="sm_90", target="sm_90")


def test_has_sees_the_plain_target_unless_requires_says_more():
    @lw.device(requires={"setmaxnreg"})
    def marked():
        pass

    def calling(out: Ints):
        portable_body(out)
        marked()

    def inferring(out: Ints):
        portable_body(out)
        resize_registers()

    portable_body = portable.function
    for kernel in (lw.kernel(requires={"setmaxnreg"})(portable_body), calling):
        assert lw.compile(kernel, chip="sm_90").features == {"setmaxnreg", "wgmma_f16"}
    assert lw.compile(inferring, chip="sm_90").features == {"setmaxnreg", "clusterid"}


def test_requires_must_name_features():
    with pytest.raises(lw.CompileError, match="Did you mean wgmma_f"):
        lw.kernel(requires={"wgmma16"})


def test_a_launch_uses_the_most_specific_target(place):
    out = np.full(1, -1, np.int32)
    portable.on(place)[1, 128](out)
    target = places.device(place).target
    assert out[0] == (2 if target.has("wgmma_f16") else int(target.has("clusterid")))
    assert target.name in ("cpu", *map(nvidia.best_for_device, range(75, 200)))


def test_the_cpu_refuses_a_vendor_op_at_launch():
    with pytest.raises(lw.UnsupportedFeature, match="clusterid"):
        clustered[1, 1](np.zeros(1, np.int32))


def test_cluster_ids_without_clusters(cuda):
    if not places.device(cuda).target.has("clusterid"):
        pytest.skip("needs clusters")
    out = np.zeros(5, np.int32)
    clustered.on(cuda)[5, 1](out)
    assert out.tolist() == [0, 1, 2, 3, 4]


@lw.kernel
def narrow_work(x, eighths, total):
    i = gpu.global_id(0)
    x[i] = x[i] * x[i] + 1
    eighths[i] = math.tanh(x[i]) - eighths[i]
    gpu.atomic_add(x, -1, 1)
    total[0] = gpu.warp_sum(lw.int32(x[i]))


def narrow_arguments():
    return (
        np.append(np.arange(32) / 4, 0).astype(ml_dtypes.bfloat16),
        np.linspace(-3, 3, 32).astype(ml_dtypes.float8_e4m3fn),
        np.zeros(1, np.int32),
    )


@pytest.mark.parametrize("target", NVIDIA)
def test_portable_operations_fall_back_to_software(target):
    compiled = lw.compile(narrow_work, *narrow_arguments(), target=target)
    assert compiled.binary.startswith(b"\x7fELF")
    assert compiled.features <= lw.target(target).features


@pytest.mark.parametrize("target", ["sm_75", "sm_80", "sm_89"])
def test_older_targets_give_the_same_results(cuda, target, monkeypatch):
    device, expected, actual = places.device(cuda), narrow_arguments(), narrow_arguments()
    if not lw.target(target).runs_on(device.target.name.rstrip("af"), as_ptx=True):
        pytest.skip("the device is older")
    narrow_work[1, 32](*expected)
    monkeypatch.setattr(device, "target", lw.target(target))
    lw.kernel(narrow_work.function).on(cuda)[1, 32](*actual)
    assert [each.tobytes() for each in actual] == [each.tobytes() for each in expected]
