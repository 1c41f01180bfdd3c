"""The disk cache of generated code. It is disposable: whatever is missing or damaged is rebuilt.

A key holds the whole input of the step whose output it names, so an entry is never stale. An entry
is its checksum and its bytes, and appears by an atomic rename. The cache is split into shards, each
trimmed to its share of the size limit when it is written to, so no step scans all of it.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from lanewise.diagnostics import CompileError

_DEFAULT_LIMIT = 1 << 30
_SHARDS = 256
_CHECKSUM_BYTES = 16
_REMEMBERED = 512

_lock = threading.Lock()
_recent: OrderedDict[str, bytes] = OrderedDict()
_counts = {"compiled": 0, "loaded": 0}


class CacheInfo(NamedTuple):
    """How many kernels this process has compiled and has read from disk, and where that is."""

    compiled: int
    loaded: int
    directory: str


def cache_info() -> CacheInfo:
    return CacheInfo(_counts["compiled"], _counts["loaded"], directory())


def directory() -> str:
    if chosen := os.environ.get("LANEWISE_CACHE_DIR"):
        return os.path.expanduser(chosen)
    usual = {"darwin": "~/Library/Caches", "win32": "~/AppData/Local"}.get(sys.platform, "~/.cache")
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(usual), "lanewise")


def _limit() -> int:
    text = os.environ.get("LANEWISE_CACHE_BYTES") or str(_DEFAULT_LIMIT)
    if not text.isdecimal():
        raise CompileError(f"LANEWISE_CACHE_BYTES must be a number of bytes, not {text!r}.")
    return int(text)


def _checksum(name: str, data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=_CHECKSUM_BYTES, key=name.encode()).digest()


def _read(path: str) -> bytes | None:
    try:
        with open(path, "rb") as file:
            checksum, data = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # The entries used longest ago go first.
    return data if checksum == _checksum(os.path.basename(path), data) else None


def _write(path: str, data: bytes) -> None:
    shard, name = os.path.split(path)
    temporary, allowance = f"{path}.{os.urandom(8).hex()}", _limit() // _SHARDS
    with contextlib.suppress(OSError):  # A cache that cannot be written only costs time.
        os.makedirs(os.path.dirname(shard), 0o700, exist_ok=True)
        os.makedirs(shard, 0o700, exist_ok=True)
        with open(temporary, "xb") as file:
            file.write(_checksum(name, data) + data)
        os.replace(temporary, path)
        ours = [
            (each.stat(), each.path) for each in os.scandir(shard) if each.name.startswith("lw")
        ]
        for status, other in sorted(ours, key=lambda entry: -entry[0].st_mtime_ns):
            allowance -= status.st_size
            if allowance < 0:
                os.remove(other)


def cached(key: Sequence[object], build: Callable[[], bytes], *, counted: bool = False) -> bytes:
    """What `build` gives. With `counted`, it is a kernel, and shows in `cache_info`."""
    digest = hashlib.blake2b(
        repr(key).encode(errors="backslashreplace"), digest_size=20
    ).hexdigest()
    path = os.path.join(directory(), digest[:2], f"lw{digest[2:]}")
    with _lock:
        if path in _recent:
            _recent.move_to_end(path)
            return _recent[path]
    source, data = "loaded", _read(path)
    if data is None:
        source, data = "compiled", build()
        _write(path, data)
    with _lock:
        _counts[source] += counted
        _recent[path] = data
        if len(_recent) > _REMEMBERED:
            _recent.popitem(last=False)
    return data
