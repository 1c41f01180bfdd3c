"""How the language's builtins reach the compilation that is in progress."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar, cast

from lanewise.diagnostics import CompileError

if TYPE_CHECKING:
    from lanewise.frontend.tracer import Tracer

ACTIVE: ContextVar[Tracer] = ContextVar("lanewise tracer")
current = ACTIVE.get

Body = TypeVar("Body", bound=Callable[..., Any])


class Macro:
    """A builtin that runs in the compiler: it takes the front end's values and emits IR."""

    def __init__(self, body: Callable[..., Any], name: str = "") -> None:
        self.body = body
        self.__name__ = body.__name__
        functools.update_wrapper(self, body)
        self.name = name or self.__name__

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        tracer = current(None)
        if tracer is None:
            # The user may have called a library function, and that this macro.
            name, frame = self.name, inspect.currentframe()
            while (
                frame
                and (frame := frame.f_back)
                and frame.f_globals.get("__name__", "").startswith("lanewise.")
            ):
                name = frame.f_code.co_name
            raise CompileError(
                f"{name}() works only inside a kernel.",
                "Launch a kernel as kernel[grid, block](...) or kernel.over(n)(...).",
            )
        return tracer.call(self, *arguments, **keywords)

    def __reduce_ex__(self, protocol: Any) -> Any:
        from lanewise.frontend.references import reference_to

        return reference_to(self) or super().__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return f"<kernel builtin {self.name}>"


class Reading(Macro):
    """A builtin that is a value: naming it in a kernel calls it, with no arguments."""


def when_read(item: Any) -> Any:
    """What a name or an attribute that holds `item` evaluates to."""
    return item() if type(item) is Reading else item


def macro(body: Body) -> Body:
    return cast(Body, Macro(body))


class DeadEnd(Exception):
    """Control cannot pass the current point: it has returned, left a loop or failed."""
