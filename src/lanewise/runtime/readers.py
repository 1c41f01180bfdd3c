"""Replays one row of a shortcut, in the kernel language: the native form of `binding`.

A reader gives False for anything that the row does not expect, perhaps leaving a Python error set.
Rows are passed by address and unpacked where they are needed, which keeps their fields in memory.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.frontend.reads import NUMBER_WORDS
from lanewise.language.native import foreign, memory
from lanewise.language.primitives import Bool, Integer
from lanewise.language.threads import local
from lanewise.runtime import cpython, record
from lanewise.runtime.cpython import fields, release, take_int, take_truth, unpack
from lanewise.runtime.gradients import Autograd
from lanewise.runtime.tables import ATTRIBUTE_NAMES, Fetch, Reader, Row
from lanewise.runtime.torch_layout import DTYPE_AND_DEVICE, Layout
from lanewise.targets.launch_record import BEYOND, POINTER, SHAPE

_NUMPY_WRITEABLE = 0x400
_NUMPY_SLOT = np.ndarray.__basicsize__  # Where a `Mapped` array has its place.
_KIND_CHARACTER_AND_ORDER = 0xFFFFFF


def fetch(address: Integer, arguments: Any, results: Any) -> tuple[Integer, Bool]:
    """The row's object or 0, and whether the caller must release it."""
    row = unpack(Row, address)
    if row.fetch == Fetch.ARGUMENT:
        return arguments[row.key], False
    owner = row.owner or results[row.parent]
    if row.fetch == Fetch.DICT_LACKS:
        return 0 if foreign("PyDict_Contains", np.int32, owner, row.key) else row.expected, False
    if row.fetch <= Fetch.FIELD:
        if row.fetch == Fetch.FIELD:
            item = foreign(row.key, int, owner)
        else:
            item = foreign("PyDict_GetItemWithError", int, owner, row.key)
        # Another thread may drop it during the launch, unless the table itself keeps it.
        return (item, False) if item == row.expected else (cpython.hold(item), True)
    if row.fetch == Fetch.ATTRIBUTE:
        item = foreign("PyObject_GetAttr", int, owner, row.key)
    elif row.fetch == Fetch.ITEM:
        item = foreign("PyObject_GetItem", int, owner, row.key)
    elif row.fetch == Fetch.APPLY:
        item = cpython.call(row.key, owner)
    else:
        found = foreign("PySequence_Contains", np.int32, owner, row.key)
        item = foreign("PyBool_FromLong", int, int(found)) if found >= 0 else 0
    return item, True


def read(address: Integer, item: Integer, launch_record: Integer) -> Bool:
    """Check an object that is not the `expected` one, and copy what the kernel takes from it."""
    row, words = unpack(Row, address), memory(launch_record)
    if row.reader == Reader.IDENTITY or cpython.type_of(item) != row.type:
        return False
    if row.reader >= Reader.NUMPY:
        return _read_array(address, item, words[row.word :])
    if row.reader >= Reader.INT:
        return _read_number(unpack(Row, address), item, words[row.word :])
    return row.reader == Reader.TYPE or _same_constant(unpack(Row, address), item)


def _same_constant(row: Row, item: Integer) -> Bool:
    if row.reader == Reader.EQUAL:
        return cpython.equal(item, row.expected)
    if row.reader == Reader.SAME_FLOAT:
        return fields(item)[0] == fields(row.expected)[0]
    return take_truth(cpython.call(row.helper, item, row.expected)) == 1


def _read_number(row: Row, item: Integer, words: Any) -> Bool:
    if row.reader == Reader.INT:
        overflow = local(1, np.int32)
        words[0] = foreign("PyLong_AsLongLongAndOverflow", int, item, overflow)
        return overflow[0] == 0
    if row.reader == Reader.UNSIGNED_INT:  # Only an int past int64 is passed as a uint64.
        words[0] = foreign("PyLong_AsUnsignedLongLong", int, item)
        return words[0] < 0 and not foreign("PyErr_Occurred", int)
    if row.reader == Reader.FLOAT:
        bits = fields(item)[0]
        words[0], words[2] = bits, np.float32(bits.view(np.float64)).view(np.uint32)
        return True
    if row.reader == Reader.SCALAR:  # Its bytes follow the header, padded to whole words.
        bits, spare = fields(item)[0], 64 - 8 * row.itemsize
        words[0] = bits << spare >> spare & row.mask
        return True
    encoded = cpython.call(row.helper, item)
    if encoded:
        words[:NUMBER_WORDS] = memory(foreign("PyBytes_AsString", int, encoded))[:NUMBER_WORDS]
    release(encoded)
    return encoded != 0


def _read_array(address: Integer, item: Integer, words: Any) -> Bool:
    reader = unpack(Row, address).reader
    if reader == Reader.EXCHANGE:
        fits = _read_usual_tensor(address, item, words) or _read_tensor(address, item, words)
        fits = fits and not _may_be_followed(unpack(Row, address), item)
    elif reader >= Reader.MEMORY:
        fits = _read_memory(unpack(Row, address), _memory_of(reader, item), words)
    elif reader == Reader.NUMPY:
        fits = _read_numpy(unpack(Row, address), item, words)
    else:
        fits = _read_attributes(unpack(Row, address), item, words)
    if not fits:
        return False
    row = unpack(Row, address)
    unit_axis, alignment = record.complete_array(words, 0, row.ndim, row.itemsize, row.unit)
    has_memory = words[POINTER] != 0 or words[BEYOND] == 0
    return unit_axis == row.unit_axis and alignment == row.alignment and has_memory


def _same_dtype(dtype: Integer, row: Row) -> Bool:
    """Equal dtypes need not be one object: unpickling an array makes a new one."""
    if row.unit:  # Its class says nothing of its fields, its length or its unit of time.
        return cpython.equal(dtype, row.dtype)
    (scalar_type, letters), wanted = fields(dtype)[:2], fields(row.dtype)
    return scalar_type == wanted[0] and not (letters ^ wanted[1]) & _KIND_CHARACTER_AND_ORDER


def _copy_axes(words: Any, ndim: Integer, shape: Any, strides: Any, unit: Integer) -> None:
    for axis in range(ndim):
        words[SHAPE + axis], words[SHAPE + ndim + axis] = shape[axis], strides[axis] * unit


def _read_numpy(row: Row, item: Integer, words: Any) -> Bool:
    data, ndim, shape, strides, _, dtype, flags = fields(item)[:7]
    if np.int32(ndim) != row.ndim or not _same_dtype(dtype, row):
        return False
    if row.device and memory(item + _NUMPY_SLOT)[0] != row.device:
        return False
    words[POINTER] = data
    _copy_axes(words, row.ndim, memory(shape), memory(strides), 1)
    return not row.written or flags & _NUMPY_WRITEABLE != 0


def _memory_of(reader: Integer, item: Integer) -> Integer:
    return fields(item)[0] if reader == Reader.RESIDENT else item


def _read_memory(row: Row, item: Integer, words: Any) -> Bool:
    if not item:
        return False
    form = memory(foreign("PyBytes_AsString", int, cpython.items(item)[2]))
    if form[0] != row.dtype:
        return False
    words[POINTER] = cpython.as_int(cpython.items(item)[0])
    _copy_axes(words, row.ndim, form[1:], form[1 + row.ndim :], 1)
    return True


def _read_usual_tensor(address: Integer, item: Integer, words: Any) -> Bool:
    row = unpack(Row, address)
    if not row.layout:
        return False
    layout = unpack(Layout, row.layout)
    body = memory(memory(item)[layout.body])
    if body[layout.keys] != layout.usual_keys or body[layout.ndim] != row.ndim:
        return False
    if body[layout.traits] & DTYPE_AND_DEVICE != layout.usual_traits or not body[layout.storage]:
        return False
    storage = memory(body[layout.storage])
    if storage[layout.deleter] != layout.usual_deleter or not storage[layout.data]:
        return False
    words[POINTER] = storage[layout.data] + body[layout.offset] * row.itemsize
    _copy_axes(words, row.ndim, body[layout.sizes :], body[layout.strides :], row.itemsize)
    return True


def _read_tensor(address: Integer, item: Integer, words: Any) -> Bool:
    tensor = local(6, np.int64)
    if foreign(unpack(Row, address).helper, np.int32, item, tensor):
        return False
    row = unpack(Row, address)
    data, device, rank_and_dtype, shape, strides, offset = tensor
    if device != row.device or rank_and_dtype != row.dtype or (row.ndim and not strides):
        return False
    words[POINTER] = data + offset
    _copy_axes(words, row.ndim, memory(shape), memory(strides), row.itemsize)
    if row.is_lazy:
        return take_truth(cpython.call(row.is_lazy, item)) == 0
    layout = unpack(Layout, row.layout)
    body = memory(memory(item)[layout.body])
    if data == body[layout.offset] * row.itemsize:  # Its storage is empty, or has been freed.
        words[POINTER] = 0
    return not body[layout.keys] & layout.lazy_keys


def _body_word(row: Row, item: Integer, name: str) -> Integer:
    layout = unpack(Layout, row.layout)
    return memory(memory(item)[layout.body])[getattr(layout, name)]


def _autograd(row: Row) -> Autograd:
    return Autograd(*cpython.items(row.autograd)[: len(Autograd._fields)])


def _may_be_followed(row: Row, item: Integer) -> Bool:
    if not row.autograd or (row.layout and not _body_word(row, item, "autograd")):
        return False
    torch = _autograd(row)
    level = foreign("PyDict_GetItem", int, torch.forward_mode, torch.level)
    if not level or cpython.as_int(level) >= 0:
        return True
    if not take_truth(foreign("PyObject_CallNoArgs", int, torch.is_grad_enabled)):
        return False
    return take_truth(foreign("PyObject_GetAttr", int, item, torch.requires_grad)) != 0


def mark_written(address: Integer, item: Integer) -> None:
    """Count a new version of the row's array, if that is a tensor that the kernel writes."""
    row = unpack(Row, address)
    if not (row.autograd and row.written):
        return
    if not row.layout:
        if not foreign("PyErr_Occurred", int):
            release(cpython.call(_autograd(row).mark_written, item))
    elif counter := _body_word(row, item, "counter"):
        memory(counter, np.uint32)[unpack(Layout, row.layout).version] += 1


def _attribute(owner: Integer, row: Row, name: str) -> Integer:
    key = cpython.items(row.helper)[ATTRIBUTE_NAMES.index(name)]
    return foreign("PyObject_GetAttr", int, owner, key) if owner else 0


def _read_attributes(row: Row, item: Integer, words: Any) -> Bool:
    """For CuPy, which has no C interface. `shape` and `strides` are tuples, and `dtype` NumPy's."""
    data, dtype = _attribute(item, row, "data"), _attribute(item, row, "dtype")
    shape, strides = _attribute(item, row, "shape"), _attribute(item, row, "strides")
    words[POINTER] = take_int(_attribute(data, row, "ptr"))
    fits = take_int(_attribute(data, row, "device_id")) == row.device and words[POINTER] >= 0
    fits = fits and dtype != 0 and shape != 0 and strides != 0
    fits = fits and _same_dtype(dtype, row) and cpython.length(shape) == row.ndim
    for axis in range(row.ndim if fits else 0):
        words[SHAPE + axis] = cpython.as_int(cpython.items(shape)[axis])
        words[SHAPE + row.ndim + axis] = cpython.as_int(cpython.items(strides)[axis])
    for each in (data, dtype, shape, strides):
        release(each)
    return fits


def current_stream(row: Row, item: Integer) -> Integer:
    """That of the array's framework, or a negative number."""
    if row.reader >= Reader.MEMORY:
        return cpython.as_int(cpython.items(_memory_of(row.reader, item))[1])
    if row.reader == Reader.EXCHANGE:
        result, kind, ordinal = local(1, np.int64), np.int32(row.device), np.int32(row.device >> 32)
        return -1 if foreign(row.stream, np.int32, kind, ordinal, result) else result[0]
    stream = foreign("PyObject_CallNoArgs", int, row.stream)
    handle = take_int(_attribute(stream, row, "ptr"))
    release(stream)
    return handle
