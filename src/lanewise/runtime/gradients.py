"""Keeps torch's autograd right about launches, which it cannot see.

A launch refuses a tensor whose gradient is being followed. It also counts a new version of each
tensor that it writes, so that a backward pass that had saved the old values raises an error.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

from lanewise.diagnostics import LaunchError


class Autograd(NamedTuple):
    """The objects with which the native launcher does the same."""

    is_grad_enabled: Any
    requires_grad: Any
    forward_mode: Any  # The globals of a module, and the one that is negative while that is off.
    level: Any
    mark_written: Any


def for_launcher() -> Autograd:
    torch = sys.modules["torch"]
    forward_mode = vars(torch.autograd.forward_ad)
    return Autograd(torch.is_grad_enabled, "requires_grad", forward_mode, "_current_level", mark)


def _is_tensor(item: Any) -> bool:
    return isinstance(item, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_followed(tensor: Any) -> bool:
    """Whether torch would differentiate an operation on it, in either direction."""
    return (tensor.requires_grad and sys.modules["torch"].is_grad_enabled()) or has_tangent(tensor)


def has_tangent(tensor: Any) -> bool:
    forward = sys.modules["torch"].autograd.forward_ad
    return forward._current_level >= 0 and forward.unpack_dual(tensor).tangent is not None


def refuse_followed(name: str, item: Any, loser: str, otherwise: str) -> None:
    if _is_tensor(item) and is_followed(item):
        need = "requires a gradient" if item.requires_grad else "has a tangent"
        raise LaunchError(
            f"`{name}` {need}, which {loser} would lose.",
            f"Call it under torch.no_grad(), or pass tensor.detach(). {otherwise}",
        )


def mark(tensor: Any) -> None:
    sys.modules["torch"].autograd.graph.increment_version(tensor)


def mark_written(items: Iterable[Any]) -> None:
    for tensor in filter(_is_tensor, items):
        mark(tensor)
