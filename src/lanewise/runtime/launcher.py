"""The native launcher: a CPython built-in function, written in the kernel language.

It takes the same steps as a launch in Python, from a table that `shortcuts` wrote after such a
launch succeeded. At anything that no table expects, it hands the whole call to Python, which is
therefore the only place that compiles or explains an error.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.backends.strands import pool, scheduler, signals
from lanewise.language.native import address_of, foreign, memory
from lanewise.language.primitives import Bool, Integer
from lanewise.language.threads import local
from lanewise.runtime import cpython, readers, record
from lanewise.runtime.cpython import items, length, release, type_of, unpack
from lanewise.runtime.tables import MOST_ROWS, Outcome, Row, Table
from lanewise.targets import launch_record
from lanewise.targets.launch_record import BLOCK, DYNAMIC_SHARED, EXTENT, GRID, WORK

_MISSED, _LAUNCHED, _RAISED = Outcome.MISSED, Outcome.LAUNCHED, Outcome.RAISED
_NO_STREAM, _BAD_STREAM = -1, -2
NOT_RUN = -1


def _read_sizes(table: Table, given: Any, sizes: Any) -> Integer:
    """Fill three sizes from the int or tuple `given[0]`. Gives their number, or 0 if in doubt."""
    sizes[:3] = 1
    cls, count, numbers = type_of(given[0]), 1, address_of(given)
    if cls != table.int_type and foreign("PyType_IsSubtype", np.int32, cls, table.tuple_type):
        count, numbers = length(given[0]), address_of(items(given[0]))
    for axis in range(count if count <= 3 else 0):
        sizes[axis] = cpython.as_int(memory(numbers)[axis])
        if not 0 < sizes[axis] < 2**62:
            return 0
    return count if count <= 3 else 0


def _read_stream(table: Table, item: Integer) -> Integer:
    if item == table.none or (type_of(item) == table.int_type and cpython.as_int(item) == 0):
        return _NO_STREAM
    if foreign("PyType_IsSubtype", np.int32, type_of(item), table.stream_type):
        return cpython.as_int(cpython.fields(item)[0])
    foreign("PyErr_Clear", None)
    handle = cpython.call(table.stream_handle, item)
    if handle == table.none:
        release(handle)
        return _NO_STREAM
    stream = cpython.take_int(handle)
    return stream if stream >= 0 else _BAD_STREAM


def _read_configuration(table: Table, limits: Any, given: Any, words: Any) -> Integer:
    """The stream that it names. That is _BAD_STREAM too if anything else is not plainly valid."""
    words[DYNAMIC_SHARED], axes, item = 0, limits[record.EXACT_AXES], given[0]
    if limits[record.TILE_THREADS]:
        return _NO_STREAM if _read_sizes(table, given, words[WORK:]) else _BAD_STREAM
    count = length(item) if type_of(item) == table.tuple_type else 0
    if not (count == 1 if axes else 2 <= count <= 4):
        return _BAD_STREAM
    for position in range(min(count, 2)):
        first = EXTENT if axes else GRID + position * BLOCK
        found = _read_sizes(table, items(item)[position:], words[first:])
        if not found or (axes and found != axes):
            return _BAD_STREAM
    if count == 4:
        words[DYNAMIC_SHARED] = cpython.as_int(items(item)[3])
        if words[DYNAMIC_SHARED] < 0:
            return _BAD_STREAM
    return _read_stream(table, items(item)[2]) if count > 2 else _NO_STREAM


def _same_call(table: Table, count: Integer, keywords: Integer) -> Bool:
    if count != table.arguments or (keywords == 0) != (table.keywords == 0):
        return False
    if table.variable:
        if setting := foreign("getenv", int, table.variable):
            if foreign("strcmp", np.int32, setting, table.setting):
                return False
        elif memory(table.setting, np.uint8)[0]:
            return False
    return keywords == table.keywords or cpython.equal(keywords, table.keywords)


def best_for(address: Integer, words: Any) -> Bool:
    """Whether the table's facts hold, and those of no faster variant do."""
    offsets, position = memory(address + unpack(Table, address).facts), 0
    while record.failing_fact(words, memory(address + offsets[position]), 0) >= 0:
        position += 1
        if not offsets[position]:
            return False
    return offsets[position + 1] == 0


def _call_driver(table: Table, words: Any, stream: Integer, places: Any) -> Integer:
    shared_bytes = table.shared_bytes + words[DYNAMIC_SHARED]
    if table.launch_specially:
        call = table.launch, table.kernel, words, shared_bytes, stream, places
        return foreign(table.launch_specially, int, *call, table.attributes, table.attribute_count)
    merging = table.merged_axis, table.merged_lanes, table.merged_step
    sizes = [np.uint32(n) for n in (*launch_record.hardware_sizes(words, *merging), shared_bytes)]
    return int(foreign(table.launch, np.int32, table.kernel, *sizes, stream, places, 0))


def launch_on_gpu(address: Integer, words: Any, stream: Integer, locked: bool = True) -> Integer:
    """Gives 0 if nothing was launched. `locked` is whether this thread holds Python's lock."""
    table, context = unpack(Table, address), local(1, np.int64)
    context[0] = 0  # A driver may write only its low half.
    if memory(memory(table.doorbell)[0])[0] or foreign(table.get_context, np.int32, context):
        return _MISSED
    if words[GRID] * words[BLOCK] > table.widest:
        return _MISSED
    if table.only_if_current and context[0] != table.context:
        return _MISSED
    words[launch_record.FIRST_BLOCK] = 0
    words[launch_record.FAULTS], words[launch_record.OUTPUT] = table.faults, table.output
    places, parameters = local(MOST_ROWS, np.int64), memory(address + table.parameters)
    for position in range(table.parameter_count):
        places[position] = address_of(words) + 8 * parameters[position]
    if context[0] != table.context:
        foreign(table.set_context, np.int32, table.context)
    if stream and table.pinned and not memory(table.pinned)[0]:  # Stream 0 is never captured.
        capturing = local(1, np.int32)
        if foreign(table.is_capturing, np.int32, stream, capturing) or capturing[0]:
            memory(table.pinned)[0] = 1
    sent = foreign(table.send, int, table.trip, words, stream) if table.trip else 0
    status = int(table.trip != 0 and sent == 0)
    if table.plans and not status:
        status = foreign(table.fill_maps, int, table.plans, words, table.encode)
    if not status:
        # The driver blocks when its queue is full, and other threads must be able to run then.
        thread = foreign("PyEval_SaveThread", int) if locked else 0
        status = _call_driver(table, words, stream, places)
        if locked:
            foreign("PyEval_RestoreThread", None, thread)
    outcome = _MISSED if status else _LAUNCHED
    if sent:
        outcome = foreign(table.receive, int, table.trip, words, stream, int(status == 0))
    if context[0] != table.context and context[0] != table.no_context:
        foreign(table.set_context, np.int32, context[0])
    return outcome


def run_on_cpu(table: Table, words: Any, faults: Any, locked: bool = True) -> Integer:
    """The scheduler's outcome, or NOT_RUN. `faults` has a word more than the fault channel."""
    threads = float(words[EXTENT]) * float(words[EXTENT + 1]) * float(words[EXTENT + 2])
    shared, dispatch = threads >= float(table.shared_from), memory(table.pool)[pool.DISPATCH]
    if shared and not dispatch:
        return NOT_RUN
    words[launch_record.FAULTS], faults[launch_record.CLAIMED] = address_of(faults), 0
    faults[launch_record.DOORBELL] = address_of(faults[launch_record.FAULT_WORDS :])
    thread = foreign("PyEval_SaveThread", int) if locked else 0
    if shared:
        outcome = foreign(dispatch, int, table.pool, table.kernel, words, table.shared_from)
    else:
        outcome = foreign(table.kernel, int, words, 0, 1)
    if locked:
        foreign("PyEval_RestoreThread", None, thread)
    return NOT_RUN if outcome == scheduler.TOO_MANY_BLOCKS else outcome


def _launch_on_cpu(table: Table, words: Any) -> Integer:
    faults = local(launch_record.FAULT_WORDS + 1, np.int64)
    watch = local(signals.WATCH_WORDS, np.int64)
    watch[signals.RAISED], watch[signals.INTERPRETER] = 0, table.interpreter
    words[launch_record.WATCH] = address_of(watch)
    outcome = run_on_cpu(table, words, faults)
    if watch[signals.RAISED]:
        foreign("PyErr_Restore", None, *watch[: signals.INTERPRETER])
        return _RAISED
    if outcome == NOT_RUN:
        return _MISSED
    if not outcome and not faults[launch_record.CLAIMED]:
        return _LAUNCHED
    cpython.call_with_numbers(table.failed, outcome, address_of(faults))
    return _RAISED


def attempt(address: Integer, given: Integer, count: Integer, keywords: Integer) -> Integer:
    if not _same_call(unpack(Table, address), count - 1, keywords):
        return _MISSED
    words = local(launch_record.CAPACITY, np.int64)
    results, owned = local(MOST_ROWS, np.int64), local(MOST_ROWS, np.int64)
    table, vector = unpack(Table, address), memory(given)
    limits = memory(address + table.limits)
    stream = _read_configuration(table, limits, vector, words)
    fits, named, done, owned_count = stream != _BAD_STREAM, stream >= 0, 0, 0
    while fits and done < table.row_count:
        row = address + table.rows + 8 * len(Row._fields) * done
        item, is_owned = readers.fetch(row, vector[1:], results)
        results[done] = owned[owned_count] = item
        done, owned_count = done + 1, owned_count + int(is_owned)
        fits = item != 0 and (
            item == unpack(Row, row).expected or foreign(table.read, int, row, item, words) != 0
        )
        if fits and unpack(Row, row).stream and not named:
            own = readers.current_stream(unpack(Row, row), item)
            fits, stream = own >= 0 and stream in (_NO_STREAM, own), own
    outcome = _MISSED
    if fits and record.complete_geometry(words, limits) == record.FITS:
        if best_for(address, words):
            if unpack(Table, address).launch:
                outcome = launch_on_gpu(address, words, max(stream, 0))
            else:
                outcome = _launch_on_cpu(unpack(Table, address), words)
    for position in range(done if outcome != _MISSED and table.writes_tensors else 0):
        readers.mark_written(
            address + table.rows + 8 * len(Row._fields) * position, results[position]
        )
    for position in range(owned_count):
        release(owned[position])
    if outcome == _MISSED and foreign("PyErr_Occurred", int):
        # Python will meet an ordinary error again, but not a KeyboardInterrupt.
        if not foreign("PyErr_ExceptionMatches", np.int32, unpack(Table, address).exception_type):
            return _RAISED
        foreign("PyErr_Clear", None)
    return outcome


def launch(repeater: Integer, vector: Integer, count: Integer, keywords: Integer) -> Integer:
    """A METH_FASTCALL function with keywords. Its first argument is the launch's configuration."""
    # Another thread may replace the shortcuts while this one runs the kernel.
    shortcuts = cpython.hold(cpython.fields(repeater)[0])
    outcome, none = _MISSED, 0
    for position in range(length(shortcuts) if count else 0):
        address = foreign("PyBytes_AsString", int, items(items(shortcuts)[position])[0])
        table = unpack(Table, address)
        outcome, none = foreign(table.attempt, int, address, vector, count, keywords), table.none
        if outcome != _MISSED:
            break
    release(shortcuts)
    if outcome == _MISSED:
        return foreign("PyObject_Vectorcall", int, repeater, vector, count, keywords)
    return cpython.hold(none) if outcome == _LAUNCHED else 0
