"""Finds the syntax tree of a function, and proves that it is the one that Python is running.

The text is taken when a function is first seen. It is compiled again and compared with the
function's bytecode, so a file that was edited after import can never change a kernel silently.
"""

from __future__ import annotations

import ast
import inspect
import itertools
import linecache
import os
import sys
import tokenize
import weakref
from collections.abc import Hashable, Sequence
from functools import cached_property, partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

from lanewise.diagnostics import CompileError, Location, SourceText, Span
from lanewise.frontend import bytecode

FunctionNode = ast.FunctionDef | ast.Lambda
Syntax = tuple[FunctionNode, SourceText]
CARRIED = "lanewise_source"  # The attribute of a function that holds its `Carried`.
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_AS_USERS = _PACKAGE + "conformance" + os.sep  # Its kernels must get the checks that users get.
_definitions: dict[int, Definition] = {}


def is_internal(code: CodeType) -> bool:
    return code.co_filename.startswith(_PACKAGE) and not code.co_filename.startswith(_AS_USERS)


def definition_of(function: FunctionType) -> Definition:
    code = function.__code__
    if id(code) not in _definitions:
        carried = getattr(function, CARRIED, None)
        # functools.wraps may have copied it from another function.
        if type(carried) is tuple and carried[0] == _fingerprint(code) and carried[1]:
            receive(code, carried[1])
    return definition_in(code, function.__globals__)


def definition_in(code: CodeType, scope: dict[str, Any]) -> Definition:
    if id(code) not in _definitions:
        _definitions[id(code)] = Definition(code, scope)
    return _definitions[id(code)]


def receive(code: CodeType, syntax: Syntax) -> None:
    """Take the source of `code` from the process that sent it, which has proved it."""
    vars(definition_in(code, {}))["_parsed"] = syntax


def lines_of(code: CodeType) -> Sequence[str]:
    """The text to show for `code`, without parsing anything."""
    known = vars(_definitions[id(code)]).get("_parsed") if id(code) in _definitions else None
    return known[1].lines if known else linecache.getlines(code.co_filename)


def _fingerprint(code: CodeType) -> Hashable:
    return code.co_qualname, code.co_firstlineno, code.co_code


class Carried:
    """As an attribute of a function, it takes the source wherever cloudpickle takes that."""

    def __init__(self, function: FunctionType) -> None:
        self._sent = _fingerprint(function.__code__), definition_of(function)

    def __reduce__(self) -> tuple[Any, ...]:
        fingerprint, definition = self._sent
        return tuple, ([fingerprint, definition.excerpt()],)


class Definition:
    """The source of one code object. It is parsed on first use."""

    def __init__(self, code: CodeType, scope: dict[str, Any]) -> None:
        # Its callback runs no Python, in which a Ctrl-C would be lost.
        self._original = weakref.ref(code, partial(_definitions.pop, id(code)))
        self._code = code.replace()  # A copy, so that the original can be collected.
        self._modules = [name for name in code.co_names if isinstance(scope.get(name), ModuleType)]
        self._loader = scope.get("__loader__")
        self._texts = [linecache.getlines(code.co_filename, scope)]
        if not is_internal(code):
            # Either may be the one that was imported: the cached text, or today's.
            linecache.checkcache(code.co_filename)
            self._texts.append(linecache.getlines(code.co_filename, scope))
        if code.co_filename.startswith("<"):
            # From 3.13.3 on, the prompt files its input under the code object.
            self._texts.append(getattr(linecache, "_getlines_from_code", lambda _: [])(code))
        if code.co_filename == "<string>":
            commands = (text.removeprefix("-c") for text in sys.orig_argv[1:])
            self._texts += [text.split("\n") for text in commands]

    def syntax(self, decompiles: bool) -> tuple[FunctionNode, SourceText]:
        """With `decompiles`, a function that never had a source is rebuilt from its bytecode."""
        if self._parsed is not None:
            return self._parsed
        code = self._code
        is_lost = code.co_filename.startswith("<") or not any(self._texts)
        if is_lost and decompiles:
            return self._decompiled
        place = Location(self._no_text, Span(code.co_firstlineno))
        if is_lost:
            raise CompileError(
                f"Python did not keep the source of `{code.co_name}`, so it cannot be compiled.",
                "This happens with exec(), piped input, and the prompt before Python 3.13. "
                "Define the function in a file or a notebook, or give the kernel decompiles=True.",
                place,
            )
        raise CompileError(
            f"The source of `{code.co_name}` no longer matches the function that is running.",
            "Its file has changed since it was imported. Reload the module or restart Python.",
            place,
        )

    def excerpt(self) -> Syntax | None:
        """The source for another process. The other lines of its file are left blank."""
        if self._parsed is None:
            return None
        node, text = self._parsed
        first = self._code.co_firstlineno - 1
        return node, text._replace(lines=["\n"] * first + list(text.lines[first : node.end_lineno]))

    @property
    def _no_text(self) -> SourceText:
        return SourceText(self._code.co_filename, self._code.co_name, (), False)

    @cached_property
    def _decompiled(self) -> tuple[FunctionNode, SourceText]:
        from lanewise.frontend.decompiling import decompile

        return decompile(self._code, self._no_text), self._no_text

    @cached_property
    def _parsed(self) -> tuple[FunctionNode, SourceText] | None:
        code = self._code
        internal = is_internal(code)
        for lines in self._texts:
            if lines and not lines[0].endswith("\n"):
                lines = [f"{line}\n" for line in lines]
            if (node := self._find(lines)) is not None:
                return node, SourceText(code.co_filename, code.co_name, lines, internal)
        return None

    def _find(self, lines: Sequence[str]) -> FunctionNode | None:
        """The node in `lines` that compiles to our code. The cheapest proofs are tried first."""
        code = self._code
        nodes = _candidates(code, lines)
        if len(nodes) == 1 and is_internal(code):
            return nodes[0]
        # A call of `module.function` compiles differently if the same unit imports the module.
        for node, modules in itertools.product(nodes, (self._modules, [])):
            if bytecode.is_compiled_from(code, node, modules):
                return node
        if len(nodes) == 1 and bytecode.is_part_of(code, "".join(lines), self._loader):
            return nodes[0]
        return next((node for node in nodes if bytecode.resembles(code, node, self._modules)), None)


def _block(code: CodeType, lines: Sequence[str]) -> Sequence[str]:
    """The lines of the definition that `lines` open with."""
    if not (lines[0].startswith("def ") and is_internal(code)):
        return inspect.getblock(list(lines))
    # Our own source is formatted, so indentation tells as much as the slow tokenizer would.
    return [lines[0], *itertools.takewhile(lambda line: line[0] in " )\n", lines[1:])]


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
            block = "".join(_block(code, lines[first - 1 :]))
            tree: Any = ast.parse(padding + block)
            nodes = (tree.body[0].body if indented else tree.body)[:1]
            nodes = [node for node in nodes if getattr(node, "name", "") == code.co_name]
    except (SyntaxError, ValueError, tokenize.TokenError):
        return []
    if any(name.startswith("_") and "__" in name.strip("_") for name in code.co_names):
        for node in nodes:
            _mangle_private_names(node, code)
    return nodes


def _mangle_private_names(node: ast.AST, code: CodeType) -> None:
    prefixes = ["_" + scope.lstrip("_") for scope in code.co_qualname.split(".")]
    for part in ast.walk(node):
        if isinstance(part, ast.Attribute) and part.attr.startswith("__"):
            spellings = (prefix + part.attr for prefix in prefixes)
            part.attr = next((name for name in spellings if name in code.co_names), part.attr)
