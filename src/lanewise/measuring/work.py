"""What one call moves and computes, and where, as far as its function and its arguments tell."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import partial
from types import MethodType
from typing import Any, NamedTuple

from lanewise.diagnostics import LaunchError
from lanewise.dialects import tile
from lanewise.frontend import dtypes
from lanewise.frontend.dtypes import DType
from lanewise.fusion.decorator import Fused
from lanewise.ir import Effect
from lanewise.kernels.variants import Choice
from lanewise.runtime import places
from lanewise.runtime.arrays import View, view_of
from lanewise.targets.built_in import HOST


class Work(NamedTuple):
    place: str | None = None
    bytes: int | None = None
    flops: int | None = None
    dtype: DType = dtypes.FLOAT32  # Whose limit the FLOP rate is held against.


def _size(view: View) -> int:
    """An axis that is broadcast counts once."""
    sizes = (n if step else min(n, 1) for n, step in zip(view.shape, view.strides, strict=True))
    return math.prod(sizes) * view.dtype.itemsize


def _narrowest(views: Iterable[View]) -> DType:
    floats = (view.dtype.real for view in views if view.dtype.kind in "fc")
    return min(floats, key=lambda dtype: dtype.itemsize, default=dtypes.FLOAT32)


def _views(items: Iterable[Any]) -> list[View]:
    found = []
    for item in items:
        if isinstance(item, tuple | list | dict):
            found += _views(item.values() if isinstance(item, dict) else item)
            continue
        try:
            found += filter(None, [view_of(item)])
        except LaunchError:  # The function may be another library's, which takes more than we do.
            continue
    return found


def _of_kernel(choice: Choice) -> Work:
    """Each array counts whole: once if the kernel reads it, and once if it writes it."""
    compiled, survey = choice.variant.compiled, choice.variant.compiled.survey
    readers = [op for op in survey.ops if op.kind.effects & Effect.READS]
    readers += (op for op in compiled.stages["traced"].walk() if op.kind is tile.LOAD)
    read = {root for op in readers for root in op.attributes.get("roots", ())}
    read |= choice.variant.used - survey.written.keys()  # A tensor map hides what it reads.
    moved = sum(
        _size(view) * ((each.word in read) + (each.word in survey.written))
        for each, view in choice.arrays.items()
    )
    return Work(choice.device.name, moved, None, _narrowest(choice.arrays.values()))


def work_of(call: partial[Any]) -> Work:
    function, arguments, keywords = call.func, call.args, call.keywords
    if isinstance(function, MethodType) and isinstance(function.__func__, Fused):
        arguments, function = (function.__self__, *arguments), function.__func__
    if isinstance(function, MethodType):  # `kernel[...]` binds its subscript to a launcher.
        launcher = getattr(function.__func__, "__self__", function.__func__)
        if choose := getattr(launcher, "choose", None):
            choice = choose(function.__self__, arguments, keywords)
            return _of_kernel(choice) if choice else Work(bytes=0)
    views = _views((*arguments, *keywords.values()))
    place = next((view.place for view in views if view.place), None)
    if not isinstance(function, Fused):
        return Work(place or (HOST if views else None), dtype=_narrowest(views))
    plan, device = function.planned(arguments, keywords)
    moved, flops = (sum(getattr(e, name) for e in plan.dispatches) for name in ("bytes", "flops"))
    return Work(device.name, moved, flops, _narrowest(views))


def likely_place(on_stream: bool) -> str:
    """For a call whose arrays are not known."""
    if on_stream or places.gpus_in_use():
        return places.current_gpu().name
    return places.default() or HOST
