"""Ufuncs and their like, with NumPy 2's promotion, and functions of numbers that users write."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.diagnostics import CompileError
from lanewise.frontend import dtypes, entry
from lanewise.frontend.dtypes import DType, NumberType
from lanewise.frontend.options import Options
from lanewise.frontend.overlays import Overlays
from lanewise.frontend.tracer import Tracer
from lanewise.fusion import patterns
from lanewise.fusion.graph import Node
from lanewise.fusion.numpy_api.operands import (
    as_array,
    broadcast,
    common_type,
    has_traced,
    implements,
    node_of,
    operand,
    result,
    type_of,
)
from lanewise.fusion.tracing.recording import graph, recording
from lanewise.fusion.tracing.scalars import is_scalar
from lanewise.fusion.tracing.values import Traced, fresh
from lanewise.fusion.tracing.watching import original
from lanewise.language.definition import LANGUAGE
from lanewise.language.functions import require_takes
from lanewise.language.tiles.elementwise import scalar_body
from lanewise.runtime.arrays import signature_of
from lanewise.targets.cpu import CPU

_SPECIAL = {"erf": math.erf, "erfc": math.erfc, "gamma": math.gamma, "gammaln": math.lgamma}


def _loop(ufunc: Any, items: Sequence[Any], dtype: Any) -> list[DType]:
    """The types in which NumPy would take the operands, and then those of its results."""
    types = [type_of(each) for each in items]
    if ufunc.__name__ in patterns.COMPARISONS and all(t.dtype.kind in "biu" for t in types):
        huge = [type(each) is int and each >= 2**63 for each in items]
        types = [
            NumberType(dtypes.UINT64 if h else t.dtype) for t, h in zip(types, huge, strict=True)
        ]
    if dtype is not None:
        types = [NumberType(dtypes.parse(dtype))] * len(items)
    narrow = {each.dtype for each in types if each.dtype.narrow_float}
    half = dtypes.FLOAT32 if len(narrow) > 1 else next(iter(narrow), dtypes.FLOAT16)

    def spelt(type_: NumberType) -> Any:
        if type_.weak and type_.dtype.kind != "b":
            return dtypes.PYTHON_TYPE[type_.dtype.kind]
        return np.dtype(f"f{max(half.itemsize, 2)}" if type_.dtype in narrow else type_.dtype.name)

    loop = ufunc.resolve_dtypes((*map(spelt, types), *[None] * ufunc.nout))
    return [half if each == np.float16 else dtypes.parse(each) for each in loop]


def _warn_of_promotion(items: Sequence[Any], dtype: DType) -> None:
    types, location = [type_of(each) for each in items], recording().location()
    mixed = len(set(types)) > 1 and any(each.dtype.kind in "fc" for each in types)
    was_wide = any(each.dtype.real is dtypes.FLOAT64 and not each.weak for each in types)
    if location and mixed and dtype.real is dtypes.FLOAT64 and not was_wide:
        message = (
            f"{' and '.join(map(str, types))} promote to {dtype}, which is slow on most GPUs. "
            "Convert an operand with .astype() to say which type you want."
        )
        recording().warnings.append((message, location))


def _taken_as(item: Any, dtype: DType, exactly: bool = False) -> Node:
    """A number that meets narrow floats stays as wide as they are worked."""
    if not (is_scalar(item) or as_array(item).weak):
        return as_array(item).node
    return node_of(item, dtype if exactly or not dtype.narrow_float else dtypes.FLOAT32)


def apply(ufunc: Any, *items: Any, out: Any = None, dtype: Any = None, where: Any = True) -> Any:
    items, name = tuple(map(operand, items)), ufunc.__name__
    body = name
    if getattr(np, name, None) is not ufunc:  # It is SciPy's.
        if name == "expit":
            return result(node_of(1 / (1 + np.exp(-items[0]))), out and out[0])
        body, ufunc = _SPECIAL.get(name), np.sin if name in _SPECIAL else ufunc
    if body is None or id(ufunc) not in LANGUAGE.implementations:
        raise unsupported(name)
    loop, count = _loop(ufunc, items, dtype), ufunc.nin
    require_takes(name, loop[0])
    is_weak = (
        has_traced(items) and dtype is None and not out and all(type_of(e).weak for e in items)
    )
    if dtype is None and not is_weak:
        _warn_of_promotion(items, loop[0])
    exactly = name in patterns.COMPARISONS
    nodes = broadcast([_taken_as(*pair, exactly) for pair in zip(items, loop, strict=False)])
    results = []
    for position, kind in enumerate(loop[count:]):
        node = graph().map(body if ufunc.nout == 1 else (body, position), nodes, kind, loop[:count])
        node, into = patterns.simplified(graph(), node), out and out[position]
        if where is not True:
            node = select(where, fresh(node), kind.scalar_type(0) if into is None else into).node
        results.append(result(node, into))
        results[-1].weak = is_weak
    return tuple(results) if ufunc.nout > 1 else results[0]


def apply_function(function: Any, x: Traced) -> Traced:
    """A function of one float, in the kernel language. It gets a narrow one as float32."""
    return fresh(graph().map(function, [x.node], x.element, [dtypes.accumulator(x.element)]))


def unsupported(name: str) -> CompileError:
    return CompileError(
        f"{name}() is not available in a fused function.",
        "Call it outside the function. The manual lists what is available.",
    )


@implements(np.where)
def select(condition: Any, *choices: Any) -> Traced:
    if len(choices) != 2:
        raise data_dependent("np.where with one argument")
    choices = tuple(map(operand, choices))
    dtype = common_type(choices)
    nodes = broadcast([node_of(condition, dtypes.BOOL), *(_taken_as(c, dtype) for c in choices)])
    return fresh(graph().map("where", nodes, dtype, [dtypes.BOOL, dtype, dtype]))


def data_dependent(what: str) -> CompileError:
    return CompileError(
        f"The shape that {what} gives depends on the values in an array.",
        "Use np.where(condition, x, y), which keeps the shape.",
    )


@implements(np.astype)
def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Traced:
    array, wanted = as_array(x), dtypes.parse(dtype)
    if wanted is array.element and not copy:
        return array
    real = array.element.kind == "c" and wanted.kind not in "bc"
    return fresh(node_of(real_part(array) if real else array, wanted))


def view(x: Traced, dtype: Any = None) -> Traced:
    wanted = x.element if dtype is None else dtypes.parse(dtype)
    if wanted is x.element:
        return x.viewed(lambda node: node, x.dense)
    if wanted.itemsize != x.itemsize or {"b", "c"} & {wanted.kind, x.element.kind}:
        raise CompileError(f"An array of {x.element} cannot be viewed as {wanted} here.")
    return _read_only(x, "view", wanted)


def _read_only(x: Traced, function: str, dtype: DType) -> Traced:
    seen = x.viewed(lambda node: graph().map(function, [node], dtype))
    seen.readonly = True
    return seen


@implements(np.real)
def real_part(val: Traced) -> Traced:
    return _read_only(val, "real", val.element.real) if val.element.kind == "c" else val


@implements(np.imag)
def imaginary_part(val: Traced) -> Any:
    return (
        _read_only(val, "imag", val.element.real) if val.element.kind == "c" else np.zeros_like(val)
    )


@implements(np.angle)
def angle(z: Any) -> Any:
    return np.arctan2(z.imag, z.real)


@implements(np.clip)
def clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Traced:
    a = as_array(a)
    bounds = (
        (np.maximum, min if a_min is None else a_min),
        (np.minimum, max if a_max is None else a_max),
    )
    for function, bound in bounds:
        if type(bound) is int and a.element.kind in "iu":
            bound = sorted((a.element.part.lowest, bound, a.element.part.highest))[1]
        a = a if bound is None else apply(function, a, bound)
    return result(a.node, out)


@implements(np.round, np.around)
def round_(a: Any, decimals: int = 0, out: Any = None) -> Traced:
    if a.element.kind in "biu" and decimals >= 0:
        return result(a.node, out)
    scale, wide = 10.0 ** abs(decimals), a.astype(float) if a.element.kind in "iu" else a
    rounded = np.rint(wide * scale) / scale if decimals > 0 else np.rint(wide / scale) * scale
    return result(node_of(np.rint(a) if decimals == 0 else rounded, a.element), out)


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b = (x if type_of(x).dtype.kind in "fc" else astype(x, float) for x in map(operand, (a, b)))
    near = ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return near | (np.isnan(a) & np.isnan(b)) if equal_nan else near


@implements(np.nan_to_num)
def nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if x.element.kind != "f":
        return x.copy()
    import ml_dtypes

    largest = float(ml_dtypes.finfo(x.dtype).max)  # type: ignore[no-untyped-call]
    x = np.where(x == np.inf, largest if posinf is None else posinf, np.where(x != x, nan, x))
    return np.where(x == -np.inf, -largest if neginf is None else neginf, x)


@implements(np.vectorize, creates=True)
def vectorize(pyfunc: Any = None, otypes: Any = None) -> Callable[..., Any]:
    if pyfunc is None:
        return lambda function: vectorize(function, otypes)

    def vectorized(*items: Any) -> Any:
        function, nodes = original(pyfunc), broadcast([node_of(each) for each in items])
        # A Python number stays weak, as it does in a kernel.
        takes = [None if type_of(each).weak else type_of(each).dtype for each in items]
        kinds, several = _results_of(function, items)
        kinds = list(map(dtypes.parse, otypes)) if otypes else kinds
        results = [
            fresh(graph().map((function, k) if several else function, nodes, kind, takes))
            for k, kind in enumerate(kinds)
        ]
        return tuple(results) if several else results[0]

    return vectorized


def _results_of(function: Any, items: Sequence[Any]) -> tuple[list[DType], bool]:
    """The types that `function` gives, and whether it gives a tuple."""
    tracer = Tracer(LANGUAGE, CPU, Options(), Overlays(), signature_of, frozenset())
    tracer.build.location = recording().location()
    types = [type_of(each) for each in items]

    def call(*numbers: Any) -> Any:
        return tracer.call(function, *map(LANGUAGE.convert, numbers, types))

    with entry.active(tracer):
        _, kinds, several = scalar_body(call, [each.dtype for each in types])
    if not kinds:
        raise CompileError("The function that np.vectorize is given must return a number.")
    return kinds, several
