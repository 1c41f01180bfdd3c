"""breakpoint(), which hands the simulator the variables of the function that calls it."""

from __future__ import annotations

from typing import Any

from lanewise.diagnostics.sites import ArrayField, Field
from lanewise.dialects import core
from lanewise.frontend.context import current
from lanewise.frontend.shapes import Maybe, Unbound
from lanewise.frontend.values import Array, Number, describe, is_constant
from lanewise.ir import Value
from lanewise.language.indexing import index_value
from lanewise.language.registry import macro_for


def _split(item: Any, values: list[Value]) -> Any:
    """What stands for `item` once its run-time parts have been added to `values`."""
    if isinstance(item, Number):
        values += item.parts
        return Field(item.dtype.scalar_type, item.type.weak)
    if isinstance(item, Array):
        values += [item.pointer, *map(index_value, (*item.shape, *item.strides))]
        return ArrayField(item.storage.dtype.scalar_type, len(item.shape), item.storage.unit)
    if isinstance(item, Maybe):
        return _split(item.item, values)
    if isinstance(item, tuple):
        return tuple.__new__(type(item), [_split(each, values) for each in item])
    return item if is_constant(item) else f"<{describe(item)}>"


@macro_for(breakpoint)
def stop() -> None:
    tracer, values = current(), list[Value]()
    if tracer.frame is not None and tracer.target.simulated:
        bound = tracer.frame.variables.items()
        variables = {k: _split(item, values) for k, item in bound if not isinstance(item, Unbound)}
        tracer.build.emit(core.BREAKPOINT, values, variables=variables)
