"""The most that a device moves and computes in a second, as our own kernels find it.

Each figure is measured on first use, and is kept in the cache for that model of device.
"""

from __future__ import annotations

import contextlib
import math
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from lanewise import tile
from lanewise.backends.protocols import Device, DeviceWithMemory, Gpu
from lanewise.compiler.cache import cached
from lanewise.diagnostics import CompileError, LaunchError
from lanewise.forks import fork_safe
from lanewise.frontend import dtypes
from lanewise.frontend.annotations import Const
from lanewise.frontend.dtypes import DType
from lanewise.kernels.kernel import kernel
from lanewise.kernels.timing import median_time, model_of
from lanewise.language.primitives import fma
from lanewise.language.scalars import cdiv
from lanewise.language.threads import block_id, global_id
from lanewise.runtime import places
from lanewise.runtime.arrays import Form, Memory, View
from lanewise.targets.built_in import HOST
from lanewise.version import __version__

_SECONDS, _ATTEMPTS = 0.02, 3  # The best attempt counts, since others may be using the device.
# For each of two arrays, which must be far larger than the caches.
_GPU_BYTES, _HOST_BYTES = 1 << 30, 1 << 28
_PIECE = 4096
# Independent chains hide the latency of each link, until they outgrow the registers.
_CHAINS, _LINKS = (3, 6, 12), 1024
_GPU_SIDE, _HOST_SIDE = 4096, 768
_TILES = (128, 256), (128, 128), (64, 64)
_STEP = 128  # In bytes, along the axis that a product sums.
_measuring = fork_safe(threading.RLock())


@kernel
def _clear(x: Any) -> None:
    x[global_id(0)] = 0


@tile.kernel
def _copy(source: Any, to: Any) -> None:
    start = (block_id(0) * _PIECE,)
    tile.store(to, start, tile.load(source, start, (_PIECE,)))


@tile.kernel
def _negate(x: Any) -> None:
    start = (block_id(0) * _PIECE,)
    tile.store(x, start, -tile.load(x, start, (_PIECE,)))


@kernel
def _multiply_and_add(x: Any, links: int, count: Const[int]) -> None:
    own = x[global_id(0)]
    chains = tuple(own + k for k in range(count))
    for _ in range(links):
        chains = tuple(fma(each, own, own) for each in chains)
    x[global_id(0)] = sum(chains)


@tile.kernel
def _product(
    a: Any, b: Any, c: Any, rows: Const[int], columns: Const[int], step: Const[int]
) -> None:
    m, n = block_id(0) * rows, block_id(1) * columns
    total = tile.zeros((rows, columns), c.dtype)
    for k in range(0, a.shape[1], step):
        total = tile.dot(
            tile.load(a, (m, k), (rows, step)), tile.load(b, (n, k), (columns, step)).T, total
        )
    tile.store(c, (m, n), total)


@contextlib.contextmanager
def _zeros(device: Device, dtype: DType, *shape: int) -> Iterator[Any]:
    """An array in the device's own memory, which needs no framework."""
    if not isinstance(device, DeviceWithMemory):
        yield np.full(shape, 0, dtype.scalar_type)  # np.zeros would map one page many times.
        return
    size = math.prod(shape) * dtype.itemsize
    address = device.allocate(size)

    def seen_as(element: DType, sizes: tuple[int, ...]) -> Memory:
        return Memory((address, 0, Form(View.dense(sizes, element, device.name))))

    try:
        _clear.on(device.name).over(size // 4)(seen_as(dtypes.INT32, (size // 4,)))
        yield seen_as(dtype, shape)
    finally:
        device.wait(0)
        device.free(address)


def _rate(amount: int, launch: Callable[..., None], *arguments: Any) -> float:
    run = partial(launch, *arguments)
    return amount / min(median_time(run, _SECONDS) for _ in range(_ATTEMPTS))


def _bandwidth(device: Device) -> float:
    """A processor reads what it is about to overwrite, so it is faster in place."""
    size = _HOST_BYTES
    if isinstance(device, Gpu):
        size = min(_GPU_BYTES, device.memory_info()[0] // 3)
        if size < _GPU_BYTES // 4:  # Its cache would be measured, and that figure kept.
            raise LaunchError(
                f"{device.name} has too little free memory for its bandwidth to be measured.",
                f"That takes {3 * _GPU_BYTES // 4 >> 20} MiB.",
            )
    blocks = size // 4 // _PIECE
    array = partial(_zeros, device, dtypes.FLOAT32, blocks * _PIECE)
    with array() as x, array() as y:
        moved = 2 * 4 * blocks * _PIECE
        return max(
            _rate(moved, _copy.on(device.name)[blocks], x, y),
            _rate(moved, _negate.on(device.name)[blocks], x),
        )


def _flop_rate(device: Device, dtype: DType) -> float:
    is_gpu = isinstance(device, Gpu)
    worked = dtypes.FLOAT32 if dtype.narrow_float else dtype
    threads, side = (1 << 21, _GPU_SIDE) if is_gpu else (1 << 15, _HOST_SIDE)
    with _zeros(device, worked, threads) as x:
        launch = _multiply_and_add.on(device.name).over(threads)
        rates = [_rate(2 * threads * n * _LINKS, launch, x, _LINKS, n) for n in _CHAINS]
    with _zeros(device, dtype, side, side) as a, _zeros(device, worked, side, side) as c:
        # Only narrow types leave a GPU the registers for the larger tiles.
        for rows, columns in _TILES[0 if dtype.narrow_float and is_gpu else 1 :]:
            launch = _product.on(device.name)[cdiv(side, rows), cdiv(side, columns)]
            try:
                rates.append(
                    _rate(2 * side**3, launch, a, a, c, rows, columns, _STEP // dtype.itemsize)
                )
                break
            except (CompileError, LaunchError):  # Smaller tiles may fit.
                if (rows, columns) == _TILES[-1]:
                    raise
    return max(rates)


class Limits:
    """What one device can do. Each figure takes a second or so, once for each model."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self.place, self.model = device.name, model_of(device)

    def _measured(self, what: str, measure: Callable[[], float]) -> float:
        key = "limit", __version__, self.model, self._device.target.name, what
        with _measuring:
            return float(cached(key, lambda: repr(measure()).encode()))

    @property
    def bandwidth(self) -> float:
        """Bytes read plus bytes written in a second, in arrays that no cache holds."""
        return self._measured("bandwidth", partial(_bandwidth, self._device))

    def flop_rate(self, dtype: Any = "float32") -> float:
        """The faster of plain multiply-adds and of a matrix product, on operands of `dtype`."""
        element = float_type(dtype)
        return self._measured(element.name, partial(_flop_rate, self._device, element))

    def __repr__(self) -> str:
        return f"<limits of {self.place} ({self.model})>"


def float_type(dtype: Any) -> DType:
    if (element := dtypes.parse(dtype).real).kind != "f":
        raise ValueError(f"A FLOP rate is that of a floating-point type, not of {element}.")
    return element


def limits_of(device: Device) -> Limits | None:
    """A simulator has none that mean anything, and some places take only host arrays."""
    return Limits(device) if isinstance(device, Gpu) or device.name == HOST else None


def device_limits(place: str | None = None) -> Limits:
    """The measured limits of a place: by default the fastest here. See `bandwidth`, `flop_rate`."""
    name = places.available_places()[0] if place is None else places.check_name(place)
    if (limits := limits_of(places.device(name))) is None:
        raise LaunchError(f"The limits of {name} cannot be measured.", "Name a GPU, or the CPU.")
    return limits
