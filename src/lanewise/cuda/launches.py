"""The launches that need Python around them: in debug mode, and with `extensions`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from lanewise import types
from lanewise.diagnostics import KernelError
from lanewise.runtime import places

Launch = Callable[..., None]
Binder = Callable[[Any], Launch]  # From the subscript.


def _as_raised(error: KernelError) -> KernelError:
    """The same error, which is also of the class that the kernel raised."""
    cls = error.raised or KernelError
    try:
        both: Any = type(cls.__name__, (KernelError, cls), {"__module__": cls.__module__})
        result: KernelError = both(error.message.partition(": ")[2], error.remedy, error.location)
    except TypeError:  # Its constructor wants something else.
        return error
    return result


def reporting(bind: Binder, place: str) -> Binder:
    """Each launch is waited for, and raises what its threads raised."""

    def launch(subscript: Any, *arguments: Any) -> None:
        try:
            bind(subscript)(*arguments)
            places.device(place).synchronize()
        except KernelError as error:
            raise _as_raised(error) from None

    return lambda subscript: functools.partial(launch, subscript)


def extended(bind: Binder, extensions: Sequence[Any]) -> Binder:
    """Each extension's `prepare_args` may replace an argument, and ask for a call afterwards."""

    def launch(subscript: Any, *arguments: Any) -> None:
        stream, afterwards, prepared = (*subscript, 0)[2], list[Launch](), []
        for argument in arguments:
            pair = types.typeof(getattr(argument, "passed", argument)), argument
            for extension in reversed(extensions):
                pair = extension.prepare_args(*pair, stream=stream, retr=afterwards)
            prepared.append(pair[1])
        bind(subscript)(*prepared)
        for action in afterwards:
            action()

    return lambda subscript: functools.partial(launch, subscript)
