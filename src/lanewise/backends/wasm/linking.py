"""Turns LLVM's object into a module that needs nothing from outside.

A lone object needs no relocation: its data is laid out from address 0, and its indices are final.
So linking only defines what the object imports, and has each export set up its stack and data.
"""

from __future__ import annotations

from collections.abc import Iterator

from lanewise.backends.wasm import abi
from lanewise.backends.wasm import encoding as wasm
from lanewise.backends.wasm.encoding import END, I32, Reader, constant, name, number, vector
from lanewise.extend import CompileError

_FUNCTIONS, _NO_MAXIMUM, _PASSIVE = b"\x70", b"\0", b"\1"
_FIXED, _MUTABLE = b"\0", b"\1"
_STACK_POINTER, _HEAP_BASE = range(2)
_GLOBAL_SET, _INITIALIZE_MEMORY = b"\x24", b"\xfc\x08\0\0"


def _imports(sections: dict[int, bytes]) -> Iterator[tuple[int, str, int]]:
    """The kind and name of each, and its size if it has one."""
    reader = Reader(sections[wasm.IMPORT])
    for _ in range(reader.number()):
        _, symbol, kind = reader.sized(), reader.sized().decode(), reader.number()
        if kind != wasm.OF_MEMORY:
            reader.number()  # Its type.
        yield kind, symbol, reader.limits() if kind in (wasm.OF_TABLE, wasm.OF_MEMORY) else 0
        if kind == wasm.OF_GLOBAL:
            reader.number()  # Whether it is mutable.


def missing_functions(object_code: bytes) -> list[str]:
    imports = _imports(wasm.sections_of(object_code))
    return [symbol for kind, symbol, _ in imports if kind == wasm.OF_FUNCTION]


def _image(segments: bytes) -> bytes:
    """The memory from address 0, as an object's data fills it."""
    reader, image = Reader(segments), b""
    for _ in range(reader.number()):
        _, address = reader.number(), reader.constant()
        image = image.ljust(address, b"\0") + reader.sized()
    return image


def _exports(section: bytes) -> Iterator[tuple[str, int]]:
    reader = Reader(section)
    for _ in range(reader.number()):
        symbol, _, index = reader.sized().decode(), reader.number(), reader.number()
        yield symbol, index


def _starting_with(prologue: bytes, body: bytes) -> bytes:
    reader = Reader(body)
    variables = [number(reader.number()) + reader.take(1) for _ in range(reader.number())]
    return vector(variables) + prologue + reader.rest()


def link(object_code: bytes) -> bytes:
    """The object must not itself call the functions that it exports."""
    if missing := missing_functions(object_code):
        raise CompileError(
            f"The kernel calls {', '.join(missing)}, which a WebAssembly module does not have.",
            "Write the function in Python, so that it is compiled with the kernel.",
        )
    sections = wasm.sections_of(object_code)
    for kind, _, size in _imports(sections):
        if kind == wasm.OF_TABLE:
            sections[wasm.TABLE] = vector([_FUNCTIONS + _NO_MAXIMUM + number(size + 1)])
    del sections[wasm.IMPORT]
    image = _image(sections.get(wasm.DATA, vector([])))
    pages = -(-(len(image) + abi.STACK_BYTES) // abi.PAGE)
    top = constant(pages * abi.PAGE)
    sections[wasm.MEMORY] = vector([_NO_MAXIMUM + number(pages)])
    sections[wasm.GLOBAL] = vector([I32 + _MUTABLE + top + END, I32 + _FIXED + top + END])
    sections[wasm.DATA] = vector([_PASSIVE + wasm.sized(image)])
    sections[wasm.DATA_COUNT] = number(1)

    # An earlier call may have been another module's, or been interrupted with its stack in use.
    prologue = top + _GLOBAL_SET + number(_STACK_POINTER)
    if image:
        prologue += constant(0) + constant(0) + constant(len(image)) + _INITIALIZE_MEMORY
    exports = dict(_exports(sections[wasm.EXPORT]))
    reader = Reader(sections[wasm.CODE])
    bodies = [reader.sized() for _ in range(reader.number())]
    for index in exports.values():
        bodies[index] = _starting_with(prologue, bodies[index])
    sections[wasm.CODE] = vector(map(wasm.sized, bodies))
    entries = [(symbol, wasm.OF_FUNCTION, index) for symbol, index in exports.items()]
    entries += [(abi.MEMORY, wasm.OF_MEMORY, 0), (abi.HEAP_BASE, wasm.OF_GLOBAL, _HEAP_BASE)]
    sections[wasm.EXPORT] = vector(
        name(symbol) + number(kind) + number(index) for symbol, kind, index in entries
    )
    return wasm.module_of(sections)


def with_imported_memory(module: bytes) -> bytes:
    """A linked module that takes its memory from the host, which must grow it past `heap_base`."""
    sections = wasm.sections_of(module)
    sections.pop(wasm.MEMORY, None)
    source = name(abi.IMPORTED_FROM) + name(abi.MEMORY) + number(wasm.OF_MEMORY)
    sections[wasm.IMPORT] = vector([source + _NO_MAXIMUM + number(0)])
    return wasm.module_of(sections)


def heap_base(module: bytes) -> int:
    reader = Reader(wasm.sections_of(module)[wasm.GLOBAL])
    reader.take(len(number(2) + I32 + _MUTABLE))
    return reader.constant()  # The stack starts there.
