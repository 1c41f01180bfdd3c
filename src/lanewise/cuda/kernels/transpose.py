from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.cuda.host.arrays import DeviceNDArray


def transpose(a: DeviceNDArray, b: Any = None) -> Any:
    """Copy the transpose of the device array `a` into `b`, or into a new one, and give that."""
    if b is None:
        return a.transpose()
    b.copy_to_device(a._view(a._region.viewed(np.transpose)), a.stream)
    return b
