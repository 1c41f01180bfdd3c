"""C++ text that declares a device function, and that defines it around a kernel's PTX."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence

from lanewise.backends.nvidia import ptx_inlining
from lanewise.backends.nvidia.ptx_modules import PtxModule
from lanewise.diagnostics import CompileError
from lanewise.frontend.dtypes import DType
from lanewise.language.c_types import Layout, PointerType
from lanewise.language.externs import Signature

_WHOLE = {1: "char", 2: "short", 4: "int", 8: "long long"}
# The first words of the launch record.
_GEOMETRY = [
    *(f"{name}.{axis}" for name in ("gridDim", "blockDim") for axis in "xyz"),
    *(f"1ull * gridDim.{axis} * blockDim.{axis}" for axis in "xyz"),
]


def argument_register(position: int, word: int) -> str:
    return f"lw_argument{position}_{word}"


def result_register(word: int) -> str:
    return f"lw_result{word}"


def _scalar(dtype: DType) -> str:
    if dtype.kind == "b":
        return "bool"
    if dtype.part.kind == "f":
        return "float" if dtype.part.bits == 32 else "double"
    return f"{'signed' if dtype.kind == 'i' else 'unsigned'} {_WHOLE[dtype.itemsize]}"


def _type(layout: Layout, name: str, structs: list[str]) -> str:
    """The C++ type of `layout`. If it is a struct, it is called `name` and added to `structs`."""
    leaf = layout.leaf
    if isinstance(leaf, PointerType):
        pointee = "void"
        if leaf.dtype and leaf.dtype.kind != "c" and not leaf.dtype.narrow_float:
            pointee = _scalar(leaf.dtype)
        return f"{'' if leaf.writable else 'const '}{pointee}*"
    if leaf is not None and not layout.is_aggregate:
        return _scalar(leaf)
    if leaf is not None:
        members = [
            f"{_scalar(leaf)} {member};"
            for member in (("x", "y") if leaf.kind == "c" else ("bits",))
        ]
    else:
        members = [
            f"{_type(field, f'{name}_{k}', structs)} field{k};"
            for k, (_, field) in enumerate(layout.fields)
        ]
    structs.append(f"struct alignas({layout.alignment}) {name} {{ {' '.join(members)} }};\n")
    return name


def _heading(signature: Signature) -> tuple[str, str]:
    """The result's type, and the function's heading after the structs that it needs."""
    name, structs = signature.name, list[str]()
    returns = _type(signature.returns, f"{name}_result", structs) if signature.returns else "void"
    parameters = [
        f"{_type(layout, f'{name}_parameter{k}', structs)} a{k}"
        for k, layout in enumerate(signature.parameters)
    ]
    return (
        returns,
        f'{"".join(structs)}extern "C" __device__ {returns} {name}({", ".join(parameters)})',
    )


def declaration(signature: Signature) -> str:
    return f"{_heading(signature)[1]};\n"


def _body(ptx: str, name: str) -> tuple[str, list[int]]:
    """The kernel in `ptx` as inline assembly, and the size of each parameter that it takes."""
    items = PtxModule(ptx, name).items
    (entry,) = (item for item in items if item.is_kernel)
    if others := [item.name for item in items if item.is_function and item is not entry]:
        raise CompileError(f"{name} calls {others[0]}, which cannot be inlined into it.")
    # Tables move into the body, since C++ cannot put assembly anywhere else.
    tables = "".join(
        re.sub(r"^\.(visible|weak)", "", item.text) for item in items if item is not entry
    )
    slots = entry.slots()[1]
    sizes = [slot.size for slot in slots]
    inlined = ptx_inlining.inline(entry.body or "", [], slots, sizes)
    assert inlined is not None
    return f"{{{tables}{inlined.text}}}", sizes


def definition(signature: Signature, ptx: str, launch_words: Sequence[int]) -> str:
    """`launch_words` says which word of the launch record each parameter of the kernel is."""
    body, sizes = _body(ptx, signature.name)
    returns, heading = _heading(signature)
    count = -(-signature.returns.size // 4) if signature.returns else 0
    lines, before = [], []
    inputs = [
        (size, f"(unsigned {_WHOLE[size]})({_GEOMETRY[word]})")
        for size, word in zip(sizes, launch_words, strict=True)
    ]
    for position, layout in enumerate(signature.parameters):
        size = layout.word_size
        words = -(-layout.size // size)
        lines.append(f"unsigned {_WHOLE[size]} w{position}[{words}] = {{}};")
        lines.append(f"memcpy(w{position}, &a{position}, sizeof a{position});")
        for word in range(words):
            register = argument_register(position, word)
            before.append(
                f".reg .b{8 * size} {register}; mov.b{8 * size} {register}, %{count + len(inputs)};"
            )
            inputs.append((size, f"w{position}[{word}]"))
    before += [f".reg .b32 {result_register(word)};" for word in range(count)]
    after = [f"mov.b32 %{word}, {result_register(word)};" for word in range(count)]
    body = re.sub(r"%(\d+)", lambda found: f"%{count + int(found[1])}", body)
    text = re.sub(r"%(?!\d)", "%%", "\n".join(["{", *before, body, *after, "}"]))
    outputs = ", ".join(f'"=r"(out[{word}])' for word in range(count))
    taken = ", ".join(f'"{"l" if size == 8 else "r"}"({value})' for size, value in inputs)
    lines.append(f"unsigned out[{max(count, 1)}];")
    lines.append(f'asm volatile({json.dumps(text)} : {outputs} : {taken} : "memory");')
    if count:
        lines.append(f"{returns} result; memcpy(&result, out, sizeof result); return result;")
    return "\n".join([f"{heading} {{", *lines, "}"])
