"""IR as text for people to read. The same IR always gives the same text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from lanewise.ir.nodes import Constant, Function, Module, Op, Parameter, Region, Value


def show(module: Module) -> str:
    return "\n".join(line for function in module.functions for line in _Printer().all(function))


class _Printer:
    def __init__(self) -> None:
        self.names: dict[Value, str] = {}
        self.labels: dict[Op, str] = {}

    def all(self, function: Function) -> Iterator[str]:
        results = f" -> {', '.join(map(str, function.results))}" if function.results else ""
        yield f"function {function.name}({self.define(function.body.arguments)}){results}:"
        yield from self.region(function.body, "  ")
        yield ""

    def define(self, values: Sequence[Value]) -> str:
        for value in values:
            name = value.name if isinstance(value, Parameter) else len(self.names)
            self.names[value] = f"%{name}"
        return ", ".join(f"{self.names[value]}: {value.type}" for value in values)

    def text(self, item: Any) -> str:
        if isinstance(item, Constant):
            return repr(item.number)
        if isinstance(item, Value):
            return self.names.get(item, "%undefined")
        if isinstance(item, Op):
            return self.labels[item]
        if isinstance(item, bytes):
            return f"<{len(item)} bytes>"
        return item.name if isinstance(item, Function) else str(item)

    def region(self, region: Region, indent: str) -> Iterator[str]:
        for op in region.ops:
            parts = [self.text(operand) for operand in op.operands]
            parts += [f"{key}={self.text(item)}" for key, item in op.attributes.items()]
            results = f"{self.define(op.results)} = " if op.results else ""
            line = f"{indent}{results}{op.kind.name} {', '.join(parts)}".rstrip()
            if op.regions:
                self.labels[op] = f"^{len(self.labels)}"
                arguments = self.define(op.regions[0].arguments)
                line += f" {self.labels[op]}{f'({arguments})' if arguments else ''}:"
            yield line
            for position, inner in enumerate(op.regions):
                if position:
                    yield f"{indent}else:"
                yield from self.region(inner, indent + "  ")
