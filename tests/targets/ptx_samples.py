"""One line of PTX for each feature. They are assembled and never run."""


def registers(prefix, count, start=0):
    return "{" + ", ".join(f"{prefix}{start + k}" for k in range(count)) + "}"


def mma(qualifiers, accumulator, a, b, extra="", *, sparse=False, operands="w"):
    total = registers(*accumulator)
    name = "mma.sp::ordered_metadata" if sparse else "mma"
    factors = f"{registers(operands, a, 4)}, {registers(operands, b, 8)}"
    metadata = ", w12, 0" * sparse
    return f"{name}.sync.aligned.{qualifiers} {total}, {factors}, {total}{metadata}{extra};"


def wgmma(shape_and_types, transposes):
    product = f"wgmma.mma_async.sync.aligned.{shape_and_types} {registers('x', 4)}, d1, d2"
    return f"wgmma.fence.sync.aligned; {product}, yes, 1, 1{transposes};"


def tensor_copy(qualifiers, coordinates, extra=""):
    at = f"[far, {registers('w', coordinates)}]"
    return f"cp.async.bulk.tensor.{qualifiers} [near], {at}, [near+256]{extra};"


FLOATS, INTS, SCALES = ("x", 4), ("w", 4), ", w13, {0, 0}, w14, {0, 0}"
BYTES = "mbarrier::complete_tx::bytes"
CANCEL = f"clusterlaunchcontrol.try_cancel.async.shared::cta.{BYTES}"
SCALED = "block_scale.scale_vec::{}X.f32.{}"

SAMPLES = {
    "atom_b128": "atom.global.exch.b128 wide, [far], wide;",
    "atom_bf16": "red.global.add.noftz.bf16x2 [far], w0;",
    "atom_f16x2": "red.global.add.noftz.f16x2 [far], w0;",
    "atom_vector_f32": "red.global.add.v2.f32 [far], {x0, x1};",
    "barrier_cluster": "barrier.cluster.arrive.relaxed;",
    "baseline": "st.global.f32 [far], x0;",
    "bf16_add_mul": "sub.rn.bf16 h0, h1, h2;",
    "bf16_fma": "fma.rn.bf16 h0, h1, h2, h3;",
    "clusterid": "mov.u32 w0, %clusterid.y;",
    "clusterlaunchcontrol": f"{CANCEL}.b128 [near], [near+256];",
    "clusterlaunchcontrol_multicast": f"{CANCEL}.multicast::cluster::all.b128 [near], [near+256];",
    "cp_async": "cp.async.ca.shared.global [near], [far], 4;",
    "cp_async_bulk": "cp.async.bulk.global.shared::cta.bulk_group [far], [near], 64;",
    "cp_async_bulk_tensor": tensor_copy(f"1d.shared::cluster.global.{BYTES}", 1),
    "cp_async_bulk_tensor_gather4": tensor_copy(f"2d.shared::cta.global.tile::gather4.{BYTES}", 5),
    "cp_async_bulk_tensor_im2col": tensor_copy(
        f"4d.shared::cluster.global.im2col.{BYTES}", 4, ", {h0, h1}"
    ),
    "cp_async_bulk_tensor_multicast": tensor_copy(
        f"1d.shared::cluster.global.{BYTES}.multicast::cluster", 1, ", h0"
    ),
    "cp_reduce_async_bulk": (
        "cp.reduce.async.bulk.global.shared::cta.bulk_group.max.s32 [far], [near], 64;"
    ),
    "cvt_bf16": "cvt.rz.bf16x2.f32 w0, x0, x1;",
    "cvt_fp4": "cvt.rn.f16x2.e2m1x2 w0, byte;",
    "cvt_fp6": "cvt.rn.f16x2.e2m3x2 w0, h0;",
    "cvt_fp8": "cvt.rn.f16x2.e5m2x2 w0, h0;",
    "cvt_stochastic": "cvt.rs.f16x2.f32 w0, x0, x1, w1;",
    "cvt_tf32": "cvt.rna.tf32.f32 w0, x0;",
    "cvt_ue8m0": "cvt.rn.bf16x2.ue8m0x2 w0, h0;",
    "elect": "elect.sync _|yes, -1;",
    "f32x2_fma": "fma.rz.f32x2 d0, d1, d2, d3;",
    "fence_proxy_async": "fence.proxy.async.global;",
    "griddepcontrol": "griddepcontrol.wait;",
    "ld_256bit": f"st.global.v4.b64 [far], {registers('d', 4)};",
    "ldmatrix": "ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {w0}, [near];",
    "ldmatrix_b8": f"ldmatrix.sync.aligned.m16n16.x2.trans.shared.b8 {registers('w', 4)}, [near];",
    "mapa": "mapa.u64 d0, far, 0;",
    "mbarrier_expect_tx": "mbarrier.expect_tx.shared.b64 [near], 64;",
    "mbarrier_init": "mbarrier.init.shared.b64 [near], 1;",
    "mbarrier_test_wait": "mbarrier.test_wait.shared.b64 yes, [near], d0;",
    "mbarrier_try_wait": "mbarrier.try_wait.shared.b64 yes, [near], d0;",
    "mma_bf16": mma("m16n8k8.row.col.f32.bf16.bf16.f32", FLOATS, 2, 1),
    "mma_block_scale_mxf4": mma(
        "m16n8k64.row.col.kind::mxf4." + SCALED.format(2, "e2m1.e2m1.f32.ue8m0"),
        FLOATS,
        4,
        2,
        SCALES,
    ),
    "mma_block_scale_mxf8f6f4": mma(
        "m16n8k32.row.col.kind::mxf8f6f4." + SCALED.format(1, "e5m2.e2m3.f32.ue8m0"),
        FLOATS,
        4,
        2,
        SCALES,
    ),
    "mma_block_scale_nvf4": mma(
        "m16n8k64.row.col.kind::mxf4nvf4." + SCALED.format(4, "e2m1.e2m1.f32.ue4m3"),
        FLOATS,
        4,
        2,
        SCALES,
    ),
    "mma_f16_m16n8k16": mma("m16n8k16.row.col.f16.f16.f16.f16", ("w", 2), 4, 2),
    "mma_f16_m16n8k8": mma("m16n8k8.row.col.f16.f16.f16.f16", ("w", 2), 2, 1),
    "mma_f64_m16n8k8": mma("m16n8k8.row.col.f64.f64.f64.f64", ("d", 4), 4, 2, operands="d"),
    "mma_f64_m8n8k4": mma("m8n8k4.row.col.f64.f64.f64.f64", ("d", 2), 1, 1, operands="d"),
    "mma_f8f6f4": mma("m16n8k32.row.col.kind::f8f6f4.f32.e2m1.e2m3.f32", FLOATS, 4, 2),
    "mma_fp8": mma("m16n8k32.row.col.f32.e5m2.e4m3.f32", FLOATS, 4, 2),
    "mma_int8_m16n8k32": mma("m16n8k32.row.col.s32.u8.s8.s32", INTS, 4, 2),
    "mma_int8_m8n8k16": mma("m8n8k16.row.col.s32.u8.u8.s32", ("w", 2), 1, 1),
    "mma_sparse_block_scale_mxf4": mma(
        "m16n8k128.row.col.kind::mxf4." + SCALED.format(2, "e2m1.e2m1.f32.ue8m0"),
        FLOATS,
        4,
        4,
        SCALES,
        sparse=True,
    ),
    "mma_sparse_f16": mma("m16n8k32.row.col.f32.f16.f16.f32", FLOATS, 4, 4, sparse=True),
    "mma_sparse_fp8": mma("m16n8k64.row.col.f32.e5m2.e5m2.f32", FLOATS, 4, 4, sparse=True),
    "mma_tf32": mma("m16n8k4.row.col.f32.tf32.tf32.f32", FLOATS, 2, 1),
    "movmatrix": "movmatrix.sync.aligned.m8n8.trans.b16 w0, w0;",
    "multimem": "multimem.st.relaxed.gpu.global.b32 [far], w0;",
    "multimem_fp8": "multimem.ld_reduce.relaxed.gpu.global.max.e5m2x4 w0, [far];",
    "redux_f32": "redux.sync.min.abs.f32 x0, x1, -1;",
    "redux_int": "redux.sync.xor.b32 w0, w1, -1;",
    "setmaxnreg": "setmaxnreg.inc.sync.aligned.u32 232;",
    "stmatrix": "stmatrix.sync.aligned.m8n8.x1.shared.b16 [near], {w0};",
    "stmatrix_b8": "stmatrix.sync.aligned.m16n8.x2.trans.shared.b8 [near], {w0, w1};",
    "tanh_approx_bf16": "tanh.approx.bf16 h0, h1;",
    "tanh_approx_f32": "tanh.approx.f32 x0, x0;",
    "tcgen05_alloc": "tcgen05.dealloc.cta_group::1.sync.aligned.b32 w0, 64;",
    "tcgen05_ld": "tcgen05.ld.sync.aligned.16x64b.x1.b32 {w0}, [w1];",
    "tcgen05_ld_red": "tcgen05.ld.red.sync.aligned.32x32b.x2.min.s32 {w0, w1}, w2, [w3];",
    "tcgen05_mma_block_scale": (
        "tcgen05.mma.cta_group::1.kind::mxf4.block_scale [w0], d0, d1, w1, [w2], [w3], yes;"
    ),
    "tcgen05_mma_f16": "tcgen05.mma.cta_group::1.kind::f16 [w0], [w2], d1, w1, yes;",
    "tcgen05_mma_int8": "tcgen05.mma.cta_group::1.kind::i8 [w0], [w2], d1, w1, yes;",
    "tensormap_replace": "tensormap.replace.tile.global_address.global.b1024.b64 [far], d0;",
    "wgmma_f16": wgmma("m64n8k16.f32.bf16.bf16", ", 1, 0"),
    "wgmma_fp8": wgmma("m64n8k32.f32.e5m2.e4m3", ""),
}

DECLARATIONS = (
    ".reg .pred yes; .reg .b8 byte; .reg .b16 h<4>; .reg .b32 w<16>, near; .reg .f32 x<4>; "
    ".reg .b64 d<12>, far; .reg .b128 wide;"
)


def module(target, features):
    """PTX with the sample of `features[k]` on line FIRST_LINE + k."""
    heading = f".version 9.0\n.target {target}\n.address_size 64\n"
    kernels = (
        f".entry {name}_sample() {{ {DECLARATIONS} {SAMPLES[name]} }}\n" for name in features
    )
    return heading + "".join(kernels)


FIRST_LINE = 4
