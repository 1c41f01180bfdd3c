"""One way of launching one kernel. A launch runs in Python until its kind has been seen twice."""

from __future__ import annotations

from typing import Any, cast

import numpy as np

from lanewise.backends.protocols import DeviceWithMemory, Loaded
from lanewise.diagnostics import LanewiseError, LaunchError
from lanewise.kernels import residency
from lanewise.kernels.variants import COMPILING, Call, Choice, Variants
from lanewise.runtime import dynamo, gradients, places, staging
from lanewise.runtime.arrays import Resident
from lanewise.runtime.repeater import Repeater

_KEEP = "To keep the gradient, make the kernel a lanewise.torch_operator() with a backward pass."


class Launcher(Repeater):
    def __init__(self, variants: Variants, place: str | None, exact: bool) -> None:
        super().__init__()
        self._variants = variants
        self._place = place
        self._exact = exact

    @dynamo.hiding
    def __call__(self, subscript: Any, /, *arguments: Any, **keywords: Any) -> None:
        try:
            call = self._variants.call(subscript, arguments, keywords, self._place, self._exact)
            if not call.configuration.empty:
                self._launch(call, self._variants.choose(call))
        except LanewiseError as error:
            raise for_the_user(error, self._variants) from error.__cause__

    def _launch(self, call: Call, choice: Choice) -> None:
        variant, device, words = choice.variant, choice.device, choice.binding.words
        refuse_misuse(call, choice)
        variant.compiled.warn(self._variants.warned)
        kernel = choice.load()
        if kernel.program.cooperative:
            residency.require_resident(choice, kernel)
        written, objects = variant.compiled.survey.written, choice.binding.objects
        gradients.mark_written(
            objects[each.index] for each in choice.arrays if each.word in written
        )
        if device.sees_host_memory:
            device.launch(kernel, words, 0)
        else:
            views = {read.word: view for read, view in choice.arrays.items()}
            stream = call.configuration.stream
            staging.run(cast(DeviceWithMemory, device), kernel, words, views, written, stream)
            if not staging.can_be_repeated(kernel, words, views):
                return
        self._learn(call, choice, kernel)

    def choose(
        self, subscript: Any, arguments: tuple[Any, ...], named: dict[str, Any]
    ) -> Choice | None:
        """What such a launch would run. None if its grid is empty."""
        call = self._variants.call(subscript, arguments, named, self._place, self._exact)
        return None if call.configuration.empty else self._variants.choose(call)

    def _learn(self, call: Call, choice: Choice, kernel: Loaded) -> None:
        variant, binding, device = choice.variant, choice.binding, choice.device
        by_arrays = any(view.place for view in choice.arrays.values())
        setting = places.default() if self._place is None and not by_arrays else None
        kind = variant, device.name, setting, *map(_kind_of, binding.objects)
        if not self.seen_twice(kind):
            return
        with COMPILING:
            from lanewise.runtime import shortcuts

            launch = shortcuts.Launch(
                device,
                kernel,
                variant.compiled.trace.reads,
                binding,
                choice.arrays,
                variant.compiled.survey.written,
                choice.limits,
                [each.facts for each in (*choice.rivals, variant)],
                call.positional,
                call.keywords,
                setting,
                not by_arrays and (self._place or setting) != device.name,
                variant.compiled.trace.location,
            )
            if (shortcut := shortcuts.write(launch, kind)) is not None:
                self.add(shortcut)


def for_the_user(error: LanewiseError, variants: Variants) -> LanewiseError:
    """The error shows the user's own lines. Those of the compiler would only bury them."""
    if error.location is None:
        error.locate(variants.location())
    return error.with_traceback(None)


def _kind_of(item: Any) -> object:
    """What a shortcut tells apart, beyond what a variant does."""
    if isinstance(item, np.ndarray):
        return type(item), item.dtype.char, item.dtype.byteorder
    if isinstance(item, Resident):
        return type(item), item._memory[2].view.readonly
    return type(item)


def refuse_misuse(call: Call, choice: Choice) -> None:
    survey = choice.variant.compiled.survey
    if call.configuration.exact_axes and (op := survey.cooperation) is not None:
        raise LaunchError(
            ".over() chooses the blocks itself, so it refuses a kernel whose threads work "
            "together through shared memory, barriers or warp operations.",
            "Launch it as kernel[grid, block](...).",
            op.location,
        )
    for read in choice.arrays:
        gradients.refuse_followed(read.name, choice.binding.objects[read.index], "a kernel", _KEEP)
    for read, view in choice.binding.views.items():
        if view.readonly and read.word in survey.written:
            raise LaunchError(
                f"The kernel writes to `{read.name}`, which is read-only.",
                "Pass an array that can be written. Those of JAX never can.",
                survey.written[read.word],
            )
        for word, check in choice.variant.compiled.program.described:
            if word == read.word:
                check(choice.binding.words, read.name)
