"""Finds the syntax tree of a function, and proves that it is the one that Python is running.

The text is taken when a function is first seen. It is compiled again and compared with the
function's bytecode, so a file that was edited after import can never change a kernel silently.
"""

from __future__ import annotations
import __future__

import ast
import dis
import inspect
import linecache
import os
import sys
import tokenize
import weakref
from collections.abc import Iterator, Sequence
from functools import cached_property
from types import CodeType, FunctionType, ModuleType
from typing import Any

from lanewise.diagnostics import CompileError, Location, SourceText, Span

FunctionNode = ast.FunctionDef | ast.Lambda
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_definitions: dict[int, Definition] = {}


def is_internal(code: CodeType) -> bool:
    return code.co_filename.startswith(_PACKAGE)


def definition_of(function: FunctionType) -> Definition:
    code = function.__code__
    if id(code) not in _definitions:
        _definitions[id(code)] = Definition(function)
        weakref.finalize(code, _definitions.pop, id(code), None).atexit = False
    return _definitions[id(code)]


class Definition:
    """The source of one code object. It is parsed on first use."""

    def __init__(self, function: FunctionType) -> None:
        code, scope = function.__code__, function.__globals__
        self._code = code.replace()  # A copy, so that the original can be collected.
        self._modules = [name for name in code.co_names if isinstance(scope.get(name), ModuleType)]
        self._texts = [linecache.getlines(code.co_filename, scope)]
        if not is_internal(code):
            # Either may be the one that was imported: the cached text, or today's.
            linecache.checkcache(code.co_filename)
            self._texts.append(linecache.getlines(code.co_filename, scope))
        if code.co_filename == "<string>":
            command = sys.orig_argv[-len(sys.argv) :][:1] if sys.argv[:1] == ["-c"] else []
            self._texts += [[f"{line}\n" for line in text.split("\n")] for text in command]

    @cached_property
    def parsed(self) -> tuple[FunctionNode, SourceText]:
        code = self._code
        internal = is_internal(code)
        for lines in self._texts:
            for node in _candidates(code, lines):
                if internal or _matches(node, code, self._modules):
                    return node, SourceText(code.co_filename, code.co_name, lines, internal)
        place = Location(
            SourceText(code.co_filename, code.co_name, (), False), Span(code.co_firstlineno)
        )
        if code.co_filename.startswith("<") or not any(self._texts):
            raise CompileError(
                f"Python did not keep the source of `{code.co_name}`, so it cannot be compiled.",
                "This happens with exec(), piped input, and the prompt before Python 3.13. "
                "Define the function in a file or a notebook.",
                place,
            )
        raise CompileError(
            f"The source of `{code.co_name}` no longer matches the function that is running.",
            "Its file has changed since it was imported. Reload the module or restart Python.",
            place,
        )


def _candidates(code: CodeType, lines: Sequence[str]) -> list[FunctionNode]:
    first = code.co_firstlineno
    if first > len(lines):
        return []
    try:
        if code.co_name == "<lambda>":
            everything = ast.walk(ast.parse("".join(lines)))
            nodes: list[Any] = [
                n for n in everything if type(n) is ast.Lambda and n.lineno == first
            ]
        else:
            # Padding keeps the lines and columns of the file, without parsing the rest of it.
            indented = lines[first - 1][:1] in " \t"
            padding = "\n" * (first - 2) + "if 1:\n" if indented else "\n" * (first - 1)
            block = "".join(inspect.getblock(list(lines[first - 1 :])))
            tree: Any = ast.parse(padding + block)
            nodes = (tree.body[0].body if indented else tree.body)[:1]
            nodes = [node for node in nodes if getattr(node, "name", "") == code.co_name]
    except (SyntaxError, ValueError, tokenize.TokenError):
        return []
    if any(name.startswith("_") and "__" in name[1:-2] for name in code.co_names):
        for node in nodes:
            _mangle_private_names(node, code)
    return nodes


def _mangle_private_names(node: ast.AST, code: CodeType) -> None:
    prefixes = ["_" + scope.lstrip("_") for scope in code.co_qualname.split(".")]
    for part in ast.walk(node):
        if isinstance(part, ast.Attribute) and part.attr.startswith("__"):
            spellings = (prefix + part.attr for prefix in prefixes)
            part.attr = next((name for name in spellings if name in code.co_names), part.attr)


def _recompile(node: FunctionNode, code: CodeType, modules: list[str]) -> CodeType:
    """The bytecode of `node`, in a scope with the same free variables as `code`."""
    imports = "".join(f"import {name}\n" for name in modules)
    own_name = code.co_name.isidentifier() and code.co_name not in code.co_freevars
    declaration = f"global {code.co_name}" if own_name else "pass"
    tree: Any = ast.parse(f"{imports}def scope({', '.join(code.co_freevars)}): {declaration}")
    is_lambda = isinstance(node, ast.Lambda)
    tree.body[-1].body.append(ast.copy_location(ast.Expr(node), node) if is_lambda else node)  # type: ignore[arg-type]
    flags = code.co_flags & __future__.annotations.compiler_flag
    module = compile(tree, "<lanewise>", "exec", flags, dont_inherit=True)
    return [each for each in _code_objects(module) if each.co_name == code.co_name][
        code.co_name == "scope"
    ]


def _code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_objects(constant)


def _matches(node: FunctionNode, code: CodeType, modules: list[str]) -> bool:
    try:
        rebuilt = _recompile(node, code, modules)
    except SyntaxError:
        return False
    if rebuilt.replace(co_flags=code.co_flags) == code:
        return True
    # The same text compiles a little differently depending on what its module imports, and pytest
    # rewrites asserts. So compare what the instructions mean, and where they come from.
    if _parameters(rebuilt) != _parameters(code):
        return False
    ours, running = _fingerprint(rebuilt), _fingerprint(code)
    if not any("@py" in name for each in _code_objects(code) for name in each.co_names):
        return ours == running
    asserts = [part for part in ast.walk(node) if isinstance(part, ast.Assert)]
    lines = {n for part in asserts for n in range(part.lineno, (part.end_lineno or 0) + 1)}
    present = {entry[1:] for entry in running if entry[0][0] in lines}
    return all(
        entry[0][0] in lines and (entry in running or entry[1:] in present or not entry[2])
        for entry in ours ^ running
    )


def _parameters(code: CodeType) -> tuple[Any, ...]:
    return code.co_argcount, code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


def _fingerprint(code: CodeType) -> set[tuple[Any, str, str]]:
    """The position, sort and operand of each instruction that bears on the meaning."""
    entries = set()
    for instruction in (i for each in _code_objects(code) for i in dis.get_instructions(each)):
        name, operand = instruction.opname, instruction.argval
        position = tuple(instruction.positions or ())
        if name.startswith(("LOAD_", "STORE_", "RETURN_CONST")) and "ASSERT" not in name:
            if operand is None or isinstance(operand, CodeType) or "COMMON" in name:
                continue
            paired = name.count("FAST") == 2
            entries |= {
                (position, "value", repr(each)) for each in (operand if paired else [operand])
            }
        elif name in ("BINARY_OP", "COMPARE_OP", "IS_OP", "CONTAINS_OP", "KW_NAMES"):
            text = operand if name == "COMPARE_OP" else instruction.argrepr or instruction.arg
            entries.add((position, name, str(text)))
        elif name.startswith("UNARY_") or "JUMP_IF" in name or "_IF_" in name:
            entries.add((position, name.replace("_FORWARD", "").replace("_BACKWARD", ""), ""))
    return entries
