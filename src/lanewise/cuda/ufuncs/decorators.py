"""The decorators, their options, and the layouts of generalized ufuncs."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable
from types import FunctionType
from typing import Any

from lanewise.cuda.ufuncs.calls import Gufunc, Ufunc
from lanewise.cuda.ufuncs.loops import Definition, Layout
from lanewise.types import Signature
from lanewise.types.classes import is_type
from lanewise.types.reading import as_signature, is_signature

_TARGETS = "cuda", "cpu", "parallel"
_IDENTITIES = None, 0, 1, -1, "reorderable"
_PASSED_ON = frozenset({"fastmath", "boundscheck", "requires", "overlays", "hooks"})
_KNOWN = _PASSED_ON | {"nopython", "cache", "identity"}
_GROUP = re.compile(r"\(([\w,]*)\)")


def parse_layout(text: str) -> Layout:
    """From text such as "(m,n),(n)->(m)"."""

    def groups(side: str) -> tuple[tuple[str, ...], ...]:
        found = tuple(tuple(filter(None, each.split(","))) for each in _GROUP.findall(side))
        names = (name for group in found for name in group)
        if not (found and all(map(str.isidentifier, names))) or _GROUP.sub("", side).strip(","):
            raise ValueError(f"{text!r} is not a layout, such as '(m,n),(n)->(m)'.")
        return found

    inputs, outputs = map(groups, "".join(str(text).split()).partition("->")[::2])
    if unknown := set().union(*outputs).difference(*inputs):
        raise NameError(f"undefined output symbols: {','.join(sorted(unknown))}")
    return Layout(inputs, outputs)


def _signatures(given: Any) -> list[Signature]:
    is_lone = all(map(is_type, given)) if type(given) is tuple else is_signature(given)
    return list(map(as_signature, [given] if given and is_lone else given or ()))


def _define(
    function: Any, signatures: Any, layout: Layout | None, target: str, options: dict[str, Any]
) -> Definition:
    if target not in _TARGETS:
        raise ValueError(f"Unsupported target: {target}. The targets are {', '.join(_TARGETS)}.")
    if options.get("identity") not in _IDENTITIES:
        raise ValueError(f"Invalid identity value {options['identity']!r}.")
    function = getattr(function, "py_func", function)
    if not isinstance(function, FunctionType):
        raise TypeError(f"A ufunc is made of a Python function, not of {function!r}.")
    passed = {name: options[name] for name in _PASSED_ON & options.keys()}
    declared = _signatures(signatures)
    return Definition(function, declared, layout, target == "cuda", passed, options.get("identity"))


def vectorize(ftylist_or_function: Any = (), target: str = "cuda", **options: Any) -> Any:
    """Make a ufunc of a function of numbers. With no signatures, it takes any types.

    With the target "cpu" or "parallel", host arrays stay on the host, and are cast as in NumPy.
    """

    def decorate(function: Any, signatures: Any = ftylist_or_function) -> Ufunc:
        if unknown := sorted(options.keys() - _KNOWN):
            raise KeyError(f"Unrecognized options. vectorize does not support {unknown[0]!r}.")
        if target == "cuda" and "nopython" in options:
            warnings.warn("nopython kwarg for cuda target is redundant", RuntimeWarning, 2)
        return Ufunc(_define(function, signatures, None, target, options))

    is_direct = isinstance(
        getattr(ftylist_or_function, "py_func", ftylist_or_function), FunctionType
    )
    return decorate(ftylist_or_function, ()) if is_direct else decorate


def guvectorize(*given: Any, target: str = "cuda", **options: Any) -> Callable[[Any], Gufunc]:
    """`guvectorize(signatures, layout)` makes a ufunc of a function that fills its last arguments.

    With the layout alone it takes any types, and each call must pass the outputs.
    """
    if len(given) not in (1, 2):
        raise TypeError("guvectorize() takes one or two positional arguments")

    def decorate(function: Any) -> Gufunc:
        if not options.get("nopython", True):
            raise TypeError("nopython flag must be True")
        if unknown := ", ".join(repr(name) for name in options if name not in _KNOWN):
            raise TypeError(f"The following target options are not supported: {unknown}")
        signatures = given[0] if len(given) == 2 else ()
        return Gufunc(_define(function, signatures, parse_layout(given[-1]), target, options))

    return decorate
