"""The `kernel` and `device` decorators."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from types import FunctionType, MethodType
from typing import Any, overload

from lanewise.diagnostics import CompileError, LaunchError
from lanewise.frontend.context import Body
from lanewise.frontend.options import Options
from lanewise.frontend.overlays import Overlays
from lanewise.frontend.source import definition_of
from lanewise.kernels.launching import Launcher
from lanewise.kernels.variants import Variants
from lanewise.runtime import configuration, places
from lanewise.targets import known_features
from lanewise.targets.records import unknown_name


class Kernel:
    """A function that runs once in each thread of a launch.

    `kernel[grid, block](...)` and `kernel[grid, block, stream, shared_bytes](...)` launch blocks.
    `kernel.over(extent)(...)` launches exactly those global ids.
    """

    # Both are attributes of the instance, each a built-in that binds its argument to the launcher.
    # A launch then runs no Python code at all.
    __slots__ = ("__dict__", "__getitem__", "__weakref__", "over")
    __getitem__: Callable[[Any], Callable[..., None]]
    over: Callable[[Any], Callable[..., None]]
    __iter__ = None
    __name__: str
    is_kernel = True

    def __init__(self, variants: Variants, place: str | None = None) -> None:
        functools.update_wrapper(self, variants.function, updated=())
        self.function = variants.function
        self.options = variants.options
        self.place = place
        self._variants = variants
        self._bound: dict[str, Kernel] = {}
        for name, parse in (
            ("__getitem__", configuration.of_brackets),
            ("over", configuration.of_extent),
        ):
            announce = functools.partial(self._launch_through, name)
            announce(Launcher(variants, place, parse, announce))

    def _launch_through(self, name: str, launcher: Callable[..., None]) -> None:
        setattr(
            self,
            name,
            MethodType(_bind, launcher)
            if isinstance(launcher, Launcher)
            else MethodType(MethodType, launcher),
        )

    def on(self, place: str) -> Kernel:
        """The same kernel, bound to a place. Host arrays are copied there and back."""
        if places.check_name(place) not in self._bound:
            self._bound[place] = Kernel(self._variants, place)
        return self._bound[place]

    def __call__(self, *arguments: Any, **keywords: Any) -> None:
        raise LaunchError(
            f"The kernel `{self.__name__}` was called without saying how many threads run it.",
            f"Write {self.__name__}[grid, block](...) or {self.__name__}.over(n)(...).",
        )

    def __repr__(self) -> str:
        return f"<kernel {self.__name__}{f' on {self.place}' if self.place else ''}>"


def _bind(launcher: Launcher, subscript: Any) -> Callable[..., None]:
    return functools.partial(launcher, subscript)


def feature_set(names: Iterable[str]) -> frozenset[str]:
    features = frozenset([names] if isinstance(names, str) else names)
    for name in sorted(features - known_features() if features else (), key=str):
        raise unknown_name("feature", name, known_features())
    return features


def _require_function(item: Any, decorator: str) -> FunctionType:
    if not isinstance(item, FunctionType):
        raise CompileError(f"@{decorator} takes a Python function, not {item!r}.")
    definition_of(item)  # Its source is taken now, before its file can change.
    return item


@overload
def kernel(function: Callable[..., Any], /, **options: Any) -> Kernel: ...
@overload
def kernel(**options: Any) -> Callable[[Callable[..., Any]], Kernel]: ...
def kernel(function: Any = None, /, **options: Any) -> Any:
    """Make a kernel of a function. It is compiled at its first launch.

    fastmath: allow reordered and approximate float arithmetic.
    boundscheck: False removes the index checks that could not be proved.
    overlays: a table of other bodies for functions.
    requires: the features that it needs, beyond those that are inferred.
    """
    for name in sorted(options.keys() - Options._fields):
        raise unknown_name("kernel option", name, frozenset(Options._fields))
    chosen = Options(**options)
    if not isinstance(chosen.overlays, Overlays | None):
        raise CompileError(f"overlays= takes a lanewise.Overlays, not {chosen.overlays!r}.")
    for name in ("fastmath", "boundscheck"):
        if getattr(chosen, name) not in (False, True):
            raise CompileError(f"{name}= takes True or False, not {getattr(chosen, name)!r}.")
    chosen = chosen._replace(requires=feature_set(chosen.requires))

    def decorate(item: Any) -> Kernel:
        return Kernel(Variants(_require_function(item, "kernel"), chosen))

    return decorate if function is None else decorate(function)


@overload
def device(function: Body, /, *, requires: Iterable[str] = ()) -> Body: ...
@overload
def device(*, requires: Iterable[str] = ()) -> Callable[[Body], Body]: ...
def device(function: Any = None, /, *, requires: Iterable[str] = ()) -> Any:
    """Mark a helper, and state the features that it needs. It stays a plain Python function."""
    features = feature_set(requires)

    def decorate(item: Any) -> Any:
        vars(_require_function(item, "device"))["lanewise_requires"] = features
        return item

    return decorate if function is None else decorate(function)
