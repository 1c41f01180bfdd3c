"""Writes the tables from which the native launcher repeats a launch that has succeeded."""

from __future__ import annotations

import array
import ctypes
import functools
import sys
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from lanewise.backends.protocols import Device, Gpu, Loaded
from lanewise.backends.python_api import api_address
from lanewise.backends.strands.host_functions import load_native
from lanewise.compiler import collector
from lanewise.compiler.cache import cached
from lanewise.diagnostics import KernelError, Location
from lanewise.frontend.elements import Compound
from lanewise.frontend.reads import Check, Read, Step, same_value
from lanewise.runtime import (
    arrays,
    dlpack,
    ferry,
    gradients,
    launcher,
    places,
    readers,
    staging,
    torch_layout,
)
from lanewise.runtime.binding import Binding, number_bytes
from lanewise.runtime.configuration import KnownStream, stream_handle
from lanewise.runtime.repeater import Shortcut
from lanewise.runtime.tables import ATTRIBUTE_NAMES, MOST_ROWS, Fetch, Reader, Row, Table

_GENERAL_FETCHES = {
    Step.ATTRIBUTE: Fetch.ATTRIBUTE,
    Step.ITEM: Fetch.ITEM,
    Step.CONTAINS: Fetch.CONTAINS,
    Step.APPLY: Fetch.APPLY,
}
_FUNCTION_FIELDS = {
    "__code__": "PyFunction_GetCode",
    "__globals__": "PyFunction_GetGlobals",
    "__closure__": "PyFunction_GetClosure",
    "__defaults__": "PyFunction_GetDefaults",
}
_HELPERS = "fill_maps", "launch_specially", "send", "receive"  # These are in the kernel language.
_CONSTANT_READERS = {int: Reader.EQUAL, str: Reader.EQUAL, float: Reader.SAME_FLOAT}


class Launch(NamedTuple):
    """A launch that has succeeded."""

    device: Device
    kernel: Loaded
    reads: Sequence[Read]
    binding: Binding
    used: Container[Read]  # The arrays that decide the place and the stream.
    written: Mapping[int, object]
    limits: Sequence[int]
    facts: Sequence[Sequence[int]]  # Those of faster variants, which failed, and then its own.
    positional: int
    keywords: tuple[str, ...]
    setting: str | None  # That of the environment, if it chose the place.
    only_if_current: bool  # Whether a GPU was chosen for being the thread's.
    location: Location


@functools.cache
@collector.paused()
def _native_functions() -> list[int]:
    return load_native(cached, launcher.launch, launcher.attempt, readers.read)


@functools.cache
def _compiled(helper: Callable[..., Any]) -> int:
    """Apart from the launcher, so that only programs that need it wait for it to compile."""
    return load_native(cached, helper)[0]


class _OnlyInPython(Exception):
    """The launch takes something that the native launcher cannot do."""


def _never_changes(read: Read, owner: Any) -> bool:
    if type(owner) is FunctionType:
        return read.step == Step.ATTRIBUTE and read.key in ("__globals__", "__closure__")
    return type(owner) is tuple and (read.step == Step.ITEM or read.key is len)


class _Writer:
    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.kept: list[object] = [launch.kernel]
        self.rows: list[Row] = []
        self._row_of: dict[Read, int] = {}
        self._settled: set[Read] = set()  # Those that give the same object at every launch.
        self._asked_for_stream: set[str] = set()
        self.loads: list[ferry.Load] = []  # The host arrays that go to a device and back.

    def address(self, item: object) -> int:
        self.kept.append(item)
        return id(item)

    def field(self, item: Any) -> int:
        """A number as it is, memory by its address, and any other object by its own."""
        if isinstance(item, int):
            return item
        address = self.address(item)
        is_memory = isinstance(item, ctypes.c_int64 | ctypes.Array | ctypes._Pointer)
        return ctypes.addressof(item) if is_memory else address

    def add(self, read: Read) -> None:
        objects = self.launch.binding.objects
        item, owner = objects[read.index], objects[read.parent.index] if read.parent else None
        passed = read.check in (Check.NUMBER, Check.ARRAY)
        if read.step == Step.FIXED or (
            read.parent in self._settled and _never_changes(read, owner) and not passed
        ):
            self._settled.add(read)
            return
        self._row_of[read] = len(self.rows)
        row = self._fetch(read, owner)._replace(type=self.address(type(item)), word=read.word)
        self.rows.append(self._reader(row, read, item))
        if read.check == Check.IDENTITY:
            self._settled.add(read)

    def _fetch(self, read: Read, owner: Any) -> Row:
        if read.parent is None:
            return Row(Fetch.ARGUMENT, key=read.key)
        step, key, settled = read.step, read.key, read.parent in self._settled
        if settled and step == Step.ATTRIBUTE and type(owner) is ModuleType and key in vars(owner):
            step, owner = Step.ITEM, vars(owner)
        row = Row(_GENERAL_FETCHES[step], key=self.address(key))
        if settled:
            row = row._replace(owner=self.address(owner))
        else:
            row = row._replace(parent=self._row_of[read.parent])
        if type(owner) is FunctionType and step == Step.ATTRIBUTE and key in _FUNCTION_FIELDS:
            return row._replace(fetch=Fetch.FIELD, key=api_address(_FUNCTION_FIELDS[key]))
        if type(owner) is dict and step == Step.ITEM:
            return row._replace(fetch=Fetch.DICT_ITEM)
        if type(owner) is dict and step == Step.CONTAINS and read.expected is False:
            return row._replace(fetch=Fetch.DICT_LACKS)
        return row

    def _reader(self, row: Row, read: Read, item: Any) -> Row:
        if read.check == Check.TYPE:
            return row._replace(reader=Reader.TYPE)
        if read.check == Check.NUMBER:
            return self._number(row, read, item)
        if read.check == Check.ARRAY:
            return self._array(row, read, item)
        if read.check == Check.IDENTITY or type(item) is bool or item is None:
            return row._replace(reader=Reader.IDENTITY, expected=self.address(item))
        # Today's object, since the next launch most likely passes the very same one.
        return row._replace(
            reader=_CONSTANT_READERS.get(type(item), Reader.SAME_VALUE),
            expected=self.address(item),
            helper=self.address(same_value),
        )

    def _number(self, row: Row, read: Read, item: Any) -> Row:
        dtype, weak = read.expected
        if isinstance(item, int):
            return row._replace(reader=Reader.INT if weak else Reader.UNSIGNED_INT)
        if weak and isinstance(item, float):
            return row._replace(reader=Reader.FLOAT)
        if dtype.kind == "c":
            return row._replace(reader=Reader.OTHER_NUMBER, helper=self.address(number_bytes))
        fills_word = dtype.kind == "i" or dtype.itemsize == 8
        mask = -1 if fills_word else 256**dtype.itemsize - 1
        return row._replace(reader=Reader.SCALAR, itemsize=dtype.itemsize, mask=mask)

    def _array(self, row: Row, read: Read, item: Any) -> Row:
        dtype, ndim, unit_axis, alignment = read.expected
        row = row._replace(
            ndim=ndim, itemsize=dtype.itemsize, unit_axis=unit_axis, alignment=alignment
        )
        numpy_dtype = getattr(item, "dtype", None)
        if isinstance(dtype, Compound):
            row, numpy_dtype = row._replace(unit=dtype.unit), dtype.numpy
        framework, asks = arrays.framework_of(type(item)), False
        if read in self.launch.used and not self.launch.device.sees_host_memory:
            if self.launch.binding.views[read].place:
                asks = framework not in self._asked_for_stream
                self._asked_for_stream.add(framework)
            else:
                written = read.word in self.launch.written
                self.loads.append(ferry.Load(read.word, ndim, dtype.itemsize, written))
        if isinstance(item, arrays.Memory | arrays.Resident):
            _, stream, form = item if isinstance(item, arrays.Memory) else item._memory
            return row._replace(
                reader=Reader.MEMORY if isinstance(item, arrays.Memory) else Reader.RESIDENT,
                dtype=memoryview(form).cast("q")[0],
                stream=int(stream is not None),
            )
        if isinstance(item, arrays.Mapped):
            row = row._replace(device=self.address(item._place))
        if isinstance(item, np.ndarray):
            written = read.word in self.launch.written
            return row._replace(
                reader=Reader.NUMPY, dtype=self.address(numpy_dtype), written=written
            )
        if framework == "cupy":
            ordinal = item.data.device_id
            current = functools.partial(sys.modules["cupy"].cuda.get_current_stream, ordinal)
            return row._replace(
                reader=Reader.ATTRIBUTES,
                helper=self.address(ATTRIBUTE_NAMES),
                dtype=self.address(numpy_dtype),
                device=ordinal,
                stream=self.address(current) * asks,
            )
        if framework != "torch" or (exchange := dlpack.exchange_of(item.__class__)) is None:
            raise _OnlyInPython
        _, device, rank_and_dtype = (ctypes.c_int64 * 3).from_buffer(exchange.tensor(item))
        row = row._replace(
            reader=Reader.EXCHANGE,
            helper=exchange.describe,
            dtype=rank_and_dtype,
            device=device,
            stream=exchange.current_stream * asks,
            written=read.word in self.launch.written,
            autograd=self.address(gradients.for_launcher()) * (read in self.launch.used),
        )
        if (layout := torch_layout.layout_for(item)) is None:
            return row._replace(is_lazy=self.address(torch_layout.is_lazy))
        return row._replace(layout=self.field((ctypes.c_int64 * len(layout))(*layout)))


def _located(location: Location, failed: Callable[..., None], *details: int) -> None:
    try:
        failed(*details)
    except KernelError as error:
        error.locate(location)
        raise error.with_traceback(None) from None


def _trip(launch: Launch, writer: _Writer) -> ctypes.Array[ctypes.c_int64] | None:
    device = launch.device
    if not isinstance(device, Gpu) or (given := device.ferry(staging.FERRIED_BYTES)) is None:
        return None
    given = {**given, "report": functools.partial(_located, launch.location, given["report"])}
    fields = {name: writer.field(item) for name, item in given.items()}
    loads = sorted(writer.loads, key=lambda load: load.written)
    numbers = [*ferry.Trip(**fields, count=len(loads)), *(each for load in loads for each in load)]
    return (ctypes.c_int64 * len(numbers))(*numbers)


def write(launch: Launch, kind: Hashable, for_python: bool = True) -> Shortcut | None:
    """None if this launch takes something that only Python can do.

    A table that is not `for_python` has a launcher of its own, and does not wait for the usual one.
    """
    writer, kernel = _Writer(launch), launch.kernel
    try:
        for read in launch.reads:
            writer.add(read)
    except _OnlyInPython:
        return None
    given = launch.device.shortcut(kernel)
    if given is None or len(writer.rows) > MOST_ROWS:
        return None
    if writer.loads:
        if (trip := _trip(launch, writer)) is None:
            return None
        given = {**given, "trip": trip, "send": ferry.send, "receive": ferry.receive}
    if "failed" in given:
        given = {**given, "failed": functools.partial(_located, launch.location, given["failed"])}
    given = {**given, **{name: _compiled(given[name]) for name in _HELPERS if name in given}}
    if launch.setting is not None:
        texts = {"variable": places.DEFAULT_VARIABLE, "setting": launch.setting}
        given = {**given, **{k: ctypes.create_string_buffer(t.encode()) for k, t in texts.items()}}
    contents: list[int] = []

    def offset(numbers: Sequence[int]) -> int:
        contents.extend(numbers)
        return 8 * (len(Table._fields) + len(contents) - len(numbers))

    entry, attempt, read_row = _native_functions() if for_python else (0, 0, 0)
    table = Table(
        attempt=attempt,
        read=read_row,
        arguments=launch.positional,
        keywords=writer.address(launch.keywords) if launch.keywords else 0,
        row_count=len(writer.rows),
        rows=offset([number for row in writer.rows for number in row]),
        writes_tensors=any(row.autograd and row.written for row in writer.rows),
        limits=offset(launch.limits),
        facts=offset([*map(offset, launch.facts), 0]),
        parameter_count=len(kernel.program.parameters),
        parameters=offset([parameter.word for parameter in kernel.program.parameters]),
        kernel=kernel.handle,
        shared_bytes=kernel.shared_bytes,
        **{f"merged_{name}": n for name, n in kernel.program.merging._asdict().items()},
        only_if_current=launch.only_if_current,
        none=id(None),
        int_type=id(int),
        tuple_type=id(tuple),
        exception_type=id(Exception),
        stream_type=id(KnownStream),
        stream_handle=writer.address(stream_handle),
        **{name: writer.field(item) for name, item in given.items()},
    )
    return Shortcut(array.array("q", [*table, *contents]).tobytes(), writer.kept, kind, entry)
