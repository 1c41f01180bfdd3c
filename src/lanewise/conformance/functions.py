"""The math functions, held to their stated bounds by NumPy in a wider type."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from lanewise.conformance.comparing import Data, applied, arity, within_ulp
from lanewise.conformance.running import case
from lanewise.runtime import places

# In ulp, as docs/math.md states them.
EXPONENTIAL = {np.exp: 1, np.exp2: 1, np.expm1: 2, np.sinh: 2, np.cosh: 2, np.tanh: 3}
LOGARITHMIC = {np.log: 1, np.log2: 2, np.log10: 2, np.log1p: 2, np.arcsinh: 3, np.arctanh: 2}
ALGEBRAIC = {np.cbrt: 1, np.power: 2, np.hypot: 2}
CIRCULAR = {np.sin: 2, np.cos: 2, np.tan: 4, np.arcsin: 2, np.arccos: 2, np.arctan2: 2}
SPECIAL = {math.erf: 2, math.erfc: 3, math.gamma: 2, math.lgamma: 2}
COMPLEX = {np.absolute: 2, np.sqrt: 2, np.log: 2, np.exp: 3, np.tanh: 4}
ON_GPUS = {np.exp: 3, np.exp2: 3}  # For float32.


def _check(place: str, bounds: Mapping[Any, int], *inputs: Data) -> None:
    dtype = inputs[0].dtype
    wider = np.promote_types(dtype, np.longdouble)
    # Where NumPy has no wider type, its own error may count against the kernel too.
    allowance = int(np.finfo(wider).eps == np.finfo(dtype).eps)
    for function, row in zip(bounds, applied(place, list(bounds), inputs, dtype), strict=True):
        given, bound = inputs[: arity(function)], bounds[function]
        if dtype == np.float32 and places.device(place).target.register_bytes:
            bound = ON_GPUS.get(function, bound)
        if isinstance(function, np.ufunc):
            truth = function(*(each.astype(wider) for each in given))
        else:
            truth = np.array(list(map(function, given[0].tolist())))
        within_ulp(function.__name__, row, truth, bound + allowance, *given)


def _samples(dtype: Any, seed: int) -> Data:
    random, info = np.random.default_rng(seed), np.finfo(dtype)
    anywhere = np.exp2(random.uniform(info.minexp - 10, info.maxexp - 1, 100))
    edges = [0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan, info.smallest_subnormal]
    near = random.uniform(-1, 1, (3, 100)) * [[1], [10], [100]]
    return random.permutation(np.concatenate([*near, anywhere, -anywhere, edges]).astype(dtype))


@case(np.float32, np.float64)
def exponential(place: str, dtype: Any) -> None:
    _check(place, EXPONENTIAL, _samples(dtype, 0))


@case(np.float32, np.float64)
def logarithmic(place: str, dtype: Any) -> None:
    _check(place, LOGARITHMIC | ALGEBRAIC, _samples(dtype, 1), _samples(dtype, 2))


@case(np.float32, np.float64)
def circular(place: str, dtype: Any) -> None:
    _check(place, CIRCULAR, _samples(dtype, 3), _samples(dtype, 4))


@case()
def special(place: str) -> None:
    _check(place, SPECIAL, np.random.default_rng(5).uniform(-6, 12, 300).astype(np.float32))


@case(np.complex64, np.complex128)
def of_complex(place: str, dtype: Any) -> None:
    real, imaginary = np.random.default_rng(6).uniform(-5, 5, (2, 200))
    _check(place, COMPLEX, (real + 1j * imaginary).astype(dtype))
