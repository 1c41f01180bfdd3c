"""`lanewise show`."""

from __future__ import annotations

import json
from argparse import Namespace
from collections.abc import Callable

from lanewise.cli import loading
from lanewise.compiler.pipeline import Compiled
from lanewise.ir import printer
from lanewise.kernels import checking
from lanewise.kernels.ahead_of_time import compile
from lanewise.runtime import places
from lanewise.targets.table import plugin_of

STAGES: dict[str, Callable[[Compiled], str]] = {
    "ir": lambda compiled: compiled.ir,
    "lowered": lambda compiled: printer.show(compiled.stages["final"]),
    "llvm": lambda compiled: compiled.llvm,
    "asm": lambda compiled: compiled.asm,
    "disassembly": lambda compiled: compiled.disassembly,
}


def run(options: Namespace) -> int:
    kernels = loading.kernels_in(options.file)
    untyped = {name: checking.untyped_parameters(kernel) for name, kernel in kernels.items()}
    if all(untyped.values()):
        name, missing = next(iter(untyped.items()))
        raise loading.UsageError(f"{name} cannot be compiled: {loading.how_to_annotate(missing)}.")
    target = options.target or places.local_devices()[0].target
    own = plugin_of(target).stages
    if (stage := own.get(options.stage, options.stage)) not in STAGES:
        raise loading.UsageError(
            f"{target} has no {options.stage}. Its stages are {', '.join([*STAGES, *own])}. "
            "Name one of those, or another target with --target."
        )
    entries = []
    for name in (name for name in kernels if not untyped[name]):
        compiled = compile(kernels[name], target=target)
        text, features = STAGES[stage](compiled), sorted(compiled.features)
        if not options.json:
            print(text.rstrip())
        figures = {key: n for key, n in compiled.resources._asdict().items() if n is not None}
        entries.append(
            {"kernel": name, "target": target.name, "features": features, **figures, "text": text}
        )
        if not options.json:
            taken = ", ".join(
                f"{n} {key.replace('_bytes', ' bytes')}" for key, n in figures.items()
            )
            print(f"\n{name} for {target}: {taken}\nfeatures: {', '.join(features) or 'none'}\n")
    if options.json:
        print(json.dumps(entries, indent=2))
    return 0
