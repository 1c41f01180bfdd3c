"""A shuffle as the cheapest instruction that does it.

DPP and readlane stay in the vector unit. ds_swizzle and ds_bpermute go through the crossbar of the
LDS, and only the second takes an address. In all of them, a lane that is not active gives a value
that the op leaves unspecified.
"""

from __future__ import annotations

from lanewise.backends.gpu.emitter import GpuEmitter
from lanewise.ir import Constant, Op

# The DPP control that pairs each lane with lane ^ key: the three quad_perms, row_half_mirror,
# row_ror:8 and row_mirror.
_DPP_FOR_XOR = {1: 0xB1, 2: 0x4E, 3: 0x1B, 7: 0x141, 8: 0x128, 15: 0x140}
_SWIZZLE_LANES = 32


def lane_id(out: GpuEmitter) -> str:
    count = "0"
    for half in ("lo", "hi")[: out.target.warp_size // 32]:
        known = f"range(i32 0, {out.target.warp_size})"
        count = out.emit(f"call {known} i32 @llvm.amdgcn.mbcnt.{half}(i32 -1, i32 {count})")
    return count


def _source(out: GpuEmitter, mode: str, given: str) -> str:
    if mode == "index":
        return given
    own = lane_id(out)
    if mode == "xor":
        return out.emit(f"xor i32 {own}, {given}")
    other = out.emit(f"{'sub' if mode == 'up' else 'add'} i32 {own}, {given}")
    inside = out.emit(f"icmp ult i32 {other}, {out.target.warp_size}")
    return out.emit(f"select i1 {inside}, i32 {other}, i32 {own}")


def shuffle(out: GpuEmitter, op: Op) -> str:
    (value, lane, _), mode = op.operands, op.attributes["mode"]
    data = out.typed(value)
    if isinstance(lane, Constant) and mode == "index":
        return out.emit(f"call i32 @llvm.amdgcn.readlane.i32({data}, {out.typed(lane)})")
    if isinstance(lane, Constant) and mode == "xor" and lane.number < _SWIZZLE_LANES:
        if control := _DPP_FOR_XOR.get(lane.number):
            arguments = f"i32 poison, {data}, i32 {control}, i32 15, i32 15, i1 true"
            return out.emit(f"call i32 @llvm.amdgcn.update.dpp.i32({arguments})")
        masks = lane.number << 10 | _SWIZZLE_LANES - 1  # To xor with, to or with, and to and with.
        return out.emit(f"call i32 @llvm.amdgcn.ds.swizzle({data}, i32 {masks})")
    address = out.emit(f"shl i32 {_source(out, mode, out.name(lane))}, 2")
    return out.emit(f"call i32 @llvm.amdgcn.ds.bpermute(i32 {address}, {data})")
