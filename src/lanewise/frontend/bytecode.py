"""Whether some source is what a running code object was compiled from."""

from __future__ import annotations
import __future__

import ast
import dis
import sys
from bisect import bisect_left
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import Any

_SCAFFOLDING = ("PUSH_NULL", "EXTENDED_ARG", "NOP")


def code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from code_objects(constant)


def _compile(tree: Any, flags: int = 0) -> list[CodeType]:
    try:
        return list(code_objects(compile(tree, "<lanewise>", "exec", flags, True)))
    except (SyntaxError, ValueError, RecursionError):  # Text can nest deeper than a tree.
        return []


def _recompile(code: CodeType, node: Any, modules: list[str]) -> CodeType | None:
    """The bytecode of the function `node`, in a scope with the same free variables as `code`."""
    imports = "".join(f"import {name}\n" for name in modules if name.isidentifier())
    own_name = code.co_name.isidentifier() and code.co_name not in code.co_freevars
    declaration = f"global {code.co_name}" if own_name else "pass"
    tree: Any = ast.parse(f"{imports}def scope({', '.join(code.co_freevars)}): {declaration}")
    statement = ast.copy_location(ast.Expr(node), node) if isinstance(node, ast.Lambda) else node
    tree.body[-1].body.append(statement)
    inner = _compile(tree, code.co_flags & __future__.annotations.compiler_flag)[2:]
    return next((each for each in inner if each.co_name == code.co_name), None)


def is_compiled_from(code: CodeType, node: ast.AST, modules: list[str]) -> bool:
    """Whether `node` gives exactly `code`, in a unit that imports `modules`."""
    rebuilt = _recompile(code, node, modules)
    return rebuilt is not None and rebuilt.replace(co_flags=code.co_flags) == code


def is_part_of(code: CodeType, text: str, loader: Any) -> bool:
    """Whether the file `text` gives exactly `code`, when it is compiled as `loader` would."""
    return code in _compile_file(text, loader)


@lru_cache(maxsize=4)
def _compile_file(text: str, loader: Any) -> list[CodeType]:
    if type(loader).__name__ != "AssertionRewritingHook":
        return _compile(text)
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):
        return []
    sys.modules[type(loader).__module__].rewrite_asserts(tree, text.encode(), None, loader.config)
    return _compile(tree)


def resembles(code: CodeType, node: ast.AST, modules: list[str]) -> bool:
    """Whether `node` gives the same instructions, their positions and encodings aside.

    A .pyc file outlives the patch release of Python that wrote it, and releases differ in these.
    """
    rebuilt = _recompile(code, node, modules)
    return rebuilt is not None and _outline(rebuilt) == _outline(code)


def _outline(code: CodeType) -> list[Any]:
    found: list[Any] = []
    for each in code_objects(code):
        found += [each.co_argcount, each.co_kwonlyargcount, each.co_varnames]
        kept = [i for i in dis.get_instructions(each) if i.opname not in _SCAFFOLDING]
        offsets = [instruction.offset for instruction in kept]
        for instruction in kept:
            name, operand = instruction.opname.replace("METHOD", "ATTR"), instruction.argval
            if instruction.opcode in dis.hasjrel:
                operand = bisect_left(offsets, operand)
            elif instruction.opcode in dis.hasconst:
                operand = each.co_consts[instruction.arg or 0]
            found.append((name, isinstance(operand, CodeType) or repr(operand)))
    return found
