"""Where `lanewise.cuda` runs: on NVIDIA's GPUs if there are any, and otherwise on the CPU."""

from __future__ import annotations

import functools
import os
import sys
import threading
import warnings

from lanewise.backends.protocols import Gpu
from lanewise.cuda import config
from lanewise.cuda.host.errors import CudaSupportError, NoGpuWarning
from lanewise.diagnostics import LaunchError
from lanewise.forks import in_each_child
from lanewise.runtime import places
from lanewise.targets.built_in import HOST

NVIDIA = "cuda"
_PACKAGE = os.path.dirname(places.__file__).removesuffix("runtime")
_NOTICE = (
    "There is no NVIDIA GPU here, so lanewise.cuda runs kernels on the CPU, with bounds checks. "
    f"Set {places.DEFAULT_VARIABLE}={HOST} to choose that without this notice."
)
_notice_given = threading.Lock()  # Whoever takes it gives the notice, and keeps it.


def place() -> str:
    """The place that launches are bound to. "cuda" stands for the thread's current GPU."""
    if chosen := places.default():
        return places.check_name(chosen, f"{places.DEFAULT_VARIABLE}=")
    if _has_gpu():
        return NVIDIA
    if _notice_given.acquire(blocking=False):
        warnings.warn(_NOTICE, NoGpuWarning, stacklevel=_depth_of_user())
    return HOST


def _depth_of_user() -> int:
    frame, depth = sys._getframe(1), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, depth = frame.f_back, depth + 1
    return depth


@functools.cache
def _has_gpu() -> bool:
    """One that is there and cannot be used is an error. Asking makes no context on it."""
    from lanewise.backends.nvidia import presence

    try:
        if config.DISABLE_CUDA:
            raise LaunchError("CUDA is disabled due to setting NUMBA_DISABLE_CUDA=1.")
        return presence.usable_gpus() > 0
    except LaunchError as error:
        elsewhere = f"To run on the CPU, set {places.DEFAULT_VARIABLE}={HOST}."
        raise CudaSupportError(error.message, f"{error.remedy} {elsewhere}".strip()) from None


@in_each_child
def _after_fork() -> None:
    """A child cannot use the driver that its parent started, and must find that out."""
    if _has_gpu.cache_info().currsize and _has_gpu():
        _has_gpu.cache_clear()


def is_available() -> bool:
    """Whether there is a GPU that kernels can run on. Neither the CPU nor a simulator counts."""
    try:
        if chosen := places.default():
            if isinstance(places.device(chosen), Gpu):
                return True
        return _has_gpu()
    except LaunchError:
        return False


def cuda_error() -> str | None:
    """Why the GPU of this machine cannot be used, if it cannot."""
    try:
        _has_gpu()
    except LaunchError as error:
        return error.message
    return None
