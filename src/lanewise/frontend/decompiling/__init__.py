"""A syntax tree for a function whose source Python did not keep, made from its bytecode.

It means what the function means, and is not what was written: each value has a variable of its own.
"""

from __future__ import annotations

import ast
import inspect
from types import CodeType

from lanewise.diagnostics import SourceText
from lanewise.frontend.decompiling.blocks import read_blocks
from lanewise.frontend.decompiling.structure import statements


def decompile(code: CodeType, source: SourceText) -> ast.FunctionDef:
    names = iter(ast.arg(name) for name in code.co_varnames)
    positional = [next(names) for _ in range(code.co_argcount)]
    keyword_only = [next(names) for _ in range(code.co_kwonlyargcount)]
    parameters = ast.arguments(
        posonlyargs=positional[: code.co_posonlyargcount],
        args=positional[code.co_posonlyargcount :],
        vararg=next(names) if code.co_flags & inspect.CO_VARARGS else None,
        kwonlyargs=keyword_only,
        kw_defaults=[None] * len(keyword_only),
        kwarg=next(names) if code.co_flags & inspect.CO_VARKEYWORDS else None,
        defaults=[],
    )
    body = statements(read_blocks(code, source))
    node = ast.FunctionDef(code.co_name, parameters, body, [], lineno=code.co_firstlineno)
    return ast.fix_missing_locations(node)
