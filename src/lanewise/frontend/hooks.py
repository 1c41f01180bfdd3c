"""Tables of functions that watch or change one kernel's compilation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from lanewise.diagnostics import CompileError, LanewiseError, Location
from lanewise.ir import Builder, Module, Op, Value
from lanewise.targets import Target
from lanewise.targets.records import unknown_name

STAGES = ("clean", "tiles", "memory", "lower", "backend")


class Call(NamedTuple):
    """A call in the user's code. An operator is a call of its function in `operator`."""

    callee: Any
    arguments: tuple[Any, ...]  # What is not known at compile time is a stand-in.
    keywords: dict[str, Any]
    target: Target
    location: Location | None


CallHook = Callable[[Call], Any]
OpHook = Callable[[Op, Builder, Target], Value | Sequence[Value] | None]
Pass = Callable[[Module, Target], Module | None]
_OnCall = TypeVar("_OnCall", bound=CallHook)
_OnOp = TypeVar("_OnOp", bound=OpHook)
_Pass = TypeVar("_Pass", bound=Pass)
_Hook = TypeVar("_Hook")


def name_of(function: Any) -> str:
    """A name that is the same in every process."""
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", None)
    return f"{getattr(function, '__module__', '')}.{name or type(function).__qualname__}"


def run(hook: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Call a package's function. Its own failure is not taken for the compiler's."""
    try:
        return hook(*arguments, **keywords)
    except (LanewiseError, RecursionError):
        raise
    except Exception as error:
        raise CompileError(f"{name_of(hook)} raised {error!r}.") from error


class Hooks:
    """Give it to a kernel as `hooks=`. The hooks of one point run in the order of their adding."""

    def __init__(self) -> None:
        self._entries: dict[str, tuple[Any, ...]] = {}
        self.revision = [0]  # Launches check this, so a later hook takes effect.

    def _add(self, point: str, hook: _Hook) -> _Hook:
        if not callable(hook):
            raise CompileError(f"A hook is a function, and this is {hook!r}.")
        self._entries[point] = (*self.at(point), hook)
        self.revision[0] += 1
        return hook

    def on_call(self, hook: _OnCall) -> _OnCall:
        """`hook(call)` gives another callee, or None. Overlays then apply to its choice."""
        return self._add("call", hook)

    def on_op(self, hook: _OnOp) -> _OnOp:
        """`hook(op, build, target)` gives what stands for the op's results, or None to keep it.

        It sees each op of a thread that has no regions, once. What it builds comes before the op.
        """
        return self._add("op", hook)

    def _around(self, side: str, stage: str) -> Callable[[_Pass], _Pass]:
        if not isinstance(stage, str) or stage not in STAGES:
            raise unknown_name("stage", stage, frozenset(STAGES))
        return lambda hook: self._add(f"{side} {stage}", hook)

    def before(self, stage: str) -> Callable[[_Pass], _Pass]:
        """`hook(module, target)` changes the module in place, or gives another."""
        return self._around("before", stage)

    def after(self, stage: str) -> Callable[[_Pass], _Pass]:
        """As `before`."""
        return self._around("after", stage)

    def at(self, point: str) -> tuple[Any, ...]:
        return self._entries.get(point, ())

    @property
    def change_ir(self) -> bool:
        return bool(self._entries.keys() - {"call"})

    def names(self) -> list[tuple[str, str]]:
        return [(point, name_of(hook)) for point, hooks in self._entries.items() for hook in hooks]
