"""Compiles parts of the runtime, which are written in the kernel language, to C functions."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from functools import cache
from typing import Any, ClassVar

import lanewise.version
from lanewise.backends.protocols import Cached
from lanewise.dialects import core
from lanewise.frontend import dtypes
from lanewise.frontend.context import ACTIVE
from lanewise.frontend.options import Options
from lanewise.frontend.overlays import Overlays
from lanewise.frontend.tracer import Tracer
from lanewise.frontend.values import weak_int
from lanewise.ir import Function, Module, OpKind, Region, Value
from lanewise.ir.types import I64
from lanewise.language.definition import LANGUAGE
from lanewise.llvm import machine, operations
from lanewise.llvm.emitter import Emitter, Lowering
from lanewise.passes.dead_code import remove_dead_code
from lanewise.passes.facts import Everything, Facts
from lanewise.passes.lowering import lower
from lanewise.passes.ranges import Ranges
from lanewise.targets.table import CPU


class HostEmitter(Emitter):
    lowerings: ClassVar[Mapping[OpKind, Lowering]] = operations.COMMON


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


@cache
def _our_source() -> bytes:
    """Changes whenever Lanewise itself does."""
    digest = hashlib.blake2b()
    for folder, _, files in sorted(os.walk(os.path.dirname(lanewise.version.__file__))):
        for name in sorted(name for name in files if name.endswith(".py")):
            status = os.stat(os.path.join(folder, name))
            digest.update(repr((folder, name, status.st_size, status.st_mtime_ns)).encode())
    return digest.digest()


def load_native(cached: Cached, *codes: Any, **constants: Any) -> list[int]:
    """The address of the C function for each of `codes`."""
    host = machine.host()._replace(level=2, unroll=False)
    names = [f"lanewise_{code.__name__}" for code in codes]

    def build() -> bytes:
        out, functions = HostEmitter(), [native_function(code, **constants) for code in codes]
        out.symbols.update(zip(functions, names, strict=True))
        return machine.object_code(out.assemble(*list(map(out.define, functions))), host)

    key = "native", names, constants, _our_source(), machine.VERSION, host
    return machine.load(cached(key, build), names)
