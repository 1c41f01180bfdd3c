"""More of NumPy's reductions of a whole array by one thread, in the kernel language."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from lanewise.language.arrays import add_methods
from lanewise.language.primitives import select
from lanewise.language.reductions import fold, neutral
from lanewise.language.registry import code_for


@code_for(np.count_nonzero)
def count_nonzero(array: Any) -> Any:
    return fold(array, lambda count, item: count + bool(item), np.int64(0))


@code_for(np.ptp)
def peak_to_peak(array: Any) -> Any:
    return array.max() - array.min()


@code_for(np.var)
def variance(array: Any, *, ddof: Any = 0) -> Any:
    mean = array.mean()

    def step(total: Any, item: Any) -> Any:
        distance = item - mean
        return total + (distance * distance.conjugate()).real

    return fold(array, step, type(mean.real)(0)) / max(array.size - ddof, 0)


@code_for(np.std)
def deviation(array: Any, *, ddof: Any = 0) -> Any:
    return np.sqrt(variance(array, ddof=ddof))


def _without_nan(array: Any, step: Any, start: Any) -> Any:
    return fold(array, lambda state, item: select(item != item, state, step(state, item)), start)


@code_for(np.nansum)
def nan_sum(array: Any) -> Any:
    return _without_nan(array, operator.add, neutral(array, 0))


@code_for(np.nanprod)
def nan_product(array: Any) -> Any:
    return _without_nan(array, operator.mul, neutral(array, 1))


@code_for(np.nanmean)
def nan_mean(array: Any) -> Any:
    return nan_sum(array) / _without_nan(array, lambda count, _: count + 1, 0)


def _extreme(array: Any, step: Any) -> Any:
    if array.size == 0:
        raise ValueError("an empty array has no extreme element")
    return fold(array, step, array[(0,) * array.ndim])


@code_for(np.nanmin)
def nan_min(array: Any) -> Any:
    return _extreme(array, np.fmin)


@code_for(np.nanmax)
def nan_max(array: Any) -> Any:
    return _extreme(array, np.fmax)


add_methods(var=np.var, std=np.std)
