"""Attributes and construction of Python objects: modules, classes, named tuples and dataclasses."""

from __future__ import annotations

import dataclasses
import inspect
from functools import cached_property
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from lanewise.diagnostics import CompileError, MissingAttribute
from lanewise.frontend import either
from lanewise.frontend.context import current, macro
from lanewise.frontend.reads import Step
from lanewise.frontend.shapes import assemble
from lanewise.frontend.values import (
    DICTS,
    FIXED_CONTAINERS,
    Array,
    Coded,
    Either,
    Method,
    Number,
    Raised,
    Scoped,
    Tile,
    Tracked,
    describe,
    field_names,
    is_record,
    type_of,
)

if TYPE_CHECKING:
    from lanewise.frontend.tracer import Tracer

_PLAIN = frozenset({Number, Array, Tile, int, float, tuple})
_OPEN = Tracked, Coded  # Their classes are the user's.
_OF_THE_LANGUAGE = Number, Array, Tile, Coded, np.generic


def _is_ours(owner: Any) -> bool:
    name = owner.__name__ if isinstance(owner, ModuleType) else owner.__module__
    return name.partition(".")[0] == "lanewise"


def attribute(tracer: Tracer, owner: Any, name: str) -> Any:
    if isinstance(owner, _OF_THE_LANGUAGE) or type_of(owner) in DICTS:
        return tracer.language.attribute(owner, name)
    if type(owner) is Either:
        return either.attribute(owner, name)
    try:
        if isinstance(owner, ModuleType | type) and _is_ours(owner):
            return tracer.recorder.as_kept(getattr(owner, name))
        if isinstance(owner, Tracked | ModuleType | type):
            return tracer.recorder.read(owner, Step.ATTRIBUTE, name)
        if isinstance(owner, Scoped):
            raise AttributeError(name)
        if name in field_names(type(owner)) or not field_names(type(owner)):
            return getattr(owner, name)
        member = inspect.getattr_static(owner, name)
    except AttributeError:
        subject = describe(owner)
        fields = ", ".join(field_names(type_of(owner)))
        fixed = isinstance(owner, tuple) and hasattr(list, name)
        raise MissingAttribute(
            f"{subject[0].upper()}{subject[1:]} has no attribute `{name}`.",
            FIXED_CONTAINERS if fixed else fields and f"Its fields are {fields}.",
        ) from None
    except CompileError:
        raise
    except Exception as error:
        raise CompileError(f"Reading `{name}` raised {error!r}.") from error
    if name == "_replace":
        return Method(replace_fields, owner)
    found = attribute(tracer, type(owner), name)
    if isinstance(member, property | cached_property):
        getter = "fget" if isinstance(member, property) else "func"
        return tracer.call(attribute(tracer, found, getter), owner)
    return Method(found, owner) if isinstance(member, FunctionType) else found


def entries(tracer: Tracer, item: Any) -> dict[Any, Any]:
    """The keys and values of a dict, which may be the user's."""
    if not issubclass(type_of(item), dict):
        raise CompileError(f"A dict is needed here, and this is {describe(item)}.")
    if not isinstance(item, Tracked):
        return dict(item)
    read = tracer.recorder.read
    return {key: read(item, Step.ITEM, key) for key in read(item, Step.APPLY, tuple)}


def special_method(tracer: Tracer, owner: Any, name: str) -> Any:
    """The method `name` of the class of `owner`, bound, if it is written in Python."""
    if type(owner) in _PLAIN or not (isinstance(owner, _OPEN) or field_names(type(owner))):
        return None
    member = getattr(type_of(owner), name, None)
    # The methods that `dataclass` generates have no source.
    if not isinstance(member, FunctionType) or member.__code__.co_filename.startswith("<string"):
        return None
    if member.__module__ == "enum":  # The language has its own for those of flags.
        return None
    return Method(attribute(tracer, type_of(owner), name), owner)


@macro
def replace_fields(record: Any, /, **changes: Any) -> Any:
    cls = type_of(record)
    names = field_names(cls)
    if not names:
        raise CompileError(f"replace() takes a dataclass, and this is {describe(record)}.")
    if unknown := [name for name in changes if name not in names]:
        raise CompileError(f"{cls.__name__} has no field `{unknown[0]}`.")
    fields = [changes[n] if n in changes else attribute(current(), record, n) for n in names]
    return assemble(cls, names, fields)


def construct(tracer: Tracer, cls: type, arguments: tuple[Any, ...], keywords: Any) -> Any:
    if issubclass(cls, BaseException):
        return Raised(cls, arguments)
    names = field_names(cls)
    if not names:
        raise CompileError(
            f"A kernel cannot make an instance of {cls.__name__}.",
            "Use a named tuple or a frozen dataclass, or make the object outside the kernel.",
        )
    try:
        given = inspect.signature(cls).bind(*arguments, **keywords)
    except TypeError as error:
        raise CompileError(f"{cls.__name__}(): {error}.") from None
    given.apply_defaults()
    fields = dict(given.arguments)
    for field in dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ():
        supplied = field.name in keywords or field.name in names[: len(arguments)]
        if field.default_factory is not dataclasses.MISSING and not supplied:
            fields[field.name] = tracer.call(field.default_factory)
        fields.setdefault(field.name, field.default)
    if set(fields) != set(names) or special_method(tracer, assemble(cls, (), ()), "__init__"):
        raise CompileError(
            f"A kernel cannot run the custom constructor of {cls.__name__}.",
            "Work out the fields in a function, and pass them all.",
        )
    record = assemble(cls, names, [fields[name] for name in names])
    if is_record(record) and (check := special_method(tracer, record, "__post_init__")):
        tracer.call(check)
    return record
