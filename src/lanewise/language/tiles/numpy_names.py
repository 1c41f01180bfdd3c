"""What Python's operators and NumPy's functions and methods mean for tiles."""

from __future__ import annotations

import cmath
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.diagnostics import CompileError
from lanewise.frontend.context import Macro, current
from lanewise.frontend.values import Array, Method, Tile
from lanewise.language import conversions, primitives, scalars
from lanewise.language.registry import (
    TAKE_TUPLES_OF_TILES,
    TILE_ATTRIBUTES,
    TILE_IMPLEMENTATIONS,
    register,
)
from lanewise.language.tiles import memory, products, reductions, shaping
from lanewise.language.tiles.elementwise import call_on_elements, converted, full, require_tile


def _define(body: Callable[..., Any], *functions: Any) -> None:
    for function in functions:
        TILE_IMPLEMENTATIONS[id(function)] = Macro(body, getattr(function, "__name__", "it"))


def _define_on_tile(body: Callable[..., Any], function: Any) -> None:
    """A tile anywhere among the arguments leads here, and `body` needs the first to be one."""

    @functools.wraps(body)
    def checked(first: Any, /, *arguments: Any, **keywords: Any) -> Any:
        what = f"The first argument of {function.__name__}()"
        return body(require_tile(first, what), *arguments, **keywords)

    _define(checked, function)


def _on_elements(function: Any) -> Callable[..., Any]:
    return lambda *arguments, **keywords: call_on_elements(function, *arguments, **keywords)


def define_elementwise(*functions: Any, in_tuples: bool = False) -> None:
    """With `in_tuples`, tiles may also be given in a tuple that is not the first argument."""
    for function in functions:
        _define(_on_elements(function), function)
    TAKE_TUPLES_OF_TILES.update(map(id, functions if in_tuples else ()))


_OPERATORS = "add sub mul truediv floordiv mod pow lshift rshift and_ or_ xor neg pos invert abs"
define_elementwise(
    *(getattr(operator, name) for name in f"{_OPERATORS} lt le gt ge eq ne".split()),
    *(each for each in vars(np).values() if isinstance(each, np.ufunc)),
    *(each for module in (math, cmath) for each in vars(module).values() if callable(each)),
    *(np.where, np.clip, np.isclose, np.round, np.around, np.real, np.imag, np.angle, np.generic),
    *(abs, divmod, pow, scalars.rsqrt, primitives.fma, primitives.popcount),
    *(primitives.leading_zeros, primitives.trailing_zeros, primitives.reverse_bits),
    primitives.multiply_high,
)


def _has_tile(key: Any) -> bool:
    return Tile in map(type, key if isinstance(key, tuple) else (key,))


def _get_item(owner: Any, key: Any) -> Any:
    if isinstance(owner, Array):
        return memory.gather(owner, key)
    if not isinstance(owner, Tile) or _has_tile(key):
        raise CompileError("A tile can index only an array.", "Use tile.gather, or np.where.")
    return shaping.subscript(owner, key)


def _set_item(owner: Any, key: Any, item: Any) -> None:
    if isinstance(owner, Tile):
        raise CompileError("A tile cannot be changed.", "Make a new one with np.where.")
    if not _has_tile(key):
        raise CompileError("A tile cannot be assigned to a subscript.", "Use tile.store.")
    memory.scatter(owner, key, item)


def _filled_like(tile: Tile, fill_value: Any, dtype: Any = None) -> Any:
    return full(tile.shape, fill_value, tile.dtype if dtype is None else dtype)


def _variance(tile: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    kind = tile.mean().dtype
    wide = tile.astype(np.float32) if kind.itemsize < 4 else tile
    centre = wide.mean(axis, keepdims=True)
    squares = np.square(abs(wide - centre)).sum(axis, keepdims=keepdims)
    result = squares / (tile.size // centre.size - ddof)
    return result.astype(kind) if kind.itemsize < 4 else result


def _deviation(tile: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    return np.sqrt(tile.var(axis, ddof=ddof, keepdims=keepdims))


def _in_kernel_code(function: Any) -> Callable[..., Any]:
    return lambda *arguments, **keywords: current().call(function, *arguments, **keywords)


_METHODS: dict[str, Callable[..., Any]] = {
    "all": reductions.all_true,
    "any": reductions.any_true,
    "argmax": reductions.argmax,
    "argmin": reductions.argmin,
    "argsort": reductions.argsort,
    "astype": converted,
    "clip": _in_kernel_code(np.clip),
    "conjugate": _in_kernel_code(np.conjugate),
    "copy": lambda tile: tile,
    "cumprod": reductions.cumprod,
    "cumsum": reductions.cumsum,
    "dot": products.dot,
    "max": reductions.largest,
    "mean": reductions.mean,
    "min": reductions.smallest,
    "prod": reductions.product,
    "ravel": lambda tile: shaping.reshape(tile, -1),
    "reshape": shaping.reshape,
    "squeeze": shaping.squeeze,
    "std": _in_kernel_code(_deviation),
    "sum": reductions.total,
    "swapaxes": shaping.swapaxes,
    "transpose": shaping.transpose,
    "var": _in_kernel_code(_variance),
}
for _name in _METHODS.keys() - {"clip", "conjugate"}:
    _define_on_tile(_METHODS[_name], getattr(np, _name))
_METHODS["conj"], _METHODS["flatten"] = _METHODS["conjugate"], _METHODS["ravel"]
_METHODS["item"] = lambda tile: conversions.item_of(shaping.item(tile))
_METHODS["view"] = lambda tile, dtype: call_on_elements(conversions.view, tile, dtype)
for _name, _body in _METHODS.items():
    TILE_ATTRIBUTES[_name] = functools.partial(Method, Macro(_body, _name))
TILE_ATTRIBUTES.update(
    T=shaping.transpose,
    dtype=lambda tile: np.dtype(tile.dtype.scalar_type),
    imag=_in_kernel_code(np.imag),
    itemsize=lambda tile: tile.dtype.itemsize,
    ndim=lambda tile: len(tile.shape),
    real=_in_kernel_code(np.real),
    shape=lambda tile: tile.shape,
    size=lambda tile: math.prod(tile.shape),
)
for _name in ("ndim", "shape", "size"):
    _define_on_tile(TILE_ATTRIBUTES[_name], getattr(np, _name))

_define(_get_item, operator.getitem)
_define(_set_item, operator.setitem)
TAKE_TUPLES_OF_TILES.update(map(id, (operator.getitem, operator.setitem)))
_define(lambda tile: tile.shape[0], len)
_define(products.dot, operator.matmul, np.matmul)
_define_on_tile(reductions.largest, np.amax)
_define_on_tile(reductions.smallest, np.amin)
_define_on_tile(reductions.sort, np.sort)
_define_on_tile(shaping.broadcast_to, np.broadcast_to)
_define_on_tile(shaping.expand_dims, np.expand_dims)
_define_on_tile(shaping.flip, np.flip)
_define_on_tile(shaping.moveaxis, np.moveaxis)
_define_on_tile(_filled_like, np.full_like)
_define_on_tile(lambda tile, dtype=None: _filled_like(tile, 0, dtype), np.zeros_like)
_define_on_tile(lambda tile, dtype=None: _filled_like(tile, 1, dtype), np.ones_like)
register(Macro(shaping.concatenate), np.concatenate)
register(Macro(shaping.stack), np.stack)
