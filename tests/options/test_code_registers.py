"""max_registers is kept to, or refused."""

import re

import numpy as np
import pytest

import lanewise as lw
from examples import hopper_gemm
from examples.tiles import matmul
from tests.linking.linking_kit import library, unary
from tests.options.code_kit import FLOATS, HALVES, LIVE, crowded, instructions
from tests.runtime.launch_kit import fibonacci_of

WORDS = lw.Array[lw.uint32, 1]
GREEDY = """
extern "C" __device__ __noinline__ float greedy(float x) {
    float live[48], total = 0;
    _Pragma("unroll") for (int k = 0; k < 48; k++) live[k] = x + k;
    for (int trip = 0; trip < x; trip++)
        _Pragma("unroll") for (int k = 0; k < 48; k++) live[k] = live[k] * live[(k + 7) % 48] + 1;
    _Pragma("unroll") for (int k = 0; k < 48; k++) total += live[k];
    return total;
}"""


def resources(target, **options):
    return lw.compile(lw.kernel(crowded, **options), FLOATS, FLOATS, target=target).resources


@pytest.mark.parametrize("target", ["sm_90a", "gfx942", "gfx1100"])
def test_a_cap_is_kept_to_by_spilling(target):
    assert resources(target).registers > LIVE
    capped = resources(target, max_registers=41)
    assert 32 < capped.registers <= 41 and capped.spill_bytes


@pytest.mark.parametrize("target", ["sm_90a", "gfx1100"])
def test_a_cap_does_not_lift_the_limit_of_a_block(target):
    free = resources(target, block=1024)
    assert resources(target, block=1024, max_registers=512).registers == free.registers


def test_a_cap_does_not_lift_the_limit_that_linked_code_sets():
    kernel = unary("greedy", [library(GREEDY, "source")], block=1024)
    compiled = lw.compile(kernel.with_options(max_registers=200), FLOATS, target="sm_90a")
    assert compiled.resources.registers <= 64 and "maxnreg" not in compiled.asm


@pytest.mark.parametrize(("target", "cap"), [("sm_90a", 23), ("gfx942", 1), ("gfx1100", 1)])
def test_a_cap_that_is_too_low_is_an_error(target, cap):
    with pytest.raises(lw.CompileError, match=rf"(?s)keep to max_registers={cap}\..*def crowded"):
        resources(target, max_registers=cap)


@pytest.mark.parametrize("target", ["gfx942", "gfx1201"])
def test_a_cap_holds_in_recursive_functions(target):
    def highest(cap):
        asm = lw.compile(lw.kernel(fibonacci_of, max_registers=cap), WORDS, target=target).asm
        return max(map(int, re.findall(r"\b[va](?:\[\d+:)?(\d+)\b", "\n".join(instructions(asm)))))

    assert highest(16) < 16 <= highest(None)


def test_a_cap_below_what_wgmma_takes_is_an_error():
    compiled = lw.compile(
        matmul.matmul.with_options(max_registers=64), *HALVES, 64, 128, target="sm_90a"
    )
    with pytest.raises(lw.CompileError, match=r"(?s)keep to max_registers=64.*Insufficient"):
        compiled.binary  # noqa: B018


def test_a_kernel_that_trades_registers_must_start_with_all():
    arguments = [lw.Array[lw.bfloat16, 2]] * 3
    with pytest.raises(lw.CompileError, match="uses setmaxnreg, and so needs 168"):
        lw.compile(hopper_gemm.gemm.with_options(max_registers=160), *arguments, target="sm_90a")


def test_linked_source_is_capped_and_machine_code_is_refused():
    source, cubin = (
        unary("greedy", [library(GREEDY, form)]).with_options(max_registers=32)
        for form in ("source", "cubin")
    )
    assert lw.compile(source, FLOATS, target="sm_90a").resources.registers <= 32
    with pytest.raises(lw.CompileError, match=r"(?s)keep to max_registers=32.*'greedy'"):
        lw.compile(cubin, FLOATS, target="sm_90a")


def test_a_fused_function_is_capped():
    def rows(x):
        return x - x.max(1, keepdims=True)

    x = np.zeros((512, 8192), np.float32)
    free, capped = (
        lw.fuse(rows, max_registers=cap).explain(x, target="sm_90a").dispatches[0].compiled
        for cap in (None, 24)
    )
    assert capped.resources.registers <= 24 < free.resources.registers


def test_a_target_without_registers_ignores_the_cap():
    plain, capped = (
        lw.compile(lw.kernel(fibonacci_of, max_registers=cap), WORDS, target="cpu")
        for cap in (None, 1)
    )
    assert capped.binary == plain.binary and capped.resources.registers is None


def test_a_cap_makes_room_for_a_large_block(cuda):
    x, out = np.arange(2 * LIVE, dtype=np.int32), np.zeros(1024, np.int32)
    live = x[:LIVE, None] + np.arange(1024)
    for _ in range(2):
        live = live * 3 + np.roll(live, -7, 0)
    lw.kernel(crowded, max_registers=64).on(cuda)[1, 1024](x, out)
    np.testing.assert_array_equal(out, live.sum(0))
    with pytest.raises(lw.LaunchError, match="needs more registers"):
        lw.kernel(crowded, max_registers=128).on(cuda)[1, 1024](x, out)
