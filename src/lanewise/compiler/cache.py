"""The disk cache of generated code. It is disposable: whatever is missing or damaged is rebuilt.

A key holds the whole input of the step whose output it names, so an entry is never stale. An entry
is its checksum and its bytes, and appears by an atomic rename. The cache is split into shards, each
trimmed to its share of the size limit when it is written to, so no step scans all of it.

Entries are machine code, so one that anybody else could have written is never loaded.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from lanewise.diagnostics import CompileError
from lanewise.forks import fork_safe

_DEFAULT_LIMIT = 1 << 30
_SHARDS = 256
_LEAST_SHARE = 4 << 20
_CHECKSUM_BYTES = 16
_REMEMBERED = 512

_recent: OrderedDict[str, bytes] = OrderedDict()
_counts = {"compiled": 0, "loaded": 0}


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
    if (parent := os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(usual)) != usual:
        return os.path.join(parent, "lanewise")
    import tempfile  # The user has no home, as in many containers.

    return os.path.join(tempfile.gettempdir(), f"lanewise-{_user()}")


def _user() -> int:
    return os.geteuid() if hasattr(os, "geteuid") else 0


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


def _open(path: str, flags: int) -> int:
    """Opening a pipe that stands in an entry's place would otherwise wait for good."""
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0), 0o600)


def _could_be_ours(status: os.stat_result) -> bool:
    others_write = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH) and os.name == "posix"
    is_private = status.st_uid == _user() and not others_write
    return is_private and stat.S_ISREG(status.st_mode) and status.st_size <= _limit()


def _read(path: str) -> bytes | None:
    try:
        with open(path, "rb", opener=_open) as file:
            if not _could_be_ours(os.fstat(file.fileno())):
                return None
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
            with open(temporary, "xb", opener=_open) as file:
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
