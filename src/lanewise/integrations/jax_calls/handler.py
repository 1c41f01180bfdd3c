"""The function that XLA calls, in the kernel language. It never takes Python's lock.

A custom call names its site. For each device, a site has a launch that is complete but for the
addresses of XLA's buffers. At anything else the handler calls Python, as the native launcher does.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from lanewise.integrations.jax_calls import abi
from lanewise.language.atomics import atomic_add, atomic_exchange, atomic_load, atomic_store
from lanewise.language.native import address_of, foreign, memory
from lanewise.language.primitives import Bool, Integer
from lanewise.language.threads import local
from lanewise.runtime import launcher
from lanewise.runtime.cpython import unpack
from lanewise.runtime.tables import Table
from lanewise.targets import launch_record

LOW_HALF = 0xFFFF_FFFF
ALIGNMENT = 16  # What a prepared launch assumes of each buffer.
MOST_DEVICES = 64
ENVIRONMENT_WORDS = 16  # More than any fenv_t has.
_VERSION = abi.Metadata._fields.index("api_version__major_version")


class Root(NamedTuple):
    """What all calls share."""

    count: Any
    in_python: Any  # How many threads are there, or are waiting for its lock.
    closed: Any  # The arguments of the error that takes Python's place once that is shutting down.
    sites: Any  # For each, the address of its key, after which is a `Prepared` for each device.
    python: Any
    version: Any
    environment: Any  # How floats are rounded and flushed in Python's threads.
    ordinal_slot: Any  # Where in XLA's table of functions the one that gives the device is.


COUNT, IN_PYTHON, CLOSED, SITES = range(4)


class Prepared(NamedTuple):
    busy: Any  # Tensor maps are filled in place, so one thread launches at a time.
    table: Any
    word_count: Any
    words: Any
    shift_count: Any
    shifts: Any  # Pairs of a word and of the buffer whose address is added to it.


def buffer_address(frame: abi.CallFrame, number: Integer, read: Any = memory) -> Integer:
    """Operands are numbered first, and then results. This is Python as well as kernel code."""
    if number < frame.args__size:
        buffer = read(frame.args__args)[number]
    else:
        buffer = read(frame.rets__rets)[number - frame.args__size]
    return read(buffer)[abi.Buffer._fields.index("data")]


def key_of(frame: abi.CallFrame, read: Any = memory) -> Integer:
    """The call's one attribute. Its low half is the number of the site."""
    if frame.attrs__size != 1:
        return -1
    return read(read(read(frame.attrs__attrs)[0])[abi.Scalar._fields.index("value")])[0]


def _prepared(root: Integer, frame: abi.CallFrame, ordinal: Integer) -> Integer:
    key = key_of(frame)
    if key & LOW_HALF >= atomic_load(memory(root), COUNT) or not 0 <= ordinal < MOST_DEVICES:
        return 0
    site = memory(memory(unpack(Root, root).sites)[key & LOW_HALF])
    return atomic_load(site, 1 + ordinal) if site[0] == key else 0


def _fill(prepared: Prepared, frame: abi.CallFrame, words: Any) -> Bool:
    """Complete the launch record. Gives whether the kernel was compiled for such addresses."""
    for position in range(prepared.word_count):
        words[position] = memory(prepared.words)[position]
    bits, shifts = 0, memory(prepared.shifts)
    for position in range(prepared.shift_count):
        address = buffer_address(frame, shifts[2 * position + 1])
        words[shifts[2 * position]] += address
        bits |= address
    return bits % ALIGNMENT == 0 and launcher.best_for(prepared.table, words)


def _call_python(root: Integer, address: Integer, *details: Integer) -> Integer:
    atomic_add(memory(root), IN_PYTHON, 1)
    if closed := atomic_load(memory(root), CLOSED):
        api = unpack(abi.Api, unpack(abi.CallFrame, address).api)
        error = foreign(api.XLA_FFI_Error_Create, int, closed)
    else:
        error = foreign(unpack(Root, root).python, int, address, *details)
    atomic_add(memory(root), IN_PYTHON, -1)
    return error


def _ask(function: Integer, frame: abi.CallFrame, answer: Any) -> Integer:
    """Call one of XLA's functions that take the context and give a word."""
    answer[:] = 8 * len(answer), 0, frame.ctx, 0
    return foreign(function, int, answer)


def _on_gpu(root: Integer, address: Integer, words: Any) -> Integer:
    frame, answer = unpack(abi.CallFrame, address), local(len(abi.StreamGetArgs._fields), np.int64)
    if error := _ask(unpack(abi.Api, frame.api).XLA_FFI_Stream_Get, frame, answer):
        return error
    stream = answer[3]
    if error := _ask(memory(frame.api)[unpack(Root, root).ordinal_slot], frame, answer):
        return error
    ordinal, record = answer[3] & LOW_HALF, 0
    if (found := _prepared(root, frame, ordinal)) and _fill(unpack(Prepared, found), frame, words):
        table, record = unpack(Prepared, found).table, address_of(words)
        if not atomic_exchange(memory(found), 0, 1):
            launched = launcher.launch_on_gpu(table, words, stream, locked=False)
            atomic_store(memory(found), 0, 0)
            if launched:
                return 0
    return _call_python(root, address, ordinal, stream, record, 0, 0)


def _on_cpu(root: Integer, address: Integer, words: Any) -> Integer:
    frame, faults = unpack(abi.CallFrame, address), local(launch_record.FAULT_WORDS + 1, np.int64)
    record = outcome = channel = 0
    if (found := _prepared(root, frame, 0)) and _fill(unpack(Prepared, found), frame, words):
        table, record = unpack(Table, unpack(Prepared, found).table), address_of(words)
        outcome = launcher.run_on_cpu(table, words, faults, locked=False)
        if outcome != launcher.NOT_RUN:
            if not outcome and not faults[launch_record.CLAIMED]:
                return 0
            channel = address_of(faults)
    return _call_python(root, address, 0, 0, record, outcome, channel)


def execute(root: Integer, address: Integer, *, on_gpu: bool) -> Integer:
    """Gives an XLA_FFI_Error, or 0."""
    if start := unpack(abi.CallFrame, address).extension_start:
        extension = unpack(abi.MetadataExtension, start)
        if extension.extension_base__type & LOW_HALF == abi.METADATA_EXTENSION:
            metadata = memory(extension.metadata)
            metadata[_VERSION - 2], metadata[_VERSION - 1] = 24, 0
            metadata[_VERSION] = unpack(Root, root).version
            memory(address_of(metadata[_VERSION + 1 :]), np.uint32)[0] = 0  # It has no traits.
            return 0
    words = local(launch_record.CAPACITY, np.int64)
    if on_gpu:
        return _on_gpu(root, address, words)
    # XLA's threads flush subnormal numbers. So would any thread that one of them started.
    theirs = local(ENVIRONMENT_WORDS, np.int64)
    foreign("fegetenv", np.int32, theirs)
    foreign("fesetenv", np.int32, unpack(Root, root).environment)
    error = _on_cpu(root, address, words)
    foreign("fesetenv", np.int32, theirs)
    return error


def entry(address: Integer, *, root: int, body: int) -> Integer:
    """XLA passes no data of ours, so each process compiles its own addresses into this."""
    return foreign(body, int, root, address)
