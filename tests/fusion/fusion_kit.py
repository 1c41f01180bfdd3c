"""Runs a function fused and under NumPy, and compares their results and their arguments."""

import warnings

import ml_dtypes
import numpy as np

import lanewise as lw

bf16, f16, f32 = lw.bfloat16, np.float16, np.float32


def normal(*shape, dtype=f32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def integers(low, high, *shape, dtype=np.int64):
    return np.random.default_rng([1, *shape]).integers(low, high, shape).astype(dtype)


def softmax(x, axis=-1):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def layer_norm(x, weight=1, bias=0):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * weight + bias


def is_inexact(dtype):
    return np.dtype(dtype).kind not in "biu"


def flat(results):
    return list(results) if isinstance(results, tuple | list) else [results]


def _copies(arguments, wide=False):
    def copy(item):
        if not isinstance(item, np.ndarray):
            return item
        widened = wide and is_inexact(item.dtype)
        kind = (complex if item.dtype.kind == "c" else float) if widened else item.dtype
        return item.astype(kind, order="K") if widened or item.flags.writeable else item

    return list(map(copy, arguments))


def require_close(found, exact, roundings):
    """A float may be off by so many roundings of its own type, at the size of the largest."""
    found, exact = np.asarray(found), np.asarray(exact)
    assert found.shape == exact.shape
    if not is_inexact(found.dtype):
        np.testing.assert_array_equal(found, exact)
        return
    largest = np.abs(exact[np.isfinite(exact)]).max(initial=0)
    bound = roundings * float(ml_dtypes.finfo(found.dtype).eps) * float(largest)
    kind = complex if found.dtype.kind == "c" else float
    np.testing.assert_allclose(found.astype(kind), exact.astype(kind), rtol=0, atol=bound)


def check(place, function, *arguments, roundings=4, strategy=None, types=None):
    """Values are compared with NumPy's in float64. Gives the plan."""
    fused = lw.fuse(function, strategy=strategy).on(place)
    ours, own, wide = _copies(arguments), _copies(arguments), _copies(arguments, wide=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found, exact = flat(fused(*ours)), flat(function(*wide))
        types = types or [np.asarray(each).dtype for each in flat(function(*own))]
        plan = fused.explain(*_copies(arguments))
    assert [np.asarray(each).dtype for each in found] == types
    arrays = [pair for pair in zip(ours, wide, strict=True) if isinstance(pair[0], np.ndarray)]
    for result, expected in [*zip(found, exact, strict=True), *arrays]:
        require_close(result, expected, roundings)
    return plan


def strategies(plan):
    return [each.strategy for each in plan.dispatches]


def explained(function, *shapes, dtype=bf16, target="sm_90a", strategy=None):
    """Memory that is never touched costs nothing, so these may be large."""
    arrays = [np.empty(each, dtype) if isinstance(each, tuple) else each for each in shapes]
    return lw.fuse(function, strategy=strategy).explain(*arrays, target=target)
