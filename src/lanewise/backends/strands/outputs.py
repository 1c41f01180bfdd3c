"""From a kernel's LLVM text to its object file."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

from lanewise.backends.lazy import concurrent_property
from lanewise.backends.protocols import Cached, Outputs
from lanewise.llvm import machine
from lanewise.llvm.generators import Generator


class ObjectOutputs(Outputs):
    def __init__(self, write: Callable[[], str], generator: Generator, cached: Cached) -> None:
        self.generator = generator
        self.write = write
        self.cached = cached

    @cached_property
    def llvm(self) -> str:
        return self.write()

    @cached_property
    def asm(self) -> str:
        return self.generator.assembly(self.llvm)

    @concurrent_property
    def code(self) -> bytes:
        key = "far object", machine.VERSION, self.generator.chip, self.llvm
        return self.cached(key, lambda: self.generator.object_code(self.llvm), counted=True)
