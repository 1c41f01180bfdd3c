"""The LLVM module of a kernel: the strand, the scheduler, and the function that joins them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from lanewise.backends.strands import scheduler
from lanewise.dialects import core, simd
from lanewise.ir import Constant, Function, Module, Op, OpKind, Parameter
from lanewise.ir.types import I32, Vector
from lanewise.llvm import operations
from lanewise.llvm.emitter import Emitter, Lowering

_RESUME = """
define internal void @resume(i64 %frame) alwaysinline {
  %handle = inttoptr i64 %frame to ptr
  call void @llvm.coro.resume(ptr %handle)
  ret void
}
"""


def _suspend(out: StrandEmitter, _: Op) -> None:
    onward = out.fresh("resumed")
    choice = out.emit("call i8 @llvm.coro.suspend(token none, i1 false)")
    out.do(f"switch i8 {choice}, label %suspended [i8 0, label %{onward} i8 1, label %destroyed]")
    out.start(onward)


def _exit(out: StrandEmitter, _: Op) -> None:
    out.do("br label %suspended" if out.resumable else "ret i64 0")


def _slice(out: StrandEmitter, op: Op) -> str:
    to: Any = op.result.type
    start, (vector,) = op.attributes["start"], op.operands
    lanes = Constant(Vector(I32, to.lanes), tuple(range(start, start + to.lanes)))
    return out.emit(f"shufflevector {out.typed(vector, vector, lanes)}")


class StrandEmitter(Emitter):
    lowerings: ClassVar[Mapping[OpKind, Lowering]] = {
        **operations.COMMON,
        core.EXIT: _exit,
        simd.SLICE: _slice,
        simd.SUSPEND: _suspend,
    }
    run_symbol, run_linkage = "lanewise_run", ""
    polls = True  # Whether long loops look for signals, which takes calls of C functions.

    def __init__(
        self, module: Module, unaliased: Mapping[int, bool], resumable: bool, lineinfo: bool
    ) -> None:
        super().__init__(unaliased, lineinfo)
        self.module = module
        self.resumable = resumable

    def result_type(self) -> str:
        return "i64" if self.function is self.module.kernel else super().result_type()

    def begin(self) -> None:
        if not self.resumable or self.function is not self.module.kernel:
            return
        frame = self.name(self.function.body.arguments[-1])
        identity = self.emit("call token @llvm.coro.id(i32 256, ptr null, ptr null, ptr null)")
        self.do(f"br i1 {self.emit(f'icmp eq i64 {frame}, 0')}, label %measure, label %begin")
        self.start("measure")
        self.do(f"ret i64 {self.emit('call i64 @llvm.coro.size.i64()')}")
        self.start("destroyed")
        self.do("unreachable")
        self.start("suspended")
        self.do("call void @llvm.coro.end(ptr %handle, i1 false, token none)")
        # Unless the handle escapes, LLVM takes the stores to the frame for dead ones.
        self.do(f"ret i64 {self.emit('ptrtoint ptr %handle to i64')}")
        self.start("begin")
        memory = self.emit(f"inttoptr i64 {frame} to ptr")
        self.do(f"%handle = call ptr @llvm.coro.begin(token {identity}, ptr {memory})")

    def _enter(self) -> str:
        """Reads the kernel's parameters from the launch record, and starts a strand."""
        self.lines = []
        arguments, words = [], []
        for value in self.module.kernel.body.arguments:
            if isinstance(value, Parameter):
                type_ = self.type(value.type)
                words.append(value.word)
                place = self.emit(f"getelementptr i64, ptr %words, i64 {value.word}")
                word = self.emit(f"load {type_}, ptr {place}, align 1, !invariant.load !{{}}")
                arguments.append(f"{type_} {word}")
        passed = [f"i64 %entry{position}" for position in range(scheduler.ENTRY_WORDS)]
        self.do(f"ret i64 {self.emit(f'call i64 @strand({_listed(arguments + passed)})')}")
        heading = f"define internal i64 @enter(i64 %address, {_listed(passed)}) alwaysinline {{"
        # This lets LLVM hoist the loads out of the scheduler's loop.
        readable = f"!dereferenceable !{{i64 {8 * max(words, default=0) + 8}}}"
        record = f"  %words = inttoptr i64 %address to ptr, {readable}"
        return "\n".join([heading, record, *self.lines, "}\n"])

    def text(
        self, run: Function, advance: Function | None, look: Function | None, shared_bytes: int
    ) -> str:
        self.symbols |= {self.module.kernel: "strand", run: self.run_symbol}
        self.top_level |= dict.fromkeys(("enter", "resume", "static_shared", "advance", "look"), "")
        # Without this, LLVM splits the widest vectors in two on some processors.
        width = '"min-legal-vector-width"="512"'
        trait = "presplitcoroutine noinline" if self.resumable else "alwaysinline"
        definitions = [
            self.define_helpers(self.module),
            self.define(self.module.kernel, "internal", f"{trait} {width}"),
            self._enter(),
            f"define internal i64 @static_shared() alwaysinline {{ ret i64 {shared_bytes} }}",
            # Unrolling loops that only make calls would cost compile time and gain nothing.
            self.define(run, self.run_linkage, "optsize" if self.resumable else width),
        ]
        if advance:
            self.symbols[advance] = "advance"
            definitions += [_RESUME, self.define(advance, "internal", "optsize")]
        if look:
            self.symbols[look] = "look"
            definitions.append(self.define(look, "internal", "cold noinline optnone"))
        return self.assemble(*definitions, *self.support())

    def support(self) -> Sequence[str]:
        """The text of any further functions, once the kernel's own have been emitted."""
        return ()


def _listed(items: list[str]) -> str:
    return ", ".join(items)
