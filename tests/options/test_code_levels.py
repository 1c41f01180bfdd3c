"""opt_level, and ops that bring their own LLVM."""

import numpy as np
import pytest

import lanewise as lw
from examples import hopper_gemm
from examples.tiles import matmul
from lanewise import gpu
from lanewise.dialects import core
from lanewise.extend import Operation
from lanewise.ir import OpKind
from tests.options.code_kit import FLOATS, HALVES, instructions, jit_options, sass
from tests.runtime.launch_kit import add_one, fibonacci

OPTIMIZATION_LEVEL = 7  # In cuda.h.


def mixed(x, out):
    """Barriers, a warp operation, a local array, a divergent loop and recursion."""
    shared, local, i = gpu.shared(64, np.int64), gpu.local(4, np.int64), gpu.thread_id(0)
    shared[i] = x[i]
    gpu.barrier()
    for k in range(4):
        local[k] = shared[(i + k) % 64]
    total = 0
    for k in range(i % 4 + 1):
        total += local[k]
    out[i] = total + gpu.shuffle_xor(x[i], 1)


def recursive(x):
    x[gpu.global_id(0)] = fibonacci(x[gpu.global_id(0)])


@pytest.mark.parametrize("level", [0, 1])
def test_thread_kernels_are_right_at_low_levels(place, level):
    x, out, counts = np.arange(64) ** 2, np.zeros(64, int), np.arange(8)
    lw.kernel(mixed, opt_level=level).on(place)[1, 64](x, out)
    runs = [sum(x[(i + k) % 64] for k in range(i % 4 + 1)) for i in range(64)]
    np.testing.assert_array_equal(out, runs + x[np.arange(64) ^ 1])
    lw.kernel(recursive, opt_level=level).on(place).over(8)(counts)
    assert counts.tolist() == [0, 1, 1, 2, 3, 5, 8, 13]


def whole_numbers(*shapes, dtype=np.float16):
    return [np.random.default_rng(0).integers(-2, 3, shape).astype(dtype) for shape in shapes]


def check_product(kernel, place, rows=128, columns=256):
    a, b, c = whole_numbers((300, 328), (328, 520), (300, 520))
    kernel.on(place)[lw.cdiv(300, rows), lw.cdiv(520, columns)](a, b, c, rows, columns)
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32))


def test_a_tile_kernel_is_right_at_level_0(place):
    check_product(matmul.matmul.with_options(opt_level=0), place, 64, 64)


@pytest.mark.parametrize("level", range(4))
def test_the_default_product_is_right_at_every_level(gpu_place, level):
    check_product(matmul.matmul.with_options(opt_level=level), gpu_place)


@pytest.mark.parametrize("level", [0, 1])
def test_a_handwritten_product_is_right_at_low_levels(cuda, level, monkeypatch):
    a, b = whole_numbers((256, 128), (512, 128), dtype=lw.bfloat16)
    monkeypatch.setattr(hopper_gemm, "gemm", hopper_gemm.gemm.with_options(opt_level=level))
    try:
        found = hopper_gemm.matmul(a, b, cuda)
    except lw.UnsupportedFeature:
        pytest.skip("needs wgmma")
    np.testing.assert_array_equal(found, (a.astype(float) @ b.astype(float).T).astype(found.dtype))


def test_a_fused_function_is_right_at_level_0(place):
    (x,) = whole_numbers((5, 70), dtype=np.float32)
    fused = lw.fuse(lambda x: x - x.max(1, keepdims=True), opt_level=0).on(place)
    np.testing.assert_array_equal(fused(x), x - x.max(1, keepdims=True))


def test_fuse_checks_its_options():
    with pytest.raises(lw.CompileError, match="opt_level= takes 0 to 3"):
        lw.fuse(opt_level=4)
    with pytest.raises(lw.CompileError, match="Did you mean lineinfo"):
        lw.fuse(line_info=True)


def redundant(x):
    scratch = gpu.local(4, np.float32)
    for k in range(4):
        scratch[k] = x[k]
    x[0] = scratch[1] + scratch[2]


@pytest.mark.parametrize("target", ["sm_75", "gfx942", "gfx1201", "cpu"])
def test_level_0_leaves_what_level_2_removes(target):
    plain, tidy = (
        lw.compile(lw.kernel(redundant, opt_level=level), FLOATS, target=target) for level in (0, 2)
    )
    assert len(instructions(plain.asm)) > 1.2 * len(instructions(tidy.asm))
    assert plain.binary.startswith(b"\x7fELF")


def test_without_optimisation_ptxas_waits_for_each_wgmma():
    """LLVM then copies the sums between products, which must not be in flight at that point."""
    compiled = lw.compile(matmul.matmul.with_options(opt_level=0), *HALVES, 64, 64, target="sm_90a")
    code = sass(compiled)
    following = [code[k + 1] for k, each in enumerate(code) if "HGMMA" in each]
    assert following and all("WARPGROUP.DEPBAR" in each for each in following)


def test_the_driver_is_told_the_level(fake):
    seen = jit_options(fake)
    for level in (None, 0, 2):
        lw.kernel(add_one, opt_level=level).on("cuda")[1, 1](np.zeros(1))
    assert [each.get(OPTIMIZATION_LEVEL) for each in seen] == [None, 0, 2]


@pytest.mark.parametrize(
    ("target", "text", "message"),
    [
        ("sm_80", "call float @llvm.sin.f32({})", "Cannot select"),
        ("sm_80", "fadd {}", "expected ','"),
        ("gfx942", "call float @llvm.nvvm.ex2.approx.f32({})", "Cannot select"),
        ("cpu", "call float @llvm.nvvm.ex2.approx.f32({})", "Cannot select"),
        ("cpu", "fadd {}, %undefined", "undefined value"),
    ],
)
def test_text_that_llvm_cannot_take_is_an_error(target, text, message):
    operation = Operation("odd", lambda x: x)
    operation.lowering()(lambda out, op: out.emit(text.format(out.typed(*op.operands))))

    def kernel(x):
        x[0] = operation(x[1])

    with pytest.raises(
        lw.CompileError, match=rf"(?s)LLVM could not.*{message}.*def kernel"
    ) as caught:
        lw.compile(kernel, FLOATS, target=target)
    assert "Traceback" not in str(caught.value)


@pytest.mark.parametrize("target", ["sm_80", "gfx942"])
def test_an_op_that_nothing_lowers_is_an_error_at_its_line(target):
    hooks, unknown = lw.Hooks(), OpKind("mystery", "TT", "T")

    @hooks.on_op
    def replace(op, build, target):
        if op.kind is core.ADD and op.result.type.kind == "f":
            return build(unknown, *op.operands)

    with pytest.raises(lw.CompileError, match=r"(?s)mystery has no lowering.*x\[i\] \+= 1"):
        lw.compile(lw.kernel(add_one, hooks=hooks), FLOATS, target=target)
