"""What a whole block does with tiles. `lanewise.tiling` turns these ops into those of threads.

Tiles come first among an op's operands. What its `body` uses from outside comes after them.
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.dialects import core
from lanewise.ir import Builder, Constant, Effect, Op, OpKind, Region, Value


class Body:
    """Scalar code that an op runs for each element. It is traced once, and copied for each."""

    def __init__(self, region: Region, results: Sequence[Value]) -> None:
        self.region, self.results = region, results
        self.ops = list(region.walk())
        own = {*region.arguments, *(value for op in self.ops for value in op.results)}
        own.update(value for op in self.ops for inner in op.regions for value in inner.arguments)
        used = [*(value for op in self.ops for value in op.operands), *results]
        outside = (value for value in used if value not in own and not isinstance(value, Constant))
        self.captured = list(dict.fromkeys(outside))
        self.harmless = all(map(_is_harmless, self.ops))  # Whether it can run on any values.

    def copy(
        self, build: Builder, captured: Sequence[Value], arguments: Sequence[Value]
    ) -> list[Value]:
        """Emit it, and give its results."""
        values = dict(zip(self.captured, captured, strict=True))
        values.update(zip(self.region.arguments, arguments, strict=True))
        _copy(build, self.region, values, {})
        return [values.get(value, value) for value in self.results]

    def __repr__(self) -> str:
        return f"({' '.join(op.kind.name for op in self.ops)})"


def _is_harmless(op: Op) -> bool:
    if op.kind is core.LOAD:
        return "roots" not in op.attributes  # It reads a table of constants.
    effects = op.kind.effects & ~(Effect.CONTROL | Effect.TERMINATES)
    return not effects and op.kind not in (core.INDEX, *core.LOOPS)


def _copy(build: Builder, region: Region, values: dict[Value, Value], ops: dict[Op, Op]) -> None:
    for op in region.ops:
        operands, attributes = [values.get(value, value) for value in op.operands], op.attributes
        if op.kind.fold and (folded := op.kind.fold(operands, op.result.type, attributes)):
            values[op.result] = folded
            continue
        if op.kind is core.LEAVE:
            attributes = attributes | {"target": ops[attributes["target"]]}
        new = ops[op] = Op(op.kind, operands, attributes, op.location)
        build.region.ops.append(new)
        for result in op.results:
            values[result] = new.add_result(result.type)
        if op.regions:
            new.regions = [Region([Value(v.type) for v in each.arguments]) for each in op.regions]
            for old, fresh in zip(op.regions, new.regions, strict=True):
                values.update(zip(old.arguments, fresh.arguments, strict=True))
                with build.inside(fresh):
                    _copy(build, old, values, ops)


def _kind(name: str, effects: int = 0) -> OpKind:
    return OpKind(f"tile.{name}", "*", "?", Effect.READS | effects)


INDICES = _kind("indices")  # 0, 1, 2 and so on, as int64.
# `body` of each element. The operands have the rank of the result, and broadcast to its `shape`.
# `site` is that of a check in the body, if it has one, and keeps the op from being removed.
MAP = _kind("map")
VISIT = _kind("visit", Effect.WRITES)  # MAP, with a body that must run once for each element.

RESHAPE = _kind("reshape")
TRANSPOSE = _kind("transpose")  # Axis k of the result is axis `order[k]` of the operand.
SLICE = _kind("slice")  # `ranges` has one for each axis.
CONCATENATE = _kind("concatenate")  # Along `axis`.
ITEM = _kind("item")  # The parts of the one element of a tile.

# `body` takes an element of each tile twice, and is associative and commutative. `identity` changes
# nothing. A reduction leaves its `axes` with a size of 1.
REDUCE = _kind("reduce")
SCAN = _kind("scan")  # Along `axis`, including each element itself.
# Along the last axis, NaN counting as the largest. A second tile breaks ties, and moves along.
SORT = _kind("sort")
DOT = _kind("dot")  # (a, b) or (a, b, sum). With `rough`, the hardware's shortcuts are allowed.

# `window` says how to rebuild, from the other operands, the part of an array that is accessed.
LOAD = _kind("load")
STORE = _kind("store", Effect.WRITES)  # Of a tile, under a second one if there is a mask.

VIEWS = (RESHAPE, TRANSPOSE, SLICE)
ALL = frozenset(kind for kind in globals().values() if isinstance(kind, OpKind))


def is_tile(value: Value) -> bool:
    return value.type.kind == "t"


def tiles_of(op: Op) -> list[Value]:
    return [value for value in op.operands if is_tile(value)]


def scalars_of(op: Op) -> list[Value]:
    return [value for value in op.operands if not is_tile(value)]
