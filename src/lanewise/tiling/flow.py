"""Where each op of a tile kernel is, who uses each value, and what both depend on."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from lanewise.diagnostics import CompileError
from lanewise.dialects import core, gpu, tile
from lanewise.ir import Constant, Effect, Function, Op, Parameter, Region, Value
from lanewise.language import alignment
from lanewise.passes.perseverance import can_pass_over
from lanewise.targets import launch_record

# What something can depend on.
POSITION = 7  # The block's, with a bit for each axis.
THREAD = 8
LATE = 16  # A tile, or memory that the kernel changes. Nothing can run ahead of that.

# What has an effect, but gives all threads of the block the same result if only one does it.
ONCE = frozenset(
    {core.STORE, core.ATOMIC, core.COMPARE_EXCHANGE, core.ATOMIC_LOAD, core.ATOMIC_STORE}
    | {core.PRINT, core.BREAKPOINT}
)
_KEEP_SIGN = (core.ADD, core.MULTIPLY, core.FLOOR_DIVIDE, core.MODULO, core.MINIMUM, core.MAXIMUM)
_DEPTH = 10
Escapes = dict[Op | None, int]  # For each target of a jump, what decides whether it is taken.


class Flow:
    """`is_stable` says whether a scalar load gives the same at any time."""

    def __init__(self, kernel: Function, is_stable: Callable[[Op], bool]) -> None:
        self.ops = list(kernel.body.walk())
        self.order = {op: number for number, op in enumerate(self.ops)}
        self.sources = core.sources(kernel.body)
        self.users: dict[Value, list[Op]] = {}
        self.parent: dict[Op, Op | None] = dict.fromkeys(kernel.body.ops)
        self.region: dict[Op, Region] = dict.fromkeys(kernel.body.ops, kernel.body)
        for op in self.ops:
            for value in op.operands:
                self.users.setdefault(value, []).append(op)
            for region in op.regions:
                self.parent.update(dict.fromkeys(region.ops, op))
                self.region.update(dict.fromkeys(region.ops, region))
            if op.kind is core.FOR:
                del self.sources[op.regions[0].arguments[0]][1]  # It never takes the stop.
        self.tile_ops = [op for op in self.ops if op.kind in tile.ALL]
        self.control: dict[Op, int] = {}  # What decides whether each op runs.
        self._depends: dict[Value, int] = {}
        self._inside: dict[Op, int] = {}  # What decides whether a loop makes another trip.
        self._is_stable, self._changed = is_stable, True
        while self._changed:
            self._changed = False
            self._walk(kernel.body, 0)
        self.has_thread_code = any(each & THREAD for each in self._depends.values()) or any(
            map(_is_about_threads, self.ops)
        )
        self._refuse_divergence()

    def depends(self, *values: Value) -> int:
        found = 0
        for value in values:
            found |= self._depends.get(value, 0)
        return found

    def varies(self, op: Op) -> int:
        """What decides whether `op` runs, and what it is given."""
        return self.control[op] | self.depends(*op.operands)

    def _note(self, values: Sequence[Value], mask: int) -> None:
        for value in values:
            if mask & ~(old := self._depends.get(value, 0)):
                self._depends[value], self._changed = old | mask, True

    def _own(self, op: Op) -> int:
        if op.kind is gpu.BLOCK_ID:
            return 1 << int(op.attributes["axis"])
        if op.kind is core.LOAD:
            return 0 if self._is_stable(op) else LATE
        if op.kind in ONCE or op.kind in tile.ALL:
            return LATE
        varies = op.kind.effects & (Effect.PER_THREAD | Effect.CONVERGENT)
        return THREAD if varies or op.kind is gpu.WARP_ID else 0

    def _walk(self, region: Region, control: int) -> Escapes:
        escapes: Escapes = {}
        for op in region.ops:
            here = control
            for mask in escapes.values():
                here |= mask
            self.control[op] = here
            if op.regions:
                for target, mask in self._enter(op, here).items():
                    escapes[target] = escapes.get(target, 0) | mask
            elif op.kind in (core.YIELD, core.LEAVE):
                receivers = core.destination(op, self.parent[op])
                for value, receiver in zip(op.operands, receivers, strict=True):
                    self._note([receiver], self.depends(value) | here)
            else:
                self._note(op.results, self.depends(*op.operands) | self._own(op))
            if op.kind in (core.LEAVE, core.EXIT):
                target = op.attributes.get("target")
                escapes[target] = escapes.get(target, 0) | here
        return escapes

    def _enter(self, op: Op, control: int) -> Escapes:
        deciding = core.deciding(op)
        control |= self.depends(*deciding) | self._inside.get(op, 0)
        if op.kind in core.LOOPS:
            for value, receiver in zip(op.operands[len(deciding) :], core.carried(op), strict=True):
                self._note([receiver], self.depends(value))
        if op.kind is core.FOR:
            self._note(op.regions[0].arguments[:1], self.depends(*deciding))
            for value, result in zip(core.carried(op), op.results, strict=True):
                self._note([result], self.depends(value))
        escapes: Escapes = {}
        for region in op.regions:
            for target, mask in self._walk(region, control).items():
                escapes[target] = escapes.get(target, 0) | mask
                if op.kind in core.LOOPS and mask & ~self._inside.get(op, 0):
                    self._inside[op], self._changed = self._inside.get(op, 0) | mask, True
        escapes.pop(op, None)
        return escapes

    def _refuse_divergence(self) -> None:
        for op in self.ops:
            if op.kind in tile.ALL or tile.tiles_of(op):
                given = op.operands if op.kind in tile.ALL else ()
                if (self.control[op] | self.depends(*given)) & THREAD:
                    raise CompileError(
                        "All threads of a block work on a tile together, but this depends on "
                        "something that differs between them.",
                        "Pass data from thread code to tile code through a shared array.",
                        op.location,
                    )

    def ancestors(self, op: Op) -> Iterator[Op]:
        while (outer := self.parent[op]) is not None:
            yield (op := outer)

    def loops(self, op: Op) -> list[Op]:
        """Those around `op`, the innermost first."""
        return [each for each in self.ancestors(op) if each.kind in core.LOOPS]

    def within(self, op: Op, region: Region) -> Op:
        """`op` or what encloses it, whichever is directly in `region`."""
        return next(each for each in (op, *self.ancestors(op)) if self.region[each] is region)

    def jumps_out(self, op: Op) -> bool:
        """Whether control can leave `op` other than by its end."""
        inner = set(op.walk())
        jumps = (each for each in inner if each.kind in (core.LEAVE, core.EXIT))
        return any(each.attributes.get("target") not in inner for each in jumps)

    def ends_thread(self, op: Op) -> bool:
        """Whether `op` is a failure that a thread cannot go on from."""
        return op.kind is core.FAULT and not can_pass_over(op, self.parent[op])

    def multiple_of(self, value: Value) -> int:
        return alignment.multiple_of(value, self.sources)

    def is_natural(self, value: Value, assumed: frozenset[Value] = frozenset()) -> bool:
        """Whether the index `value` is plainly never negative."""
        if isinstance(value, Constant | Parameter):
            return bool(value.number >= 0) if isinstance(value, Constant) else value.natural
        op = value.op
        if value in assumed or (op is not None and op.kind in (*gpu.IDS, core.INDEX)):
            return True
        if op is not None and op.kind is core.SELECT and len(assumed) <= _DEPTH:
            return all(self.is_natural(each, assumed | {value}) for each in op.operands[1:])
        if len(assumed) > _DEPTH or not (value in self.sources or (op and op.kind in _KEEP_SIGN)):
            return False
        parts = self.sources.get(value) or (op.operands if op else ())
        enough = any if op and op.kind is core.MAXIMUM else all
        return enough(self.is_natural(each, assumed | {value}) for each in parts)


def _uses_size(op: Op, first_word: int) -> bool:
    return any(isinstance(v, Parameter) and 0 <= v.word - first_word < 3 for v in op.operands)


def uses_global_ids(op: Op) -> bool:
    """Whether it takes one, or their number. Both count every thread that a block has."""
    return op.kind is gpu.GLOBAL_ID or _uses_size(op, launch_record.EXTENT)


def _is_about_threads(op: Op) -> bool:
    return _uses_size(op, launch_record.BLOCK) or uses_global_ids(op) or is_opaque(op)


def is_opaque(op: Op) -> bool:
    """Whether it is thread code that may touch any memory, or count on the block's size."""
    calls = op.kind in (core.CALL, core.CALL_LINKED, gpu.GRID_BARRIER)
    return calls or bool(op.kind.feature and op.kind.effects & Effect.OBSERVABLE)
