"""Conversions between number types: casts, bit casts and truth."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from lanewise.diagnostics import CompileError
from lanewise.dialects import core, folding
from lanewise.frontend import dtypes, elements
from lanewise.frontend.calls import evaluate_now
from lanewise.frontend.context import current, macro
from lanewise.frontend.dtypes import DType, NumberType
from lanewise.frontend.objects import special_method
from lanewise.frontend.optionals import Optional, unwrapped
from lanewise.frontend.reads import Step
from lanewise.frontend.values import (
    Array,
    Coded,
    Iteration,
    Method,
    Number,
    Scoped,
    Tile,
    Tracked,
    describe,
    is_time,
    number,
    number_type,
    strong,
)
from lanewise.ir import Constant, Value, types
from lanewise.language.registry import NUMBER_ATTRIBUTES, macro_for, register

FLOAT32 = NumberType(dtypes.FLOAT32)


def as_number(item: Any) -> tuple[Any, NumberType]:
    """`item` and its type. An array with no axes stands for its element."""
    if type(item) is Number:
        return item, item.type
    if type(item) in dtypes.WEAK:
        return item, dtypes.WEAK[type(item)]
    if isinstance(item, Array) and not item.shape:
        item = current().call(operator.getitem, item, ())
    item = unwrapped(item)
    if (type_ := number_type(item)) is None:
        remedy = "Index it to get an element, or loop over it."
        if isinstance(item, Tile):
            remedy = "Reduce it, write it with tile.store, or use tile.map for each element."
        elif is_time(item):
            remedy = "Divide it by a duration, or use .astype(np.int64) for its ticks."
        elif not isinstance(item, Array | tuple):
            remedy = "Is a `return` missing?" if item is None else "Give a Python or NumPy number."
        raise CompileError(f"A number is needed here, and this is {describe(item)}.", remedy)
    return item, type_


def convert(item: Any, to: NumberType) -> Number:
    """`item` as a `Number` of type `to`, as an assignment to an array element would convert it."""
    dtype = to.dtype
    if type(item) is Number and item.dtype is dtype:
        return item if item.type == to else Number(to, *item.parts)
    part = dtype.part
    if type(item) is int and dtype.kind in "iu" and part.lowest <= item <= part.highest:
        return Number(to, Constant(part, item))
    if type(item) is float and dtype.kind == part.kind == "f":
        return Number(to, Constant(part, folding.convert(item, part)))
    item, source = as_number(item)
    if source.dtype.kind == "c" and dtype.kind not in "cb":
        raise CompileError(f"{source} cannot become {to}.", "Take its .real, or its abs().")
    if not isinstance(item, Number):
        item = _constant(item, source, dtype)
    if item.dtype is dtype:
        return item if item.type == to else Number(to, *item.parts)
    if dtype is dtypes.BOOL:
        return Number(to, truth(item))
    tracer = current()
    if item.dtype.narrow_float or dtype.narrow_float:
        from lanewise.language import narrow_floats

        if isinstance(item.value, Constant):
            return convert(narrow_floats.fold(item.value.number, item.dtype, dtype), to)
        if item.dtype.narrow_float:
            wide = tracer.call(narrow_floats.widen, strong(item.value), item.dtype.name)
            return convert(wide, to)
        if item.dtype is dtypes.FLOAT64:
            item = tracer.call(narrow_floats.round_to_odd, strong(item.value))
        return Number(
            to, tracer.call(narrow_floats.narrow, convert(item, FLOAT32), dtype.name).value
        )
    if dtype.itemsize == 1 and item.dtype.kind == "f" and tracer.options.integers == "wide":
        # numba's instruction has 16 bits. It saturates there, and the rest wraps.
        item = convert(item, NumberType(dtypes.INT16 if dtype.kind == "i" else dtypes.UINT16))
    forms = tracer.recorder.forms
    parts = [
        forms.get((each, part)) or tracer.build(core.CAST, each, to=part) for each in item.parts
    ]
    if dtype.kind == "c" and len(parts) == 1:
        parts.append(Constant(part, 0.0))
    return Number(to, *parts)


def _constant(item: Any, source: NumberType, wanted: DType) -> Number:
    """A Python or NumPy number as IR, in its own type or at once in the one that is wanted."""
    dtype = source.dtype
    if source.weak and dtype.kind == "i":
        whole, part = int(item), wanted.part
        if wanted.kind in "iu" and not part.lowest <= whole <= part.highest:
            if whole.bit_length() > 64 or current().options.integers != "wide":
                raise CompileError(
                    f"The Python integer {_brief(whole)} is out of bounds for {wanted}.",
                    "Convert the other operand to a wider type, or mask the constant.",
                )
            item = part.wrap(whole)
        if whole.bit_length() > 1023:
            raise CompileError(
                f"The Python integer {_brief(whole)} is too large for a float.", "Use math.inf."
            )
        dtype = dtypes.FLOAT64 if wanted.narrow_float else wanted.real
    if dtype.narrow_float:
        bits = int(item.view(f"u{dtype.itemsize}"))
        return Number(source, Constant(dtype.part, bits))
    exact = {"b": bool, "f": float, "c": complex}.get(source.dtype.kind, int)(item)
    parts = (exact.real, exact.imag) if dtype.kind == "c" else (exact,)
    values = (Constant(dtype.part, folding.convert(part, dtype.part)) for part in parts)
    return Number(NumberType(dtype), *values)


def _brief(whole: int) -> str:
    return str(whole) if whole.bit_length() < 200 else f"of {whole.bit_length()} bits"


def working(item: Any, type_: NumberType) -> Number:
    """`item` converted to `type_`, and then to float32 if that is a narrow float."""
    converted = convert(item, type_)
    return convert(converted, FLOAT32) if type_.dtype.narrow_float else converted


def finished(item: Any, type_: NumberType) -> Any:
    """The result of arithmetic on `working` values, back in `type_`."""
    return number(type_, *convert(item, type_).parts)


def truth(item: Any) -> Value:
    tracer = current()
    if type(item) is Number and item.dtype is dtypes.BOOL:
        return item.value
    if isinstance(item, Array) and item.shape:
        raise CompileError("An array has no truth value.", "Test an element, or its .size.")
    if isinstance(item, Tile):
        raise CompileError("A tile has no truth value.", "Use np.where, .any() or .all().")
    if isinstance(item, Number | Array):
        item, type_ = as_number(item)
        tests = [core.compare(tracer.build, part, "!=", 0) for part in working(item, type_).parts]
        return tracer.build(core.OR, *tests) if len(tests) == 2 else tests[0]
    if isinstance(item, Optional):
        return tracer.build(core.AND, truth(item.present), truth(item.item))
    if isinstance(item, Coded):
        return truth(tracer.language.on_codes(bool, item))
    if method := special_method(tracer, item, "__bool__") or special_method(
        tracer, item, "__len__"
    ):
        return truth(tracer.call(method))
    if isinstance(item, Iteration) and item.item is None:
        return truth(tracer.call(len, item))
    if isinstance(item, Tracked):
        item = tracer.recorder.read(item, Step.APPLY, bool)
    return Constant(types.BOOL, isinstance(item, Scoped) or bool(item))


@macro
def cast(dtype: Any, value: Any = 0, /) -> Any:
    """What calling a NumPy scalar type does."""
    element = elements.parse(dtype)
    if element.kind in "Mm" or is_time(value):
        return current().language.on_codes(np.dtype(element.scalar_type), value)
    if isinstance(value, str):
        value = current().call(float, value)
    return convert(value, NumberType(dtypes.parse(dtype)))


register(cast, np.generic)


def _python_cast(cls: type) -> None:
    def to_python(value: Any = 0, /) -> Any:
        if cls is bool:
            return number(dtypes.WEAK[bool], truth(value))
        if isinstance(value, str) or (type(value) is int and cls is int):
            return evaluate_now(cls, value)
        return finished(value, dtypes.WEAK[cls])

    macro_for(cls)(to_python)


for _cls in (bool, int, float):
    _python_cast(_cls)


@macro_for(complex)
def python_complex(real: Any = 0, imag: Any = None) -> Any:
    """Like `math`, this keeps the precision of its arguments."""
    real, type_ = as_number(real)
    if imag is not None:
        type_ = dtypes.promote(type_, as_number(imag)[1])
    result = dtypes.promote(type_, dtypes.WEAK[complex])
    if type_.dtype.kind not in "fc":
        result = dtypes.WEAK[complex]
    if imag is None:
        return finished(real, result)
    if type_.dtype.kind == "c":
        return finished(real + imag * 1j, result)
    half = NumberType(result.dtype.real)
    return number(result, convert(real, half).value, convert(imag, half).value)


@macro
def view(value: Any, dtype: Any) -> Number:
    """The same bits as another type of the same size."""
    if (element := elements.parse(dtype)).kind in "Mm":
        return cast(element, view(value, np.int64))  # type: ignore[no-any-return]
    value, source = as_number(value)
    wanted, build = dtypes.parse(dtype), current().build
    if wanted.itemsize != source.dtype.itemsize:
        raise CompileError(
            f"{source} cannot be viewed as {wanted}, which has another size.",
            "To convert its value, use .astype().",
        )
    parts = list(convert(value, source).parts)
    if source.dtype is dtypes.BOOL:
        parts = [build(core.CAST, parts[0], to=types.U8)]
    if source.dtype is dtypes.COMPLEX64 and wanted.kind != "c":
        low, high = (
            build(core.CAST, build(core.BITCAST, p, to=types.U32), to=types.U64) for p in parts
        )
        parts = [build(core.OR, low, build(core.RAW_SHIFT_LEFT, high, Constant(types.U64, 32)))]
    elif wanted is dtypes.COMPLEX64 and len(parts) == 1:
        bits = build(core.BITCAST, parts[0], to=types.U64)
        upper = build(core.RAW_SHIFT_RIGHT, bits, Constant(types.U64, 32))
        parts = [build(core.CAST, half, to=types.U32) for half in (bits, upper)]
    if wanted is dtypes.BOOL:
        return Number(NumberType(wanted), core.compare(build, parts[0], "!=", 0))
    same_size = core.CAST if parts[0].type.integer and wanted.part.integer else core.BITCAST
    return Number(NumberType(wanted), *(build(same_size, part, to=wanted.part) for part in parts))


@macro
def astype(value: Any, dtype: Any) -> Any:
    return cast(dtype, value)


@macro
def item_of(value: Any) -> Any:
    """The Python number with this value. Where those are not weak, it is the value itself."""
    value, type_ = as_number(value)
    if current().options.literals == "wide":
        return value
    kind = type_.dtype.kind.replace("u", "i")
    return finished(value, dtypes.WEAK[dtypes.PYTHON_TYPE[kind]])


def _half(position: int) -> Any:
    def take(value: Any) -> Any:
        value, type_ = as_number(value)
        if type_.dtype.kind != "c":
            return finished(0, type_) if position else value
        return number(type_._replace(dtype=type_.dtype.real), convert(value, type_).parts[position])

    return take


real_part, imaginary_part = _half(0), _half(1)
register(macro(real_part), np.real)
register(macro(imaginary_part), np.imag)
NUMBER_ATTRIBUTES.update(
    real=real_part,
    imag=imaginary_part,
    dtype=lambda owner: np.dtype(as_number(owner)[1].dtype.scalar_type),
    itemsize=lambda owner: as_number(owner)[1].dtype.itemsize,
    view=lambda owner: Method(view, owner),
    astype=lambda owner: Method(astype, owner),
    item=lambda owner: Method(item_of, owner),
)
