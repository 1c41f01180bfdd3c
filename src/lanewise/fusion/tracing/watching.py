"""Notes all that a traced function reads from the running program, so that each call can check it.

The function runs as a copy whose globals, cells and arguments are stand-ins. Through those it finds
traced arrays in place of real ones, and our namespace in place of NumPy.
"""

from __future__ import annotations

import builtins
import enum
import functools
import logging
import random
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from types import CellType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from lanewise.diagnostics import CompileError
from lanewise.frontend.reads import is_immutable, same_value
from lanewise.fusion.tracing.recording import Input, Origin, is_library, recording
from lanewise.fusion.tracing.scalars import BINARY, COMPARISONS, Scalar, is_number, plain
from lanewise.fusion.tracing.values import Traced, of_input
from lanewise.runtime.arrays import dense_view, is_tracer, view_of

_CHANGING = np.random.Generator | np.random.RandomState | random.Random
_READING_METHODS = frozenset({"get", "keys", "values", "items", "index", "count", "copy"})
_READING_SPECIALS = frozenset({"__getitem__", "__len__", "__contains__"})
_NATIVE_CONTAINERS = dict, MappingProxyType, deque  # Their methods cannot run on a stand-in.


class Source(NamedTuple):
    """Where a call finds an object."""

    variable: str
    name: str  # For messages.
    passed: bool = False  # Whether it comes through an argument.
    loose: bool = False  # Whether a number there is passed at run time.


class Watcher:
    """`substitute` gives what stands for one of NumPy's modules or functions."""

    def __init__(self, substitute: Callable[[Any], Any]) -> None:
        self.script = recording().script
        self._substitute = substitute
        self._seen: dict[int, tuple[Any, Source, Any]] = {}
        self._steps: dict[str, Any] = {}

    def forget(self) -> None:
        """Stand-ins have cycles, and the user's arrays must not wait for those to be collected."""
        self._seen.clear()
        self._steps.clear()

    def step(self, item: Any, parent: Source, path: str, name: str = "") -> Any:
        """The stand-in for `item`, which `path` reaches. In that, {} is the parent."""
        expression = path.format(parent.variable)
        if expression not in self._steps:
            variable = self.script.variable(expression)
            self._steps[expression] = self.watch(item, Source(variable, name, *parent[2:]))
        return self._steps[expression]

    def attribute(self, owner: Any, parent: Source, name: str) -> Any:
        key = self.script.name(name)
        try:
            item = getattr(owner, name)
        except AttributeError:
            self.script.require(f"not hasattr({parent.variable}, {key})")
            raise
        return self.step(item, parent, f"getattr({{}}, {key})", f"{parent.name}.{name}")

    def item(self, owner: Any, parent: Source, key: Any, name: str = "") -> Any:
        if isinstance(owner, Mapping) and key not in owner:
            self.script.require(f"{self.script.name(key)} not in {parent.variable}")
        path = f"{{}}[{key if type(key) is int else self.script.name(key)}]"
        return self.step(owner[key], parent, path, name or f"{parent.name}[{key!r}]")

    def watch(self, item: Any, source: Source) -> Any:
        script, variable = self.script, source.variable
        if is_number(item) and source.loose:
            script.require(f"type({variable}) is {script.name(type(item))}")
            recording().numbers[variable] = Origin(item)
            return Scalar(item, variable)
        if is_immutable(item) and not (source.loose and isinstance(item, tuple)):
            name = script.name(item)
            script.require(f"{variable} is {name} or {script.name(same_value)}({variable}, {name})")
            return item
        if id(item) in self._seen:
            _, first, stand_in = self._seen[id(item)]
            script.require(f"{variable} is {first.variable}")
            return stand_in
        stand_in = self._stand_in(item, source)
        self._seen[id(item)] = item, source, stand_in
        return stand_in

    def _stand_in(self, item: Any, source: Source) -> Any:
        script, variable = self.script, source.variable
        if isinstance(item, _CHANGING) or any(item is each for each in (np.random, random, time)):
            raise changing(f"`{source.name}`")
        if _is_opaque(item):
            script.require(f"{variable} is {script.name(item)}")
            return self._substitute(item)
        script.require(f"type({variable}) is {script.name(type(item))}")
        if isinstance(item, FunctionType):
            return self._function(item, source)
        if isinstance(item, MethodType):
            parts = (self.attribute(item, source, name) for name in ("__func__", "__self__"))
            return MethodType(*parts)
        if isinstance(item, functools.partial):
            function, given, named = (
                self.attribute(item, source, name) for name in ("func", "args", "keywords")
            )
            return functools.partial(function, *given, **named)
        if isinstance(item, tuple):
            script.require(f"len({variable}) == {len(item)}")
            return tuple.__new__(type(item), (self.item(item, source, k) for k in range(len(item))))
        if isinstance(item, np.vectorize):
            return self._substitute(np.vectorize)(
                self.attribute(item, source, "pyfunc"), item.otypes
            )
        if hasattr(type(item), "is_fused"):
            return self.attribute(item, source, "function")
        if type(item) in (Traced, Scalar):
            raise CompileError(
                f"`{source.name}` is left over from an earlier trace of a fused function.",
                "Return it from that function, and do not keep it anywhere else.",
            )
        view = dense_view(item.shape, item.dtype, True) if is_tracer(item) else view_of(item)
        if view is not None:
            return of_input(Input(item, view, variable, source.name, source.passed))
        return Watched(item, source, self)

    def _function(self, function: FunctionType, source: Source) -> FunctionType:
        code, scope, variable = function.__code__, function.__globals__, source.variable
        self.script.require(
            f"{variable}.__code__ is {self.script.name(code)} "
            f"and {variable}.__globals__ is {self.script.name(scope)}"
        )
        cells = function.__closure__ or ()
        copy = FunctionType(code, _Globals(scope, self), closure=tuple(CellType() for _ in cells))
        self._seen[id(function)] = function, source, copy  # A cell may lead back to it.
        vars(copy).update(vars(function), lanewise_original=function)
        captured = Source(variable, source.name)
        for position, (name, cell) in enumerate(zip(code.co_freevars, cells, strict=True)):
            if cell != CellType():
                item, path = cell.cell_contents, f"{{}}.__closure__[{position}].cell_contents"
                assert copy.__closure__ is not None
                copy.__closure__[position].cell_contents = (
                    item if name == "__class__" else self.step(item, captured, path, name)
                )
        if function.__defaults__:
            copy.__defaults__ = self.attribute(function, captured, "__defaults__")
        if function.__kwdefaults__:
            copy.__kwdefaults__ = dict(self.attribute(function, captured, "__kwdefaults__"))
        return copy


def changing(what: str) -> CompileError:
    return CompileError(
        f"{what} gives something new each time, and a fused function is traced only once.",
        "Call it outside, and pass the result as an argument.",
    )


def _is_opaque(item: Any) -> bool:
    """Whether it is a library's, with nothing in it that a program changes."""
    if isinstance(item, ModuleType):
        return is_library(item.__name__)
    if isinstance(item, FunctionType):
        return is_library(item.__globals__.get("__name__"))
    if isinstance(item, type):
        return is_library(item.__module__) or issubclass(item, BaseException | enum.Enum)
    if isinstance(item, MethodType | functools.partial | np.vectorize):
        return False
    if hasattr(type(item), "is_fused") or hasattr(item, "__self__"):
        return isinstance(getattr(item, "__self__", 0), ModuleType | None)
    is_routine = callable(item) and type(item).__module__.partition(".")[0] in ("numpy", "lanewise")
    return is_routine or isinstance(item, logging.Logger) or type(item).__name__ == "dtype"


class _Globals(dict[str, Any]):
    def __init__(self, real: dict[str, Any], watcher: Watcher) -> None:
        super().__init__(__builtins__=builtins, __name__=real.get("__name__"))
        self.real, self._watcher = real, watcher

    def __missing__(self, name: str) -> Any:
        source = Source(self._watcher.script.name(self.real), "")
        return self._watcher.item(self.real, source, name, name)


class Watched:
    """Stands for an object, a class, a module, a list or a dict of the user's.

    One that the trace itself has made has no source. Only its class is watched.
    """

    __slots__ = ("_class", "_item", "_source", "_watcher")

    def __init__(
        self, item: Any, source: Source | None, watcher: Watcher, cls: Watched | None = None
    ) -> None:
        for name, value in zip(self.__slots__, (cls, item, source, watcher), strict=True):
            object.__setattr__(self, name, value)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._item)

    def __getattr__(self, name: str) -> Any:
        item = self._item
        if self._source is None:
            found = getattr(item, name)
            is_method = isinstance(found, MethodType) and found.__self__ is item
            return MethodType(self._class.__getattr__(name), self) if is_method else found
        reads = isinstance(item, _NATIVE_CONTAINERS) and name in _READING_METHODS
        if reads or type(item) in (list, dict):
            return getattr(self._contents() if name in _READING_METHODS else item, name)
        return self._watcher.attribute(item, self._source, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._changed(value), name, value)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._changed(value)[key] = value

    def _changed(self, value: Any) -> Any:
        if self._source is not None:
            raise CompileError(
                f"A fused function cannot change `{self._source.name}`, since it is traced only "
                "once.",
                "Return the value, or assign to an array's elements, as in x[...] = value.",
            )
        return self._item

    def _contents(self) -> Any:
        """A plain list or dict of stand-ins."""
        item, source, script = self._item, self._source, self._watcher.script
        if isinstance(item, Mapping):
            script.require(f"list({source.variable}) == {script.name(list(item))}")
            return {key: self._watcher.item(item, source, key) for key in item}
        items = tuple(item)
        return list(self._watcher.step(items, source, "tuple({})", source.name))

    def _special(self, name: str, *arguments: Any, **keywords: Any) -> Any:
        """What Python would do with the special method `name`."""
        method = getattr(type(self._item), name, None)
        if isinstance(method, FunctionType) and not _is_opaque(method):
            return self.__getattr__(name)(*arguments, **keywords)
        if self._source is not None and isinstance(self._item, list | dict | set):
            return getattr(self._contents(), name)(*arguments, **keywords)
        if method is None:
            raise TypeError(f"a {type(self._item).__name__} has no {name}")
        if self._source is not None and name in _READING_SPECIALS:  # Each call asks again.
            keys, spell = plain(arguments), self._watcher.script.name
            path = f"{spell(method)}({', '.join(['{}', *map(spell, keys)])})"
            return self._watcher.step(
                method(self._item, *keys), self._source, path, self._source.name
            )
        return method(self._item, *map(unwatched, arguments), **keywords)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if not isinstance(self._item, type):
            return self._special("__call__", *arguments, **keywords)
        cls: Any = self._item
        if not isinstance(cls.__init__, FunctionType):
            return cls(*arguments, **keywords)
        made = Watched(object.__new__(cls), None, self._watcher, self)
        if cls.__init__.__code__.co_filename.startswith("<"):  # That of a dataclass.
            made._item.__init__(*arguments, **keywords)
        else:
            made.__getattr__("__init__")(*arguments, **keywords)
        return made

    def __getitem__(self, key: Any) -> Any:
        if self._source is None or not isinstance(self._item, list | Mapping) or type(key) is slice:
            return self._special("__getitem__", key)
        return self._watcher.item(self._item, self._source, plain(key))

    def __iter__(self) -> Any:
        if self._source is not None and not isinstance(self._item, Iterator):
            return iter(self._contents())
        if self._source is not None:
            raise changing(f"`{self._source.name}`")
        return iter(self._special("__iter__"))

    def __bool__(self) -> bool:
        if self._source is None:
            return bool(self._item)
        return bool(self._watcher.step(bool(self._item), self._source, "bool({})"))

    def __instancecheck__(self, item: Any) -> bool:
        return isinstance(item, self._item)


def _forward(name: str) -> None:
    setattr(Watched, name, lambda self, *arguments: self._special(name, *arguments))


for _name in (*BINARY, *(f"r{name}" for name in BINARY), *COMPARISONS):
    _forward(f"__{_name}__")
for _name in "matmul rmatmul neg abs len contains hash repr enter exit".split():
    _forward(f"__{_name}__")


def unwatched(item: Any) -> Any:
    """A list or a dict becomes a plain one of stand-ins, and any other object itself again."""
    if type(item) is not Watched:
        return item
    is_container = item._source is not None and isinstance(item._item, list | dict)
    return item._contents() if is_container else item._item


def original(item: Any) -> Any:
    """What a kernel is to call or read in place of `item`, which may be a stand-in."""
    if type(item) is Traced:
        raise CompileError(
            "A function of numbers cannot use an array of the fused function.",
            "Pass the array to it as an argument, or index the array outside it.",
        )
    if type(item) is Watched:
        return item._item
    if type(item) is tuple:
        return tuple(map(original, item))
    if not isinstance(item, FunctionType) or not isinstance(item.__globals__, _Globals):
        return getattr(item, "lanewise_original", None) or plain(item)
    if hasattr(item, "lanewise_original"):
        return item.lanewise_original
    cells = tuple(CellType(original(cell.cell_contents)) for cell in item.__closure__ or ())
    return FunctionType(
        item.__code__, item.__globals__.real, None, original(item.__defaults__), cells
    )
