"""Walks a whole kernel: from its function and one set of arguments to a module."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FunctionType
from typing import Any, NamedTuple

from lanewise.diagnostics import CompileError, LanewiseError, LaunchError, Location, Span
from lanewise.dialects import core, gpu
from lanewise.frontend import annotations as annotated
from lanewise.frontend import calls, limits, statements
from lanewise.frontend.context import ACTIVE, DeadEnd
from lanewise.frontend.frames import Frame
from lanewise.frontend.liveness import Scope
from lanewise.frontend.reads import Read, Step
from lanewise.frontend.tracer import Tracer
from lanewise.ir import Constant, Function, Module, Region, Value
from lanewise.ir.types import BOOL, I64
from lanewise.targets import launch_record

# What a kernel sees of its arguments, given their names and values, in place of its annotations.
Conform = Callable[[Sequence[str], Sequence[Any]], Sequence[Any]]


class Trace(NamedTuple):
    """A kernel's IR, and what was learnt while making it."""

    module: Module
    location: Location
    reads: list[Read]
    words: int  # How much of the launch record the reads fill.
    required: dict[str, tuple[str, Location | None]]  # What `requires=` asked for, and where.
    warnings: list[tuple[str, Location]]


def extent(tracer: Tracer, axis: int) -> Value:
    name = f"extent.{'xyz'[axis]}"
    return tracer.recorder.parameter(launch_record.EXTENT + axis, I64, name, natural=True)


def trace(
    tracer: Tracer,
    function: FunctionType,
    arguments: Sequence[Any],
    keywords: Sequence[str] = (),
    exact_axes: int = 0,
    conform: Conform | None = None,
) -> Trace:
    """`keywords` name the last arguments. Threads past the extent of an exact axis do nothing."""
    with active(tracer):
        build, body = tracer.build, calls.body_of(tracer, function)
        location = build.location = Location(body.source, Span(body.node.lineno))
        tracer.require(tracer.options.requires, function.__name__)
        for revision in (
            *(table.revision for table in tracer.options.overlays),
            *(table.revision for table in tracer.options.hooks),
        ):
            tracer.recorder.read(revision, Step.ITEM, 0)
        variables = _bind(tracer, function, body, arguments, keywords, conform)
        _skip_surplus_threads(tracer, exact_axes)
        scope = Scope.of(body.node)

        def run() -> None:
            frame = Frame(tracer, scope, body.source, body.outer, None, dict(variables))
            statements.run(frame, scope.body)

        try:
            tracer.walk(run)
            build.emit(core.EXIT)
        except DeadEnd:
            pass
    recorder, module = tracer.recorder, emitted(tracer, function.__name__)
    warnings = list(tracer.warnings.values())
    return Trace(module, location, recorder.reads, recorder.words, tracer.required, warnings)


@contextmanager
def active(tracer: Tracer) -> Iterator[None]:
    """Builtins emit through `tracer`, and an error points at the line that it has reached."""
    token, build = ACTIVE.set(tracer), tracer.build
    try:
        yield
    except RecursionError:
        raise limits.too_deep(build.location) from None
    except LanewiseError as error:
        error.locate(build.location)
        raise
    except Exception as error:
        raise CompileError(
            f"This line could not be compiled: {error!r}.",
            "Check the types of its operands. If they are right, this is a fault in Lanewise.",
            build.location,
        ) from error
    finally:
        ACTIVE.reset(token)
        tracer.frame = None  # This cycle would keep the arguments alive.


def emitted(tracer: Tracer, name: str) -> Module:
    """All that `tracer` has emitted, as a kernel with the functions that it calls."""
    region = Region(list(tracer.recorder.parameters.values()))
    region.ops = tracer.prologue.region.ops + tracer.build.region.ops
    return _with_helpers(Function(name, region))


def _bind(
    tracer: Tracer,
    function: FunctionType,
    body: calls.Body,
    arguments: Sequence[Any],
    keywords: Sequence[str],
    conform: Conform | None,
) -> dict[str, Any]:
    count = len(arguments) - len(keywords)
    names = annotated.parameter_names(function, count, keywords)
    hints = {} if conform else annotated.hints(function)
    items = []
    for position, name in enumerate(names):
        hint = hints.get(name)
        item = tracer.recorder.argument(arguments, position, name, annotated.is_const(hint))
        items.append(annotated.conform(tracer, name, item, hint))
    if conform:
        items = list(conform(names, items))
    try:
        return calls.bind(
            body, tuple(items[:count]), dict(zip(keywords, items[count:], strict=True))
        )
    except calls.WrongArguments as error:
        remedy = f"Its parameters are ({ast.unparse(body.node.args)})."
        raise LaunchError(error.message, remedy) from None


def _skip_surplus_threads(tracer: Tracer, axes: int) -> None:
    build = tracer.build
    inside: Value = Constant(BOOL, True)
    for axis in range(axes):
        position = tracer.everywhere(gpu.GLOBAL_ID, I64, axis=axis)
        within = core.compare(build, position, "<", extent(tracer, axis))
        inside = build(core.AND, inside, within) if axis else within
    if axes:
        with core.when(build, core.invert(build, inside)):
            build.emit(core.EXIT)


def _with_helpers(kernel: Function) -> Module:
    functions = [kernel]
    for function in functions:
        callees = (op.attributes["callee"] for op in function.body.walk() if op.kind is core.CALL)
        functions += [callee for callee in dict.fromkeys(callees) if callee not in functions]
    return Module(kernel, functions[1:])
