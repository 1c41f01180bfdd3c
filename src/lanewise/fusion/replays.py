"""Finishes the script of a call: it checks the arrays, allocates, launches and returns."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

from lanewise.backends.protocols import Device, DeviceWithMemory, Gpu
from lanewise.diagnostics import LaunchError
from lanewise.frontend.dtypes import UINT8, DType
from lanewise.fusion import overlaps, packing
from lanewise.fusion.frameworks import frameworks_of, leading_framework
from lanewise.fusion.graph import Kind, Number, Shape
from lanewise.fusion.kernels import kernel_for
from lanewise.fusion.planning.expressions import Buffer
from lanewise.fusion.plans import Plan, Step, form_of
from lanewise.fusion.recordings import Recordings
from lanewise.fusion.tracing.recording import Input
from lanewise.fusion.tracing.trace import Trace
from lanewise.fusion.writing.source import Region, Workspace
from lanewise.kernels import parallel
from lanewise.kernels.kernel import Kernel
from lanewise.runtime import places
from lanewise.runtime.arrays import Memory, view_of

Replay = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]
_LONG_PLAN = 8  # From so many dispatches, they are compiled, given memory and launched together.


def device_for(traced: Trace, bound: str | None) -> Device:
    given = [each for each in traced.recording.inputs if each.variable]
    passed, captured = ({e.name: e.view for e in given if e.passed == own} for own in (True, False))
    return places.choose(bound, passed, captured)


class _Writer:
    def __init__(self, traced: Trace, plan: Plan, device: Device) -> None:
        self.traced, self.plan, self.device = traced, plan, device
        self.script, self.inputs = traced.recording.script, traced.recording.inputs
        self.framework = leading_framework(self.script, self.inputs)
        self.streams = {type(self.framework): self.script.variable(self.framework.stream())}
        self.stream = self.streams[type(self.framework)]
        self.waits = not self.framework.keeps_order
        # For each buffer: the variables with its address and its stream, and its place.
        self.memory: dict[object, tuple[str, str, str | None]] = {}
        self.arrays: dict[object, str] = {}  # Those that the call allocates.

    def check_inputs(self) -> None:
        script, recording, addresses = self.script, self.traced.recording, []
        frameworks = frameworks_of(script, self.inputs)
        for position, (given, storage) in enumerate(
            zip(self.inputs, recording.storages, strict=True)
        ):
            if not given.variable:
                self.memory[position] = self._constant(given)
                addresses.append("0")
                continue
            own = frameworks[position]
            addresses.append(address := own.check(given))
            if self.device.target.register_bytes:
                script.require(f"{address} & 15 == {given.view.pointer & 15}")
            if storage.writes and hasattr(given.item, "flags"):
                script.require(f"getattr({given.variable}.flags, 'writeable', True)")
            if storage.writes:
                own.note_write(given)
            if own.place and type(own) not in self.streams:
                self.streams[type(own)] = script.variable(own.stream())
            self.waits |= not own.keeps_order
            self.memory[position] = (
                address,
                self.streams[type(own)] if own.place else "None",
                own.place,
            )
        overlaps.require_same_overlaps(recording, addresses)

    def _constant(self, given: Input) -> tuple[str, str, str | None]:
        array, place = given.item, self.framework.place
        if not place:
            self.script.name(array)  # That keeps it alive.
            return str(given.view.pointer), "None", None
        copy = self.framework.allocator(array.shape, given.view.dtype, False)()
        view, device = cast(Any, view_of(copy)), cast(DeviceWithMemory, self.device)
        device.copy_in(view.pointer, given.view.pointer, array.nbytes, view.stream)
        device.wait(view.stream)
        self.script.name(copy)
        return str(view.pointer), self.stream, place

    def allocate(self, key: object, shape: Shape, dtype: DType, zeroed: bool = False) -> None:
        script, make = self.script, self.framework.allocator(shape, dtype, zeroed)
        self.arrays[key] = array = script.variable(f"{script.name(make)}()", script.work)
        address = (
            script.variable(self.framework.address(array), script.work) if math.prod(shape) else "0"
        )
        self.memory[key] = address, self.stream, self.framework.place

    def _argument(self, item: Region | Workspace | Number) -> str:
        if isinstance(item, Number):
            return item.variable or self.script.name(item.value)
        if isinstance(item, Workspace):
            self.allocate(key := object(), *item)
            offset = 0
        else:
            key, offset, node = item.buffer, item.offset, item.buffer.node
            if node.kind is Kind.INPUT:
                key = node.detail
            elif key not in self.memory:
                self.allocate(key, node.shape, node.dtype)
        return self._memory(item, key, offset)

    def _memory(self, item: Region | Workspace, key: object, offset: int) -> str:
        address, stream, place = self.memory[key]
        form = self.script.name(form_of(item, place))
        start = f"{address} + {offset}" if offset else address
        return f"{self.script.name(Memory)}(({start}, {stream}, {form}))"

    def _kernel(self, step: Step) -> Kernel:
        return kernel_for(step.written).on(self.device.name)

    def _call(self, step: Step, argument: Callable[[Any], str]) -> str:
        launch = self.script.name(self._kernel(step)[step.written.grid])
        return f"{launch}({', '.join(map(argument, step.written.arguments))})"

    def launch(self, step: Step, still_needed: set[Buffer]) -> None:
        self.script.work.append(self._call(step, self._argument))
        # A framework that keeps order gives memory out again only after the kernels that use it.
        for key in [key for key in self.arrays if key not in still_needed and not self.waits]:
            self.script.work.append(f"del {self.arrays.pop(key)}")

    def _launch_one_by_one(self, results: Sequence[Buffer]) -> None:
        last_use = {
            each.buffer: position
            for position, step in enumerate(self.plan.dispatches)
            for each in step.written.arguments
            if isinstance(each, Region)
        } | dict.fromkeys(results, math.inf)
        for position, step in enumerate(self.plan.dispatches):
            self.launch(step, {key for key in self._buffers(step) if last_use[key] > position})

    def _launch_together(self, results: Sequence[Buffer]) -> None:
        """All memory is allocated first. The launches then depend on nothing but its addresses."""
        script, steps, place = self.script, self.plan.dispatches, self.framework.place
        parallel.compile_ahead(
            partial(self._kernel(step)._choice_for, step.written.grid, step.examples(place))
            for step in steps
            if 0 not in step.written.grid
        )
        homes, sizes = packing.pack(steps, results)
        for buffer in results:
            self.allocate(buffer, buffer.node.shape, buffer.node.dtype)
        for name, size in (pair for pair in sizes.items() if pair[1]):
            self.allocate(name, (size,), UINT8, zeroed=name == packing.ZEROS)
        given: dict[str, None] = {}  # The variables that the launches take.

        def argument(item: Region | Workspace | Number) -> str:
            if isinstance(item, Number):
                given.update({item.variable: None} if item.variable else {})
                return self._argument(item)
            key, offset = homes.get(packing.key_of(item), (packing.key_of(item), 0))
            if isinstance(item, Region):
                node, offset = item.buffer.node, offset + item.offset
                key = node.detail if node.kind is Kind.INPUT else key
            given[self.memory[key][0]] = None
            return self._memory(item, key, offset)

        calls = [self._call(step, argument) for step in steps]
        names = "".join(f"{each}, " for each in given if each.isidentifier())
        launches = script.subroutine(f"{self.stream}, given", [f"({names}) = given", *calls])
        numbers = self.traced.recording.numbers
        # Floats that are equal may not be the same, and those that are passed tend to change.
        is_exact = all(type(numbers[each].value) is int for each in given if each in numbers)
        if place and isinstance(self.device, Gpu) and is_exact:
            launches = Recordings(launches, self.device)
        script.work.append(f"{script.name(launches)}({self.stream}, ({names}))")

    def write(self) -> Replay:
        self.check_inputs()
        results = [self.plan.structure.buffer(node) for node in self.traced.results]
        is_uniform = len(self.streams) == 1 and all(
            place == self.framework.place for _, _, place in self.memory.values()
        )
        if len(self.plan.dispatches) >= _LONG_PLAN and is_uniform and not self.waits:
            self._launch_together(results)
        else:
            self._launch_one_by_one(results)
        for buffer in (each for each in results if each not in self.arrays):
            self.allocate(buffer, buffer.node.shape, buffer.node.dtype)
        if self.waits and self.framework.place:
            wait = cast(DeviceWithMemory, self.device).wait
            self.script.work += (
                f"{self.script.name(wait)}({each})" for each in self.streams.values()
            )
        finished = (self.framework.finished(self.arrays[each], each.node.shape) for each in results)
        self.script.work.append(f"return {self.traced.returned.format(*finished)}")
        return self.script.function()

    def _buffers(self, step: Step) -> list[Buffer]:
        """Those that are allocated, or will be for this step."""
        regions = (each.buffer for each in step.written.arguments if isinstance(each, Region))
        return [*regions, *(key for key in self.arrays if isinstance(key, Buffer))]


def replay_for(traced: Trace, plan: Plan, device: Device, bound: str | None) -> Replay:
    script = traced.recording.script
    if bound is None and not any(each.view.place for each in traced.recording.inputs):
        script.require(f"{script.name(places.default)}() == {script.name(places.default())}")
    return _Writer(traced, plan, device).write()


def never_matches() -> LaunchError:
    return LaunchError(
        "Something that the function reads is different each time that it is read.",
        "Pass it as an argument.",
    )
