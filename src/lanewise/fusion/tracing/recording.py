"""The trace that is in progress, and the user's line that it has reached."""

from __future__ import annotations

import itertools
import sys
from contextvars import ContextVar
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

from lanewise.diagnostics import CompileError, Location, SourceText, Span
from lanewise.frontend.source import lines_of
from lanewise.fusion.graph import Graph, Kind, Liberties, Node
from lanewise.fusion.script import Script
from lanewise.runtime.arrays import View

if TYPE_CHECKING:
    from lanewise.fusion.tracing.values import Storage

_LIBRARIES = frozenset(
    {"lanewise", "numpy", "ml_dtypes", "scipy", "torch", "cupy", "jax", "jaxlib", "einops"}
    | {"array_api_compat", *sys.stdlib_module_names}
)
ACTIVE: ContextVar[Recording | None] = ContextVar("lanewise recording", default=None)


def is_library(module: object) -> bool:
    """Whether the module of this name is none of the user's."""
    return str(module).partition(".")[0] in _LIBRARIES


def location_in(code: CodeType, offset: int, caller: Location | None) -> Location:
    line, last, first_column, last_column = next(
        itertools.islice(code.co_positions(), max(offset, 0) // 2, None)
    )
    source = SourceText(code.co_filename, code.co_name, lines_of(code), False)
    span = Span(line or code.co_firstlineno, first_column or 0, last or 0, last_column or 0)
    return Location(source, span, caller)


def location_of(function: object) -> Location | None:
    """Where it is defined, if it is a plain function."""
    code = getattr(function, "__code__", None)
    return location_in(code, 0, None) if code else None


class Input(NamedTuple):
    """An array that the kernels read from outside."""

    item: Any
    view: View
    variable: str  # That of the script. An array that the trace itself made has none.
    name: str
    passed: bool  # Whether it comes through an argument.


class Origin(NamedTuple):
    """Where a call gets a number: from its arguments, or else as a function of others."""

    value: Any  # What it is in the traced call.
    argument: int | str | None = None  # A position or a keyword, if it is a whole argument.
    function: Any = None
    operands: tuple[Any, ...] = ()
    location: Location | None = None


class Recording:
    """`top` is the frame that calls the user's function."""

    def __init__(self, top: FrameType, liberties: Liberties) -> None:
        self.graph = Graph(self.location, liberties)
        self.script = Script()
        self.inputs: list[Input] = []
        self.storages: list[Storage] = []  # One for each input.
        self.numbers: dict[str, Origin] = {}  # By their variables in the script.
        self.decisive: dict[str, Location | None] = {}  # Those whose values the trace depends on.
        self.warnings: list[tuple[str, Location]] = []
        # NumPy keeps the order of operands in its results, so this makes theirs uncertain.
        self.has_transposes = False
        self.clock = itertools.count()
        self.top: FrameType | None = top
        self.caller: Location | None = None  # For code that interprets another's program.
        self._locations: dict[object, Location] = {}

    def location(self) -> Location | None:
        frames, frame = list[FrameType](), sys._getframe(1)
        while frame is not self.top and frame.f_back is not None:
            if not is_library(frame.f_globals.get("__name__")):
                frames.append(frame)
            frame = frame.f_back
        location = self.caller
        for each in reversed(frames) if frame is self.top else ():
            key = id(each.f_code), each.f_lasti, location
            if key not in self._locations:
                self._locations[key] = location_in(each.f_code, each.f_lasti, location)
            location = self._locations[key]
        return location

    def add_input(self, given: Input) -> Node:
        self.inputs.append(given)
        shape, dtype = tuple(given.view.shape), given.view.dtype
        return self.graph.add(Kind.INPUT, (), shape, dtype, len(self.inputs) - 1)


def recording() -> Recording:
    if (active := ACTIVE.get()) is None:
        raise CompileError(
            "This value belongs to the trace of a fused function, which has ended.",
            "Return it from that function, and do not keep it anywhere else.",
        )
    return active


def graph() -> Graph:
    return recording().graph
