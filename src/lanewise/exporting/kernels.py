"""Exports a thread kernel or a tile kernel. Its arrays can have any size."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from lanewise.backends.exports import (
    ArrayParameter,
    Baked,
    Case,
    Launch,
    NumberParameter,
    Passed,
    Routine,
    Temporary,
)
from lanewise.compiler.pipeline import Job
from lanewise.diagnostics import CompileError
from lanewise.exporting import collecting
from lanewise.exporting.collecting import Collection
from lanewise.exporting.examples import Example, Literal, as_call, stand_in
from lanewise.frontend.reads import Check, Step
from lanewise.kernels.kernel import Kernel
from lanewise.kernels.variants import Variant
from lanewise.targets import launch_record

_ALL_AXES = 3  # An extent with fewer is padded with ones.
_ROUND = 16  # Rows of a multiple of this many elements are aligned.


def _value(example: Example) -> Any:
    if isinstance(example, Literal):
        return example.value
    if isinstance(example, NumberParameter):
        return stand_in(example)
    shape = [_ROUND + (size or 0) % _ROUND for size in example.shape]
    return np.broadcast_to(np.zeros((), example.dtype.scalar_type), shape)


class _EvenGrids:
    """The facts that tie a tile kernel's grid to a quotient, as doubts."""

    def __init__(self, first_derived: int) -> None:
        self.first_derived = first_derived

    def __contains__(self, fact: Any) -> bool:
        words = {word for terms in fact for factors, _ in terms for word in factors}
        grid = range(launch_record.WORK, launch_record.WORK + _ALL_AXES)
        return not words.isdisjoint(grid) and max(words) >= self.first_derived


def _variants(job: Job) -> tuple[list[Variant], list[Variant]]:
    """Those for a launch by grid, and those for one over an extent if the kernel allows that."""
    options, by_extent = job.options, []
    if options.tiles is None and not options.block and not options.cluster:
        exact = job._replace(exact_axes=_ALL_AXES)
        fast = collecting.variant_of(exact)
        survey, program = fast.compiled.survey, fast.compiled.program
        by_extent = [] if survey.cooperation else collecting.with_fallback(exact, fast)
        # A grid of blocks is just an extent that no thread lies beyond.
        if by_extent and not program.first_axis and not program.folds_rows:
            return by_extent, by_extent
    fast, *general = collecting.with_fallback(job, collecting.variant_of(job))
    schedule = fast.compiled.schedule
    if schedule and schedule.cluster > 1:  # An odd grid should lose the pairs, and no more.
        general.insert(0, collecting.variant_of(job, _EvenGrids(fast.compiled.facts.first_derived)))
    return [fast, *general], by_extent


def case_of(kernel: Kernel, examples: Sequence[Example], collection: Collection) -> Case:
    values = {each.name: _value(each) for each in examples}
    positional, keywords = as_call(kernel.function, values)
    arguments = [*positional, *keywords.values()]
    signature_of, target = collecting.dense_signature, collection.target
    job = Job(kernel.function, arguments, signature_of, target, kernel.options, tuple(keywords))
    by_grid, by_extent = list[Variant](), list[Variant]()
    for alignment in collection.alignments:
        try:
            found = _variants(job._replace(signature_of=partial(signature_of, most=alignment)))
        except CompileError:
            if not by_grid:  # Otherwise it needs aligned arrays, as TMA does.
                raise
        else:
            by_grid += found[0]
            by_extent += found[1]
    first, variants = by_grid[0], [*by_grid, *by_extent]

    parameters = [each for each in examples if not isinstance(each, Literal)]
    positions = {each.name: position for position, each in enumerate(parameters)}
    words = [0] * max(each.size for each in variants)
    words[: launch_record.DYNAMIC_SHARED] = [1] * launch_record.DYNAMIC_SHARED
    addresses: dict[int, tuple[Passed | Baked | Temporary, int]] = {}
    numbers, shapes = dict[int, Any](), dict[int, Passed]()
    for read, item in collecting.record_reads(first, job):
        name = examples[read.key].name if read.step == Step.ARGUMENT else None
        if name not in positions:
            if (baked := collection.captured(read, item, variants, words)) is not None:
                addresses[read.word] = baked, 0
            continue
        passed = Passed(positions[name])
        if read.check == Check.NUMBER:
            numbers[read.word] = passed, read.expected
            continue
        addresses[read.word], shapes[read.word] = (passed, 0), passed
        parameter = parameters[passed.position]
        assert isinstance(parameter, ArrayParameter)
        written = any(read.word in each.compiled.survey.written for each in variants)
        parameters[passed.position] = parameter._replace(written=written)

    over: Routine | None = collection.routine(by_extent, _ALL_AXES) if by_extent else None
    launch = Launch(tuple(words), addresses, numbers, shapes, collection.routine(by_grid), over)
    return Case(parameters, [launch])
