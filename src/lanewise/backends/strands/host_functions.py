"""Compiles parts of the runtime, which are written in the kernel language, to C functions."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from functools import cache
from typing import Any, ClassVar

import lanewise.version
from lanewise.backends.protocols import Cached
from lanewise.backends.strands.native import native_function
from lanewise.ir import OpKind
from lanewise.llvm import machine, operations
from lanewise.llvm.emitter import Emitter, Lowering

# The usual pipeline takes over twice as long, and makes a launch no faster.
_BRIEF_PASSES = "sroa simplify_cfg instruction_combine simplify_cfg"


class HostEmitter(Emitter):
    lowerings: ClassVar[Mapping[OpKind, Lowering]] = operations.COMMON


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
    host = machine.host()._replace(level=2, passes=_BRIEF_PASSES)
    names = [f"lanewise_{code.__name__}" for code in codes]

    def build() -> bytes:
        out, functions = HostEmitter(), [native_function(code, **constants) for code in codes]
        out.symbols.update(zip(functions, names, strict=True))
        return machine.object_code(out.assemble(*list(map(out.define, functions))), host)

    key = "native", names, constants, _our_source(), machine.VERSION, host
    return machine.load(cached(key, build), names)
