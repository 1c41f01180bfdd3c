"""Arrays of any layout, indices in and out of range, and the shapes of launches."""

from __future__ import annotations

import numpy as np

import lanewise as lw
from lanewise import gpu
from lanewise.conformance.comparing import Data, equal, raises, small_integers
from lanewise.conformance.running import case


@lw.kernel
def _add(x: Data, out: Data) -> None:
    row, column = gpu.global_id(0), gpu.global_id(1)
    out[row, column] += x[row, column]


@case()
def strides(place: str) -> None:
    x = np.arange(37 * 37, dtype=np.float32).reshape(37, 37)
    unaligned = np.zeros(x.nbytes + 1, np.uint8)[1:].view(np.float32).reshape(x.shape)
    unaligned[:] = x
    sources = {
        "dense": x,
        "transposed": x.T,
        "reversed": x[::-1, ::-1],
        "broadcast": np.broadcast_to(x[3], x.shape),
        "unaligned": unaligned,
    }
    for name, source in sources.items():
        whole, wanted = np.ones((2, 40, 80), np.float32)
        _add.on(place).over((37, 37))(source, whole[1:38, 1:75:2].T)
        wanted[1:38, 1:75:2] += source.T
        equal(f"a {name} array, added to a view,", whole, wanted)


@lw.kernel
def _twice(x: Data, out: Data) -> None:
    i = gpu.global_id(0)
    if i < len(out):
        out[i] = x[i] + 1
        out[i] += x[i]


@case()
def ends_of_arrays(place: str) -> None:
    """Nothing is written beside an array, whatever its length and wherever it starts."""
    x = small_integers(200, np.int16)
    for start, length in ((0, 128), (0, 127), (1, 128), (3, 33), (8, 1), (8, 0)):
        whole, wanted = np.full((2, 200), 99, np.int16)
        part = slice(start, start + length)
        _twice.on(place)[3, 64](x[part], whole[part])
        wanted[part] = 2 * x[part] + 1
        equal(f"{length} elements from {start}", whole, wanted)


@case()
def overlap(place: str) -> None:
    x, out = small_integers((2, 128), np.int16)
    _twice.on(place)[3, 64](x, out)  # This form may assume that they are apart.
    wanted = 2 * (x + 1)
    _twice.on(place)[3, 64](x, x)
    equal("one array passed twice", x, wanted)
    wanted[1::2] = 2 * x[::2] + 1
    _twice.on(place)[3, 64](x[::2], x[1::2])
    equal("interleaved views", x, wanted)


@case()
def empty_launches(place: str) -> None:
    x = np.ones(8, np.int16)
    _twice.on(place)[0, 64](x, x)
    _twice.on(place).over(0)(x, x)
    _twice.on(place)[3, 64](np.zeros(0, np.int16), np.zeros(0, np.int16))
    equal("the array of an empty grid", x, 1)


@case()
def repeated_launches(place: str) -> None:
    """From the third on, a launch may take the device's shortcut."""
    for length in range(100, 106):
        x, out = small_integers(length, np.int16, length), np.zeros(length, np.int16)
        _twice.on(place)[3, 64](x, out)
        equal(f"launch {length - 99}", out, 2 * x + 1)
    out.flags.writeable = False
    with raises(lw.LaunchError, "read-only"):
        _twice.on(place)[3, 64](x, out)


@lw.kernel
def _move(x: Data, sources: Data, targets: Data, out: Data) -> None:
    i = gpu.global_id(0)
    out[targets[i]] = x[sources[i]]


@case()
def bounds(place: str) -> None:
    x, whole = np.arange(50.0), np.zeros(60)
    sources, targets = (np.random.default_rng(seed).permutation(50) for seed in (0, 1))
    launch, out = _move.on(place).over(50), whole[5:55]
    for bad in (50, -51, 2**40):
        spoiled = np.where(targets == 7, bad, targets)
        with raises(lw.KernelError, rf"index {bad} is out of bounds.*\(50,\).*out\[targets"):
            launch(x, sources, spoiled, out)
        with raises(lw.KernelError, rf"index {bad} is out of bounds"):
            launch(x, spoiled, targets, out)
    equal("the memory beside an array", [*whole[:5], *whole[55:]], 0)
    launch(x, sources - 50, targets, out)
    equal("a negative index", out[targets], x[sources])


_WEIGHTS = np.array([3, 1, 4, 1, 5, 9], np.int32)


@lw.kernel
def _sort_rows(x: Data) -> None:
    row, own = x[gpu.global_id(0)], gpu.local(6, np.int32)
    for count in range(6):
        position = count
        while position and own[position - 1] > row[count]:
            own[position] = own[position - 1]
            position -= 1
        own[position] = row[count]
    row[:6] = own[::-1]
    row[6] = own @ _WEIGHTS


@case()
def local_and_captured_arrays(place: str) -> None:
    x = small_integers((45, 7), np.int32)
    ordered = np.sort(x[:, :6])
    _sort_rows.on(place).over(45)(x)
    equal("a sorted row", x, np.column_stack([ordered[:, ::-1], ordered @ _WEIGHTS]))
