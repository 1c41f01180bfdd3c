"""What each reduction carries from one element to the next."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lanewise.frontend.dtypes import INT32, DType
from lanewise.fusion.planning.expressions import Dispatch, Expression, Op
from lanewise.fusion.writing.source import spelt, working


class Reduction(NamedTuple):
    """`operation` is one of `library.combine`. The others have an item for each carried tile."""

    operation: str
    operands: tuple[Expression | None, ...]  # None stands for 1.
    kinds: tuple[DType, ...]
    results: tuple[Expression | None, ...]

    def neutral(self) -> list[float]:
        """What an element beyond the end of a row counts as."""
        first, sign = self.kinds[0], 1 if self.operation.endswith("min") else -1
        if self.operation in ("sum", "prod"):
            return [int(self.operation == "prod")]
        if first.kind == "i" and self.operands[0]:
            first = self.operands[0].dtype  # A load must be able to give it.
        lowest = first.part.highest if sign > 0 else first.part.lowest
        value = sign * np.inf if first.kind == "f" else lowest
        return [value, 0][: len(self.kinds)]

    def identities(self) -> list[str]:
        values = self.neutral()
        if self.operation.endswith("logsum"):  # Infinity less itself would be NaN.
            values[0] = float(np.finfo(self.kinds[0].scalar_type).min)
        return [f"cast({spelt(x)}, '{kind}')" for x, kind in zip(values, self.kinds, strict=True)]


def _carried(dtype: DType) -> DType:
    """Narrow integers would be unpacked and packed again in each trip."""
    return INT32 if dtype.kind in "iu" and dtype.itemsize < 4 else working(dtype)


def of_one(expression: Expression) -> Reduction:
    """That of a reduction or a scan."""
    operation, operands = expression.detail.operation, expression.operands
    if expression.op is Op.SCAN:
        return Reduction(operation, operands, (working(expression.dtype),), (expression,))
    if len(operands) == 1:
        return Reduction(operation, operands, (_carried(expression.dtype),), (expression,))
    kinds = tuple(_carried(each.dtype) for each in operands)
    return Reduction(operation, operands, kinds, (None, expression))


def passes(dispatch: Dispatch, online: bool) -> list[list[Reduction]]:
    """Those that do not need each other share a pass along the rows.

    With `online`, so do a maximum and the sum of the exponentials that it keeps in range.
    """
    pairs = dispatch.online_sums if online else {}
    levels, found = dict[Expression, int](), dict[int, list[Reduction]]()
    for each in dispatch.heavy:
        needed = (pairs[each].top if each in pairs else each).heavy
        levels[each] = max((levels[e] + (e.op is Op.REDUCE) for e in needed), default=0)
        if each in pairs:
            top, powers = pairs[each]
            operation = "rough logsum" if powers.dtype.narrow_float else "logsum"
            own = Reduction(
                operation, (top.operands[0], None), (working(top.dtype),) * 2, (top, each)
            )
            found.setdefault(levels[each], []).append(own)
        elif each.op is Op.REDUCE and all(each is not pair.top for pair in pairs.values()):
            found.setdefault(levels[each], []).append(of_one(each))
    return [found[level] for level in sorted(found)]
