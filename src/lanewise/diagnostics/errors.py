"""The errors that Lanewise raises. Each reads as a cause, the source lines, and a remedy."""

from __future__ import annotations

from typing import Any

from lanewise.diagnostics.locations import Location


class LanewiseError(Exception):
    """The base of every error here."""

    def __init__(self, message: str, remedy: str = "", location: Location | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.remedy = remedy
        self.location = location

    def locate(self, location: Location | None) -> None:
        """Point at `location`, unless a more exact place is known already."""
        if self.location is None:
            self.location = location

    def __str__(self) -> str:
        place = self.location.render() if self.location else ""
        return "\n".join(part for part in (self.message, place, self.remedy) if part)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.message,), self.__dict__


class CompileError(LanewiseError):
    """The kernel was refused when it was compiled."""


class NeedsConstant(CompileError):
    """A value must be known at compile time. Unrolling an enclosing loop may make it so."""


class BadValue(CompileError, ValueError):
    """A compile-time argument has the right type, and a value that is not allowed."""


class MissingAttribute(CompileError):
    """An object has no such attribute, at least in a kernel."""


class UnsupportedFeature(CompileError):
    """The kernel needs a feature that the target does not have."""

    def __init__(
        self,
        message: str,
        remedy: str = "",
        location: Location | None = None,
        *,
        feature: str = "",
        target: Any = None,
    ) -> None:
        super().__init__(message, remedy, location)
        self.feature = feature
        self.target = target
        self.others: list[UnsupportedFeature] = []

    def __str__(self) -> str:
        return "\n\n".join([super().__str__(), *map(str, self.others)])


class LaunchError(LanewiseError):
    """The launch was refused, and nothing ran."""


class KernelError(LanewiseError):
    """A thread failed while the kernel ran."""

    raised: type[BaseException] | None = None  # What Python would have raised there.

    def __reduce__(self) -> tuple[Any, ...]:
        return KernelError, (self.message,), self.__dict__ | {"raised": None}  # It may be local.


class PromotionWarning(UserWarning):
    """float64 arose from operands that are not float64."""
