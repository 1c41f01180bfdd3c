"""What TMA can move, and how it wants a window turned and cut."""

from __future__ import annotations

from lanewise.frontend.values import Array, Storage
from lanewise.ir import Op, Parameter, types
from lanewise.language import indexing
from lanewise.language.arrays import transpose
from lanewise.language.nvidia import copies
from lanewise.language.tiles.memory import Window, window_of
from lanewise.layout import swizzles
from lanewise.passes import polynomials as poly
from lanewise.passes.facts import Facts
from lanewise.targets import Target, launch_record
from lanewise.tiling.flow import Flow
from lanewise.tiling.panels import PanelShape

BOX_ROWS = 256  # The most that one TMA copy takes.
LONGEST_AXIS = 2**31 - 2**16  # A coordinate anywhere in a tile that starts there fits an int32.


def oriented(window: Window, dense: int) -> Window:
    """The same window with its dense axis last."""
    if dense == 1:
        return window
    count, whole = len(window.outer), window.whole
    whole = whole and transpose(whole, *range(count), count + 1, count)
    return window._replace(array=transpose(window.array), start=window.start[::-1], whole=whole)


def box_rows(rows: int) -> int:
    return max(n for n in range(8, BOX_ROWS + 1, 8) if rows % n == 0)


def obstacle(op: Op, shape: PanelShape, flow: Flow, target: Target, facts: Facts) -> str:
    """Why TMA cannot move the window of `op`, or nothing if it can."""
    window, size = oriented(window_of(op), shape.dense), shape.dtype.itemsize
    if not target.has("cp_async_bulk_tensor"):
        return f"{target} has no TMA"
    if window.whole is None:
        return "TMA cannot address a slice of an argument"
    storage = Storage(shape.dtype, size, swizzle=shape.sizes[2] * size)
    pointer = Parameter(types.SHARED, 0, "", alignment=swizzles.ALIGNMENT)
    box = Array(storage, pointer, (8, shape.sizes[2]), (shape.sizes[2], 1))
    if not copies.can_use_tma(window.whole, box):
        return "TMA needs at most 5 axes, and dense rows that are aligned to 16 bytes"
    if flow.multiple_of(indexing.index_value(window.start[1])) * size % 16:
        return "TMA needs a start that is known to be a multiple of 16 bytes"
    assert isinstance(window.whole.pointer, Parameter)
    first, rank = window.whole.pointer.word + launch_record.SHAPE, len(window.whole.shape)
    for axis in range(rank):
        length, stride = poly.unknown(first + axis), poly.unknown(first + rank + axis)
        limits = (LONGEST_AXIS, length), (2**40 // size - 1, stride)
        wanted = [stride, *(poly.gap(poly.constant(most), each) for most, each in limits)]
        if not all(map(facts.assume, wanted)):
            return "TMA takes no negative strides, and no axis of 2**31 elements"
    return ""
