"""What makes a kernel a function of arrays, in any framework: its outputs, its grid, its gradient.

Every function in a description asks for what it needs by the names of its parameters.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple, TypedDict

from lanewise.diagnostics import CompileError, LaunchError
from lanewise.frontend import annotations as annotated
from lanewise.kernels.kernel import Kernel, kernel_of
from lanewise.kernels.tuning.decorator import Autotuned
from lanewise.kernels.tuning.trials import Launch
from lanewise.kernels.variants import Choice

Values = Mapping[str, Any]
_GRADIENT_PREFIXES = "grad_", "d"


class Keywords(TypedDict, total=False):
    outputs: Mapping[str, str | Callable[..., Any]]
    zeroed: Iterable[str]
    updates: Iterable[str]
    over: Any
    grid: Any
    block: Any
    shared_bytes: Any
    backward: Callable[..., Any]
    no_gradient: Iterable[str]


class Asking:
    """A function of some of the `known` names, or else a value that is always the same."""

    def __init__(self, given: Any, known: Collection[str] | None, what: str) -> None:
        self.given = given
        self.names = list(inspect.signature(given).parameters) if callable(given) else []
        if callable(given) and known is not None:
            for name, parameter in inspect.signature(given).parameters.items():
                if name not in known and parameter.default is parameter.empty:
                    raise CompileError(
                        f"The function for {what} takes `{name}`, which it cannot be given.",
                        f"It can take any of {', '.join(known)}.",
                    )

    def __call__(self, values: Values) -> Any:
        if not callable(self.given):
            return self.given
        return self.given(**{name: values[name] for name in self.names if name in values})


class Backward(NamedTuple):
    function: Callable[..., Any]
    saved: list[str]  # The inputs and outputs that it takes.
    takes: dict[str, str]  # For each output whose gradient it takes, the parameter.
    gives: list[str] | None  # The inputs whose gradients it returns, unless it returns a dict.


def _subject_of(name: str, among: Collection[str]) -> str | None:
    """What `name` is the gradient of."""
    subjects = (name[len(each) :] for each in _GRADIENT_PREFIXES if name.startswith(each))
    return next((each for each in subjects if each in among), None)


class Description:
    """Its `inputs` are the kernel's parameters, less the outputs and the tuned constants."""

    def __init__(self, kernel: Any, given: Keywords) -> None:
        if (plain := kernel_of(kernel)) is None:
            raise CompileError(
                f"An operator is made from a kernel, not from {kernel!r}.",
                "A fused function needs no wrapping." if hasattr(kernel, "is_fused") else "",
            )
        self.kernel, self.function, self.name = kernel, plain.function, plain.__name__
        self.launchable: Kernel | Autotuned = kernel if isinstance(kernel, Autotuned) else plain
        self.location = plain._variants.location()
        self.hints = annotated.hints(self.function)
        self.parameters = inspect.signature(self.function, follow_wrapped=False).parameters
        try:
            self._describe(plain, given)
        except CompileError as error:
            error.locate(self.location)
            raise error.with_traceback(None) from None

    def _describe(self, plain: Kernel, given: Keywords) -> None:
        for unknown in sorted(given.keys() - Keywords.__optional_keys__):
            known = ", ".join(Keywords.__annotations__)
            raise CompileError(f"An operator has no `{unknown}=`.", f"It takes {known}.")
        if any(e.kind in (e.VAR_POSITIONAL, e.VAR_KEYWORD) for e in self.parameters.values()):
            raise CompileError("The kernel of an operator must name each of its parameters.")
        outputs = given.get("outputs", {})
        if not isinstance(outputs, Mapping):
            raise CompileError("outputs= is a dict.", 'Write outputs={"y": "x"} for a y like x.')
        self.names_among(outputs, self.parameters, "outputs")
        tuned = self.kernel._search.space.tuned if isinstance(self.kernel, Autotuned) else {}
        self.inputs = [name for name in self.parameters if name not in {*outputs, *tuned}]
        self.signature = inspect.Signature([self.parameters[name] for name in self.inputs])
        self.outputs = {name: self._output(name, like) for name, like in outputs.items()}
        self.zeroed = self.names_among(given.get("zeroed", ()), outputs, "zeroed")
        self.updates = self.names_among(given.get("updates", ()), self.inputs, "updates")
        self.no_gradient = self.names_among(
            given.get("no_gradient", ()), [*self.inputs, *outputs], "no_gradient"
        )
        if not (self.outputs or self.updates):
            raise CompileError(
                f"`{self.name}` would give no result.",
                "Name the arrays that it writes, in outputs= or updates=.",
            )
        self._geometry(plain, given, {*self.parameters, *tuned})
        self.backward = self._backward(given["backward"]) if "backward" in given else None

    @staticmethod
    def names_among(names: Iterable[str], known: Collection[str], what: str) -> list[str]:
        listed = [names] if isinstance(names, str) else list(dict.fromkeys(names))
        for name in (each for each in listed if each not in known):
            raise CompileError(
                f"{what}= names {name!r}, which it cannot.",
                f"It can name {', '.join(known) or 'nothing here'}.",
            )
        return listed

    def _output(self, name: str, like: Any) -> Callable[[Values], Any]:
        if callable(like):
            return Asking(like, self.inputs, f"`{name}`")
        if isinstance(like, str):
            self.names_among([like], self.inputs, "outputs")
            return lambda values: values[like]
        return Asking(like, None, "")

    def _geometry(self, plain: Kernel, given: Keywords, known: set[str]) -> None:
        named = [key for key in ("over", "grid", "block", "shared_bytes") if key in given]
        if plain.options.tiles is not None:
            if named != ["grid"]:
                raise CompileError("The operator of a tile kernel takes grid= alone for its size.")
        elif named != ["over"] and named[:2] != ["grid", "block"]:
            raise CompileError(
                "The operator of a thread kernel takes either over=, or grid= and block=.",
                "For example over=lambda y: y.shape.",
            )
        self.exact = named == ["over"]
        self._sizes = [Asking(given.get(key), sorted(known), f"{key}=") for key in named]

    def _backward(self, function: Any) -> Backward:
        if self.updates:
            raise CompileError(
                "An operator that has updates= cannot have backward=.",
                "Write the new values to an output.",
            )
        other: Description | None = getattr(function, "description", None)
        if kernel_of(function) or not callable(function):
            raise CompileError(
                f"backward= takes an operator or a function, not {function!r}.",
                "Wrap the backward kernel as this one is, with its own outputs and grid.",
            )
        parameters = (other.signature if other else inspect.signature(function)).parameters
        saved, takes = list[str](), dict[str, str]()
        for name, parameter in parameters.items():
            if name in self.outputs or name in self.inputs:
                saved.append(name)
            elif subject := _subject_of(name, self.outputs):
                takes[subject] = name
            elif parameter.default is parameter.empty:
                raise CompileError(
                    f"The backward pass takes `{name}`, which it cannot be given.",
                    "It can take the inputs, the outputs, and `grad_y` or `dy` for an output `y`.",
                )
        if other is None:
            return Backward(function, saved, takes, None)
        gives = [_subject_of(name, self.inputs) or "" for name in other.outputs]
        return Backward(function, saved, takes, gives)

    def bound(self, arguments: tuple[Any, ...], keywords: Values) -> dict[str, Any]:
        try:
            found = self.signature.bind(*arguments, **keywords)
        except TypeError as error:
            remedy = f"Its parameters are ({', '.join(self.inputs)})."
            raise LaunchError(f"`{self.name}`: {error}.", remedy, self.location) from None
        found.apply_defaults()
        return dict(found.arguments)

    def output_forms(self, values: Values) -> dict[str, tuple[tuple[Any, ...], Any]]:
        """The shape and the dtype of each output."""
        forms = {}
        for name, like in self.outputs.items():
            form = like(values)
            shape, dtype = (
                (form.shape, form.dtype) if hasattr(form, "shape") else self._pair(name, form)
            )
            forms[name] = tuple(shape) if isinstance(shape, tuple | list) else (shape,), dtype
        return forms

    def _pair(self, name: str, form: Any) -> tuple[Any, Any]:
        if not isinstance(form, tuple) or len(form) != 2 or isinstance(form[1], int):
            raise LaunchError(
                f"The output `{name}` is described by {form!r}.",
                "Give an array that it is to be like, or a pair of its shape and its dtype.",
                self.location,
            )
        return form

    def subscript(self, values: Values) -> Any:
        """What goes between the brackets. For a tuned kernel, a function that gives that."""

        def sizes(known: Values) -> Any:
            first, *rest = (each(known) for each in self._sizes)
            return (first, rest[0], None, *rest[1:]) if rest else first

        if isinstance(self.kernel, Autotuned):
            return lambda **settings: sizes({**settings, **values})
        return sizes(values)

    def launch_of(self, subscript: Any, values: Values) -> Launch:
        """Arguments go by position for as long as they can, since cuda.jit takes no others."""
        rest, positional = dict(values), []
        for name, parameter in self.parameters.items():
            if name not in rest or parameter.kind is parameter.KEYWORD_ONLY:
                break
            positional.append(rest.pop(name))
        return Launch(self.launchable.place, self.exact, subscript, positional, rest)

    def refuse_other_writes(self, choice: Choice | None) -> None:
        """The framework takes every other argument to be unchanged."""
        written = choice.variant.compiled.survey.written if choice else {}
        for read in choice.arrays if choice else ():
            root = read
            while root.parent is not None:
                root = root.parent
            if read.word in written and root.name not in (*self.outputs, *self.updates):
                raise LaunchError(
                    f"The kernel writes to `{read.name}`, which its operator does not declare.",
                    "Make it an argument, and name it in outputs= or updates=.",
                    written[read.word],
                )

    def gradients(self, saved: Values, arriving: Values, wanted: Iterable[str]) -> dict[str, Any]:
        """Those of the `wanted` inputs, where None is zero. `arriving` has those of the outputs."""
        backward = self.backward
        assert backward is not None
        for name in arriving.keys() - backward.takes.keys() - {*self.no_gradient}:
            raise self._lost(f"takes no gradient of its output `{name}`", name)
        named = {**saved, **{key: arriving[name] for name, key in backward.takes.items()}}
        found = backward.function(**named)
        if backward.gives is not None:
            found = dict(
                zip(backward.gives, found if len(backward.gives) > 1 else [found], strict=True)
            )
        if not isinstance(found, Mapping):
            raise LaunchError(
                f"The backward pass of `{self.name}` returned a {type(found).__name__}.",
                "Return a dict from the names of inputs to their gradients.",
                self.location,
            )
        wanted = [name for name in wanted if name not in self.no_gradient]
        for name in (each for each in wanted if each not in found):
            raise self._lost(f"gives no gradient for `{name}`, which needs one", name)
        return {name: found[name] for name in wanted}

    def _lost(self, what: str, name: str) -> LaunchError:
        return LaunchError(
            f"The backward pass of `{self.name}` {what}.",
            f"Give it a `grad_{name}`, or name `{name}` in no_gradient=.",
            self.location,
        )

    def no_backward(self) -> LaunchError:
        return LaunchError(
            f"`{self.name}` has no backward pass, so no gradient can go through it.",
            "Give its operator a backward=, or stop the gradient before it.",
            self.location,
        )
