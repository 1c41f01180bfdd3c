"""What one thread does to each element of an array: ufuncs with outputs, and flat iteration."""

from __future__ import annotations

import dataclasses
import math
import operator
from typing import Any

import numpy as np

from lanewise.diagnostics import CompileError
from lanewise.frontend.calls import call_checked
from lanewise.frontend.context import Macro, current, macro
from lanewise.frontend.values import Array, Iteration, Number, describe, is_time
from lanewise.language import assignment, codes, functions, indexing, records
from lanewise.language.arrays import add_methods, one_tuple, require_array
from lanewise.language.registry import (
    ARRAY_ATTRIBUTES,
    IMPLEMENTATIONS,
    code_for,
    macro_for,
    register,
)


def _check_broadcast(own: Any, shape: Any) -> None:
    for size, wanted in zip(reversed(own), reversed(shape)):  # noqa: B905
        if size != wanted and size != 1:
            raise ValueError(f"an array of shape {own} cannot be broadcast to {shape}")


def _step(size: Any, stride: Any) -> Any:
    return 0 if size == 1 else stride


@macro_for(np.broadcast_to)
def broadcast_to(array: Array, shape: Any) -> Array:
    require_array(array)
    sizes = tuple(indexing.as_index(size, "broadcast_to()") for size in one_tuple((shape,)))
    if (added := len(sizes) - len(array.shape)) < 0:
        raise CompileError(f"{describe(array)} cannot be broadcast to {len(sizes)} axes.")
    call = current().call
    call(_check_broadcast, array.shape, sizes)
    strides = [call(_step, *pair) for pair in zip(array.shape, array.strides, strict=True)]
    storage = array.storage._replace(readonly=True)
    return Array(storage, array.pointer, sizes, (*[0] * added, *strides))


def _apply(function: Any, items: Any, outputs: Any) -> None:
    if outputs[0].ndim:
        for k in range(len(outputs[0])):
            rows = [each[k, ...] if isinstance(each, np.ndarray) else each for each in items]
            _apply(function, rows, [each[k, ...] for each in outputs])
        return
    result = function(*[each[()] if isinstance(each, np.ndarray) else each for each in items])
    for output, each in zip(outputs, result if len(outputs) > 1 else (result,)):  # noqa: B905
        output[()] = each


_is_small = macro(records.is_small)


def _operand(item: Any, outputs: Any) -> Any:
    if not isinstance(item, np.ndarray):
        return item
    if item.ndim == 0:
        return item[()]
    if _is_small(item):
        return np.broadcast_to(item.copy(), outputs[0].shape)
    item = np.broadcast_to(item, outputs[0].shape)
    for output in outputs:
        if assignment.overlaps(output, item) & (not assignment.is_apart_or_same(output, item)):
            raise ValueError("an output overlaps an input in another layout: use a loop")
    return item


def _into(function: Any, items: Any, outputs: Any) -> Any:
    for output in outputs[1:]:
        if output.shape != outputs[0].shape:
            raise ValueError(f"the outputs have the shapes {outputs[0].shape} and {output.shape}")
    _apply(function, [_operand(each, outputs) for each in items], outputs)
    return outputs if len(outputs) > 1 else outputs[0]


def in_place(function: Any, view: Array, item: Any) -> Any:
    """`view += item`, or the same for another operator."""
    return current().call(_into, function, (view, item), (view,))


def _extend(ufunc: np.ufunc, plain: Any) -> None:
    """Let `plain`, which takes numbers, take output arrays and times as well."""

    def body(*items: Any, out: Any = ()) -> Any:
        outputs = () if out is None else (*items[ufunc.nin :], *one_tuple((out,)))
        if len(outputs) == ufunc.nout and all(isinstance(each, Array) for each in outputs):
            return current().call(_into, ufunc, items[: ufunc.nin], outputs)
        if outputs and len(items) <= ufunc.nin:
            raise CompileError(f"out= takes an array for each result of {ufunc.__name__}().")
        if any(type(item) is not Number and is_time(item) for item in items):
            return codes.operate(ufunc, *items)
        if isinstance(plain, Macro):
            return call_checked(plain.name, plain.body, items, {}, "a kernel")
        return current().call(plain, *items)

    register(Macro(body, ufunc.__name__), ufunc)


_AFTER = functions  # It must have registered its ufuncs.
for _ufunc in {each for each in vars(np).values() if isinstance(each, np.ufunc)}:
    if id(_ufunc) in IMPLEMENTATIONS:
        _extend(_ufunc, IMPLEMENTATIONS[id(_ufunc)])


def _unravelled(position: Any, shape: Any) -> Any:
    if len(shape) < 2:
        return (position,) * len(shape)
    return (*_unravelled(position // shape[-1], shape[:-1]), position % shape[-1])


@macro_for(np.ndindex)
def all_indices(*shape: Any) -> Iteration:
    call = current().call
    sizes = tuple(call(max, indexing.as_index(size, "ndindex()"), 0) for size in one_tuple(shape))
    return Iteration(0, math.prod(sizes), 1, lambda k: call(_unravelled, k, sizes))


@code_for(np.ndenumerate)
def _numbered(array: Any) -> Any:
    return ((index, array[index]) for index in np.ndindex(array.shape))


@macro
def _flat_index(array: Array, position: Any) -> Any:
    """The caller's line is the one that a bad position is checked for, and reported at."""
    build = current().build
    inside = build.location
    build.location = inside and inside.caller
    position = indexing.checked(position, (math.prod(array.shape),), 0)
    build.location = inside
    return current().call(_unravelled, position, array.shape)


@dataclasses.dataclass(frozen=True)
class Flat:
    """`array.flat`. Its methods are in the kernel language."""

    base: Any

    def __len__(self) -> Any:
        return self.base.size

    def __getitem__(self, position: Any) -> Any:
        return self.base[_flat_index(self.base, position)]

    def __setitem__(self, position: Any, item: Any) -> None:
        self.base[_flat_index(self.base, position)] = item

    def __iter__(self) -> Any:
        return (self.base[index] for index in np.ndindex(self.base.shape))


def _is_dense(array: Any) -> Any:
    dense, step = True, array.itemsize
    for size, stride in reversed(tuple(zip(array.shape, array.strides))):  # noqa: B905
        dense &= (size == 1) | (stride == step)
        step *= size
    return dense | (array.size == 0)


@dataclasses.dataclass(frozen=True)
class Flags:
    """`array.flags`."""

    base: Any

    @property
    def c_contiguous(self) -> Any:
        return _is_dense(self.base)

    @property
    def f_contiguous(self) -> Any:
        return _is_dense(self.base.T)

    contiguous = c_contiguous

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name.lower())


@macro_for(np.copy)
def copy(array: Array) -> Any:
    """A local array, for which the shape must be known at compile time."""
    from lanewise.language.threads import local

    require_array(array)
    result = local(array.shape, array.dtype)
    assignment.write(result, Ellipsis, array)
    return result


add_methods(copy=copy)
ARRAY_ATTRIBUTES.update(flat=Flat, flags=Flags)
for _name in "add sub mul truediv floordiv mod pow lshift rshift and or xor".split():
    _plain = getattr(operator, f"__{_name}__")
    register(
        Macro(lambda view, item, plain=_plain: in_place(plain, view, item), _name),
        getattr(operator, f"i{_name}"),
    )
