"""Tells a machine with no NVIDIA GPU from one whose GPU cannot be used."""

from __future__ import annotations

import glob
import os

from lanewise.backends.gpu.drivers import DriverError
from lanewise.backends.nvidia import driver
from lanewise.backends.nvidia.attributes import ATTRIBUTES
from lanewise.diagnostics import LaunchError
from lanewise.targets import nvidia

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_STUB_LIBRARY, _NO_DEVICE = 34, 100
_VENDOR, _DISPLAY_CLASS = "0x10de", "0x03"
# A card that one of these drives, and that has no device file here, is another container's or a
# virtual machine's.
_OWNERS = "nvidia", "vfio-pci"
DEVICE_FILES, PCI_DEVICES = "/dev/nvidia[0-9]*", "/sys/bus/pci/devices/*"


def usable_gpus() -> int:
    """How many this process sees. A LaunchError says that there is one, and what is wrong."""
    visible = os.environ.get(_VISIBLE)
    if visible is not None and visible.strip()[:1] in ("", "-"):
        return 0
    if driver.unstarted() is None:
        if _has_hardware():
            raise LaunchError(
                "This machine has an NVIDIA GPU, and the library of its driver was not found.",
                "Install the NVIDIA driver.",
            )
        return 0
    try:
        count = driver.DRIVER.count()
    except DriverError as error:
        hidden = error.code == _NO_DEVICE and visible is not None
        if hidden or (error.code in (_STUB_LIBRARY, _NO_DEVICE) and not _has_hardware()):
            return 0
        raise
    if count and not any(map(_is_recent, range(count))):
        raise LaunchError("The NVIDIA GPUs here are too old. Lanewise needs sm_75 or later.")
    return count


def _is_recent(ordinal: int) -> bool:
    names, fetch = driver.DRIVER.functions, driver.DRIVER.fetch
    handle = fetch(names.device_handle, ordinal)
    major, minor = (
        fetch(names.device_attribute, ATTRIBUTES[f"COMPUTE_CAPABILITY_{part}"], handle)
        for part in ("MAJOR", "MINOR")
    )
    return nvidia.best_for_device(10 * major + minor) is not None


def _has_hardware() -> bool:
    return bool(glob.glob(DEVICE_FILES)) or any(map(_is_undriven_gpu, glob.glob(PCI_DEVICES)))


def _is_undriven_gpu(folder: str) -> bool:
    def says(name: str, start: str) -> bool:
        try:
            with open(os.path.join(folder, name)) as file:
                return file.read().startswith(start)
        except OSError:
            return False

    owner = os.path.basename(os.path.realpath(os.path.join(folder, "driver")))
    return says("vendor", _VENDOR) and says("class", _DISPLAY_CLASS) and owner not in _OWNERS
