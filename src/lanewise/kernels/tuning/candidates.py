"""What there is to choose from: the settings that a user lists, and a kernel for each."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

from lanewise.diagnostics import CompileError, LaunchError
from lanewise.frontend import annotations as annotated
from lanewise.frontend.reads import same_value
from lanewise.kernels.kernel import Kernel
from lanewise.kernels.options import changed_options, option_names
from lanewise.kernels.variants import Variants
from lanewise.targets.records import unknown_name

Settings = dict[str, Any]
_FORMS = 'Write @autotune(BM=[64, 128]) or @autotune([{"BM": 64}, {"BM": 128}]).'


def spelled(settings: Settings) -> str:
    pairs = (f"{name}={getattr(item, '__name__', repr(item))}" for name, item in settings.items())
    return ", ".join(pairs) or "the defaults"


def _items(given: Any, what: str) -> list[Any]:
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        raise CompileError(f"{what} must be a list, not {given!r}.", _FORMS)
    if not (items := list(given)):
        raise CompileError(f"{what} must not be empty.", _FORMS)
    # The first candidate is special, and a set's order may differ in the next process.
    return sorted(items, key=repr) if isinstance(given, set | frozenset) else items


def combinations(listed: Any, axes: Mapping[str, Any]) -> list[Settings]:
    """Each of the dicts in `listed`, with each combination of the values in `axes`."""
    if listed is None and not axes:
        raise CompileError("@autotune was given nothing to choose from.", _FORMS)
    bases = [{}] if listed is None else _items(listed, "The candidates of @autotune")
    for base in bases:
        if not isinstance(base, Mapping):
            raise CompileError(f"A candidate must be a dict, not {base!r}.", _FORMS)
        for name in sorted(axes.keys() & base.keys()):
            raise CompileError(f"{name} is given both in a candidate and by keyword.")
    values = [_items(given, f"The values of {name}") for name, given in axes.items()]
    return [
        {**base, **dict(zip(axes, chosen, strict=True))}
        for base in bases
        for chosen in itertools.product(*values)
    ]


class Candidate:
    def __init__(self, space: Space, settings: Settings) -> None:
        self.settings = settings
        self.constants = {name: settings[name] for name in settings if name in space.constants}
        changes = {name: settings[name] for name in settings if name not in space.constants}
        options = changed_options(space.kernel.options, changes)
        self.variants = Variants(space.kernel.function, options)
        self.variants.warned = space.warned
        self.kernel = Kernel(self.variants)


class Space:
    """All the candidates for one kernel."""

    def __init__(self, kernel: Kernel, listed: Sequence[Settings]) -> None:
        self.kernel = kernel
        self.warned: set[Hashable] = set()
        hints, code = annotated.hints(kernel.function), kernel.function.__code__
        self._parameters = inspect.signature(kernel.function, follow_wrapped=False).parameters
        self.constants = {name for name in self._parameters if annotated.is_const(hints.get(name))}
        self._positional = code.co_varnames[: code.co_argcount]
        # A call with no more arguments than this, and no keywords, passes no constant.
        self.plain = next(
            (k for k, name in enumerate(self._positional) if name in self.constants), 1 << 30
        )
        self.tuned = dict.fromkeys(itertools.chain(*listed))  # Names of constants and options.
        for name in self.tuned:
            self._check(name)
        self.listed = listed
        self._without: dict[frozenset[str], list[Candidate]] = {}
        self.candidates(())  # This checks the values of the options.

    def _check(self, name: str) -> None:
        known = option_names(self.kernel.options) | self.constants
        if name in self.constants:
            if self._parameters[name].kind is inspect.Parameter.POSITIONAL_ONLY:
                raise CompileError(
                    f"`{name}` is positional-only, so it cannot be tuned.", "Move it after the /."
                )
        elif name not in known and name in self._parameters:
            raise CompileError(
                f"`{name}` is passed at run time, so it cannot be tuned.",
                f"Annotate it, as in `{name}: lanewise.Const[int]`.",
            )
        elif name not in known:
            raise unknown_name("Const parameter or kernel option", name, known)

    def given(self, arguments: Sequence[Any], keywords: Settings) -> Settings:
        """The constants that a call passes."""
        passed = (*zip(self._positional, arguments, strict=False), *keywords.items())
        return {name: item for name, item in passed if name in self.constants}

    def candidates(self, given: Iterable[str]) -> list[Candidate]:
        """Those that still differ once the constants named in `given` are left out."""
        if (names := frozenset(given)) not in self._without:
            distinct: list[Settings] = []
            for settings in self.listed:
                rest = {name: item for name, item in settings.items() if name not in names}
                if not any(_same(rest, other) for other in distinct):
                    distinct.append(rest)
            self._without.setdefault(names, [Candidate(self, each) for each in distinct])
        return self._without[names]

    def values(self, candidate: Candidate, given: Settings) -> Settings:
        """All that a function in the subscript can ask for."""
        options = self.kernel.options._asdict()
        options |= tiles._asdict() if (tiles := options.pop("tiles")) is not None else {}
        defaults = {
            name: parameter.default
            for name, parameter in self._parameters.items()
            if name in self.constants and parameter.default is not parameter.empty
        }
        offered = option_names(self.kernel.options) - self.constants
        return {name: options[name] for name in offered} | defaults | candidate.settings | given


def _same(first: Settings, second: Settings) -> bool:
    return first.keys() == second.keys() and all(same_value(first[k], second[k]) for k in first)


def wanted_by(subscript: Callable[..., Any], values: Settings) -> Settings:
    """The keywords to call the function `subscript` with."""
    wanted = {}
    for name, parameter in inspect.signature(subscript, follow_wrapped=False).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            return values
        if name in values:
            wanted[name] = values[name]
        elif parameter.default is parameter.empty:
            raise LaunchError(
                f"The function that gives the launch's size takes `{name}`, and there is no Const "
                "parameter or option of that name with a value.",
                unknown_name("", name, frozenset(values)).remedy,
            )
    return wanted
