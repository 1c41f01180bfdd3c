"""Source locations, and the errors that point at them."""

from lanewise.diagnostics.errors import (
    CompileError,
    KernelError,
    LanewiseError,
    LaunchError,
    MissingAttribute,
    NeedsConstant,
    PromotionWarning,
    UnsupportedFeature,
)
from lanewise.diagnostics.locations import Location, SourceText, Span

__all__ = [
    "CompileError",
    "KernelError",
    "LanewiseError",
    "LaunchError",
    "Location",
    "MissingAttribute",
    "NeedsConstant",
    "PromotionWarning",
    "SourceText",
    "Span",
    "UnsupportedFeature",
]
