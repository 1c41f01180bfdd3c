"""The examples against NumPy, at sizes that leave blocks and warps partly filled."""

import runpy
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw
from examples import histogram, mandelbrot, matmul, nbody, reduction, scan, sparse, stencil

SCRIPTS = sorted(Path(stencil.__file__).parent.glob("*.py"))


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize("shape", [(2, 5), (3, 3), (37, 101)])
def test_stencil(place, random, shape):
    plate = random.random(shape, np.float32)
    expected = plate.astype(np.float64)
    for _ in range(3):
        around = expected[:-2, 1:-1] + expected[2:, 1:-1] + expected[1:-1, :-2] + expected[1:-1, 2:]
        expected[1:-1, 1:-1] += 0.2 * (around - 4 * expected[1:-1, 1:-1])
    np.testing.assert_allclose(stencil.simulate(plate, 3, place), expected, rtol=1e-5)


@pytest.mark.parametrize("length", [0, 1, 1000, 300_007])
def test_histogram(place, random, length):
    data = random.integers(0, 256, length, np.uint8)
    expected = np.bincount(data, minlength=256)
    np.testing.assert_array_equal(histogram.histogram(data, place), expected)


@pytest.mark.parametrize(("rows", "inner", "columns"), [(1, 1, 1), (5, 0, 3), (37, 50, 21)])
def test_matmul(place, random, rows, inner, columns):
    a, b = random.random((rows, inner), np.float32), random.random((inner, columns), np.float32)
    np.testing.assert_allclose(matmul.matmul(a, b, place), a.astype(np.float64) @ b, rtol=1e-5)


def test_matmul_of_views(place, random):
    a, b = random.random((19, 33)).T, random.random((19, 70))[::-1, ::3]
    np.testing.assert_allclose(matmul.matmul(a, b, place), a @ b, rtol=1e-13)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize("length", [0, 1, 1000, 300_007])
def test_reduction(place, random, length, dtype):
    values = random.integers(1, 10, length).astype(dtype)  # Every partial sum is exact.
    assert reduction.total(values, place) == values.sum()


@pytest.mark.parametrize("length", [0, 1, 256, 257, 70_001])
def test_scan(place, random, length):
    values = random.integers(-100, 100, length, np.int32)
    np.testing.assert_array_equal(scan.cumsum(values, place), values.cumsum())


@pytest.mark.parametrize("count", [1, 2, 301])
def test_nbody(place, random, count):
    bodies = random.random((count, 4), np.float32)
    offsets = bodies[None, :, :3].astype(np.float64) - bodies[:, None, :3]
    strengths = bodies[:, 3] * ((offsets**2).sum(axis=2) + nbody.SOFTENING) ** -1.5
    expected = (strengths[..., None] * offsets).sum(axis=1)
    result = nbody.accelerations(bodies, place)
    np.testing.assert_allclose(result, expected, atol=1e-5 * abs(expected).max())


@pytest.mark.parametrize("shape", [(1, 1), (43, 150)])
def test_sparse_product(place, random, shape):
    dense, x = random.random(shape, np.float32), random.random(shape[1], np.float32)
    dense[dense < np.linspace(0, 1, len(dense))[:, None]] = 0  # From a full row to an empty one.
    result = sparse.product(*sparse.compress(dense), x, place)
    np.testing.assert_allclose(result, dense.astype(np.float64) @ x, rtol=1e-5)


def test_sparse_product_reports_a_bad_column(place):
    starts, columns, values = sparse.compress(np.eye(5, dtype=np.float32))
    columns[3] = 77
    with pytest.raises(lw.KernelError, match="77"):
        sparse.product(starts, columns, values, np.ones(5, np.float32), place)


def test_mandelbrot(place):
    height, width, limit = 45, 67, 30
    left, top, spacing = mandelbrot.view(height, width)
    y, x = np.indices((height, width))
    z = c = left + x * spacing + 1j * (top - y * spacing)
    expected = np.zeros((height, width), np.int32)
    for _ in range(limit):
        inside = abs(z) <= 2
        expected += inside
        z = np.where(inside, z * z + c, z)
    # Rounding may move a point at the edge of the set.
    assert (mandelbrot.escape_counts(height, width, limit, place) != expected).sum() <= 3


def test_png_holds_its_pixels(random):
    pixels = random.integers(0, 256, (3, 5, 3), np.uint8)
    data, chunks = mandelbrot.encode_png(pixels).removeprefix(b"\x89PNG\r\n\x1a\n"), {}
    while data:
        end = 8 + int.from_bytes(data[:4])
        assert int.from_bytes(data[end : end + 4]) == zlib.crc32(data[4:end])
        chunks[data[4:8]], data = data[8:end], data[end + 4 :]
    assert list(chunks) == [b"IHDR", b"IDAT", b"IEND"]
    assert struct.unpack(">II", chunks[b"IHDR"][:8]) == (5, 3)
    rows = np.frombuffer(zlib.decompress(chunks[b"IDAT"]), np.uint8).reshape(3, -1)
    np.testing.assert_array_equal(rows[:, 1:], pixels.reshape(3, -1))


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_script_runs_on_the_fastest_place(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [str(script)])
    runpy.run_path(str(script), run_name="__main__")
    place = lw.available_places()[0]
    own = "hip" if script.stem.startswith("amd") else "cuda"
    simulated = script.stem.endswith("_gemm") and place != own
    assert ("sim:" if simulated else place) in capsys.readouterr().out
