"""Tiles on AMD's chips: square matrix instructions, buffer descriptors, and loads ahead."""

import numpy as np
import pytest
from amd_isa import is_matrix, main_loop
from tile_kit import check, check_matmul, matmul, numbers, product_arguments, schedule

import lanewise as lw
from examples.tiles import attention
from lanewise import gpu, tile

CHIPS = "gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"


@pytest.mark.parametrize("chip", CHIPS)
def test_the_loop_of_the_default_product(chip):
    compiled = lw.compile(tile.kernel(matmul), *[lw.Array[lw.float16, 2]] * 3, target=chip)
    loop = main_loop(compiled.asm)
    assert compiled.resources.local_bytes == 0
    loads = {each for each in loop if each.startswith(("buffer_", "global_", "flat_"))}
    assert loads in ({"buffer_load_dwordx4"}, {"buffer_load_b128"})
    depth = 32 if chip == "gfx950" else 16
    waves = compiled.schedule.threads // compiled.target.warp_size
    assert sum(map(is_matrix, loop)) * waves * 16 * 16 * depth == 128 * 256 * 64
    assert not any(each.startswith(("v_fma", "v_readfirstlane")) for each in loop)


@pytest.mark.parametrize("order", ["CC", "CF", "FC"])
@pytest.mark.parametrize(
    ("dtype", "sizes"),
    [(lw.float16, (64, 128, 64)), (lw.float16, (96, 64, 32)), (lw.int8, (64, 128, 128))],
    ids=str,
)
@pytest.mark.parametrize("chip", ["gfx942", "gfx950", "gfx1100", "gfx1201"])
def test_no_bank_conflicts(chip, dtype, sizes, order):
    a, b, c = product_arguments(*sizes, dtype, np.int32 if dtype is lw.int8 else np.float32)
    with lw.count_accesses() as counts:
        check_matmul(f"sim:{chip}", a.copy(order[0]), b.copy(order[1]), c, sizes)
    assert counts.bank_conflicts == 0 < sum(each.shared_requests for each in counts.lines.values())


@pytest.mark.parametrize(
    ("chip", "dtype", "instruction"),
    [
        ("gfx90a", lw.int8, "v_mfma_i32_16x16x16i8"),
        ("gfx90a", lw.float8_e4m3fn, "v_mfma_f32_16x16x16f16"),
        ("gfx942", lw.float32, "v_mfma_f32_16x16x4_f32"),
        ("gfx942", lw.float64, "v_mfma_f64_16x16x4_f64"),
        ("gfx942", lw.float8_e4m3fnuz, "v_mfma_f32_16x16x32_fp8_fp8"),
        ("gfx942", lw.float8_e4m3fn, "v_mfma_f32_16x16x16_f16"),
        ("gfx950", lw.float8_e4m3fnuz, "v_mfma_f32_16x16x32_f16"),
        ("gfx950", lw.float8_e5m2, "v_mfma_f32_16x16x32_bf8_bf8"),
        ("gfx1100", lw.uint8, "v_wmma_i32_16x16x16_iu8"),
        ("gfx1201", lw.float8_e4m3fn, "v_wmma_f32_16x16x16_fp8_fp8"),
    ],
)
def test_each_type_takes_its_own_instruction(chip, dtype, instruction):
    result = {"i": np.int32, "u": np.int32}.get(np.dtype(dtype).kind, np.float32)
    arguments = product_arguments(40, 40, 96, dtype, dtype if dtype is lw.float64 else result)
    check_matmul(f"sim:{chip}", *arguments, (32, 48, 32))
    compiled = lw.compile(tile.kernel(matmul), *arguments, 32, 48, 32, target=chip)
    assert set(filter(is_matrix, main_loop(compiled.asm))) == {instruction}


@pytest.mark.parametrize("chip", ["gfx942", "sm_75"])
def test_operands_too_large_for_shared_memory_take_several_steps(chip):
    a, b, c = product_arguments(130, 100, 300)
    check_matmul(f"sim:{chip}", a, b.copy("F"), c, (128, 128, 256))


@pytest.mark.parametrize("chip", ["gfx942", "gfx1100", "gfx1201"])
def test_attention_fits_by_sharing_its_slots(chip):
    q = lw.Array[lw.bfloat16, 4]
    compiled = lw.compile(attention.attend, q, q, q, q, 0.1, 128, True, target=chip)
    assert compiled.resources.shared_bytes <= 2 * 128 * 128 + 1024


def stepping(a, b, pages, c, count):
    """Where it loads from is carried by the loop, looked up, and chosen by a branch."""
    acc, place = tile.zeros((32, 32)), 0
    for step in range(count):
        left = tile.load(a, (0, place if step % 2 else 8), (32, 32))
        acc = tile.dot(left, tile.load(b[pages[step]], (0, 0), (32, 32)), acc)
        place += 8 * pages[step]
    tile.store(c, (0, 0), acc)


@pytest.mark.parametrize("count", [0, 1, 4])
def test_a_load_ahead_follows_the_loop(gpu_path, count):
    a, b = numbers((32, 96), np.float16), numbers((3, 32, 32), np.float16)
    check(gpu_path, stepping, 1, a, b, np.array([2, 0, 1, 2]), np.ones((32, 32), "f4"), count)


def test_those_loads_do_run_ahead():
    arrays = numbers((32, 96), np.float16), numbers((3, 32, 32), np.float16), np.arange(3)
    chosen = schedule("sim:gfx942", stepping, *arrays, np.ones((32, 32), "f4"), 3)
    assert chosen.values("copy") == ["async"] * 2


def window(x, out, top, left, fill: lw.Const[int]):
    row = max(top, 0) if fill == 0 else top  # A start that is plainly natural saves tests.
    tile.store(out, (gpu.block_id(0), 0), tile.load(x, (row, max(left, 0)), (8, 32), fill))


@pytest.mark.parametrize("fill", [0, 5])
@pytest.mark.parametrize(
    "view",
    [
        lambda x: x,
        lambda x: x[:1],
        lambda x: x[:1, :1],
        lambda x: x[::-1],
        lambda x: x[:, 1:30].T,
        lambda x: np.broadcast_to(x[0], (6, 40)),
        lambda x: np.lib.stride_tricks.sliding_window_view(x.ravel(), 24)[:40:4],
    ],
)
def test_descriptors_keep_to_the_array(view, fill):
    x = view(numbers((6, 40), most=100))
    for top, left in [(0, 0), (-3, 4), (5, 17), (2**40, 0), (0, 2**32)]:
        check("sim:gfx942", window, 1, x, np.full((7, 30), -1, np.float32), top, left, fill)


def test_rows_too_far_apart_for_a_descriptor_take_plain_accesses():
    def asm(stride):
        x = np.lib.stride_tricks.as_strided(np.zeros(32, "f4"), (8, 32), (stride, 4))
        return lw.compile(
            tile.kernel(window), x, np.zeros((8, 32), "f4"), 0, 0, 0, target="gfx942"
        ).asm

    assert "buffer_load" in asm(1 << 20) and "buffer_load" not in asm(1 << 29)
