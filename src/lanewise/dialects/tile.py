"""What a whole block does with tiles. `lanewise.tiling` turns these ops into those of threads.

Tiles come first among an op's operands. Its `body` is the code for one element, and what that uses
from outside comes after them.
"""

from __future__ import annotations

from lanewise.ir import Effect, Op, OpKind, Value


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
