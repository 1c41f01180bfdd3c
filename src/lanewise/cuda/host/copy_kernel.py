"""The kernel that copies between any two regions of one shape on a device."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.cuda.host.regions import Region, merged, shared_axes
from lanewise.frontend import dtypes
from lanewise.kernels.kernel import kernel
from lanewise.language.threads import global_id
from lanewise.runtime.arrays import Form, Memory, View

_WIDEST = 8


@kernel(boundscheck=False)
def copy_elements(target: Any, source: Any) -> None:
    rest, index = global_id(0), ()
    for count in target.shape[:0:-1]:
        rest, index = rest // count, (rest % count, *index)  # type: ignore[assignment]
    target[(rest, *index)] = source[(rest, *index)]


def launch(place: str, target: Region, source: Region, stream: int) -> None:
    axes = shared_axes([target, source])
    if target.dtype == source.dtype:  # Then only bytes matter, so few kernels serve all dtypes.
        size, strides = target.dtype.itemsize, (each for axis in axes for each in axis[1:])
        unit = math.gcd(_WIDEST, size, target.address, source.address, *strides)
        axes += [(size // unit, unit, unit)] * (size > unit)
        target, source = (each._replace(dtype=np.dtype(f"u{unit}")) for each in (target, source))
    shape, *strides_of_each = zip(*merged(axes) or [(1, 0, 0)], strict=True)
    arrays = (
        Memory((each.address, stream, Form(View(0, shape, own, dtypes.parse(each.dtype), place))))
        for each, own in zip((target, source), strides_of_each, strict=True)
    )
    copy_elements.on(place).over(math.prod(shape))(*arrays)
