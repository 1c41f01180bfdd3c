"""Raw memory and C calls, for the parts of the runtime that are written in the kernel language."""

from __future__ import annotations

from typing import Any

from lanewise.dialects import core
from lanewise.frontend import dtypes
from lanewise.frontend.context import current, macro
from lanewise.frontend.values import Array, Storage, strong, weak_int
from lanewise.ir import types
from lanewise.language.conversions import as_number, convert
from lanewise.language.indexing import index_value

ANYWHERE = frozenset({-1})  # No launch fact is about this root, so offsets stay 64 bits wide.


@macro
def memory(address: Any, dtype: Any = int) -> Any:
    """The elements at `address`, as an array with no end."""
    element = dtypes.parse(dtype)
    pointer = current().build(core.BITCAST, index_value(address), to=types.GLOBAL)
    return Array(Storage(element, element.itemsize, ANYWHERE), pointer, (types.I64.highest,), (1,))


@macro
def address_of(array: Any) -> Any:
    return weak_int(current().build(core.BITCAST, array.pointer, to=types.I64))


@macro
def foreign(function: Any, returns: Any, *arguments: Any) -> Any:
    """Call a C function, given by name or by address. Pointers pass and return as int64."""
    operands = [] if isinstance(function, str) else [index_value(function)]
    for item in arguments:
        item = address_of(item) if isinstance(item, Array) else item
        operands.append(convert(item, as_number(item)[1]).value)
    results = [] if returns is None else [dtypes.parse(returns).part]
    symbol = function if isinstance(function, str) else None
    op = current().build.emit(core.CALL_FOREIGN, operands, results, symbol=symbol)
    return strong(op.result) if results else None
