"""Writes a lowered module as LLVM text. A back end subclasses this for what is particular to it.

No name of the user's reaches the text except through `symbol`, which keeps only letters and digits,
or as a quoted string in the line tables.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from lanewise.diagnostics import CompileError
from lanewise.dialects import core
from lanewise.ir import Function, Module, Op, OpKind, Parameter, Region, Value
from lanewise.ir.types import Pointer, Type, Vector
from lanewise.llvm.line_tables import LineTables

# Emits an op, and gives the text of its one result, or of each of its results.
Lowering = Callable[[Any, Op], str | Sequence[str] | None]
_Edges = list[tuple[str, list[str]]]


def symbol(name: str) -> str:
    return "lw_" + re.sub(r"[^A-Za-z0-9]+", "_", name)[:100]


class Emitter:
    lowerings: ClassVar[Mapping[OpKind, Lowering]] = {}
    address_spaces: ClassVar[Mapping[str, int]] = {}
    atomic_ordering = "seq_cst"
    atomic_metadata = ""
    line_emission = "LineTablesOnly"

    def __init__(self, unaliased: Mapping[int, bool] | None = None, lineinfo: bool = False) -> None:
        self.unaliased = unaliased or {}  # By launch word: whether the array is written.
        self.top_level: dict[str, str] = {}  # Declarations and data, by symbol.
        self.symbols: dict[Function, str] = {}
        self.lines: list[str] = []
        self.entry: list[str] = []  # What must come first in the current function.
        self.names: dict[Value, str] = {}
        self.label = ""
        self.function: Function
        self._line_tables = LineTables(self.line_emission) if lineinfo else None
        self._place = ""  # What follows an instruction to give its line.
        self._types: dict[Type, str] = {}
        self._count = 0
        self._ends: dict[Op, tuple[str, _Edges]] = {}
        self._heads: dict[Op, tuple[str, _Edges]] = {}

    def type(self, type_: Type) -> str:
        if type_ not in self._types:
            if isinstance(type_, Vector):
                text = f"<{type_.lanes} x {self.type(type_.element)}>"
            elif isinstance(type_, Pointer):
                space = self.address_spaces.get(type_.space)
                text = f"ptr addrspace({space})" if space else "ptr"
            elif type_.kind == "f":
                text = "float" if type_.bits == 32 else "double"
            else:
                text = f"i{type_.bits}"
            self._types[type_] = text
        return self._types[type_]

    def suffix(self, type_: Type) -> str:
        """How the name of an overloaded intrinsic spells a type."""
        if isinstance(type_, Vector):
            return f"v{type_.lanes}{self.suffix(type_.element)}"
        if isinstance(type_, Pointer):
            return f"p{self.address_spaces.get(type_.space, 0)}"
        return f"{'f' if type_.kind == 'f' else 'i'}{type_.bits}"

    def literal(self, type_: Type, number: Any) -> str:
        if isinstance(type_, Vector):
            element = type_.element
            if not isinstance(number, tuple):
                return f"splat ({self.type(element)} {self.literal(element, number)})"
            return (
                f"<{', '.join(f'{self.type(element)} {self.literal(element, n)}' for n in number)}>"
            )
        if type_.kind == "f":
            return "0x" + struct.pack(">d", number).hex()
        return "null" if type_.kind == "p" else str(int(number))

    def name(self, value: Value) -> str:
        return self.names.get(value) or self.literal(value.type, value.number)  # type: ignore[attr-defined]

    def typed(self, *values: Value) -> str:
        return ", ".join([f"{self.type(value.type)} {self.name(value)}" for value in values])

    def fresh(self, prefix: str = "%v") -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def emit(self, instruction: str) -> str:
        """Append an instruction that has a result, and give the result's name."""
        name = self.fresh()
        self.lines.append(f"  {name} = {instruction}{self._place}")
        return name

    def do(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}{self._place}")

    def reserve(self, type_: str, alignment: int) -> str:
        """Stack memory that lasts as long as the function."""
        name = self.fresh()
        space = self.address_spaces.get("local")
        where = f", addrspace({space})" if space else ""
        self.entry.append(f"  {name} = alloca {type_}, align {alignment}{where}")
        return name

    def start(self, label: str) -> None:
        self.label = label
        self.lines.append(f"{label}:")

    def returned(self, results: Sequence[Type]) -> str:
        if len(results) < 2:
            return self.type(results[0]) if results else "void"
        return f"{{{', '.join(map(self.type, results))}}}"

    def parameter(self, value: Value) -> str:
        self.names[value] = self.fresh()
        traits = ""
        if isinstance(value, Parameter) and isinstance(value.type, Pointer):
            traits = f" align {value.alignment}"
            if value.word in self.unaliased:
                traits += " noalias" if self.unaliased[value.word] else " noalias readonly"
        return f"{self.type(value.type)}{traits} {self.names[value]}"

    def define(self, function: Function, prefix: str = "", suffix: str = "") -> str:
        """The text of `function`. `prefix` goes before its type, and `suffix` before its body."""
        self.function, self.lines, self.entry = function, [], []
        parameters = ", ".join(map(self.parameter, function.body.arguments))
        self.label = "entry"
        if self._line_tables:
            subprogram, first = self._line_tables.enter(function, self.symbols[function])
            suffix, self._place = f"{suffix} !dbg {subprogram}", f", !dbg {first}"
        self.begin()
        self.region(function.body, None)
        self._place = ""
        heading = f"define {prefix} {self.result_type()} @{self.symbols[function]}({parameters})"
        return "\n".join(
            [f"{heading} nounwind {suffix} {{", "entry:", *self.entry, *self.lines, "}\n"]
        )

    def result_type(self) -> str:
        return self.returned(self.function.results)

    def begin(self) -> None:
        """Emit what comes before the ops of a function."""

    def define_helpers(self, module: Module, traits: str = "") -> str:
        for position, helper in enumerate(module.helpers):
            self.symbols[helper] = f"{symbol(helper.name)}_helper{position}"
        return "".join(self.define(helper, "internal", traits) for helper in module.helpers)

    def assemble(self, *definitions: str) -> str:
        tables = [self._line_tables.text()] if self._line_tables else []
        return "\n".join([*filter(None, self.top_level.values()), *definitions, *tables])

    def region(self, region: Region, parent: Op | None) -> None:
        lowerings, tables = self.lowerings, self._line_tables
        for op in region.ops:
            if tables and op.location and (place := tables.place(op.location)):
                self._place = f", !dbg {place}"
            if op.regions:
                self._control(op)
            elif op.kind is core.LEAVE:
                self._jump(self._ends[op.attributes["target"]], op.operands)
            elif op.kind is core.YIELD and parent is not None:
                self._jump(self._heads.get(parent) or self._ends[parent], op.operands)
            elif isinstance(results := lowerings.get(op.kind, _own_lowering)(self, op), str):
                self.names[op.results[0]] = results
            elif results:
                self.names.update(zip(op.results, results, strict=True))

    def _jump(self, to: tuple[str, _Edges], values: Sequence[Value]) -> None:
        to[1].append((self.label, list(map(self.name, values))))
        self.do(f"br label %{to[0]}")

    def _phis(self, receivers: Sequence[Value], edges: _Edges) -> list[str]:
        lines = []
        for position, value in enumerate(receivers):
            sources = ", ".join(f"[{names[position]}, %{label}]" for label, names in edges)
            lines.append(f"  {self.names[value]} = phi {self.type(value.type)} {sources}")
        return lines

    def _control(self, op: Op) -> None:
        end, edges = self._ends[op] = self.fresh("end"), []
        body = op.regions[0]
        if op.kind is core.IF:
            labels = self.fresh("then"), self.fresh("else")
            self.do(
                f"br {self.typed(*op.operands)}, label %{labels[0]}, label %{labels[1]}{_odds(op)}"
            )
            for label, region in zip(labels, op.regions, strict=True):
                self.start(label)
                self.region(region, op)
        elif op.kind is core.LOOP:
            head = self._heads[op] = self.fresh("loop"), []
            self._jump(head, op.operands)
            self.start(head[0])
            position = len(self.lines)
            self.names.update((argument, self.fresh()) for argument in body.arguments)
            self.region(body, op)
            self.lines[position:position] = self._phis(body.arguments, head[1])
        else:
            self.region(body, op)
        self.start(end)
        self.names.update((result, self.fresh() if edges else "poison") for result in op.results)
        self.lines += self._phis(op.results, edges) if edges else []


def _own_lowering(out: Emitter, op: Op) -> Sequence[str]:
    """For a kind of op that the back end does not know."""
    if op.kind.lowering is None:
        raise CompileError(
            f"The op {op.kind.name} has no lowering for this target.",
            "Declare it with one, or replace it in a pass or an overlay.",
            op.location,
        )
    return op.kind.lowering(out, op)


def _odds(op: Op) -> str:
    """Branch weights that keep a fault off the hot path."""
    rare = [region.ops[-1].attributes.get("rare", False) for region in op.regions]
    if rare[0] == rare[1]:
        return ""
    weights = ", ".join(f"i32 {1 if each else 9999}" for each in rare)
    return f', !prof !{{!"branch_weights", {weights}}}'
