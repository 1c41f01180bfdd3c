"""VectorDistribute takes reductions, scans and their chains, and attention.

A block has a few rows. If it cannot hold them, a cluster does, or it goes along them once for each
link of the chain. Where rows are too few to fill the chip, several blocks share each.
"""

from __future__ import annotations

from dataclasses import replace

from lanewise.fusion.planning.expressions import Dispatch, Op
from lanewise.fusion.planning.indices import Axis, live, size_of
from lanewise.fusion.strategies.schedule import (
    Schedule,
    blocks,
    covering,
    innermost,
    largest,
    numbers,
    width_for,
)
from lanewise.fusion.strategies.tile_and_fuse import operand_type, precision_for
from lanewise.targets import Target

# In 32-bit words: the most of a row that a block holds, and what each of a cluster holds if it can.
_HELD, _PART_OF_A_ROW, _LARGEST_CLUSTER = 32768, 8192, 8
_WORDS_IN_A_WARP, _WARPS_IN_A_PROCESSOR = 1024, 32
_LEAST_RUN, _BLOCKS_FOR_A_PROCESSOR, _LEAST_TRIPS = 16, 4, 4
_SMALL_JOB = 1 << 17  # With no more elements, a second kernel costs more than idle processors.


def schedule(dispatch: Dispatch, target: Target) -> Schedule | str:
    if dispatch.of(Op.ATTEND):
        return _attention(dispatch, target)
    if dispatch.of(Op.DOT):
        return "a product of matrices needs tiles of both its operands"
    if not dispatch.heavy:
        return "there is no reduction or scan"
    wide = [
        each for each in largest(dispatch.accesses) if each.address.axes & set(dispatch.columns)
    ]
    access = next(iter(wide), dispatch.stores[0].access)
    columns = dispatch.columns
    if not dispatch.of(Op.SCAN):
        columns = innermost(columns, access, _LEAST_RUN)
    elif columns[-1].size >= _LEAST_RUN:
        columns = columns[-1:]
    if (dense := access.dense_axis()) in dispatch.rows and dense is not None:
        return _across_rows(dispatch, target, dense, columns)
    return _along_rows(dispatch, target, sorted(dispatch.rows, key=lambda a: a.size)[-1:], columns)


def _words(dispatch: Dispatch) -> int:
    """Those of the widest element that is held for each column."""
    held = (
        e for e in dispatch.expressions if e.axes & set(dispatch.columns) or e in dispatch.heavy
    )
    return max(1, *(each.dtype.itemsize // 4 for each in held if each.op is not Op.POSITION))


def _along_rows(
    dispatch: Dispatch, target: Target, rows: list[Axis], columns: list[Axis]
) -> Schedule | str:
    length, words, on_gpu = size_of(columns), _words(dispatch), bool(target.register_bytes)
    axes, is_scan = numbers(dispatch, rows, columns), bool(dispatch.of(Op.SCAN))
    usual = (2048 if on_gpu else 1024) // words
    if columns == dispatch.columns:
        if length <= (_PART_OF_A_ROW // words if dispatch.is_chain or is_scan else usual):
            width = width_for(length)
            return Schedule(
                (max(usual // covering(width), 1) if rows else 1, width), axes, resident=True
            )
        if dispatch.is_chain and not is_scan and (held := _long_rows(dispatch, target, axes)):
            return held
    if (
        is_scan
        and on_gpu
        and size_of(dispatch.rows) < 2 * target.processors
        and not dispatch.is_chain
    ):
        return _in_trips(
            dispatch,
            target,
            Schedule((1, 2 * _PART_OF_A_ROW // words), axes, warps=8, occupancy=2),
            1,
        )
    width = covering(length, most=usual)
    return _in_trips(dispatch, target, Schedule((usual // width if rows else 1, width), axes), 1)


def _long_rows(
    dispatch: Dispatch, target: Target, axes: tuple[tuple[int, ...], ...]
) -> Schedule | None:
    """A row fills much of a processor's registers, or those of several."""
    length, words = size_of(dispatch.columns), _words(dispatch)
    if not target.register_bytes:
        return (
            Schedule((1, width_for(length)), axes, resident=True)
            if length * words <= _HELD
            else None
        )
    # Each other array along the rows takes registers too.
    arrays = {each.buffer for each in dispatch.loads if each.address.axes & set(dispatch.columns)}
    room, cluster = _HELD // words // (1 if len(arrays) < 2 else 2), 1
    if length > room and target.has("barrier_cluster"):
        cluster = covering(blocks(length * words, _PART_OF_A_ROW), most=_LARGEST_CLUSTER)
    width = (
        blocks(length, cluster * _WORDS_IN_A_WARP) * _WORDS_IN_A_WARP
        if cluster > 1
        else width_for(length)
    )
    if width > room:
        return None
    warps = covering(width * words // _WORDS_IN_A_WARP // (2 if cluster > 1 else 1), 4, 32)
    occupancy = max(
        _WARPS_IN_A_PROCESSOR * room * words // _HELD // warps // (2 if cluster > 1 else 1), 1
    )
    ahead = (
        blocks(target.processors * occupancy, cluster)
        if dispatch.rows and target.has("cp_async_bulk")
        else 0
    )
    return Schedule((1, width), axes, 0, True, cluster, ahead, warps=warps, occupancy=occupancy)


def _across_rows(
    dispatch: Dispatch, target: Target, row: Axis, columns: list[Axis]
) -> Schedule | str:
    """Neighbours in memory are in different rows, so the tile has the rows as its last axis."""
    words, on_gpu = _words(dispatch), bool(target.register_bytes)
    axes, elements = numbers(dispatch, columns, [row]), (4096 if on_gpu else 2048) // words
    is_serial = bool(dispatch.is_chain or dispatch.of(Op.SCAN))
    length, least = width_for(size_of(columns)), covering(row.size, most=32)
    room = _HELD // 2 // words if dispatch.is_chain else elements
    if columns == dispatch.columns and length * least <= room:
        height = covering(row.size, least, max(elements // 2 // covering(length), least))
        return Schedule((length, height), axes, resident=True)
    height = covering(row.size, most=((128, 32) if on_gpu else (1024, 64))[is_serial])
    return _in_trips(dispatch, target, Schedule((elements // height, height), axes), 0)


def _in_trips(dispatch: Dispatch, target: Target, plain: Schedule, along: int) -> Schedule | str:
    """`plain`, with more blocks to a row if that is needed to fill the chip."""
    count = blocks(size_of(dispatch.rows), plain.tile[1 - along])
    trips = blocks(size_of(dispatch.columns), plain.tile[along])
    wanted = _BLOCKS_FOR_A_PROCESSOR * target.processors // count
    scans = dispatch.of(Op.SCAN)
    if dispatch.is_chain or (scans and dispatch.of(Op.REDUCE)):
        is_small = size_of(dispatch.rows) * size_of(dispatch.columns) <= _SMALL_JOB
        if is_small or 2 * count >= target.processors:
            return plain
        return "the chip cannot hold a row, and there are too few rows to fill it"
    if scans:
        # Blocks of a processor do not run side by side, so they cannot wait for each other.
        can_wait = target.register_bytes and all(each.dtype.kind != "c" for each in scans)
        alone = plain.tile[1 - along] == 1 and len(dispatch.columns) == 1
        return replace(plain, parts=trips) if can_wait and alone and wanted > 1 else plain
    return replace(plain, parts=max(min(wanted, trips // _LEAST_TRIPS), 1))


def _attention(dispatch: Dispatch, target: Target) -> Schedule | str:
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
    dtype, width = operand_type(attend), covering(size_of(columns), 16, 256)
    depths = [size_of(each.detail.axes) for each in dispatch.of(Op.DOT)]
    row_bytes = covering(max(width, sum(depths)), most=256) * dtype.itemsize
    if not target.register_bytes:
        height, step = 96, 128
    elif dtype.itemsize == 2 and target.has("wgmma_f16") and len(depths) == 1:
        height, step = (
            (128, 64) if row_bytes > 256 else (192, 128) if row_bytes <= 128 else (128, 128)
        )
    elif target.has("wgmma_f16") and row_bytes <= 512 and dtype.itemsize == 4 and len(depths) == 1:
        height, step = 128, 32
    else:
        height = 64 if row_bytes * 192 <= target.shared_bytes else 16
        step = 64 if row_bytes <= 128 else 32 if row_bytes * 160 < target.shared_bytes else 16
        width = min(width, 512 // dtype.itemsize)
    height = min(height, covering(size_of(rows), 16))
    precision = precision_for([attend], target)
    return Schedule((height, width), numbers(dispatch, rows, columns), step, precision=precision)
