"""How values and control flow differ between the lanes that run together.

A value's stride is the step from one lane to the next: 0 if it is uniform, and None if it follows
no such rule. A control op is divergent if lanes may reach its end by different paths or at
different times. It takes lowered IR.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from functools import cached_property

from lanewise.dialects import core, gpu
from lanewise.ir import Constant, Effect, Function, Op, Region, Value
from lanewise.ir.types import LOCAL

Stride = int | None
_LONGEST_STRIDE = core.HEADROOM // 64
_LOCAL_ALIGNMENT = 16
_KEEP_RUNS = frozenset(
    {core.ADD, core.SUBTRACT, core.AND, core.CAST, core.MINIMUM, core.MAXIMUM, core.ABSOLUTE}
    | {core.REMAINDER, core.SELECT}
)


class Divergence:
    """`seed` gives the stride of a thread's ids.

    Local arrays interleave the elements of `lanes` threads. If any is regrouped, there is no one
    size of element to go by, and each thread's array is in one piece.

    An op in `guessable` that compares a strided integer with a uniform one is taken to go the same
    way in all lanes. Whoever relies on that must check it, at each op in `guessed`.
    """

    def __init__(
        self,
        function: Function,
        seed: Callable[[Op], Stride],
        lanes: int = 1,
        guessable: Container[Op] = (),
    ) -> None:
        self.guessed: set[Op] = set()
        self._guessable = guessable
        self.strides: dict[Value, Stride] = {}
        self.divergent: set[Op] = set()
        self.enclosing: dict[Op, tuple[Op, ...]] = {}  # Of each terminator and convergent op.
        # Integers that have a stride of 1 except where they were clamped, wrapped or divided.
        self._nearly_unit: set[Value] = set()
        self._seed = seed
        self._in_one_piece = lanes > 1 and any(
            "regroups" in op.attributes for op in function.body.walk()
        )
        self.interleaved = 1 if self._in_one_piece else lanes
        self._changed = True
        while self._changed:
            self._changed = False
            self._region(function.body, ())

    @cached_property
    def leaky(self) -> set[Op]:
        """The control ops that some lanes can drop out of while others go on."""
        paths = map(self.crossed, self.enclosing)
        return {op for path in paths if not self.divergent.isdisjoint(path) for op in path}

    def stride(self, value: Value) -> Stride:
        return self.strides.get(value, 0)

    def is_often_consecutive(self, pointer: Value) -> bool:
        op = pointer.op
        if op is None or op.kind is not core.OFFSET:
            return False
        return self.stride(op.operands[0]) == 0 and op.operands[1] in self._nearly_unit

    def is_guarded(self, op: Op) -> bool:
        """Whether some lanes that are still running may not reach `op` with the others."""
        return not self.divergent.isdisjoint(self.enclosing[op])

    def crossed(self, op: Op) -> Sequence[Op]:
        """The control ops that a terminator leaves on its way, its target aside."""
        path = self.enclosing[op]
        if op.kind is core.LEAVE:
            return path[path.index(op.attributes["target"]) + 1 :]
        return path if op.kind is core.EXIT else ()

    def _receive(self, receivers: Sequence[Value], values: Sequence[Value], mixed: bool) -> None:
        for receiver, value in zip(receivers, values, strict=True):
            stride = None if mixed else self.stride(value)
            self._pass_on(value, receiver)
            if self.strides.setdefault(receiver, stride) not in (stride, None):
                self.strides[receiver] = None
                self._changed = True

    def _pass_on(self, source: Value, result: Value) -> None:
        if self.stride(source) == 1 or source in self._nearly_unit:
            self._nearly_unit.add(result)

    def _diverge(self, op: Op) -> None:
        if op not in self.divergent:
            self.divergent.add(op)
            self._changed = True

    def _region(self, region: Region, path: tuple[Op, ...]) -> None:
        for op in region.ops:
            kind = op.kind
            if kind.effects & (Effect.TERMINATES | Effect.CONVERGENT):
                self.enclosing[op] = path
            if op.regions:
                # A branch that says so is known to go the same way in all lanes of a warp.
                if (
                    kind is core.IF
                    and self.stride(op.operands[0]) != 0
                    and "uniform" not in op.attributes
                ):
                    self.divergent.add(op)
                if kind is core.LOOP:
                    self._receive(op.regions[0].arguments, op.operands, mixed=False)
                for inner in op.regions:
                    self._region(inner, (*path, op))
            elif kind is core.LEAVE:
                target = op.attributes["target"]
                if not self.divergent.isdisjoint(self.crossed(op)):
                    self._diverge(target)
                self._receive(target.results, op.operands, target in self.divergent)
            elif kind is core.YIELD:
                parent = path[-1]
                mixed = parent in self.divergent and parent.kind is not core.LOOP
                if parent.kind is core.IF and any(
                    r.ops[-1].kind is not kind for r in parent.regions
                ):
                    mixed = False
                self._receive(core.destination(op, parent), op.operands, mixed)
            else:
                if op.results:
                    self.strides.update(dict.fromkeys(op.results, self._transfer(op)))
                for operand in op.operands if kind in _KEEP_RUNS else ():
                    self._pass_on(operand, op.result)

    def _transfer(self, op: Op) -> Stride:
        kind = op.kind
        if kind in gpu.IDS:
            return self._seed(op)
        strides = [self.strides.get(operand, 0) for operand in op.operands]
        if op in self._guessable:
            self.guessed.discard(op)
            if 0 in strides and (step := strides[0] or strides[1]):
                self.guessed.add(op)
                return 0 if kind is core.COMPARE else step
        if kind is core.ALLOCATE:
            piece = -(-op.attributes["bytes"] // _LOCAL_ALIGNMENT) * _LOCAL_ALIGNMENT
            return int(piece if self._in_one_piece else op.attributes["unit"])
        if kind is gpu.BALLOT or (
            kind is gpu.SHUFFLE and op.attributes["mode"] == "index" and strides[1] == 0
        ):
            return 0
        if kind.effects & Effect.PER_THREAD or None in strides:
            return None
        if not any(strides):
            return 0
        first, last = strides[0] or 0, strides[-1] or 0
        if kind is core.OFFSET:
            interleaved = self.interleaved if op.result.type is LOCAL else 1
            return first + last * int(op.attributes["unit"]) * interleaved
        if kind is core.DISPLACE:
            return first
        stride = _integer_stride(op, first, last) if op.result.type.integer else None
        return stride if stride is not None and abs(stride) <= _LONGEST_STRIDE else None


def _integer_stride(op: Op, first: int, last: int) -> Stride:
    kind, left, right = op.kind, op.operands[0], op.operands[-1]
    if kind is core.ADD:
        return first + last
    if kind is core.SUBTRACT:
        return first - last
    if kind is core.NEGATE:
        return -first
    if kind is core.MULTIPLY and isinstance(left, Constant):
        return int(left.number * last)
    if kind in (core.MULTIPLY, core.RAW_SHIFT_LEFT) and isinstance(right, Constant):
        return int(first * (right.number if kind is core.MULTIPLY else 1 << right.number))
    if kind is core.CAST and left.type.integer:
        # Widening keeps the rule only if no lane, idle ones included, has wrapped.
        keeps = op.result.type.bits <= left.type.bits or (
            "roomy" in op.attributes and left.type.kind == "i"
        )
        return first if keeps else None
    return None


def all_ids_vary(op: Op) -> Stride:
    return None if op.kind.effects & Effect.PER_THREAD else 0


def best_axis(function: Function) -> int:
    """The axis of global ids along which neighbours most often touch neighbouring memory."""
    ops = list(function.body.walk())
    axes = sorted({op.attributes["axis"] for op in ops if op.kind is gpu.GLOBAL_ID})
    if len(axes) < 2:
        return int(axes[0]) if axes else 0
    weights = dict.fromkeys(
        (op for op in ops if op.kind in (core.LOAD, core.STORE, core.ATOMIC)), 1
    )
    for inner in (inner for op in ops if op.kind is core.LOOP for inner in op.walk()):
        if inner in weights:
            weights[inner] *= 8

    def scattered(axis: int) -> int:
        analysis = Divergence(function, lambda op: int(op.attributes.get("axis") == axis))
        return sum(
            weight * (1 if analysis.is_often_consecutive(op.operands[0]) else 4)
            for op, weight in weights.items()
            if analysis.stride(op.operands[0]) is None
        )

    return int(min(axes, key=scattered))
