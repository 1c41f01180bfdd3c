"""The `kernel` and `device` decorators."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any, final, overload

from lanewise.diagnostics import CompileError, LanewiseError, LaunchError
from lanewise.frontend.context import Body
from lanewise.frontend.options import Options, Overrides
from lanewise.frontend.source import CARRIED, Carried, definition_of
from lanewise.kernels import residency
from lanewise.kernels.launching import Launcher, for_the_user
from lanewise.kernels.options import changed_options
from lanewise.kernels.placing import Placed
from lanewise.kernels.variants import Choice, Variants
from lanewise.runtime import dynamo
from lanewise.targets.table import feature_set


@final
class Kernel(Placed):
    """A function that runs once in each thread of a launch.

    `kernel[grid, block](...)` and `kernel[grid, block, stream, shared_bytes](...)` launch blocks.
    `kernel.over(extent)(...)` launches exactly those global ids. A tile kernel, whose function
    runs once in each block, is launched as `kernel[grid](...)`.
    """

    # Both are attributes of the instance, each a built-in that binds its argument to the launcher.
    # A launch then runs no Python code at all.
    __slots__ = ("__getitem__", "over")
    is_kernel = True

    if TYPE_CHECKING:

        def __getitem__(self, subscript: Any, /) -> Callable[..., None]:
            """The launch of `[grid, block]`, or for a tile kernel of `[grid]`. Call it."""

        def over(self, *extent: Any) -> Callable[..., None]:
            """The launch of one thread for each global id in `extent`, a size or a shape."""

    @dynamo.hiding
    def __init__(
        self, variants: Variants, place: str | None = None, unbound: Kernel | None = None
    ) -> None:
        super().__init__(variants.function, place, unbound)
        self.function = variants.function
        self.options = variants.options
        self._variants = variants
        self.__getitem__ = Launcher(variants, place, False).binder(exact=False)  # type: ignore[method-assign]
        self.over = Launcher(variants, place, True).binder(exact=True)  # type: ignore[method-assign]

    def _at(self, place: str, unbound: Kernel) -> Kernel:
        return Kernel(self._variants, place, unbound)

    def _parts(self) -> tuple[Any, ...]:
        return self.function, self.options, self.place

    def _assemble(self, *parts: Any) -> None:
        function, options, place = parts
        Kernel.__init__(self, Variants(function, options), place)

    def with_options(self, **options: Any) -> Kernel:
        """A new kernel of the same function and place, with these options changed."""
        unbound = Kernel(Variants(self.function, changed_options(self.options, options)))
        return unbound.on(self.place) if self.place else unbound

    def _choice_for(self, subscript: Any, arguments: Sequence[Any]) -> Choice:
        """The form that such a launch would run. Nothing is launched, and no memory is read."""
        return self._variants.choose(self._variants.call(subscript, arguments, {}, self.place))

    def max_grid(
        self, block: Any, /, *arguments: Any, shared_bytes: int = 0, **keywords: Any
    ) -> int:
        """How many such blocks run at once with these arguments. A grid barrier allows no more."""

        def choose(grid: tuple[int, ...]) -> Choice:
            subscript = (grid, block, None, shared_bytes) if self.options.tiles is None else grid
            call = self._variants.call(subscript, arguments, keywords, self.place)
            return self._variants.choose(call)

        try:
            return residency.largest_grid(choose, self.options.cluster or (1,))
        except LanewiseError as error:
            raise for_the_user(error, self._variants) from error.__cause__

    def __call__(self, *arguments: Any, **keywords: Any) -> None:
        raise LaunchError(
            f"The kernel `{self.__name__}` was called without saying how many threads run it.",
            f"Write {self.__name__}[grid, block](...) or {self.__name__}.over(n)(...)."
            if self.options.tiles is None
            else f"Write {self.__name__}[grid](...).",
            self._variants.location(),
        )

    def _repr_html_(self) -> str:
        sort = "Kernel" if self.options.tiles is None else "Tile kernel"
        return self._card(sort, self.function, self.options.changes())

    def __repr__(self) -> str:
        return f"<kernel {self.__name__}{f' on {self.place}' if self.place else ''}>"


def kernel_of(item: Any) -> Kernel | None:
    """`item` if it is a kernel, or the kernel that it tunes."""
    return getattr(item, "kernel", item) if hasattr(type(item), "is_kernel") else None


def require_function(item: Any, decorator: str) -> FunctionType:
    if not isinstance(item, FunctionType):
        raise CompileError(
            f"@{decorator} takes a Python function, not {item!r}.",
            "Put it directly above a `def`, and give its options by keyword.",
        )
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
    requires: the features that it needs, beyond those that are inferred.
    block: the only shape of block that it can be launched with.
    cluster: the shape, in blocks, of the clusters that it runs in.
    dependent: let it start before the previous kernel has ended, on chips that can.
    overlays, hooks: tables of other bodies for functions, and of functions that the compiler calls.
    forbid: the parts of the language that it may not use, such as "float64" or "print".
    literals, integers: how Python's numbers, and arithmetic on integers, are typed.
    inline_limit, unroll_limit, recursion_limit: how deep calls may go, and how far loops unroll.
    opt_level, max_registers, lineinfo: how its code is generated.
    merge: how many of its threads one thread of an NVIDIA GPU runs, where that is legal.
    cache: False keeps it out of the cache.
    """
    return _decorated(function, changed_options(Options(), options))


@overload
def tile_kernel(function: Callable[..., Any], /, **options: Any) -> Kernel: ...
@overload
def tile_kernel(**options: Any) -> Callable[[Callable[..., Any]], Kernel]: ...
def tile_kernel(function: Any = None, /, **options: Any) -> Any:
    """Make a kernel of a function that says what one block computes. Launch it as kernel[grid].

    It takes the options of `lanewise.kernel`, except those about threads and literals. Its
    other options override the schedule, which `lanewise.compile(...).schedule` shows.
    """
    return _decorated(function, changed_options(Options(tiles=Overrides()), options))


def _decorated(function: Any, options: Options) -> Any:
    def decorate(item: Any) -> Kernel:
        return Kernel(Variants(require_function(item, "kernel"), options))

    return decorate if function is None else decorate(function)


@overload
def device(function: Body, /, *, requires: Iterable[str] = ()) -> Body: ...
@overload
def device(*, requires: Iterable[str] = ()) -> Callable[[Body], Body]: ...
def device(function: Any = None, /, *, requires: Iterable[str] = ()) -> Any:
    """Mark a helper, and state the features that it needs. It stays a plain Python function."""
    features = feature_set(requires)

    def decorate(item: Any) -> Any:
        vars(require_function(item, "device"))["lanewise_requires"] = features
        vars(item)[CARRIED] = Carried(item)
        return item

    return decorate if function is None else decorate(function)
