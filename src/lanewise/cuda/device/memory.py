"""Arrays in shared, local and constant memory, and accesses with a hint for the caches."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any

from lanewise.cuda.device.operands import cast, named
from lanewise.diagnostics import CompileError
from lanewise.diagnostics.errors import BadValue
from lanewise.frontend.context import current, macro
from lanewise.frontend.values import Array, Tracked, constant_int, describe, number_type
from lanewise.language import atomics, indexing, threads
from lanewise.language.arrays import require_array


def _sizes(shape: Any) -> tuple[int, ...]:
    sizes = shape if isinstance(shape, tuple) else (shape,)
    return tuple(constant_int(size, "The shape of a shared or local array") for size in sizes)


def _positive(sizes: tuple[int, ...]) -> tuple[int, ...]:
    if min(sizes, default=1) < 1:
        raise BadValue(f"Each size of this array must be positive, and its shape is {sizes}.")
    return sizes


def _call_site() -> Iterator[Hashable]:
    """numba compiles a function once for each signature, and its shared arrays along with it.

    An inner function, or one with inline="always", is part of each of its callers instead.
    """
    tracer = current()
    place: Any = tracer.build.location
    yield place.span
    for call in reversed(tracer.activations):
        outer = call.body.outer
        if isinstance(outer, Tracked) and not getattr(outer.object, "lanewise_inlined", False):
            yield call.body.identity
            for item in call.arguments.values():
                yield type_.dtype if (type_ := number_type(item)) else describe(item)
            return
        place = place.caller
        yield place and place.span


class shared:
    """Memory that the threads of a block share."""

    @staticmethod
    @macro
    def array(shape: Any, dtype: Any, alignment: int | None = None) -> Any:
        """An array of constant shape. With shape 0, it is the bytes that the launch asks for.

        One place in the source gives the same array each time that it is reached.
        """
        if (sizes := _sizes(shape)) == (0,):
            return threads.dynamic_shared(dtype, alignment)
        return threads.shared_array(_positive(sizes), dtype, False, alignment, *_call_site())


class local:
    """Memory that only one thread sees."""

    @staticmethod
    @macro
    def array(shape: Any, dtype: Any, alignment: int | None = None) -> Any:
        """An array of constant shape, which starts with arbitrary contents."""
        return threads.local(_positive(_sizes(shape)), dtype, alignment)


class const:
    """Memory that no thread writes."""

    @staticmethod
    @macro
    def array_like(ndarray: Any) -> Any:
        """A read-only array with what the host array held when the kernel was compiled."""
        require_array(ndarray)
        storage = ndarray.storage._replace(readonly=True)
        return Array(storage, ndarray.pointer, ndarray.shape, ndarray.strides)


def _element(name: str, array: Any, index: Any) -> Array:
    require_array(array)
    cell = indexing.subscript(array, index)
    if cell.shape:
        raise CompileError(f"{name}() needs an index for each axis of {describe(array)}.")
    if cell.dtype.kind not in "iuf" or cell.storage.unit < cell.dtype.itemsize:
        raise CompileError(f"{name}() takes aligned integers or floats, not {describe(array)}.")
    return cell


def _hinted_load(operator: str) -> Any:
    def load(array: Any, i: Any) -> Any:
        cell = _element(f"ld{operator}", array, i)
        # Elsewhere a hint means nothing, but this one promises to read memory afresh.
        if operator == "cv" and not threads.has("baseline"):
            return atomics.atomic_load(cell, ())
        return indexing.load(cell, cache=operator)

    return named(f"ld{operator}", f"array[i], read with the cache operator .{operator}.", load)


def _hinted_store(operator: str) -> Any:
    def store(array: Any, i: Any, value: Any) -> None:
        cell = _element(f"st{operator}", array, i)
        indexing.store(cell, cast(value, cell.dtype), cache=operator)

    return named(f"st{operator}", f"array[i] = value, with the cache operator .{operator}.", store)


ldca, ldcg, ldcs, ldlu, ldcv = map(_hinted_load, ("ca", "cg", "cs", "lu", "cv"))
stcg, stcs, stwb, stwt = map(_hinted_store, ("cg", "cs", "wb", "wt"))
