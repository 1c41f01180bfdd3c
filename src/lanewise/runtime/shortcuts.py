"""Writes the tables from which the native launcher repeats a launch that has succeeded."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise.backends.cpu.native import load_native
from lanewise.backends.protocols import Device, Loaded
from lanewise.compiler.cache import cached
from lanewise.frontend import dtypes
from lanewise.frontend.reads import Check, Read, Step, same_value
from lanewise.runtime import arrays, dlpack, launcher, places
from lanewise.runtime.binding import Binding, number_bytes
from lanewise.runtime.configuration import stream_handle
from lanewise.runtime.launcher import Reader, Row, Table

_FASTCALL_WITH_KEYWORDS = 0x82


class Shortcut(NamedTuple):
    table: bytes
    kept: list[object]  # Everything whose address is in the table.


class Launch(NamedTuple):
    """A launch that has succeeded."""

    device: Device
    kernel: Loaded
    reads: Sequence[Read]
    binding: Binding
    written: Mapping[int, object]
    limits: Sequence[int]
    facts: Sequence[int]
    positional: int
    keywords: tuple[str, ...]
    by_default: bool  # Whether the environment chose the place.


@functools.cache
def _method_definition() -> int:
    (entry,) = load_native(cached, launcher.launch)
    # Never freed, since functions that point at it may outlive this module.
    allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(
        ("PyMem_RawMalloc", ctypes.pythonapi)
    )
    address: int = allocate(40)
    name = int.from_bytes(b"launch", "little")
    (ctypes.c_int64 * 5).from_address(address)[:] = (
        address + 32,
        entry,
        _FASTCALL_WITH_KEYWORDS,
        0,
        name,
    )
    return address


def native_entry(state: list[Any]) -> Callable[..., None]:
    """The built-in function that tries the shortcuts in `state`, and then its fallback."""
    signature = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    entry: Callable[..., None] = signature(("PyCFunction_NewEx", ctypes.pythonapi))(
        _method_definition(), state, None
    )
    return entry


class _Writer:
    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.kept: list[object] = []
        self.asked_for_stream: set[object] = set()

    def address(self, item: object) -> int:
        self.kept.append(item)
        return (
            ctypes.addressof(item) if isinstance(item, ctypes.c_int64 | ctypes.Array) else id(item)
        )

    def row(self, read: Read, item: Any) -> Row | None:
        key = read.key if read.step == Step.ARGUMENT else id(read.key)
        row = Row(
            read.step,
            read.parent.index if read.parent else 0,
            key,
            read.check,
            id(read.expected),
            read.word,
        )
        if read.check not in (Check.NUMBER, Check.ARRAY):
            return row
        row = row._replace(expected=self.address(type(item)))
        if read.check == Check.ARRAY:
            return self.array_row(row, read, item)
        if type(item) in (int, bool):
            return row._replace(reader=Reader.INT) if read.expected.weak else None
        if type(item) is float:
            return row._replace(reader=Reader.FLOAT)
        if isinstance(item, int):  # Its value decides its type.
            return None
        return row._replace(reader=Reader.OTHER_NUMBER, helper=self.address(number_bytes))

    def array_row(self, row: Row, read: Read, item: Any) -> Row | None:
        view, (dtype, ndim, unit_axis, alignment) = self.launch.binding.views[read], read.expected
        if not view.place and not self.launch.device.sees_host_memory:
            return None
        row = row._replace(
            ndim=ndim, itemsize=dtype.itemsize, unit_axis=unit_axis, alignment=alignment
        )
        framework = arrays.framework_of(type(item))
        asks = bool(view.place) and framework not in self.asked_for_stream
        self.asked_for_stream.add(framework)
        if isinstance(item, np.ndarray):
            written = read.word in self.launch.written
            return row._replace(
                reader=Reader.NUMPY, dtype=self.address(item.dtype), written=written
            )
        if framework == "cupy":
            ordinal = item.data.device_id
            stream = functools.partial(sys.modules["cupy"].cuda.get_current_stream, ordinal)
            return row._replace(
                reader=Reader.ATTRIBUTES,
                helper=self.address(launcher.ATTRIBUTE_NAMES),
                dtype=self.address(item.dtype),
                device=ordinal,
                stream=self.address(stream) * asks,
            )
        if framework != "torch" or (exchange := dlpack.exchange_of(type(item))) is None:
            return None
        tensor = exchange.tensor(item)
        _, device, rank_and_dtype = (ctypes.c_int64 * 3).from_buffer(tensor)
        return row._replace(
            reader=Reader.EXCHANGE,
            helper=exchange.describe,
            dtype=rank_and_dtype,
            device=device,
            stream=exchange.current_stream * asks,
            # A negative address means that every tensor must be asked.
            is_lazy=self.address(arrays.is_lazy)
            * (-1 if dtype in (dtypes.COMPLEX64, dtypes.COMPLEX128) else 1),
        )


def write(launch: Launch) -> Shortcut | None:
    """None if this launch takes something that only Python can do."""
    writer, kernel = _Writer(launch), launch.kernel
    on_device = launch.device.shortcut(kernel)
    rows = list(map(writer.row, launch.reads, launch.binding.objects))
    if on_device is None or None in rows or len(rows) > launcher.MOST_READS:
        return None
    writer.kept.append(launch.reads)
    lists = {
        "reads": [number for row in rows for number in row or ()],
        "limits": launch.limits,
        "facts": launch.facts,
        "parameters": [parameter.word for parameter in kernel.program.parameters],
    }
    fields = {
        name: item if isinstance(item, int) else writer.address(item)
        for name, item in on_device.items()
    }
    contents: list[int] = []
    for name, numbers in lists.items():
        fields[name] = 8 * (len(Table._fields) + len(contents))
        contents += numbers
    if launch.by_default:
        texts = places.DEFAULT_VARIABLE, os.environ.get(places.DEFAULT_VARIABLE, "")
        fields["variable"], fields["setting"] = (
            writer.address(ctypes.create_string_buffer(t.encode())) for t in texts
        )
    table = Table(
        arguments=launch.positional,
        keywords=writer.address(launch.keywords) if launch.keywords else 0,
        read_count=len(rows),
        parameter_count=len(kernel.program.parameters),
        kernel=kernel.handle,
        shared_bytes=kernel.shared_bytes,
        none=id(None),
        tuple_type=id(tuple),
        same_value=writer.address(same_value),
        stream_handle=writer.address(stream_handle),
        **fields,
    )
    return Shortcut(np.array([*table, *contents], np.int64).tobytes(), writer.kept)
