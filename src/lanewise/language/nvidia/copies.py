"""Asynchronous copies between global and shared memory: cp.async, and TMA with its tensor maps."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lanewise.diagnostics import CompileError
from lanewise.dialects import core, gpu, nvgpu
from lanewise.dialects.nvgpu import TensorMapParameter, TensorMapSpec
from lanewise.frontend import dtypes
from lanewise.frontend.context import current, macro
from lanewise.frontend.values import Array, Storage, describe, weak_int
from lanewise.ir import Parameter, Value, types
from lanewise.ir.types import GLOBAL, I32, U64
from lanewise.language import alignment, indexing, operands, threads
from lanewise.language.conversions import truth
from lanewise.language.nvidia.synchronisation import address_of, cluster_size
from lanewise.targets import launch_record

_MAP_BYTES = 8 * nvgpu.TENSOR_MAP_WORDS
_PENDING = range(64)
_INTEGERS = ("int32", "uint32", "int64", "uint64")
_REDUCTIONS = {
    "add": ("int32", "uint32", "uint64", "float16", "bfloat16", "float32"),
    **dict.fromkeys(("min", "max"), (*_INTEGERS, "float16", "bfloat16")),
    **dict.fromkeys(("and", "or", "xor"), ("int32", "uint32", "uint64")),
}


def _is_unit(stride: Any) -> bool:
    return type(stride) is int and stride == 1


@macro
def cp_async(to: Any, source: Any) -> None:
    """Start copying 4, 8 or 16 bytes from global to shared memory. A short source leaves zeros."""
    to, shape, _ = operands.static_layout(to, "The destination of cp_async")
    source = operands.array_in(source, GLOBAL, "The source of cp_async")
    size, call = math.prod(shape) * to.dtype.itemsize, current().call
    dense = all(len(each.shape) == 1 and _is_unit(each.strides[0]) for each in (to, source))
    if not dense or size not in (4, 8, 16) or source.dtype is not to.dtype:
        raise CompileError(
            f"cp_async cannot copy {describe(source)} to {size} bytes of {to.dtype}.",
            "It takes dense 1-D arrays of one type, and fills 4, 8 or 16 bytes.",
        )
    count = call(min, source.shape[0], shape[0]) * to.dtype.itemsize
    source = alignment.realigned(source, size, "the source of a copy", unless=count <= 0)
    copy_run(alignment.realigned(to, size, "the destination of a copy"), source, count)


@macro
def copy_run(to: Any, source: Any, count: Any) -> None:
    """As `cp_async`, unchecked. `count` is in bytes."""
    size, taken = to.shape[0] * to.dtype.itemsize, operands.integer(count, "A size")
    operands.emit(
        nvgpu.COPY_ASYNC, indexing.unswizzled(to).pointer, source.pointer, taken, bytes=size
    )


@macro
def cp_async_commit() -> None:
    """Make a group of this thread's copies since the last commit."""
    operands.emit(nvgpu.COPY_ASYNC_COMMIT)


@macro
def cp_async_wait(pending: int = 0) -> None:
    """Wait for all but this thread's last `pending` groups."""
    operands.emit(
        nvgpu.COPY_ASYNC_WAIT, pending=operands.bounded(pending, "Pending groups", _PENDING)
    )


@macro
def cp_async_arrive(barrier: Any) -> None:
    """Arrive at `barrier` once this thread's copies so far are done."""
    operands.emit(nvgpu.COPY_ASYNC_ARRIVE, address_of(barrier))


class _Transfer:
    """How TMA moves one sort of tile: the array's axes from the innermost, and the box."""

    def __init__(self, array: Any, tile: Any) -> None:
        array = operands.array_in(array, GLOBAL, "What TMA copies from or to")
        tile, shape, strides = operands.static_layout(tile, "The tile of a TMA copy")
        extra, size = len(array.shape) - len(shape), tile.dtype.itemsize
        order = sorted(range(len(shape)), key=lambda axis: (strides[axis], -axis))
        self.dtype, self.swizzle = tile.dtype, tile.storage.swizzle
        self.axes = (*(extra + axis for axis in order), *range(extra)[::-1])
        self.box = (*(shape[axis] for axis in order), *[1] * extra)
        self.problem = ""
        if (
            array.dtype is not tile.dtype
            or size > 8
            or not shape
            or extra < 0
            or len(array.shape) > 5
        ):
            self.problem = f"TMA cannot copy between {describe(array)} and {describe(tile)}."
        elif any(strides[axis] != size * math.prod(self.box[:k]) for k, axis in enumerate(order)):
            self.problem = "The tile of a TMA copy must be dense."
        elif (
            not all(0 < n <= 256 for n in shape)
            or self.box[0] * size % 16
            or self.swizzle not in (0, self.box[0] * size)
        ):
            self.problem = (
                f"TMA cannot copy a tile of shape {tuple(shape)}: no size may pass 256, and a "
                "row must be a multiple of 16 bytes, and whole if it is swizzled."
            )
        elif not _is_unit(array.strides[self.axes[0]]):
            self.problem = "The array of a TMA copy must be dense along the same axis as the tile."

    def spec_for(self, array: Array, written: bool) -> TensorMapSpec | str:
        """The map of a kernel's argument, or why there is none."""
        pointer, sizes = array.pointer, [getattr(size, "value", None) for size in array.shape]
        if self.problem:
            return self.problem
        if not isinstance(pointer, Parameter) or not all(
            isinstance(size, Parameter) for size in sizes
        ):
            return "TMA takes a whole array that was passed to the kernel, or its transpose."
        own = [size.word - pointer.word - launch_record.SHAPE for size in sizes if size]
        if sorted(own) != list(range(len(own))) or not alignment.rows_are_aligned(array, 16):
            return "TMA takes a whole array whose address and strides are multiples of 16 bytes."
        axes = tuple(own[axis] for axis in self.axes)
        return TensorMapSpec(
            pointer.word,
            self.dtype.name,
            self.dtype.itemsize,
            axes,
            self.box,
            self.swizzle,
            written,
        )


@dataclass(frozen=True)
class TensorMap:
    """What TMA knows about an array and a sort of tile. It can stand for the array in a copy."""

    _address: Any
    _transfer: _Transfer


def _parameter_for(spec: TensorMapSpec, name: str) -> TensorMapParameter:
    recorder = current().recorder
    maps = (each for each in recorder.parameters.values() if isinstance(each, TensorMapParameter))
    if (parameter := next((each for each in maps if each.spec == spec), None)) is None:
        word = recorder.reserve(nvgpu.TENSOR_MAP_WORDS)
        parameter = TensorMapParameter(word, f"{name}.map{word}", spec)
        recorder.parameters[word, parameter.type] = parameter
    return parameter


def _map_of(array: Any, tile: Any, written: bool) -> TensorMap:
    if isinstance(array, TensorMap):
        _, shape, _ = operands.static_layout(tile, "The tile of a TMA copy")
        own = array._transfer
        if (own.dtype, own.swizzle, sorted(own.box[: len(shape)])) != (
            tile.dtype,
            tile.storage.swizzle,
            sorted(shape),
        ):
            raise CompileError(
                "This tensor map was made for tiles of another shape, type or swizzle."
            )
        pointer = array._address.pointer
        if written and isinstance(pointer, TensorMapParameter):
            # If the array is empty, stores must not land where its loads find their zeros.
            twin = _parameter_for(pointer.spec._replace(written=True), pointer.name)
            return TensorMap(Array(array._address.storage, twin, (), ()), own)
        return array
    transfer = _Transfer(array, tile)
    if isinstance(spec := transfer.spec_for(array, written), str):
        raise CompileError(
            spec, "gpu.ring loads from any array, with the best copy that it allows."
        )
    parameter = _parameter_for(spec, array.pointer.name)
    return TensorMap(Array(array.storage, parameter, (), ()), transfer)


@macro
def can_use_tma(array: Any, tile: Any) -> bool:
    if not current().target.has("cp_async_bulk_tensor") or array.pointer.type is not GLOBAL:
        return False
    suits = not isinstance(_Transfer(array, tile).spec_for(array, False), str)
    return suits and alignment.multiple_of(tile.pointer) % 128 == 0


@macro
def tensor_map(array: Any, tile: Any) -> TensorMap:
    """The map for copies between `array` and tiles like `tile`. Copies make their own."""
    return _map_of(array, tile, written=False)


def _copy_operands(source: TensorMap, tile: Array, start: Any) -> tuple[list[Value], list[Value]]:
    transfer, call = source._transfer, current().call
    start = start if isinstance(start, tuple) else (start,)
    if len(start) != len(transfer.axes):
        raise CompileError(
            f"The array has {len(transfer.axes)} axes, and the start has {len(start)}."
        )
    places = [indexing.as_index(start[axis], "A coordinate") for axis in transfer.axes]
    offset = indexing.index_value(places[0] * transfer.dtype.itemsize)
    even = alignment.aligned(offset, 16, "the start of a TMA copy along its dense axis")
    places[0] = places[0] if even is offset else weak_int(even) // transfer.dtype.itemsize
    places = [call(max, call(min, place, 2**31 - 256), I32.lowest) for place in places]
    pointers = [
        source._address.pointer,
        alignment.aligned(tile.pointer, 128, "the tile of a TMA copy"),
    ]
    return pointers, [operands.integer(place, "A coordinate", I32) for place in places]


@macro
def tma_load(tile: Any, array: Any, start: Any, barrier: Any, multicast: Any = None) -> None:
    """Start filling `tile` from `array` at `start`, with zeros for what lies outside.

    The bytes count towards `barrier`, which must expect them. `multicast` has a bit for each block
    of the cluster that is to get the tile and the count, or is True for all of them.
    """
    pointers, coordinates = _copy_operands(_map_of(array, tile, written=False), tile, start)
    everyone = (1 << cluster_size()) - 1
    mask = everyone if multicast is True else None if multicast is False else multicast
    blocks = (
        []
        if mask is None
        else [operands.within(mask, "A multicast mask", range(1, everyone + 1), types.U16)]
    )
    features = ("cp_async_bulk_tensor_multicast",) * len(blocks)
    inputs = *pointers, address_of(barrier), *coordinates, *blocks
    operands.emit(nvgpu.TMA_LOAD, *inputs, multicast=bool(blocks), features=features)


@macro
def tma_store(array: Any, start: Any, tile: Any, reduce: str | None = None) -> None:
    """Start writing or reducing `tile` into `array` at `start`. What lies outside is dropped.

    `reduce` is add, min, max, and, or or xor. Ordinary writes to the tile need `proxy_fence` first.
    """
    target = _map_of(array, tile, written=True)
    if reduce is not None and (
        not isinstance(reduce, str) or tile.dtype.name not in _REDUCTIONS.get(reduce, ())
    ):
        known = [name for name, kinds in _REDUCTIONS.items() if tile.dtype.name in kinds]
        raise CompileError(
            f"TMA cannot reduce {tile.dtype} with {reduce!r}.",
            f"It has {', '.join(known)}." * bool(known),
        )
    pointers, coordinates = _copy_operands(target, tile, start)
    features = ("cp_reduce_async_bulk",) * (reduce is not None)
    roots = target._address.storage.roots
    operands.emit(
        nvgpu.TMA_STORE, *pointers, *coordinates, reduce=reduce, roots=roots, features=features
    )


@macro
def tma_commit() -> None:
    """Make a group of this thread's TMA stores since the last commit."""
    operands.emit(nvgpu.TMA_COMMIT)


@macro
def tma_wait(pending: int = 0, reads_only: bool = False) -> None:
    """Wait for all but this thread's last `pending` groups, or only for their reads."""
    count, early = (
        operands.bounded(pending, "Pending groups", _PENDING),
        operands.bounded(reads_only, "reads_only=", range(2)),
    )
    operands.emit(nvgpu.TMA_WAIT, pending=count, reads_only=bool(early))


def _replacements(transfer: _Transfer, array: Array) -> Sequence[tuple[str, int, Value]]:
    build = current().build
    fields = [
        (
            "global_address",
            0,
            build(core.BITCAST, alignment.aligned(array.pointer, 16, "an array for TMA"), to=U64),
        )
    ]
    for position, axis in enumerate(transfer.axes):
        size, stride = array.shape[axis], array.strides[axis] * array.storage.unit
        usable = (size > 0) & ((stride % 16 <= 0) & (stride >= 0) if position else True)
        problem = (
            "an array for TMA must not be empty, and its strides must be multiples of 16 bytes"
        )
        current().fail_unless(truth(usable), "ValueError", lambda problem=problem: [problem])  # type: ignore[misc]
        fields.append(("global_dim", position, operands.integer(size, "A size")))
        fields += [
            ("global_stride", position - 1, operands.integer(stride, "A stride", U64))
        ] * bool(position)
    return fields


@macro
def tensormap_replace(model: Any, array: Any, storage: Any) -> TensorMap:
    """A map like `model` for another array, which may be any aligned view made in the kernel.

    One whole warp calls it. The map is kept in `storage`: 128 aligned global bytes that no
    other warp uses meanwhile.
    """
    if not isinstance(model, TensorMap):
        raise CompileError(f"The model must come from nvgpu.tensor_map, and is {describe(model)}.")
    transfer, tracer = model._transfer, current()
    array = operands.array_in(array, GLOBAL, "The new array of a tensor map")
    storage = operands.array_in(storage, GLOBAL, "The storage of a tensor map")
    if (
        array.dtype is not transfer.dtype
        or len(array.shape) != len(transfer.axes)
        or not _is_unit(array.strides[transfer.axes[0]])
    ):
        raise CompileError(f"The model is not for {describe(array)} that is dense along that axis.")
    if len(storage.shape) != 1 or not _is_unit(storage.strides[0]):
        raise CompileError("The storage of a tensor map must be a dense 1-D array.")
    roomy = storage.shape[0] * storage.dtype.itemsize >= _MAP_BYTES
    tracer.fail_unless(
        truth(roomy), "ValueError", lambda: [f"a tensor map takes {_MAP_BYTES} bytes"]
    )
    far = alignment.aligned(storage.pointer, _MAP_BYTES, "the storage of a tensor map")
    fields = _replacements(transfer, array)
    build, lane = tracer.build, threads.lane_id()
    scratch = indexing.subscript(
        threads.shared((32, 32), dtypes.UINT32), threads.warp_id(), trusted=True
    )
    original = Array(
        Storage(dtypes.UINT32, 4, frozenset({-1})), model._address.pointer, (32,), (1,)
    )
    word = indexing.read(original, lane, trusted=True)
    indexing.store(indexing.subscript(scratch, lane, trusted=True), word)
    build.emit(gpu.SYNC_WARP)
    with core.when(build, truth(lane < 1)):
        for field, axis, value in fields:
            operands.emit(nvgpu.TENSOR_MAP_REPLACE, scratch.pointer, value, field=field, axis=axis)
    build.emit(gpu.SYNC_WARP)
    operands.emit(nvgpu.TENSOR_MAP_PUBLISH, far, scratch.pointer, roots=storage.storage.roots)
    operands.emit(nvgpu.TENSOR_MAP_ACQUIRE, far)
    build.emit(gpu.SYNC_WARP)
    return TensorMap(Array(array.storage, far, (), ()), transfer)
