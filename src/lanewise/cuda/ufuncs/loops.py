"""A ufunc has a **loop** for each signature. The types of a call's operands choose among them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from lanewise import types
from lanewise.cuda.decorator import jit
from lanewise.cuda.reduction import Reducer, callee_of
from lanewise.cuda.ufuncs import kernels
from lanewise.cuda.ufuncs.kernels import Access
from lanewise.kernels.kernel import Kernel
from lanewise.types import Array, Signature, Type

Dtype = np.dtype[Any]


class Layout(NamedTuple):
    """The names of the last axes of each operand, which the function sees whole."""

    inputs: tuple[tuple[str, ...], ...]
    outputs: tuple[tuple[str, ...], ...]


class Definition(NamedTuple):
    function: FunctionType
    signatures: Sequence[Signature]
    layout: Layout | None  # None for a function of numbers that returns one.
    for_cuda: bool
    options: dict[str, Any]
    identity: Any


def _element(type_: Type) -> Dtype:
    return types.as_dtype(type_.dtype if isinstance(type_, Array) else type_)


class Loop:
    def __init__(self, definition: Definition, signature: Signature) -> None:
        self._definition, self.signature = definition, signature
        count = len(definition.layout.inputs if definition.layout else signature.args)
        self.inputs = tuple(map(_element, signature.args[:count]))
        self._function = callee_of(jit(signature, device=True)(definition.function))
        self._kernels: dict[object, Kernel] = {}
        if definition.layout:
            _check_against(definition.layout, signature)
        elif signature.return_type == types.void or any(map(self.takes_array, range(count))):
            raise TypeError(f"vectorize takes numbers and returns one, unlike {signature}.")

    @functools.cached_property
    def outputs(self) -> tuple[Dtype, ...]:
        if self._definition.layout:
            return tuple(map(_element, self.signature.args[len(self.inputs) :]))
        if self.signature.return_type is None:
            return (kernels.result_type(self._function, self.inputs, self._definition.options),)
        return (types.as_dtype(self.signature.return_type),)

    def takes_array(self, position: int) -> bool:
        arguments = self.signature.args
        return position < len(arguments) and isinstance(arguments[position], Array)

    def kernel(self, rank: int, accesses: tuple[Access, ...], width: int, simd: str) -> Kernel:
        if (key := (rank, accesses, width, simd)) not in self._kernels:
            make = kernels.filling if self._definition.layout else kernels.storing
            body = make(self._function, rank, accesses, width)
            body.__name__ = self._definition.function.__name__
            self._kernels[key] = jit(body, simd=simd, **self._definition.options).kernel
        return self._kernels[key]

    @functools.cached_property
    def reducer(self) -> Reducer:
        return Reducer(self._function, self._definition.options)


def _check_against(layout: Layout, signature: Signature) -> None:
    if signature.return_type not in (None, types.void):
        raise TypeError(
            f"guvectorized functions cannot return values: signature {signature} specifies "
            f"{signature.return_type} return type"
        )
    if len(cores := layout.inputs + layout.outputs) != len(signature.args):
        raise TypeError(f"The layout has {len(cores)} operands, unlike the signature {signature}.")
    for core, type_ in zip(cores, signature.args, strict=True):
        ndim = type_.ndim if isinstance(type_, Array) else 0
        if ndim != len(core) and (core or ndim > 1):
            raise ValueError(f"gufunc signature mismatch: {type_} for ({','.join(core)}).")


def is_number(item: Any) -> bool:
    return isinstance(item, int | float | complex | np.number | np.bool_) and not isinstance(
        item, np.timedelta64
    )


def dtype_of(item: Any) -> Dtype:
    found: Dtype = item.dtype if hasattr(item, "dtype") else np.dtype(_python_type(item))
    return found


def _python_type(number: Any) -> type:
    return next(each for each in (bool, int, float, complex) if isinstance(number, each))


def _same(item: Any, wanted: Dtype) -> bool:
    return dtype_of(item) == wanted


def _same_or_number(item: Any, wanted: Dtype) -> bool:
    return is_number(item) or _same(item, wanted)


def _holds_number(item: Any, wanted: Dtype) -> bool:
    kinds = "b", "iu", "f", "c"
    own, other = ([each.kind in group for group in kinds] for each in (dtype_of(item), wanted))
    return own >= other and any(other) if is_number(item) else _same(item, wanted)


def _widens(item: Any, wanted: Dtype) -> bool:
    return (
        np.can_cast(item.dtype, wanted) if hasattr(item, "dtype") else _holds_number(item, wanted)
    )


def _narrows(item: Any, wanted: Dtype) -> bool:
    return np.can_cast(wanted, dtype_of(item))


class Loops:
    """With no signatures, a loop is made for the types of each call."""

    def __init__(self, definition: Definition) -> None:
        self._definition = definition
        self.all = [Loop(definition, each) for each in definition.signatures]
        self._made: dict[Signature, Loop] = {}

    def choose(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> Loop:
        definition = self._definition
        if not self.all:
            signature = Signature(None, tuple(self._types_of(inputs, outputs)))
            if signature not in self._made:
                self._made[signature] = Loop(definition, signature)
            return self._made[signature]
        rules: Sequence[Callable[[Any, Dtype], bool]]
        if is_exact := definition.for_cuda and not definition.layout:
            rules = _same, _same_or_number
        else:
            rules = _same, _holds_number, _widens, *[_narrows] * definition.for_cuda
        for rule in rules:
            found = {e.inputs: e for e in self.all if all(map(rule, inputs, e.inputs))}
            if is_exact and len(found) > 1:
                raise TypeError(
                    f"The signature of {definition.function.__name__} is ambiguous for these "
                    "numbers. Give them NumPy's types, such as np.float32(1)."
                )
            if found:
                return next(iter(found.values()))
        raise TypeError(
            f"No matching version of {definition.function.__name__}: no matching signature for "
            f"{_listed(map(dtype_of, inputs))}. It takes "
            f"{' or '.join(_listed(each.inputs) for each in self.all)}. Convert with .astype()."
        )

    def _types_of(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> Iterator[Type]:
        layout = self._definition.layout
        for item, core in zip(inputs, layout.inputs if layout else [()] * len(inputs), strict=True):
            yield Array(item.dtype, len(core), "A") if core else types.from_dtype(dtype_of(item))
        for item, core in zip(outputs, layout.outputs if layout else (), strict=False):
            if item is None:
                raise TypeError("With no signatures, a call of a gufunc must pass its outputs.")
            yield Array(item.dtype, len(core) or 1, "A")


def _listed(dtypes: Any) -> str:
    return f"({', '.join(map(str, dtypes))})"
