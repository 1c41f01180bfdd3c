"""Arrays over memory that a kernel has only the address of."""

from __future__ import annotations

from typing import Any

from lanewise.cuda.signatures import at_address
from lanewise.diagnostics import CompileError
from lanewise.frontend import elements
from lanewise.frontend.context import macro
from lanewise.frontend.values import Array, describe
from lanewise.language import arrays, indexing
from lanewise.language.c_types import PointerType


@macro
def carray(ptr: Any, shape: Any, dtype: Any = None) -> Array:
    """The array in C order that starts at `ptr`. A void pointer, or an address, needs a `dtype`."""
    if not isinstance(ptr, Array):
        if dtype is None:
            raise CompileError(f"The pointer is {describe(ptr)}, so it needs a dtype.")
        ptr = at_address(ptr, PointerType(elements.parse(dtype), True))
    element = ptr.dtype if dtype is None else elements.parse(dtype)
    if element is not ptr.dtype:
        raise CompileError(f"This points to {ptr.dtype}, and not to {element}.")
    sizes = tuple(indexing.as_index(size, "A shape") for size in arrays.one_tuple((shape,)))
    strides = indexing.dense_strides(sizes, element.itemsize // ptr.storage.unit)
    return Array(ptr.storage, ptr.pointer, sizes, strides)


@macro
def farray(ptr: Any, shape: Any, dtype: Any = None) -> Array:
    """As `carray`, in Fortran's order."""
    return arrays.transpose(carray(ptr, arrays.one_tuple((shape,))[::-1], dtype))
