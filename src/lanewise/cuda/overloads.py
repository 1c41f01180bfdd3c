"""The compiled forms of a `cuda.jit` kernel, by the types of their arguments."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Hashable, Sequence
from types import FunctionType
from typing import Any, TextIO

from lanewise import types
from lanewise.backends.protocols import Device, Gpu, Loaded
from lanewise.compiler.pipeline import Compiled, Job
from lanewise.cuda import captures, signatures
from lanewise.cuda.hints import ArgumentHint
from lanewise.frontend import objects
from lanewise.frontend.captures import Kept
from lanewise.frontend.context import current
from lanewise.frontend.entry import Conform
from lanewise.frontend.options import Options
from lanewise.frontend.values import Tracked
from lanewise.kernels.variants import COMPILING, Variant, Variants
from lanewise.runtime import arrays
from lanewise.types import Signature, Type
from lanewise.types.reading import example_of

Types = tuple[Type, ...]


class Overload:
    """A kernel for one tuple of types. Its code is that of the latest variant for those."""

    def __init__(self, argument_types: Types, device: Device) -> None:
        self.argument_types = argument_types
        self._device = device
        self._compiled: list[Compiled] = []

    def add(self, compiled: Compiled) -> None:
        self._compiled = [*self._compiled[-7:], compiled]

    @property
    def compiled(self) -> Compiled:
        return self._compiled[-1]

    def _loaded(self, compiled: Compiled) -> Loaded:
        return Variant(compiled, None, frozenset()).on(self._device)

    @property
    def signature(self) -> Signature:
        return Signature(types.void, self.argument_types)

    @property
    def cooperative(self) -> bool:
        return self.compiled.program.cooperative

    @property
    def regs_per_thread(self) -> int:
        return self.compiled.resources.registers or 0

    @property
    def shared_mem_per_block(self) -> int:
        return sum(size for _, size, _ in self.compiled.shared.arrays)

    @property
    def local_mem_per_thread(self) -> int:
        return self.compiled.resources.local_bytes

    @property
    def const_mem_size(self) -> int:
        """Constant arrays are in global memory."""
        return 0

    @property
    def max_threads_per_block(self) -> int:
        return self._loaded(self.compiled).block_threads

    def max_cooperative_grid_blocks(self, blockdim: Any, dynsmemsize: int = 0) -> int:
        """How many such blocks run at once."""
        threads = math.prod(blockdim) if isinstance(blockdim, tuple | list) else blockdim
        kernels = map(self._loaded, self._compiled)
        return min(self._device.resident_blocks(each, threads, dynsmemsize) for each in kernels)

    def inspect_llvm(self) -> str:
        return self.compiled.llvm

    def inspect_asm(self, cc: Any = None) -> str:
        return self.compiled.asm

    def inspect_sass(self) -> str:
        return self.compiled.disassembly

    def inspect_types(self, file: TextIO | None = None) -> None:
        """Print Lanewise's IR, in which each value has its type."""
        name = self.compiled.trace.module.kernel.name
        print(f"{name} {self.argument_types}\n{self.compiled.ir}", file=file or sys.stdout)


def _unwrapped(item: Any) -> Any:
    if not isinstance(item, Tracked):
        return item
    if isinstance(item.object, ArgumentHint):
        return objects.attribute(current(), item, "passed")
    if (seen := captures.kept(item.object)) is item.object:
        return item
    current().recorder.pin(item)  # It is a type, or a device function.
    return seen


def conforming(name: str, choices: Sequence[Signature], chosen: list[Types]) -> Conform:
    """It converts arguments to the best of `choices`, if any, and adds that to `chosen`."""

    def conform(names: Sequence[str], items: Sequence[Any]) -> Sequence[Any]:
        items = list(map(_unwrapped, items))
        if not choices:
            return items
        signature = signatures.choose(name, choices, items)
        chosen.append(signature.args)
        return signatures.all_converted(signature, items)

    return conform


def _typeof(item: Any) -> Type:
    return types.typeof(item.value if isinstance(item, ArgumentHint) else item)


def _without_layout(type_: Type) -> Hashable:
    return (type_.dtype, type_.ndim) if isinstance(type_, types.Array) else type_


class Overloads(Variants):
    """With `declared` signatures, it takes nothing else."""

    def __init__(self, function: FunctionType, options: Options) -> None:
        super().__init__(function, options)
        self.declared: list[Signature] = []
        self.checks_without_gpu = True
        self.by_types: dict[Types, Overload] = {}
        self._kept_for: dict[Hashable, Kept] = {}

    def compile(self, job: Job, device: Device, wanted: Signature | None = None) -> Compiled:
        choices = [wanted] if wanted else self.declared
        chosen: list[Types] = []
        conform = conforming(self.function.__name__, choices, chosen)
        # Variants that numba would not tell apart see the same globals.
        own = () if choices else tuple(map(_typeof, job.arguments))
        kept = self._kept_for.setdefault((device.name, *map(_without_layout, own)), {})
        checks = self.checks_without_gpu and not isinstance(device, Gpu)
        options = job.options._replace(
            boundscheck=job.options.boundscheck or checks,
            warp_order=not device.runs_ir,  # A simulator is there to show such races.
            frozen=functools.partial(captures.kept, place=device.name),
        )
        compiled = Compiled(job._replace(options=options, kept=kept, conform=conform))
        key = chosen[0] if chosen else own
        self.by_types.setdefault(key, Overload(key, device)).add(compiled)
        return compiled

    def compile_for(self, signature: Signature, device: Device) -> Overload:
        """It runs the front end now, and leaves LLVM to the first launch."""
        if signature.return_type not in (None, types.void):
            raise TypeError("CUDA kernel must have void return type.")
        if signature.args not in self.by_types:
            examples = list(map(example_of, signature.args))
            job = Job(self.function, examples, arrays.signature_of, device.target, self.options)
            with COMPILING:
                compiled = self.compile(job, device, signature)
                self.add(Variant(compiled, (len(examples), (), 0), frozenset()))
        return self.by_types[signature.args]
