"""Puts together the header and the source of an export, from its packages and a back end's part."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from importlib import resources

from lanewise.backends import channels, exports
from lanewise.backends.c import reports, spelling
from lanewise.backends.c.interface import Entry
from lanewise.backends.c.plans import Plan
from lanewise.backends.c.spelling import Data, Names, braces, comment, identifier, string
from lanewise.backends.c.translating import translated
from lanewise.backends.exports import Case, Package
from lanewise.frontend.reads import NUMBER_WORDS
from lanewise.targets import launch_record
from lanewise.version import __version__

_WORDS = "GRID BLOCK EXTENT DYNAMIC_SHARED FAULTS OUTPUT WORK SHAPE DOORBELL CLAIMED FAULT_SITE"
_WORDS += " FAULT_WORDS OUTPUT_WORDS"
_REFUSALS = "NO_VARIANT BLOCK_TOO_LARGE GRID_TOO_LARGE TOO_MUCH_SHARED"


def part(package: str, name: str) -> str:
    """A file of C that ships in one of our packages."""
    return resources.files(package).joinpath(name).read_text("utf-8")


class Sources(ABC):
    """The first of `packages` has all the functions. Each is for a target of its own."""

    def __init__(self, packages: Sequence[Package]) -> None:
        self.packages, self.data = packages, Data()
        self.name = packages[0].name
        self.prefix = f"lw_{identifier(self.name)}"
        self._names = Names()
        self._own = [self._names.take(f"{self.prefix}_{each}") for each in ("error", "synchronize")]
        self._baked: dict[bytes, int] = {}
        self._declarations, self._definitions = list[str](), list[str]()

    @abstractmethod
    def plans(self, cases: Sequence[tuple[Package, Case]], entry: Entry) -> Iterator[str]:
        """The rows of `lanewise_plan` for one function, from the best to the worst."""

    @abstractmethod
    def device_part(self) -> str:
        """The C that `calls.c` runs kernels through. It is asked for after all `plans`."""

    def plan(self, entry: Entry, package: Package, case: Case, programs: Sequence[int]) -> str:
        """The fields of `lanewise_plan` that come before the device's own."""
        known = self._baked
        baked = [known.setdefault(each.content, len(known)) for each in package.arrays]
        return Plan(entry, case, programs, baked, self.data).fields()

    def _add(self, function: exports.Function, position: int) -> None:
        cases = [
            (package, own.cases[position])
            for package in self.packages
            for own in package.functions
            if own.name == function.name
        ]
        suffix = f"_{position + 1}" * (len(function.cases) > 1)
        name = self._names.take(f"lw_{identifier(function.name)}{suffix}")
        entry = Entry(name, function, [case for _, case in cases], self.packages[0])
        has_extent = any(each.by_extent for _, case in cases for each in case.launches)
        over = self._names.take(f"{name}_over") if has_extent else ""
        row = braces(
            string(function.name),
            self.data.counted("lanewise_array", self._arrays(entry)),
            self.data.counted("lanewise_overlap", self._overlaps(entry, cases[0][1])),
            self.data.counted("lanewise_plan", self.plans(cases, entry)),
            len(self._declarations),
        )
        self._declarations.append(entry.declarations(over))
        self._definitions += entry.definitions(over, self.data.array("lanewise_function", [row]))

    @staticmethod
    def _arrays(entry: Entry) -> Iterator[str]:
        at = 0
        for each in entry.arrays:
            yield braces(string(each.name), at, len(each.shape), each.dtype.itemsize)
            at += 1 + len(each.shape)

    @staticmethod
    def _overlaps(entry: Entry, case: Case) -> Iterator[str]:
        for result in entry.results.values():  # A plan takes its results to be new arrays.
            yield from (braces(result, other, 0) for other in range(result))
        for written, other, copy_will_do in case.overlaps:
            yield braces(entry.positions[written], entry.positions[other], int(copy_will_do))

    def _header(self, summary: str) -> str:
        error, synchronize = self._own
        guard = f"LANEWISE_EXPORT_{self.prefix}"
        lines = [
            comment(f"Made by `lanewise export`, version {__version__}. {summary}"),
            f"#ifndef {guard}\n#define {guard}\n",
            part(__package__, "common.h"),
            '#ifdef __cplusplus\nextern "C" {\n#endif\n',
            comment("Why this thread's last call of a function here failed."),
            f"const char *{error}(void);\n",
            comment("Waits for `stream`, then prints what kernels printed, and gives any fault."),
            f"int {synchronize}(void *stream);\n",
            *self._declarations,
            "#ifdef __cplusplus\n}\n#endif\n#endif\n",
        ]
        return "\n".join(lines)

    def _constants(self) -> dict[str, int]:
        cases = (case for own in self.packages for each in own.functions for case in each.cases)
        sizes = [len(launch.words) for case in cases for launch in case.launches]
        target = self.packages[0].target
        return {
            **{name: getattr(launch_record, name) for name in _WORDS.split()},
            **{name: getattr(exports, name) for name in _REFUSALS.split()},
            "RECORD_WORDS": max([launch_record.FIRST_ARGUMENT, *sizes]),
            "NUMBER_WORDS": NUMBER_WORDS,
            "OUTPUT_ALLOCATION": channels.OUTPUT_ALLOCATION,
            "FUNCTIONS": len(self._declarations),
            "BAKED": len(self._baked),
            "BLOCK_THREADS": target.block_threads,
        }

    def write(self, summary: str) -> tuple[str, str]:
        """The header, and a source that needs no other file."""
        first, data = self.packages[0], self.data
        for function in first.functions:
            for position in range(len(function.cases)):
                self._add(function, position)
        header, device, (error, synchronize) = self._header(summary), self.device_part(), self._own
        sites = {number: site for each in self.packages for number, site in each.sites.items()}
        rows = [reports.site_row(number, *site, data) for number, site in sites.items()]
        baked = [braces(data.bytes(content), len(content)) for content in self._baked]
        tables = braces(
            data.counted("lanewise_site", rows),
            data.array("lanewise_constant", baked),
            *(string(str(each)) for each in (first.target.block_limits, first.target.grid_limits)),
        )
        parts = [
            "#ifndef _GNU_SOURCE\n#define _GNU_SOURCE\n#endif",
            header,
            spelling.constants(self._constants()),
            part(__package__, "tables.c"),
            f"{data}static const lanewise_export lanewise_tables = {tables};\n",
            translated("lanewise_choose", first.choose),
            part(__package__, "text.c"),
            device,
            part(__package__, "calls.c"),
            f"const char *{error}(void) {{ return lanewise_message; }}\n",
            f"int {synchronize}(void *stream) {{ return lanewise_synchronize(stream); }}\n",
            *self._definitions,
        ]
        return header, "\n".join(parts)
