"""A cached property that several threads can work out at once, each for its own object."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

_Value = TypeVar("_Value")


def concurrent_property(function: Callable[[Any], _Value]) -> cached_property[_Value]:
    made = cached_property(function)
    vars(made)["lock"] = contextlib.nullcontext()  # Python 3.11 has one lock for all instances.
    return made
