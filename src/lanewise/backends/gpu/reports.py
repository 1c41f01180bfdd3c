"""The host's end of the channels through which a GPU's threads fail and print.

Threads report into device memory, and ring a doorbell in host memory. A launch reads the doorbell,
so it learns of a report without waiting for the GPU, and a graph replay reports like any launch.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

import numpy as np

from lanewise.backends import channels
from lanewise.backends.gpu.drivers import Driver, Numbers
from lanewise.backends.protocols import DeviceWithMemory, Loaded
from lanewise.targets import launch_record


class Words:
    """Copies a few words to and from a device, which must be current, and waits for that."""

    def __init__(self, device: DeviceWithMemory, driver: Driver) -> None:
        self._device, self._driver = device, driver
        self._stream = 0  # The default one would wait for the others, and ruin a capture.

    def allocate(self, count: int, first: Sequence[int]) -> int:
        """The address of `count` new words, which start with `first`."""
        self.write(address := self._device.allocate(8 * count), first)
        return address

    def write(self, address: int, words: Sequence[int]) -> None:
        create = self._driver.functions.create_stream
        self._stream = self._stream or self._driver.fetch(create, Numbers.NON_BLOCKING)
        data = np.array(words, np.uint64)
        self._device.copy_in(address, data.ctypes.data, data.nbytes, self._stream)
        self._device.wait(self._stream)

    def read(self, address: int, count: int) -> list[int]:
        data = np.empty(count, np.int64)
        self._device.copy_out(data.ctypes.data, address, data.nbytes, self._stream)
        self._device.wait(self._stream)
        return list(data.tolist())


class Reports:
    """Each channel is opened for the first kernel that needs it. Callers must take turns."""

    def __init__(self, words: Words, driver: Driver) -> None:
        self._words, self._driver = words, driver
        # A pointer, so that shortcuts written before the channel is opened come to see it.
        self.doorbell = ctypes.pointer(ctypes.c_int64())
        self.faults = self.output = 0

    def open_for(self, kernel: Loaded) -> None:
        if kernel.reports and not self.faults:
            self.doorbell.contents, on_device = self._driver.shared_word()
            self.faults = self._words.allocate(launch_record.FAULT_WORDS, [on_device, 0])
        if kernel.prints and not self.output:
            self.output = self._words.allocate(channels.OUTPUT_ALLOCATION, [0])

    def deliver(self) -> None:
        """Print and raise what there is, once the device has been waited for."""
        if not self.doorbell[0]:
            return
        words, self.doorbell[0] = self._words, 0
        if self.output and (requested := words.read(self.output, 1)[0]):
            records = words.read(self.output + 8, channels.words_to_read(requested))
            words.write(self.output, [0])
            channels.print_output(requested, records)
        if error := channels.fault(words.read(self.faults, launch_record.FAULT_WORDS)):
            words.write(self.faults + 8 * launch_record.CLAIMED, [0])
            raise error
