"""Each op either goes through LLVM for a chip, or is refused before LLVM could end the process."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from code_object_kit import CHIPS

import lanewise as lw
from lanewise import amdgpu, gpu, nvgpu
from lanewise.backends.amd.emitter import AmdEmitter
from lanewise.backends.nvidia.emitter import NvidiaEmitter
from lanewise.dialects import amdgpu as amdgpu_ops
from lanewise.dialects import core
from lanewise.dialects import gpu as gpu_ops
from lanewise.dialects import nvgpu as nvgpu_ops
from lanewise.ir import OpKind
from lanewise.targets import all_targets

# What AMD's emitter is never given: passes replace the first two lines, and the rest is for the
# host or for linked code.
NOT_EMITTED = """floor_divide modulo shift_left shift_right index element for fault report print
    shared grid_barrier exchange_among sync_among
    breakpoint call_foreign extern c_address""".split()


def kinds_of(*dialects):
    return {kind for each in dialects for kind in vars(each).values() if isinstance(kind, OpKind)}


@pytest.mark.parametrize("chip", CHIPS)
def test_every_portable_op_on_every_type(chip):
    script = Path(__file__).with_name("every_portable_op.py")
    done = subprocess.run(
        [sys.executable, script, chip], capture_output=True, text=True, check=False
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    left_out = {kind.name for kind in kinds_of(core, gpu_ops)} - set(done.stdout.split())
    assert left_out == set(NOT_EMITTED)


@pytest.mark.parametrize("target", all_targets(), ids=str)
def test_a_vendor_op_is_lowered_or_needs_what_the_target_lacks(target):
    emitter = {"amd": AmdEmitter, "nvidia": NvidiaEmitter}.get(target.vendor)
    for kind in kinds_of(nvgpu_ops, amdgpu_ops) - {amdgpu_ops.KNOWN_TO_FIT}:  # That is folded.
        assert not target.has(kind.feature) or kind in emitter.lowerings, kind


def refusal(function, target):
    with pytest.raises(lw.UnsupportedFeature) as caught:
        lw.compile(function, np.zeros(64, np.float32), target=target)
    assert caught.value.target is lw.target(target)
    assert caught.value.location.chain()[-1].line == function.__code__.co_firstlineno + 1
    return caught.value


@pytest.mark.parametrize("chip", CHIPS)
def test_nvidia_code_is_refused(chip):
    external = lw.extern("twice", lw.float32, [lw.float32], link=[lw.CudaSource("")])

    def clustered(x):
        x[0] = nvgpu.cluster_id(0)

    def assembled(x):
        nvgpu.asm("membar.gl;")

    def linked(x):
        x[0] = external(x[0])

    assert "available from sm_90 on" in str(refusal(clustered, chip))
    for function in (assembled, linked):
        assert f"needs an NVIDIA GPU, and the target is {chip}" in str(refusal(function, chip))


@pytest.mark.parametrize("target", ["cpu", "sm_90a"])
def test_amd_code_is_refused_elsewhere(target):
    def buffered(x):
        amdgpu.buffer_store(x, 0, 1.0)

    def moved(x):
        x[0] = amdgpu.read_first_lane(x[gpu.thread_id(0)])

    assert f"available on {', '.join(CHIPS)}. Plain indexing" in str(refusal(buffered, target))
    assert f"needs an AMD GPU, and the target is {target}" in str(refusal(moved, target))


@pytest.mark.parametrize(
    ("feature", "chip", "others"),
    [("mfma", "gfx1100", "gfx90a, gfx942, gfx950"), ("wmma", "gfx942", "gfx1100, gfx1201")],
)
def test_the_other_family_of_matrix_instructions_is_refused(feature, chip, others):
    with pytest.raises(lw.UnsupportedFeature, match=f"available on {others}. gpu.mma") as caught:
        lw.compile(lw.kernel(lambda: None, requires={feature}), target=chip)
    assert caught.value.feature == feature
