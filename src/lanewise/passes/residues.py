"""The low bits of integers and addresses in lane 0, from which the alignment of an access follows.

It takes lowered IR. Wrapping and narrowing leave low bits alone, so no range is needed.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from lanewise.dialects import core, gpu
from lanewise.ir import Constant, Function, Op, Parameter, Value
from lanewise.passes.divergence import Divergence

WIDEST_ACCESS = 16  # In bytes.


class Residue(NamedTuple):
    """A number is `rest` more than a multiple of `modulus`, which divides WIDEST_ACCESS."""

    modulus: int = 1
    rest: int = 0

    def plus(self, other: Residue) -> Residue:
        return Residue(min(self.modulus, other.modulus), self.rest + other.rest)

    def times(self, other: Residue) -> Residue:
        cross = self.modulus * other.modulus, self.modulus * other.rest, other.modulus * self.rest
        return Residue(math.gcd(WIDEST_ACCESS, *cross), self.rest * other.rest % WIDEST_ACCESS)


def _exactly(number: int) -> Residue:
    return Residue(WIDEST_ACCESS, number % WIDEST_ACCESS)


class Residues:
    def __init__(self, function: Function, divergence: Divergence) -> None:
        self._divergence = divergence
        self._found: dict[Value, Residue] = {}
        for op in function.body.walk():
            if len(op.results) == 1 and op.result.type.kind in "iup":
                self._found[op.result] = self._transfer(op)

    def alignment(self, access: Op, lane: int) -> int:
        """In bytes, of one lane's load or store."""
        pointer, declared = access.operands[0], int(access.attributes["alignment"])
        if (stride := self._divergence.stride(pointer)) is None:
            return declared
        return max(math.gcd(*self._of(pointer).plus(_exactly(lane * stride))), declared)

    def _of(self, value: Value) -> Residue:
        if isinstance(value, Constant) and value.type.integer:
            return _exactly(value.number)
        if isinstance(value, Parameter):
            return Residue(min(value.alignment, WIDEST_ACCESS))
        return self._found.get(value, Residue())

    def _transfer(self, op: Op) -> Residue:
        kind, known = op.kind, list(map(self._of, op.operands))
        if kind is gpu.LANE_ID:
            return _exactly(0)
        if kind is core.CAST:
            return known[0]
        if kind is core.ADD:
            return known[0].plus(known[1])
        if kind is core.SUBTRACT:
            return known[0].plus(known[1].times(_exactly(-1)))
        if kind is core.MULTIPLY:
            return known[0].times(known[1])
        if kind is core.OFFSET:
            return known[0].plus(known[1].times(_exactly(op.attributes["unit"])))
        if kind is core.DISPLACE:
            return known[0].plus(_exactly(op.attributes["bytes"]))
        if op in self._divergence.guessed:  # A clamp that has no effect.
            return known[self._divergence.stride(op.operands[0]) == 0]
        if op.operands and isinstance(last := op.operands[-1], Constant):
            if kind is core.RAW_SHIFT_LEFT:
                return known[0].times(_exactly(1 << last.number % 64))
            if kind is core.AND:
                return Residue(math.gcd(WIDEST_ACCESS, last.number))
        return Residue()
