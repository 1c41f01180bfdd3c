"""The devices of this process, and which of them a launch runs on."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import re
import sys
import threading
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from lanewise.backends.protocols import Device, Driver
from lanewise.compiler.cache import cached
from lanewise.diagnostics import KernelError, LanewiseError, LaunchError
from lanewise.forks import in_each_child
from lanewise.targets import registry
from lanewise.targets.built_in import HOST
from lanewise.targets.plugins import NumberedPlace, Place, Reference, resolve

if TYPE_CHECKING:
    from lanewise.runtime.arrays import View

DEFAULT_VARIABLE = "LANEWISE_PLACE"
_ORDINAL = r"0|[1-9][0-9]{0,3}"
_devices: dict[str, Device] = {}
_lock = threading.RLock()  # A device may open another as it is made.


def _declared(name: object, source: str = "") -> Place | NumberedPlace:
    if isinstance(name, str):
        kind, _, ordinal = name.partition(":")
        for plugin in registry.plugins():
            known: Mapping[str, Place | NumberedPlace] = plugin.names["place"]
            if name in known:
                return known[name]
            if isinstance(known.get(kind), NumberedPlace) and re.fullmatch(_ORDINAL, ordinal):
                return known[kind]
    raise LaunchError(
        f"{source}{name!r} is not a place where kernels can run.",
        "\n".join([f"The places are {_in_words()}.", *registry.problems()]),
    )


def _in_words() -> str:
    groups: dict[str, list[str]] = {}
    for name, place in registry.everything("place").items():
        spellings = [name, f"{name}:0", f"{name}:1"] if isinstance(place, NumberedPlace) else [name]
        groups.setdefault(name.partition(":")[0], []).extend(f'"{each}"' for each in spellings)
    return "; ".join(
        ", ".join(names[:2]) + " and so on" * (len(names) > 2) for names in groups.values()
    )


def check_name(place: Any, source: str = "") -> str:
    _declared(place, source)
    return str(place)


def _import(name: str, reference: Reference) -> Any:
    try:
        return resolve(reference)
    except LaunchError:
        raise
    except Exception as error:
        raise LaunchError(
            f"The device behind {name!r}, {reference}, could not be loaded.",
            f"{type(error).__name__}: {error}",
        ) from error


def default() -> str:
    """The place that the environment sets for host arrays, or an empty string."""
    return os.environ.get(DEFAULT_VARIABLE, "")


def device(name: str, source: str = "") -> Device:
    """`source` says where a name that may be wrong came from."""
    if name in _devices:
        return _devices[name]
    place = _declared(name, source)
    if isinstance(place, Place):
        make = functools.partial(_import(name, place.device), place, cached)
    elif name == place.name:
        return device(f"{name}:{_import(name, place.driver).current_ordinal()}")
    else:
        make = functools.partial(_import(name, place.driver).open, int(name.partition(":")[2]))
    with _lock:
        if name not in _devices:
            _devices[name] = make()
        return _devices[name]


def numbered(kind: str) -> NumberedPlace | None:
    """None unless it is a kind such as "cuda"."""
    place = registry.everything("place").get(kind)
    return place if isinstance(place, NumberedPlace) else None


def driver_of(kind: str) -> Driver | None:
    return _import(kind, place.driver) if (place := numbered(kind)) else None


def _likely_drivers() -> Iterator[tuple[str, Driver]]:
    for plugin in registry.plugins():
        for place in (each for each in plugin.places if isinstance(each, NumberedPlace)):
            try:
                driver: Driver = _import(place.name, place.driver)
            except LaunchError:  # Whoever names this place will be told.
                continue
            if driver.may_have_devices():
                yield place.name, driver


def _listed() -> list[str]:
    """The single places that are offered unasked. The host comes last."""
    known = registry.everything("place").values()
    return sorted((e.name for e in known if isinstance(e, Place) and e.listed), key=HOST.__eq__)


def works(place: str) -> bool:
    try:
        device(place)
    except LaunchError:
        return False
    return True


def local_devices() -> list[Device]:
    """Every device of this machine that kernels can run on, fastest first."""
    names: list[str] = []
    for kind, driver in _likely_drivers():
        with contextlib.suppress(LaunchError):
            names += (f"{kind}:{ordinal}" for ordinal in range(driver.count()))
    return [device(name) for name in filter(works, (*names, *_listed()))]


def available_places() -> list[str]:
    """The places where kernels can run on this machine, fastest first."""
    kinds = [kind for kind, _ in _likely_drivers()]
    return [name for name in (*kinds, *_listed()) if name == HOST or works(name)]


def gpus_in_use() -> list[Device]:
    """Those on which any library in this process may have work. Asking starts no driver."""
    return [
        device(f"{kind}:{ordinal}")
        for kind, driver in _likely_drivers()
        for ordinal in driver.ordinals_in_use()
    ]


def current_gpu() -> Device:
    """The current one of the first kind that is in use, or else of the first that there is."""
    in_use = [each.name.partition(":")[0] for each in gpus_in_use()]
    for kind in in_use or filter(works, (kind for kind, _ in _likely_drivers())):
        return device(kind)
    raise LaunchError("A stream belongs to a GPU, and there is none here.", "Leave it out.")


def of_dlpack(device_type: int) -> NumberedPlace | None:
    """The places whose memory DLPack gives this number, which is not one of the host's."""
    declared = (place for plugin in registry.plugins() for place in plugin.places)
    kinds = (each for each in declared if isinstance(each, NumberedPlace))
    return next((each for each in kinds if device_type in each.dlpack), None)


def holding(pointer: int) -> str:
    """Where a device's pointer lies, when nothing says whose device that is."""
    refusal = LaunchError(
        "The array says that it is on a GPU, and there is no driver for one here.",
        "Pass a host array.",
    )
    for kind, driver in _likely_drivers():
        try:
            if (ordinal := driver.ordinal_of(pointer)) is not None:
                return f"{kind}:{ordinal}"
        except LaunchError as error:
            refusal = error
    raise refusal


def choose(bound: str | None, passed: Mapping[str, View], captured: Mapping[str, View]) -> Device:
    """Where to run, given the place that the kernel is bound to and its arrays, by name."""
    on_devices = {
        view.place: name for name, view in (*captured.items(), *passed.items()) if view.place
    }
    if not on_devices:
        return device(bound or default() or HOST, f"{DEFAULT_VARIABLE}=")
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


@in_each_child
def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    for name in [name for name, each in _devices.items() if not each.sees_host_memory]:
        del _devices[name]
