"""A picture of which thread holds which element of a tile."""

from __future__ import annotations

import itertools
import math

from lanewise.display.html import Markup, element
from lanewise.layout.tiles import TileLayout

_MOST_ROWS, _MOST_COLUMNS = 32, 32  # Of the close view, where each element has its number.
_CELL_WIDTH, _CELL_HEIGHT, _MARGIN = 26, 17, 30
_MAP_SIDE, _MOST_PATCHES = 200, 4096
_INK = "#1c1c1c"  # On the cells, which are pale in any theme.
_BACKGROUND = "#f4f4f4"  # A picture may be shown as an image, which cannot take the page's colour.


def _colour(warp: int, shade: int = 0) -> str:
    """Steps of the golden angle keep near warps apart in hue."""
    return f"hsl({(210 + 137.5 * warp) % 360:.0f},62%,{(84, 73)[shade]}%)"


def _text(x: float, y: float, text: object, anchor: str = "middle", **more: object) -> Markup:
    return element("text", text, x=f"{x:g}", y=f"{y:g}", text_anchor=anchor, **more)


def _box(x: float, y: float, width: float, height: float, *parts: Markup, **more: object) -> Markup:
    sizes = {"x": x, "y": y, "width": width, "height": height}
    return element("rect", *parts, **{key: f"{n:g}" for key, n in sizes.items()}, **more)


class _Picture:
    """The last axis runs across, and all the others run down."""

    def __init__(self, layout: TileLayout, warp_size: int) -> None:
        *outer, width = layout.shape
        last = len(outer)
        self.warp_size, self.layout = warp_size, layout
        self.positions = list(itertools.product(*map(range, outer)))
        # A thread's number is a sum over the axes.
        self.down = [
            sum(layout.holder(place, axis)[0] for axis, place in enumerate(position))
            for position in self.positions
        ]
        self.across = [layout.holder(place, last)[0] for place in range(width)]
        self.columns = min(width, _MOST_COLUMNS)
        self.rows = min(len(self.down), _MOST_ROWS)

    def close_view(self) -> list[Markup]:
        parts = [
            _text(_MARGIN + (column + 0.5) * _CELL_WIDTH, _MARGIN + 12, column, opacity=0.65)
            for column in range(self.columns)
        ]
        for row in range(self.rows):
            y, x, shade = _MARGIN + (row + 1) * _CELL_HEIGHT, _MARGIN, 0
            parts.append(_text(_MARGIN - 4, y + 12, row, "end", opacity=0.65))
            for offset, run in itertools.groupby(self.across[: self.columns]):
                thread, width = self.down[row] + offset, len(list(run)) * _CELL_WIDTH
                warp, lane = divmod(thread, self.warp_size)
                hint = element("title", f"thread {thread}: warp {warp}, lane {lane}")
                colours = {"fill": _colour(warp, shade), "stroke": _BACKGROUND}
                parts.append(_box(x, y, width, _CELL_HEIGHT, hint, **colours))
                parts.append(_text(x + width / 2, y + 12, thread, pointer_events="none"))
                x, shade = x + width, 1 - shade
        return parts

    def whole_view(self, left: float) -> tuple[list[Markup], float]:
        """Each warp's part of the whole tile, and the height of that."""

        def bands(offsets: list[int]) -> list[tuple[int, int, int]]:
            found, start = [], 0
            for warp, run in itertools.groupby(each // self.warp_size for each in offsets):
                found.append((start, size := len(list(run)), warp))
                start += size
            return found

        rows, columns, top = len(self.down), len(self.across), _MARGIN + _CELL_HEIGHT
        wide = max(_MAP_SIDE * columns / max(rows, columns), _CELL_WIDTH) / columns
        tall = max(_MAP_SIDE * rows / max(rows, columns), _CELL_HEIGHT) / rows
        patches = itertools.product(bands(self.down), bands(self.across))
        parts = [_text(left, 18, "The whole tile, by warp", "start", font_size=12)]
        for (row, height, high), (column, width, low) in itertools.islice(patches, _MOST_PATCHES):
            x, y, warp = left + column * wide, top + row * tall, high + low
            hint = element("title", f"warp {warp}")
            parts.append(_box(x, y, width * wide, height * tall, hint, fill=_colour(warp, 1)))
            if height * tall >= 11 and width * wide >= 14:
                parts.append(_text(x + width * wide / 2, y + height * tall / 2 + 3.5, warp))
        parts.append(
            _box(left, top, self.columns * wide, self.rows * tall, fill="none", stroke=_INK)
        )
        return parts, rows * tall

    def svg(self) -> Markup:
        shape = " x ".join(map(str, self.layout.shape))
        is_whole = self.rows * self.columns == math.prod(self.layout.shape)
        part = "" if is_whole else f", in the first {self.rows} x {self.columns}"
        heading = _text(
            8, 18, f"The thread of each element of {shape}{part}", "start", font_size=12
        )
        width = max(_MARGIN + self.columns * _CELL_WIDTH, 360) + 12
        parts, height = [heading, *self.close_view()], float(self.rows * _CELL_HEIGHT)
        if not is_whole:
            whole, tall = self.whole_view(width + 8)
            parts, width, height = parts + whole, width + _MAP_SIDE + 20, max(height, tall)
        height = math.ceil(height) + _MARGIN + _CELL_HEIGHT + 10
        return element(
            "svg",
            _box(0, 0, width, height, fill=_BACKGROUND, rx=6),
            *parts,
            xmlns="http://www.w3.org/2000/svg",
            viewBox=f"0 0 {width} {height}",
            width=width,
            height=height,
            fill=_INK,
            font_family="sans-serif",
            font_size=10,
            style="max-width:100%;height:auto",
        )


def picture(layout: TileLayout, warp_size: int) -> Markup:
    """Of the threads that hold copies of an element, it names the first."""
    return _Picture(layout, warp_size).svg()
