"""The TypeScript types of an export."""

from __future__ import annotations

import json
from typing import Any

from lanewise.backends.wasm.export.kinds import array_class, is_number
from lanewise.backends.wasm.export.literals import key, literal
from lanewise.extend import DType, exports

_RESERVED = frozenset(
    "arguments await case catch const debugger default delete do enum eval export extends false "
    "function implements instanceof interface let new null package private protected public "
    "static super switch this throw true typeof var void".split()
)
_NUMBERS = {"b": "boolean", "f": "number", "c": "number | { re: number; im: number }"}
_COMMON = """\
/** An array in C's order: its last axis is the one along which elements are adjacent. */
export interface Shaped<Data> {
  readonly data: Data;
  readonly shape: readonly number[];
}

/** An array in the module's own memory. Read `data` anew after each call or `alloc`. */
export interface Resident<Data> extends Shaped<Data> {
  free(): void;
}

/** A size along x, or along each of up to three axes. */
export type Sizes = number | readonly number[];

/** A thread failed. `exception` is the name of what Python would have raised. */
export declare class KernelError extends Error {
  readonly exception: string;
  readonly line: number | null;
}

export type Source = string | URL | Response | BufferSource | WebAssembly.Module;

/** Gives the exported functions, with a memory of their own. */
export declare function load(source?: Source | Promise<Source>): Promise<Kernels>;

export interface Kernels {
  /** An array of zeros that calls use without copying it. It lives until its `free()`. */
  alloc<Data>(type: { prototype: Data; BYTES_PER_ELEMENT: number }, shape: Sizes): Resident<Data>;
"""


def _parameter_type(parameter: exports.ArrayParameter | exports.NumberParameter) -> str:
    if isinstance(parameter, exports.NumberParameter):
        return _NUMBERS.get(parameter.type.dtype.kind, "number | bigint")
    data = array_class(parameter.dtype)
    data += " | Uint8ClampedArray" * (data == "Uint8Array")
    return f"{data} | " * (len(parameter.shape) == 1) + f"Shaped<{data}>"


def _array_type(dtype: DType, shape: tuple[int, ...]) -> str:
    data = array_class(dtype)
    if is_number(dtype, shape):
        return "boolean" if dtype.kind == "b" else "bigint" if "Big" in data else "number"
    return data if len(shape) == 1 else f"Shaped<{data}>"


def _result_type(item: Any, case: exports.Case, package: exports.Package) -> str:
    match item:
        case exports.Passed(position):
            return _parameter_type(case.parameters[position])
        case exports.Fixed(value):
            return "number" if isinstance(value, float) else literal(value)
        case exports.Derived():
            return "number"
        case exports.Baked(index):
            return _array_type(*package.arrays[index][:2])
        case exports.Temporary(_, dtype, shape):
            return _array_type(dtype, shape)
        case dict():
            pairs = (
                f"{key(name)}: {_result_type(each, case, package)}" for name, each in item.items()
            )
            return f"{{ {'; '.join(pairs)} }}"
    return f"[{', '.join(_result_type(each, case, package) for each in item)}]"


def _geometry(function: exports.Function) -> str:
    if function.kind == "tiles":
        return "{ grid: Sizes }"
    covers = all(case.launches[0].by_extent for case in function.cases)
    block = f"block{'?' * bool(function.block)}: Sizes"
    return "{ over: Sizes } | " * covers + f"{{ grid: Sizes; {block}; sharedBytes?: number }}"


def _method(function: exports.Function, case: exports.Case, package: exports.Package) -> str:
    taken = {each.name for each in case.parameters}

    def free_name(name: str) -> str:
        while name in _RESERVED or name in taken:
            name += "_"
        taken.add(name)
        return name

    parts, notes, is_optional = list[str](), list[str](), True
    for parameter in reversed(case.parameters):
        is_optional &= getattr(parameter, "default", None) is not None
        name = free_name(parameter.name) if parameter.name in _RESERVED else parameter.name
        parts.insert(0, f"{name}{'?' * is_optional}: {_parameter_type(parameter)}")
        if isinstance(parameter, exports.ArrayParameter):
            sizes = ", ".join("any" if size is None else str(size) for size in parameter.shape)
            note = f"{parameter.dtype} of shape [{sizes}]{', updated in place' * parameter.written}"
            notes.insert(0, f"@param {name} {note}")
    if function.kind != "fused":
        parts.insert(0, f"{free_name('launch')}: {_geometry(function)}")
    result = _result_type(case.result, case, package) if case.returns else "void"
    lines = [*function.summary.replace("*/", "*\\/").splitlines(), *notes]
    comment = ["  /**", *(f"   * {line}".rstrip() for line in lines), "   */"] * bool(lines)
    # Unquoted, `new` would declare a constructor.
    name = json.dumps("new") if function.name == "new" else key(function.name)
    return "\n".join(
        ["", *comment, f"  {name}(", *(f"    {p}," for p in parts), f"  ): {result};\n"]
    )


def declarations(package: exports.Package) -> str:
    methods = (_method(each, case, package) for each in package.functions for case in each.cases)
    return "".join([_COMMON, *methods, "}\n"])
