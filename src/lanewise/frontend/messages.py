"""Splits text with run-time values into a template for the host, and the values a thread sends."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise.diagnostics import CompileError
from lanewise.diagnostics.sites import Field, Formatted, Template
from lanewise.frontend.context import current
from lanewise.frontend.reads import Step
from lanewise.frontend.values import Coded, Number, Text, Tracked, describe, is_constant, is_time
from lanewise.ir import Value
from lanewise.targets import launch_record

_MOST_VALUES = launch_record.FAULT_WORDS - launch_record.FAULT_VALUES


def template(pieces: Sequence[Any]) -> tuple[Template, list[Value]]:
    """Each piece is a string, a `Formatted`, or anything else, which is shown as `str` would."""
    values: list[Value] = []

    def split(item: Any, conversion: str = "s") -> Any:
        if isinstance(item, Number):
            values.extend(item.parts)
            return Field(item.dtype.scalar_type, item.type.weak)
        if isinstance(item, Coded) and is_time(item):
            values.append(item.code)
            return Field(item.sort)
        if isinstance(item, Text):
            return Template(tuple(map(piece, item.pieces)))
        if isinstance(item, Tracked):
            return _Shown(
                current().recorder.read(item, Step.APPLY, repr if conversion == "r" else str)
            )
        if is_constant(item):
            return item
        if isinstance(item, tuple):
            return tuple.__new__(type(item), [split(each, "r") for each in item])
        raise CompileError(
            f"A kernel cannot print {describe(item)}.", "Print numbers, strings and tuples of them."
        )

    def piece(item: Any) -> Any:
        if isinstance(item, Formatted):
            return Formatted(split(item.item, item.conversion), item.conversion, split(item.spec))
        return item if type(item) is str else Formatted(split(item), "s")

    result = Template(tuple(map(piece, pieces)))
    if len(values) > _MOST_VALUES:
        raise CompileError(
            f"One message can hold at most {_MOST_VALUES} run-time values.", "Print them in a loop."
        )
    try:
        result.fill([1] * len(values))
    except (ValueError, TypeError) as error:
        raise CompileError(
            f"This cannot be formatted: {error}.", "Use a format that suits its type."
        ) from None
    return result, values


class _Shown(str):
    """Text that stands for an object, and so takes no quotes."""

    def __repr__(self) -> str:
        return str(self)
