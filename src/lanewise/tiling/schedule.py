"""What the compiler chose for a tile kernel, and why."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeVar

from lanewise.frontend.options import Overrides, Sizes
from lanewise.ir import Op
from lanewise.tiling.placements import Layout

Chosen = TypeVar("Chosen")


class Choice(NamedTuple):
    name: str  # That of the option which overrides it, if there is one.
    value: Any
    reason: str
    line: int | None = None  # That of the op which it is about.

    def __str__(self) -> str:
        place = f"line {self.line}: " if self.line else ""
        value = f"={self.value!r}" if self.name in Overrides._fields else f" {self.value}"
        return f"{place}{self.name}{value}: {self.reason}"


class Schedule:
    """The choices for one compilation of a tile kernel. Print it to see their reasons."""

    def __init__(self, overrides: Overrides, cluster: Sizes | None, cap: int | None) -> None:
        self.overrides = overrides
        self.register_cap = cap
        self.own_cluster = None if cluster == (1, 1, 1) else cluster  # For its thread code.
        self.choices: list[Choice] = []
        self.layouts: list[Layout] = []  # Of the tiles in registers, in the program's order.
        self.threads = 1  # Those that run the kernel's own code.
        self.producers = 0  # Those that only load for them.
        self.stages = 0
        self.persistent = False
        self.most_blocks = 1 << 31
        self.cluster = 1
        self.planned_bytes = 0  # Of shared memory, for rings and buffers.

    @property
    def block(self) -> int:
        return self.threads + self.producers

    def note(self, name: str, value: Chosen, reason: str, op: Op | None = None) -> Chosen:
        frames = op.location.chain() if op and op.location else ()
        self.choices.append(Choice(name, value, reason, frames[-1].line if frames else None))
        return value

    def choose(self, name: str, value: Chosen, reason: str) -> Chosen:
        """`value`, unless the user has given another."""
        if (given := getattr(self.overrides, name)) is not None:
            value, reason = given, "it was asked for"
        return self.note(name, value, reason)

    def values(self, name: str) -> list[Any]:
        """What was chosen under `name`, in the order of the program."""
        return [choice.value for choice in self.choices if choice.name == name]

    def __str__(self) -> str:
        return "\n".join(map(str, sorted(self.choices, key=lambda choice: choice.line or 0)))

    __repr__ = __str__

    def _repr_html_(self) -> str:
        from lanewise.display import cards

        return cards.schedule(self)
