"""Calls: choosing the body, binding its parameters and inlining it."""

from __future__ import annotations

import ast
import enum
import functools
import inspect
from collections.abc import Callable, Hashable
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lanewise.diagnostics import CompileError, NeedsConstant, SourceText
from lanewise.frontend import either, hooks, inference, objects, recursion, shapes, statements
from lanewise.frontend.context import DeadEnd, Macro
from lanewise.frontend.frames import Closure, Frame
from lanewise.frontend.hooks import Call
from lanewise.frontend.joins import RESULT, Bindings, Join
from lanewise.frontend.liveness import Scope
from lanewise.frontend.optionals import Optional, unwrapped
from lanewise.frontend.reads import Step
from lanewise.frontend.source import FunctionNode, definition_of, is_internal
from lanewise.frontend.values import MAKE_CONSTANT, Either, Method, Tracked, describe, is_constant

if TYPE_CHECKING:
    from lanewise.frontend.tracer import Tracer

_HOST_LIBRARIES = ("numpy", "torch", "cupy", "jax", "scipy", "random", "math", "cmath", "builtins")
_IMMUTABLE = (str, bytes, int, float, complex, tuple, frozenset)
_ITERATORS = enumerate, zip, reversed, map, filter  # What they give cannot leave a branch.


class Body(NamedTuple):
    """A function ready to be inlined. `outer` is where its free names are looked up."""

    node: FunctionNode
    source: SourceText
    outer: Any
    default: Callable[[str], Any]

    @property
    def identity(self) -> tuple[int, int]:
        return id(self.node), id(
            self.outer.object if isinstance(self.outer, Tracked) else self.outer
        )


class Activation:
    """A call that is being inlined."""

    def __init__(self, body: Body, arguments: Bindings, returns: Join) -> None:
        self.body = body
        self.arguments = arguments
        self.returns = returns
        self.outlines: dict[Hashable, Any] = {}  # Those that serve only while this call lasts.

    @functools.cached_property
    def key(self) -> Hashable:
        return recursion.key_of(self.body, self.arguments)


def is_library_function(item: Any) -> bool:
    return isinstance(item, FunctionType) and is_internal(item.__code__)


def written_call(
    tracer: Tracer, callee: Any, arguments: tuple[Any, ...], keywords: Bindings
) -> Any:
    """A call or an operator that stands in the source, where hooks and options may change it."""
    if tracer.intervenes and tracer.in_user_code:
        if Optional in map(type, arguments) and _needs_values(tracer, callee, arguments):
            arguments = tuple(map(unwrapped, arguments))
        for hook in tracer.call_hooks:
            # The hook may choose by identity, so launches must check that.
            own = tracer.recorder.pin(callee) if _is_function(callee) else callee
            seen = Call(own, arguments, dict(keywords), tracer.target, tracer.build.location)
            callee = callee if (chosen := hooks.run(hook, seen)) is None else chosen
        callee, arguments = inference.retyped(tracer, callee, arguments)
    return call(tracer, callee, arguments, keywords)


def _needs_values(tracer: Tracer, callee: Any, arguments: tuple[Any, ...]) -> bool:
    """Whether this call is of a builtin, and does more than test for None."""
    is_builtin = isinstance(callee, Macro) or id(callee) in tracer.language.implementations
    return is_builtin and callee is not bool and all(each is not None for each in arguments)


def _is_function(item: Any) -> bool:
    return isinstance(item, Tracked) and isinstance(item.object, FunctionType)


def call(tracer: Tracer, callee: Any, arguments: tuple[Any, ...], keywords: Bindings) -> Any:
    tracer.step()
    if tracer.options.tiles is not None:
        callee = tracer.language.for_tiles(callee, (*arguments, *keywords.values()))
    for table in tracer.overlays:
        if id(callee) in table.entries and (id(callee), table) not in tracer.replacing:
            if (replacement := table.find(callee, tracer.target)) is not None:
                tracer.replacing.append((id(callee), table))
                try:
                    return call(tracer, replacement, arguments, keywords)
                finally:
                    tracer.replacing.pop()
    written, callee = callee, tracer.language.implementations.get(id(callee), callee)
    if isinstance(callee, Macro):
        if Either in map(type, arguments) and not any(written is each for each in _ITERATORS):
            return either.applied(lambda *items: call(tracer, callee, items, keywords), arguments)
        return call_checked(callee.name, callee.body, arguments, keywords, "a kernel")
    if isinstance(callee, Method):
        return call(tracer, callee.function, (callee.receiver, *arguments), keywords)
    target = callee.object if isinstance(callee, Tracked) else callee
    if isinstance(target, Closure) or (isinstance(target, FunctionType) and not _on_host(target)):
        body = body_of(tracer, callee)
        bound = bind(body, arguments, keywords, "" if written is callee else written.__name__)
        if not body.source.internal:
            shapes.weigh(bound)
            recursion.keep_limits(tracer, body, bound)
        if recursion.must_outline(tracer, body, bound):
            return recursion.call_outlined(tracer, body, bound, inline)
        return tracer.large_functions.call(tracer, body, bound, inline)
    return _call_object(tracer, callee, target, arguments, keywords)


def _on_host(function: Any) -> bool:
    return str(getattr(function, "__module__", "")).partition(".")[0] in _HOST_LIBRARIES


def call_checked(
    name: str, body: Callable[..., Any], arguments: Any, keywords: Bindings, where: str
) -> Any:
    """Call our own `body` for the user. Arguments that do not fit it are the user's error."""
    try:
        return body(*arguments, **keywords)
    except TypeError:
        signature = inspect.signature(body)
        try:
            signature.bind(*arguments, **keywords)
        except TypeError as error:
            raise CompileError(
                f"{name}(): {error}.",
                f"In {where}, its parameters are ({', '.join(signature.parameters)}).",
            ) from None
        raise


def _call_object(
    tracer: Tracer, callee: Any, target: Any, arguments: tuple[Any, ...], keywords: Bindings
) -> Any:
    def part(name: str) -> Any:
        return objects.attribute(tracer, callee, name)

    if isinstance(target, MethodType):
        return call(tracer, part("__func__"), (part("__self__"), *arguments), keywords)
    if isinstance(target, functools.partial):
        earlier = objects.entries(tracer, part("keywords"))
        return call(tracer, part("func"), (*part("args"), *arguments), earlier | keywords)
    if hasattr(type(target), "cache_info"):  # From functools.cache or lru_cache.
        return call(tracer, part("__wrapped__"), arguments, keywords)
    if isinstance(target, type) and issubclass(target, np.finfo):  # That of ml_dtypes.
        return call(tracer, np.finfo, arguments, keywords)
    if isinstance(target, type) and issubclass(target, enum.Enum):
        if len(arguments) == 1 and not is_constant(arguments):
            return tracer.language.on_codes(target, *arguments)
        return evaluate_now(target, *arguments)
    if isinstance(target, type) and issubclass(target, np.generic):
        return call(tracer, np.generic, (target, *arguments), keywords)
    if isinstance(target, type) and (issubclass(target, BaseException) or not _on_host(target)):
        return objects.construct(tracer, target, arguments, keywords)
    if isinstance(target, BuiltinFunctionType) and isinstance(target.__self__, _IMMUTABLE):
        if not is_constant((target.__self__, arguments, keywords)):
            remedy = "Use an f-string." if isinstance(target.__self__, str) else MAKE_CONSTANT
            raise NeedsConstant(f"{target.__name__}() takes only constants here.", remedy)
        return evaluate_now(target, *arguments, **keywords)
    if hasattr(type(target), "is_kernel"):
        raise CompileError(
            f"The kernel {describe(target)} cannot be called from a kernel.",
            "Move what both need into a plain function, and call that.",
        )
    if not _on_host(type(target)) and (
        method := objects.special_method(tracer, callee, "__call__")
    ):
        return call(tracer, method, arguments, keywords)
    if not callable(target):
        raise CompileError(
            f"Only a function can be called, and this is {describe(callee)}.",
            "Use [] to index, and * to multiply.",
        )
    raise CompileError(
        f"{describe(callee)} is not available in a kernel.",
        "Use gpu.local(shape, dtype) for an array of the thread's own, or pass one in."
        if any(target is maker for maker in (np.array, np.empty, np.zeros, np.ones, np.full))
        else "A kernel can call Python functions, and the builtins that the language manual lists.",
    )


def evaluate_now(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Call a pure function of constants at compile time."""
    try:
        result = function(*arguments, **keywords)
    except Exception as error:
        raise CompileError(
            f"{type(error).__name__}: {error}",
            "Python raises this for these operands. Correct them, or guard the line with a "
            "condition that is known at compile time.",
        ) from None
    return tuple(result) if isinstance(result, list) else result


def body_of(tracer: Tracer, callee: Any) -> Body:
    if isinstance(callee, Closure):
        source = callee.frame.source._replace(function=callee.__name__)
        return Body(callee.node, source, callee.frame, callee.defaults.__getitem__)
    function = callee.object if isinstance(callee, Tracked) else callee
    if function.__code__.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise CompileError(
            f"`{function.__name__}` is async, which a kernel cannot be or call.", "Use a plain def."
        )
    node, source = definition_of(function).syntax(tracer.options.decompiles)
    read = tracer.recorder.read
    outer = function if source.internal else tracer.recorder.tracked(callee)
    if not source.internal:
        read(outer, Step.ATTRIBUTE, "__code__")
        tracer.require(getattr(function, "lanewise_requires", frozenset()), function.__name__)

    def default(name: str) -> Any:
        positional = [each.arg for each in (*node.args.posonlyargs, *node.args.args)]
        field = "__defaults__" if name in positional else "__kwdefaults__"
        key = positional.index(name) - len(positional) if name in positional else name
        found = (getattr(function, field) or {})[key]
        if source.internal:
            return found
        return read(read(outer, Step.ATTRIBUTE, field, whole=True), Step.ITEM, key, name=name)

    return Body(node, source, outer, default)


def bind(body: Body, arguments: tuple[Any, ...], keywords: Bindings, name: str = "") -> Bindings:
    """The value of each parameter, by Python's rules. An error calls the function `name`."""
    try:
        return _bind(body, arguments, keywords)
    except WrongArguments as error:
        spec = body.node.args
        parameters = ", ".join(
            each.arg for each in (*spec.posonlyargs, *spec.args, *spec.kwonlyargs)
        )
        raise WrongArguments(
            f"{name or body.source.function}() {error.message}.",
            f"In a kernel, its parameters are ({parameters}).",
        ) from None


def _bind(body: Body, arguments: tuple[Any, ...], keywords: Bindings) -> Bindings:
    spec: ast.arguments = body.node.args
    positional = [each.arg for each in (*spec.posonlyargs, *spec.args)]
    bound = dict(zip(positional, arguments, strict=False))
    if spec.vararg:
        bound[spec.vararg.arg] = arguments[len(positional) :]
    elif len(arguments) > len(positional):
        count = f"{len(positional)} positional argument{'s' * (len(positional) != 1)}"
        raise WrongArguments(f"takes {count} but was given {len(arguments)}")
    named = [each.arg for each in (*spec.args, *spec.kwonlyargs)]
    if spec.kwarg:
        bound[spec.kwarg.arg] = {key: item for key, item in keywords.items() if key not in named}
    for key, item in keywords.items():
        if key in named and key in bound:
            raise WrongArguments(f"was given `{key}` twice")
        if key in named:
            bound[key] = item
        elif not spec.kwarg:
            raise WrongArguments(f"has no parameter `{key}`")
    for key in (*positional, *named):
        if key not in bound:
            try:
                bound[key] = body.default(key)
            except LookupError:
                raise WrongArguments(f"is missing its argument `{key}`") from None
    return bound


class WrongArguments(CompileError):
    """The arguments of a call do not fit the parameters."""


def inline(tracer: Tracer, body: Body, arguments: Bindings) -> Any:
    caller = tracer.build.location
    scope = Scope.of(body.node)
    frame = Frame(tracer, scope, body.source, body.outer, caller, dict(arguments))
    frame.returns = returns = Join(tracer)
    tracer.activations.append(Activation(body, arguments, returns))
    try:
        statements.run(frame, scope.body)
        returns.arrive({RESULT: None})
    except DeadEnd:
        pass
    finally:
        tracer.activations.pop()
    # The options for literals apply to the results of the user's functions, whoever calls them.
    if not tracer.intervenes:
        tracer.build.location = caller
    result = returns.finish()[RESULT]
    tracer.build.location = caller
    return result
