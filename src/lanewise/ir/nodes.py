"""Values, ops, regions and functions.

A value is visible after its op, in the same region and in the regions nested there. It gets out of
a region only as a result of an enclosing op. Every region ends with exactly one terminator.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from lanewise.diagnostics import Location
from lanewise.ir.types import Type

next_serial = itertools.count().__next__


class Value:
    """The result of an op, or the argument of a region. Later values have higher serials."""

    __slots__ = ("op", "serial", "type")

    def __init__(self, type_: Type, op: Op | None = None) -> None:
        self.type = type_
        self.op = op
        self.serial = next_serial()


class Constant(Value):
    """A number, visible everywhere. A vector holds one number for all lanes, or a tuple."""

    __slots__ = ("number",)

    def __init__(self, type_: Type, number: Any) -> None:
        self.type = type_
        self.op = None
        self.serial = -1
        self.number = number


class Parameter(Value):
    """An input of a kernel, read from one 64-bit word of the launch record."""

    __slots__ = ("alignment", "name", "natural", "word")

    def __init__(
        self, type_: Type, word: int, name: str, *, natural: bool = False, alignment: int = 1
    ) -> None:
        super().__init__(type_)
        self.word = word
        self.name = name
        self.natural = natural  # A size, and so never negative.
        self.alignment = alignment


class Effect:
    """What an op does besides giving results. These are bits of `OpKind.effects`."""

    READS = 1
    WRITES = 2
    ORDERS = 4  # It takes part in ordering memory between threads.
    CONVERGENT = 8  # Its outcome depends on which threads reach it together.
    PER_THREAD = 16  # Equal operands do not give equal results in all threads.
    TERMINATES = 32
    CONTROL = 64  # It has regions.
    ACCESS = 128  # It is one thread's access through its pointers, which a bad index may drop.
    AWAITED = 256  # Other threads count on this one to run it, and its ending does not tell them.
    OBSERVABLE = WRITES | ORDERS | CONVERGENT | TERMINATES | CONTROL


class OpKind:
    """The one declaration of an op.

    `operands` has a letter for each operand, and ends with `*` if more of any type may follow:
    T is the type that all T operands share, B a bool, I any integer, P a pointer and A anything.
    `result` is T, B, P (the pointer operand's type), - for none, or ? if the emitter gives it.
    `fold` may return an existing value or a constant to stand in for the op.
    """

    __slots__ = (
        "effects",
        "feature",
        "fold",
        "lowering",
        "name",
        "operands",
        "result",
        "simulation",
    )

    def __init__(
        self, name: str, operands: str, result: str, effects: int = 0, feature: str = ""
    ) -> None:
        self.name = name
        self.operands = operands
        self.result = result
        self.effects = effects
        self.feature = feature
        self.fold: Callable[[Sequence[Value], Any, dict[str, Any]], Value | None] | None = None
        # An op that a package declares brings these along, since no back end's table has it.
        self.lowering: Callable[[Any, Op], Sequence[str]] | None = None
        self.simulation: Callable[..., list[Any]] | None = None

    def __repr__(self) -> str:
        return self.name


class Op:
    """One operation."""

    __slots__ = ("attributes", "kind", "location", "operands", "regions", "results")

    def __init__(
        self,
        kind: OpKind,
        operands: Sequence[Value],
        attributes: dict[str, Any],
        location: Location | None,
    ) -> None:
        self.kind = kind
        self.operands = operands
        self.attributes = attributes
        self.location = location
        self.results: list[Value] = []
        self.regions: Sequence[Region] = ()

    @property
    def result(self) -> Value:
        return self.results[0]

    def add_result(self, type_: Type) -> Value:
        self.results.append(Value(type_, self))
        return self.results[-1]

    def walk(self) -> Iterator[Op]:
        """This op and all that it encloses."""
        return _walk([self])


class Region:
    """A straight list of ops."""

    __slots__ = ("arguments", "ops")

    def __init__(self, arguments: Sequence[Value] = ()) -> None:
        self.arguments = list(arguments)
        self.ops: list[Op] = []

    @property
    def terminated(self) -> bool:
        return bool(self.ops and self.ops[-1].kind.effects & Effect.TERMINATES)

    def walk(self) -> Iterator[Op]:
        """Every op, each before those that it encloses."""
        return _walk(self.ops[:])


def _walk(ops: list[Op]) -> Iterator[Op]:
    pending = [iter(ops)]
    while pending:
        for op in pending[-1]:
            yield op
            if op.regions:
                for region in reversed(op.regions):
                    pending.append(iter(region.ops[:]))
                break
        else:
            pending.pop()


class Function:
    """A named region. Its arguments are the parameters."""

    __slots__ = ("body", "name", "results")

    def __init__(self, name: str, body: Region, results: Sequence[Type] = ()) -> None:
        self.name = name
        self.body = body
        self.results = list(results)

    def values(self) -> set[Value]:
        """All that it defines, at any depth."""
        ops = list(self.body.walk())
        regions = [self.body, *(region for op in ops for region in op.regions)]
        found = {value for op in ops for value in op.results}
        return found.union(*(region.arguments for region in regions))


class Module(NamedTuple):
    """A kernel, and the recursive functions that could not be inlined into it."""

    kernel: Function
    helpers: Sequence[Function] = ()

    @property
    def functions(self) -> list[Function]:
        return [self.kernel, *self.helpers]

    def walk(self) -> Iterator[Op]:
        return _walk([op for function in self.functions for op in function.body.ops])
