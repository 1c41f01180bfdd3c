"""The `autotune` decorator, and the launch of a kernel whose winner is known."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from types import FunctionType, MethodType
from typing import Any, final

from lanewise.diagnostics import CompileError, LanewiseError, LaunchError
from lanewise.kernels.kernel import Kernel
from lanewise.kernels.placing import Placed
from lanewise.kernels.tuning.candidates import Settings, Space, combinations, wanted_by
from lanewise.kernels.tuning.search import Result, Search
from lanewise.kernels.tuning.size_classes import of_arguments, of_constant
from lanewise.kernels.tuning.trials import EmptyGrid, Launch, Trial
from lanewise.kernels.variants import Choice
from lanewise.runtime import dynamo

_MOST_SHAPES = 4096


class _Winner:
    """What a launch needs of a trial. It keeps no array alive."""

    __slots__ = ("bind", "constants", "settings", "values", "wanted")

    def __init__(self, trial: Trial) -> None:
        self.bind = trial.bind
        self.constants = trial.candidate.constants
        self.settings = trial.candidate.settings
        self.values = trial.values
        self.wanted: dict[object, Settings] = {}  # By the code of the function in the subscript.

    def evaluated(self, subscript: Callable[..., Any]) -> Any:
        if type(subscript) is not FunctionType:
            return subscript(**wanted_by(subscript, self.values))
        if (wanted := self.wanted.get(subscript.__code__)) is None:
            wanted = self.wanted[subscript.__code__] = wanted_by(subscript, self.values)
        return subscript(**wanted)


def _launcher(search: Search, place: str | None, exact: bool) -> Callable[..., None]:
    winners: dict[Hashable, _Winner] = {}
    space, plain = search.space, search.space.plain

    @dynamo.hidden
    def launch(subscript: Any, /, *arguments: Any, **keywords: Any) -> None:
        key: Hashable = of_arguments(arguments)
        if keywords or len(arguments) > plain:
            constants = map(of_constant, space.given(arguments, keywords).values())
            key = key, of_arguments(keywords.values()), *keywords, *constants
        if (winner := winners.get(key)) is not None:
            search.latest = winner.settings
            try:
                bound = winner.bind(
                    winner.evaluated(subscript) if callable(subscript) else subscript
                )
                if keywords:
                    return bound(*arguments, **keywords, **winner.constants)
                return bound(*arguments, **winner.constants)
            except (CompileError, LaunchError):
                pass  # Nothing has run. Another candidate may take what the key does not show.
        try:
            trial, lasting = search.choose(Launch(place, exact, subscript, arguments, keywords))
        except EmptyGrid:
            return None
        except LanewiseError as error:
            raise error.with_traceback(None) from error.__cause__
        chosen = _Winner(trial)
        if lasting:
            if len(winners) >= _MOST_SHAPES:
                winners.clear()
            winners[key] = chosen
        search.latest = chosen.settings
        return chosen.bind(trial.subscript)(*arguments, **trial.keywords)

    def choose(subscript: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> Choice | None:
        try:
            return search.choose(Launch(place, exact, subscript, arguments, named))[0].choice
        except EmptyGrid:
            return None

    vars(launch)["choose"] = choose  # As a `Launcher` has.
    return launch


@final
class Autotuned(Placed):
    """A kernel that is launched with the fastest of several settings.

    It is launched as its `kernel` is. In place of the subscript or the extent there may be a
    function that returns it, whose parameters are named after constants and options.
    """

    is_kernel = True

    def __init__(self, search: Search, place: str | None, unbound: Autotuned | None = None) -> None:
        self.kernel = search.space.kernel
        super().__init__(self.kernel.function, place, unbound)
        self._search = search
        self._in_blocks = _launcher(search, place, exact=False)
        self._exactly = _launcher(search, place, exact=True)

    def __getitem__(self, subscript: Any) -> Callable[..., None]:
        # A method is the quickest way to bind one argument, but it refuses None.
        return MethodType(self._in_blocks, () if subscript is None else subscript)

    def over(self, extent: Any) -> Callable[..., None]:
        return MethodType(self._exactly, () if extent is None else extent)

    def _at(self, place: str, unbound: Autotuned) -> Autotuned:
        return Autotuned(self._search, place, unbound)

    def _parts(self) -> tuple[Any, ...]:
        return *self.kernel._parts(), self._search.space.listed, self.place

    def _assemble(self, *parts: Any) -> None:
        *own, listed, place = parts
        (kernel := Kernel.__new__(Kernel))._assemble(*own)
        Autotuned.__init__(self, Search(Space(kernel, listed)), place)

    @property
    def best(self) -> Settings | None:
        """The settings that the latest launch ran with."""
        return None if self._search.latest is None else dict(self._search.latest)

    @property
    def results(self) -> list[Result]:
        """The timings for each device and size class that has been met, in that order."""
        return list(self._search.results)

    def __call__(self, *arguments: Any, **keywords: Any) -> None:
        self.kernel(*arguments, **keywords)  # It says how to launch.

    def _repr_html_(self) -> str:
        tables = (each._repr_html_() for each in self.results)
        kernel = self.kernel
        return self._card("Autotuned kernel", kernel.function, kernel.options.changes(), *tables)

    def __repr__(self) -> str:
        return f"<autotuned kernel {self.__name__}{f' on {self.place}' if self.place else ''}>"


def autotune(
    candidates: Iterable[Mapping[str, Any]] | None = None, /, **values: Iterable[Any]
) -> Callable[[Kernel], Autotuned]:
    """Launch a kernel with the fastest of some values of its Const parameters and its options.

    Each dict of `candidates` is tried with each combination of `values`. They are timed at the
    first launch for each device and size class, and the winner is remembered on disk.
    """
    listed = combinations(candidates, values)

    def decorate(kernel: Kernel) -> Autotuned:
        if not isinstance(kernel, Kernel):
            raise CompileError(
                f"@autotune takes a kernel, not {kernel!r}.",
                "Put it once, directly above @lanewise.kernel or @tile.kernel.",
            )
        return Autotuned(Search(Space(kernel, listed)), kernel.place)

    return decorate
