"""From a kernel's LLVM text to its object file."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

from lanewise.backends.lazy import concurrent_property
from lanewise.backends.protocols import Cached, Resources
from lanewise.llvm import machine
from lanewise.llvm.generators import Generator


class ObjectOutputs:
    def __init__(self, write: Callable[[], str], generator: Generator, cached: Cached) -> None:
        self._generator = generator
        self._write = write
        self._cached = cached

    @cached_property
    def llvm(self) -> str:
        return self._write()

    @cached_property
    def asm(self) -> str:
        return self._generator.assembly(self.llvm)

    @concurrent_property
    def code(self) -> bytes:
        key = "far object", machine.VERSION, self._generator.chip, self.llvm
        return self._cached(key, lambda: self._generator.object_code(self.llvm), counted=True)

    @property
    def binary(self) -> bytes:
        return self.code

    @property
    def disassembly(self) -> str:
        return self.asm

    def generate(self) -> None:
        self.code  # noqa: B018

    def resources(self, known: Resources) -> Resources:
        return known
