"""The threads that share a large launch. They are native, and never hold Python's lock.

`dispatch` and `serve` are in the kernel language. The caller of `dispatch` works too, so a launch
never waits for a helper to wake. Helpers spin briefly after a job, and then sleep on a lock.
"""

from __future__ import annotations

import ctypes
import os
import threading
from typing import Any

import numpy as np

from lanewise.backends.protocols import Cached
from lanewise.backends.python_api import api_function
from lanewise.backends.strands import signals
from lanewise.backends.strands.host_functions import load_native
from lanewise.diagnostics import LaunchError
from lanewise.forks import in_each_child
from lanewise.language.atomics import (
    atomic_add,
    atomic_exchange,
    atomic_load,
    atomic_max,
    atomic_store,
)
from lanewise.language.native import address_of, foreign, memory
from lanewise.language.primitives import Integer
from lanewise.language.threads import local
from lanewise.targets.launch_record import EXTENT, WATCH

# The words of the pool. Those that threads fight over are a cache line apart.
DISPATCH, HELPERS, STARTED, BUSY, LAST_JOB, RUN, WORDS, PARTS, OUTCOME, NEVER_FREE = range(10)
OPEN_JOB, NEXT_PART, WORKING = 16, 32, 48
FIRST_HELPER = 64  # Each has two words: whether it sleeps, and its lock.
_MOST_THREADS = 1024
PARTS_PER_THREAD = 16
_LONGEST_PART, _MOST_PARTS = 8, 2.0**40  # In units of WORTH_SHARING. Ctrl-C waits for a part.
_SPINS = 100_000
_NAP_MICROSECONDS = 20
WORTH_SHARING = 1 << 21  # Threads times their cost. Below it, waking helpers takes longer.


def _work(job: Any) -> None:
    parts, watch = job[PARTS], memory(job[WORDS])[WATCH]
    while (part := atomic_add(job, NEXT_PART, 1)) < parts and not signals.look(watch):
        if outcome := foreign(job[RUN], int, job[WORDS], part, parts):
            atomic_max(job, OUTCOME, outcome)


def dispatch(address: Integer, run: Integer, words: Integer, shared_from: Integer) -> Integer:
    """`shared_from` is how many of the kernel's threads are WORTH_SHARING."""
    record, alone = memory(words), local(NEXT_PART + 1, np.int64)
    threads = float(record[EXTENT]) * float(record[EXTENT + 1]) * float(record[EXTENT + 2])
    brief_parts = int(min(threads / float(_LONGEST_PART * shared_from), _MOST_PARTS))
    is_busy = atomic_exchange(memory(address), BUSY, 1)  # With another of Python's threads.
    pool = memory(address_of(alone) if is_busy else address)
    pool[RUN], pool[WORDS] = run, words
    pool[PARTS] = max(PARTS_PER_THREAD * (memory(address)[HELPERS] + 1), brief_parts)
    pool[NEXT_PART] = pool[OUTCOME] = 0
    if is_busy:
        _work(pool)
        return pool[OUTCOME]
    pool[LAST_JOB] += 1
    atomic_store(pool, OPEN_JOB, pool[LAST_JOB])
    for helper in range(FIRST_HELPER, FIRST_HELPER + 2 * pool[HELPERS], 2):
        if atomic_load(pool, helper) and atomic_exchange(pool, helper, 0):
            foreign("PyThread_release_lock", None, pool[helper + 1])
    _work(pool)
    atomic_store(pool, OPEN_JOB, 0)
    spins = 0
    while atomic_load(pool, WORKING):
        spins += 1
        if spins > _SPINS:
            signals.look(record[WATCH])
            foreign(
                "PyThread_acquire_lock_timed",
                np.int32,
                pool[NEVER_FREE],
                _NAP_MICROSECONDS,
                np.int32(0),
            )
    outcome = pool[OUTCOME]
    atomic_store(pool, BUSY, 0)
    return outcome


def serve(address: Integer) -> Integer:
    pool = memory(address)
    own = FIRST_HELPER + 2 * atomic_add(pool, STARTED, 1)
    done = spins = 0
    while atomic_load(pool, HELPERS):
        job = atomic_load(pool, OPEN_JOB)
        spins += 1
        if job and job != done:
            atomic_add(pool, WORKING, 1)
            if atomic_load(pool, OPEN_JOB) == job:
                _work(pool)
            atomic_add(pool, WORKING, -1)
            done, spins = job, 0
        elif spins > _SPINS:
            atomic_store(pool, own, 1)
            # If a job came just now, its caller may or may not have seen the flag.
            if atomic_load(pool, OPEN_JOB) in (0, done) or not atomic_exchange(pool, own, 0):
                foreign("PyThread_acquire_lock", np.int32, pool[own + 1], np.int32(1))
            spins = 0
    return 0


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_count() -> int:
    text = os.environ.get("LANEWISE_CPU_THREADS")
    if not text:
        return min(usable_cores(), _MOST_THREADS)
    if not text.isdecimal() or not 1 <= int(text) <= _MOST_THREADS:
        raise LaunchError(f"LANEWISE_CPU_THREADS must be from 1 to {_MOST_THREADS}, not {text!r}.")
    return int(text)


def _held_lock() -> int:
    lock: int = api_function("PyThread_allocate_lock", ctypes.c_void_p)()
    api_function("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(lock, 1)
    return lock


class Pool:
    def __init__(self, cached: Cached) -> None:
        self._cached = cached
        size = 8 * (FIRST_HELPER + 2 * _MOST_THREADS)
        # Never freed, since helpers may still be reading it while Python shuts down.
        self.address: int = api_function(
            "PyMem_RawCalloc", ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t
        )(1, size)
        self._words = (ctypes.c_int64 * (size // 8)).from_address(self.address)
        self._forget_threads()
        in_each_child(self._forget_threads)

    def _forget_threads(self) -> None:
        ctypes.memset(self.address, 0, ctypes.sizeof(self._words))
        self._lock = threading.Lock()

    def started(self) -> int:
        """The address of `dispatch`, once the helpers exist."""
        words = self._words
        with self._lock:
            if not words[DISPATCH]:
                helpers = thread_count() - 1
                entry, helper_entry = load_native(self._cached, dispatch, serve)
                words[HELPERS], words[NEVER_FREE] = helpers, _held_lock()
                for helper in range(helpers):
                    words[FIRST_HELPER + 2 * helper + 1] = _held_lock()
                start = api_function(
                    "PyThread_start_new_thread", ctypes.c_ulong, ctypes.c_void_p, ctypes.c_void_p
                )
                words[DISPATCH] = entry  # First, so that after a Ctrl-C none is started twice.
                for _ in range(helpers):
                    start(helper_entry, self.address)
        return int(words[DISPATCH])
