"""Exports a fused function: its plan for arguments of given shapes, as a list of launches."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from lanewise.backends.exports import (
    ArrayParameter,
    Baked,
    BakedArray,
    Case,
    Derived,
    Fixed,
    Launch,
    Overlap,
    Passed,
    Temporary,
)
from lanewise.compiler.pipeline import Job
from lanewise.diagnostics import CompileError, Location
from lanewise.exporting import collecting
from lanewise.exporting.collecting import Collection
from lanewise.exporting.examples import Example, Literal, as_call, stand_in
from lanewise.frontend.dtypes import DType
from lanewise.frontend.reads import Check
from lanewise.fusion import overlaps
from lanewise.fusion.decorator import Fused
from lanewise.fusion.graph import Kind, Number, Shape
from lanewise.fusion.kernels import kernel_for
from lanewise.fusion.plans import Plan, Step, form_of, traced_call
from lanewise.fusion.tracing.scalars import Scalar
from lanewise.fusion.writing.source import Region, Workspace
from lanewise.kernels.variants import Variant
from lanewise.passes.facts import Clause
from lanewise.runtime import configuration, record
from lanewise.runtime.arrays import Memory, signature_of
from lanewise.targets import launch_record

Storage = Passed | Baked | Temporary
_APART = 1 << 50  # Between the made-up addresses at which facts are tried.
# Every language gives the same float64 for these.
_ARITHMETIC = {
    getattr(operator, name): name for name in ("add", "sub", "mul", "truediv", "neg", "pos", "abs")
}


def _value(example: Example, where: Location | None) -> Any:
    if not isinstance(example, ArrayParameter):
        return example.value if isinstance(example, Literal) else stand_in(example)
    if None in example.shape:
        sizes = ", ".join(str(size or 64) for size in example.shape)
        raise CompileError(
            f"A fused function is planned for exact shapes, and that of `{example.name}` is open.",
            f'Export with --like "{example.name}={example.dtype}[{sizes}]", once for each shape.',
            where,
        )
    shape: Any = example.shape
    try:
        return np.zeros(shape, example.dtype.scalar_type)
    except (MemoryError, ValueError):
        raise CompileError(f"`{example.name}` cannot be as large as {shape}.", "", where) from None


def _signature(item: Any, most: int) -> Any:
    """No alignment above `most` is promised, since the caller's arrays can lie anywhere."""
    if type(item) is not Memory:
        return collecting.dense_signature(item, most)
    own: Any = signature_of(item)
    return own._replace(alignment=min(own.alignment, most))


class Exporter:
    """The cases of one fused function. They share the kernels whose facts hold for them."""

    def __init__(self, fused: Fused, collection: Collection, where: Location | None) -> None:
        self.fused, self.collection, self.where = fused, collection, where
        self._known: dict[Any, list[Variant]] = {}
        self._fallbacks: dict[Variant, list[Variant]] = {}

    def case_of(self, examples: Sequence[Example]) -> Case:
        return _Call(self, examples).case()

    def variants(self, job: Job, grid: Shape, is_open: bool) -> list[Variant]:
        """One that fits `job`, and a fallback if the caller `is_open` to breaking its facts."""
        kinds = (job.signature_of(each) or type(each) for each in job.arguments)
        known = self._known.setdefault((job.function, *kinds), [])
        variant = next((each for each in known if not self._failing(each, job, grid)), None)
        doubts = frozenset[Clause]()
        while variant is None:
            made = collecting.variant_of(job, doubts)
            if failing := self._failing(made, job, grid):
                doubts = doubts.union(failing)
            else:
                known.append(variant := made)
        if is_open and variant not in self._fallbacks:
            self._fallbacks[variant] = collecting.with_fallback(job, variant)
        return self._fallbacks[variant] if is_open else [variant]

    def _failing(self, variant: Variant, job: Job, grid: Shape) -> list[Clause]:
        words = _new_record(variant.size, grid)
        for read, item in collecting.record_reads(variant, job):
            if type(item) is Memory:
                item[2].view._replace(pointer=item[0]).fill(words, read.word)
            elif (baked := self.collection.captured(read, item, [variant], words)) is not None:
                words[read.word] = -_APART * (1 + baked.number)
                record.complete_array(
                    words, read.word, read.expected.ndim, read.expected.dtype.itemsize
                )
        record.complete_geometry(words, self.collection.limits(variant))
        return variant.failing_facts(words)


def _new_record(size: int, grid: Shape) -> list[int]:
    start = configuration.of_grid(grid).words
    return [*start, *[0] * (max(size, launch_record.FIRST_ARGUMENT) - len(start))]


class _Call:
    def __init__(self, exporter: Exporter, examples: Sequence[Example]) -> None:
        self.exporter, self.collection, fused = exporter, exporter.collection, exporter.fused
        self.parameters = [each for each in examples if not isinstance(each, Literal)]
        self.positions = {each.name: at for at, each in enumerate(self.parameters)}
        self.values = {each.name: _value(each, exporter.where) for each in examples}
        arguments, keywords = as_call(fused.function, self.values)
        self.names = dict[object, str](enumerate(self.values)) | {key: key for key in keywords}
        self.traced = traced_call(fused.function, arguments, keywords, fused.strategy)
        self.recording = self.traced.recording
        self.plan = Plan(self.traced, self.collection.target, fused.strategy, fused.options)
        self.temporaries: dict[object, Temporary] = {}
        self.regions: dict[object, int] = {}

    def case(self) -> Case:
        recording = self.recording
        for variable, location in recording.decisive.items():
            if names := self.names_behind(variable):
                raise _not_at_run_time(names, "The plan depends on the value of", location)
        for position, storage in enumerate(recording.storages):
            if storage.writes and (passed := self.passed(position)):
                parameter: Any = self.parameters[passed.position]
                self.parameters[passed.position] = parameter._replace(written=True)
            elif storage.writes:
                raise collecting.written_capture(storage.name, storage.used_at)
        launches = [
            self.launch(step) for step in self.plan.dispatches if 0 not in step.written.grid
        ]
        overlapping = [
            Overlap(
                written.position,
                other.position,
                overlaps.is_done_with(recording.storages[second], recording.storages[first]),
            )
            for first, second in overlaps.pairs(recording)
            if (written := self.passed(first)) and (other := self.passed(second))
        ]
        return Case(self.parameters, launches, self.result(), overlapping)

    def passed(self, position: int) -> Passed | None:
        """The argument that this input of the trace is."""
        item = self.recording.inputs[position].item
        return next(
            (Passed(at) for n, at in self.positions.items() if self.values[n] is item), None
        )

    def names_behind(self, variable: str) -> list[str]:
        """The caller's arguments that a number of the trace comes from."""
        origin = self.recording.numbers[variable]
        name = self.names.get(origin.argument, "")
        names = [name] * (name in self.positions)
        for each in origin.operands:
            names += self.names_behind(each.variable) if type(each) is Scalar else []
        return list(dict.fromkeys(names))

    def number(self, variable: str) -> Passed | Fixed | Derived:
        origin, names = self.recording.numbers[variable], self.names_behind(variable)
        if not names:
            return Fixed(origin.value)
        if origin.function is None:
            return Passed(self.positions[names[0]])
        values = [each.value if type(each) is Scalar else each for each in origin.operands]
        in_floats = type(origin.value) is float and {*map(type, values)} <= {float, int}
        if origin.function not in _ARITHMETIC or not in_floats:
            problem = "An export can only add, subtract, multiply and divide Python floats on"
            raise _not_at_run_time(names, f"{problem} their own, and this uses", origin.location)
        operands = (
            self.number(each.variable) if type(each) is Scalar else Fixed(each)
            for each in origin.operands
        )
        return Derived(_ARITHMETIC[origin.function], tuple(operands))

    def temporary(self, key: object, shape: Shape, dtype: DType, zeroed: bool = False) -> Temporary:
        made = Temporary(len(self.temporaries), dtype, shape, zeroed)
        return self.temporaries.setdefault(key, made)

    def memory(self, item: Region | Workspace) -> tuple[Storage, int]:
        if isinstance(item, Workspace):
            return self.temporary(object(), *item), 0
        node = item.buffer.node
        if node.kind is not Kind.INPUT:
            return self.temporary(item.buffer, node.shape, node.dtype), item.offset
        if passed := self.passed(node.detail):
            return passed, item.offset
        # The plan counts on its strides. What lies between its elements is none of the export's.
        given = self.recording.inputs[node.detail]
        elements = collecting.host_elements(given.view, given.name, self.exporter.where)
        lowest, beyond = given.view._replace(pointer=0).span()
        content = bytearray(beyond - lowest)
        np.ndarray(elements.shape, elements.dtype, content, -lowest, elements.strides)[...] = (
            elements
        )
        flat = BakedArray(node.dtype, (len(content) // node.dtype.itemsize,), bytes(content))
        return self.collection.bake(flat), item.offset - lowest

    def launch(self, step: Step) -> Launch:
        kernel, grid = kernel_for(step.written), step.written.grid
        sources: list[Any] = []
        arguments: list[Any] = []
        for item in step.written.arguments:
            if isinstance(item, Number):
                variable = item.variable
                sources.append(self.number(variable) if variable else Fixed(item.value))
                arguments.append(self.recording.numbers[variable].value if variable else item.value)
            else:
                storage, offset = self.memory(item)
                sources.append((storage, offset))
                start = _APART * self.regions.setdefault(
                    (type(storage), storage), len(self.regions) + 1
                )
                arguments.append(Memory((start + offset, None, form_of(item, None))))
        target, alignments = self.collection.target, self.collection.alignments
        if not any(map(self._is_the_callers, step.written.arguments)):
            alignments = alignments[:1]
        jobs = [
            Job(kernel.function, arguments, partial(_signature, most=each), target, kernel.options)
            for each in alignments
        ]
        is_open = any(
            isinstance(source, Passed) and np.asarray(value).dtype.kind in "biu"
            for source, value in zip(sources, arguments, strict=True)
        )
        found = (each for job in jobs for each in self.exporter.variants(job, grid, is_open))
        variants = list(dict.fromkeys(found))

        words = _new_record(max(each.size for each in variants), grid)
        addresses, numbers = dict[int, tuple[Storage, int]](), dict[int, Any]()
        for read, item in collecting.record_reads(variants[0], jobs[0]):
            source = sources[read.key] if read.from_argument else Fixed(item)
            if isinstance(source, Fixed):
                if (baked := self.collection.captured(read, item, variants, words)) is not None:
                    addresses[read.word] = baked, 0
            elif read.check == Check.NUMBER:
                numbers[read.word] = source, read.expected
            else:
                addresses[read.word] = source
                collecting.put_form(words, read.word, item[2].view)
        return Launch(tuple(words), addresses, numbers, {}, self.collection.routine(variants))

    def _is_the_callers(self, item: object) -> bool:
        """Whether it is in an argument or a result."""
        if not isinstance(item, Region):
            return False
        if item.buffer.node.kind is Kind.INPUT:
            return self.passed(item.buffer.node.detail) is not None
        return item.buffer in map(self.plan.structure.buffer, self.traced.results)

    def result(self) -> Any:
        variables: dict[str, Any] = {name: _Number(name) for name in self.recording.numbers}
        variables |= {each.variable: _Input(at) for at, each in enumerate(self.recording.inputs)}
        names = [f"result{position}" for position in range(len(self.traced.results))]
        for name, node in zip(names, self.traced.results, strict=True):
            variables[name] = self.temporary(
                self.plan.structure.buffer(node), node.shape, node.dtype
            )
        expression = self.traced.returned.format(*names)
        return self._plain(self.recording.script.evaluate(expression, variables))

    def _plain(self, item: Any) -> Any:
        if isinstance(item, Temporary):
            return item
        if isinstance(item, _Number):
            return self.number(item)
        if isinstance(item, _Input):
            given = self.recording.inputs[item]
            return self.passed(item) or self.collection.bake_dense(
                given.view, given.name, self.exporter.where
            )
        if dataclasses.is_dataclass(item):
            item = {each.name: getattr(item, each.name) for each in dataclasses.fields(item)}
        if hasattr(item, "_asdict"):
            item = item._asdict()
        if isinstance(item, dict) and len({*map(str, item)}) == len(item):
            return {str(key): self._plain(each) for key, each in item.items()}
        if isinstance(item, tuple | list):
            return [self._plain(each) for each in item]
        if item is None or isinstance(
            item, str | int | float | np.integer | np.floating | np.bool_
        ):
            return Fixed(item.item() if isinstance(item, np.generic) else item)
        shown = f"a dict with the keys {list(item)}" if isinstance(item, dict) else repr(item)
        raise CompileError(
            f"An exported function cannot return {shown}.",
            "Return arrays, real numbers and strings, alone or in tuples, lists, dataclasses and "
            "dicts whose keys differ as text.",
            self.exporter.where,
        )


class _Number(str):
    """Stands for the number in this variable of the trace."""


class _Input(int):
    """Stands for the input of the trace at this position."""


def _not_at_run_time(names: Sequence[str], problem: str, where: Location | None) -> CompileError:
    return CompileError(
        f"{problem} {' and '.join(f'`{name}`' for name in names)} here.",
        f'Compile it in with --like "{names[0]}=VALUE", or use it only together with an array.',
        where,
    )
