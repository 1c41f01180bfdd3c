"""Turns a part of the runtime, which is written in the kernel language, into a function of IR."""

from __future__ import annotations

from typing import Any

from lanewise.dialects import core
from lanewise.frontend import dtypes
from lanewise.frontend.context import ACTIVE
from lanewise.frontend.options import Options
from lanewise.frontend.overlays import Overlays
from lanewise.frontend.tracer import Tracer
from lanewise.frontend.values import weak_int
from lanewise.ir import Function, Module, Region, Value
from lanewise.ir.types import I64
from lanewise.language.definition import LANGUAGE
from lanewise.passes.dead_code import remove_dead_code
from lanewise.passes.facts import Everything, Facts
from lanewise.passes.lowering import lower
from lanewise.passes.ranges import Ranges
from lanewise.targets.cpu import CPU


def native_function(code: Any, **constants: Any) -> Function:
    """`code` as lowered IR. Its positional parameters and its result are 64-bit integers."""
    tracer = Tracer(LANGUAGE, CPU, Options(), Overlays(), lambda _: None, frozenset())
    arguments = [Value(I64) for _ in range(code.__code__.co_argcount)]
    token = ACTIVE.set(tracer)
    try:
        result = tracer.call(code, *map(weak_int, arguments), **constants)
        tracer.build.emit(core.RETURN, LANGUAGE.convert(result, dtypes.WEAK[int]).parts)
    finally:
        ACTIVE.reset(token)
    body = Region()
    body.ops = tracer.build.region.ops
    module = remove_dead_code(Module(Function(code.__name__, body, [I64])))
    body.arguments = arguments
    return lower(module, Ranges(module, CPU, Facts(0, Everything()), exact=False)).kernel
