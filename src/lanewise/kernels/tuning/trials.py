"""One candidate with the arguments of one launch: whether it fits, and compiling many at once."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple, cast

from lanewise.backends.protocols import Loaded
from lanewise.diagnostics import CompileError, LanewiseError, LaunchError
from lanewise.kernels import parallel, residency
from lanewise.kernels.launching import for_the_user, refuse_misuse
from lanewise.kernels.tuning.candidates import Candidate, Settings, spelled, wanted_by
from lanewise.kernels.variants import Call, Choice, Variants
from lanewise.runtime.arrays import View

_REASONS_SHOWN = 12


class Launch(NamedTuple):
    """What the user wrote."""

    place: str | None
    exact: bool  # Whether the subscript came through `.over`.
    subscript: Any
    arguments: Sequence[Any]
    keywords: Settings

    def call(self, variants: Variants, subscript: Any, keywords: Settings) -> Call:
        """With a candidate's subscript and keywords."""
        given = (subscript,) if self.exact else subscript
        call = variants.call(given, self.arguments, keywords, self.place, self.exact)
        if call.configuration.empty:
            raise EmptyGrid("Its grid is empty.")
        return call


class EmptyGrid(LaunchError):
    """Doing nothing is not a way to win."""


class Trial:
    """Once it has a `refusal`, it is known not to fit."""

    def __init__(self, candidate: Candidate, values: Settings, launch: Launch) -> None:
        self.candidate = candidate
        self.values = values
        self.launch = launch
        self.keywords = launch.keywords | candidate.constants
        self.kernel = candidate.kernel.on(launch.place) if launch.place else candidate.kernel
        self.bind = self.kernel.over if launch.exact else self.kernel.__getitem__
        self.refusal: LanewiseError | None = None
        self._choice: Choice | None = None

    @contextmanager
    def noting_refusal(self) -> Iterator[None]:
        try:
            yield
        except MemoryError:  # It says nothing about the candidate, and must not be remembered.
            raise
        except (CompileError, LaunchError) as error:
            self.refusal = for_the_user(error, self.candidate.variants)

    @cached_property
    def subscript(self) -> Any:
        given = self.launch.subscript
        return given(**wanted_by(given, self.values)) if callable(given) else given

    @cached_property
    def call(self) -> Call:
        return self.launch.call(self.candidate.variants, self.subscript, self.keywords)

    @property
    def choice(self) -> Choice:
        if self._choice is None:
            choice = self.candidate.variants.choose(self.call)
            refuse_misuse(self.call, choice)
            self._choice = choice
        return self._choice

    def traces(self) -> bool:
        """Whether it gets through the compiler's own stages, which come before LLVM."""
        return self._gets(lambda: self.choice)

    @cached_property
    def loaded(self) -> Loaded:
        kernel = self.choice.load()
        if kernel.program.cooperative:
            residency.require_resident(self.choice, kernel)
        return kernel

    def fits(self) -> bool:
        return self._gets(lambda: self.loaded)

    def _gets(self, stage: Callable[[], object]) -> bool:
        if self.refusal is None:
            with self.noting_refusal():
                stage()
        return self.refusal is None

    @property
    def written(self) -> list[View]:
        words = self.choice.variant.compiled.survey.written
        return [view for read, view in self.choice.arrays.items() if read.word in words]

    @property
    def streams(self) -> list[int]:
        """The one that it runs on, and then those of its arrays."""
        own = [view.stream for view in self.choice.arrays.values() if view.stream is not None]
        named = self.call.configuration.stream
        return [next(filter(None, own), 0) if named is None else named, *own]


def compile_all(trials: Sequence[Trial], progress: Callable[[int], None]) -> None:
    pending: dict[Trial, Future[None]] = {}
    with parallel.generating() as start:
        for trial in trials:
            if trial.traces():
                with trial.noting_refusal():
                    pending[trial] = start(trial.choice)
            progress(sum(future.done() for future in pending.values()))
        for done, (trial, future) in enumerate(pending.items(), len(trials) - len(pending)):
            with trial.noting_refusal():
                future.result()
            trial.fits()
            progress(done + 1)


def none_fits(trials: Sequence[Trial]) -> LanewiseError:
    """The error to raise when every one has been refused."""
    errors = [cast(LanewiseError, trial.refusal) for trial in trials]
    if empty := next((error for error in errors if isinstance(error, EmptyGrid)), None):
        return empty
    if len({error.message for error in errors}) == 1:
        return errors[0]  # The candidates are not what is wrong.
    lines = [f"None of the {len(trials)} candidates for `{trials[0].kernel.__name__}` fits."]
    for trial, error in list(zip(trials, errors, strict=True))[:_REASONS_SHOWN]:
        lines.append(f"  {spelled(trial.candidate.settings)}: {error.message}")
    if len(trials) > _REASONS_SHOWN:
        lines.append(f"  and {len(trials) - _REASONS_SHOWN} more")
    kind = CompileError if all(isinstance(each, CompileError) for each in errors) else LaunchError
    return kind("\n".join(lines), errors[0].remedy, errors[0].location)
