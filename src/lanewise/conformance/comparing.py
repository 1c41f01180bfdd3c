"""Inputs for the cases, and the comparisons by which they fail."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

import lanewise as lw
from lanewise import gpu
from lanewise.conformance.running import Mismatch

Data = Any  # An array, or in a kernel a number or a tile.


def small_integers(shape: Any, dtype: Any, seed: int = 0) -> Data:
    """Sums and products of these are exact in any order, so results can be compared exactly."""
    low = 0 if np.dtype(dtype).kind in "ub" else -4
    return np.random.default_rng(seed).integers(low, 5, shape).astype(dtype)


def all_pairs(values: Data) -> tuple[Data, Data]:
    return np.repeat(values, len(values)), np.tile(values, len(values))


def require(passed: Data, what: str, got: Data, wanted: Data, inputs: Sequence[Data] = ()) -> None:
    if len(wrong := np.argwhere(~np.atleast_1d(passed))):
        index = tuple(wrong[0].tolist())
        got, wanted, *given = (np.atleast_1d(each)[index] for each in (got, wanted, *inputs))
        where = f"of {', '.join(map(str, given))}" if given else f"at {list(index)}"
        raise Mismatch(
            f"{what} {where} gave {got}, not {wanted}. "
            f"{len(wrong)} of {np.size(passed)} results are wrong."
        )


def _identical(got: Data, wanted: Data) -> Data:
    if got.dtype.kind in "biu":
        return got == wanted
    if got.dtype.kind == "c":
        return (got == wanted) | (np.isnan(got) & np.isnan(wanted))
    got, wanted = got.astype(np.float64), wanted.astype(np.float64)
    same = (got == wanted) & (np.signbit(got) == np.signbit(wanted))
    return same | (np.isnan(got) & np.isnan(wanted))


def equal(what: str, got: Data, wanted: Data, *inputs: Data) -> None:
    """The same values in `got`'s dtype. The signs of zeros count, and those of NaNs do not."""
    got, wanted = np.asarray(got), np.asarray(wanted).astype(np.asarray(got).dtype)
    if wanted.ndim and got.shape != wanted.shape:
        raise Mismatch(f"{what} has the shape {got.shape}, not {wanted.shape}.")
    wanted = np.broadcast_to(wanted, got.shape)
    require(_identical(got, wanted), what, got, wanted, inputs)


def within_ulp(what: str, got: Data, truth: Data, bound: float, *inputs: Data) -> None:
    """`truth` is of a wider type. The unit is that of its modulus, for each part of `got`."""
    rounded = truth.astype(got.dtype)
    unit = np.spacing(abs(truth).astype(got.real.dtype))
    gap = np.maximum(abs(got.real - truth.real), abs(got.imag - truth.imag))
    passed = np.where(np.isfinite(rounded), gap <= bound * unit, _identical(got, rounded))
    require(passed, f"{what} (within {bound} ulp)", got, rounded, inputs)


@contextmanager
def raises(kind: type[Exception], pattern: str) -> Iterator[None]:
    try:
        yield
    except kind as error:
        if not re.search(pattern, str(error), re.DOTALL):
            raise Mismatch(f"The error does not match {pattern!r}: {error}") from error
    else:
        raise Mismatch(f"No {kind.__name__} matching {pattern!r} was raised.")


@lw.kernel
def _apply(functions: lw.Const[Any], inputs: Data, out: Data) -> None:
    i = gpu.global_id(0)
    arguments = [each[i] for each in inputs]
    for row, (function, count) in enumerate(functions):
        out[row, i] = function(*arguments[:count])


def arity(function: Any) -> int:
    code = getattr(function, "__code__", None)
    return int(code.co_argcount if code else getattr(function, "nin", 1))


def applied(place: str, functions: Sequence[Any], inputs: Sequence[Data], dtype: Any) -> Data:
    """A row for each function of the elements of `inputs`. They all share one kernel."""
    out = np.zeros((len(functions), len(inputs[0])), dtype)
    listed = tuple((function, arity(function)) for function in functions)
    _apply.on(place).over(out.shape[1])(listed, tuple(inputs), out)
    return out


def as_in_numpy(
    place: str, functions: Sequence[Callable[..., Any]], *inputs: Data, dtype: Any = None
) -> None:
    """Each function gives, on single elements in a kernel, exactly what it gives on the arrays."""
    rows = applied(place, functions, inputs, dtype or inputs[0].dtype)
    for function, row in zip(functions, rows, strict=True):
        given = inputs[: arity(function)]
        equal(function.__name__, row, function(*given), *given)
