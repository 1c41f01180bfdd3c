"""The LLVM text of a kernel for WebAssembly, with all that a C library would otherwise supply."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, ClassVar

from lanewise.backends.wasm import abi, instructions
from lanewise.backends.wasm.exact_fma import fma_of_bits
from lanewise.extend import (
    Emitter,
    Function,
    Lowering,
    Module,
    Op,
    OpKind,
    Region,
    StrandEmitter,
    core,
    native_function,
)

# Else LLVM turns loops into `memory.copy`, which engines run slowly on the rows of a tile.
_TRAITS = '"no-builtins"'
_ENTRY = f"""
@scratch = internal global i32 0
define i32 @run(i32 %record, i32 %free) {_TRAITS} "wasm-export-name"="{abi.RUN}" {{
  %address = zext i32 %record to i64
  store i32 %free, ptr @scratch
  %outcome = call i64 @{StrandEmitter.run_symbol}(i64 %address, i64 0, i64 1)
  %short = trunc i64 %outcome to i32
  ret i32 %short
}}
"""
# The scheduler allocates once in a run.
_ALLOCATION = f"""
define internal i64 @take_scratch(i64 %size) {{
  %free = load i32, ptr @scratch
  %start = zext i32 %free to i64
  %end = add i64 %start, %size
  %beyond = add i64 %end, {abi.SLACK + abi.PAGE - 1}
  %wanted = udiv i64 %beyond, {abi.PAGE}
  %pages = call i32 @llvm.wasm.memory.size.i32(i32 0)
  %held = zext i32 %pages to i64
  %enough = icmp ule i64 %wanted, %held
  br i1 %enough, label %done, label %check
check:
  %possible = icmp ule i64 %wanted, {abi.MOST_BYTES // abi.PAGE}
  br i1 %possible, label %grow, label %failed
grow:
  %lacking = sub i64 %wanted, %held
  %more = trunc i64 %lacking to i32
  %before = call i32 @llvm.wasm.memory.grow.i32(i32 0, i32 %more)
  %refused = icmp eq i32 %before, -1
  br i1 %refused, label %failed, label %done
done:
  ret i64 %start
failed:
  ret i64 0
}}
"""
# LLVM multiplies 128-bit integers by calling this, and forms them from narrower arithmetic too.
# It would form one from the body itself, were that optimised.
WIDE_PRODUCT = """
define hidden i128 @__multi3(i128 %a, i128 %b) noinline optnone {
  %a0 = trunc i128 %a to i64
  %b0 = trunc i128 %b to i64
  %a.top = lshr i128 %a, 64
  %b.top = lshr i128 %b, 64
  %a1 = trunc i128 %a.top to i64
  %b1 = trunc i128 %b.top to i64
  %a.low = and i64 %a0, 4294967295
  %b.low = and i64 %b0, 4294967295
  %a.high = lshr i64 %a0, 32
  %b.high = lshr i64 %b0, 32
  %lows = mul i64 %a.low, %b.low
  %highs = mul i64 %a.high, %b.high
  %cross0 = mul i64 %a.high, %b.low
  %cross1 = mul i64 %a.low, %b.high
  %carry0 = lshr i64 %lows, 32
  %middle0 = add i64 %cross0, %carry0
  %kept = and i64 %middle0, 4294967295
  %middle1 = add i64 %cross1, %kept
  %carry1 = lshr i64 %middle0, 32
  %carry2 = lshr i64 %middle1, 32
  %outer0 = mul i64 %a0, %b1
  %outer1 = mul i64 %a1, %b0
  %sum0 = add i64 %highs, %carry1
  %sum1 = add i64 %sum0, %carry2
  %sum2 = add i64 %sum1, %outer0
  %upper = add i64 %sum2, %outer1
  %lower = mul i64 %a0, %b0
  %wide.upper = zext i64 %upper to i128
  %wide.lower = zext i64 %lower to i128
  %shifted = shl i128 %wide.upper, 64
  %product = or i128 %shifted, %wide.lower
  ret i128 %product
}
"""
# What an engine's frame holds: most values of a short function, and few of the rest of a long one.
_FRAME_BYTES, _SHORT_FUNCTION, _OPS_PER_BYTE = 64, 64, 8


def _call_foreign(out: Emitter, op: Op) -> Any:
    if op.attributes["symbol"] == "free":
        return None
    if op.attributes["symbol"] == "malloc":
        out.top_level["take_scratch"] = _ALLOCATION
        return out.emit(f"call i64 @take_scratch({out.typed(*op.operands)})")
    return StrandEmitter.lowerings[op.kind](out, op)


def _stack_position(out: WasmEmitter, _: Op) -> str:
    """An engine keeps most of a frame on a stack of its own, and traps at the end of that.

    Taking about as much of ours makes recursion meet the kernel's own check first.
    """
    ops = sum(1 for _ in out.function.body.walk())
    size = _FRAME_BYTES + 4 * min(ops, _SHORT_FUNCTION) + ops // _OPS_PER_BYTE
    size = 1 if out.function is out.module.kernel else size
    return out.emit(f"ptrtoint ptr {out.reserve(f'[{size} x i8]', 1)} to i64")


@cache
def _fma() -> Function:
    return native_function(fma_of_bits)


class WasmEmitter(StrandEmitter):
    lowerings: ClassVar[Mapping[OpKind, Lowering]] = {
        **StrandEmitter.lowerings,
        **instructions.LOWERINGS,
        core.CALL_FOREIGN: _call_foreign,
        core.STACK_POSITION: _stack_position,
    }
    run_linkage = "internal"
    polls = False  # An engine can stop a module by itself.

    def __init__(
        self, module: Module, unaliased: Mapping[int, bool], resumable: bool, lineinfo: bool
    ) -> None:
        super().__init__(module, unaliased, resumable, lineinfo=False)  # Linking drops them.

    def define(self, function: Function, prefix: str = "", suffix: str = "") -> str:
        return super().define(function, prefix, f"{_TRAITS} {suffix}")

    def support(self) -> Sequence[str]:
        return [_ENTRY, *self.exact_fma()]

    def exact_fma(self) -> Sequence[str]:
        if instructions.FMA not in self.top_level:
            return []
        self.symbols[_fma()] = instructions.FMA
        return [self.define(_fma(), "internal", "noinline")]


def native_text(codes: Sequence[Any]) -> str:
    """Functions in the kernel language, each exported under its name."""
    functions = [native_function(code) for code in codes]
    out = WasmEmitter(Module(Function("", Region(), [])), {}, False, False)
    out.symbols |= {function: f"native{k}" for k, function in enumerate(functions)}
    texts = [
        out.define(each, "", f'optsize "wasm-export-name"="{each.name}"') for each in functions
    ]
    return out.assemble(*texts, *out.exact_fma())
