"""Python's builtins that are not about numbers or containers: print, type and the like."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from lanewise.diagnostics import CompileError, MissingAttribute, NeedsConstant
from lanewise.diagnostics.sites import Formatted, Site
from lanewise.dialects import core
from lanewise.frontend import messages, objects
from lanewise.frontend.calls import evaluate_now
from lanewise.frontend.context import current
from lanewise.frontend.frames import Closure
from lanewise.frontend.reads import Step
from lanewise.frontend.values import (
    MAKE_CONSTANT,
    Method,
    Text,
    Tracked,
    is_constant,
    known,
    type_of,
)
from lanewise.language.registry import macro_for, register


@macro_for(print)
def print_line(*items: Any, sep: Any = " ", end: Any = "\n", flush: Any = False) -> None:
    separator = " " if sep is None else sep
    pieces = [piece for item in items for piece in (separator, item)][1:]
    template, values = messages.template([*pieces, "\n" if end is None else end])
    build = current().build
    build.emit(core.PRINT, values, site=Site(template, build.location))


def _text(piece: Formatted) -> Any:
    template, values = messages.template([piece])
    return Text([piece]) if values else template.fill([])


@macro_for(str)
def to_str(item: Any = "", /) -> Any:
    return _text(Formatted(item, "s"))


@macro_for(repr)
def to_repr(item: Any, /) -> Any:
    return _text(Formatted(item, "r"))


@macro_for(format)
def to_format(item: Any, spec: Any = "", /) -> Any:
    return _text(Formatted(item, "", spec))


macro_for(type)(lambda item, /: type_of(item))
register(objects.replace_fields, dataclasses.replace)


@macro_for(isinstance)
def is_instance(item: Any, classes: Any, /) -> Any:
    return evaluate_now(issubclass, type_of(item), classes)


@macro_for(callable)
def is_callable(item: Any, /) -> bool:
    return isinstance(item, Closure | Method) or callable(
        item.object if isinstance(item, Tracked) else item
    )


@macro_for(getattr)
def get_attribute(owner: Any, name: Any, /, *default: Any) -> Any:
    if not isinstance(name, str):
        raise CompileError("The name of an attribute must be a constant string.")
    tracer = current()
    try:
        return objects.attribute(tracer, owner, name)
    except MissingAttribute:
        if not default:
            raise
    if isinstance(owner, Tracked | ModuleType | type):
        tracer.recorder.read(owner, Step.APPLY, _Has(name))  # A later launch may find it.
    return default[0]


class _Has(NamedTuple):
    name: str

    def __call__(self, owner: Any) -> bool:
        return hasattr(owner, self.name)


@macro_for(hasattr)
def has_attribute(owner: Any, name: Any, /) -> bool:
    missing = object()
    return get_attribute(owner, name, missing) is not missing


def _float_limits(dtype: Any) -> Any:
    if np.issubdtype(dtype, np.inexact):
        return np.finfo(dtype)
    import ml_dtypes

    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def _at_compile_time(function: Callable[..., Any], meaning: Any = None) -> None:
    def body(*arguments: Any, **keywords: Any) -> Any:
        arguments = tuple(map(known, arguments))
        if not is_constant((arguments, keywords)):
            raise NeedsConstant(f"{function.__name__}() takes only constants here.", MAKE_CONSTANT)
        return evaluate_now(meaning or function, *arguments, **keywords)

    macro_for(function)(body)


for _function in (
    *(issubclass, sorted, ord, chr, bin, hex, frozenset),
    *(np.dtype, np.iinfo, np.issubdtype, np.result_type, np.promote_types),
):
    _at_compile_time(_function)
_at_compile_time(np.finfo, _float_limits)
