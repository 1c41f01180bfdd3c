"""What both vendors do to hold a kernel to `max_registers`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from lanewise.diagnostics import CompileError

_REMEDY = "Raise max_registers, or leave it out."


def cannot_cap(cap: int, reason: str) -> CompileError:
    return CompileError(f"The kernel cannot keep to max_registers={cap}. {reason}", _REMEDY)


def check_cap(cap: int | None, registers: int) -> None:
    """A code generator takes a cap as a wish, and may pass it with no more than a warning."""
    if cap is not None and registers > cap:
        raise cannot_cap(cap, f"It needs {registers}, even with spills.")


@contextmanager
def blaming_cap(cap: int | None, *symptoms: str) -> Iterator[None]:
    """An error that has one of `symptoms` in it is put down to the cap, if there is one."""
    try:
        yield
    except CompileError as error:
        if cap is None or not any(each in error.message for each in symptoms):
            raise
        raise cannot_cap(cap, error.message) from None
