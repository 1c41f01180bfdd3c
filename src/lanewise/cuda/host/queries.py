"""The devices that a program can choose among, and what they say of themselves.

Where kernels run on no GPU, there is one device all the same, which answers from its target.
"""

from __future__ import annotations

import ctypes
import functools
import operator
import os
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from lanewise.cuda.host import contexts, devices
from lanewise.cuda.host.contexts import Context
from lanewise.cuda.host.errors import CudaSupportError
from lanewise.runtime import places
from lanewise.targets import Target
from lanewise.targets.nvidia import Architecture, NvidiaTarget

# What a device of no NVIDIA architecture says. It has the features that numba gives that one.
_LIKE = 8, 0
_NEEDS = {"float16": (5, 3), "bfloat16": (8, 0), "fp8": (8, 9)}


def _attributes_of(target: Target, processors: int, capability: tuple[int, int]) -> dict[str, int]:
    limits = {"BLOCK": target.block_limits, "GRID": target.grid_limits}
    return {
        "MAX_THREADS_PER_BLOCK": target.block_threads,
        "MAX_THREADS_PER_MULTIPROCESSOR": target.block_threads,
        "WARP_SIZE": target.warp_size,
        "MULTIPROCESSOR_COUNT": processors,
        "COMPUTE_CAPABILITY_MAJOR": capability[0],
        "COMPUTE_CAPABILITY_MINOR": capability[1],
        **{
            f"MAX_SHARED_MEMORY_PER_{each}": target.shared_bytes
            for each in ("BLOCK", "BLOCK_OPTIN", "MULTIPROCESSOR")
        },
        **{
            f"MAX_{name}_DIM_{axis}": size
            for name, sizes in limits.items()
            for axis, size in zip("XYZ", sizes, strict=True)
        },
        **dict.fromkeys(("CAN_MAP_HOST_MEMORY", "MANAGED_MEMORY", "COOPERATIVE_LAUNCH"), 1),
    }


class Device:
    """It has cuda.h's attributes, such as MULTIPROCESSOR_COUNT. `with device:` selects it."""

    def __init__(self, place: str) -> None:
        self._place, self.id = place, 0

    @functools.cached_property
    def name(self) -> str:
        return f"Lanewise on {self._place}"

    @functools.cached_property
    def uuid(self) -> str:
        return "GPU-00000000-0000-0000-0000-000000000000"

    @functools.cached_property
    def compute_capability(self) -> tuple[int, int]:
        target = places.device(self._place).target
        if isinstance(target, NvidiaTarget):
            return divmod(Architecture.parse(target.name).number, 10)
        return _LIKE

    @property
    def _device(self) -> Device:
        """numba's `gpus` holds wrappers, and programs reach through them by this name."""
        return self

    def get_primary_context(self) -> Context:
        return contexts.context_at(self._place)

    def select(self) -> None:
        """Make it the thread's device."""

    def reset(self) -> None:
        self.get_primary_context().reset()

    def _attribute(self, name: str) -> int | None:
        """One that it has no figure for is 0, which is also how a driver says that it has none."""
        from lanewise.backends.nvidia.attributes import ATTRIBUTES

        runtime = places.device(self._place)
        typical = runtime.target.processors if runtime.target.simulated else os.cpu_count() or 1
        processors = getattr(runtime, "processors", typical)
        known = _attributes_of(runtime.target, processors, self.compute_capability)
        return known.get(name, 0 if name in ATTRIBUTES else None)

    def __getattr__(self, name: str) -> Any:
        if needed := _NEEDS.get(name.removeprefix("supports_")):
            return self.compute_capability >= needed
        if not name.isupper() or (value := self._attribute(name)) is None:
            raise AttributeError(f"A device has no attribute {name!r}.")
        setattr(self, name, value)
        return value

    def __enter__(self) -> Device:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and other._place == self._place

    def __hash__(self) -> int:
        return hash(self._place)

    def __repr__(self) -> str:
        return f"<CUDA device {self.id} {self.name!r}>"


class _Gpu(Device):
    """Asking it about itself makes no context, which would take memory on it."""

    _entered = threading.local()  # Its `stack` has what to make current again.

    def __init__(self, place: str, driver: Any) -> None:
        super().__init__(place)
        self.id, self._driver, self._names = int(place.partition(":")[2]), driver, driver.functions
        self._handle = driver.fetch(self._names.device_handle, self.id)

    @functools.cached_property
    def name(self) -> str:
        return str(self._driver.name_of(self._handle))

    @functools.cached_property
    def uuid(self) -> str:
        import uuid

        self._driver.call(self._names.device_uuid, found := (ctypes.c_uint8 * 16)(), self._handle)
        return f"GPU-{uuid.UUID(bytes=bytes(found))}"

    def select(self) -> None:
        runtime: Any = self.get_primary_context().runtime
        runtime.select()

    def __enter__(self) -> Device:
        previous = self._driver.fetch(self._names.get_context)
        self.select()
        vars(self._entered).setdefault("stack", []).append(previous)
        return self

    def __exit__(self, *_: object) -> None:
        self._driver.call(self._names.set_context, self._entered.stack.pop())


class _NvidiaGpu(_Gpu):
    @functools.cached_property
    def compute_capability(self) -> tuple[int, int]:
        return self.COMPUTE_CAPABILITY_MAJOR, self.COMPUTE_CAPABILITY_MINOR

    def _attribute(self, name: str) -> int | None:
        from lanewise.backends.nvidia.attributes import ATTRIBUTES

        if name not in ATTRIBUTES:
            return None
        found = self._driver.fetch(self._names.device_attribute, ATTRIBUTES[name], self._handle)
        return ctypes.c_int(found).value


def device_at(place: str) -> Device:
    """`place` is the full name of one, such as "cuda:0"."""
    kind = place.partition(":")[0]
    if not hasattr(driver := places.driver_of(kind), "functions"):
        return Device(place)
    return (_NvidiaGpu if kind == devices.NVIDIA else _Gpu)(place, driver)


class _Devices(Sequence[Device]):
    """It starts no driver until it is looked at."""

    @property
    def lst(self) -> list[Device]:
        if (driver := places.driver_of(place := devices.place())) is None:
            return [device_at(place)]
        return [device_at(f"{place}:{ordinal}") for ordinal in range(driver.count())]

    @property
    def current(self) -> Device:
        return get_current_device()

    def __getitem__(self, index: Any) -> Any:
        return self.lst[index]

    def __iter__(self) -> Iterator[Device]:
        return iter(self.lst)

    def __len__(self) -> int:
        return len(self.lst)

    def __str__(self) -> str:
        return ", ".join(map(repr, self))


gpus = _Devices()


def list_devices() -> Sequence[Device]:
    return gpus


def get_current_device() -> Device:
    return contexts.current_context().device


def select_device(device_id: int) -> Device:
    """Make a device the thread's own, for this and other libraries."""
    found = gpus.lst
    if not 0 <= operator.index(device_id) < len(found):
        raise NoSuchDevice(f"There is no device {device_id}. There are {len(found)}, from 0 on.")
    found[device_id].select()
    return found[device_id]


class NoSuchDevice(CudaSupportError, IndexError):
    pass


def close() -> None:
    """Wait for the devices, and hand freed memory back to their drivers.

    Their contexts stay, since other libraries share them. So do the arrays that are alive.
    """
    for context in contexts.opened():
        context.synchronize()
        context.reset()


def detect() -> bool:
    """Print what GPUs there are, and say whether kernels can run on any."""
    found = [each for each in gpus if isinstance(each, _Gpu)]
    usable = [each for each in found if places.works(each._place)]
    print(f"Found {len(found)} CUDA devices")
    for each in found:
        print(f"id {each.id}    {each.name}    [{'NOT ' * (each not in usable)}SUPPORTED]")
        details = {
            "Compute Capability": ".".join(map(str, each.compute_capability)),
            "PCI Device ID": each.PCI_DEVICE_ID,
            "PCI Bus ID": each.PCI_BUS_ID,
            "UUID": each.uuid,
            "Watchdog": "Enabled" if each.KERNEL_EXEC_TIMEOUT else "Disabled",
            "FP32/FP64 Performance Ratio": each.SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO,
        }
        print(*(f"{name:>32}: {value}" for name, value in details.items()), sep="\n")
    print(f"Summary:\n\t{len(usable)}/{len(found)} devices are supported")
    if not found:
        print(f"\tKernels run on {devices.place()}.")
    return bool(usable)


def is_float16_supported() -> bool:
    return True


def is_bfloat16_supported() -> bool:
    return bool(get_current_device().supports_bfloat16)


def is_fp8_supported() -> bool:
    return bool(get_current_device().supports_fp8)
