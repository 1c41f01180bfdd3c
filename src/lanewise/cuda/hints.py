"""Wrappers that say which way a host array is copied."""

from __future__ import annotations

from typing import Any

import numpy as np


class ArgumentHint:
    def __init__(self, value: Any) -> None:
        self.value = value

    @property
    def passed(self) -> Any:
        return self.value


class In(ArgumentHint):
    """What the kernel writes to the array does not come back."""

    @property
    def passed(self) -> Any:
        is_on_host = type(self.value) in (np.ndarray, np.recarray, np.void, np.record)
        return self.value.copy() if is_on_host else self.value


class Out(ArgumentHint):
    """The array is copied in all the same, so the elements that are not written stay."""


class InOut(Out):
    """As for an array with no hint."""


def wrap_arg(value: Any, default: type[ArgumentHint] = InOut) -> ArgumentHint:
    """For an extension: `value` with its own hint, or else with `default`."""
    return value if isinstance(value, ArgumentHint) else default(value)
