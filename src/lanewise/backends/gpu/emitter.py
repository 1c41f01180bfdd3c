"""The lowerings that GPUs share. A vendor's emitter says where ids and sizes are read from."""

from __future__ import annotations

from collections.abc import Mapping

from lanewise.backends.gpu.passes import Geometry
from lanewise.dialects import gpu
from lanewise.frontend.options import Options
from lanewise.ir import Module, Op, OpKind
from lanewise.llvm import operations
from lanewise.llvm.emitter import Emitter, Lowering, symbol
from lanewise.targets import Target


class GpuEmitter(Emitter):
    """The four methods that take an axis give an i32, along the hardware's own axes."""

    def __init__(
        self, target: Target, unaliased: Mapping[int, bool], geometry: Geometry, options: Options
    ) -> None:
        super().__init__(unaliased, options.lineinfo)
        self.target = target
        self.geometry = geometry
        self.options = options

    def thread_id(self, axis: int) -> str:
        raise NotImplementedError

    def block_id(self, axis: int) -> str:
        raise NotImplementedError

    def block_dim(self, axis: int) -> str:
        raise NotImplementedError

    def grid_dim(self, axis: int) -> str:
        raise NotImplementedError

    def as_result(self, op: Op, word: str) -> str:
        return word if op.result.type.bits == 32 else self.emit(f"zext i32 {word} to i64")

    def linear(self, type_: str, outer: str, size: str, inner: str) -> str:
        product = self.emit(f"mul nuw nsw {type_} {outer}, {size}")
        return self.emit(f"add nuw nsw {type_} {product}, {inner}")

    def warp_id(self) -> str:
        thread = self.thread_id(2)
        for axis in (1, 0):
            thread = self.linear("i32", thread, self.block_dim(axis), self.thread_id(axis))
        return self.emit(f"lshr i32 {thread}, {self.target.warp_size.bit_length() - 1}")

    def define_all(self, module: Module, convention: str, traits: str, helpers: str = "") -> str:
        """The module's functions. The kernel has `traits`, and the others those in `helpers`."""
        self.symbols[module.kernel] = symbol(module.kernel.name)
        return self.assemble(
            self.define_helpers(module, helpers), self.define(module.kernel, convention, traits)
        )


def _global_id(out: GpuEmitter, op: Op) -> str:
    type_, folds_rows = out.type(op.result.type), out.geometry.folds_rows
    axis = out.geometry.hardware_axis(op.attributes["axis"])
    if folds_rows and axis == 2:
        return "0"
    block = out.as_result(op, out.block_id(axis))
    if folds_rows and axis == 1:
        layer, rows = out.as_result(op, out.block_id(2)), out.as_result(op, out.grid_dim(1))
        block = out.linear(type_, layer, rows, block)
    size, thread = out.as_result(op, out.block_dim(axis)), out.as_result(op, out.thread_id(axis))
    return out.linear(type_, block, size, thread)


def _shared_base(out: Emitter, _: Op) -> str:
    out.top_level["shared"] = "@lanewise_shared = external addrspace(3) global [0 x i8], align 1024"
    return "@lanewise_shared"


LOWERINGS: dict[OpKind, Lowering] = {
    **operations.COMMON,
    gpu.THREAD_ID: lambda out, op: out.as_result(op, out.thread_id(op.attributes["axis"])),
    gpu.BLOCK_ID: lambda out, op: out.as_result(op, out.block_id(op.attributes["axis"])),
    gpu.GLOBAL_ID: _global_id,
    gpu.SHARED_BASE: _shared_base,
}
