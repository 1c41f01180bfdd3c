"""The NVVM intrinsics for the ops of the thread model, and for NVIDIA's own."""

from __future__ import annotations

import math
import struct
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from lanewise.backends.gpu import emitter
from lanewise.backends.gpu.emitter import GpuEmitter
from lanewise.backends.gpu.passes import Geometry
from lanewise.backends.gpu.registers import cannot_cap
from lanewise.backends.nvidia import instructions
from lanewise.backends.nvidia.inline_assembly import assembly
from lanewise.dialects import core, gpu, nvgpu
from lanewise.frontend.options import Options
from lanewise.ir import Constant, Module, Op, OpKind, Value
from lanewise.ir.types import F32, F64, GENERIC, GLOBAL
from lanewise.llvm import operations
from lanewise.llvm.emitter import Emitter, Lowering
from lanewise.passes.survey import Survey
from lanewise.targets import Target

_SHUFFLE_MODES = {"index": "idx", "xor": "bfly", "up": "up", "down": "down"}
_MOST_BANKED = 1024  # An eighth of the bank, which linked code shares.
_FLOAT8 = {"float8_e4m3fn": "e4m3x2", "float8_e5m2": "e5m2x2"}
_FEWEST_REGISTERS, _MOST_REGISTERS = 24, 255  # ptxas takes no cap outside these.


def _register(out: Emitter, name: str) -> str:
    return out.emit(f"call i32 @llvm.nvvm.read.ptx.sreg.{name}()")


def _special(name: str) -> Lowering:
    def lower(out: GpuEmitter, op: Op) -> str:
        axis = f".{'xyz'[op.attributes['axis']]}" if "axis" in op.attributes else ""
        return out.as_result(op, _register(out, name + axis))

    return lower


def _warp_id(out: GpuEmitter, op: Op) -> str:
    warp = out.warp_id()
    if op.attributes.get("uniform"):  # What comes from one lane, ptxas keeps in a uniform register.
        warp = out.emit(f"call i32 @llvm.nvvm.shfl.sync.idx.i32(i32 -1, i32 {warp}, i32 0, i32 31)")
    return out.as_result(op, warp)


def _barrier(out: Emitter, op: Op) -> Sequence[str]:
    aligned = ".aligned" if op.attributes["aligned"] else ""
    if op.operands:
        return assembly(out, op, f"barrier.red.popc{aligned}.u32 %0, 0, %1;", converges=True)
    out.do(f"call void @llvm.nvvm.barrier.cta.sync{aligned}.all(i32 0)")
    return ()


def _grid_state(out: Emitter, _: Op) -> str:
    """The second word of the workspace in cooperative_groups/details/driver_abi.h."""
    high, low = (out.emit(f"zext i32 {_register(out, f'envreg{k}')} to i64") for k in (1, 2))
    address = out.emit(f"or i64 {out.emit(f'shl i64 {high}, 32')}, {low}")
    return out.emit(f"inttoptr i64 {out.emit(f'add i64 {address}, 4')} to ptr addrspace(1)")


def _shuffle(out: Emitter, op: Op) -> str:
    value, lane, mask = op.operands
    mode = op.attributes["mode"]
    # The last operand is the lane past which a source counts as outside the warp.
    arguments = f"{out.typed(mask, value, lane)}, i32 {0 if mode == 'up' else 31}"
    return out.emit(f"call i32 @llvm.nvvm.shfl.sync.{_SHUFFLE_MODES[mode]}.i32({arguments})")


def _with_mask(mode: str) -> Lowering:
    name = {"ballot": "vote.ballot.sync", "match": "match.any.sync.i32"}[mode]
    return lambda out, op: out.emit(
        f"call i32 @llvm.nvvm.{name}({out.typed(op.operands[-1], op.operands[0])})"
    )


def _exchange_among(out: Emitter, op: Op) -> Any:
    mode = op.attributes["mode"]
    return (_shuffle if mode in _SHUFFLE_MODES else _with_mask(mode))(out, op)


def _sync_warp(out: Emitter, op: Op) -> None:
    out.do(f"call void @llvm.nvvm.bar.warp.sync({out.typed(*op.operands)})")


def _access(out: Emitter, op: Op) -> Any:
    spaces: dict[Any, str] = {GLOBAL: "global.", GENERIC: ""}
    space = spaces.get(op.operands[0].type)
    if "cache" not in op.attributes or space is None:
        return operations.COMMON[op.kind](out, op)
    type_ = (*op.operands, *op.results)[-1].type
    how = f"{space}{op.attributes['cache']}.b{type_.bits}"
    text = f"ld.{how} %0, [%1];" if op.kind is core.LOAD else f"st.{how} [%0], %1;"
    return assembly(out, op, text)


def _reduce(out: Emitter, op: Op) -> str:
    operation = op.attributes["operation"][:3]
    prefix = "u" if op.result.type.kind == "u" and operation != "add" else ""
    return out.emit(
        f"call i32 @llvm.nvvm.redux.sync.{prefix}{operation}({out.typed(*op.operands)})"
    )


def _fence(out: Emitter, op: Op) -> None:
    level = {"block": "cta", "device": "gl", "system": "sys"}[op.attributes["scope"]]
    out.do(f'call void asm sideeffect "membar.{level};", "~{{memory}}"()')


def _trap(out: Emitter, _: Op) -> None:
    out.do("call void @llvm.trap()")
    out.do("unreachable")


def _user_assembly(out: Emitter, op: Op) -> Sequence[str]:
    converges = op.attributes["cooperates"]
    pure = op.kind is nvgpu.PURE_ASM and not converges
    return assembly(out, op, op.attributes["text"], pure=pure, converges=converges)


def _call_linked(out: NvidiaEmitter, op: Op) -> Sequence[str]:
    extern = op.attributes["extern"]
    operands = len(op.results) + len(op.operands)
    text, pure = out.linked.inlined[extern].given(dict(op.attributes["spaces"]), operands)
    return assembly(out, op, text, pure=pure, converges=out.linked.may_converge(extern))


def _c_address(out: Emitter, op: Op) -> str:
    (pointer,) = op.operands
    space = {"generic": 0, "global": 1, "shared": 3, "local": 5}[op.attributes["space"]]
    wanted, address = f"ptr addrspace({space})" if space else "ptr", out.name(pointer)
    if out.type(pointer.type) != wanted:
        address = out.emit(f"addrspacecast {out.typed(pointer)} to {wanted}")
    return out.emit(f"ptrtoint {wanted} {address} to i64")


def _approximate(out: Emitter, op: Op) -> Sequence[str]:
    flush = ".ftz" if op.attributes["flush"] else ""
    name = f"{op.attributes['function']}.approx{flush}.f{op.result.type.bits}"
    return assembly(out, op, f"{name} %0, %1;", pure=True)


def _banked(out: Emitter, value: Value) -> str:
    """A float64 constant with a low word takes two moves, or one load from the constant bank."""
    bits = struct.pack(">d", value.number) if isinstance(value, Constant) else b""
    name = f"@double_{bits.hex()}"
    if not any(bits[4:]) or (name not in out.top_level and len(out.top_level) > _MOST_BANKED):
        return out.typed(value)
    # As a `constant`, LLVM would put the number back into the instruction.
    kind = "internal addrspace(4) externally_initialized global"
    out.top_level[name] = f"{name} = {kind} {out.typed(value)}, align 8"
    return "double " + out.emit(f"load double, ptr addrspace(4) {name}, !invariant.load !{{}}")


def _multiply_add(out: Emitter, op: Op) -> Any:
    if op.result.type != F64 or op.attributes.get("fast"):
        return operations.COMMON[core.FMA](out, op)
    operands = ", ".join([_banked(out, value) for value in op.operands])
    return out.emit(f"call double @llvm.fma.f64({operands})")


def _narrow_float8(out: Emitter, op: Op) -> str:
    name = f"llvm.nvvm.ff.to.{_FLOAT8[op.attributes['format']]}.rn"
    pair = out.emit(f"call i16 @{name}(float 0.0, {out.typed(*op.operands)})")
    return out.emit(f"trunc i16 {pair} to i8")


def _widen_float8(out: Emitter, op: Op) -> str:
    pair = out.emit(f"zext {out.typed(*op.operands)} to i16")
    halves = out.emit(
        f"call <2 x half> @llvm.nvvm.{_FLOAT8[op.attributes['format']]}.to.f16x2.rn(i16 {pair})"
    )
    return out.emit(f"fpext half {out.emit(f'extractelement <2 x half> {halves}, i32 0')} to float")


def _cast(out: Emitter, op: Op) -> Sequence[str] | str:
    (value,), to = op.operands, op.result.type
    if value.type.kind != "f" or not to.integer or to.bits < 16:
        return operations.cast(out, op)
    wanted = f"{'s' if to.kind == 'i' else 'u'}{to.bits}"
    (result,) = assembly(out, op, f"cvt.rzi.{wanted}.f{value.type.bits} %0, %1;", pure=True)
    if value.type is F32 and to.bits == 32:
        return result
    # cvt always saturates, but with 64 bits on either side it does not turn NaN into 0.
    is_nan = out.emit(f"fcmp uno {out.typed(value)}, {out.literal(value.type, 0.0)}")
    return out.emit(f"select i1 {is_nan}, {out.type(to)} 0, {out.type(to)} {result}")


class NvidiaEmitter(GpuEmitter):
    address_spaces: ClassVar[Mapping[str, int]] = {
        "global": 1,
        "constant": 1,
        "shared": 3,
        "cluster": 7,
    }
    atomic_ordering = 'syncscope("device") monotonic'
    line_emission = "DebugDirectivesOnly"  # Any more would mark the PTX as a debug build.
    lowerings: ClassVar[Mapping[OpKind, Lowering]] = {
        **emitter.LOWERINGS,
        **instructions.LOWERINGS,
        core.CAST: _cast,
        core.LOAD: _access,
        core.STORE: _access,
        core.C_ADDRESS: _c_address,
        core.CALL_LINKED: _call_linked,
        core.FAULT: _trap,
        core.REPORT: lambda out, _: out.do("call void @llvm.trap()"),
        core.FENCE: _fence,
        core.FMA: _multiply_add,
        gpu.LANE_ID: _special("laneid"),
        gpu.WARP_ID: _warp_id,
        gpu.GRID_STATE: _grid_state,
        gpu.BARRIER: _barrier,
        gpu.SHUFFLE: _shuffle,
        gpu.BALLOT: _with_mask("ballot"),
        gpu.SYNC_WARP: _sync_warp,
        gpu.SYNC_AMONG: _sync_warp,
        gpu.EXCHANGE_AMONG: _exchange_among,
        nvgpu.ASM: _user_assembly,
        nvgpu.PURE_ASM: _user_assembly,
        nvgpu.CLUSTER_RANK: _special("cluster.ctarank"),
        nvgpu.CLUSTER_ID: _special("clusterid"),
        nvgpu.APPROXIMATE: _approximate,
        nvgpu.MOVE: lambda out, op: assembly(out, op, "mov.b32 %0, %1;"),
        nvgpu.MATCH: _with_mask("match"),
        nvgpu.REDUCE: _reduce,
        nvgpu.NARROW_FLOAT8: _narrow_float8,
        nvgpu.WIDEN_FLOAT8: _widen_float8,
    }

    def __init__(
        self,
        target: Target,
        unaliased: Mapping[int, bool],
        geometry: Geometry,
        options: Options,
        linked: Any,
    ) -> None:
        super().__init__(target, unaliased, geometry, options)
        self.linked = linked

    def thread_id(self, axis: int) -> str:
        return _register(self, f"tid.{'xyz'[axis]}")

    def block_id(self, axis: int) -> str:
        return _register(self, f"ctaid.{'xyz'[axis]}")

    def block_dim(self, axis: int) -> str:
        return _register(self, f"ntid.{'xyz'[axis]}")

    def grid_dim(self, axis: int) -> str:
        return _register(self, f"nctaid.{'xyz'[axis]}")

    def parameter(self, value: Value) -> str:
        if not isinstance(value, nvgpu.TensorMapParameter):
            return super().parameter(value)
        self.names[value] = self.fresh()
        traits = f'byval([{8 * nvgpu.TENSOR_MAP_WORDS} x i8]) align 64 "nvvm.grid_constant"'
        return f"ptr readonly {traits} {self.names[value]}"

    def _register_cap(self, module: Module) -> int | None:
        """None if the block or the chip is the tighter limit, which the cap would override."""
        if (cap := self.options.max_registers) is None:
            return None
        if cap < _FEWEST_REGISTERS:
            raise cannot_cap(cap, f"NVIDIA's assembler takes no cap below {_FEWEST_REGISTERS}.")
        allowed = _MOST_REGISTERS
        bounded = self.options.launch_bounds[:1]
        if block := self.options.block or (self.linked and self.linked.block) or bounded:
            # Warps are dealt out to four schedulers, each of which has its own registers.
            threads = -(-math.prod(block) // 128) * 128
            allowed = min(self.target.register_bytes // 4 // threads // 8 * 8, allowed)
        if cap >= allowed:
            return None
        if "setmaxnreg" in Survey(module).needs(self.linked.needs if self.linked else {}):
            # A warpgroup would wait for ever for registers that the block was never given.
            raise cannot_cap(cap, f"It uses setmaxnreg, and so needs {allowed} to start with.")
        return cap

    def _launch_bounds(self, module: Module) -> str:
        block, cluster, bounds = self.options.block, self.options.cluster, dict[str, str]()
        if block:
            # With both, ptxas knows how many registers a thread starts with, as setmaxnreg needs.
            least = (self.options.tiles and self.options.tiles.occupancy) or 1
            bounds |= {"reqntid": ",".join(map(str, block)), "minctasm": str(least)}
        else:
            names = "maxntid", "minctasm", *["maxclusterrank"] * self.target.has("barrier_cluster")
            bounds |= zip(names, map(str, self.options.launch_bounds), strict=False)
        if cluster and max(cluster) > 1:
            bounds["cluster_dim"] = ",".join(map(str, cluster))
        if cap := self._register_cap(module):
            bounds["maxnreg"] = str(cap)
        return " ".join(f'"nvvm.{name}"="{value}"' for name, value in bounds.items())

    def module(self, module: Module) -> str:
        return self.define_all(module, "ptx_kernel", self._launch_bounds(module))
