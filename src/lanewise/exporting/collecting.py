"""Gathers the compiled variants and the baked arrays that the functions of one export share."""

from __future__ import annotations

import struct
from collections.abc import Container, Hashable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any, cast

import numpy as np

from lanewise.backends import backend_for
from lanewise.backends.exports import Baked, BakedArray, Footprint, Function, Package, Routine
from lanewise.backends.protocols import Device, Program
from lanewise.compiler.cache import cached
from lanewise.compiler.pipeline import Compiled, Job
from lanewise.diagnostics import CompileError, Location, sites
from lanewise.exporting import choosing
from lanewise.frontend import elements
from lanewise.frontend.reads import (
    NUMBER_WORDS,
    Alignment,
    ArraySignature,
    Check,
    Read,
    take_step,
)
from lanewise.ir import Constant
from lanewise.kernels.variants import Variant
from lanewise.passes.facts import Clause, Guesses
from lanewise.runtime import record
from lanewise.runtime.arrays import View, view_of
from lanewise.runtime.binding import number_bytes
from lanewise.targets import Target, launch_record


def dense_signature(item: Any, most: int = Alignment.ELEMENT) -> ArraySignature | None:
    """That of an array like `item` in C's order, whose alignment is known up to `most`."""
    if (view := view_of(item)) is None:
        return None
    elements.require_numbers(view.dtype, "an array", "An exported kernel")
    ndim, itemsize = len(view.shape), view.dtype.itemsize
    words = [0] * launch_record.SHAPE
    put_form(words, 0, View.dense(view.shape, view.dtype))
    _, alignment = record.complete_array(words, 0, ndim, itemsize)
    return ArraySignature(view.dtype, ndim, ndim - 1, min(alignment, most))


def variant_of(job: Job, doubts: Container[Clause] = frozenset()) -> Variant:
    own = cast(frozenset[Clause], doubts)
    return Variant(Compiled(job._replace(doubts=own)), None, own)


def with_fallback(job: Job, fast: Variant) -> list[Variant]:
    """Nothing can be compiled later, so a variant that assumes nothing stands behind `fast`."""
    facts = fast.compiled.facts
    assumes = any(fact not in facts.needs for fact in facts.clauses)
    return [fast, variant_of(job, Guesses())] if assumes else [fast]


def record_reads(variant: Variant, job: Job) -> Iterator[tuple[Read, Any]]:
    """The numbers and arrays that the launch record holds, each with what it is in `job`."""
    found: list[Any] = []
    for read in variant.compiled.trace.reads:
        parent = found[read.parent.index] if read.parent else job.arguments
        found.append(take_step(read.step, read.key, parent))
        if read.check in (Check.NUMBER, Check.ARRAY):
            yield read, found[-1]


def put_number(words: list[int], at: int, number: Any) -> None:
    words[at : at + NUMBER_WORDS] = struct.unpack(f"={NUMBER_WORDS}q", number_bytes(number))


def put_form(words: list[int], at: int, view: View) -> None:
    first = at + launch_record.SHAPE
    words[first : first + 2 * len(view.shape)] = *view.shape, *view.strides


def host_elements(view: View, name: str, where: Location | None) -> Any:
    if view.place:
        raise CompileError(
            f"`{name}` is on {view.place}, and only an array on the host can be baked in.",
            "Copy it to the host, or pass it as an argument.",
            where,
        )
    return view.raw()


def written_capture(name: str, where: Location | None) -> CompileError:
    return CompileError(
        f"This writes to `{name}`, which an export would bake in as a constant.",
        "Pass it as an argument.",
        where,
    )


class Collection:
    def __init__(self, target: Target) -> None:
        self.target = target
        # Variants are compiled for arrays that have each of these.
        self.alignments = [Alignment.VECTOR] * backend_for(target).exports_aligned
        self.alignments.append(Alignment.ELEMENT)
        self._programs: dict[Variant, int] = {}
        self._arrays: dict[BakedArray, Baked] = {}
        self._warned: set[Hashable] = set()
        device = SimpleNamespace(name=target.name, target=target, shared_bytes=target.shared_bytes)
        self._device = cast(Device, device)  # Limits need no more of one.

    def bake(self, array: BakedArray) -> Baked:
        return self._arrays.setdefault(array, Baked(len(self._arrays)))

    def bake_dense(self, view: View, name: str, where: Location | None) -> Baked:
        elements = np.ascontiguousarray(host_elements(view, name, where))
        return self.bake(BakedArray(view.dtype, tuple(view.shape), elements.tobytes()))

    def captured(
        self, read: Read, item: Any, variants: Sequence[Variant], words: list[int]
    ) -> Baked | None:
        """Put what the caller does not pass into `words`. Gives its memory, if any is needed."""
        if read.check == Check.NUMBER:
            put_number(words, read.word, item)
            return None
        view = cast(View, view_of(item))
        for written in (each.compiled.survey.written for each in variants):
            if read.word in written:
                raise written_capture(read.name, written[read.word])
        put_form(words, read.word, View.dense(view.shape, view.dtype))
        if not any(read.word in each.used for each in variants):
            return None
        return self.bake_dense(view, read.name, variants[0].compiled.trace.location)

    def limits(self, variant: Variant, exact_axes: int = 0) -> list[int]:
        return variant.limits(self._device, exact_axes)

    def routine(self, variants: Sequence[Variant], exact_axes: int = 0) -> Routine:
        """The `variants` go from the fastest to the most general."""
        variants[0].compiled.warn(self._warned)
        if len(self.alignments) > 1:
            rest = self.routine(variants[1:], exact_axes) if variants[1:] else None
            return self._routine(variants[:1], exact_axes)._replace(otherwise=rest)
        # The geometry is settled before a variant is chosen. The last can do without the others.
        limits = self.limits(variants[-1], exact_axes)
        alike = [each for each in variants if self.limits(each, exact_axes) == limits]
        return self._routine(alike, exact_axes)

    def _routine(self, variants: Sequence[Variant], exact_axes: int) -> Routine:
        last, limits = variants[-1].compiled, self.limits(variants[-1], exact_axes)
        reads = [read for read in last.trace.reads if read.check == Check.ARRAY]
        aligned = [read for read in reads if read.expected.alignment == Alignment.VECTOR]
        arrays = [
            (
                read.word,
                read.expected.ndim,
                read.expected.dtype.itemsize,
                Alignment.VECTOR if read in aligned else Alignment.BYTE,
            )
            for read in reads
        ]
        needs = list(dict.fromkeys(last.facts.needs.values()))
        if names := ", ".join(f"`{read.name}`" for read in aligned if read.from_argument):
            needs.append(f"the rows of {names} to start at multiples of 16 bytes")
        return Routine(
            tuple(self._programs.setdefault(each, len(self._programs)) for each in variants),
            choosing.encode(arrays, limits, [each.facts for each in variants]),
            limits[record.MOST_DYNAMIC_SHARED],
            tuple(needs),
        )

    def package(self, name: str, functions: Sequence[Function]) -> Package:
        compiled = [variant.compiled for variant in self._programs]
        for each in compiled:
            each.code  # noqa: B018 - so that a tool's failure gets the kernel's line
        programs = [each.program for each in compiled]
        return Package(
            name,
            self.target,
            functions,
            programs,
            list(self._arrays),
            {number: sites.KNOWN[number] for each in programs for number in _sites_of(each)},
            choosing.choose,
            cached,
            [
                Footprint(
                    each.shared.static_bytes, bool(each.schedule and each.schedule.persistent)
                )
                for each in compiled
            ],
            choosing.refit,
        )


def _sites_of(program: Program) -> Iterator[int]:
    for op in program.module.walk():
        for value in op.operands:
            if isinstance(value, Constant) and value.number in sites.KNOWN:
                yield int(value.number)
