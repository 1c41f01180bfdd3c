"""Hides launches from `torch.compile`, whose tracer would otherwise go through our whole compiler.

To it a launch is then a graph break. Torch is never imported for this, and the functions that
repeat a launch get no wrapper: it is their code objects that are marked, once torch is there.
"""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])
_REASON = "Lanewise launches this by itself. lanewise.torch_operator() puts a kernel in the graph."
_waiting: set[weakref.ref[Any]] = set()  # A Ctrl-C could be lost in a WeakSet's callback.


def _never_inlined(function: _Function) -> _Function:
    vars(function).update(_torchdynamo_disable=True, _torchdynamo_disable_msg=_REASON)
    return function


@_never_inlined
def _hide_waiting() -> None:
    native = getattr(sys.modules.get("torch._C"), "_dynamo", None)
    frames: Any = getattr(native, "eval_frame", None)
    if not _waiting or not hasattr(frames, "set_code_exec_strategy"):
        return
    with_callees = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
    for function in filter(None, [each() for each in list(_waiting)]):
        # A copy, since torch.compiler.reset() clears the marks of code that it has met.
        function.__code__ = function.__code__.replace()
        frames.set_code_exec_strategy(function.__code__, with_callees)
        _waiting.discard(weakref.ref(function))


def hidden(function: _Function) -> _Function:
    """For a function that must be quick. It is hidden by the time a `hiding` one has run."""
    _waiting.add(weakref.ref(_never_inlined(function), _waiting.discard))
    _hide_waiting()
    return function


def hiding(function: _Function) -> _Function:
    """For a function through which the first call of any kind goes."""
    hidden(function)

    @functools.wraps(function)
    def first(*arguments: Any, **keywords: Any) -> Any:
        if "torch" in sys.modules:
            _hide_waiting()
        return function(*arguments, **keywords)

    return cast(_Function, hidden(first))
