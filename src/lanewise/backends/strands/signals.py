"""Lets Python handle signals while its main thread runs a launch, so that Ctrl-C stops that.

Every thread of a long launch calls `look` now and then. The main thread runs any pending handlers
there. If one raises, its exception is kept in the launch's **watch**, and all threads give up.
"""

from __future__ import annotations

import ctypes
import sys
import threading
from typing import Any

import numpy as np

from lanewise.backends.python_api import api_address, api_function
from lanewise.forks import in_each_child
from lanewise.language.atomics import atomic_load
from lanewise.language.native import foreign, memory
from lanewise.language.primitives import Integer
from lanewise.language.threads import local

# The words of a watch. The first three are an exception, as `PyErr_Fetch` gives it.
RAISED, VALUE, TRACEBACK, INTERPRETER = range(4)
WATCH_WORDS = 4
# The words of the interpreter. Its functions go by address, since an export has no Python.
_MAIN_THREAD, _TICK, _THREAD, _CLOCK, _LOCK, _UNLOCK, _HANDLE, _FETCH = range(8)
_FUNCTIONS = (
    "PyThread_get_thread_ident",
    "PyTime_MonotonicRaw" if sys.version_info >= (3, 13) else "_PyTime_GetMonotonicClock",
    "PyGILState_Ensure",
    "PyGILState_Release",
    "PyErr_CheckSignals",
    "PyErr_Fetch",
)
_TICK_BITS = 26  # 67 ms. Taking Python's lock from a busy thread takes 5.


def look(address: Integer) -> Integer:
    """Not zero if the launch must stop. `address` is that of its watch, or 0 if it has none."""
    if not address:
        return 0
    watch, now = memory(address), local(1, np.int64)
    python = memory(watch[INTERPRETER])
    if foreign(python[_THREAD], int) == python[_MAIN_THREAD] and not watch[RAISED]:
        now[0] = 0  # One of the two clocks returns the time, and the other stores it.
        returned = foreign(python[_CLOCK], int, now)
        tick = (now[0] or returned) >> _TICK_BITS
        if tick != python[_TICK]:
            python[_TICK] = tick
            state = foreign(python[_LOCK], np.int32)
            if foreign(python[_HANDLE], np.int32):
                foreign(python[_FETCH], None, watch, watch[VALUE:], watch[TRACEBACK:])
            foreign(python[_UNLOCK], None, state)
    return atomic_load(watch, RAISED)


interpreter = (ctypes.c_int64 * (_THREAD + len(_FUNCTIONS)))()
interpreter[_THREAD:] = list(map(api_address, _FUNCTIONS))
interpreter[_MAIN_THREAD] = threading.main_thread().ident or 0
_Watch = ctypes.c_int64 * WATCH_WORDS
_restore = api_function("PyErr_Restore", None, *[ctypes.c_void_p] * 3)


def new_watch() -> Any:
    return _Watch(0, 0, 0, ctypes.addressof(interpreter))


def raise_kept(watch: Any) -> None:
    if watch[RAISED]:
        _restore(*watch[:INTERPRETER])


@in_each_child
def _after_fork() -> None:
    interpreter[_MAIN_THREAD] = threading.get_ident()
