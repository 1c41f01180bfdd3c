"""A vector path with no masks, for the strands that are clear of every edge.

A guard such as `0 < j < width - 1`, or a clamp, nearly always goes the same way in all lanes. A
first copy of the kernel counts on that, and tests only the two outer lanes. If they differ, the
strand starts again in the general copy. So guesses are made only until memory is first written.
"""

from __future__ import annotations

from typing import Any

from lanewise.dialects import core
from lanewise.ir import Constant, Effect, Function, Module, Op, Value
from lanewise.passes.divergence import Divergence
from lanewise.passes.vectorize import Vectorizer, lane_strides

_GUESSES = (core.COMPARE, core.MINIMUM, core.MAXIMUM)
_MOST_OPS = 400
_OPS_PER_ACCESS = 25  # With more, the masks are a small part of the work.


def _guessable(function: Function) -> set[Op]:
    found = set()
    for op in function.body.walk():
        soon = op.walk() if op.kind is core.LOOP else (op,)
        if any(each.kind.effects & (Effect.WRITES | Effect.ORDERS) for each in soon):
            break
        if op.kind in _GUESSES and op.operands[0].type.integer and op.operands[0].type.bits >= 32:
            found.add(op)
    return found


def hopeful_strides(function: Function, lanes: int) -> Divergence:
    return lane_strides(function, lanes, _guessable(function))


def mostly_streams(function: Function) -> bool:
    """Whether it is short, and does little besides touching consecutive elements."""
    ops = list(function.body.walk())
    if len(ops) > _MOST_OPS or any(op.kind.effects & Effect.ORDERS for op in ops):
        return False
    stride = hopeful_strides(function, 1).stride
    strides = [stride(op.operands[0]) for op in ops if op.kind in (core.LOAD, core.STORE)]
    return None not in strides and sum(map(bool, strides)) * _OPS_PER_ACCESS >= len(ops)


def with_interior(module: Module, general: Vectorizer, interior: Interior) -> Module:
    result = general.module(module)
    result.kernel.body.ops[:0] = interior.module(module).kernel.body.ops
    return result


class Interior(Vectorizer):
    """It takes `hopeful_strides`."""

    def function(self, old: Function, new: Function) -> None:
        self.attempt = core.block(self.build)
        with self.build.inside(self.attempt.regions[0]):
            self.ops(old.body.ops)

    def require(self, condition: Value) -> None:
        with core.when(self.build, core.invert(self.build, condition)):
            self.build.emit(core.LEAVE, target=self.attempt, rare=True)

    def copy(self, op: Op) -> Any:
        if op not in self.divergence.guessed:
            return super().copy(op)
        build = self.build
        strided, uniform = sorted(op.operands, key=lambda old: self.stride(old) == 0)
        first, limit = self.get(strided), self.get(uniform)
        type_: Any = first.type
        span = (self.stride(strided) or 0) * (self.lanes - 1)
        last = build(core.ADD, first, Constant(type_, type_.wrap(span)))
        low, high = (first, last) if span > 0 else (last, first)
        self.require(core.compare(build, low, "<", high))  # No lane has wrapped.
        if op.kind is core.MINIMUM:
            self.require(core.compare(build, high, "<=", limit))
        elif op.kind is core.MAXIMUM:
            self.require(core.compare(build, low, ">=", limit))
        else:
            self.require(self.same_outcome(op, strided is op.operands[0], low, high, limit))
            return super().copy(op)
        return first

    def same_outcome(self, op: Op, on_left: bool, low: Value, high: Value, limit: Value) -> Value:
        predicate = op.attributes["predicate"]
        # Whether a lane that equals the limit goes with those below it, or with those above it.
        goes_below = predicate in (("<=", ">") if on_left else (">=", "<"))
        goes_above = not goes_below and predicate not in ("==", "!=")
        below = core.compare(self.build, high, "<=" if goes_below else "<", limit)
        above = core.compare(self.build, low, ">=" if goes_above else ">", limit)
        return self.build(core.OR, below, above)
