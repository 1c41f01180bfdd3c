"""Which variables a function assigns, and which are still needed after each statement.

Only live variables are merged where control flow joins, so a temporary may have different types in
two branches, and does not make a loop be typed twice.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

Names = frozenset[str]
_NOTHING: Names = frozenset()
_SCOPES = (ast.FunctionDef, ast.Lambda, ast.GeneratorExp)
_COMPREHENSIONS = (ast.ListComp, ast.GeneratorExp, ast.DictComp, ast.SetComp)


def _add_children(node: ast.AST, nodes: list[Any]) -> None:
    """Those that may hold a name. This is several times as fast as `ast.iter_child_nodes`."""
    for field in node._fields:
        child = getattr(node, field, None)
        if type(child) is list:
            nodes += [each for each in child if isinstance(each, ast.AST)]
        elif isinstance(child, ast.AST) and child._fields:
            nodes.append(child)


def _parts(*roots: ast.AST) -> list[Any]:
    nodes = list(roots)
    for node in nodes:
        if type(node) is not ast.Name and type(node) is not ast.Constant:
            _add_children(node, nodes)
    return nodes


def assigned(nodes: Iterable[ast.AST]) -> Names:
    """The variables of the enclosing function that `nodes` may bind."""
    names = set()
    pending = list(nodes)
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Load):
                names.add(node.id)
        elif isinstance(node, ast.FunctionDef):
            names.add(node.name)
        elif not isinstance(node, (ast.Lambda, *_COMPREHENSIONS)):
            _add_children(node, pending)
    return frozenset(names)


def elif_chain(node: ast.If) -> list[ast.If]:
    """`node` and each `elif` after it. They nest, so recursing over them uses up Python's stack."""
    chain = [node]
    while len(rest := chain[-1].orelse) == 1 and isinstance(rest[0], ast.If):
        chain.append(rest[0])
    return chain


def _mentioned(node: ast.AST) -> Names:
    return frozenset(part.id for part in _parts(node) if type(part) is ast.Name)


def _read(node: ast.AST) -> Names:
    return frozenset(p.id for p in _parts(node) if type(p) is ast.Name and type(p.ctx) is ast.Load)


class Scope:
    """What is worked out once about the variables of a function."""

    def __init__(self, node: ast.FunctionDef | ast.Lambda) -> None:
        self.body: list[ast.stmt] = (
            node.body
            if isinstance(node, ast.FunctionDef)
            else [ast.copy_location(ast.Return(node.body), node.body)]
        )
        self.names = assigned(self.body)
        self._assigned: dict[ast.AST, Names] = {}

    @classmethod
    def of(cls, node: ast.FunctionDef | ast.Lambda) -> Scope:
        if "scope" not in vars(node):
            vars(node)["scope"] = cls(node)
        scope: Scope = vars(node)["scope"]
        return scope

    def assigned_in(self, node: ast.AST) -> Names:
        if node not in self._assigned:
            self._assigned[node] = assigned([node])
        return self._assigned[node]

    @cached_property
    def liveness(self) -> Liveness:
        return Liveness(self.body)


class Liveness:
    """`after[s]` is live after the `if` or loop `s`, and `trip[s]` between two trips of a loop."""

    def __init__(self, body: Sequence[ast.stmt]) -> None:
        self.after: dict[ast.AST, Names] = {}
        self.trip: dict[ast.AST, Names] = {}
        self._inputs: dict[ast.AST, Names] = {}
        # An inner function reads its variables when it is called, which may be at any time.
        parts = _parts(*body)
        self._captured = _NOTHING.union(*(_read(part) for part in parts if type(part) in _SCOPES))
        if any(type(p) is ast.Name and p.id == "breakpoint" for p in parts):  # It reads them all.
            self._captured |= assigned(body)
        self._flow(body, _NOTHING, (_NOTHING, _NOTHING), record=True)

    def inputs(self, loop: ast.For | ast.While) -> Names:
        """The variables whose values before `loop` can bear on what it does."""
        if loop not in self._inputs:
            header = _read(loop.iter) if isinstance(loop, ast.For) else _NOTHING
            self._inputs[loop] = self.trip[loop] & _mentioned(loop) | header | self._captured
        return self._inputs[loop]

    def _flow(
        self, body: Sequence[ast.stmt], live: Names, jumps: tuple[Names, Names], record: bool
    ) -> Names:
        """What is live before `body`. `jumps` has what is live at a break and at a continue."""
        for node in reversed(body):
            if isinstance(node, ast.If):
                live = self._branches(elif_chain(node), live, jumps, record)
            elif isinstance(node, ast.For | ast.While):
                live = self._loop(node, live, jumps, record)
            elif isinstance(node, ast.Break | ast.Continue):
                live = jumps[isinstance(node, ast.Continue)]
            elif isinstance(node, ast.Return | ast.Raise):
                live = _read(node)
            elif isinstance(node, ast.Assign):
                live = live - assigned(node.targets) | _read(node)
            else:
                live = live | _mentioned(node)
        return live

    def _branches(
        self, chain: list[ast.If], live: Names, jumps: tuple[Names, Names], record: bool
    ) -> Names:
        if record:
            self.after |= dict.fromkeys(chain, live | self._captured)
        bodies = [*(clause.body for clause in chain), chain[-1].orelse]
        arms = [self._flow(body, live, jumps, record) for body in bodies]
        return _NOTHING.union(*arms, *(_read(clause.test) for clause in chain))

    def _loop(
        self, node: ast.For | ast.While, live: Names, jumps: tuple[Names, Names], record: bool
    ) -> Names:
        needed = self._flow(node.body, _NOTHING, (live, _NOTHING), record=False)
        if isinstance(node, ast.For):
            needed = needed - assigned([node.target]) | _read(node.target)
        else:
            needed |= _read(node.test)
        needed |= self._flow(node.orelse, live, jumps, record)
        if record:
            self.after[node] = live | self._captured
            self.trip[node] = needed | self._captured
            self._flow(node.body, needed, (live, needed), record)
        return needed | _read(node.iter) if isinstance(node, ast.For) else needed
