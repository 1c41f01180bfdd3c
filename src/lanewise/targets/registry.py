"""Finds the back end that declares a name: among the built-in ones, then among installed packages.

Entry points are scanned once, and only when a name is not built in or everything is listed. A
package that cannot be imported, or that claims a name which is taken, is set aside whole. What is
wrong with it is then part of the error for a name that nothing else declares.

No lock is held while a package is imported. Its top level may look names up while another thread
does too, and only Python's own import locks can be taken in any order.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from lanewise.diagnostics import CompileError
from lanewise.forks import fork_safe
from lanewise.targets import built_in
from lanewise.targets.plugins import Plugin, resolve

GROUP = "lanewise.backends"
_EXCLUSIVE = "target", "chip", "place"  # Features and vendors may be shared.


class Entry(NamedTuple):
    name: str
    plugin: Plugin  # An empty one if it could not be loaded.
    problem: str = ""


_loaded: dict[tuple[str, str], Entry] = {}
_registered: list[Entry] = []
_scanned: list[tuple[str, str]] | None = None
_lock = fork_safe(threading.Lock())


def _load(name: str, reference: str) -> Entry:
    key, imported = (name, reference), False
    if key in _loaded:
        return _loaded[key]
    try:
        imported = bool(resolve(reference.partition(":")[0]))
        if not isinstance(plugin := resolve(reference), Plugin):
            raise TypeError(f"It must be a lanewise.extend.Plugin, not {plugin!r}.")
    except (Exception, SystemExit) as error:
        reason = f"{type(error).__name__}: {error}"
        failed = Entry(name, Plugin(), f"{reference} could not be loaded. {reason}")
        if not imported:  # Otherwise it may be that the module's top level is still running.
            _loaded[key] = failed
        return failed
    return _loaded.setdefault(key, Entry(name, plugin))


def _entry_points() -> list[tuple[str, str]]:
    global _scanned
    from importlib import metadata

    with _lock:
        if _scanned is None:
            found = metadata.entry_points(group=GROUP)
            _scanned = sorted({(each.name, each.value.partition("[")[0].strip()) for each in found})
        return _scanned


def _clash(entry: Entry, others: list[Entry]) -> str:
    for other in (each for each in others if each.plugin is not entry.plugin):
        for sort in _EXCLUSIVE:
            for name in entry.plugin.names[sort]:
                if name in other.plugin.names[sort]:
                    return f"It declares the {sort} {name!r}, and so does {other.name!r}."
    return ""


def entries() -> Iterator[Entry]:
    """All back ends, each loaded only when the iteration comes to it."""
    own = []
    for pair in built_in.ENTRY_POINTS.items():
        own.append(_load(*pair))
        yield own[-1]
    others = [*_registered, *(_load(*pair) for pair in _entry_points())]
    for entry in others:
        yield entry._replace(problem=entry.problem or _clash(entry, own + others))


def plugins() -> Iterator[Plugin]:
    return (entry.plugin for entry in entries() if not entry.problem)


def register(name: str, plugin: Plugin) -> None:
    """Add a back end that no installed package declares, for the rest of this process."""
    if not isinstance(plugin, Plugin):
        raise CompileError(f"register() takes a Plugin, not {plugin!r}.")
    known = list(entries())
    if all(each.plugin is not plugin for each in known):
        if problem := _clash(entry := Entry(name, plugin), known):
            raise CompileError(f"The back end {name!r} cannot be registered. {problem}")
        _registered.append(entry)


def everything(sort: str) -> Mapping[str, Any]:
    return {name: item for plugin in plugins() for name, item in plugin.names[sort].items()}


def problems() -> list[str]:
    """A sentence for each back end that was set aside."""
    return [
        f"The back end {entry.name!r} was set aside. {entry.problem}"
        for entry in entries()
        if entry.problem
    ]
