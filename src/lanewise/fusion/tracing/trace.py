"""Traces one call of a fused function."""

from __future__ import annotations

import dataclasses
import sys
import traceback
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from lanewise.diagnostics import CompileError, LanewiseError, Location
from lanewise.frontend import annotations as annotated
from lanewise.frontend.dtypes import DType
from lanewise.frontend.reads import is_immutable
from lanewise.fusion import numpy_api
from lanewise.fusion.graph import Kind, Liberties, Node
from lanewise.fusion.tracing.recording import ACTIVE, Origin, Recording, is_library, location_in
from lanewise.fusion.tracing.scalars import Scalar
from lanewise.fusion.tracing.values import Traced, constant, fresh
from lanewise.fusion.tracing.watching import Source, Watcher, unwatched


class Trace(NamedTuple):
    recording: Recording
    results: list[Node]  # Each has memory of its own.
    updates: list[Node]  # The last versions of the inputs that are written.
    returned: str  # What the call returns, as an expression in which {k} is the result k.


def trace(
    function: Callable[..., Any],
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
    result_type: Callable[[Recording, DType], DType],
    liberties: Liberties,
) -> Trace:
    """`result_type` gives the type in which the caller's framework holds a result."""
    recording = Recording(sys._getframe(), liberties)
    token = ACTIVE.set(recording)
    watcher = Watcher(numpy_api.substitute)
    try:
        given, named = _arguments(watcher, recording.numbers, function, arguments, keywords)
        returned = watcher.watch(function, Source("function", "the function"))(*given, **named)
        results = _Results(recording, result_type)
        expression = results.expression(returned)
        updates = [each.in_memory() for each in recording.storages if each.writes]
        return Trace(recording, results.nodes, updates, expression)
    except LanewiseError as error:
        error.locate(_location_of(error))
        raise
    except Exception as error:
        message = f"{type(error).__name__}: {error}"
        raise CompileError(message, location=_location_of(error)) from error
    finally:
        ACTIVE.reset(token)
        recording.top = None
        watcher.forget()


def _location_of(error: Exception) -> Location | None:
    location, entry = None, error.__traceback__
    for frame, _ in traceback.walk_tb(entry):
        assert entry is not None
        if not is_library(frame.f_globals.get("__name__")):
            location = location_in(frame.f_code, entry.tb_lasti, location)
        entry = entry.tb_next
    return location


def _arguments(
    watcher: Watcher,
    numbers: dict[str, Origin],
    function: Any,
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
) -> tuple[list[Any], dict[str, Any]]:
    script, names, hints = watcher.script, ["argument"] * len(arguments), {}
    if isinstance(function, FunctionType):
        names = annotated.parameter_names(function, len(arguments), ())
        hints = annotated.hints(function)
    script.require(f"len(arguments) == {len(arguments)} and len(keywords) == {len(keywords)}")

    def watch(items: Any, variable: str, key: Any, name: str) -> Any:
        source = Source(variable, name, True, not annotated.is_const(hints.get(name)))
        item = watcher.item(items, source, key, name)
        if type(item) is Scalar:
            numbers[item.variable] = Origin(item.value, key)
        return item

    given = [watch(arguments, "arguments", key, name) for key, name in enumerate(names)]
    return given, {name: watch(keywords, "keywords", name, name) for name in keywords}


class _Results:
    def __init__(
        self, recording: Recording, result_type: Callable[[Recording, DType], DType]
    ) -> None:
        self.nodes: list[Node] = []
        self._recording, self._result_type = recording, result_type
        self._known: dict[int, tuple[Traced, str]] = {}

    def expression(self, item: Any) -> str:
        item, name = unwatched(item), self._recording.script.name
        if type(item) is Scalar:
            return item.variable
        if type(item) is Traced or isinstance(item, np.ndarray):
            return self._array(item if type(item) is Traced else fresh(constant(item)))
        if isinstance(item, tuple | list):
            items = f"[{', '.join(map(self.expression, item))}]"
            return f"{name(getattr(type(item), '_make', type(item)))}({items})"
        if isinstance(item, dict):
            pairs = (f"({name(key)}, {self.expression(each)})" for key, each in item.items())
            return f"dict([{', '.join(pairs)}])"
        if dataclasses.is_dataclass(item) and not isinstance(item, type):
            fields = {each.name: getattr(item, each.name) for each in dataclasses.fields(item)}
            return f"{name(_record)}({name(type(item))}, {self.expression(fields)})"
        if not is_immutable(item):
            raise CompileError(
                f"A fused function cannot return a {type(item).__name__}.",
                "Return arrays and numbers, alone or in tuples, lists, dicts and dataclasses.",
            )
        return name(item)

    def _array(self, array: Traced) -> str:
        if id(array) not in self._known:
            self._known[id(array)] = array, self._new_array(array)
        return self._known[id(array)][1]

    def _new_array(self, array: Traced) -> str:
        recording, storage = self._recording, array.storage
        if storage in recording.storages and not array.lenses:
            return recording.inputs[recording.storages.index(storage)].variable
        node = recording.graph.astype(array.node, self._result_type(recording, array.element))
        is_own = node is storage.memory and not storage.is_input
        if node in self.nodes or (node.kind in (Kind.INPUT, Kind.ASSIGN) and not is_own):
            node = recording.graph.own_copy(node)
        self.nodes.append(node)
        return f"{{{len(self.nodes) - 1}}}"


def _record(cls: type, fields: dict[str, Any]) -> Any:
    """Its `__post_init__` has run in the trace, and must not run again."""
    record: Any = object.__new__(cls)
    for name, item in fields.items():
        object.__setattr__(record, name, item)
    return record
