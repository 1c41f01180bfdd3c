"""Pickling a kernel by value, for a process that has neither its file nor its notebook.

cloudpickle takes the functions and all that they reach. This adds what the compiler needs besides:
their source, their annotations, and the identity of builtins. The result is one string of bytes,
which any pickler can carry. It holds no compiled code, so it suits any device.
"""

from __future__ import annotations

import array
import hashlib
import io
import pickle
import threading
from collections import OrderedDict
from collections.abc import Callable
from contextvars import ContextVar
from types import CodeType, FunctionType
from typing import Any

import cloudpickle
import numpy as np

from lanewise.forks import fork_safe
from lanewise.frontend import annotations as annotated
from lanewise.frontend import bytecode, dtypes, references, source
from lanewise.kernels.placing import Shipped

_MOST_REMEMBERED = 128
_ARRAYS = np.ndarray, np.void, bytearray, array.array
_arrived: OrderedDict[bytes, Shipped] = OrderedDict()
_lock = fork_safe(threading.Lock())
_unfinished: ContextVar[list[tuple[Shipped, tuple[Any, ...]]]] = ContextVar("lanewise unpickling")


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    has_arrays = False

    def persistent_id(self, item: Any) -> None:
        """It only watches. Unlike `reducer_override`, it is shown a bytearray too."""
        self.has_arrays |= isinstance(item, _ARRAYS) or hasattr(type(item), "__dlpack__")

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, Shipped):
            if (getattr(item, "_unbound", None) or item)._global_name():
                return NotImplemented
            return object.__new__, (type(item),), item._parts(), None, None, _finish_later
        usual = super().reducer_override(item)
        is_global = usual is NotImplemented and isinstance(item, type | FunctionType)
        if not is_global and references.is_ours(item) and (found := references.reference_to(item)):
            return found
        if is_global or not isinstance(item, FunctionType):
            return usual
        make, arguments, state, _, _, set_state = usual
        codes = bytecode.code_objects(item.__code__)
        sources = [source.definition_in(code, item.__globals__).excerpt() for code in codes]
        making = make, arguments, item.__code__.co_filename, sources
        return _function, making, (set_state, state, _hints(item)), None, None, _fill_function


def _hints(function: FunctionType) -> dict[str, Any]:
    """Those that the compiler reads. As strings, they may name globals that stay behind."""
    return {
        name: annotated.Const if annotated.is_const(hint) else hint
        for name, hint in annotated.hints(function).items()
        if annotated.is_const(hint)
        or isinstance(hint, annotated.ArrayType)
        or dtypes.is_scalar_type(hint)
    }


def _in_file(code: CodeType, file: str) -> CodeType:
    inner = (_in_file(e, file) if isinstance(e, CodeType) else e for e in code.co_consts)
    return code.replace(co_filename=file, co_consts=tuple(inner))


def _function(
    make: Callable[..., FunctionType],
    arguments: tuple[Any, ...],
    file: str,
    sources: list[source.Syntax | None],
) -> FunctionType:
    function = make(*arguments)
    function.__code__ = _in_file(function.__code__, file)  # Some cloudpickles leave the name out.
    for code, syntax in zip(bytecode.code_objects(function.__code__), sources, strict=True):
        if syntax is not None:
            source.receive(code, syntax)
    return function


def _fill_function(function: FunctionType, given: tuple[Any, Any, dict[str, Any]]) -> None:
    set_state, state, hints = given
    set_state(function, state)
    function.__annotations__ = function.__annotations__ | hints


def _finish_later(empty: Shipped, parts: tuple[Any, ...]) -> None:
    """Functions that call each other are whole only once everything has been read."""
    _unfinished.get().append((empty, parts))


def reduced(item: Shipped) -> tuple[Any, ...]:
    pickler = _Pickler(stream := io.BytesIO())
    try:
        pickler.dump(item)
    except Exception as error:
        error.add_note(f"{item!r} is pickled with the globals and closure cells that it uses.")
        raise
    return (load if pickler.has_arrays else load_once), (stream.getvalue(),)


def load(data: bytes) -> Shipped:
    unfinished: list[tuple[Shipped, tuple[Any, ...]]] = []
    token = _unfinished.set(unfinished)
    try:
        item: Shipped = pickle.loads(data)
    finally:
        _unfinished.reset(token)
    for empty, parts in unfinished:
        empty._assemble(*parts)
    return item


def load_once(data: bytes) -> Shipped:
    """A worker gets the same kernel with each task, and should not trace it each time.

    That is not for a kernel that holds arrays: one task would see what another wrote to them.
    """
    key = hashlib.blake2b(data).digest()
    known = _arrived.get(key) or load(data)
    with _lock:
        known = _arrived.setdefault(key, known)
        _arrived.move_to_end(key)
        if len(_arrived) > _MOST_REMEMBERED:
            _arrived.popitem(last=False)
    return known
