"""The simulated memories, and where in them an address leads.

`locate` refuses an access that is misaligned or leaves its array. Global allocations are far apart,
so that no index strays from one into another.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lanewise.backends.sim.batch import Batch, Here, Launch
from lanewise.backends.sim.lanes import Data, groups
from lanewise.backends.sim.shadow import Shadow
from lanewise.dialects import core, nvgpu
from lanewise.ir import Function, Op, Value, types

SHARED_START = 1024  # The chip keeps the first KiB for itself.
RANK_SHIFT = 24  # Above this bit, a cluster address has one more than its block's rank, or zero.
_SPACING_BITS = 44
_FIRST_AREA = 1 << 13  # Above the host's addresses, which empty arrays keep.
_LINE = 16
_CALL_BYTES = 32
CHANNEL, LOCAL = "a channel", "local memory"  # The names of areas that are no array's.
_ORDERS_SOME_WARPS = nvgpu.NAMED_BARRIER, nvgpu.MBARRIER_INIT, core.FENCE
_CHECKED = "Without boundscheck=False, the kernel's own check names the index."


def _padded(size: int) -> int:
    return -(-size // _LINE) * _LINE


class Area:
    """Bytes that are valid up to `end`. With a shadow, races on them are looked for."""

    def __init__(self, size: int, name: str) -> None:
        self.bytes = np.zeros(_padded(size), np.uint8)
        self.end = size
        self.name = name
        self.shadow: Shadow | None = None

    def watch(self) -> None:
        self.shadow = Shadow(len(self.bytes))


class Span(NamedTuple):
    """Accesses of `size` bytes in one area. `positions` says which of an op's they are."""

    area: Area
    offsets: Data
    lanes: Data
    size: int
    low_bits: int  # All the offsets, or-ed together.
    positions: Data

    def cells(self, dtype: np.dtype[np.generic]) -> tuple[Data, Data]:
        """The area as an array of `dtype`, and the index in it of each access."""
        size, data = self.size, self.area.bytes
        if size > _LINE or (self.low_bits | size) & (size - 1):
            return np.ndarray(len(data) - size + 1, dtype, data, strides=(1,)), self.offsets
        return data.view(dtype), self.offsets >> (size.bit_length() - 1)

    def read(self, dtype: np.dtype[np.generic]) -> Data:
        array, index = self.cells(dtype)
        return array[index]

    def write(self, data: Data) -> None:
        array, index = self.cells(data.dtype)
        array[index] = data


class Heap:
    """The global memory of a device."""

    def __init__(self) -> None:
        self.areas: dict[int, Area] = {}

    def allocate(self, size: int, name: str = "global memory") -> int:
        area = Area(size, name)
        number = next(
            n for n in itertools.count(_FIRST_AREA) if self.areas.setdefault(n, area) is area
        )
        return (2 * number + 1) << (_SPACING_BITS - 1)

    def free(self, address: int) -> None:
        del self.areas[address >> _SPACING_BITS]

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """For one launch. An area may outlive it, and the next cannot race with it."""
        try:
            yield
        finally:
            for area in list(self.areas.values()):
                area.shadow = None

    def find(self, address: int) -> Area | None:
        return self.areas.get(address >> _SPACING_BITS)

    def at(self, address: int, size: int) -> Data:
        return self.areas[address >> _SPACING_BITS].bytes[_heap_offset(address) :][:size]

    def fill(self, address: int, data: Data) -> None:
        self.at(address, len(data))[:] = data


def _heap_offset(address: Data) -> Data:
    return (address & ((1 << _SPACING_BITS) - 1)) - (1 << (_SPACING_BITS - 1))


class Globals:
    """The heap as one launch uses it. What the launch allocates lasts until it ends."""

    heap: Heap

    def __init__(self, launch: Launch) -> None:
        self._owned: dict[object, int] = {}

    def allocate(self, key: object, size: int, name: str) -> int:
        self._owned[key] = self.heap.allocate(size, name)
        return self._owned[key]

    def constant(self, key: object, data: bytes, name: str) -> Data:
        """The address of memory that starts with `data` in it."""
        if key not in self._owned:
            self.heap.fill(self.allocate(key, len(data), name), np.frombuffer(data, np.uint8))
        return np.int64(self._owned[key])

    def free(self) -> None:
        for address in self._owned.values():
            self.heap.free(address)


class Shared(Area):
    """That of all the blocks of a batch, one after another."""

    def __init__(self, batch: Batch) -> None:
        self.stride = max(_padded(batch.launch.shared_bytes), _LINE)
        super().__init__(batch.blocks * self.stride, "shared memory")
        ops = batch.launch.program.module.walk()
        every_warp = any(op.kind in _ORDERS_SOME_WARPS for op in ops)
        self.shadow = Shadow(len(self.bytes), every_warp, in_shared=True)


class _Local(Area):
    def __init__(self, batch: Batch) -> None:
        super().__init__(0, LOCAL)
        self.stride, self._rows = 0, batch.size

    def reserve(self, size: int) -> None:
        if size > self.stride:
            stride = _padded(max(size, 2 * self.stride))
            rows = np.full((self._rows, stride), 0xFF, np.uint8)  # NaN, so that reading it shows.
            rows[:, : self.stride] = self.bytes.reshape(self._rows, self.stride)
            self.bytes, self.stride = rows.ravel(), stride


def _local_arrays(function: Function) -> tuple[dict[Op, int], int]:
    starts, total = {}, 0
    for op in function.body.walk():
        if op.kind is core.ALLOCATE:
            total += -total % op.attributes.get("alignment", 1)
            starts[op], total = total, total + _padded(op.attributes["bytes"])
    return starts, total


class Frames:
    """Where each local array is in the frame of its function, and how large each frame is."""

    def __init__(self, launch: Launch) -> None:
        self.starts: dict[Op, int] = {}
        self.sizes: dict[Function, int] = {}
        for function in launch.program.module.functions:
            starts, total = _local_arrays(function)
            self.starts |= starts
            self.sizes[function] = total + _CALL_BYTES


def allocate_local(here: Here) -> Data:
    start = here.batch.stack[-1] + here.batch.launch.part(Frames).starts[here.op]
    here.batch.part(_Local).reserve(start + here.op.attributes["bytes"])
    return np.int64(start)


def _origin(pointer: Value | None) -> Op | None:
    """The op that made the shared or local array that `pointer` is in, if that can be seen."""
    op = pointer.op if pointer else None
    while op and op.kind is not core.ALLOCATE and "label" not in op.attributes:
        op = op.operands[0].op if op.operands and not op.regions else None
        if op and op.results[0].type.kind != "p":
            return None
    return op


def describe(batch: Batch, span: Span, position: int) -> str:
    """The byte at which one of the accesses of `span` starts."""
    offset, area = int(span.offsets[position]), span.area
    if not isinstance(area, Shared):
        return f"byte {offset:,} of {area.name}"
    block, offset = divmod(offset, area.stride)
    owner = "" if block == span.lanes[position] // batch.width else f" in {batch.block_name(block)}"
    for op in batch.launch.program.module.walk():
        if "label" in op.attributes and (within := offset - op.attributes["bytes"]) >= 0:
            if within < _extent(batch, op):
                return f"byte {within:,} of {_shared_name(op)}{owner}"
    return f"byte {offset:,} of shared memory{owner}"


def _shared_name(op: Op) -> str:
    if op.attributes["size"] is None:
        return "dynamic shared memory"
    line = f" of line {op.location.chain()[-1].line}" if op.location else ""
    return f"the shared {op.attributes['label']}{line}"


def _extent(batch: Batch, op: Op) -> int:
    size = op.attributes["size"]
    return int(batch.launch.shared_bytes - op.attributes["bytes"] if size is None else size)


def _require_within(
    here: Here, lanes: Data, offsets: Data, size: int, limit: int, name: str
) -> None:
    if offsets.min() < 0 or offsets.max() > limit - size:
        position = np.argmax((offsets < 0) | (offsets > limit - size))
        raise here.error(
            lanes[position],
            f"makes an access that is out of bounds: {size} bytes at byte {offsets[position]:,} of "
            f"{name}, whose range is {limit:,} bytes.",
            _CHECKED,
        )


def require_aligned(here: Here, lanes: Data, addresses: Data, alignment: int) -> int:
    """Gives all of `addresses`, or-ed together."""
    low_bits = int(np.bitwise_or.reduce(addresses))
    if low_bits & (alignment - 1):
        position = np.argmax(addresses & (alignment - 1) != 0)
        raise here.error(
            lanes[position],
            f"makes a misaligned access: its address must be a multiple of {alignment}, and is "
            f"{addresses[position] & (alignment - 1)} past one.",
        )
    return low_bits


def shared_span(
    here: Here,
    pointer: Value | None,
    addresses: Data,
    lanes: Data,
    size: int,
    alignment: int,
    remote: bool = False,
) -> Span:
    """The addresses are in the cluster space if `pointer` is, or if they are `remote`."""
    low_bits = require_aligned(here, lanes, addresses, alignment)
    batch, blocks = here.batch, lanes // here.batch.width
    if remote or (pointer is not None and pointer.type is types.CLUSTER):
        ranks, count = (addresses >> RANK_SHIFT) - 1, batch.launch.cluster_blocks
        blocks = np.where(ranks < 0, blocks, blocks - blocks % count + ranks % count)
        addresses = addresses & ((1 << RANK_SHIFT) - 1)
    offsets = addresses - SHARED_START
    if (array := _origin(pointer)) is not None:
        within = offsets - array.attributes["bytes"]
        _require_within(here, lanes, within, size, _extent(batch, array), _shared_name(array))
    else:
        _require_within(here, lanes, offsets, size, batch.launch.shared_bytes, "shared memory")
    area = batch.part(Shared)
    return Span(area, offsets + blocks * area.stride, lanes, size, low_bits, slice(None))


def global_spans(here: Here, addresses: Data, lanes: Data, size: int, alignment: int) -> list[Span]:
    low_bits, spans = require_aligned(here, lanes, addresses, alignment), []
    heap = here.batch.launch.part(Globals).heap
    lowest, highest = (int(end) >> _SPACING_BITS for end in (addresses.min(), addresses.max()))
    parts = [(lowest, slice(None))] if lowest == highest else groups(addresses >> _SPACING_BITS)
    for number, positions in parts:
        offsets, chosen = _heap_offset(addresses[positions]), lanes[positions]
        if (area := heap.areas.get(number)) is None:
            problem = "makes an access that is out of bounds: it is in the range of no array."
            raise here.error(chosen[0], problem, _CHECKED)
        _require_within(here, chosen, offsets, size, area.end, area.name)
        spans.append(Span(area, offsets, chosen, size, low_bits, positions))
    return spans


def locate(here: Here, pointer: Value, addresses: Data, size: int, alignment: int) -> list[Span]:
    """Where the lanes' `addresses`, which are the values of `pointer`, lead."""
    lanes, addresses = here.lanes.index, here.lanes.spread(addresses)
    if pointer.type is types.SHARED or pointer.type is types.CLUSTER:
        return [shared_span(here, pointer, addresses, lanes, size, alignment)]
    if pointer.type is not types.LOCAL:
        return global_spans(here, addresses, lanes, size, alignment)
    area, low_bits = here.batch.part(_Local), require_aligned(here, lanes, addresses, alignment)
    start, limit = 0, area.stride
    if (array := _origin(pointer)) is not None:
        start = here.batch.stack[-1] + here.batch.launch.part(Frames).starts[array]
        limit = array.attributes["bytes"]
    _require_within(here, lanes, addresses - start, size, limit, "a local array")
    return [Span(area, lanes * area.stride + addresses, lanes, size, low_bits, slice(None))]
