"""Registers the handler with XLA, and keeps the list of sites that it searches.

Nothing here is ever freed. JAX does not say when it drops a program, and XLA's threads may still
be running one while Python shuts down.
"""

from __future__ import annotations

import atexit
import ctypes
import functools
import os
import re
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax

from lanewise.backends.strands.host_functions import load_native
from lanewise.compiler.cache import cached
from lanewise.diagnostics import LaunchError
from lanewise.forks import fork_safe, in_each_child
from lanewise.integrations.jax_calls import abi, handler
from lanewise.integrations.jax_calls.handler import Root

NAME = "lanewise_launch"
# Given the addresses of the buffers, and then what the handler passes to Python after the frame.
Fallback = Callable[[list[int], int, int, int, int, int], None]

_lock = fork_safe(threading.RLock())
_sites: dict[int, tuple[Fallback, ctypes.Array[ctypes.c_int64]]] = {}


def forever(item: Any) -> Any:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(item))
    return item


def lasting_words(numbers: Sequence[int]) -> ctypes.Array[ctypes.c_int64]:
    words: ctypes.Array[ctypes.c_int64] = forever((ctypes.c_int64 * len(numbers))(*numbers))
    return words


def words_at(address: int) -> Any:
    return ctypes.cast(address, ctypes.POINTER(ctypes.c_int64))


def header() -> str:
    with open(os.path.join(jax.ffi.include_dir(), "xla", "ffi", "api", "c_api.h")) as file:
        return file.read()


def _from_header() -> tuple[int, int]:
    """The version of the interface, and the position of a function that has moved between them."""
    text = header()
    major, minor = map(int, re.findall(r"#define XLA_FFI_API_M..OR (\d+)", text))
    functions = re.findall(r"^ +_XLA_FFI_API_STRUCT_FIELD\((\w+)\);", text, re.MULTILINE)
    first = abi.Api._fields.index("internal_api") + 1
    slots = {name: slot for slot, name in enumerate(functions, first)}
    called = {name: slot for slot, name in enumerate(abi.Api._fields) if name.startswith("XLA_FFI")}
    wanted = "XLA_FFI_DeviceOrdinal_Get"
    if major != abi.API_MAJOR or not called.items() <= slots.items() or wanted not in slots:
        raise LaunchError(
            f"JAX {jax.__version__} has version {major}.{minor} of XLA's foreign function "
            "interface, which Lanewise does not know.",
            "Update whichever of the two is older.",
        )
    return major | minor << 32, slots[wanted]


def _error_arguments(message: str) -> ctypes.Array[ctypes.c_int64]:
    """The text follows them in the same memory."""
    text, size = message.encode(errors="replace"), 8 * len(abi.ErrorCreateArgs._fields)
    words = (ctypes.c_int64 * ((size + len(text)) // 8 + 1))()
    start = ctypes.addressof(words) + size
    words[: size // 8] = list(abi.ErrorCreateArgs(size, 0, start, abi.INTERNAL_ERROR))
    ctypes.memmove(start, text, len(text))
    return words


def _close(root: ctypes.Array[ctypes.c_int64]) -> None:
    """At exit JAX waits for its programs with Python's lock held, so they must not ask for it."""
    refusal = forever(_error_arguments("This launch needs Python, which is shutting down."))
    root[handler.CLOSED] = ctypes.addressof(refusal)
    time.sleep(0)  # Giving up the lock makes that store visible before the next load.
    while root[handler.IN_PYTHON]:
        time.sleep(0.001)


def _in_python(address: int, *details: int) -> int:
    frame = abi.CallFrame(*words_at(address)[: len(abi.CallFrame._fields)])
    try:
        if (site := _sites.get(handler.key_of(frame, words_at))) is None:
            raise LaunchError(
                "This program calls a kernel that another process compiled.",
                "Trace the function again in this one.",
            )
        numbers = range(frame.args__size + frame.rets__size)
        site[0]([handler.buffer_address(frame, k, words_at) for k in numbers], *details)
    except BaseException as error:
        create = abi.Api(*words_at(frame.api)[: len(abi.Api._fields)]).XLA_FFI_Error_Create
        function = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(create)
        return int(function(_error_arguments(f"{type(error).__name__}: {error}")))
    return 0


@functools.cache
def _root() -> ctypes.Array[ctypes.c_int64]:
    version, ordinal_slot = _from_header()
    environment = lasting_words([0] * handler.ENVIRONMENT_WORDS)
    ctypes.CDLL(None).fegetenv(environment)
    callback = forever(ctypes.CFUNCTYPE(*[ctypes.c_int64] * 7)(_in_python))
    python = ctypes.cast(callback, ctypes.c_void_p).value
    fields = Root(0, 0, 0, 0, python, version, ctypes.addressof(environment), ordinal_slot)
    atexit.register(_close, root := lasting_words(fields))
    # A child has none of XLA's threads to wait for.
    in_each_child(lambda: root.__setitem__(handler.IN_PYTHON, 0))
    return root


@functools.cache
def handler_address(on_gpu: bool) -> int:
    def uncached(key: Sequence[object], build: Callable[[], bytes], counted: bool = False) -> bytes:
        return build()

    (body,) = load_native(cached, handler.execute, on_gpu=on_gpu)
    return load_native(uncached, handler.entry, root=ctypes.addressof(_root()), body=body)[0]


@functools.cache
def _register(platform: str) -> None:
    on_gpu = platform != "cpu"
    capsule = jax.ffi.pycapsule(ctypes.c_void_p(handler_address(on_gpu)))
    jax.ffi.register_ffi_target(NAME, capsule, platform.upper() if on_gpu else platform)


def register(platform: str) -> None:
    with _lock:
        _register(platform)


def add_site(fallback: Fallback, digest: int) -> tuple[int, ctypes.Array[ctypes.c_int64]]:
    """The key that a custom call passes, and the site's words.

    The digest keeps a program that was serialised elsewhere from running another kernel here.
    """
    with _lock:
        root, count = _root(), len(_sites)
        key = (digest & handler.LOW_HALF >> 1) << 32 | count
        words = lasting_words([key, *[0] * handler.MOST_DEVICES])
        if count & (count - 1) == 0:  # It is full. Handlers may still be reading the old list.
            listed = words_at(root[handler.SITES])[:count] if count else []
            root[handler.SITES] = ctypes.addressof(lasting_words([*listed, *[0] * max(count, 1)]))
        words_at(root[handler.SITES])[count] = ctypes.addressof(words)
        _sites[key] = fallback, words
        root[handler.COUNT] = count + 1
    return key, words
