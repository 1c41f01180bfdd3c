"""Opens the devices whose classes do not take a place and the cache."""

from typing import Any


def cpu(place: Any, cached: Any) -> Any:
    from lanewise.backends.cpu.device import CpuDevice

    takes_place = "place" in CpuDevice.__init__.__code__.co_varnames
    return CpuDevice(*[place] * takes_place, cached)


def simulated(place: Any, cached: Any) -> Any:
    from lanewise.backends.sim.device import SimulatedDevice

    takes_place = "place" in SimulatedDevice.__init__.__code__.co_varnames
    return SimulatedDevice(*((place, cached) if takes_place else (place.target,)))
