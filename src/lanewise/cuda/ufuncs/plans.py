"""All that a call works out from the types, shapes and strides of its operands, kept for the next.

Nothing is copied in order to broadcast. The loop's axes are put in the order of the output's
memory, and those that all operands step through evenly become one.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from lanewise.cuda import config
from lanewise.cuda.errors import NumbaPerformanceWarning
from lanewise.cuda.host import regions
from lanewise.cuda.host.arrays import DeviceNDArray
from lanewise.cuda.host.contexts import Context
from lanewise.cuda.host.regions import Region, Sizes
from lanewise.cuda.host.streams import handle_of
from lanewise.cuda.ufuncs.kernels import Access
from lanewise.cuda.ufuncs.loops import Layout, Loop, is_number
from lanewise.frontend import elements
from lanewise.runtime.arrays import Form, Memory, View

# A GPU reaches its bandwidth only with more bytes in flight than a small element for each thread.
# That form of the kernel takes longer to compile, so it is kept for large arrays.
_WIDTH, _SMALL_ELEMENT, _LARGE_LOOP = 4, 4, 1 << 22
_LONG_ROW = 8
_FEW_THREADS, _MUCH_FOR_A_THREAD = 32, 1 << 14


def _split(shape: Sizes, core: Sequence[str], number: int) -> tuple[Sizes, Sizes]:
    if (cut := len(shape) - len(core)) < 0:
        raise ValueError(
            f"arg #{number}: insufficient inner dimension: the shape {shape} lacks some of "
            f"({','.join(core)})."
        )
    return shape[:cut], shape[cut:]


def shapes_of(
    layout: Layout, inputs: Sequence[Sizes], outputs: Sequence[Sizes | None], as_numba: bool
) -> tuple[Sizes, list[Sizes]]:
    """That of the loop, and that of each output."""
    sizes, outers = dict[str, int](), []
    for number, (shape, core) in enumerate(zip(inputs, layout.inputs, strict=True), 1):
        outer, inner = _split(shape, core, number)
        outers.append(outer)
        for axis, (name, size) in enumerate(zip(core, inner, strict=True), len(outer)):
            if sizes.setdefault(name, size) != size:
                raise ValueError(
                    f"arg #{number}: shape[{axis}] mismatch argument: {name} is {size} here, and "
                    f"{sizes[name]} before."
                )
    try:
        loop = np.broadcast_shapes(*outers)
    except ValueError:
        raise ValueError(f"failed to broadcast the shapes {', '.join(map(str, outers))}.") from None
    if as_numba and math.prod(loop) == 1:
        loop = outers[0]
    for given, core in zip(outputs, layout.outputs, strict=True):
        outer = loop if given is None else given[: len(given) - len(core)]
        ends = zip(loop[::-1], outer[::-1] + (1,) * len(loop), strict=False)
        if all(own in (1, other) for own, other in ends):
            loop = outer
    wanted = [loop + tuple(map(sizes.__getitem__, core)) for core in layout.outputs]
    for given, expected in zip(outputs, wanted, strict=True):
        if given not in (None, expected):
            raise ValueError(f"output shape mismatch: it is {given}, and must be {expected}.")
    return loop, wanted


def _along(loop: Sizes, region: Region, core: int) -> Region:
    """The loop's part of `region`, broadcast."""
    cut = len(region.shape) - core
    own = [stride * (size > 1) for size, stride in zip(region.shape, region.strides, strict=True)]
    return region._replace(shape=loop, strides=(*[0] * len(loop), *own[:cut])[cut:])


class Plan:
    """Its operands are device arrays, numbers, and None for each output that is to be made."""

    def __init__(
        self,
        context: Context,
        loop: Loop,
        layout: Layout,
        operands: Sequence[Any],
        shapes: tuple[Sizes, Sequence[Sizes]],
    ) -> None:
        self._context, self._inputs = context, len(layout.inputs)
        self._new = [
            (position, regions.dense(shapes[1][position - self._inputs], dtype))
            for position, dtype in enumerate(loop.outputs, self._inputs)
            if operands[position] is None
        ]
        given = [(k, each) for k, each in enumerate(operands) if isinstance(each, DeviceNDArray)]
        arrays = {k: each._region._replace(address=0) for k, each in given} | dict(self._new)
        self._numbers = [(k, loop.inputs[k].type) for k, e in enumerate(operands) if is_number(e)]
        self._clashes = list(self._pairs_that_may_clash({k: arrays[k] for k, _ in given}))
        cores = [len(each) for each in layout.inputs + layout.outputs]
        order = sorted(arrays, reverse=True)
        axes = regions.shared_axes([_along(shapes[0], arrays[k], cores[k]) for k in order])
        sizes, *strides = zip(*axes or [(1,) + (0,) * len(order)], strict=True)
        accesses: list[Access] = [None] * len(operands)
        self._forms = []
        for position, steps in zip(order, strides, strict=True):
            region, cut = arrays[position], len(arrays[position].shape) - cores[position]
            array = operands[position]
            moving = [k for k, step in enumerate(steps) if step or position >= self._inputs]
            as_array = loop.takes_array(position) and not cores[position]
            accesses[position] = (*moving, *[None] * as_array)
            view = View(
                0,
                (*(sizes[k] for k in moving), *region.shape[cut:]),
                (*(steps[k] for k in moving), *region.strides[cut:]),
                elements.of_numpy(region.dtype),  # type: ignore[arg-type]
                context.place if array is None else array._owner.context.place,
                array is not None and array._readonly,
            )
            self._forms.append((position, Form(view)))
        if context.is_gpu and config.CUDA_LOW_OCCUPANCY_WARNINGS:
            _warn_if_serial(math.prod(sizes), max(each.size for each in arrays.values()))
        is_wide = context.is_gpu and loop.signature.args[self._inputs :] == () and len(sizes) == 1
        width = _width([form.view for _, form in self._forms]) if is_wide else 1
        rows = (_has_long_rows(arrays[k], cores[k]) for k in arrays if context.place is None)
        simd = "loops" if any(rows) else "threads"
        extent = (sizes[-1], math.prod(sizes[:-1])) if sizes[1:] else sizes[0] // width
        kernel = loop.kernel(len(sizes), tuple(accesses), width, simd)
        self._launch = kernel.on(context.runtime.name).over(extent)

    def _pairs_that_may_clash(self, given: dict[int, Region]) -> Iterator[tuple[Any, ...]]:
        """An input, an output, the gaps at which they overlap, and whether they lie alike."""
        for output in (each for each in given if each >= self._inputs):
            for source in (each for each in given if each < self._inputs):
                (first, size), (second, other) = given[source].span(), given[output].span()
                gaps = range(first - second - other + 1, first - second + size)
                yield source, output, gaps, given[source] == given[output]

    def run(self, operands: list[Any], stream: Any) -> Any:
        """Gives the output, or a tuple of several."""
        handle, context = handle_of(stream) if stream else 0, self._context
        for source, output, gaps, alike in self._clashes:
            gap = operands[output]._memory[0] - operands[source]._memory[0]
            if gap in gaps and (gap or not alike):  # Threads would read what others have written.
                region = operands[source]._region  # The copy keeps the strides of the plan.
                copy = operands[source]._copied(region, region._replace(address=0), stream)
                operands[source] = copy
        for position, layout in self._new:
            operands[position] = DeviceNDArray._new(context, layout, stream)
        passed = operands.copy()
        for position, convert in self._numbers:
            passed[position] = convert(operands[position])
        for position, form in self._forms:
            address, own, _ = operands[position]._memory
            passed[position] = Memory((address, own if own is None else handle or own, form))
        self._launch(*passed)
        outputs = operands[self._inputs :]
        return tuple(outputs) if outputs[1:] else outputs[0]


def _warn_if_serial(threads: int, elements: int) -> None:
    if 0 < threads <= _FEW_THREADS and elements >= threads * _MUCH_FOR_A_THREAD:
        message = (
            f"Grid size 1 leaves the GPU at low occupancy: {elements:,} elements fall to {threads} "
            "of its threads. A gufunc runs in parallel only over the axes that its layout lacks."
        )
        warnings.warn(message, NumbaPerformanceWarning, stacklevel=6)


def _has_long_rows(region: Region, core: int) -> bool:
    """Then a processor does better to run along a row than to gather from several."""
    axes = [*zip(region.shape, region.strides, strict=True)][len(region.shape) - core :]
    return any(size >= _LONG_ROW and step == region.dtype.itemsize for size, step in axes)


def _width(views: Sequence[View]) -> int:
    is_small = all(each.dtype.itemsize <= _SMALL_ELEMENT for each in views)
    is_dense = all(step == each.dtype.itemsize for each in views for step in each.strides)
    return _WIDTH if is_small and is_dense and views[0].shape[0] >= _LARGE_LOOP else 1
