"""One way of launching one kernel. A launch runs in Python until it has been seen twice."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any, cast

from lanewise.backends.protocols import DeviceWithMemory
from lanewise.diagnostics import LanewiseError, LaunchError, Location, Span
from lanewise.frontend.source import definition_of
from lanewise.kernels.variants import Call, Choice, Variants
from lanewise.runtime import staging
from lanewise.runtime.configuration import Configuration

_MOST_SHORTCUTS = 64


class Launcher:
    """`announce` is given a faster function to call in place of this object, once there is one."""

    def __init__(
        self,
        variants: Variants,
        place: str | None,
        parse: Callable[[Any], Configuration],
        announce: Callable[[Callable[..., None]], None],
    ) -> None:
        self._variants = variants
        self._place = place
        self._parse = parse
        self._announce = announce
        self._state: list[Any] = [(), self._in_python]  # The native launcher reads this.
        self._native: Callable[..., None] | None = None
        self._sightings: Counter[Hashable] = Counter()

    def __call__(self, configuration: Any, /, *arguments: Any, **keywords: Any) -> None:
        (self._native or self._in_python)(configuration, *arguments, **keywords)

    def _in_python(self, configuration: Any, /, *arguments: Any, **keywords: Any) -> None:
        try:
            call = Call(
                self._parse(configuration),
                (*arguments, *keywords.values()),
                tuple(keywords),
                self._place,
            )
            if not call.configuration.empty:
                self._launch(call, self._variants.choose(call))
        except LanewiseError as error:
            if error.location is None:
                node, source = definition_of(self._variants.function).parsed
                error.locate(Location(source, Span(node.lineno)))
            # The error shows the user's own lines. Those of the compiler would only bury them.
            raise error.with_traceback(None) from error.__cause__

    def _launch(self, call: Call, choice: Choice) -> None:
        variant, binding, device = choice
        compiled, exact_axes = variant.compiled, call.configuration.exact_axes
        if exact_axes and (op := compiled.survey.cooperation) is not None:
            raise LaunchError(
                ".over() chooses the blocks itself, so it refuses a kernel whose threads work "
                "together through shared memory, barriers or warp operations.",
                "Launch it as kernel[grid, block](...).",
                op.location,
            )
        written = compiled.survey.written
        for read, view in binding.views.items():
            if view.readonly and read.word in written:
                remedy = "Pass an array that can be written. Those of JAX never can."
                raise LaunchError(
                    f"The kernel writes to `{read.name}`, which is read-only.",
                    remedy,
                    written[read.word],
                )
        compiled.warn(self._variants.warned)
        kernel = variant.on(device)
        limits = variant.limits(device, exact_axes, kernel.block_threads)
        variant.check_geometry(device, binding.words, limits)
        views = {read.word: view for read, view in variant.arrays(binding).items()}
        if device.sees_host_memory:
            device.launch(kernel, binding.words, 0)
        else:
            stream = call.configuration.stream
            staging.run(
                cast(DeviceWithMemory, device), kernel, binding.words, views, written, stream
            )
        by_default = self._place is None and not any(view.place for view in views.values())
        # "cuda" with no array to say which device may mean another one next time.
        if (
            any(view.place for view in views.values())
            or device.sees_host_memory
            or self._place == device.name
        ):
            self._learn(call, choice, limits, by_default)

    def _learn(self, call: Call, choice: Choice, limits: list[int], by_default: bool) -> None:
        variant, binding, device = choice
        key = variant, device.name, *map(type, binding.objects)
        self._sightings[key] += 1
        if self._sightings[key] != 2:
            if len(self._sightings) > 4 * _MOST_SHORTCUTS:
                self._sightings.clear()
            return
        from lanewise.runtime import launcher, shortcuts

        compiled = variant.compiled
        launch = shortcuts.Launch(
            device,
            variant.on(device),
            compiled.trace.reads,
            binding,
            compiled.survey.written,
            limits,
            variant.facts,
            len(call.arguments) - len(call.keywords),
            call.keywords,
            by_default,
        )
        if (shortcut := shortcuts.write(launch)) is not None:
            # A variant that assumes more is faster, and so is tried first.
            known = (
                *self._state[launcher.SHORTCUTS][1 - _MOST_SHORTCUTS :],
                (*shortcut, len(variant.doubts)),
            )
            self._state[launcher.SHORTCUTS] = tuple(sorted(known, key=lambda entry: entry[-1]))
            if self._native is None:
                self._native = shortcuts.native_entry(self._state)
                self._announce(self._native)
