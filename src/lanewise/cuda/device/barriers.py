"""Barriers, fences and sleeping."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.cuda.device.operands import cast, integer, named
from lanewise.frontend.context import current, macro
from lanewise.language import collectives, threads
from lanewise.language.primitives import Integer


@macro
def syncthreads() -> None:
    """Wait for the block's other threads, and see what they wrote."""
    threads.barrier()


@macro
def syncthreads_count(predicate: Any) -> Any:
    """`syncthreads`, which gives the number of threads whose `predicate` is true."""
    return current().call(collectives.barrier_count, integer(predicate, "Predicate", "biu"))


def syncthreads_and(predicate: Any) -> Integer:
    """`syncthreads`, which gives 1 if `predicate` is true in all threads, and else 0."""
    return np.int32(syncthreads_count(not predicate) == 0)


def syncthreads_or(predicate: Any) -> Integer:
    """`syncthreads`, which gives 1 if `predicate` is true in some thread, and else 0."""
    return np.int32(syncthreads_count(bool(predicate)) != 0)


def _fence(name: str, scope: str) -> Any:
    summary = f"Order this thread's accesses, as seen from the whole {scope}."
    return named(name, summary, lambda: threads.fence(scope))


threadfence = _fence("threadfence", "device")
threadfence_block = _fence("threadfence_block", "block")
threadfence_system = _fence("threadfence_system", "system")


@macro
def nanosleep(ns: Any) -> None:
    """Give way to other threads for about `ns` nanoseconds."""
    current().call(threads.sleep, cast(ns, np.uint32))
