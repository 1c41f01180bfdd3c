"""The devices of this process, and which of them a launch runs on."""

from __future__ import annotations

import atexit
import contextlib
import os
import re
import sys
import threading
from collections.abc import Mapping

from lanewise.backends.gpu.drivers import KINDS, driver_for, likely_drivers
from lanewise.backends.protocols import Device
from lanewise.compiler.cache import cached
from lanewise.diagnostics import KernelError, LanewiseError, LaunchError
from lanewise.runtime.arrays import View
from lanewise.targets import Target
from lanewise.targets.table import all_targets

DEFAULT_VARIABLE = "LANEWISE_PLACE"
_REAL_PLACES = rf"cpu|({'|'.join(KINDS)})(:(0|[1-9][0-9]{{0,3}}))?"
_devices: dict[str, Device] = {}
_lock = threading.Lock()


def check_name(place: object, source: str = "") -> str:
    if isinstance(place, str) and (re.fullmatch(_REAL_PLACES, place) or place in _simulated()):
        return place
    raise LaunchError(
        f"{source}{place!r} is not a place where kernels can run.",
        'The places are "cpu", "cuda" for NVIDIA and "hip" for AMD, "cuda:0", "hip:0" and so on, '
        'and "sim:" followed by the name of a GPU target, as in "sim:sm_90a".',
    )


def _simulated() -> dict[str, Target]:
    return {f"sim:{each}": each for each in all_targets() if each.register_bytes}


def default() -> str:
    """The place that the environment sets for host arrays, or an empty string."""
    return os.environ.get(DEFAULT_VARIABLE, "")


def device(place: str) -> Device:
    if place in KINDS:
        place = f"{place}:{driver_for(place).current_ordinal()}"
    if place not in _devices:
        with _lock:
            if place not in _devices:
                _devices[place] = _open(place)
    return _devices[place]


def _open(place: str) -> Device:
    if place == "cpu":
        from lanewise.backends.cpu.device import CpuDevice

        return CpuDevice(cached)
    if place.startswith("sim:"):
        from lanewise.backends.sim.device import SimulatedDevice

        return SimulatedDevice(_simulated()[place])
    kind, _, ordinal = place.partition(":")
    return driver_for(kind).open(int(ordinal))


def _works(place: str) -> bool:
    try:
        device(place)
    except LaunchError:
        return False
    return True


def local_devices() -> list[Device]:
    """Every device of this machine that kernels can run on, fastest first."""
    names: list[str] = []
    for driver in likely_drivers():
        with contextlib.suppress(LaunchError):
            names += (f"{driver.kind}:{ordinal}" for ordinal in range(driver.count()))
    return [device(name) for name in (*filter(_works, names), "cpu")]


def available_places() -> list[str]:
    """The places where kernels can run on this machine, fastest first."""
    return [*filter(_works, (driver.kind for driver in likely_drivers())), "cpu"]


def gpus_in_use() -> list[Device]:
    """Those on which any library in this process may have work. Asking starts no driver."""
    return [
        device(f"{driver.kind}:{ordinal}")
        for driver in likely_drivers()
        for ordinal in driver.ordinals_in_use()
    ]


def current_gpu() -> Device:
    """The current one of the first kind that is in use, or else of the first that there is."""
    in_use = (each.name.partition(":")[0] for each in gpus_in_use())
    if (kind := next(in_use, None) or available_places()[0]) not in KINDS:
        raise LaunchError("A stream belongs to a GPU, and there is none here.", "Leave it out.")
    return device(kind)


def choose(bound: str | None, passed: Mapping[str, View], captured: Mapping[str, View]) -> Device:
    """Where to run, given the place that the kernel is bound to and its arrays, by name."""
    on_devices = {
        view.place: name for name, view in (*captured.items(), *passed.items()) if view.place
    }
    if not on_devices:
        return device(bound or check_name(default() or "cpu", f"{DEFAULT_VARIABLE}="))
    (place, name), *others = on_devices.items()
    if others:
        raise LaunchError(
            f"`{name}` is on {place} and `{others[0][1]}` is on {others[0][0]}.",
            "Move the arrays to one device.",
        )
    if bound not in (None, place, place.partition(":")[0]):
        raise LaunchError(
            f"`{name}` is on {place}, and the kernel is bound to {bound}.", "Move the array."
        )
    on_host = [other for other, view in passed.items() if not view.place]
    if on_host and bound is None:
        raise LaunchError(
            f"`{name}` is on {place} and `{on_host[0]}` is on the host.",
            f'Move the arrays to one device, or launch with .on("{place}") to have them copied.',
        )
    return device(place)


def synchronize() -> None:
    """Wait for all kernels, print what they printed, and raise the error of one that failed."""
    for each in list(_devices.values()):
        each.synchronize()


@atexit.register
def _last_reports() -> None:
    try:
        synchronize()
    except LanewiseError as error:
        if isinstance(error, KernelError):
            print(f"KernelError: {error}", file=sys.stderr)


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    for name in [name for name in _devices if name != "cpu"]:
        del _devices[name]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
