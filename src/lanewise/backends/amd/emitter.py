"""The AMDGCN intrinsics for the ops of the thread model.

Sizes come from the launch record. So a kernel has no hidden arguments and reads no dispatch packet,
and the runtime can launch in pieces a grid that is too wide for HIP.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import ClassVar

from lanewise.backends.amd import instructions, shuffles
from lanewise.backends.gpu import emitter
from lanewise.backends.gpu.emitter import GpuEmitter
from lanewise.backends.gpu.passes import Geometry
from lanewise.dialects import core, gpu
from lanewise.frontend.options import Options
from lanewise.ir import Module, Op, OpKind, Parameter
from lanewise.ir.types import GLOBAL, U32
from lanewise.llvm import operations
from lanewise.llvm.emitter import Emitter, Lowering
from lanewise.targets import Target, launch_record

_SCOPES = {"block": 'syncscope("workgroup")', "device": 'syncscope("agent")', "system": ""}
# Version 6 would need ROCm 6.3.
_VERSION = '!llvm.module.flags = !{!0}\n!0 = !{i32 1, !"amdhsa_code_object_version", i32 500}\n'
# What no kernel reads. Each would otherwise take registers, or have the runtime prepare something.
_UNUSED_INPUTS = (
    "dispatch-ptr dispatch-id queue-ptr implicitarg-ptr hostcall-ptr heap-ptr multigrid-sync-arg "
    "default-queue completion-action lds-kernel-id flat-scratch-init"
).split()


def launch_words(module: Module, geometry: Geometry, options: Options) -> dict[int, Parameter]:
    """The further parameters that the emitter needs for `module`, by launch word."""
    kinds = {op.kind for op in module.walk()}
    axes = {op.attributes["axis"] for op in module.walk() if op.kind is gpu.GLOBAL_ID}
    axes = set(map(geometry.hardware_axis, axes)) | ({0, 1} if gpu.WARP_ID in kinds else set())
    sizes = {launch_record.FIRST_BLOCK: "first_block"}
    if not options.block:
        sizes |= {launch_record.BLOCK + axis: f"block.{'xyz'[axis]}" for axis in sorted(axes)}
    if geometry.folds_rows:
        sizes[launch_record.GRID + 1] = "grid.y"
    words = [Parameter(U32, word, name) for word, name in sizes.items()]
    if gpu.GRID_STATE in kinds:
        words.append(Parameter(GLOBAL, launch_record.GRID_STATE, "grid_state", alignment=4))
    return {parameter.word: parameter for parameter in words}


def _warp_id(out: AmdEmitter, op: Op) -> str:
    """What is read from one lane stays in a scalar register."""
    warp = out.emit(f"call i32 @llvm.amdgcn.readfirstlane.i32(i32 {out.warp_id()})")
    return out.as_result(op, warp)


def _fenced(out: Emitter, scope: str, intrinsic: str) -> None:
    """A barrier instruction only waits. It takes fences to order memory around it."""
    out.do(f'fence syncscope("{scope}") release')
    out.do(f"call void @llvm.amdgcn.{intrinsic}()")
    out.do(f'fence syncscope("{scope}") acquire')


def _barrier(out: Emitter, op: Op) -> None:
    if op.attributes.get("shared_only"):
        instructions.lds_barrier(out)
    else:
        _fenced(out, "workgroup", "s.barrier")


def _ballot(out: Emitter, op: Op) -> str:
    """LLVM may bring together lanes that left a loop on different trips, so the mask matters."""
    (condition, mask), lanes = op.operands, out.type(op.result.type)
    active = out.emit(f"call {lanes} @llvm.amdgcn.ballot.{lanes}({out.typed(condition)})")
    return out.emit(f"and {out.typed(mask)}, {active}")


def _narrow_float(out: Emitter, op: Op) -> str:
    """LLVM would turn a narrowed product into a v_fma_mix that adds 0, and so lose -0.

    Empty assembly hides the product, and needs no parser. The code generator fails on both
    llvm.arithmetic.fence and llvm.fptrunc.round.
    """
    if op.attributes["format"] != "float16":
        return str(operations.COMMON[op.kind](out, op))
    hidden = out.emit(f'call float asm "", "=v,0"({out.typed(*op.operands)}) memory(none)')
    return out.emit(f"bitcast half {out.emit(f'fptrunc float {hidden} to half')} to i16")


def _stack_position(out: Emitter, _: Op) -> str:
    """The op counts downward. This stack grows upward, and a function's arrays may lie above."""
    ops = out.function.body.walk()
    above = sum(op.attributes["bytes"] for op in ops if op.kind is core.ALLOCATE)
    offset = out.emit(f"ptrtoint ptr addrspace(5) {out.reserve('i8', 1)} to i64")
    return out.emit(f"sub i64 {-above}, {offset}")


class AmdEmitter(GpuEmitter):
    address_spaces: ClassVar[Mapping[str, int]] = {
        "global": 1,
        "shared": 3,
        "constant": 4,
        "local": 5,
    }
    atomic_ordering = f"{_SCOPES['device']} monotonic"
    # Arrays are on the card that runs the kernel. They may be fine-grained, on which some chips'
    # float atomics silently do nothing, so LLVM is left to use a loop on those.
    atomic_metadata = ", !amdgpu.no.remote.memory !{}"
    lowerings: ClassVar[Mapping[OpKind, Lowering]] = {
        **emitter.LOWERINGS,
        **instructions.LOWERINGS,
        core.FENCE: lambda out, op: out.do(f"fence {_SCOPES[op.attributes['scope']]} seq_cst"),
        core.NARROW_FLOAT: _narrow_float,
        core.STACK_POSITION: _stack_position,
        gpu.LANE_ID: lambda out, op: out.as_result(op, shuffles.lane_id(out)),
        gpu.WARP_ID: _warp_id,
        gpu.GRID_STATE: lambda out, _: out.word(launch_record.GRID_STATE),
        gpu.BARRIER: _barrier,
        gpu.SYNC_WARP: lambda out, _: _fenced(out, "wavefront", "wave.barrier"),
        gpu.BALLOT: _ballot,
        gpu.SHUFFLE: shuffles.shuffle,
    }

    def __init__(
        self,
        target: Target,
        unaliased: Mapping[int, bool],
        geometry: Geometry,
        options: Options,
        words: Mapping[int, Parameter],
    ) -> None:
        super().__init__(target, unaliased, geometry, options)
        self.words = words
        self.unread = dict.fromkeys(
            f"{id_}-id-{axis}" for id_ in ("workitem", "workgroup") for axis in "yz"
        )

    def word(self, position: int) -> str:
        return self.name(self.words[position])

    def _id(self, name: str, axis: int) -> str:
        self.unread.pop(f"{name}-id-{'xyz'[axis]}", None)
        return self.emit(f"call i32 @llvm.amdgcn.{name}.id.{'xyz'[axis]}()")

    def thread_id(self, axis: int) -> str:
        block = self.options.block
        return "0" if block and block[axis] == 1 else self._id("workitem", axis)

    def block_id(self, axis: int) -> str:
        own, first = self._id("workgroup", axis), self.word(launch_record.FIRST_BLOCK)
        return own if axis else self.emit(f"add nuw nsw i32 {own}, {first}")

    def block_dim(self, axis: int) -> str:
        block = self.options.block
        return str(block[axis]) if block else self.word(launch_record.BLOCK + axis)

    def grid_dim(self, axis: int) -> str:
        return self.word(launch_record.GRID + axis)

    def _register_cap(self) -> list[str]:
        if (cap := self.options.max_registers) is None:
            return []
        # LLVM doubles the number on a chip that has accumulation registers too.
        return [f'"amdgpu-num-vgpr"="{max(cap // 2, 1) if self.target.has("mfma") else cap}"']

    def _traits(self) -> str:
        """The largest block decides how many registers a thread may have."""
        block, tiles = self.options.block, self.options.tiles
        sizes = (math.prod(block),) * 2 if block else (1, self.target.block_threads)
        traits = [f'"amdgpu-flat-work-group-size"="{sizes[0]},{sizes[1]}"']
        traits += [f'"amdgpu-no-{name}"' for name in (*_UNUSED_INPUTS, *self.unread)]
        if tiles and tiles.occupancy:
            waves = tiles.occupancy * sizes[1] // (self.target.warp_size * 4)  # On 4 SIMDs.
            traits += [f'"amdgpu-waves-per-eu"="{waves}"'] * (waves > 1)
        # Matrix instructions then sum in ordinary registers, with no copies to and from the others.
        traits += ['"amdgpu-agpr-alloc"="0"', *self._register_cap()]
        return " ".join([*traits, '"uniform-work-group-size"="true"'])

    def module(self, module: Module) -> str:
        shape = ", ".join(f"i32 {size}" for size in self.options.block or ())
        traits = f"#0 !reqd_work_group_size !{{{shape}}}" if shape else "#0"
        # Inlining a recursive function would copy its local arrays, past the checked limit.
        helpers = ["noinline", *self._register_cap()]
        if self.options.max_registers:
            helpers.append('"amdgpu-agpr-alloc"="0"')
        text = self.define_all(module, "amdgpu_kernel", traits, " ".join(helpers))
        return f"{text}\nattributes #0 = {{ {self._traits()} }}\n{_VERSION}"
