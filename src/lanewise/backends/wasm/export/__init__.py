"""Writes a package as one WebAssembly file, an ES module that runs it, and that module's types.

The WebAssembly module is the package's `choose`. Each kernel is a module of its own, and they and
the constants travel in custom sections of the first.
"""

from __future__ import annotations

import hashlib
from importlib import resources
from typing import Any

from lanewise.backends.wasm import abi, encoding, linking
from lanewise.backends.wasm.export.declarations import declarations
from lanewise.backends.wasm.export.description import Description
from lanewise.backends.wasm.export.literals import literal
from lanewise.backends.wasm.export.messages import described as described_site
from lanewise.backends.wasm.outputs import native_module
from lanewise.extend import (
    CompileError,
    __version__,
    channels,
    exports,
    launch_record,
    messages,
)

_HEADING = f"// Made by `lanewise export`, version {__version__}.\n"
_TAKEN = {
    "alloc": "`alloc` makes arrays there",
    "then": "JavaScript would take what `load` gives for a promise",
}
_WORDS = {
    "grid": launch_record.GRID,
    "block": launch_record.BLOCK,
    "extent": launch_record.EXTENT,
    "shared": launch_record.DYNAMIC_SHARED,
    "faults": launch_record.FAULTS,
    "output": launch_record.OUTPUT,
    "work": launch_record.WORK,
    "capacity": launch_record.CAPACITY,
    "shape": launch_record.SHAPE,
    "doorbell": launch_record.DOORBELL,
    "claimed": launch_record.CLAIMED,
    "faultSite": launch_record.FAULT_SITE,
    "faultWords": launch_record.FAULT_WORDS,
    "outputWords": launch_record.OUTPUT_WORDS,
    "outputAllocation": channels.OUTPUT_ALLOCATION,
}


def _section(name: str, content: bytes) -> bytes:
    named = encoding.name(f"lanewise.{name}") + content
    return encoding.number(encoding.CUSTOM) + encoding.sized(named)


def _refusals(package: exports.Package) -> dict[int, str]:
    target = package.target
    return {
        exports.NO_VARIANT: "no compiled form of it fits this launch.",
        exports.BLOCK_TOO_LARGE: f"a block can have {target.block_threads} threads in all.",
        exports.GRID_TOO_LARGE: f"a grid can have {list(target.grid_limits)} blocks along its "
        "axes, and 2 ** 52 in all.",
        exports.TOO_MUCH_SHARED: "sharedBytes can be at most SHARED.",
    }


def _script(description: dict[str, Any], formats: bool) -> str:
    names = ["arguments", "heap", "text", *["formats"] * formats, "calls"]
    parts = (resources.files(__name__).joinpath(f"{name}.js").read_text("utf-8") for name in names)
    data = f"const DESCRIPTION = {literal(description)};\n"
    words = (
        f"// The layout of the launch record and the channels.\nconst WORDS = {literal(_WORDS)};\n"
    )
    return "\n".join([_HEADING, data, words, *parts])


def files(package: exports.Package) -> exports.Files:
    for name in (each.name for each in package.functions if each.name in _TAKEN):
        raise CompileError(
            f"No function can be exported as `{name}`: {_TAKEN[name]}.",
            "Assign it to another name, and export that.",
        )
    described = Description(package)
    sites = {number: described_site(*each) for number, each in package.sites.items()}
    chooser = native_module(package.cached, package.choose)
    kernels = [each.outputs.code for each in package.programs]
    description = {
        "file": f"{package.name}.wasm",
        "functions": described.functions,
        "types": described.types,
        "sites": {number: site for number, (site, _) in sites.items()},
        "prints": any(not site.exception for site, _ in package.sites.values()),
        "refusals": _refusals(package),
        "outcomes": dict(messages.outcomes()),
        "heapBase": max(map(linking.heap_base, [chooser, *kernels])),
        "slack": abi.SLACK,
        "mostBytes": abi.MOST_BYTES,
    }
    module = chooser + b"".join(_section("kernel", each) for each in kernels)
    module += _section("constants", bytes(described.constants))
    # A browser may have one of the two files from its cache, and the other from a later export.
    stamp = hashlib.blake2b(module + literal(description).encode(), digest_size=8).hexdigest()
    script = _script({**description, "stamp": stamp}, any(own for _, own in sites.values()))
    contents = {
        f"{package.name}.wasm": module + _section("stamp", stamp.encode()),
        f"{package.name}.js": script.encode(),
        f"{package.name}.d.ts": f"{_HEADING}\n{declarations(package)}".encode(),
    }
    return exports.Files(contents, {"package.json": b'{ "type": "module" }\n'})
