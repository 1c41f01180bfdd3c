"""The part of VectorDistribute that takes attention: a block's queries walk the keys."""

from __future__ import annotations

import math

from lanewise.fusion.planning.expressions import Dispatch, Op
from lanewise.fusion.planning.indices import live, size_of
from lanewise.fusion.strategies.schedule import Schedule, covering, innermost, numbers
from lanewise.fusion.strategies.tile_and_fuse import operand_type, precision_for
from lanewise.language.scalars import cdiv
from lanewise.targets import Target

_WIDEST, _WIDEST_BYTES = 256, 512
# The queries of a block and the keys of a step, by the bytes of an element and of a head.
_FOR_WARPGROUPS = {
    (2, 128): (192, 128),
    (2, 256): (128, 128),
    (2, 512): (128, 64),
    (4, 256): (128, 64),
    (4, 512): (128, 32),
}
_FOR_A_CPU = 96, 128
_LEAST_KEYS, _MOST_PARTS, _MOST_WASTE = 512, 32, 1.1


def schedule(dispatch: Dispatch, target: Target) -> Schedule | str:
    (attend,), keys = dispatch.of(Op.ATTEND), set(dispatch.columns)
    scores, values = attend.operands
    queries = set(live(scores.axes - values.axes - keys))
    for product in dispatch.of(Op.DOT):
        keyed = [each for each in product.operands if each.axes & keys]
        if product not in attend.heavy or len(keyed) != 1:
            return "it has a product that is not one of queries and keys"
        queries -= keyed[0].axes
    rows = sorted(queries, key=lambda axis: axis.size)[-1:]
    columns = innermost(values.axes - scores.axes - keys, dispatch.stores[0].access, 1)
    size, depths = (
        operand_type(attend).itemsize,
        [size_of(p.detail.axes) for p in dispatch.of(Op.DOT)],
    )
    width = covering(size_of(columns), 16, min(_WIDEST, _WIDEST_BYTES // size))
    head = covering(max(width, sum(depths)), 64, _WIDEST) * size
    if not target.register_bytes:
        height, step = _FOR_A_CPU
    elif target.has("wgmma_f16") and len(depths) == 1 and (size, head) in _FOR_WARPGROUPS:
        height, step = _FOR_WARPGROUPS[size, head]
        # Tall tiles are the faster by less than a short sequence would waste of them.
        if cdiv(size_of(rows), height) * height > _MOST_WASTE * cdiv(size_of(rows), 128) * 128:
            height = 128
        if size > 2 and size_of(dispatch.rows) // width < height * target.processors // 2:
            height = 64  # Half of the chip would be idle.
    else:
        height = 64 if head * 192 <= target.shared_bytes else 16
        step = 64 if head <= 128 else 32 if head * 160 < target.shared_bytes else 16
    tile, sizes = (
        (min(height, covering(size_of(rows), 16)), width),
        (size_of(rows), size_of(columns)),
    )
    count = size_of(dispatch.rows) // math.prod(sizes) * math.prod(map(cdiv, sizes, tile))
    # Where queries are too few to fill the chip, several blocks share the keys.
    slots = target.processors * (2 if target.register_bytes and tile[0] < 64 else 1)
    least_keys = _LEAST_KEYS // (2 if size > 2 and target.register_bytes else 1)
    parts = max(min(slots // count, size_of(keys) // least_keys, _MOST_PARTS), 1)
    axes, precision = numbers(dispatch, rows, columns), precision_for([attend], target)
    return Schedule(tile, axes, step, parts=parts, precision=precision)
