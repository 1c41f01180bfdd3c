"""The built-in functions that stand between `kernel[...](...)` and a launch.

All of them share one C function. At first that is `PyObject_Vectorcall`, which simply calls the
repeater in Python. It has the signature of the native launcher, which takes its place once that has
been built, so even a `kernel[...]` that was stored earlier becomes fast.
"""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import Any, NamedTuple

from lanewise.backends.python_api import api_address, api_function
from lanewise.forks import in_each_child

_VARARGS, _ONE_ARGUMENT, _FASTCALL_WITH_KEYWORDS = 0x1, 0x8, 0x82
_MOST_SHORTCUTS = 64
_MOST_KINDS = 1024
# While it is false, launches earn no shortcuts, since their caller expects to need none.
COUNTING = ContextVar("lanewise counts launches", default=True)


_allocate = api_function("PyMem_RawMalloc", ctypes.c_void_p, ctypes.c_size_t)
_new_function = api_function(
    "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)


def _method_definition(name: bytes, function: str, flags: int) -> ctypes.Array[ctypes.c_int64]:
    """A PyMethodDef, then its name. It is never freed, since functions may outlive this module."""
    address = _allocate(40)
    words = (ctypes.c_int64 * 5).from_address(address)
    words[:] = [address + 32, api_address(function), flags, 0, int.from_bytes(name, "little")]
    return words


_LAUNCH = _method_definition(b"launch", "PyObject_Vectorcall", _FASTCALL_WITH_KEYWORDS)
_BRACKETS = _method_definition(b"getitem", "PyMethod_New", _ONE_ARGUMENT)
_OVER = _method_definition(b"over", "PyMethod_New", _VARARGS)


class Shortcut(NamedTuple):
    table: bytes
    kept: list[object]  # Everything whose address is in the table.
    kind: Hashable
    launcher: int  # The address of the native launcher.


class _Shortcuts:
    __slots__ = ("shortcuts",)  # The native launcher takes this to be the first field.
    shortcuts: tuple[Shortcut, ...]


class Repeater(_Shortcuts):
    """A subclass launches in Python when it is called with a configuration and the arguments."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self.shortcuts = ()
        self._sightings: dict[Hashable, int] = {}

    def binder(self, exact: bool) -> Callable[[Any], Callable[..., None]]:
        """What binds a configuration: its one argument, or with `exact` the tuple of them all."""
        launch = _new_function(_LAUNCH, self, None)
        binder: Callable[[Any], Any] = _new_function(_OVER if exact else _BRACKETS, launch, None)
        return binder

    def seen_twice(self, kind: Hashable) -> bool:
        """Count a launch in Python. A kind that runs only once is not worth a shortcut."""
        if not COUNTING.get():
            return False
        if len(self._sightings) > _MOST_KINDS:
            self.forget()
        self._sightings[kind] = count = self._sightings.get(kind, 0) + 1
        return count == 2

    def add(self, shortcut: Shortcut) -> None:
        """The newest is tried first, since a program has most likely moved on from the others."""
        for dropped in self.shortcuts[_MOST_SHORTCUTS - 1 :]:
            self._sightings.pop(dropped.kind, None)
        self.shortcuts = (shortcut, *self.shortcuts[: _MOST_SHORTCUTS - 1])
        _LAUNCH[1] = shortcut.launcher
        _with_shortcuts.add(weakref.ref(self, _with_shortcuts.discard))


# A WeakSet's callback is in Python, which discards a Ctrl-C that lands there.
_with_shortcuts: set[weakref.ref[Repeater]] = set()


@in_each_child
def _after_fork() -> None:
    """A child has neither its parent's GPU context nor the pinned memory of the doorbell."""
    for repeater in filter(None, [each() for each in list(_with_shortcuts)]):
        repeater.forget()
