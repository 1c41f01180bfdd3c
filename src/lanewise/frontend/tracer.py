"""The state of one walk over a kernel, and the services that builtins use."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from lanewise.diagnostics import CompileError, Location
from lanewise.diagnostics.sites import Failure, Site
from lanewise.dialects import core
from lanewise.frontend import calls, limits, messages
from lanewise.frontend.context import DeadEnd, Macro
from lanewise.frontend.dtypes import NumberType
from lanewise.frontend.frames import Frame
from lanewise.frontend.joins import Join, fork
from lanewise.frontend.large_functions import LargeFunctions
from lanewise.frontend.options import Options
from lanewise.frontend.overlays import Overlays
from lanewise.frontend.prototypes import Prototype
from lanewise.frontend.reads import ArraySignature, Recorder
from lanewise.frontend.values import Iteration, Number, Tile
from lanewise.ir import Builder, OpKind, Region, Value
from lanewise.ir.types import F64, TileType, Type
from lanewise.passes import forbidden
from lanewise.targets import Target


class Language(NamedTuple):
    """What the front end is told about the builtins. It knows only Python's syntax itself."""

    implementations: Mapping[int, Any]  # By the id of a Python function, operators included.
    attribute: Callable[[Any, str], Any]  # Of a number, an array, a tile or a dict.
    convert: Callable[[Any, NumberType], Number]
    truth: Callable[[Any], Value]
    iterate: Callable[[Any], tuple[Any, ...] | Iteration]
    tile_functions: Mapping[int, Any]  # The same as `implementations`, for calls with tiles.
    for_tiles: Callable[[Any, tuple[Any, ...]], Any]  # What to call in a tile kernel.
    as_tile: Callable[[Any, TileType], Tile]
    encode: Callable[[Any, Any], Value]  # The code of an enum's member or a time, in a given sort.
    on_codes: Callable[..., Any]  # A function of those, or a conversion to one.


class Mark(NamedTuple):
    region: Region
    ops: int
    arrivals: int


class Tracer:
    def __init__(
        self,
        language: Language,
        target: Target,
        options: Options,
        overlays: Overlays,
        signature_of: Callable[[Any], ArraySignature | None],
        changing: frozenset[Hashable],
    ) -> None:
        self.language = language
        self.target = target
        self.options = options
        # The user's overlays come before the target's.
        self.overlays = [*options.overlays, overlays]
        self.call_hooks = [hook for table in options.hooks for hook in table.at("call")]
        usual = (options.literals, options.integers) == ("weak", "numpy")
        self.intervenes = bool(self.call_hooks) or not usual  # In the user's own calls.
        self.build = Builder()
        self.body = self.build.region
        self.prologue = Builder()  # Its values are visible in the whole kernel.
        aligns = options.tiles is None or target.register_bytes > 0
        self.recorder = Recorder(
            self.prologue, signature_of, self._is_builtin, changing, aligns, options.frozen
        )
        self.recorder.for_tiles = options.tiles is not None
        self.frame: Frame | None = None  # That of the code being walked.
        self.arrivals: list[Join] = []
        self.activations: list[calls.Activation] = []
        self.outlines: dict[Hashable, Any] = {}
        self.large_functions = LargeFunctions()
        self.prototypes: dict[Hashable, Prototype] = {}
        # The ids of the functions whose overlays are being walked, with the tables of those.
        self.replacing: list[tuple[int, Overlays]] = []
        self.may_fuse = True  # Whether a * b + c may round once.
        self.loop_shapes: dict[tuple[ast.AST, Hashable], Any] = {}
        self.warnings: dict[tuple[str, int], tuple[str, Location]] = {}
        self.required: dict[str, tuple[str, Location | None]] = {}
        self._everywhere: dict[Hashable, Value] = {}
        self.steps = 0
        self.levels = 0  # How many of the user's bodies are being walked.

    def start_over(self) -> None:
        """Get ready to emit the kernel once more. Its reads and its parameters stay."""
        self.build.region = self.body = Region()
        self.prologue.region = Region()
        self._everywhere.clear()
        self.prototypes.clear()
        self.steps = 0

    def _is_builtin(self, item: Any) -> bool:
        if isinstance(item, Macro) or id(item) in self.language.implementations:
            return True
        if self.options.tiles is not None and id(item) in self.language.tile_functions:
            return True
        return any(item in table for table in self.overlays) or calls.is_library_function(item)

    def call(self, callee: Any, /, *arguments: Any, **keywords: Any) -> Any:
        return calls.call(self, callee, arguments, keywords)

    def call_as_written(
        self, callee: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any:
        return calls.written_call(self, callee, arguments, keywords)

    @property
    def in_user_code(self) -> bool:
        return self.build.location is not None and not self.build.location.source.internal

    def permit(self, feature: str) -> None:
        """Refuse this part of the language if the user has forbidden it, and wrote this line."""
        if feature in self.options.forbid and self.in_user_code:
            raise forbidden.refusal(feature, self.build.location)

    def unrolling(self, trips: int) -> None:
        """Refuse to unroll a loop of the user's this far, if there is a limit."""
        if (limit := self.options.unroll_limit) is not None and trips > limit and self.in_user_code:
            raise CompileError(
                f"This would be unrolled more than {limit:,} times, which is the unroll_limit.",
                "Loop over a range or an array, which is compiled once.",
            )

    def step(self, count: int = 1) -> None:
        """Count work, so that a kernel that unrolls without end is refused promptly."""
        self.steps += count
        if self.steps > limits.STEPS:
            raise limits.too_large()

    def walk(self, code: Callable[[], None]) -> None:
        """Run `code`. If that is too much to inline, run it again with real calls."""
        mark = self.mark()
        try:
            code()
        except CompileError:
            if self.steps <= limits.STEPS or not self.large_functions.kinds:
                raise
            self.roll_back(mark)
            self.build.region, self.steps, self.large_functions.are_called = mark.region, 0, True
            code()

    def everywhere(self, kind: OpKind, to: Type, *origin: Hashable, **attributes: Any) -> Value:
        """The result of an op without operands, emitted once for each `origin` at the start."""
        key = (kind, *origin, *attributes.values())
        if key not in self._everywhere:
            self.prologue.location = self.build.location
            self._everywhere[key] = self.prologue(kind, to=to, **attributes)
        return self._everywhere[key]

    def require(self, features: frozenset[str], what: str) -> None:
        for feature in sorted(features):
            self.required.setdefault(feature, (what, self.build.location))

    def warn_of_promotion(self, operands: Sequence[NumberType], result: NumberType) -> None:
        if result.dtype.part is F64 and not result.weak and self.options.literals != "wide":
            if not any(each.dtype.part is F64 and not each.weak for each in operands):
                self.warn(
                    f"{' and '.join(map(str, operands))} promote to {result}, which is slow on "
                    "most GPUs. Convert an operand, for example with lw.float32(), to say which "
                    "type you want."
                )

    def warn(self, message: str) -> None:
        location = self.build.location
        if location is not None and not location.source.internal:
            self.warnings.setdefault((location.source.file, location.line), (message, location))

    def fail(self, exception: Failure, pieces: Sequence[Any]) -> None:
        """End the thread here, with a message made of `pieces`."""
        is_raised = isinstance(exception, type) and self.in_user_code
        # A recursive function can end its thread only by a fault.
        is_outlined = any(not each.function.body.terminated for each in self.outlines.values())
        if is_raised and not self.options.exceptions and not is_outlined:
            self.build.emit(core.EXIT)
            raise DeadEnd
        template, values = messages.template(pieces)
        self.build.emit(core.FAULT, values, site=Site(template, self.build.location, exception))
        raise DeadEnd

    def fail_unless(self, condition: Value, exception: Failure, pieces: Callable[[], Any]) -> None:
        def failure() -> dict[str, Any]:
            self.fail(exception, pieces())
            return {}

        fork(self, condition, dict, failure)

    def mark(self) -> Mark:
        return Mark(self.build.region, len(self.build.region.ops), len(self.arrivals))

    def roll_back(self, mark: Mark) -> None:
        """Forget all that was emitted since `mark`."""
        del mark.region.ops[mark.ops :]
        while len(self.arrivals) > mark.arrivals:
            self.arrivals.pop().edges.pop()
