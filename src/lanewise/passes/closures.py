"""Makes parameters, in place, of the values that recursive functions use from their callers."""

from __future__ import annotations

from lanewise.dialects import core
from lanewise.ir import Constant, Function, Module, Value


def close_functions(module: Module) -> Module:
    if not module.helpers:
        return module
    own = {function: function.values() for function in module.helpers}
    free: dict[Function, dict[Value, None]] = {function: {} for function in module.helpers}
    count = -1
    while count != (count := sum(map(len, free.values()))):
        for function, names in free.items():
            for op in function.body.walk():
                for value in (*op.operands, *free.get(op.attributes.get("callee"), ())):  # type: ignore[arg-type]
                    if not isinstance(value, Constant) and value not in own[function]:
                        names[value] = None
    for function in module.functions:
        inner = {value: Value(value.type) for value in free.get(function, ())}
        function.body.arguments += inner.values()
        for op in function.body.walk():
            extra = free.get(op.attributes["callee"], ()) if op.kind is core.CALL else ()
            op.operands = [inner.get(value, value) for value in (*op.operands, *extra)]
    return module
