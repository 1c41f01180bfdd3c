"""DPP, swizzles, byte permutes, the LDS barrier and the scheduling hints."""

import numpy as np
import pytest

import lanewise as lw
from lanewise import amdgpu, gpu
from lanewise.dialects import amdgpu as dialect
from lanewise.dialects import core
from lanewise.frontend import dtypes
from lanewise.frontend.context import current, macro
from lanewise.frontend.values import strong
from lanewise.ir import Constant, types
from lanewise.language.amd import packing
from tests.amdgpu.ops_kit import CDNA, CHIPS, instructions, lanes_of, mnemonics, on_chips, refusal

OLD = -1
both_families = on_chips("gfx942", "gfx1201")


def shifted(x, width, distance):
    """Each `width` lanes, moved toward the higher ones."""
    padded = np.pad(x.reshape(-1, width), [(0, 0), (width, width)], constant_values=OLD)
    return np.roll(padded, distance, 1)[:, width:-width]


def from_lanes(x, lanes):
    """Each row of a wave gets one lane's value."""
    return np.array([[OLD if n is None else wave[n]] * 16 for wave in x for n in lanes])


# The pattern and its amount, how LLVM prints them, and what they do to a row for each wave.
EVERYWHERE = [
    ("quad_perm", (2, 0, 3, 3), "quad_perm:[2,0,3,3]", lambda x: x.reshape(-1, 4)[:, [2, 0, 3, 3]]),
    ("row_shl", 3, "row_shl:3", lambda x: shifted(x, 16, -3)),
    ("row_shr", 15, "row_shr:15", lambda x: shifted(x, 16, 15)),
    ("row_ror", 5, "row_ror:5", lambda x: np.roll(x.reshape(-1, 16), 5, 1)),
    ("row_mirror", None, "row_mirror", lambda x: x.reshape(-1, 16)[:, ::-1]),
    ("row_half_mirror", None, "row_half_mirror", lambda x: x.reshape(-1, 8)[:, ::-1]),
    ("row_share", 6, "row_share:6", lambda x: x.reshape(-1, 16)[:, [6] * 16]),
]
ON_CDNA = [
    ("wave_shl", None, "wave_shl:1", lambda x: shifted(x, 64, -1)),
    ("wave_shr", None, "wave_shr:1", lambda x: shifted(x, 64, 1)),
    ("wave_rol", None, "wave_rol:1", lambda x: np.roll(x, -1, 1)),
    ("wave_ror", None, "wave_ror:1", lambda x: np.roll(x, 1, 1)),
    ("row_bcast15", None, "row_bcast:15", lambda x: from_lanes(x, [None, 15, 31, 47])),
    ("row_bcast31", None, "row_bcast:31", lambda x: from_lanes(x, [None, None, 31, 31])),
]
ON_RDNA = [("row_xmask", 9, "row_xmask:9", lambda x: x.reshape(-1, 16)[:, np.arange(16) ^ 9])]


@lw.kernel
def moves(x, out, patterns: lw.Const[tuple]):
    i = gpu.global_id(0)
    for k, (pattern, amount) in enumerate(patterns):
        out[k, i] = amdgpu.dpp(x[i], pattern, amount, old=OLD)


@on_chips(*CHIPS)
def test_every_pattern(chip, where):
    cases, others = (ON_CDNA, ON_RDNA) if chip in CDNA else (ON_RDNA, ON_CDNA)
    cases = EVERYWHERE + cases
    x, out = np.arange(128, dtype=np.int32) + 100, np.zeros((len(cases), 128), np.int32)
    patterns = tuple(case[:2] for case in cases)
    moves.on(where)[1, 128](x, out, patterns)
    isa = "\n".join(instructions(moves, x, out, patterns, chip=chip))
    for row, (pattern, _, printed, model) in zip(out, cases, strict=True):
        np.testing.assert_array_equal(row, model(x.reshape(-1, lanes_of(chip))).ravel(), pattern)
        assert f" {printed} " in isa.replace("row_newbcast", "row_share")
    for case in others:
        assert refusal(moves, x, out, (case[:2],), chip=chip, line="amdgpu.dpp").startswith("dpp_")


@both_families
def test_masks_bound_control_and_lanes_that_take_no_part(chip, where):
    @lw.kernel
    def kernel(out):
        i = gpu.thread_id(0)
        x = np.int32(i + 100)
        out[0, i] = amdgpu.dpp(
            x, "row_shr", 1, old=OLD, rows=(1,), banks=(0, 2), bound_control=True
        )
        if i % 3:
            out[1, i] = amdgpu.dpp(x, "row_shr", 1)
            out[2, i] = amdgpu.dpp(x, "row_shr", 1, old=OLD, bound_control=True)
            out[3, i] = amdgpu.swizzle(x, and_mask=0b11011, or_mask=0b00010, xor_mask=0b10001)
            out[4, i] = amdgpu.read_first_lane(x)

    lanes = lanes_of(chip)
    kernel.on(where)[1, 128](out := np.zeros((5, 128), np.int32))
    for i in range(128):
        chosen = i % lanes // 16 == 1 and i % 16 // 4 in (0, 2)
        assert out[0, i] == ((i + 99 if i % 16 else 0) if chosen else OLD)
        if i % 3:
            has_source = i % 16 and (i - 1) % 3
            swizzled = i // 32 * 32 + ((i % 32 & 0b11011 | 0b00010) ^ 0b10001)
            first = next(n for n in range(i // lanes * lanes, 128) if n % 3)
            expected = [i + 99, i + 99] if has_source else [i + 100, 0]
            expected += [swizzled + 100 if swizzled % 3 else 0, first + 100]
            assert out[1:, i].tolist() == expected
    isa = "\n".join(instructions(kernel, out, chip=chip))
    assert "row_shr:1 row_mask:0x2 bank_mask:0x5 bound_ctrl:1" in isa
    assert 'swizzle(BITMASK_PERM,"ip01i")' in isa
    assert "v_readfirstlane_b32" in isa


@on_chips("gfx1100")
def test_every_type_crosses_lanes(chip, where):
    @lw.kernel(boundscheck=False)
    def kernel(pairs):
        i = gpu.thread_id(0)
        for x, out in pairs:
            out[0, i], out[1, i] = amdgpu.dpp((x[i], x[0]), "row_shr", 1, old=1)
            out[2, i] = amdgpu.swizzle(x[i], xor_mask=1)
            out[3, i] = amdgpu.read_first_lane(x[i])

    random, every_type = np.random.default_rng(0), [d.scalar_type for d in dtypes.BY_NAME.values()]
    inputs = [random.integers(0, 2, 16 * np.dtype(t).itemsize, "u1").view(t) for t in every_type]
    pairs = tuple((x, np.zeros((4, 16), x.dtype)) for x in inputs)
    kernel.on(where)[1, 16](pairs)
    for x, out in pairs:
        rows = [1, *x[:-1]], [1, *[x[0]] * 15], x[np.arange(16) ^ 1], [x[0]] * 16
        assert out.tobytes() == np.array([np.array(row, x.dtype) for row in rows]).tobytes()
    assert lw.compile(kernel, pairs, target=chip).asm


@macro
def cut(word, dtype):
    """The elements of a word, as the tile lowering takes them out."""
    build, part = current().build, dtypes.parse(dtype).part
    shifts = (Constant(types.U32, bits) for bits in range(0, 32, part.bits))
    shifted_words = (build(core.RAW_SHIFT_RIGHT, word.value, bits) for bits in shifts)
    return tuple(strong(build(core.CAST, each, to=part)) for each in shifted_words)


@on_chips("gfx942")
@pytest.mark.parametrize(("dtype", "permutes"), [(np.uint16, 2), (np.int8, 8)])
def test_turning_words_takes_byte_permutes(chip, where, dtype, permutes):
    count = 4 // np.dtype(dtype).itemsize

    @lw.kernel
    def turn(x):
        row = x[gpu.thread_id(0)]
        elements = [cut(row[k], dtype) for k in range(count)]
        for k in tuple(range(count)):
            row[k] = packing.pack(tuple(each[k] for each in elements))

    x = np.random.default_rng(0).integers(0, 2**32, (8, count), np.uint32)
    expected = x.view(dtype).reshape(8, count, count).transpose(0, 2, 1).tobytes()
    turn.on(where)[1, 8](x)
    assert x.tobytes() == expected
    assert sum("v_perm_b32" in line for line in instructions(turn, x, chip=chip)) == permutes


def test_llvm_folds_a_byte_permute_to_what_the_simulator_gives():
    @macro
    def permuted():
        words = (Constant(types.U32, word) for word in (0x13121110, 0x17161514))
        return strong(current().build(dialect.PERMUTE_BYTES, *words, picks=(1, 6, 4, 3)))

    @lw.kernel
    def kernel(out):
        out[0] = permuted()

    kernel.on("sim:gfx942")[1, 1](out := np.zeros(1, np.uint32))
    assert out[0] == 0x13141611
    assert "0x13141611" in lw.compile(kernel, out, target="gfx942").asm


def exchange(x, out, barrier):
    i, tile = gpu.thread_id(0), gpu.shared(128, np.int32)
    early = amdgpu.buffer_load(x, i)
    amdgpu.buffer_store(out, (1, i), 5)
    tile[i % 128] = i
    barrier()
    amdgpu.buffer_store(out, (0, i), tile[127 - i % 128] + early)


@on_chips(*CHIPS)
def test_lds_barrier_waits_for_no_global_access(chip, where):
    @lw.kernel
    def kernel(x, out):
        exchange(x, out, amdgpu.lds_barrier)

    x, out = np.arange(128, dtype=np.int32), np.zeros((2, 128), np.int32)
    kernel.on(where)[1, 128](x, out)
    assert (out[0] == 127).all()
    isa = "\n".join(instructions(kernel, x, out, chip=chip))
    assert "_inv" not in isa  # No cache is emptied.
    before = isa.split("s_barrier")[0]
    after_write = before.split("ds_write" if chip in CDNA else "ds_store")[1]
    assert "buffer_load" in before
    assert "lgkmcnt(0)" in after_write or "dscnt" in after_write
    assert not [name for name in ("vmcnt", "vscnt", "loadcnt", "storecnt") if name in before]


def test_lds_barrier_does_not_order_global_memory():
    @lw.kernel
    def kernel(x, out):
        x[gpu.thread_id(0)] = 1
        amdgpu.lds_barrier()
        out[gpu.thread_id(0)] = x[127 - gpu.thread_id(0)]

    with pytest.raises(lw.KernelError, match="race"):
        kernel.on("sim:gfx942")[1, 128](np.zeros(128), np.zeros(128))


@on_chips(*CHIPS)
def test_hints(chip, where):
    def step(x, total):
        own = [x[gpu.lane_id()]] * len(amdgpu.positions("a", (16, 16, 16), x.dtype))
        return amdgpu.mfma(own, own, total) if gpu.has("mfma") else amdgpu.wmma(own, own, total)

    @lw.kernel
    def kernel(x, out, trips):
        tile = gpu.shared(64, x.dtype)
        tile[gpu.lane_id()] = x[0]
        total = [0] * len(amdgpu.positions("c", (16, 16, 16), x.dtype))
        amdgpu.s_setprio(3)
        for _ in range(trips):
            total = step(tile, total)
            amdgpu.sched_group_barrier(("ds_read", "vmem_read"), 2, pipeline=1)
            amdgpu.sched_group_barrier("matrix", 1, pipeline=1)
            amdgpu.sched_barrier(allow=("salu", "transcendental"))
        for strategy in ("small_gemm", "exp_interleave"):
            for _ in range(trips):
                amdgpu.iglp_opt(strategy)
                total = step(tile, total)
        amdgpu.sched_barrier()
        out[gpu.lane_id()] = total[0]

    x, out = np.ones(1, np.float16), np.zeros(lanes_of(chip))
    kernel.on(where)[1, len(out)](x, out, 2)
    assert (out == 6 * 16).all()
    compiled = lw.compile(kernel, x, out, 2, target=chip)
    assert "s_setprio 3" in compiled.asm
    # These hints leave no instruction behind.
    for call in (
        f"sched.group.barrier(i32 {0x100 | 0x20}, i32 2, i32 1)",
        "sched.group.barrier(i32 8, i32 1, i32 1)",
        f"sched.barrier(i32 {0x4 | 0x400})",
        "iglp.opt(i32 0)",
        "iglp.opt(i32 3)",
    ):
        assert call in compiled.llvm


@pytest.mark.parametrize(("allow", "hoisted"), [((), False), (("vmem", "alu"), True)])
def test_sched_barrier_holds_back_a_load(allow, hoisted):
    @lw.kernel(boundscheck=False)
    def kernel(x, out):
        i = gpu.thread_id(0)
        root = np.sqrt(np.float32(i))
        amdgpu.sched_barrier(allow)
        out[i] = root + x[i]

    found = mnemonics(kernel, *[lw.Array[np.float32, 1]] * 2, chip="gfx942")
    assert (found.index("global_load_dword") < found.index("v_sqrt_f32_e32")) == hoisted


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: amdgpu.dpp(x[0], "left"), "one of 'quad_perm'"),
        (lambda x: amdgpu.dpp(x[0], "row_shl", 0), "from 1 to 15"),
        (lambda x: amdgpu.dpp(x[0], "row_shl"), "must be an integer"),
        (lambda x: amdgpu.dpp(x[0], "row_shl", len(x)), "compile time"),
        (lambda x: amdgpu.dpp(x[0], "row_mirror", 1), "takes no amount"),
        (lambda x: amdgpu.dpp(x[0], "quad_perm", (0, 1, 2)), "4 lanes"),
        (lambda x: amdgpu.dpp(x[0], "quad_perm", (0, 1, 2, 4)), "from 0 to 3"),
        (lambda x: amdgpu.dpp(x[0], "row_mirror", rows=(2,)), "from 0 to 1"),
        (lambda x: amdgpu.dpp(x[0], "row_mirror", banks=0xF), "takes a tuple"),
        (lambda x: amdgpu.dpp((x[0], x[1]), "row_mirror", old=(1,)), "old= is"),
        (lambda x: amdgpu.dpp(x, "row_mirror"), "Only numbers"),
        (lambda x: amdgpu.swizzle(x[0], xor_mask=32), "from 0 to 31"),
        (lambda x: amdgpu.sched_barrier(8), "'matrix'"),
        (lambda x: amdgpu.sched_group_barrier("ds", 0), "from 1 to"),
        (lambda x: amdgpu.iglp_opt(2), "small_gemm"),
        (lambda x: amdgpu.s_setprio(4), "from 0 to 3"),
    ],
)
def test_bad_operands(call, message):
    def kernel(x):
        call(x)

    with pytest.raises(lw.CompileError, match=message):
        lw.compile(kernel, lw.Array[np.float32, 1], target="gfx1201")
