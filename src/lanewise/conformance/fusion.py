"""`lw.fuse`, with a function for each of its strategies."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

import lanewise as lw
from lanewise.conformance.comparing import Data, equal, small_integers, within_ulp
from lanewise.conformance.running import Mismatch, case


def _as_in_numpy(place: str, function: Callable[..., Data], *inputs: Data) -> None:
    got, wanted = lw.fuse(function).on(place)(*inputs), function(*inputs)
    if got.dtype != wanted.dtype:
        raise Mismatch(f"{function.__name__} gave {got.dtype}, not {wanted.dtype}.")
    equal(function.__name__, got + 0, wanted + 0)  # A sum may reorder, and so lose a zero's sign.


@case()
def elementwise(place: str) -> None:
    def blend(x: Data, y: Data) -> Data:
        return np.where(x > y, x * 0.5, y[::-1] - 2).T

    _as_in_numpy(place, blend, small_integers((33, 70), np.float32), small_integers(70, np.int8))


@case()
def layer(place: str) -> None:
    def dense(x: Data, weights: Data, bias: Data) -> Data:
        return np.maximum(x @ weights + bias, 0)

    shapes = (50, 72), (72, 40), (40,)
    _as_in_numpy(place, dense, *(small_integers(each, np.float32, each[0]) for each in shapes))


@case()
def softmax(place: str) -> None:
    def normalised(x: Data) -> Data:
        powers = np.exp(x - x.max(1, keepdims=True))
        return powers / powers.sum(1, keepdims=True)

    x = small_integers((9, 100), np.float32)
    # Adding 100 positive terms in any order is off by under 100 ulp, and exp and / add a few.
    within_ulp("softmax", lw.fuse(normalised).on(place)(x), normalised(x.astype(np.float64)), 110)


@case()
def long_sums(place: str) -> None:
    """These are long enough for several blocks to share them."""

    def centred(x: Data) -> Data:
        return np.cumsum(x) - x.sum()

    _as_in_numpy(place, centred, small_integers(40_000, np.int64))
