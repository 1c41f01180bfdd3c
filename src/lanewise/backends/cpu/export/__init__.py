"""Writes a package as one object file for this machine's processor, and its C header."""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Iterator, Sequence
from typing import cast

from lanewise.backends import messages, tools
from lanewise.backends.c import spelling
from lanewise.backends.c.interface import Entry
from lanewise.backends.c.sources import Sources, part
from lanewise.backends.c.spelling import braces, string
from lanewise.backends.exports import Case, Files, Package
from lanewise.backends.protocols import Program
from lanewise.backends.strands import pool
from lanewise.backends.strands.outputs import ObjectOutputs
from lanewise.diagnostics import CompileError
from lanewise.llvm import machine
from lanewise.targets import launch_record

# The extensions of x86 that kernels come to use, and that both GCC and Clang can test for.
_TESTED = "ssse3 sse4.1 sse4.2 popcnt avx avx2 fma bmi bmi2 avx512f avx512vl avx512bw avx512dq"
_TESTED += " avx512cd avx512vbmi avx512vbmi2 avx512vnni avx512vpopcntdq avx512bitalg gfni"


class _CpuSources(Sources):
    def symbol(self, number: int) -> str:
        return f"lanewise_kernel_{self.prefix}_{number}"

    def plans(self, cases: Sequence[tuple[Package, Case]], entry: Entry) -> Iterator[str]:
        for package, case in cases:
            fields = self.plan(entry, package, case, range(len(package.programs)))
            yield braces(fields, string("cpu"), 0, 0, 0)

    def device_part(self) -> str:
        programs, features = self.packages[0].programs, machine.host().features.split(",")
        symbols = [self.symbol(number) for number in range(len(programs))]
        rows = [
            braces(symbol, each.cost, int(_prints(each)), int(each.cooperative))
            for symbol, each in zip(symbols, programs, strict=True)
        ]
        outcomes = [braces(number, string(text)) for number, text in messages.outcomes()]
        tests = [
            f'!__builtin_cpu_supports("{name}") ? "{name}" : '
            for name in _TESTED.split()
            if f"+{name}" in features
        ]
        lines = [
            spelling.constants(
                {"WORTH_SHARING": pool.WORTH_SHARING, "PARTS_PER_THREAD": pool.PARTS_PER_THREAD}
            ),
            *(f"int64_t {symbol}(int64_t, int64_t, int64_t);" for symbol in symbols),
            f"#define LANEWISE_PROGRAMS {braces(*rows, braces('NULL', 0, 0, 0))}",
            f"#define LANEWISE_OUTCOMES {braces(*outcomes)}",
            f"#define LANEWISE_MISSING_FEATURE ({''.join(tests)}NULL)",
            part(__package__, "processor.c"),
        ]
        return "\n".join(lines)


def _prints(program: Program) -> bool:
    return any(each.word == launch_record.OUTPUT for each in program.parameters)


def _object(program: Program, symbol: str) -> bytes:
    outputs = cast(ObjectOutputs, program.outputs)
    text = outputs.llvm.replace(f"@{program.symbol}(", f"@{symbol}(")
    generator = outputs.generator._replace(chip=outputs.generator.chip._replace(for_linker=True))
    return ObjectOutputs(lambda: text, generator, outputs.cached).code


def _compiler() -> list[str]:
    command = shlex.split(os.environ.get("CC") or "cc")
    if not command or not (program := shutil.which(command[0])):
        raise CompileError(
            "An export for the CPU needs a C compiler, and none was found.",
            "Install GCC or Clang, or name one in the environment variable CC.",
        )
    return [program, *command[1:]]


def _merged(source: str, objects: Sequence[bytes]) -> bytes:
    compiler, kernels = _compiler(), {f"kernel{at}.o": each for at, each in enumerate(objects)}
    return tools.run(
        "make the object",
        {"calls.c": source.encode(), **kernels},
        [*compiler, "-std=c99", "-O2", "-fPIC", "-c", "calls.c", "-o", "calls.o"],
        [*compiler, "-r", "-nostdlib", "calls.o", *kernels, "-o", "whole.o"],
        made="whole.o",
    )


def files(package: Package) -> Files:
    sources, host = _CpuSources([package]), machine.host()
    header, source = sources.write(
        f"It is for {host.processor} on {host.triple}. A call ends before it returns, and ignores "
        "its stream."
    )
    objects = [_object(each, sources.symbol(at)) for at, each in enumerate(package.programs)]
    return Files(
        {f"{package.name}.h": header.encode(), f"{package.name}.o": _merged(source, objects)}
    )
