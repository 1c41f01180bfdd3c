"""Finds the candidate for a launch: from memory, from disk, or by timing them all."""

from __future__ import annotations

import json
import os
import sys
import threading
import time
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from lanewise.backends.protocols import Gpu
from lanewise.compiler.cache import cached
from lanewise.diagnostics import CompileError
from lanewise.forks import fork_safe
from lanewise.kernels.timing import duration, model_of
from lanewise.kernels.tuning import contest, size_classes
from lanewise.kernels.tuning.candidates import Settings, Space, spelled
from lanewise.kernels.tuning.trials import Launch, Trial, compile_all, none_fits
from lanewise.runtime import dynamo
from lanewise.targets.launch_record import OUTPUT
from lanewise.version import __version__

_TUNING = fork_safe(threading.RLock())  # Two searches at once would disturb each other's times.


class Timing(NamedTuple):
    """How one candidate did. One that did not fit has no `seconds`, and has a `reason`."""

    settings: Settings
    seconds: float | None
    reason: str


class Result(NamedTuple):
    """The outcome for one device and size class. The fastest candidate comes first."""

    device: str
    arrays: str  # Those of the first launch of this class.
    timings: list[Timing]

    @property
    def best(self) -> Settings:
        return self.timings[0].settings

    def _repr_html_(self) -> str:
        from lanewise.display import html

        rows = (
            ["skipped" if seconds is None else duration(seconds), spelled(settings), reason]
            for settings, seconds, reason in self.timings
        )
        return html.card(self.arrays, self.device, html.table(["time", "settings", ""], rows))

    def __str__(self) -> str:
        rows = (
            f"{duration(seconds) if seconds is not None else 'skipped':>12}  {spelled(settings)}"
            + (f": {reason}" if reason else "")
            for settings, seconds, reason in self.timings
        )
        return "\n".join([f"{self.arrays} on {self.device}", *rows])


def _say(text: str, *, passing: bool = False) -> None:
    """A passing line is shown only on a terminal, where the next one replaces it."""
    if sys.stderr is not None and os.environ.get("LANEWISE_PROGRESS") != "0":
        if sys.stderr.isatty():
            print(
                f"\r\x1b[Klanewise: {text}", end="\n" * (not passing), file=sys.stderr, flush=True
            )
        elif not passing:
            print(f"lanewise: {text}", file=sys.stderr, flush=True)


class _NotNow(Exception):
    """Nothing is remembered for this launch, and it must not be timed."""


class Search:
    """What a kernel's bindings to all places share."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self.results: list[Result] = []
        self.latest: Settings | None = None
        self._rankings: dict[Hashable, list[int]] = {}
        self._starts: dict[Hashable, int] = {}

    def trials(self, launch: Launch) -> list[Trial]:
        given = self.space.given(launch.arguments, launch.keywords)
        return [
            Trial(each, self.space.values(each, given), launch)
            for each in self.space.candidates(given)
        ]

    @dynamo.hiding
    def choose(self, launch: Launch) -> tuple[Trial, bool]:
        """The candidate to run, and whether later launches like this one should run it too."""
        given, trials = self.space.given(launch.arguments, launch.keywords), self.trials(launch)
        first = self._first_traced(trials, size_classes.of_types(launch, given))
        ranked, lasting = trials, True
        if first and len(trials) > 1 and not first.choice.device.runs_ir:
            try:
                ranked = [trials[number] for number in self._ranking(first, trials)]
            except _NotNow:
                lasting = False
        if (chosen := next(filter(Trial.fits, ranked), None)) is None:
            raise none_fits(trials)
        return chosen, lasting

    def _first_traced(self, trials: Sequence[Trial], types: Hashable) -> Trial | None:
        """Only a trace tells which arrays and helpers the kernel reaches, and so where it runs."""
        start = self._starts.get(types, 0)
        first = next(filter(Trial.traces, (*trials[start:], *trials[:start])), None)
        if first and isinstance(trials[0].refusal, CompileError):
            self._starts[types] = trials.index(first)  # Each new shape would fail the same way.
        return first

    def _ranking(self, first: Trial, trials: Sequence[Trial]) -> list[int]:
        kernel, device = self.space.kernel, first.choice.device
        key = (
            "tuned",
            __version__,
            model_of(device),
            device.target.name,
            size_classes.stable((kernel.function, kernel.options)),
            size_classes.stable([trial.candidate.settings for trial in trials]),
            size_classes.of_choice(first.choice),
            first.launch.exact,
        )
        if key not in self._rankings:
            with _TUNING:
                if key not in self._rankings:
                    rows = json.loads(cached(key, lambda: _tune(first, trials)))
                    timings = [Timing(dict(trials[k].candidate.settings), *row) for k, *row in rows]
                    arrays = size_classes.described(first.choice)
                    self.results.append(Result(model_of(device), arrays, timings))
                    self._rankings[key] = [number for number, *_ in rows]
        return self._rankings[key]


def _tune(first: Trial, trials: Sequence[Trial]) -> bytes:
    """Each candidate's number, time and reason for being skipped, fastest first."""
    device, name, start = first.choice.device, first.kernel.__name__, time.perf_counter()
    if isinstance(device, Gpu) and any(map(device.may_be_capturing, first.streams)):
        raise _NotNow
    if any(each.word == OUTPUT for each in first.choice.variant.compiled.program.parameters):
        raise _NotNow  # Every timed run would print.
    _say(f"tuning {name}({size_classes.described(first.choice)}) on {device.name}")
    compile_all(trials, lambda done: _say(f"compiled {done} of {len(trials)}", passing=True))
    compiled = time.perf_counter()
    fitting = [trial for trial in trials if trial.refusal is None]

    def timed(rounds: int) -> None:
        _say(f"timing, round {rounds + 1} of {contest.ROUNDS}", passing=True)

    if not fitting or not (times := contest.median_times(fitting, timed)):
        raise none_fits(trials)
    ranked = sorted(trials, key=lambda trial: times.get(trial, float("inf")))
    _say(
        f"{name} is fastest with {spelled(ranked[0].candidate.settings)}: "
        f"{duration(times[ranked[0]])} ({len(times)} of {len(trials)} candidates fit, "
        f"compiling {compiled - start:.1f} s, timing {time.perf_counter() - compiled:.1f} s)"
    )
    rows = [
        (trials.index(trial), times.get(trial), trial.refusal.message if trial.refusal else "")
        for trial in ranked
    ]
    return json.dumps(rows).encode()
