"""numba's objects for code to link, and the compiler's link item for each."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from lanewise.cuda import config
from lanewise.diagnostics import CompileError
from lanewise.language import externs
from lanewise.types.classes import is_numbas


class LinkableCode:
    """Code in memory. A StringIO or BytesIO is read when a kernel that links it is compiled."""

    def __init__(self, data: Any, name: str | None = None) -> None:
        self._data = data
        self.name = name or f"<unnamed-{type(self).__name__}>"

    @property
    def data(self) -> Any:
        return self._data.getvalue() if hasattr(self._data, "getvalue") else self._data


class CUSource(LinkableCode):
    """CUDA C++."""


class PTXSource(LinkableCode):
    """PTX."""


class LTOIR(LinkableCode):
    """LTO-IR, bare or in a fatbin."""


class Cubin(LinkableCode):
    """A relocatable cubin."""


class Fatbin(LinkableCode):
    """A fatbin of relocatable code."""


class Object(LinkableCode):
    """An object file from nvcc -rdc."""


class Archive(LinkableCode):
    """An archive of such objects."""


def _text(data: Any) -> str:
    return data if isinstance(data, str) else bytes(data).decode(errors="surrogateescape")


def _extra_folders() -> list[str]:
    return list(filter(None, (config.CUDA_NVRTC_EXTRA_SEARCH_PATHS or "").split(":")))


def _in_memory(code: Any) -> externs.LinkItem:
    kinds = {each.__name__ for each in type(code).__mro__}
    if "CUSource" in kinds:
        name = code.name.strip("<>")
        return externs.CudaSource(_text(code.data), include=_extra_folders(), name=name)
    if "PTXSource" in kinds:
        return externs.PtxSource(_text(code.data))
    return externs.Binary(code.data, code.name)


def _on_disk(path: str) -> externs.LinkItem:
    if not (path.endswith(".cu") and _extra_folders() and os.path.isfile(path)):
        return path
    folders = os.path.dirname(path), *_extra_folders()
    return externs.CudaSource(_text(Path(path).read_bytes()), include=folders, name=path)


def _item(given: Any) -> Any:
    if isinstance(given, str | os.PathLike):
        path = os.path.abspath(given)
        return lambda _: _on_disk(path)
    if not (isinstance(given, LinkableCode) or is_numbas(given, "LinkableCode")):
        return given
    if getattr(given, "setup_callback", None) or getattr(given, "teardown_callback", None):
        raise CompileError(f"{given.name} has callbacks for its module, which cannot be run.")
    return lambda _: _in_memory(given)


def link_items(link: Any) -> list[Any]:
    """What `link=` means to `lanewise.extern`, whose own items may be among it."""
    items = link if isinstance(link, list | tuple | set | frozenset) else [link]
    return [_item(each) for each in items if each is not None]
