"""What is refused, with its reason."""

import pickle
import re
import sys

import numpy as np
import pytest
from tile_kit import assert_same, check, matmul, numbers, product_arguments

import lanewise as lw
from lanewise import gpu, tile
from lanewise.cli.main import main


def halved(t, n):
    return halved(t / 2, n - 1) if n > 0 else t


def assign(owner, key, value):
    owner[key] = value


def in_some_threads(x, t):
    if gpu.thread_id(0) < 5:
        t = t * 2
    return t


def as_often_as_its_lane(x, t):
    for _ in range(gpu.lane_id()):
        t = t + 1
    return t


def changing_shape(x, t):
    for _ in range(len(x)):
        t = t.sum(0, keepdims=True)
    return t


# Each takes a 2-D array, and a tile of shape (4, 8).
REFUSED = [
    (lambda x, t: tile.zeros((len(x), 4)), "must be known at compile time"),
    (lambda x, t: tile.zeros((0, 4)), "at least 1"),
    (lambda x, t: tile.zeros(()), "at least one axis"),
    (lambda x, t: tile.zeros((2.0, 4)), "must be an integer"),
    (lambda x, t: tile.zeros((2**20, 2**20)), "too large"),
    (lambda x, t: tile.zeros((1,) * 9), "up to 8 axes"),
    (lambda x, t: tile.zeros(4, str), "str"),
    (lambda x, t: tile.load(x, 0, (4, 4)), "They must agree"),
    (lambda x, t: tile.load(x, (0, 0), 4), "They must agree"),
    (lambda x, t: tile.load(x, (0.5, 0), (4, 4)), "takes integers"),
    (lambda x, t: tile.load(t, (0, 0), (4, 4)), "global or shared arrays"),
    (lambda x, t: tile.load(x, (0, 0), (4, 4), mask=t > 0), "do not broadcast"),
    (lambda x, t: tile.load(x, (0, 0), (4, 8), fill=t), "A number is needed"),
    (lambda x, t: tile.store(x, (0, 0), 1.0), "must be a tile"),
    (lambda x, t: tile.store(x[0], 0, t), "They must agree"),
    (lambda x, t: tile.store(3, 0, t), "global or shared arrays"),
    (lambda x, t: tile.gather(x, tile.arange(4)), "There are 1 indices"),
    (lambda x, t: tile.gather(x, (t, t)), "takes integers"),
    (lambda x, t: x[tile.arange(4), :], "a tile or a number for each axis"),
    (lambda x, t: t + t.T, r"\(4, 8\) and \(8, 4\) do not broadcast"),
    (lambda x, t: t + x, "does not take"),
    (lambda x, t: t.astype(np.int8) + 300, "300"),
    (lambda x, t: t[4], "out of bounds"),
    (lambda x, t: t[len(x)], "must be known at compile time"),
    (lambda x, t: t[2:2], "is empty"),
    (lambda x, t: t[::0], "zero"),
    (lambda x, t: t[t > 0], "can index only an array"),
    (lambda x, t: t[0, tile.arange(2)], "can index only an array"),
    (lambda x, t: assign(t, 0, 1), "cannot be changed"),
    (lambda x, t: assign(x, slice(4), t), "tile.store"),
    (lambda x, t: t.reshape(5, -1), "cannot reshape"),
    (lambda x, t: t.transpose(0, 0), "ax"),
    (lambda x, t: t.sum(2), "no axis 2"),
    (lambda x, t: t.sum((0, 0)), "twice"),
    (lambda x, t: t.item(), "one element"),
    (lambda x, t: t.nonzero(), "no attribute `nonzero`"),
    (lambda x, t: np.sort(x), "not available"),
    (lambda x, t: np.exp(t, out=t), "out"),
    (lambda x, t: (t * 1j).max(), "no order"),
    (lambda x, t: 1 if t else 2, "no truth value"),
    (lambda x, t: np.concatenate((t, t.T)), "cannot be joined"),
    (lambda x, t: np.concatenate((t, t[0]), 1), "cannot be joined"),
    (lambda x, t: np.stack((t, 1)), "must be a tile"),
    (lambda x, t: tile.topk(t, 9), "cannot take 9 of 8"),
    (lambda x, t: tile.dot(t, t), "cannot be multiplied"),
    (lambda x, t: tile.dot(t, t.T, t), "do not broadcast"),
    (lambda x, t: tile.dot(t, x), "must be a tile"),
    (lambda x, t: tile.dot(t > 0, t.T > 0), "does not take bool"),
    (lambda x, t: tile.dot(t, t.T, precision="low"), "precision="),
    (lambda x, t: tile.unpack(t), "cannot be unpacked"),
    (lambda x, t: tile.map(lambda v: v + t.sum(), t), "Code for one element"),
    (lambda x, t: tile.map(gpu.warp_sum, t), "Code for one element"),
    (lambda x, t: tile.map(lambda v: v + gpu.thread_id(0), t), "differs between them"),
    (lambda x, t: t + gpu.thread_id(0), "differs between them"),
    (lambda x, t: tile.load(x, (gpu.lane_id(), 0), (4, 8)), "differs between them"),
    (in_some_threads, "differs between them"),
    (as_often_as_its_lane, "differs between them"),
    (changing_shape, r"\(4, 8\).*\(1, 8\)"),
    (lambda x, t: halved(t, len(x)), "calls itself"),
    (lambda x, t: print(t), "tile"),
]


@pytest.mark.parametrize(("function", "message"), REFUSED)
def test_refusals_say_why_and_where(function, message):
    def kernel(function, x):
        tile.store(x, (0, 0), function(x, tile.load(x, (0, 0), (4, 8))))

    for target in ("cpu", "sm_90a"):
        with pytest.raises(lw.CompileError) as caught:
            lw.compile(tile.kernel(kernel), function, numbers((4, 8)), target=target)
        assert re.search(message, f"{caught.value.message} {caught.value.remedy}")
        assert "test_tile_errors.py" in str(caught.value)


def test_a_thread_kernel_cannot_have_tiles():
    with pytest.raises(lw.CompileError, match=r"@tile\.kernel"):
        lw.kernel(lambda x: tile.store(x, 0, tile.zeros(4)))[1, 1](numbers(4))


def test_a_read_only_array_is_not_written():
    def kernel(write, x):
        write(x, 0, tile.zeros(4))

    x = np.broadcast_to(np.float32(1), 4)
    for write in (tile.store, tile.scatter, tile.atomic_add):
        with pytest.raises(lw.LaunchError, match="read-only"):
            tile.kernel(kernel)[1](write, x)


def three_loads(x, y, z, shape: lw.Const[tuple]):
    total = tile.load(x, (0, 0), shape) + tile.load(y, (0, 0), shape) + tile.load(z, (0, 0), shape)
    tile.store(z, (0, 0), total)


def rotated(x, y, z, shape: lw.Const[tuple]):
    tile.store(z, (0, 0), tile.load(x, (0, 0), shape)[::-1].T)


def in_order(x, y, z, shape: lw.Const[tuple]):
    tile.store(z, (0, 0), np.argsort(tile.load(x, (0, 0), shape)))


def product(x, y, z, shape: lw.Const[tuple]):
    left, right = tile.load(x, (0, 0), shape), tile.load(y, (0, 0), shape)
    x[0, 0] = 0  # So the loads cannot be put off, and made in steps.
    tile.store(z, (0, 0), tile.dot(left, right.T))


@pytest.mark.parametrize(
    ("function", "shape", "options"),
    [
        (three_loads, (4, 65536), {"warps": 4}),
        (three_loads, (4, 65536), {}),
        (rotated, (256, 256), {}),
        (in_order, (2, 32768), {}),
        (product, (16, 2048), {}),
    ],
)
def test_a_tile_that_is_too_large_is_told_what_would_fit(function, shape, options):
    kernel, arrays = tile.kernel(function, **options), numbers((3, 4, 8))
    with pytest.raises(lw.CompileError, match=r"(?s)too large.*in \w+\n.*would fit") as caught:
        lw.compile(kernel, *arrays, shape, target="sm_80")
    assert str(shape) in str(caught.value)
    advice = re.search(r"\((\d+), (\d+)\) would fit", str(caught.value))
    lw.compile(kernel, *arrays, tuple(map(int, advice.groups())), target="sm_80")


def test_too_many_stages():
    with pytest.raises(lw.CompileError, match=r"(?s)With 9 stages.*fewer stages"):
        lw.compile(tile.kernel(matmul, stages=9), *product_arguments(8, 8, 8), target="sm_90a")


def test_the_cpu_takes_large_tiles():
    x, y, z = numbers((3, 4, 65536))
    check("cpu", three_loads, 1, x, y, z, (4, 65536))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"warps": 0}, "1 to 32"),
        ({"warps": 4.0}, "1 to 32"),
        ({"stages": "2"}, "1 to 16"),
        ({"copy": "fast"}, "'tma' or 'async' or 'plain'"),
        ({"persistent": "yes"}, "False or True"),
        ({"block": 128}, "block"),
        ({"warp": 4}, "warps"),
    ],
    ids=str,
)
def test_bad_options(options, message):
    with pytest.raises(lw.CompileError, match=message):
        tile.kernel(matmul, **options)
    with pytest.raises(lw.CompileError, match=message):
        tile.kernel(matmul).with_options(**options)


@tile.kernel
def increment(x: lw.Array[lw.float32, 1]):
    start = 64 * gpu.block_id(0)
    tile.store(x, start, tile.load(x, start, 64) + 1)


@pytest.mark.parametrize(
    ("launch", "message"),
    [
        (lambda x: increment[(1, 1), 128](x), "its grid alone"),
        (lambda x: increment[1, 1, 1, 1](x), "grid"),
        (lambda x: increment[-1](x), "grid"),
        (lambda x: increment[1.5](x), "grid"),
        (lambda x: increment.over(4)(x), "tile kernel"),
        (lambda x: increment(x), r"increment\[grid\]"),
    ],
)
def test_bad_launches(launch, message):
    with pytest.raises(lw.LaunchError, match=message):
        launch(numbers(4))


def test_an_empty_grid_does_nothing(place):
    x = np.zeros(4, np.float32)
    increment.on(place)[0](x)
    increment.on(place)[1, 0](x)
    assert not x.any()


def test_pickling():
    assert pickle.loads(pickle.dumps(increment)) is increment
    pickle.loads(pickle.dumps(increment.on("sim:sm_80")))[1](x := np.zeros(3, np.float32))
    assert_same(x, np.ones(3, np.float32))


FILE = """
import lanewise as lw
from lanewise import tile

@tile.kernel
def square(x: lw.Array[lw.float16, 2], y: lw.Array[lw.float32, 2], n: lw.Const[int] = 64):
    t = tile.load(x, (0, 0), (n, n))
    tile.store(y, (0, 0), t @ t)
"""


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (file := tmp_path / "tiles.py").write_text(FILE)
    assert main(["check", str(file), "--target", "cpu", "sm_75", "sm_90a"]) == 0
    assert capsys.readouterr().out.split() == "target square cpu ok sm_75 ok sm_90a ok".split()
    assert main(["show", f"{file}:square", "--target", "sm_90a"]) == 0
    assert "wgmma" in capsys.readouterr().out
