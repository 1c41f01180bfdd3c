"""Assignment to a subscript of an array. A slice gets what NumPy gives it, even from itself."""

from __future__ import annotations

from typing import Any

from lanewise.dialects import core
from lanewise.frontend.context import current, macro
from lanewise.frontend.values import Array, weak_int
from lanewise.ir import types
from lanewise.language import indexing, records


def write(array: Array, key: Any, item: Any) -> None:
    view = records.selected(array, key) or indexing.subscript(array, key)
    if not view.shape:
        indexing.store(view, item)
    elif not (isinstance(item, Array) and item.shape and item.pointer.type is view.pointer.type):
        current().call(_assign, view, item, False)
    elif records.is_small(item) and not (records.fields_of(item) or records.fields_of(view)):
        current().call(_assign, view, records.contents(item), False)
    else:
        current().call(_copy, view, item)


@macro
def _rank(item: Any, view: Array) -> int:
    """The number of axes that `item` has as a source. To a structured array, a tuple has none."""
    if isinstance(item, tuple) and not records.fields_of(view):
        return 1 + (_rank(item[0], view) if item else 0)
    return len(item.shape) if isinstance(item, Array) else 0


@macro
def _address(array: Array) -> Any:
    build, pointer = current().build, array.pointer
    if pointer.type is types.LOCAL:  # Its strides must be the true distances.
        pointer = build(core.DISPLACE, pointer, bytes=0, regroups=True)
    return weak_int(build(core.BITCAST, pointer, to=types.I64))


def _span(array: Any) -> tuple[Any, Any]:
    """The address of the first byte of `array`, and of the one after its last."""
    low = high = _address(array)
    for size, stride in zip(array.shape, array.strides):  # noqa: B905
        low += min((size - 1) * stride, 0)
        high += max((size - 1) * stride, 0)
    return low, high + array.itemsize


def _is_shifted(view: Any, source: Any, reach: Any = 0) -> Any:
    """Whether they differ only in where they start, and each axis steps over all later ones."""
    if view.ndim != source.ndim:
        return False
    nested, reach = True, max(view.itemsize, source.itemsize, reach)
    for size, stride, other in reversed(tuple(zip(view.shape, view.strides, source.strides))):  # noqa: B905
        nested &= (size == 1) | ((abs(stride) >= reach) & (stride == other))
        reach += (size - 1) * abs(stride)
    return nested & (view.shape == source.shape)


@macro
def _share_memory(view: Array, source: Array) -> bool:
    return view.pointer.type is source.pointer.type


def overlaps(view: Any, source: Any) -> Any:
    """Whether their ranges of addresses do."""
    if not _share_memory(view, source):
        return False
    low, high = _span(view)
    source_low, source_high = _span(source)
    return (low < source_high) & (source_low < high) & (view.size > 0) & (source.size > 0)


def is_apart_or_same(view: Any, source: Any) -> Any:
    """Whether writing an element of `view` can change no other element of `source`.

    That holds for two fields of one array, and for two columns of one matrix.
    """
    distance = _address(view) - _address(source)
    reach = distance + view.itemsize if distance >= 0 else source.itemsize - distance
    return _is_shifted(view, source, reach)


def _copy(view: Any, source: Any) -> None:
    """A thread has no room for a temporary, so it must find an order that needs none."""
    if overlaps(view, source) & (not _is_shifted(view, source)):
        raise ValueError(
            "the two sides may overlap and are laid out differently: copy the elements in a loop"
        )
    _assign(view, source, _span(view)[0] > _span(source)[0])


def _assign(view: Any, source: Any, downward: Any) -> None:
    """view[...] = source, in order of address. The source is broadcast, and may be tuples."""
    if view.ndim == 0:
        view[()] = source
        return
    if _rank(source, view) > view.ndim:
        if len(source) != 1:
            raise ValueError(f"{len(source)} rows cannot be assigned to one")
        _assign(view, source[0], downward)
        return
    if _rank(source, view) == view.ndim and len(source) != len(view) and len(source) != 1:
        raise ValueError(f"{len(source)} items cannot be assigned to {len(view)} elements")
    backward = downward != (view.strides[0] < 0)
    for count in range(len(view)):
        position = len(view) - 1 - count if backward else count
        if _rank(source, view) < view.ndim:
            _assign(view[position, ...], source, downward)
        else:
            _assign(view[position, ...], source[0 if len(source) == 1 else position], downward)
