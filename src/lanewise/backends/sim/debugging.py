"""breakpoint(): each thread in turn calls Python's hook, from a frame that has its variables."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from lanewise.backends.sim import memory
from lanewise.backends.sim.batch import Here
from lanewise.backends.sim.instructions import runs
from lanewise.backends.sim.lanes import Data, Lanes
from lanewise.diagnostics import KernelError
from lanewise.diagnostics.sites import ArrayField, Field
from lanewise.dialects import core
from lanewise.ir import Value

_Operands = Iterator[tuple[Value, Data]]


def _array(here: Here, field: ArrayField, operands: _Operands) -> Any:
    (pointer, address), dtype = next(operands), np.dtype(field.scalar_type)
    numbers = [int(number) for _, number in itertools.islice(operands, 2 * field.ndim)]
    shape, strides = numbers[: field.ndim], [field.unit * step for step in numbers[field.ndim :]]
    try:
        (span,) = memory.locate(here, pointer, address, dtype.itemsize, 1)
        return np.ndarray(shape, dtype, span.area.bytes, int(span.offsets[0]), strides)
    except (KernelError, ValueError):
        return np.empty(shape, dtype) if 0 in shape else "<out of bounds>"


def _rebuild(here: Here, item: Any, operands: _Operands) -> Any:
    if isinstance(item, Field):
        words = (int.from_bytes(data.tobytes(), "little", signed=True) for _, data in operands)
        return item.read(words)
    if isinstance(item, ArrayField):
        return _array(here, item, operands)
    if isinstance(item, tuple):
        return tuple.__new__(type(item), [_rebuild(here, each, operands) for each in item])
    return item


@runs(core.BREAKPOINT)
def _stop(here: Here, *values: Data) -> None:
    batch, op, launch = here.batch, here.op, here.batch.launch
    assert op.location is not None
    # A debugger stops at the next line that runs, so that is the one that gets the user's number.
    tree, source = ast.parse("breakpoint()\npass"), op.location.source
    ast.increment_lineno(tree.body[1], op.location.line - 2)
    code = compile(tree, source.file, "exec").replace(co_name=source.function)
    columns = list(map(here.lanes.spread, values))
    for position, lane in enumerate(here.lanes.index.tolist()):
        alone, thread = Here(batch, op, Lanes(np.array([lane]))), batch.first + lane
        operands = zip(op.operands, (column[position] for column in columns), strict=True)
        variables = {
            name: _rebuild(alone, item, operands)
            for name, item in op.attributes["variables"].items()
        }
        ids = {
            "thread_id": tuple(launch.thread_id(thread, axis) for axis in range(3)),
            "block_id": tuple(launch.block_id(thread // batch.width, axis) for axis in range(3)),
        }
        exec(code, {"np": np, **ids}, variables)
