"""Single machine operations that Python has no spelling for. The rest of the library uses them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from lanewise.diagnostics import CompileError
from lanewise.dialects import core
from lanewise.frontend import dtypes, prototypes, shapes
from lanewise.frontend.context import current, macro
from lanewise.frontend.dtypes import NumberType
from lanewise.frontend.values import Number, number, strong, type_of
from lanewise.ir import Constant, OpKind
from lanewise.language.conversions import as_number, convert, finished, truth, working

# A kernel is typed when it is compiled, so these only tell the reader what is expected.
Float = Any
Integer = Any
Complex = Any
Bool = Any


def common_type(items: Sequence[Any]) -> NumberType:
    return reduce(dtypes.promote, [as_number(item)[1] for item in items])


def float_flags() -> dict[str, Any]:
    """The attributes of a float op here. The library depends on the order that it is written in."""
    tracer = current()
    if not tracer.may_fuse:
        return {"fuse": False}
    location = tracer.build.location
    fast = tracer.options.fastmath and location is not None and not location.source.internal
    return {"fast": True} if fast else {}


def apply(kind: OpKind, type_: NumberType, *items: Any, **attributes: Any) -> Any:
    """The op `kind` on `items`, all converted to the real type `type_`."""
    prepare = working if type_.dtype.narrow_float else convert
    operands = [prepare(item, type_).value for item in items]
    if type_.dtype.kind == "f":
        attributes = float_flags() | attributes
    result = current().build(kind, *operands, **attributes)
    if result.type is type_.dtype.part and not type_.dtype.narrow_float:
        return number(type_, result)
    return finished(strong(result), type_)


def _operate(name: str, kind: OpKind, kinds: str, *items: Any, **attributes: Any) -> Any:
    type_ = common_type(items)
    if type_.dtype.kind not in kinds:
        raise CompileError(f"{name}() does not take {type_}.")
    return apply(kind, type_, *items, **attributes)


@macro
def fma(a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded once."""
    return _operate("fma", core.FMA, "f", a, b, c)


@macro
def rounded_product(a: Any, b: Any) -> Any:
    """a * b, never fused with a sum."""
    return _operate("rounded_product", core.MULTIPLY, "f", a, b, fuse=False)


@macro
def multiply_high(a: Any, b: Any) -> Any:
    """The upper half of a * b."""
    return _operate("multiply_high", core.MULTIPLY_HIGH, "iu", a, b)


@macro
def leading_zeros(x: Any) -> Any:
    """How many zeros lie above the top 1."""
    return _operate("leading_zeros", core.LEADING_ZEROS, "iu", x)


@macro
def trailing_zeros(x: Any) -> Any:
    """How many zeros lie below the lowest 1."""
    return _operate("trailing_zeros", core.TRAILING_ZEROS, "iu", x)


@macro
def popcount(x: Any) -> Any:
    """How many bits are 1."""
    return _operate("popcount", core.POPULATION, "iu", x)


@macro
def reverse_bits(x: Any) -> Any:
    """The bits in reverse order."""
    return _operate("reverse_bits", core.REVERSE_BITS, "iu", x)


@macro
def select(condition: Any, first: Any, second: Any) -> Any:
    """`first if condition else second`, with both already worked out and no branch."""
    test, build = truth(condition), current().build
    try:
        shape = shapes.join(shapes.shape_of(first), shapes.shape_of(second))
    except shapes.Mismatch as mismatch:
        raise CompileError(f"The result is {mismatch}.") from None
    if isinstance(test, Constant):
        return shapes.rebuild(shape, iter(shapes.flatten(first if test.number else second, shape)))
    pairs = zip(shapes.flatten(first, shape), shapes.flatten(second, shape), strict=True)
    return shapes.rebuild(shape, iter([build(core.SELECT, test, *pair) for pair in pairs]))


@macro
def polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    """The sum of coefficients[k] * x**k, by Horner's rule."""
    result = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        result = apply(core.FMA, x.type, result, x, coefficient)
    return result


@macro
def make_complex(real: Any, imaginary: Any) -> Any:
    half = NumberType(common_type([real, imaginary]).dtype)
    whole = dtypes.promote(half, dtypes.WEAK[complex])
    return Number(whole, convert(real, half).value, convert(imaginary, half).value)


@macro
def reproducibly(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, with no fusing and no overlay, so that all targets agree."""
    tracer = current()
    usual = tracer.may_fuse, tracer.overlays
    tracer.may_fuse, tracer.overlays = False, []
    try:
        return tracer.call(function, *arguments)
    finally:
        tracer.may_fuse, tracer.overlays = usual


@macro
def copied(function: Callable[..., Any], *arguments: Number) -> Any:
    """`function(*arguments)`, traced once for these types. It must do nothing but compute."""
    return prototypes.call(current(), function, arguments)


@macro
def roughly(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)` under `fastmath`, and so with the hardware's approximations."""
    tracer = current()
    usual, tracer.options = tracer.options, tracer.options._replace(fastmath=True)
    try:
        return tracer.call(function, *arguments)
    finally:
        tracer.options = usual


@macro
def like(model: Any, value: Any) -> Any:
    """`value` in the type of `model`."""
    return current().call(type_of(model), value)


@macro
def fastmath() -> bool:
    """Whether the kernel has given up accuracy for speed."""
    return current().options.fastmath


@macro
def refuse(message: str, remedy: str = "") -> Any:
    """Fail the compilation, if this line is compiled at all."""
    raise CompileError(message, remedy)


def opaque(value: Any) -> Any:
    """The same number. A target may replace this, so that its optimiser cannot see or move it."""
    return value
