"""Compiles many kernels at once.

One thread traces one after another, since tracing holds the GIL. LLVM and the driver's assembler
release it, so other threads take each kernel on from there.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from lanewise.backends.protocols import Gpu
from lanewise.backends.strands.pool import usable_cores
from lanewise.kernels.variants import COMPILING, Choice, Variant

_MOST_THREADS = 16


def _generate(choice: Choice) -> None:
    code = choice.variant.compiled.code
    if isinstance(choice.device, Gpu):
        choice.device.preload(code)


@contextmanager
def generating() -> Iterator[Callable[[Choice], Future[None]]]:
    """Gives a function that starts on the code of a kernel that has been traced."""
    pool = ThreadPoolExecutor(min(usable_cores(), _MOST_THREADS), "lanewise-compile")

    def start(choice: Choice) -> Future[None]:
        _ = choice.variant.compiled.llvm
        return pool.submit(_generate, choice)

    with COMPILING:  # The workers run under it too, so a fork waits for them.
        try:
            yield start
        finally:
            pool.shutdown(cancel_futures=True)


def compile_ahead(choices: Iterable[Callable[[], Choice]]) -> None:
    """Each function traces a kernel, unless that has been done."""
    started: dict[Variant, Future[None]] = {}
    with generating() as start:
        for choice in (choose() for choose in choices):
            is_wanted = not (choice.device.runs_ir or choice.device.name in choice.variant.loaded)
            if is_wanted and choice.variant not in started:
                started[choice.variant] = start(choice)
        for future in started.values():
            future.result()
