"""Taking any one needed wait, fence or barrier out of a GEMM must be caught."""

import inspect
import runpy

import numpy as np
import pytest

import lanewise as lw
from examples import ampere_gemm, hopper_gemm
from lanewise.backends.sim import device
from lanewise.dialects import nvgpu

NO_WAIT = "ring._tiles(step)"
# Each is a text of the example, what replaces it, and what the error must then say.
HOPPER = {
    "the wait for a free slot": ("ring.acquire(step)", NO_WAIT, "race|arrives at an mbarrier"),
    "the wait for a full slot": ("ring.wait(step)", NO_WAIT, "(?s)race.*tma_load"),
    "the commit of a slot": ("ring.commit(step)", "pass", "(?s)Deadlock.*lacks 1 of its 1"),
    "the release of a slot": (
        "ring.release(step - 1, only_wgmma=True)",
        "pass",
        "(?s)Deadlock.*ring.acquire",
    ),
    "the last release": ("if steps > 0:", "if False:", "(?s)Deadlock.*ring.acquire"),
    "the wait for the previous product": (
        "nvgpu.wgmma_wait(pending=1)",
        "pass",
        "(?s)race.*ring.load.*read by the nvgpu.wgmma.*reuse the slot",
    ),
    "one product too few waited for": ("wait(pending=1) ", "wait(pending=2) ", "reuse the slot"),
    "the wait for the last product": ("nvgpu.wgmma_wait(total)", "total._sum", "in flight|race"),
    "the wait for a store": (
        "nvgpu.tma_wait(pending=1, reads_only=True)",
        "pass",
        "(?s)race.*stmatrix.*read by the nvgpu.tma_store",
    ),
    "the commit of a store": ("nvgpu.tma_commit()", "pass", "read by the nvgpu.tma_store"),
    "the barrier for a free buffer": (
        "nvgpu.named_barrier(1 + group, 128)  # The buffer is free.",
        "pass",
        "read by the nvgpu.tma_store",
    ),
    "the barrier for a full buffer": (
        "nvgpu.named_barrier(1 + group, 128)  # The buffer is full.",
        "pass",
        "(?s)race.*tma_store.*stmatrix",
    ),
    "the proxy fence": ("nvgpu.proxy_fence()", "pass", "(?s)proxy fence.*tma_store.*stmatrix"),
    "the wait for all stores": ("nvgpu.tma_wait()", "pass", "end of block.*tma_store"),
    "the last cluster barrier": ("nvgpu.cluster_barrier()", "pass", "(?s)end of block.*release"),
}
AMPERE = {
    "the wait for a free slot": ("ring.acquire(step)", NO_WAIT, "(?s)race.*cp_async.*ldmatrix"),
    "the wait for a full slot": ("ring.wait(step)", NO_WAIT, "(?s)race.*ldmatrix.*cp_async"),
    "the commit of a slot": ("ring.commit(step)", "pass", "Deadlock"),
    "the release of a slot": ("ring.release(step)", "pass", "Deadlock"),
}
# What the library emits on the example's behalf.
HIDDEN = {
    nvgpu.MBARRIER_INIT_FENCE: "(?s)race.*gpu.ring",
    nvgpu.WGMMA_FENCE: "wgmma fence missing",
    nvgpu.WGMMA_COMMIT: "reuse the slot|in flight",
    nvgpu.MBARRIER_EXPECT: "Deadlock",
}


def operands(rows, columns, depth):
    random = np.random.default_rng(0)
    a, b = (random.integers(-1, 2, (n, depth)).astype(lw.bfloat16) for n in (rows, columns))
    return a, b, np.zeros((rows, columns), lw.bfloat16)


def variant(example, tmp_path, old="", new=""):
    text = inspect.getsource(example)
    assert old in text
    (path := tmp_path / "changed_gemm.py").write_text(text.replace(old, new, 1))
    return runpy.run_path(str(path))["gemm"]


def run_hopper(kernel):
    """One cluster does two tiles, and goes round the ring twice for each."""
    a, b, c = operands(256, 512, 512)
    kernel.on("sim:sm_90a")[2, hopper_gemm.THREADS](a, b, c)
    return c.astype(float), a.astype(float) @ b.astype(float).T


def test_the_whole_hopper_gemm_is_right():
    np.testing.assert_array_equal(*run_hopper(hopper_gemm.gemm))


@pytest.mark.parametrize("missing", HOPPER)
def test_the_hopper_gemm_without(missing, tmp_path):
    old, new, report = HOPPER[missing]
    with pytest.raises(lw.KernelError, match=report):
        run_hopper(variant(hopper_gemm, tmp_path, old, new))


@pytest.mark.parametrize("kind", HIDDEN, ids=str)
def test_the_hopper_gemm_without_an_instruction(kind, tmp_path, monkeypatch):
    class PlanWithout(device.Plan):
        def __init__(self, module, **options):
            for region in [region for op in module.walk() for region in op.regions]:
                region.ops = [op for op in region.ops if op.kind is not kind]
            super().__init__(module, **options)

    monkeypatch.setattr(device, "Plan", PlanWithout)
    with pytest.raises(lw.KernelError, match=HIDDEN[kind]):
        run_hopper(variant(hopper_gemm, tmp_path))


@pytest.mark.parametrize("missing", AMPERE)
def test_the_ampere_gemm_without(missing, tmp_path):
    old, new, report = AMPERE[missing]
    kernel = variant(ampere_gemm, tmp_path, old, new).on("sim:sm_80")
    with pytest.raises(lw.KernelError, match=report):
        kernel[1, ampere_gemm.THREADS](*operands(128, 128, 512))
