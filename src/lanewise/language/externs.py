"""Device functions with the C calling convention, and the code that defines them."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from lanewise.diagnostics import CompileError, UnsupportedFeature
from lanewise.dialects import core
from lanewise.frontend.context import Macro, current
from lanewise.frontend.options import three_sizes
from lanewise.frontend.values import Array
from lanewise.ir import types
from lanewise.language import c_values
from lanewise.language.c_types import Layout, layout_of
from lanewise.targets import Target
from lanewise.targets.table import feature_set

_SPACES: dict[Any, str] = {types.GLOBAL: "global", types.SHARED: "shared", types.LOCAL: "local"}

Path = str | os.PathLike[str]


def _paths(paths: Path | Iterable[Path]) -> tuple[str, ...]:
    return tuple(map(os.path.abspath, [paths] if isinstance(paths, str | os.PathLike) else paths))


def _require(item: object, cls: Any, what: str) -> None:
    if not isinstance(item, cls):
        raise CompileError(
            f"{what}, not {type(item).__name__}.", "To link a file, pass its path as it is."
        )


@dataclass(frozen=True, init=False, repr=False)
class CudaSource:
    """CUDA C++, compiled by NVRTC for each target. The toolkit's headers and CUB are found."""

    text: str
    include: tuple[str, ...]
    options: tuple[str, ...]
    name: str

    def __init__(
        self,
        text: str,
        *,
        include: Path | Iterable[Path] = (),
        options: Iterable[str] = (),
        name: str = "source.cu",
    ) -> None:
        _require(text, str, "CudaSource takes the text of a program")
        flags = (options,) if isinstance(options, str) else tuple(map(str, options))
        vars(self).update(text=text, include=_paths(include), options=flags, name=name)


@dataclass(frozen=True, repr=False)
class PtxSource:
    """The text of a PTX module."""

    text: str

    def __post_init__(self) -> None:
        _require(self.text, str, "PtxSource takes the text of a module")


@dataclass(frozen=True, repr=False)
class Binary:
    """The bytes of a cubin, a fatbin, an object file or an archive."""

    data: bytes
    name: str = ""

    def __post_init__(self) -> None:
        kind = type(self).__name__
        _require(self.data, bytes | bytearray | memoryview, f"{kind} takes bytes")
        vars(self).update(data=bytes(self.data), name=self.name or f"lw.{kind}")


class LtoIr(Binary):
    """The bytes of an LTO-IR module, as `nvcc -ltoir` or NVRTC's `-dlto` makes them."""


LinkItem = str | CudaSource | PtxSource | Binary


def flat_link(link: Any) -> list[Any]:
    """A flat list, with paths made absolute while the working directory is still the caller's."""
    if isinstance(link, list | tuple):
        return [item for each in link for item in flat_link(each)]
    if isinstance(link, str | os.PathLike):
        return list(_paths(link))
    if not isinstance(link, CudaSource | PtxSource | Binary) and not callable(link):
        raise CompileError(
            f"A {type(link).__name__} cannot be linked.",
            "Link paths, lw.CudaSource, lw.PtxSource, lw.LtoIr, lw.Binary, or a function from the "
            "target to these.",
        )
    return [link]


class Signature:
    """The name and the C types of a function."""

    def __init__(self, name: str, returns: Any, parameters: Sequence[Any]) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z]\w*|_\w+", name, re.ASCII):
            raise CompileError(f"{name!r} is not the name of a C function.")
        if not isinstance(parameters, list | tuple):
            raise CompileError(f"The parameters of {name} are a list of types, not {parameters!r}.")
        self.name = name
        self.returns: Layout | None = None if returns is None else layout_of(returns)
        self.parameters = tuple(map(layout_of, parameters))


class Extern(Macro):
    """A linked function. Calling it in a kernel calls the C function."""

    def __init__(
        self,
        signature: Signature,
        link: Any,
        requires: Iterable[str],
        shared_bytes: Any,
        block: Any,
        cooperative: bool,
    ) -> None:
        super().__init__(lambda *arguments: self._call(arguments), signature.name)
        self.__name__ = signature.name
        self.signature = signature
        self.requires = feature_set(requires)
        self.cooperative = cooperative
        self._link = flat_link(link)
        self._shared_bytes, self._block = shared_bytes, block

    def _for(self, target: Target, choice: Any) -> Any:
        if not callable(choice):
            return choice
        try:
            chosen = choice(target)
        except LookupError:
            chosen = None
        if chosen is None:
            raise UnsupportedFeature(
                f"The library of {self.name} has no build for {target}.",
                feature=self.name,
                target=target,
            )
        return chosen

    def link_items(self, target: Target, more: Sequence[Any] = ()) -> list[LinkItem]:
        pending, items = [*self._link, *more][::-1], []
        while pending:
            item = pending.pop()
            if callable(item):
                pending += flat_link(self._for(target, item))[::-1]
            else:
                items.append(item)
        return items

    def shared_bytes(self, target: Target) -> int:
        size = self._for(target, self._shared_bytes)
        if not hasattr(size, "__index__") or size < 0:
            raise CompileError(
                f"The shared_bytes of {self.name} must be a count of bytes, not {size!r}."
            )
        return int(size)

    def block(self, target: Target) -> tuple[int, ...] | None:
        return three_sizes(self._for(target, self._block), f"The block of {self.name}")

    def _call(self, arguments: Sequence[Any]) -> Any:
        tracer, signature = current(), self.signature
        if len(arguments) != len(signature.parameters):
            raise CompileError(
                f"{self.name}() takes {len(signature.parameters)} arguments, not {len(arguments)}."
            )
        tracer.require(self.requires, self.name)
        words, written = [], set[int]()
        for position, (item, layout) in enumerate(
            zip(arguments, signature.parameters, strict=True)
        ):
            what = f"Parameter {position + 1} of {self.name}"
            words += c_values.to_words(item, layout, layout.word_size, what, written)
        returns = signature.returns
        results = c_values.word_types(returns, 4) if returns else []
        # Arrays also pass as addresses within their own spaces, for an inlined body to use.
        spaces = []
        for position, item in enumerate(arguments):
            if isinstance(item, Array) and (space := _SPACES.get(item.pointer.type)):
                if signature.parameters[position].leaf is not None:
                    spaces.append((position, space))
                    within = tracer.build(core.C_ADDRESS, item.pointer, to=types.U64, space=space)
                    words.append(within)
        attributes: dict[str, Any] = {"roots": frozenset(written), "spaces": tuple(spaces)}
        attributes |= {"link": tracer.options.link} if tracer.options.link else {}
        op = tracer.build.emit(core.CALL_LINKED, words, results, extern=self, **attributes)
        return c_values.from_words(op.results, returns) if returns else None

    def __repr__(self) -> str:
        return f"<extern {self.name}>"


def extern(
    name: str,
    returns: Any,
    params: Sequence[Any] = (),
    link: Any = (),
    *,
    requires: Iterable[str] = (),
    shared_bytes: int | Callable[[Target], int] = 0,
    block: Any = None,
    cooperative: bool = False,
) -> Extern:
    """Declare a device function with the C calling convention, for kernels to call.

    link: what defines it. Each item is a path, CudaSource, PtxSource, LtoIr or Binary, or a
        function from the target to these.
    requires: the features that it needs, beyond those that are inferred from its code.
    shared_bytes: the dynamic shared memory that it uses through `extern __shared__`.
    block: the block shape that it must be launched with.
    cooperative: it synchronises the whole grid, so all blocks must run at once.
    """
    return Extern(
        Signature(name, returns, params), link, requires, shared_bytes, block, cooperative
    )
