"""What the functions of `lanewise.tile` mean, in NumPy. With them a tile kernel runs as Python."""

import itertools
import warnings
from unittest import mock

import numpy as np

from lanewise import gpu, tile


def _as_tuple(item):
    return item if isinstance(item, tuple) else (item,)


def _window(array, start, shape, mask):
    """Which elements of a tile are moved, and their indices in the array."""
    indices = [own + at for own, at in zip(np.indices(shape), _as_tuple(start), strict=True)]
    moved = np.broadcast_to(True if mask is None else mask, shape).astype(bool)
    for index, size in zip(indices, array.shape, strict=True):
        moved &= (index >= 0) & (index < size)
    return moved, tuple(index[moved] for index in indices)


def load(array, start, shape, fill=0, *, mask=None):
    result = np.full(shape, fill, array.dtype)
    moved, indices = _window(array, start, result.shape, mask)
    result[moved] = array[indices]
    return result


def store(array, start, t, *, mask=None):
    t = t[(None,) * (array.ndim - t.ndim)]
    moved, indices = _window(array, start, t.shape, mask)
    array[indices] = t[moved].astype(array.dtype)


def _chosen(indices, values, mask):
    wanted = np.asarray(True if mask is None else mask, bool)
    wanted, values, *indices = np.broadcast_arrays(wanted, values, *_as_tuple(indices))
    return wanted, values, tuple(index[wanted] for index in indices)


def gather(array, indices, fill=0, *, mask=None):
    wanted, fills, chosen = _chosen(indices, fill, mask)
    result = fills.astype(array.dtype)
    result[wanted] = array[chosen]
    return result


def scatter(array, indices, t, *, mask=None):
    wanted, values, chosen = _chosen(indices, t, mask)
    array[chosen] = values[wanted].astype(array.dtype)


def _atomic(ufunc):
    def update(array, indices, t, *, mask=None):
        """The old values are right where no two elements go to one place."""
        old = gather(array, indices, np.zeros(np.shape(t)), mask=mask)
        wanted, values, chosen = _chosen(indices, t, mask)
        ufunc.at(array, chosen, values[wanted].astype(array.dtype))
        return old

    return update


def dot(a, b, acc=None, *, precision=None):
    whole = a.dtype.kind in "iu" and b.dtype.kind in "iu"
    wide = max(a.itemsize, b.itemsize) == 8
    kind = (np.int64 if wide else np.int32) if whole else np.float64 if wide else np.float32
    product = a.astype(kind) @ b.astype(kind)
    return product if acc is None else product + acc


def unpack(packed, dtype=None, *, bits=4, axis=-1):
    shifts = range(0, 8 * packed.itemsize, bits)
    fields = np.stack([packed.astype(np.int64) >> n & (2**bits - 1) for n in shifts], -1)
    if packed.dtype.kind == "i":
        fields -= (fields >= 2 ** (bits - 1)) * 2**bits
    shape = list(packed.shape)
    shape[axis] *= len(shifts)
    joined = np.moveaxis(fields, -1, axis % packed.ndim + 1).reshape(shape)
    return joined.astype(dtype or f"{packed.dtype.kind}1")


def topk(t, k, axis=-1):
    backwards = np.argsort(np.flip(t, axis), axis, kind="stable")
    positions = (t.shape[axis] - 1 - np.flip(backwards, axis)).take(range(k), axis)
    return np.take_along_axis(t, positions, axis), positions


def full(shape, value, dtype=None):
    return np.full(shape, value, np.float32 if dtype is None and type(value) is float else dtype)


_TILE = {
    **{each.__name__: each for each in (load, store, gather, scatter, dot, unpack, topk, full)},
    "arange": lambda n, dtype=np.int64: np.arange(n).astype(dtype),
    "atomic_add": _atomic(np.add),
    "atomic_max": _atomic(np.maximum),
    "atomic_min": _atomic(np.minimum),
    "map": lambda function, *items: np.vectorize(function)(*items),
    "zeros": lambda shape, dtype=np.float32: np.zeros(shape, dtype),
}


def run(function, grid, *arguments):
    """Call `function` for each block in turn, as its only thread."""
    sizes, block = (*_as_tuple(grid), 1, 1)[:3], []
    ids = {"block_id": block.__getitem__, "grid_dim": sizes.__getitem__, "shared": np.zeros}
    ids |= {"thread_id": lambda axis: 0, "block_dim": lambda axis: 1}
    with (
        mock.patch.multiple(tile, **_TILE),
        mock.patch.multiple(gpu, **ids, atomic_add=_TILE["atomic_add"]),
        warnings.catch_warnings(action="ignore"),
    ):
        for block[:] in itertools.product(*map(range, sizes)):
            function(*arguments)
