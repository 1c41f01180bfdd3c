"""Chooses among a function's signatures while it compiles, and converts the arguments to suit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise import types
from lanewise.diagnostics import CompileError, LaunchError
from lanewise.frontend import dtypes, elements
from lanewise.frontend.context import current
from lanewise.frontend.dtypes import NumberType
from lanewise.frontend.optionals import unwrapped
from lanewise.frontend.values import Array, describe, is_reference, is_time, number_type, sort_of
from lanewise.language import arrays, c_values
from lanewise.language.c_types import PointerType, layout_of
from lanewise.types import Signature, Type
from lanewise.types.classes import Element

# Any number of conversions of one sort is better than a single one of the next.
_WIDER, _SAFE, _UNSAFE, _IMPOSSIBLE = 1, 1 << 10, 1 << 20, 1 << 40
_NUMBERS = types.Number, types.Boolean
_TIMES = types.NPDatetime, types.NPTimedelta
_POINTERS = types.CPointer, types.RawPointer


class NoMatch(LaunchError, CompileError, TypeError):
    """The arguments fit none of the signatures."""


def _cost_of_number(own: np.dtype[Any], wanted: np.dtype[Any]) -> int:
    if own.kind == "c" and wanted.kind not in "cb":
        return _IMPOSSIBLE
    if not np.can_cast(own, wanted):
        return _UNSAFE
    return 0 if own == wanted else _WIDER if own.kind == wanted.kind else _SAFE


def _cost_of_array(item: Array, element: Any) -> int:
    own, wanted = item.dtype, elements.of_numpy(element.dtype)
    if own is wanted:
        return 0
    # numba does not check a lone signature, so programs get away with the wrong sign.
    alike = wanted and {own.kind, wanted.kind} == {"i", "u"} and own.itemsize == wanted.itemsize
    return _UNSAFE if alike else _IMPOSSIBLE


def _cost(item: Any, wanted: Type) -> int:
    number = number_type(item)
    if isinstance(wanted, _NUMBERS):
        own = number and np.dtype(number.dtype.scalar_type)
        return _IMPOSSIBLE if own is None else _cost_of_number(own, wanted.dtype)
    if isinstance(wanted, types.Array):
        fits = isinstance(item, Array) and len(item.shape) == wanted.ndim
        return _cost_of_array(item, wanted.dtype) if fits else _IMPOSSIBLE
    if (
        isinstance(wanted, types.CPointer)
        and isinstance(item, Array)
        and wanted.dtype != types.void
    ):
        return _cost_of_array(item, wanted.dtype)
    if isinstance(wanted, _POINTERS):
        return (
            0 if isinstance(item, Array) or (number and number.dtype.kind in "iu") else _IMPOSSIBLE
        )
    if isinstance(wanted, types.Record):
        return _cost_of_array(item, wanted) if is_reference(item) else _IMPOSSIBLE
    if isinstance(wanted, _TIMES):
        fits = is_time(item) and sort_of(item).kind == wanted.dtype.kind
        return _SAFE * (sort_of(item) != wanted.dtype) if fits else _IMPOSSIBLE
    if isinstance(wanted, types.Tuple):
        return _total(item, wanted.types) if isinstance(item, tuple) else _IMPOSSIBLE
    return _IMPOSSIBLE if isinstance(item, Array) and item.shape else 0


def _total(items: Sequence[Any], wanted: Sequence[Type]) -> int:
    return sum(map(_cost, items, wanted)) if len(items) == len(wanted) else _IMPOSSIBLE


def choose(name: str, signatures: Sequence[Signature], items: Sequence[Any]) -> Signature:
    """The signature that takes the fewest conversions, or the first of several."""
    best = min(signatures, key=lambda each: _total(items, each.args))
    if _total(items, best.args) >= _IMPOSSIBLE:
        raise NoMatch(
            f"No matching definition of {name} for argument type(s) "
            f"{', '.join(map(describe, items))}.",
            f"It takes {' or '.join(str(each.args) for each in signatures)}.",
        )
    return best


def c_pointer(type_: Type) -> PointerType:
    pointee = getattr(type_, "dtype", None)
    return PointerType(
        elements.parse(pointee.dtype) if isinstance(pointee, Element) else None, True
    )


def at_address(address: Any, type_: PointerType) -> Any:
    """The pointer that an integer stands for."""
    word = current().language.convert(address, NumberType(dtypes.UINT64)).value
    return c_values.from_words([word], layout_of(type_))


def converted(item: Any, wanted: Type | None, what: str) -> Any:
    if wanted is None:
        return item
    item = unwrapped(item) if isinstance(wanted, (*_NUMBERS, types.Tuple, types.Array)) else item
    if _cost(item, wanted) >= _IMPOSSIBLE or (wanted == types.void and item is not None):
        raise NoMatch(f"{what} must be {wanted}, and is {describe(item)}.")
    convert = current().language.convert
    if isinstance(wanted, _NUMBERS):
        return convert(item, NumberType(dtypes.parse(wanted.dtype)))
    if isinstance(wanted, _TIMES):
        return current().language.on_codes(wanted.dtype, item)
    if isinstance(wanted, types.Tuple):
        members = [converted(*pair, what) for pair in zip(item, wanted.types, strict=True)]
        return tuple.__new__(type(item), members)
    if isinstance(item, Array):
        element: Any = getattr(wanted, "dtype", None)
        return arrays.view(item, element.dtype) if _cost(item, wanted) else item
    if isinstance(wanted, _POINTERS):
        return at_address(item, c_pointer(wanted))
    return item


def all_converted(signature: Signature, items: Sequence[Any]) -> list[Any]:
    return [converted(*pair, "An argument") for pair in zip(items, signature.args, strict=True)]
