"""Launches that the driver has captured, and repeats in one call."""

from __future__ import annotations

import contextlib
import ctypes
import weakref
from collections.abc import Callable

from lanewise.backends.gpu.drivers import Driver, Numbers
from lanewise.diagnostics import LaunchError


def _destroy(driver: Driver, handle: int) -> None:
    with contextlib.suppress(LaunchError):  # A forked child has no driver.
        driver.status(driver.functions.destroy_instance, handle)


class Graph:
    """What `launch` queues on the stream that it is given. The device must be current."""

    def __init__(self, driver: Driver, launch: Callable[[int], object]) -> None:
        names, captured = driver.functions, ctypes.c_uint64()
        with contextlib.ExitStack() as made:
            stream = driver.fetch(names.create_stream, Numbers.NON_BLOCKING)
            made.callback(driver.status, names.destroy_stream, stream)
            # In this mode, other threads may go on with whatever they are doing.
            driver.call(names.begin_capture, stream, Numbers.RELAXED_CAPTURE)
            try:
                launch(stream)
            finally:
                driver.call(names.end_capture, stream, ctypes.byref(captured))
                made.callback(driver.status, names.destroy_graph, captured.value)
            self.handle = driver.fetch(names.instantiate_graph, captured.value, 0)
        weakref.finalize(self, _destroy, driver, self.handle).atexit = False
