"""The `kernel` and `device` decorators."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import Any, overload

import numpy as np

from lanewise.diagnostics import CompileError, LanewiseError, LaunchError
from lanewise.frontend.context import Body
from lanewise.frontend.options import Options, three_sizes
from lanewise.frontend.overlays import Overlays
from lanewise.frontend.source import definition_of
from lanewise.kernels import residency
from lanewise.kernels.launching import Launcher, for_the_user
from lanewise.kernels.variants import Call, Choice, Variants
from lanewise.runtime import configuration, places
from lanewise.targets.records import unknown_name
from lanewise.targets.table import feature_set

_LARGEST_CLUSTER = 8  # The most that every chip with clusters allows.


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
    __qualname__: str
    is_kernel = True

    def __init__(
        self, variants: Variants, place: str | None = None, unbound: Kernel | None = None
    ) -> None:
        functools.update_wrapper(self, variants.function, updated=())
        self.function = variants.function
        self.options = variants.options
        self.place = place
        self._variants = variants
        self._unbound = unbound
        self._bound: dict[str, Kernel] = {} if unbound is None else unbound._bound
        self.__getitem__ = Launcher(variants, place, configuration.of_brackets).binder(exact=False)
        self.over = Launcher(variants, place, configuration.of_extent).binder(exact=True)

    def on(self, place: str) -> Kernel:
        """The same kernel, bound to a place. Host arrays are copied there and back."""
        try:
            return self._bound[place]
        except (KeyError, TypeError):
            pass
        bound = Kernel(self._variants, places.check_name(place), self._unbound or self)
        return self._bound.setdefault(place, bound)

    def max_grid(
        self, block: Any, /, *arguments: Any, shared_bytes: int = 0, **keywords: Any
    ) -> int:
        """How many such blocks run at once with these arguments. A grid barrier allows no more."""

        def choose(grid: tuple[int, ...]) -> Choice:
            brackets = configuration.of_brackets((grid, block, None, shared_bytes))
            items = (*arguments, *keywords.values())
            return self._variants.choose(Call(brackets, items, tuple(keywords), self.place))

        try:
            return residency.largest_grid(choose, self.options.cluster or (1,))
        except LanewiseError as error:
            raise for_the_user(error, self._variants) from error.__cause__

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Like a function, a kernel is pickled by its name, and is its own copy."""
        return (Kernel.on, (self._unbound, self.place)) if self._unbound else self.__qualname__

    def __call__(self, *arguments: Any, **keywords: Any) -> None:
        raise LaunchError(
            f"The kernel `{self.__name__}` was called without saying how many threads run it.",
            f"Write {self.__name__}[grid, block](...) or {self.__name__}.over(n)(...).",
            self._variants.location(),
        )

    def __repr__(self) -> str:
        return f"<kernel {self.__name__}{f' on {self.place}' if self.place else ''}>"


def _require_function(item: Any, decorator: str) -> FunctionType:
    if not isinstance(item, FunctionType):
        raise CompileError(
            f"@{decorator} takes a Python function, not {item!r}.",
            "Put it directly above a `def`, and give its options by keyword.",
        )
    definition_of(item)  # Its source is taken now, before its file can change.
    return item


def _checked_options(options: dict[str, Any]) -> Options:
    for name in sorted(options.keys() - Options._fields):
        raise unknown_name("kernel option", name, frozenset(Options._fields))
    chosen = Options(**options)
    if not isinstance(chosen.overlays, Overlays | None):
        raise CompileError(f"overlays= takes a lanewise.Overlays, not {chosen.overlays!r}.")
    for name in ("fastmath", "boundscheck", "dependent"):
        if not isinstance(getattr(chosen, name), int | np.bool_):
            raise CompileError(f"{name}= takes True or False, not {getattr(chosen, name)!r}.")
    block, cluster = three_sizes(chosen.block, "block="), three_sizes(chosen.cluster, "cluster=")
    if cluster and math.prod(cluster) > _LARGEST_CLUSTER:
        raise CompileError(
            f"cluster={chosen.cluster} has {math.prod(cluster)} blocks, and a cluster can have "
            f"{_LARGEST_CLUSTER}."
        )
    return chosen._replace(requires=feature_set(chosen.requires), block=block, cluster=cluster)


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
    block: the only shape of block that it can be launched with.
    cluster: the shape, in blocks, of the clusters that it runs in.
    dependent: let it start before the previous kernel has ended, on chips that can.
    """
    chosen = _checked_options(options)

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
