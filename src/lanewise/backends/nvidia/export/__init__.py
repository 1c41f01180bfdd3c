"""Writes packages as a C header and a source that holds their cubins and PTX.

The source loads the driver when it is first called, so it builds with no CUDA toolkit.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from lanewise.backends.c import spelling
from lanewise.backends.c.interface import Entry
from lanewise.backends.c.sources import Sources, part
from lanewise.backends.c.spelling import braces, string
from lanewise.backends.c.translating import translated
from lanewise.backends.exports import Case, Files, Package
from lanewise.backends.gpu.drivers import Numbers
from lanewise.backends.nvidia import launch_config, tensor_maps
from lanewise.backends.nvidia.attributes import ATTRIBUTES
from lanewise.backends.nvidia.ptx_settings import Settings
from lanewise.targets import launch_record, nvidia

_NO_PROGRAM = "{0, 0, 0, 0, 0, 0, 0, 0, 0, {0}, 0, 0, 0, 0, 0, 0, 0, 0}"
_CHIP_NUMBERS = range(1000)
_ATTRIBUTES = "MULTIPROCESSOR_COUNT COMPUTE_CAPABILITY_MAJOR COMPUTE_CAPABILITY_MINOR"
_ATTRIBUTES += " MAX_SHARED_MEMORY_PER_BLOCK_OPTIN PAGEABLE_MEMORY_ACCESS MEMORY_POOLS_SUPPORTED"
_NUMBERS = "OUT_OF_MEMORY MOST_THREADS STATIC_SHARED LOCAL_BYTES ORDINAL STACK_LIMIT"
_NUMBERS += " RELAXED_CAPTURE PORTABLE_AND_MAPPED NON_BLOCKING"


class _Image(NamedTuple):
    """The kernels of one package, as cubins or as PTX."""

    package: Package
    is_ptx: bool

    @property
    def name(self) -> str:
        return f"{self.package.target}{' as PTX' * self.is_ptx}"

    @property
    def merit(self) -> tuple[int, int, bool]:
        number = nvidia.Architecture.parse(name := self.package.target.name).number
        return number, nvidia.targets_of_chip(number).index(name), not self.is_ptx

    @property
    def chips(self) -> tuple[int, int]:
        """The oldest and the newest that run it. So do all between."""
        runs_on = self.package.target.runs_on
        found = [n for n in _CHIP_NUMBERS if runs_on(f"sm_{n}", as_ptx=self.is_ptx)]
        return found[0], found[-1]

    def code(self, number: int) -> bytes | None:
        """A kernel that links machine code has no PTX that could stand alone."""
        outputs = self.package.programs[number].outputs
        if not self.is_ptx:
            return outputs.binary
        return outputs.code if outputs.code == outputs.asm.encode() else None


class _CudaSources(Sources):
    def __init__(self, packages: Sequence[Package], fallback: Package | None) -> None:
        super().__init__([*packages, fallback] if fallback else packages)
        images = [_Image(each, False) for each in packages]
        images += [_Image(each, True) for each in self.packages if _is_portable(each)]
        self.images = sorted(images, key=lambda each: each.merit, reverse=True)
        self.binaries: dict[bytes, str] = {}  # Each with the name of its file.
        self._rows: dict[tuple[str, int], str] = {}
        self._most = {"MOST_PARAMETERS": 1, "MOST_PLAN_WORDS": 1}

    def plans(self, cases: Sequence[tuple[Package, Case]], entry: Entry) -> Iterator[str]:
        for image in self.images:
            for package, case in (each for each in cases if each[0] is image.package):
                used = list(_programs_of(case))
                if not all(map(image.code, used)):
                    continue
                numbers = [-1] * len(package.programs)
                for number in used:
                    numbers[number] = self._number(image, number)
                fields = self.plan(entry, package, case, numbers)
                yield braces(fields, string(image.name), *image.chips, _least_shared(package, case))

    def _number(self, image: _Image, number: int) -> int:
        if (key := (image.name, number)) not in self._rows:
            self._rows[key] = self._row(image, number)
        return list(self._rows).index(key)

    def _row(self, image: _Image, number: int) -> str:
        package, data, code = image.package, self.data, image.code(number) or b""
        program, footprint = package.programs[number], package.footprints[number]
        kernel, kind = program.symbol.removeprefix("lw_"), "ptx" if image.is_ptx else "cubin"
        self.binaries.setdefault(code, f"{kernel}.{package.target}.{number}.{kind}")
        words = [each.word for each in program.parameters]
        maps = tensor_maps.among(program.parameters)
        plans = list(tensor_maps.plans(maps, 0)) if maps else []
        for name, size in zip(self._most, (len(words), len(plans)), strict=True):
            self._most[name] = max(self._most[name], size)
        level, lineinfo = Settings.of(code)
        clusters = launch_config.attributes({launch_config.CLUSTER_DIMENSION: program.cluster})
        return braces(
            data.bytes(code),
            string(program.symbol),
            f"{data.words(words)}, {len(words)}",
            f"{data.words(plans)}, {len(plans)}",
            self._attributes(launch_config.attributes_of(program)),
            data.bytes(bytes(clusters)) if max(program.cluster) > 1 else "NULL",
            braces(*program.cluster),
            footprint.shared_bytes,
            program.stack_bytes,
            -1 if level is None else level,
            *map(int, (lineinfo, footprint.is_persistent, program.cooperative)),
            *(int(each in words) for each in (launch_record.FAULTS, launch_record.OUTPUT)),
        )

    def _attributes(self, listed: ctypes.Array[Any]) -> str:
        return f"{self.data.bytes(bytes(listed)) if len(listed) else 'NULL'}, {len(listed)}"

    def device_part(self) -> str:
        constants = {
            **{f"CUDA_{name}": ATTRIBUTES[name] for name in _ATTRIBUTES.split()},
            **{f"CUDA_{name}": getattr(Numbers, name) for name in _NUMBERS.split()},
            **self._most,
            "SPARE_BYTES": tensor_maps.SPARE_BYTES,
            "PROGRAM_COUNT": len(self._rows),
        }
        crashes = " || ".join(f"(code) == {each}" for each in Numbers.CRASHES)
        rows = ", \\\n    ".join(self._rows.values()) or _NO_PROGRAM
        lines = [
            spelling.constants(constants),
            f"#define LANEWISE_IS_CRASH(code) ({crashes})",
            f"#define LANEWISE_PROGRAMS \\\n    {rows}\n",
            translated("lanewise_refit", self.packages[0].refit),
            translated("lanewise_fill_maps", tensor_maps.fill_copy),
            translated("lanewise_configure", launch_config.launch_natively),
            *(part(__package__, name) for name in ("driver.c", "contexts.c", "launches.c")),
        ]
        return "\n".join(lines)


def _programs_of(case: Case) -> Iterator[int]:
    for launch in case.launches:
        for first in filter(None, (launch.by_grid, launch.by_extent)):
            yield from (number for routine in first.chain() for number in routine.variants)


def _is_portable(package: Package) -> bool:
    """The PTX of any other target runs only where its cubin does."""
    return not nvidia.Architecture.parse(package.target.name).suffix


def _least_shared(package: Package, case: Case) -> int:
    """What a device must have for the last resort of every launch."""
    last = (launch.by_grid.chain()[-1].variants[-1] for launch in case.launches)
    return max((package.footprints[number].shared_bytes for number in last), default=0)


def files(packages: Sequence[Package], fallback: Package | None) -> Files:
    sources = _CudaSources(packages, fallback)
    targets = ", ".join(each.target.name for each in packages)
    header, source = sources.write(
        f"It is for {targets}. A call queues its work on `stream`, a CUstream or cudaStream_t of "
        "the current context. Arrays are in the GPU's memory."
    )
    texts = {f"{sources.name}.h": header.encode(), f"{sources.name}.c": source.encode()}
    return Files(texts | {f"{sources.name}.{own}": code for code, own in sources.binaries.items()})
