"""Settles what a launch would run, without running it, for callers that launch by themselves."""

from __future__ import annotations

from lanewise.diagnostics import LanewiseError
from lanewise.kernels.kernel import Kernel
from lanewise.kernels.launching import for_the_user, refuse_misuse
from lanewise.kernels.tuning.decorator import Autotuned
from lanewise.kernels.tuning.trials import EmptyGrid, Launch, Trial, none_fits
from lanewise.kernels.variants import Choice


def rehearse(kernel: Kernel | Autotuned, launch: Launch, timed: bool) -> Choice | None:
    """None if the grid is empty. Unless it may be `timed`, any candidate that fits will do."""
    try:
        return (
            _tuned(kernel, launch, timed)
            if isinstance(kernel, Autotuned)
            else _plain(kernel, launch)
        )
    except EmptyGrid:
        return None


def _plain(kernel: Kernel, launch: Launch) -> Choice:
    try:
        call = launch.call(kernel._variants, launch.subscript, launch.keywords)
        choice = kernel._variants.choose(call)
        refuse_misuse(call, choice)
    except LanewiseError as error:
        raise for_the_user(error, kernel._variants) from error.__cause__
    choice.variant.compiled.warn(kernel._variants.warned)
    return choice


def _tuned(kernel: Autotuned, launch: Launch, timed: bool) -> Choice:
    search = kernel._search
    if timed:
        return search.choose(launch)[0].choice
    trials = search.trials(launch)
    if (first := next(filter(Trial.traces, trials), None)) is None:
        raise none_fits(trials)
    return first.choice
