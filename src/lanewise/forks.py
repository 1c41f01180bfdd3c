"""Keeps a forked child usable. It has its parent's memory, but none of its other threads."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import TypeVar

_Lock = TypeVar("_Lock", "threading.Lock", "threading.RLock")
_register = getattr(os, "register_at_fork", lambda **_: None)  # Windows never forks.


def fork_safe(lock: _Lock) -> _Lock:
    """Make a fork wait for `lock`, so that no child finds it held by a thread that it lacks."""
    _register(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock


def in_each_child(function: Callable[[], object]) -> None:
    _register(after_in_child=function)
