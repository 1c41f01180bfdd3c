"""Runs tile kernels, and compares what they write with what NumPy does."""

import copy

import numpy as np

import lanewise as lw
from lanewise import gpu, tile
from lanewise.runtime import places
from tests.tiles import tile_model


def numbers(shape, dtype=np.float32, seed=0, most=3):
    """Small whole numbers, whose sums and products are exact in any order."""
    rng, kind = np.random.default_rng(seed), np.dtype(dtype).kind
    real, imaginary = (rng.integers(0 if kind in "ub" else -most, most + 1, shape) for _ in "ri")
    return (real + 1j * imaginary if kind == "c" else real % 2 if kind == "b" else real).astype(
        dtype
    )


def assert_same(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if actual.dtype.type.__module__ == "ml_dtypes":
        actual, expected = actual.astype(np.float32), expected.astype(np.float32)
    np.testing.assert_array_equal(actual, expected)


def assert_assembles(compiled):
    assert compiled.binary.startswith(b"\x7fELF")
    if compiled.target.vendor == "nvidia":
        assert "Potential Performance Loss" not in compiled.program.outputs._assembled.log


def lanes(place):
    return places.device(place).target.warp_size


def check(place, function, grid, *arguments, **options):
    """The kernel must leave its arrays as running it in Python does. None of them may overlap."""
    expected = copy.deepcopy(arguments)
    tile_model.run(function, grid, *expected)
    tile.kernel(function, **options).on(place)[grid](*arguments)
    for actual, wanted in zip(arguments, expected, strict=True):
        if isinstance(actual, np.ndarray):
            assert_same(actual, wanted)


def schedule(place, function, *arguments, **options):
    target = places.device(place).target
    return lw.compile(tile.kernel(function, **options), *arguments, target=str(target)).schedule


def _on_tiles(function, inputs, outputs, shapes: lw.Const[tuple], types: lw.Const[tuple]):
    tiles = [
        tile.load(x, (0,) * x.ndim, shape)
        for x, shape in zip(inputs, shapes)  # noqa: B905
    ]
    for result, out, (dtype, shape) in zip(function(*tiles), outputs, types):  # noqa: B905
        assert result.dtype == dtype
        if shape:
            assert result.shape == shape
            tile.store(out, (0,) * out.ndim, result)
        else:
            out[()] = result


def evaluate(place, function, *inputs, **options):
    """The results of `function` on tiles, and those on arrays. Their types and shapes agree."""
    expected = []
    tile_model.run(lambda: expected.extend(map(np.asarray, function(*inputs))), 1)
    actual = tuple(np.zeros(each.shape, each.dtype) for each in expected)
    shapes = tuple(each.shape for each in inputs)
    types = tuple((each.dtype, each.shape) for each in expected)
    tile.kernel(_on_tiles, **options).on(place)[1](function, inputs, actual, shapes, types)
    return actual, expected


def check_values(place, function, *inputs, **options):
    for actual, expected in zip(*evaluate(place, function, *inputs, **options), strict=True):
        assert_same(actual, expected)


def matmul(a, b, c, BM: lw.Const[int] = 128, BN: lw.Const[int] = 256, BK: lw.Const[int] = 64):
    m, n = gpu.block_id(0) * BM, gpu.block_id(1) * BN
    acc = tile.zeros((BM, BN), c.dtype if c.itemsize > 2 else np.float32)
    for k in range(0, a.shape[1], BK):
        acc = tile.dot(tile.load(a, (m, k), (BM, BK)), tile.load(b, (k, n), (BK, BN)), acc)
    tile.store(c, (m, n), acc)


def product_arguments(m, n, k, dtype=lw.float16, result=np.float32):
    return numbers((m, k), dtype, 1), numbers((k, n), dtype, 2), np.full((m, n), 7, result)


def check_matmul(place, a, b, c, sizes, **options):
    grid = lw.cdiv(c.shape[0], sizes[0]), lw.cdiv(c.shape[1], sizes[1])
    check(place, matmul, grid, a, b, c, *sizes, **options)
