"""From one call of a fused function to its kernels, each with what was chosen for it and why."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lanewise.compiler.pipeline import Compiled, Job
from lanewise.diagnostics import Location
from lanewise.frontend.dtypes import DType
from lanewise.fusion import overlaps
from lanewise.fusion.frameworks import leading_framework
from lanewise.fusion.graph import Kind, Liberties, Number
from lanewise.fusion.kernels import kernel_for
from lanewise.fusion.planning.expressions import Dispatch, Op
from lanewise.fusion.planning.repacking import repack_operands
from lanewise.fusion.planning.splitting import split
from lanewise.fusion.planning.structure import Structure
from lanewise.fusion.strategies.choice import LAST_RESORT, choose, keeps_on_chip
from lanewise.fusion.strategies.schedule import numbered
from lanewise.fusion.tracing.recording import Origin, Recording
from lanewise.fusion.tracing.trace import Trace, trace
from lanewise.fusion.writing.kernel import write
from lanewise.fusion.writing.source import Region, Workspace
from lanewise.ir.types import F64
from lanewise.kernels.ahead_of_time import compile_job
from lanewise.passes import forbidden
from lanewise.runtime import arrays
from lanewise.runtime.arrays import Form, Memory, View
from lanewise.targets import Target

_APART = 1 << 50  # Between the made-up addresses of buffers, when a kernel is only compiled.


def form_of(array: Region | Workspace, place: str | None) -> Form:
    if isinstance(array, Region):
        return Form(View(0, array.shape, array.strides, array.buffer.node.dtype, place))
    return Form(View.dense(array.shape, array.dtype, place))


class Step:
    """One dispatch of a fused function."""

    def __init__(
        self,
        dispatch: Dispatch,
        target: Target,
        forced: str | None,
        options: Mapping[str, Any],
        numbers: Mapping[str, Origin],
    ) -> None:
        if "float64" in options.get("forbid", ()):  # The kernel's own lines would tell nothing.
            for node in (each.node for each in dispatch.expressions):
                if node.dtype.part is F64 and node.kind is not Kind.NUMBER:
                    raise forbidden.refusal("float64", node.location)
        self.strategy, self.schedule, self.declined = choose(dispatch, target, forced)
        self.written = write(dispatch, self.schedule, target, options)
        self.source = self.written.text
        self.bytes, self.flops = dispatch.bytes(), dispatch.flops()
        self.sizes = tuple(axis.size for axis in numbered(dispatch))
        self.target, self._numbers = target, numbers
        worked = (each.node.location for each in dispatch.expressions if each.op is not Op.LOAD)
        stored = dispatch.stores[0].access.buffer.node.location
        self.locations: list[Location] = list(filter(None, (*worked, stored)))

    def examples(self, place: str | None = None) -> list[Any]:
        """Arguments at made-up addresses, for which its kernel compiles as for a call's own."""
        numbers, given = dict[object, int](), list[Any]()
        for each in self.written.arguments:
            if isinstance(each, Number):
                given.append(self._numbers[each.variable].value if each.variable else each.value)
                continue
            start = _APART * numbers.setdefault(getattr(each, "buffer", id(each)), len(numbers) + 1)
            start += each.offset + each.buffer.alignment % 16 if isinstance(each, Region) else 0
            given.append(Memory((start, None, form_of(each, place))))
        return given

    @functools.cached_property
    def compiled(self) -> Compiled:
        """Its kernel, as `lanewise.compile` gives it."""
        kernel, given = kernel_for(self.written), self.examples()
        compiled = compile_job(
            Job(kernel.function, given, arrays.signature_of, self.target, kernel.options)
        )
        compiled.code  # noqa: B018
        return compiled

    def __repr__(self) -> str:
        lines = sorted({each.chain()[0].line for each in self.locations})
        where = f", from line{'s' * (len(lines) > 1)} {', '.join(map(str, lines))}" * bool(lines)
        return "\n".join(
            [
                f"{self.strategy} over {self.sizes}{where}",
                f"  {self.bytes:,} bytes, {self.flops:,} FLOPs",
                f"  {self.schedule}",
                *(f"  {name} declined: {reason}" for name, reason in self.declined.items()),
            ]
        )

    def _repr_html_(self) -> str:
        from lanewise.display import cards

        return cards.dispatches("A dispatch", f"for {self.target}", [self])


class Plan:
    """The dispatches of a call, in order. Printing it says why each has its strategy."""

    def __init__(
        self,
        traced: Trace,
        target: Target,
        forced: str | None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        recording, wanted = traced.recording, [*traced.results, *traced.updates]
        self.target = target
        views = [each.view._replace(borrowed=None) for each in recording.inputs]
        if recording.graph.liberties.copies and target.register_bytes:
            repack_operands(recording.graph, views)
        self.structure = Structure(recording.graph, wanted, views)
        for position in overlaps.overwritten(recording):
            self.structure.read_first(position)
        judge = functools.partial(keeps_on_chip, target=target, forced=forced)
        self.dispatches = [
            Step(each, target, forced, options or {}, recording.numbers)
            for each in split(self.structure, wanted, judge)
        ]
        results = set(map(self.structure.buffer, traced.results))
        regions = (
            a for each in self.dispatches for a in each.written.arguments if isinstance(a, Region)
        )
        buffers = {each.buffer for each in regions} - results
        self.temporary_bytes = sum(
            each.node.size * each.node.dtype.itemsize
            for each in buffers
            if each.node.kind is not Kind.INPUT
        )

    def __repr__(self) -> str:
        count = len(self.dispatches)
        heading = (
            f"{count} dispatch{'es' * (count != 1)} for {self.target}, with "
            f"{self.temporary_bytes:,} bytes of temporaries"
        )
        return "\n".join([heading, *(f"{k}. {each}" for k, each in enumerate(self.dispatches, 1))])

    def _repr_html_(self) -> str:
        from lanewise.display import cards

        return cards.dispatches("Plan", repr(self).partition("\n")[0], self.dispatches)


def traced_call(
    function: Callable[..., Any],
    arguments: Sequence[Any],
    keywords: dict[str, Any],
    forced: str | None,
) -> Trace:
    def result_type(recording: Recording, dtype: DType) -> DType:
        return leading_framework(recording.script, recording.inputs).result_type(dtype)

    liberties = Liberties(online=forced != LAST_RESORT, copies=forced is None)
    return trace(function, tuple(arguments), keywords, result_type, liberties)
