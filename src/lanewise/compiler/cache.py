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
from typing import NamedTuple, TypeVar

from lanewise.diagnostics import CompileError

_DEFAULT_LIMIT = 1 << 30
_SHARDS = 256
_LEAST_SHARE = 4 << 20
_CHECKSUM_BYTES = 16
_REMEMBERED = 512

_Lock = TypeVar("_Lock", "threading.Lock", "threading.RLock")
_recent: OrderedDict[str, bytes] = OrderedDict()
_counts = {"compiled": 0, "loaded": 0}


def fork_safe(lock: _Lock) -> _Lock:
    """Make a fork wait for `lock`, so that no child finds it held by a thread that it lacks."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return lock


_lock = fork_safe(threading.Lock())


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
        raise CompileError(
            f"LANEWISE_CACHE_BYTES must be a number of bytes, not {text!r}.",
            "Write it in digits alone. 0 turns the cache off.",
        )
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
    root, limit = os.path.dirname(shard), _limit()
    # Under a small limit, neighbouring shards pool their shares, so that large entries still fit.
    count = min(1 << (_SHARDS * _LEAST_SHARE // (limit + 1)).bit_length(), _SHARDS)
    first, allowance = int(os.path.basename(shard), 16) // count * count, limit * count // _SHARDS
    temporary, contents = f"{path}.{os.urandom(8).hex()}", _checksum(name, data) + data
    if len(contents) <= allowance:
        try:
            os.makedirs(root, 0o700, exist_ok=True)
            os.makedirs(shard, 0o700, exist_ok=True)
            with open(temporary, "xb") as file:
                file.write(contents)
            os.replace(temporary, path)
        except OSError:  # A cache that cannot be written only costs time.
            _remove(temporary)
    _trim([os.path.join(root, f"{n:02x}") for n in range(first, first + count)], allowance)


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):
        os.remove(path)


def _listed(shards: Sequence[str]) -> list[tuple[int, int, str]]:
    """Other processes may be trimming them too, so any file may vanish at any time."""
    found = []
    for shard in shards:
        with contextlib.suppress(OSError):
            for name in (name for name in os.listdir(shard) if name.startswith("lw")):
                with contextlib.suppress(OSError):
                    status = os.stat(path := os.path.join(shard, name))
                    found.append((status.st_mtime_ns, status.st_size, path))
    return found


def entries() -> list[tuple[int, int, str]]:
    """The time of last use, the size and the path of each entry."""
    return _listed([os.path.join(directory(), f"{shard:02x}") for shard in range(_SHARDS)])


def clear() -> None:
    """Remove the entries, and nothing else that the directory may hold."""
    for _, _, path in entries():
        _remove(path)


def _trim(shards: Sequence[str], allowance: int) -> None:
    for _, size, path in sorted(_listed(shards), reverse=True):
        allowance -= size
        if allowance < 0:
            _remove(path)


def uncached(key: Sequence[object], build: Callable[[], bytes], *, counted: bool = False) -> bytes:
    """As `cached`, but it neither reads nor keeps anything."""
    data = build()
    with _lock:
        _counts["compiled"] += counted
    return data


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
