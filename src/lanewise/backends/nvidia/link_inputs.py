"""Reads the items that externs link, and checks each against the target.

Source, PTX and LTO-IR all come out as PTX modules. Machine code comes out as it is.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from lanewise.backends.nvidia import assemblers, binaries, nvrtc, ptx_modules
from lanewise.backends.nvidia.binaries import Binary, Image
from lanewise.backends.nvidia.ptx_modules import PtxModule
from lanewise.backends.protocols import Cached
from lanewise.diagnostics import CompileError, Location, UnsupportedFeature
from lanewise.language import externs
from lanewise.language.externs import CudaSource, LinkItem, PtxSource
from lanewise.targets import Target
from lanewise.targets.nvidia import CHIPS, Architecture

_SOURCE_SUFFIXES = (".cu", ".cuh", ".h", ".hpp", ".cpp", ".cc")


def _read(item: LinkItem) -> CudaSource | PtxModule | Binary:
    if isinstance(item, PtxSource):
        return PtxModule(item.text, "lw.PtxSource")
    if isinstance(item, externs.Binary):
        return binaries.inspect(item.data, item.name)
    if isinstance(item, CudaSource):
        return item
    try:
        if Path(item).exists() and not Path(item).is_file():  # A pipe or a device may never end.
            raise ValueError(f"{item} is not a regular file")
        data = Path(item).read_bytes()
    except (OSError, ValueError) as error:
        raise CompileError(f"The file to link cannot be read: {error}.") from None
    suffix = os.path.splitext(item)[1].lower()
    if suffix == ".ptx":
        return PtxModule(data.decode("utf-8-sig", "replace"), item)
    if suffix in _SOURCE_SUFFIXES:
        text = data.decode(errors="surrogateescape")
        return CudaSource(text, include=os.path.dirname(item), name=item)
    return binaries.inspect(data, item)


def _anchor(names: Iterable[str]) -> CudaSource:
    """A kernel that takes the addresses of functions, as the linker drops what no kernel uses."""
    listed = sorted(name for name in names if re.fullmatch(r"\w+", name))
    lines = [f'extern "C" __device__ void {name}();' for name in listed]
    stores = "".join(f"lw_out[{k}] = (void*){name};" for k, name in enumerate(listed))
    lines.append(f'extern "C" __global__ void lw_anchor(void** lw_out) {{ {stores} }}')
    return CudaSource("\n".join(lines), name="the list of linked functions")


def _defined(modules: Iterable[PtxModule]) -> set[str]:
    return {item.name for each in modules for item in each.items if item.defines and item.linkage}


def _imported(modules: Iterable[PtxModule]) -> set[str]:
    undefined = (item for each in modules for item in ptx_modules.undefined(each.items))
    return {item.name for item in undefined if item.is_function}


class Inputs:
    """The inputs of one kernel, for one target."""

    def __init__(self, target: Target, cached: Cached) -> None:
        self.machine_code: list[Binary] = []
        self.misfits: list[UnsupportedFeature] = []
        self._target, self._cached = target, cached
        self._architecture = Architecture.parse(target.name)
        self._seen: set[LinkItem] = set()
        self._sources: dict[CudaSource, PtxModule] = {}
        self._ptx: list[PtxModule] = []
        self._lto_ir: list[Binary] = []

    def add(self, item: LinkItem, location: Location | None) -> None:
        if item in self._seen:
            return
        self._seen.add(item)
        unit = _read(item)
        if isinstance(unit, CudaSource):
            ptx = nvrtc.compile_source(unit, self._target.name, self._cached)
            self._sources[unit] = PtxModule(ptx.decode(errors="replace"), unit.name)
        elif isinstance(unit, PtxModule):
            self._usable(unit.origin, [Image(binaries.PTX, unit.architecture)], location)
            self._ptx.append(unit)
        else:
            groups = [self._usable(unit.origin, images, location) for images in unit.groups]
            is_lto = all(any(i.kind == binaries.LTO_IR for i in images) for images in groups)
            (self._lto_ir if is_lto else self.machine_code).append(unit._replace(groups=groups))

    def _usable(self, origin: str, images: list[Image], location: Location | None) -> list[Image]:
        """Those of `images` that fit the target. If none does, that is noted, and all are given."""
        if fitting := [image for image in images if image.links_into(self._architecture)]:
            return fitting
        built, target = list(dict.fromkeys(str(i.architecture) for i in images)), self._target
        problem = UnsupportedFeature(
            f"The code in {origin} was built for {', '.join(built)}, which cannot be linked into "
            f"{target} ({target.generation}).",
            f"Build it for {target}, or give link= a function that picks a build for each target.",
            location,
            feature=built[0],
            target=target,
        )
        if all(problem.message != earlier.message for earlier in self.misfits):
            self.misfits.append(problem)
        return images

    def modules(self, called: Collection[str]) -> list[PtxModule]:
        """All but the machine code, given the names of the functions that the kernel calls."""
        compiled = list(self._sources.values())
        has_others = self._ptx or self.machine_code or self.misfits
        may_call_across = self._lto_ir or (len(compiled) > 1 and _imported(compiled))
        if may_call_across and not has_others:
            # Only the optimiser of LTO-IR can inline one input's functions into another's.
            sources = [self._as_lto_ir(each, self._architecture) for each in self._sources]
            return [self._lower([*sources, *self._lto_ir], called)]
        modules = [*compiled, *self._ptx]
        if not self._lto_ir:
            return modules
        wanted = {*called, *_imported(modules)}
        if self.machine_code and not self.misfits:
            wanted = self._left_undefined(wanted)
        return [*modules, self._lower(self._lto_ir, wanted - _defined(modules))]

    def _as_lto_ir(self, source: CudaSource, architecture: Architecture) -> Binary:
        data = nvrtc.compile_source(source, str(architecture), self._cached, lto=True)
        return Binary(source.name, binaries.LTO_IR, data, [])

    def _left_undefined(self, names: Iterable[str]) -> set[str]:
        """Those of `names` that the machine code lacks, and what it needs for the others."""
        ptx = nvrtc.compile_source(_anchor(names), self._target.name, self._cached)
        inputs = [Binary("the kernel", binaries.PTX, ptx, []), *self.machine_code]
        return assemblers.undefined_symbols(inputs, self._target.name, self._cached)

    def _lower(self, inputs: Sequence[Binary], wanted: Collection[str]) -> PtxModule:
        """LTO-IR as PTX. If it does not fit the target, for its own, to see what it needs."""
        images = [image for each in inputs for group in each.groups for image in group]
        built = [image.architecture for image in images if image.kind == binaries.LTO_IR]
        architecture = self._architecture
        if self.misfits and max(built).number in CHIPS:
            architecture = max(built)
        everything = [*inputs, self._as_lto_ir(_anchor(wanted), architecture)]
        ptx = assemblers.lower_lto_ir(everything, str(architecture), self._cached)
        module = PtxModule(ptx.decode(errors="replace"), ", ".join(each.origin for each in inputs))
        module.export(wanted)
        return module
