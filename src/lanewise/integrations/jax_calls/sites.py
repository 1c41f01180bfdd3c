"""One launch in a program of XLA's, whose arrays are parts of that program's buffers."""

from __future__ import annotations

import ctypes
import dataclasses
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax

from lanewise.backends.strands.host_device import HostDevice, raise_failure
from lanewise.diagnostics import KernelError
from lanewise.integrations.jax_calls import handler, targets
from lanewise.kernels import residency
from lanewise.kernels.kernel import Kernel
from lanewise.kernels.rehearsal import rehearse
from lanewise.kernels.tuning.decorator import Autotuned
from lanewise.kernels.tuning.trials import Launch
from lanewise.kernels.variants import COMPILING, Choice
from lanewise.runtime import shortcuts
from lanewise.runtime.arrays import Form, Memory, View
from lanewise.targets.launch_record import BEYOND, LOWEST, POINTER

_APART = 1 << 48  # Between the made-up addresses of buffers, before XLA has any.


class Platform(NamedTuple):
    """What a program is compiled for."""

    name: str  # JAX's.
    kind: str | None = None  # That of our places, such as "cuda", unless it is the host.
    ordinal: int = 0  # The device that the program most likely runs on.

    def place(self, ordinal: int | None = None) -> str | None:
        return self.kind and f"{self.kind}:{self.ordinal if ordinal is None else ordinal}"


@dataclasses.dataclass(frozen=True)
class Slot:
    """An array argument. The pointer of its view counts from the start of the buffer."""

    buffer: int
    view: View


class Site:
    """Its buffers are numbered from 0 in the slots of `launch`."""

    def __init__(self, kernel: Kernel | Autotuned, launch: Launch, platform: Platform) -> None:
        self._kernel, self._launch, self._platform = kernel, launch, platform
        leaves = jax.tree.leaves((launch.arguments, launch.keywords))
        self._slots = [each for each in leaves if isinstance(each, Slot)]
        self._choices: dict[int, Choice] = {}  # By device.
        count = 1 + max((each.buffer for each in self._slots), default=0)
        self._made_up = [_APART * (1 + number) for number in range(count)]
        given, self._made_up_slots = self._at(self._made_up, platform.ordinal, None)
        # It is None if the grid is empty.
        self.choice = rehearse(kernel, given, timed=False)

    @property
    def written(self) -> set[int]:
        """The buffers that the kernel writes to."""
        if self.choice is None:
            return set()
        words, objects = self.choice.variant.compiled.survey.written, self.choice.binding.objects
        items = (objects[read.index] for read in self.choice.arrays if read.word in words)
        return {self._made_up_slots[id(e)].buffer for e in items if id(e) in self._made_up_slots}

    def publish(self, positions: Sequence[int]) -> int:
        """The key of a custom call that has each buffer at these positions. Results come last."""
        self._positions = positions
        code = self.choice.variant.compiled.llvm if self.choice else ""
        words = self.choice.binding.words if self.choice else ()
        digest = zlib.crc32(repr((code, words, positions)).encode())
        key, self._words = targets.add_site(self._in_python, digest)
        # A tuned kernel is timed at its first run, since only then are there values to work on.
        if self.choice and isinstance(self._kernel, Kernel):
            self._prepare(self.choice, self._made_up, self._made_up_slots, self._platform.ordinal)
        return key

    def _at(
        self, addresses: Sequence[int], ordinal: int, stream: int | None
    ) -> tuple[Launch, dict[int, Slot]]:
        """The launch on buffers at these addresses, and the slot of each array, by its id."""
        place, slots = self._platform.place(ordinal), {}

        def placed(item: Any) -> Any:
            if not isinstance(item, Slot):
                return item
            address, form = addresses[item.buffer], Form(item.view._replace(place=place))
            array = Memory((address + item.view.pointer, stream, form))
            slots[id(array)] = item
            return array

        arguments, keywords = jax.tree.map(placed, (self._launch.arguments, self._launch.keywords))
        return self._launch._replace(arguments=arguments, keywords=keywords), slots

    def _prepare(
        self, choice: Choice, addresses: Sequence[int], slots: dict[int, Slot], ordinal: int
    ) -> None:
        """Let the handler repeat this launch, unless it takes something that only Python can do."""
        device, variant, kernel = choice.device, choice.variant, choice.load()
        if kernel.program.cooperative:
            residency.require_resident(choice, kernel)
        if not device.sees_host_memory and not all(each.place for each in choice.arrays.values()):
            return
        if ordinal >= handler.MOST_DEVICES or any(each % handler.ALIGNMENT for each in addresses):
            return
        words, shifts = list(choice.binding.words), list[int]()
        for read in choice.binding.views:
            slot = slots.get(id(choice.binding.objects[read.index]))
            if slot and 0 not in slot.view.shape:
                for word in (read.word + each for each in (POINTER, LOWEST, BEYOND)):
                    words[word] -= addresses[slot.buffer]
                    shifts += word, self._positions[slot.buffer]
        location, facts = variant.compiled.trace.location, [variant.facts]
        launch = shortcuts.Launch(
            device,
            kernel,
            (),
            choice.binding,
            (),
            {},
            choice.limits,
            facts,
            0,
            (),
            None,
            False,
            location,
        )
        with COMPILING:
            shortcut = shortcuts.write(launch, None, for_python=False)
        if shortcut is None:
            return
        if isinstance(device, HostDevice):
            device.prepare(kernel, words)
        self._choices[ordinal] = choice  # It keeps captured arrays alive.
        table = memoryview(targets.forever(shortcut).table).cast("q").tolist()
        lists = [ctypes.addressof(targets.lasting_words(each)) for each in (table, words, shifts)]
        prepared = handler.Prepared(0, lists[0], len(words), lists[1], len(shifts) // 2, lists[2])
        self._words[1 + ordinal] = ctypes.addressof(targets.lasting_words(prepared))

    def _in_python(
        self, buffers: list[int], ordinal: int, stream: int, record: int, outcome: int, faults: int
    ) -> None:
        """With `faults` the kernel has run and failed. With a `record` it is ready to be run."""
        if not record:
            self._launch_afresh([buffers[each] for each in self._positions], ordinal, stream)
            return
        choice = self._choices[ordinal]
        try:
            if faults:
                raise_failure(outcome, faults)
            choice.device.report(stream)
            words = targets.words_at(record)[: len(choice.binding.words)]
            choice.device.launch(choice.variant.on(choice.device), words, stream)
        except KernelError as error:
            error.locate(choice.variant.compiled.trace.location)
            raise

    def _launch_afresh(self, addresses: list[int], ordinal: int, stream: int) -> None:
        launch, slots = self._at(addresses, ordinal, stream if self._platform.kind else None)
        if ordinal not in self._choices and (choice := rehearse(self._kernel, launch, timed=True)):
            self._prepare(choice, addresses, slots, ordinal)
        kernel = self._kernel.on(launch.place) if launch.place else self._kernel
        bound = kernel.over(launch.subscript) if launch.exact else kernel[launch.subscript]
        bound(*launch.arguments, **launch.keywords)
