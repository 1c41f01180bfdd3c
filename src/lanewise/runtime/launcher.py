"""The native launcher: a CPython built-in function, written in the kernel language.

It takes the same steps as a launch in Python, from a table that `shortcuts` wrote after such a
launch succeeded. At anything that the table does not expect, it hands the whole call to Python,
which is therefore the only place that compiles or explains an error.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from lanewise.backends.cpu import pool
from lanewise.frontend.reads import NUMBER_WORDS, Check, Step
from lanewise.language.native import address_of, foreign, memory
from lanewise.language.primitives import Bool, Integer
from lanewise.language.threads import local
from lanewise.runtime import record
from lanewise.targets import launch_record
from lanewise.targets.launch_record import BLOCK, DYNAMIC_SHARED, EXTENT, GRID, POINTER, SHAPE

MOST_READS = 512
SHORTCUTS, FALLBACK = range(2)  # The items of the list that is the function's `self`.
_HEADER = object.__basicsize__  # An object's type is the last word of it.
_NUMPY_WRITEABLE = 0x400
_MISSED, _LAUNCHED, _RAISED = range(3)
_NO_STREAM = -1


class Table(NamedTuple):
    """The start of a shortcut. Python objects appear by address, and lists by their offset."""

    arguments: Any = 0
    keywords: Any = 0
    read_count: Any = 0
    reads: Any = 0
    limits: Any = 0
    facts: Any = 0
    parameter_count: Any = 0
    parameters: Any = 0
    kernel: Any = 0
    shared_bytes: Any = 0
    none: Any = 0
    tuple_type: Any = 0
    same_value: Any = 0
    stream_handle: Any = 0
    variable: Any = 0  # The name of an environment variable that chose the place, and its value.
    setting: Any = 0
    # On a GPU.
    launch: Any = 0
    get_context: Any = 0
    set_context: Any = 0
    context: Any = 0
    faults: Any = 0
    output: Any = 0
    doorbell: Any = 0
    # On the CPU.
    pool: Any = 0
    shared_from: Any = 0
    failed: Any = 0


class Row(NamedTuple):
    """One read. For a number or an array, `expected` is its Python type."""

    step: Any = 0
    parent: Any = 0
    key: Any = 0
    check: Any = 0
    expected: Any = 0
    word: Any = 0
    reader: Any = 0
    helper: Any = 0  # A C function, a Python function or a tuple of names, as the reader needs.
    # For an array.
    ndim: Any = 0
    itemsize: Any = 0
    unit_axis: Any = 0
    alignment: Any = 0
    dtype: Any = 0
    device: Any = 0
    written: Any = 0
    stream: Any = 0  # What gives the framework's current stream.
    is_lazy: Any = 0


class Reader:
    INT, FLOAT, OTHER_NUMBER, NUMPY, EXCHANGE, ATTRIBUTES = range(6)


ATTRIBUTE_NAMES = ("data", "ptr", "device_id", "shape", "strides", "dtype")


def _unpack(cls: Any, address: Integer) -> Any:
    return cls(*memory(address)[: len(cls._fields)])


def _type_of(item: Integer) -> Integer:
    return memory(item + _HEADER - 8)[0]


def _release(item: Integer) -> None:
    foreign("Py_DecRef", None, item)


def _call(function: Integer, *arguments: Integer) -> Integer:
    vector = local(len(arguments), np.int64)
    vector[:] = arguments
    return foreign("PyObject_Vectorcall", int, function, vector, len(arguments), 0)


def _take_truth(item: Integer) -> Integer:
    """1 or 0, or -1 after an error. Like `_take_int`, it consumes the reference."""
    truth = foreign("PyObject_IsTrue", np.int32, item) if item else -1
    _release(item)
    return truth


def _take_int(item: Integer) -> Integer:
    value = foreign("PyLong_AsLongLong", int, item) if item else -1
    _release(item)
    return value


def _item(sequence: Integer, position: Integer) -> Integer:
    return foreign("PyTuple_GetItem", int, sequence, position)


def _int_at(sequence: Integer, position: Integer) -> Integer:
    return foreign("PyLong_AsLongLong", int, _item(sequence, position))


def _attribute(owner: Integer, row: Row, name: str) -> Integer:
    return (
        foreign("PyObject_GetAttr", int, owner, _item(row.helper, ATTRIBUTE_NAMES.index(name)))
        if owner
        else 0
    )


def _read_sizes(table: Table, item: Integer, sizes: Any) -> Integer:
    """Fill three sizes from an int or a tuple. Gives how many there were, or 0 for anything odd."""
    sizes[:3] = 1
    is_tuple = foreign("PyType_IsSubtype", np.int32, _type_of(item), table.tuple_type) != 0
    count = foreign("PyTuple_Size", int, item) if is_tuple else 1
    for axis in range(min(count, 3)):
        sizes[axis] = _int_at(item, axis) if is_tuple else foreign("PyLong_AsLongLong", int, item)
        if not 0 < sizes[axis] < 2**62:
            return 0
    return count if count <= 3 else 0


def _read_configuration(
    table: Table, axes: Integer, item: Integer, words: Any
) -> tuple[Bool, Integer]:
    """Whether it is plainly valid, and the stream that it names."""
    words[DYNAMIC_SHARED] = 0
    if axes:
        return _read_sizes(table, item, words[EXTENT:]) == axes, _NO_STREAM
    count = foreign("PyTuple_Size", int, item) if _type_of(item) == table.tuple_type else 0
    if not 2 <= count <= 4:
        return False, _NO_STREAM
    for position in range(2):
        if not _read_sizes(table, _item(item, position), words[GRID + position * BLOCK :]):
            return False, _NO_STREAM
    if count == 4:
        words[DYNAMIC_SHARED] = _int_at(item, 3)
    if words[DYNAMIC_SHARED] < 0 or count == 2 or _item(item, 2) == table.none:
        return words[DYNAMIC_SHARED] >= 0, _NO_STREAM
    handle = _call(table.stream_handle, _item(item, 2))
    stream = (
        foreign("PyLong_AsLongLong", int, handle) if handle and handle != table.none else _NO_STREAM
    )
    _release(handle)
    return handle != 0, stream


def _step(row: Row, arguments: Any, held: Any) -> Integer:
    """A new reference to the result of a read, or 0."""
    if row.step == Step.ARGUMENT or row.step == Step.FIXED:
        item = arguments[row.key] if row.step == Step.ARGUMENT else row.key
        foreign("Py_IncRef", None, item)
        return item
    parent = held[row.parent]
    if row.step == Step.ATTRIBUTE:
        return foreign("PyObject_GetAttr", int, parent, row.key)
    if row.step == Step.ITEM:
        return foreign("PyObject_GetItem", int, parent, row.key)
    if row.step == Step.APPLY:
        return _call(row.key, parent)
    found = foreign("PySequence_Contains", np.int32, parent, row.key)
    return foreign("PyBool_FromLong", int, int(found)) if found >= 0 else 0


def _read_number(row: Row, item: Integer, words: Any) -> Bool:
    if row.reader == Reader.INT:
        overflow = local(1, np.int32)
        words[0] = foreign("PyLong_AsLongLongAndOverflow", int, item, overflow)
        return overflow[0] == 0
    if row.reader == Reader.FLOAT:
        value = foreign("PyFloat_AsDouble", float, item)
        words[0], words[2] = value.view(np.int64), np.float32(value).view(np.uint32)
        return True
    encoded = _call(row.helper, item)
    if encoded:
        words[:NUMBER_WORDS] = memory(foreign("PyBytes_AsString", int, encoded))[:NUMBER_WORDS]
    _release(encoded)
    return encoded != 0


def _read_numpy(row: Row, item: Integer, words: Any) -> Bool:
    data, ndim, shape, strides, _, dtype, flags = memory(item + _HEADER)[:7]
    if (
        np.int32(ndim) != row.ndim
        or dtype != row.dtype
        or (row.written and not flags & _NUMPY_WRITEABLE)
    ):
        return False
    words[POINTER] = data
    for axis in range(row.ndim):
        words[SHAPE + axis], words[SHAPE + row.ndim + axis] = (
            memory(shape)[axis],
            memory(strides)[axis],
        )
    return True


def _read_tensor(row: Row, item: Integer, words: Any) -> Bool:
    tensor = local(6, np.int64)
    if foreign(row.helper, np.int32, item, tensor):
        return False
    data, device, rank_and_dtype, shape, strides, offset = tensor
    if (
        device != row.device
        or rank_and_dtype != row.dtype
        or not data
        or (row.ndim and not strides)
    ):
        return False
    words[POINTER] = data + offset
    for axis in range(row.ndim):
        words[SHAPE + axis] = memory(shape)[axis]
        words[SHAPE + row.ndim + axis] = memory(strides)[axis] * row.itemsize
    # Only half of a complex tensor is negated lazily, so one with adjacent elements never is.
    suspect = row.is_lazy < 0 or row.unit_axis < 0 or words[SHAPE + row.unit_axis] < 2
    return not (row.is_lazy and suspect and _take_truth(_call(abs(row.is_lazy), item)))


def _read_attributes(row: Row, item: Integer, words: Any) -> Bool:
    data, shape = _attribute(item, row, "data"), _attribute(item, row, "shape")
    strides, dtype = _attribute(item, row, "strides"), _attribute(item, row, "dtype")
    words[POINTER] = _take_int(_attribute(data, row, "ptr"))
    fits = _take_int(_attribute(data, row, "device_id")) == row.device and dtype == row.dtype
    fits = fits and shape != 0 and strides != 0 and foreign("PyTuple_Size", int, shape) == row.ndim
    for axis in range(row.ndim if fits else 0):
        words[SHAPE + axis], words[SHAPE + row.ndim + axis] = (
            _int_at(shape, axis),
            _int_at(strides, axis),
        )
    for each in (data, shape, strides, dtype):
        _release(each)
    return fits


def _read_array(row: Row, item: Integer, words: Any) -> Bool:
    if row.reader == Reader.NUMPY:
        fits = _read_numpy(row, item, words)
    elif row.reader == Reader.EXCHANGE:
        fits = _read_tensor(row, item, words)
    else:
        fits = _read_attributes(row, item, words)
    return fits and record.complete_array(words, 0, row.ndim, row.itemsize) == (
        row.unit_axis,
        row.alignment,
    )


def _current_stream(row: Row) -> Integer:
    """That of the array's framework, or a negative number."""
    if row.reader == Reader.EXCHANGE:
        stream = local(1, np.int64)
        failed = foreign(
            row.stream, np.int32, np.int32(row.device), np.int32(row.device >> 32), stream
        )
        return -1 if failed else stream[0]
    stream = foreign("PyObject_CallNoArgs", int, row.stream)
    handle = _take_int(_attribute(stream, row, "ptr"))
    _release(stream)
    return handle


def _check(table: Table, row: Row, item: Integer, words: Any) -> Bool:
    if row.check == Check.IDENTITY or row.check == Check.VALUE:
        if item == row.expected or row.check == Check.IDENTITY:
            return item == row.expected
        return _take_truth(_call(table.same_value, item, row.expected)) == 1
    if _type_of(item) != row.expected:
        return False
    if row.check == Check.NUMBER:
        return _read_number(row, item, words[row.word :])
    return row.check == Check.TYPE or _read_array(row, item, words[row.word :])


def _launch_on_gpu(table: Table, words: Any, stream: Integer) -> Integer:
    if memory(table.doorbell)[0]:
        return _MISSED
    words[launch_record.FAULTS], words[launch_record.OUTPUT] = table.faults, table.output
    places = local(MOST_READS, np.int64)
    for position in range(table.parameter_count):
        places[position] = address_of(words) + 8 * memory(table.parameters)[position]
    context = local(1, np.int64)
    if foreign(table.get_context, np.int32, context):
        return _MISSED
    if context[0] != table.context:
        foreign(table.set_context, np.int32, table.context)
    sizes = [
        np.uint32(size) for size in (*words[:EXTENT], table.shared_bytes + words[DYNAMIC_SHARED])
    ]
    # The driver blocks when its queue is full, and other threads must be able to run then.
    thread = foreign("PyEval_SaveThread", int)
    status = foreign(table.launch, np.int32, table.kernel, *sizes, stream, places, 0)
    foreign("PyEval_RestoreThread", None, thread)
    if context[0] and context[0] != table.context:
        foreign(table.set_context, np.int32, context[0])
    return _MISSED if status else _LAUNCHED


def _launch_on_cpu(table: Table, words: Any) -> Integer:
    shared = words[EXTENT] * words[EXTENT + 1] * words[EXTENT + 2] >= table.shared_from
    dispatch = memory(table.pool)[pool.DISPATCH]
    if shared and not dispatch:
        return _MISSED
    faults = local(launch_record.FAULT_WORDS + 1, np.int64)
    words[launch_record.FAULTS], faults[launch_record.CLAIMED] = address_of(faults), 0
    faults[launch_record.DOORBELL] = address_of(faults[launch_record.FAULT_WORDS :])
    thread = foreign("PyEval_SaveThread", int)
    if shared:
        outcome = foreign(dispatch, int, table.pool, table.kernel, words)
    else:
        outcome = foreign(table.kernel, int, words, 0, 1)
    foreign("PyEval_RestoreThread", None, thread)
    if not outcome and not faults[launch_record.CLAIMED]:
        return _LAUNCHED
    numbers = [foreign("PyLong_FromLongLong", int, each) for each in (outcome, address_of(faults))]
    _release(_call(table.failed, *numbers))
    for number in numbers:
        _release(number)
    return _RAISED


def _same_call(table: Table, count: Integer, keywords: Integer) -> Bool:
    if count != table.arguments or (keywords == 0) != (table.keywords == 0):
        return False
    if table.variable:
        setting = foreign("getenv", int, table.variable)
        if (
            foreign("strcmp", np.int32, setting, table.setting)
            if setting
            else memory(table.setting, np.uint8)[0]
        ):
            return False
    equal = np.int32(2)
    return (
        keywords == table.keywords
        or foreign("PyObject_RichCompareBool", np.int32, keywords, table.keywords, equal) == 1
    )


def _attempt(address: Integer, vector: Any, count: Integer, keywords: Integer) -> Integer:
    table = _unpack(Table, address)
    words, held = local(launch_record.CAPACITY, np.int64), local(MOST_READS, np.int64)
    limits = memory(address + table.limits)
    if not _same_call(table, count - 1, keywords):
        return _MISSED
    fits, stream = _read_configuration(table, limits[record.EXACT_AXES], vector[0], words)
    named, reads = stream != _NO_STREAM, 0
    while fits and reads < table.read_count:
        row = _unpack(Row, address + table.reads + 8 * len(Row._fields) * reads)
        held[reads] = _step(row, vector[1:], held)
        fits = held[reads] != 0 and _check(table, row, held[reads], words)
        reads += 1
        if fits and row.stream and not named:
            own = _current_stream(row)
            fits, stream = own >= 0 and stream in (_NO_STREAM, own), own
    outcome = _MISSED
    if fits and record.complete_geometry(words, limits) == record.FITS:
        if record.failing_fact(words, memory(address + table.facts), 0) < 0:
            table = table._replace(parameters=address + table.parameters)
            outcome = (
                _launch_on_gpu(table, words, max(stream, 0))
                if table.launch
                else _launch_on_cpu(table, words)
            )
    for position in range(reads):
        _release(held[position])
    if outcome == _MISSED:
        foreign("PyErr_Clear", None)
    return outcome


def launch(state: Integer, vector: Integer, count: Integer, keywords: Integer) -> Integer:
    """A METH_FASTCALL function with keywords. Its first argument is the launch's configuration."""
    shortcuts = foreign("PyList_GetItem", int, state, SHORTCUTS)
    foreign("Py_IncRef", None, shortcuts)  # Another thread may replace the list's item meanwhile.
    outcome, none = _MISSED, 0
    for position in range(foreign("PyTuple_Size", int, shortcuts)):
        address = foreign("PyBytes_AsString", int, _item(_item(shortcuts, position), 0))
        outcome, none = (
            _attempt(address, memory(vector), count, keywords),
            _unpack(Table, address).none,
        )
        if outcome != _MISSED:
            break
    _release(shortcuts)
    if outcome == _MISSED:
        fallback = foreign("PyList_GetItem", int, state, FALLBACK)
        return foreign("PyObject_Vectorcall", int, fallback, vector, count, keywords)
    if outcome == _RAISED:
        return 0
    foreign("Py_IncRef", None, none)
    return none
