"""Convolution, as a product of the filters with a view of the images' patches."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from lanewise.diagnostics import CompileError
from lanewise.fusion.graph import Step, along
from lanewise.fusion.numpy_api import shaping
from lanewise.fusion.numpy_api.operands import as_array, common_type, shape_of
from lanewise.fusion.numpy_api.products import einsum
from lanewise.fusion.tracing.recording import graph
from lanewise.fusion.tracing.scalars import plain
from lanewise.fusion.tracing.values import stored
from lanewise.language.scalars import cdiv

# Copying pays with so many filters in a group and multiplications in all, and so little waste.
_LEAST_FILTERS, _LEAST_WORK, _MOST_WASTE = 16, 1 << 24, 8
_ALIGNMENT = 16


class _Geometry(NamedTuple):
    """Each is a pair, for the height and the width."""

    strides: tuple[int, ...]
    margins: tuple[int, ...]
    gaps: tuple[int, ...]


def conv2d(x: Any, w: Any, stride: Any, padding: Any, dilation: Any, groups: int) -> Any:
    x, w, groups = as_array(x), as_array(w), plain(groups)
    geometry = _Geometry(*((shape_of(each) * 2)[:2] for each in (stride, padding, dilation)))
    strides, margins, gaps = geometry
    fits = x.ndim == w.ndim == 4 and min(*strides, *gaps, groups) > 0
    if not fits or x.shape[1] != w.shape[1] * groups or len(w) % groups:
        raise CompileError(
            f"Images of shape {x.shape} cannot be convolved with filters of shape {w.shape}.",
            "Those are (images, channels, height, width) and (filters, channels // groups, height, "
            "width). Strides and dilations are at least 1.",
        )
    images = x.reshape(len(x), groups, w.shape[1], *x.shape[2:])
    filters = w.reshape(groups, len(w) // groups, *w.shape[1:])
    padded = np.pad(images, [(0, 0)] * 3 + [(margin, margin) for margin in margins])
    spans = [gap * (size - 1) + 1 for gap, size in zip(gaps, w.shape[2:], strict=True)]
    patches: Any = shaping.sliding_windows(padded, spans, (3, 4))
    patches = patches[(..., *(slice(None, None, step) for step in (*strides, *gaps)))]
    shape = patches.shape[3:5]
    is_plain = patches.shape[3:] == (*x.shape[2:], 1, 1)
    waste = strides[0] * padded.shape[4] / strides[1] / shape[1]
    is_large = filters.shape[1] >= _LEAST_FILTERS and patches.size * len(filters[0]) >= _LEAST_WORK
    if graph().liberties.copies and is_large and waste <= _MOST_WASTE and not is_plain:
        products = _with_channels_last(images, filters, geometry, shape)
    else:
        products = einsum("gfcij,ngcyxij->ngfyx", filters, patches)
    return shaping.reshape(products, (len(x), len(w), *shape), copy=True)


def _up_to(size: int, multiple: int) -> int:
    return int(cdiv(size, multiple) * multiple)


def _with_channels_last(images: Any, filters: Any, geometry: _Geometry, shape: Any) -> Any:
    """With copies in which both operands of each step are plain windows, and need no gathering.

    An image becomes one long row of pixels. A filter slides along all of that, also where it spans
    two of the image's rows, and the sums from there are dropped.
    """
    (down, across), (top, left), gaps = geometry
    count, groups, channels, height, width = images.shape
    taps, dtype = filters.shape[3:], common_type([images, filters])
    run = max(_ALIGNMENT // dtype.itemsize, 1)
    depth, pitch = _up_to(channels, run), _up_to(width + 2 * left, across)
    row = down * pitch // across
    length = _up_to((shape[0] - 1) * row + shape[1], run)
    steps = across, gaps[0] * pitch, gaps[1]
    reach = sum(step * (size - 1) for step, size in zip(steps, (length, *taps), strict=True))
    bottom = max(reach // pitch + 1 - top - height, 0)
    spare = (0, 0), (0, 0), (top, bottom), (left, pitch - left - width), (0, depth - channels)
    pixels: Any = stored(np.pad(images.transpose(0, 1, 3, 4, 2), spare))
    pixels = pixels.reshape(count, groups, math.prod(pixels.shape[2:4]), depth)
    patches = shaping.window(
        pixels,
        (count, groups, length, *taps, depth),
        [along(0), along(1), Step(0, tuple(enumerate(steps, 2))), along(5)],
    )
    filters = stored(np.pad(filters.transpose(0, 1, 3, 4, 2), [(0, 0)] * 4 + [spare[-1]]))
    sums = stored(einsum("gfijc,ngpijc->ngfp", filters, patches))
    kept = [along(0), along(1), along(2), Step(0, ((3, row), (4, 1)))]
    return shaping.window(sums, (*sums.shape[:3], *shape), kept)
