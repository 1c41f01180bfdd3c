"""An item of a tuple, chosen at run time: by selections, or from a table in memory."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from lanewise.diagnostics import CompileError, NeedsConstant
from lanewise.dialects import core
from lanewise.frontend import dtypes, shapes
from lanewise.frontend.context import current
from lanewise.frontend.values import MAKE_CONSTANT, Number
from lanewise.ir import Constant, Value, types
from lanewise.ir.types import Scalar
from lanewise.language import indexing

_LONGEST_SELECTION = 4  # More constants than this are looked up in memory.


def pick(items: tuple[Any, ...], position: Any) -> Any:
    """The item at a run-time position that is in range."""
    tracer = current()
    tracer.step(len(items) // 16)
    if not items:
        raise CompileError("An empty tuple cannot be indexed.")
    index = indexing.index_value(position)
    if len(items) > _LONGEST_SELECTION and set(map(type, items)) in ({int}, {float}):
        # A long table is common, and its items need no joining one by one.
        data = np.array(items)
        type_ = dtypes.WEAK[type(items[0])]
        if dtypes.of_numpy(data.dtype) is type_.dtype:
            return Number(type_, _look_up(data, type_.dtype.part, index))
    tracer.step(len(items))
    try:
        shape = reduce(shapes.join, map(shapes.shape_of, items))
    except shapes.Mismatch as mismatch:
        raise NeedsConstant(
            f"An item of this tuple, chosen at run time, is {mismatch}.", MAKE_CONSTANT
        ) from None
    columns = zip(*(shapes.flatten(item, shape) for item in items), strict=True)
    return shapes.rebuild(shape, iter([_pick_value(column, index) for column in columns]))


def _pick_value(column: Sequence[Value], index: Value) -> Value:
    tracer, type_ = current(), column[0].type
    build = tracer.build
    numbers = [value.number for value in column if isinstance(value, Constant)]
    if len(numbers) == len(column) > _LONGEST_SELECTION and isinstance(type_, Scalar):
        stored = types.U8 if type_ is types.BOOL else type_
        data = np.array(numbers, dtypes.OF_PART[stored].name)
        return build(core.CAST, _look_up(data, stored, index), to=type_)
    result = column[0]
    for position, value in enumerate(column[1:], 1):
        result = build(core.SELECT, core.compare(build, index, "==", position), value, result)
    if type_ is types.F64 and len(numbers) == len(column):
        singles = [build(core.CAST, value, to=types.F32) for value in column]
        tracer.recorder.forms[result, types.F32] = _pick_value(singles, index)
    return result


def _look_up(data: Any, type_: Scalar, index: Value) -> Value:
    """An element of the NumPy array `data`, which is compiled in."""
    tracer = current()
    build, one = tracer.build, Constant(types.I64, 1)
    table = build(core.TABLE, to=types.CONSTANT, data=data.tobytes())
    address = build(core.ELEMENT, table, index, one, unit=data.itemsize, roots=frozenset())
    bounds: Any = {"bounds": (int(data.min()), int(data.max()))} if type_.integer else {}
    result = build(core.LOAD, address, to=type_, alignment=data.itemsize, **bounds)
    if type_ is types.F64:
        # A float32 kernel then has no float64 instruction.
        with np.errstate(over="ignore"):
            singles = data.astype(np.float32)
        tracer.recorder.forms[result, types.F32] = _look_up(singles, types.F32, index)
    return result
