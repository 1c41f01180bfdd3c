"""The layouts of a compiled tile kernel, as users see them."""

from __future__ import annotations

import operator
from typing import NamedTuple

from lanewise.diagnostics import Location
from lanewise.layout.tiles import COPIES, TileLayout


class Layout(NamedTuple):
    """Which threads hold which elements of one tile. A notebook shows it as a picture."""

    operation: str  # The one that makes the tile, such as "load" or "dot".
    location: Location | None
    held: TileLayout
    warp_size: int

    @property
    def line(self) -> int | None:
        return self.location.chain()[-1].line if self.location else None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.held.shape

    @property
    def registers(self) -> int:
        """How many elements each thread holds."""
        return self.held.registers

    def threads(self, *position: int) -> list[int]:
        """Those that hold the element at `position`. There are several if it is copied."""
        places, held = list(map(operator.index, position)), self.held
        if len(places) != len(self.shape) or not all(
            0 <= place < size for place, size in zip(places, self.shape, strict=True)
        ):
            raise IndexError(f"{position} is not a position in a tile of shape {self.shape}.")
        found = [sum(held.holder(place, axis)[0] for axis, place in enumerate(places))]
        for weight, digit in zip(held.weights(), held.threads, strict=True):
            if digit.axis == COPIES:
                found = [first + k * weight for k in range(digit.size) for first in found]
        return found

    def __repr__(self) -> str:
        place = f"line {self.line}: " if self.line else ""
        return f"{place}{self.operation} of {self.shape}: {self.held}"

    def _repr_svg_(self) -> str:
        from lanewise.display.layouts import picture

        return picture(self.held, self.warp_size)

    def _repr_html_(self) -> str:
        from lanewise.display import html

        return html.card("Layout", repr(self), html.Markup(self._repr_svg_()))
