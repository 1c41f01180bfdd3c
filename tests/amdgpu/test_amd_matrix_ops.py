"""mfma and wmma: AMD's tables of lanes, NumPy's products, and LLVM's instructions."""

import csv
import re
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw
from examples import amd_gemm
from lanewise import amdgpu, gpu
from tests.amdgpu.ops_kit import (
    CDNA,
    CHIPS,
    RDNA,
    instructions,
    lanes_of,
    mnemonics,
    on_chips,
    places_of,
    refusal,
)
from tests.nvgpu.operand_kit import product, small_integers, sum_type

TABLES = Path(__file__).parent / "tables"
TABLED = sorted(path.name.removesuffix(".A.csv") for path in TABLES.glob("*.A.csv"))
FAMILIES = "mfma", "wmma"
F16, BF16, F32, F64, I8, U8 = np.float16, lw.bfloat16, np.float32, np.float64, np.int8, np.uint8
FNUZ = {"fp8": lw.float8_e4m3fnuz, "bf8": lw.float8_e5m2fnuz}
OCP = {"fp8": lw.float8_e4m3fn, "bf8": lw.float8_e5m2}


def both_sizes(name, depth, a, b=None):
    """`name` has a place for the shape. The 32 x 32 form is half as deep."""
    shapes = (16, 16, depth), (32, 32, depth // 2)
    return [(name.format("x".join(map(str, shape))), shape, a, b or a) for shape in shapes]


def mfma_float8(kinds):
    pairs = [(x, y) for x in kinds for y in kinds]
    rows = (both_sizes(f"v_mfma_f32_{{}}_{x}_{y}", 32, kinds[x], kinds[y]) for x, y in pairs)
    return [case for row in rows for case in row]


# For each chip: the assembler's name for an instruction, its shape, and the types of A and of B.
SQUARE = 16, 16, 16
CDNA3 = [
    *both_sizes("v_mfma_f32_{}_f16", 16, F16),
    *both_sizes("v_mfma_f32_{}_bf16", 16, BF16),
    *both_sizes("v_mfma_f32_{}_f32", 4, F32),
    *both_sizes("v_mfma_i32_{}_i8", 32, I8),
    ("v_mfma_f64_16x16x4_f64", (16, 16, 4), F64, F64),
]
RDNA3 = [
    ("v_wmma_f32_16x16x16_f16", SQUARE, F16, F16),
    ("v_wmma_f32_16x16x16_bf16", SQUARE, BF16, BF16),
    *[("v_wmma_i32_16x16x16_iu8", SQUARE, a, b) for a in (I8, U8) for b in (I8, U8)],
]
ISA = {
    "gfx90a": [
        *both_sizes("v_mfma_f32_{}f16", 16, F16),
        *both_sizes("v_mfma_f32_{}bf16_1k", 16, BF16),
        *both_sizes("v_mfma_f32_{}f32", 4, F32),
        *both_sizes("v_mfma_i32_{}i8", 16, I8),
        ("v_mfma_f64_16x16x4f64", (16, 16, 4), F64, F64),
    ],
    "gfx942": [*CDNA3, *both_sizes("v_mfma_f32_{}_xf32", 8, F32), *mfma_float8(FNUZ)],
    "gfx950": [
        *CDNA3,
        *both_sizes("v_mfma_f32_{}_f16", 32, F16),
        *both_sizes("v_mfma_f32_{}_bf16", 32, BF16),
        *both_sizes("v_mfma_i32_{}_i8", 64, I8),
        *mfma_float8(OCP),
    ],
    "gfx1100": RDNA3,
    "gfx1201": [
        *RDNA3,
        *[(f"v_wmma_f32_16x16x16_{x}_{y}", SQUARE, OCP[x], OCP[y]) for x in OCP for y in OCP],
    ],
}


def multiply(a, b, c, shape, tf32=False):
    return amdgpu.mfma(a, b, c, shape, tf32) if gpu.has("mfma") else amdgpu.wmma(a, b, c, shape)


@lw.kernel
def by_positions(a, b, c, shape: lw.Const[tuple], tf32: lw.Const[bool]):
    own = amdgpu.positions("c", shape, c.dtype)
    left = [a[p] for p in amdgpu.positions("a", shape, a.dtype)]
    right = [b[p] for p in amdgpu.positions("b", shape, b.dtype)]
    for p, value in zip(own, multiply(left, right, [c[p] for p in own], shape, tf32), strict=True):
        c[p] = value


@lw.kernel
def by_lanes(a, b, c, shape: lw.Const[tuple]):
    lane = gpu.thread_id(0)
    for k, value in enumerate(multiply(a[lane], b[lane], c[lane], shape)):
        c[lane, k] = value


def operands(shape, a_type, b_type):
    m, n, k = shape
    a, b = small_integers((m, k), a_type), small_integers((k, n), b_type, seed=1)
    a, b = (each * each.dtype.type(70 if each.dtype == U8 else 1) for each in (a, b))
    return a, b, small_integers((m, n), sum_type(a_type), seed=2)


def read_table(name, matrix):
    """The rows and the columns, each by lane and register."""
    with (TABLES / f"{name}.{matrix}.csv").open() as file:
        lanes = list(csv.reader(file))[1:]
    places = np.array([[re.findall(r"\d+", cell) for cell in lane[1:]] for lane in lanes], int)
    return places[..., 0], places[..., 1]


def parse(name):
    chip, *sizes, kind = re.fullmatch(r"(\w+)\.v_\w+_(\d+)x(\d+)x(\d+)_(\w+)", name).groups()
    return chip, tuple(map(int, sizes)), {"f16": F16, "f32": F32, "f64": F64, "i8": I8}[kind]


@pytest.mark.parametrize("name", TABLED)
def test_positions_are_those_of_amds_tables(name):
    chip, shape, dtype = parse(name)

    @lw.kernel
    def record(a, b, c):
        for role, out in zip("abc", (a, b, c), strict=True):
            for k, (row, column) in enumerate(amdgpu.positions(role, shape, dtype)):
                out[0, gpu.thread_id(0), k], out[1, gpu.thread_id(0), k] = row, column

    expected = [np.array(read_table(name, matrix)) for matrix in "ABD"]
    found = [np.full_like(each, -1) for each in expected]
    record.on(f"sim:{chip}")[1, lanes_of(chip)](*found)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("name", TABLED)
def test_operands_placed_by_amds_tables_alone(name):
    chip, shape, dtype = parse(name)
    a, b, c = operands(shape, dtype, dtype)
    for where in places_of(chip):
        held = [x[read_table(name, matrix)] for x, matrix in zip((a, b, c), "ABD", strict=True)]
        by_lanes.on(where)[1, lanes_of(chip)](*held, shape)
        np.testing.assert_array_equal(held[2], (product(a, b) + c)[read_table(name, "D")])


@pytest.mark.parametrize("chip", CHIPS)
def test_every_instruction(chip):
    """One kernel has them all, since LLVM's time goes on each kernel."""
    cases = tuple((shape, "xf32" in name) for name, shape, _, _ in ISA[chip])

    @lw.kernel(boundscheck=False)
    def products(arrays):
        for (a, b, c), (shape, tf32) in zip(arrays, cases, strict=True):
            own = amdgpu.positions("c", shape, a.dtype)
            left = [a[p] for p in amdgpu.positions("a", shape, a.dtype)]
            right = [b[p] for p in amdgpu.positions("b", shape, b.dtype)]
            for p, value in zip(own, multiply(left, right, None, shape, tf32), strict=True):
                c[p] = value

    for where in places_of(chip):
        arrays = tuple(operands(*case[1:]) for case in ISA[chip])
        products.on(where)[1, lanes_of(chip)](arrays)
        for (name, *_), (a, b, c) in zip(ISA[chip], arrays, strict=True):
            np.testing.assert_array_equal(c, product(a, b), name)
    found = [name for name in mnemonics(products, arrays, chip=chip) if name[2:6] in FAMILIES]
    assert sorted(found) == sorted(name for name, *_ in ISA[chip])


@pytest.mark.parametrize(
    ("a_type", "b_type", "signs"), [(I8, U8, "neg_lo:[1,0,0]"), (U8, I8, "neg_lo:[0,1,0]")]
)
def test_wmma_is_told_which_operand_is_signed(a_type, b_type, signs):
    arguments = *operands(SQUARE, a_type, b_type), SQUARE, False
    (line,) = (x for x in instructions(by_positions, *arguments, chip="gfx1201") if "wmma" in x)
    assert line.endswith(signs)


def test_only_tf32_cuts_operands():
    for shape, tf32, expected in ((16, 16, 4), False, 1 + 3 * 2**-12), ((16, 16, 8), True, 1):
        a, b = np.full((16, shape[2]), 1 + 3 * 2**-12, F32), np.eye(shape[2], 16, dtype=F32)
        c = np.zeros((16, 16), F32)
        by_positions.on("sim:gfx942")[1, 64](a, b, c, shape, tf32)
        assert (c[:, : shape[2]] == expected).all()


def test_shape_is_inferred_and_python_numbers_take_the_other_operands_type():
    @lw.kernel
    def twice_the_rows(out):
        a = gpu.local(4, F16)
        a[:] = 2
        total = (0.5,) * 16
        for _ in range(len(out) // 32):
            total = amdgpu.mfma(a, [1, 1, 1, 1], total)
        out[gpu.thread_id(0)] = total[15]

    twice_the_rows.on("sim:gfx942")[1, 128](out := np.zeros(128))
    assert (out == 0.5 + 4 * 2 * 8).all()


def test_halves_of_a_wave_must_agree_on_gfx1100():
    a, b, c = np.ones((32, 16), F16), np.ones((32, 16), F16), np.zeros((32, 8), F32)
    b[19, 5] = 2
    with pytest.raises(lw.KernelError, match="both halves of a wave must hold all of B"):
        by_lanes.on("sim:gfx1100")[1, 32](a, b, c, SQUARE)


def test_the_whole_wave_must_take_part():
    a, c = np.ones((64, 4), F16), np.zeros((64, 4), F32)
    with pytest.raises(lw.KernelError, match="only 32 of its 64"):
        by_lanes.on("sim:gfx942")[1, 32](a, a, c, SQUARE)


def test_an_array_of_the_wrong_length_is_reported():
    a, c = np.ones((64, 3), F16), np.zeros((64, 4), F32)
    with pytest.raises(lw.KernelError, match="takes 4 elements of a"):
        by_lanes.on("sim:gfx942")[1, 64](a, a, c, SQUARE)


@pytest.mark.parametrize("chip", [*CHIPS, "sm_90a", "cpu"])
def test_each_family_is_refused_on_the_others_whatever_the_operands(chip):
    def with_mfma():
        amdgpu.mfma((1, 2, 3), None)

    def with_wmma():
        amdgpu.wmma((1, 2, 3), None)

    if chip not in CDNA:
        assert refusal(with_mfma, chip=chip, line="amdgpu.mfma((1, 2, 3)") == "mfma"
    if chip not in RDNA:
        assert refusal(with_wmma, chip=chip, line="amdgpu.wmma((1, 2, 3)") == "wmma"


@pytest.mark.parametrize(
    ("chip", "dtype", "count", "shape", "tf32", "feature"),
    [
        ("gfx942", OCP["fp8"], 8, (16, 16, 32), False, "mfma_fp8"),
        ("gfx942", OCP["bf8"], 3, None, False, "mfma_fp8"),
        ("gfx950", FNUZ["fp8"], 8, (16, 16, 32), False, "mfma_fp8_fnuz"),
        ("gfx90a", FNUZ["bf8"], 8, None, False, "mfma_fp8_fnuz"),
        ("gfx90a", I8, 8, (16, 16, 32), False, "mfma_int8"),
        ("gfx942", I8, 4, (16, 16, 16), False, "mfma_int8_half_depth"),
        ("gfx942", F16, 8, None, False, "mfma_double_depth"),
        ("gfx942", F16, 4, (32, 32, 16), False, "mfma_double_depth"),
        ("gfx950", F32, 2, (16, 16, 8), True, "mfma_tf32"),
        ("gfx942", F32, 2, (16, 16, 8), False, "mfma"),
        ("gfx942", U8, 8, (16, 16, 32), False, "mfma"),
        ("gfx942", F16, 4, (8, 8, 8), False, "mfma"),
        ("gfx1100", OCP["fp8"], 8, None, False, "wmma_fp8"),
        ("gfx1201", FNUZ["fp8"], 8, None, False, "wmma"),
        ("gfx1201", F32, 8, SQUARE, False, "wmma"),
    ],
)
def test_types_and_shapes_that_a_chip_lacks(chip, dtype, count, shape, tf32, feature):
    def kernel(x):
        x[0] = multiply([x[0]] * count, [x[1]] * count, None, shape, tf32)[0]

    assert refusal(kernel, lw.Array[dtype, 1], chip=chip, line="x[0] = multiply") == feature


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: amdgpu.mfma([x[0, 0]] * 4, [x[0, 1]] * 4), r"shape=\(32, 32, 8\)"),
        (lambda x: amdgpu.mfma([x[0, 0]] * 3, [x[0, 1]] * 4), "3 of a, 4 of b"),
        (lambda x: amdgpu.mfma([x[0, 0]] * 4, [1] * 4, [x[0, 1]] * 4), "adds to float32"),
        (lambda x: amdgpu.mfma([x[0, 0], F32(1)], [1, 1]), "must have one type"),
        (lambda x: amdgpu.mfma([1.0] * 4, [1.0] * 4), "cannot tell the type"),
        (lambda x: amdgpu.mfma(x, x), "amdgpu.positions"),
        (lambda x: amdgpu.mfma((), x[0], shape=SQUARE), "0 of a"),
        (lambda x: amdgpu.mfma(x[0], x[1], shape=16), r"is \(M, N, K\)"),
        (lambda x: amdgpu.mfma(x[0], x[1], shape=(16, 16, len(x))), "compile time"),
        (lambda x: amdgpu.positions("d", SQUARE, x.dtype), "role"),
    ],
)
def test_bad_operands(call, message):
    def kernel(x):
        call(x)

    with pytest.raises(lw.CompileError, match=message):
        lw.compile(kernel, lw.Array[F16, 2], target="gfx942")


@on_chips("gfx942", "gfx1100", "gfx1201")
def test_gemm_example(chip, where):
    a, b = small_integers((70, 45), F16), small_integers((33, 45), F16, seed=1)
    assert (amd_gemm.matmul(a, b, where) == product(a, b.T)).all()


def test_gemm_example_has_the_intended_instructions():
    found = mnemonics(amd_gemm.gemm, *[lw.Array[F16, 2]] * 3, chip="gfx942")
    assert {"buffer_load_dwordx4", "ds_write_b128", "v_mfma_f32_16x16x16_f16"} <= set(found)
    assert not [name for name in found if name.startswith(("global_", "scratch_"))]
