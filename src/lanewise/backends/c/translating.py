"""Turns a part of the runtime, which is written in the kernel language, into a C function.

So an export works out geometry, facts and tensor maps with the same text as Python does, on any
processor that its source is built for.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from lanewise.backends.c import spelling
from lanewise.backends.strands.native import native_function
from lanewise.dialects import core
from lanewise.ir import Constant, Op, Region, Value
from lanewise.ir.types import Type

# These wrap, which in C only unsigned integers do.
_WRAPPING = {core.ADD: "+", core.SUBTRACT: "-", core.MULTIPLY: "*", core.RAW_SHIFT_LEFT: "<<"}
_FORMS = {
    core.QUOTIENT: "{0} / {1}",
    core.REMAINDER: "{0} % {1}",
    core.RAW_SHIFT_RIGHT: "{0} >> {1}",
    core.AND: "{0} & {1}",
    core.OR: "{0} | {1}",
    core.XOR: "{0} ^ {1}",
    core.MINIMUM: "{0} < {1} ? {0} : {1}",
    core.MAXIMUM: "{0} > {1} ? {0} : {1}",
    core.SELECT: "{0} ? {1} : {2}",
    core.COMPARE: "{0} {predicate} {1}",
    core.OFFSET: "{0} + {unit} * (int64_t){1}",
    core.POPULATION: "__builtin_popcountll({0})",
    core.LEADING_ZEROS: "{0} ? __builtin_clzll({0}) : 64",
}


def _type(type_: Type) -> str:
    if type_.kind in "iu":
        return f"{'u' * (type_.kind == 'u')}int{type_.bits}_t"
    return {"p": "char *", "b": "int", "f": "double" if type_.bits == 64 else "float"}[type_.kind]


class _Function:
    def __init__(self) -> None:
        self.names: dict[Value, str] = {}
        self.unread: dict[Value, None] = {}
        self.declarations: list[str] = []
        self.lines: list[str] = []
        self._labels: dict[Op, str] = {}
        self._depth = 1

    def read(self, value: Value) -> str:
        if isinstance(value, Constant):
            spell: Any = spelling.real if value.type.kind == "f" else spelling.integer
            return f"({_type(value.type)}){spell(value.number)}"
        self.unread.pop(value, None)
        return self.variable(value)

    def variable(self, value: Value) -> str:
        """All are declared at the top, since C++ lets no jump pass a declaration."""
        if value not in self.names:
            self.names[value], self.unread[value] = f"v{len(self.names)}", None
            self.declarations.append(f"    {_type(value.type)} {self.names[value]} = 0;")
        return self.names[value]

    def line(self, text: str) -> None:
        self.lines.append("    " * self._depth + text)

    def assign(self, receivers: Sequence[Value], values: Sequence[Value]) -> None:
        if set(receivers) & set(values):  # A loop's variables change all at once.
            copies = [Value(each.type) for each in values]
            self.assign(copies, values)
            values = copies
        for receiver, value in zip(receivers, values, strict=True):
            self.line(f"{self.variable(receiver)} = {self.read(value)};")

    def region(self, opening: str, region: Region, parent: Op) -> None:
        self.line(opening)
        self._depth += 1
        for op in region.ops:
            self.statement(op, parent)
        self._depth -= 1
        self.line("}")

    def statement(self, op: Op, parent: Op | None) -> None:
        if op.regions:
            self._control(op)
        elif op.kind in (core.YIELD, core.LEAVE):
            self.assign(core.destination(op, parent), op.operands)
            if op.kind is core.LEAVE:
                label = self._labels.setdefault(op.attributes["target"], f"end{len(self._labels)}")
                self.line(f"goto {label};")
        elif op.kind is core.RETURN:
            self.line(f"return {self.read(op.operands[0])};")
        elif op.kind is core.UNREACHABLE:
            self.line("abort();")
        elif op.kind is core.STORE:
            pointer, value = map(self.read, op.operands)
            self.line(f"*({_type(op.operands[1].type)} *)(void *){pointer} = {value};")
        else:
            text = self._expression(op, *map(self.read, op.operands))
            self.line(f"{self.variable(op.result)} = ({_type(op.result.type)})({text});")

    def _control(self, op: Op) -> None:
        first, *others = op.regions
        if op.kind is core.LOOP:
            self.assign(first.arguments, op.operands)
        test = f"if ({self.read(op.operands[0])}) " if op.kind is core.IF else ""
        self.region(f"{'for (;;) ' if op.kind is core.LOOP else test}{{", first, op)
        for other in others:
            if len(other.ops) > 1 or other.ops[0].operands or other.ops[0].kind is not core.YIELD:
                self.region("else {", other, op)
        if op in self._labels:
            self.line(f"{self._labels[op]}:;")

    def _expression(self, op: Op, *operands: str) -> str:
        kind, to = op.kind, op.result.type
        unsigned = "" if to.kind == "f" else "(uint64_t)"
        if kind in _WRAPPING:
            return f" {_WRAPPING[kind]} ".join(unsigned + each for each in operands)
        if kind in (core.NEGATE, core.ABSOLUTE):
            own, negated = unsigned + operands[0], f"-{unsigned}{operands[0]}"
            return negated if kind is core.NEGATE else f"{operands[0]} < 0 ? {negated} : {own}"
        if kind is core.CAST:
            return f"{operands[0]} != 0" if to.kind == "b" else operands[0]
        if kind is core.BITCAST and "p" in (to.kind, op.operands[0].type.kind):
            return f"(intptr_t){operands[0]}"
        if kind is core.LOAD:
            return f"*({_type(to)} *)(void *){operands[0]}"
        if kind is core.ALLOCATE:
            name = f"array{len(self.declarations)}"
            self.declarations.append(f"    int64_t {name}[{-(-op.attributes['bytes'] // 8)}];")
            return name
        if kind is core.CALL_FOREIGN:
            types = ", ".join(_type(each.type) for each in op.operands[1:])
            return f"(({_type(to)} (*)({types}))(intptr_t){operands[0]})({', '.join(operands[1:])})"
        return _FORMS[kind].format(*operands, **op.attributes)


@cache
def translated(name: str, code: Callable[..., Any]) -> str:
    """A static function. Its parameters and its result are of int64_t, addresses too."""
    body, out = native_function(code).body, _Function()
    out.names = {value: f"a{position}" for position, value in enumerate(body.arguments)}
    out.unread = dict.fromkeys(body.arguments)
    for op in body.ops:
        out.statement(op, None)
    parameters = [f"int64_t {out.names[value]}" for value in body.arguments]
    return "\n".join(
        [
            spelling.comment(f"Compiled from {code.__module__}.{code.__name__}."),
            spelling.declaration(f"static int64_t {name}", parameters) + " {",
            *out.declarations,
            *(f"    (void){out.names[value]};" for value in out.unread),
            *out.lines,
            "}\n",
        ]
    )
