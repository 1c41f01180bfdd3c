"""VectorDistribute takes reductions, scans and their chains, and attention.

A block has a few rows. If it cannot hold them, a cluster does, or it goes along them once for each
link of the chain. Where rows are too few to fill the chip, several blocks share each.
"""

from __future__ import annotations

import math
from dataclasses import replace

from lanewise.fusion.planning.expressions import Access, Dispatch, Op
from lanewise.fusion.planning.indices import Axis, size_of
from lanewise.fusion.strategies import attention
from lanewise.fusion.strategies.schedule import (
    MOST_WASTE,
    SHORT,
    SMALL_JOB,
    TINY_JOB,
    Schedule,
    alignment_of,
    covering,
    innermost,
    numbers,
    phase,
    run_along,
    waste,
    width_for,
)
from lanewise.language.scalars import cdiv
from lanewise.targets import Target

# In 32-bit words: the most of a row that a block holds, and what each of a cluster holds if it can.
_HELD, _PART_OF_A_ROW, _LARGEST_CLUSTER = 32768, 8192, 8
_WORDS_IN_A_WARP, _WARPS_IN_A_PROCESSOR = 1024, 32
_WARPS_OF_CLUSTERS = 24  # Their threads hold twice as much, which just fits in 80 registers.
_LARGE_TILE = 4096  # Eight warps are then as fast as four, and their code compiles sooner.
_LEAST_RUN, _BLOCKS_FOR_A_PROCESSOR, _LEAST_TRIPS = 16, 4, 4
_MOST_TRIPS = 64  # A running sum's error grows with them, and a processor's parts cost little.
_SUMS_OF_A_CPU = 64  # The words that its registers carry along a short row.
_ROWS_OF_A_CPU = 64
_BYTES_UNDER_WAY = 32768  # What a processor must be loading to get its share of the bandwidth.
_TRIPS_TO_JOIN = 8  # Clearing a counter, and a last block's pass over the parts, take as long.
_LEAST_REALIGNED = 1024  # From there on, a tile has one row.
_IN_A_THREAD = 32  # Rows up to this length need no other thread.
_SECTORS_OF_A_BLOCK = 4096  # One processor reads so many in the time of a second pass.


def schedule(dispatch: Dispatch, target: Target) -> Schedule | str:
    if dispatch.of(Op.ATTEND):
        return attention.schedule(dispatch, target)
    if dispatch.of(Op.DOT):
        return "a product of matrices needs tiles of both its operands"
    if not dispatch.heavy:
        return "there is no reduction or scan"
    access, columns = run_along(dispatch)[0], dispatch.columns
    row = _dense_row(dispatch, access, target)
    on_gpu = target.register_bytes > 0
    most = _IN_A_THREAD // _words(dispatch) if on_gpu else SHORT
    if size_of(columns) <= most and _points(dispatch) > TINY_JOB:
        if on_gpu and (row or len(columns) > 1):
            return _in_threads(dispatch, access)
        if dispatch.is_chain and not (on_gpu or row):  # Each lane of a vector then has a row.
            axes = numbers(dispatch, columns, innermost(dispatch.rows, access, _ROWS_OF_A_CPU))
            return Schedule((size_of(columns), _ROWS_OF_A_CPU), axes, resident=True)
    if not dispatch.of(Op.SCAN):
        # With few rows, only more of the columns can fill a tile.
        least = _LARGE_TILE // 8 // size_of(dispatch.rows) if on_gpu else 0
        columns = innermost(columns, access, max(least, _LEAST_RUN))
    elif columns[-1].size >= _LEAST_RUN:
        columns = columns[-1:]
    if row and row.size < SHORT and not on_gpu and any(each.is_search for each in dispatch.heavy):
        return _along_rows(dispatch, target, [row], columns)  # So few rows would fill no vector.
    if row:
        return _across_rows(dispatch, target, row, columns)
    return _along_rows(dispatch, target, sorted(dispatch.rows, key=lambda a: a.size)[-1:], columns)


def _points(dispatch: Dispatch) -> int:
    return size_of(dispatch.rows) * size_of(dispatch.columns)


def _dense_row(dispatch: Dispatch, largest: Access, target: Target) -> Axis | None:
    """The axis of rows along which an array is dense. One row would use little of each sector."""
    accesses, points = [largest], _points(dispatch)
    if target.register_bytes and points > SMALL_JOB:
        accesses += (each for each in dispatch.accesses if size_of(each.address.axes) == points)
    return next((axis for each in accesses if (axis := each.dense_axis()) in dispatch.rows), None)


def _words(dispatch: Dispatch) -> int:
    """Those of the widest element that is held for each column."""
    along = (each for each in dispatch.expressions if each.axes & set(dispatch.columns))
    held = (each for each in (*along, *dispatch.heavy) if each.op is not Op.POSITION)
    sizes = (each.operands[0].dtype if each.is_search else each.dtype for each in held)
    return max(1, *(each.itemsize // 4 for each in sizes))


def _is_aligned(access: Access) -> bool:
    return alignment_of(access) % 16 == 0


def _slack(dispatch: Dispatch) -> int:
    """How far before a row its tile may start, if the rows are long and start anywhere."""
    (access, run), (column, *others) = run_along(dispatch), dispatch.columns
    written = {each.access.buffer for each in dispatch.stores}
    in_place = any(each.buffer in written for each in dispatch.loads)  # It reads beyond its row.
    if others or in_place or dispatch.of(Op.SCAN) or column.size <= _LEAST_REALIGNED:
        return 0
    own, size = phase(access, column, run), access.buffer.node.dtype.itemsize
    return run - 1 if own and math.gcd(run, own.start, *own.terms.values()) * size < 8 else 0


def _in_threads(dispatch: Dispatch, access: Access) -> Schedule:
    """Each thread has whole rows, such as the windows of a pooling."""
    length, rows = size_of(dispatch.columns), innermost(dispatch.rows, access, _LARGE_TILE // 8)
    widest = max(each.buffer.node.dtype.itemsize for each in dispatch.accesses)
    count = min(_IN_A_THREAD // _words(dispatch) // length, 32 // widest, run_along(dispatch)[1])
    count = min(count, size_of(dispatch.rows) // SMALL_JOB // 2, size_of(rows) // 128)
    height = 128 << max(count, 1).bit_length() - 1
    axes = numbers(dispatch, dispatch.columns, rows)
    return Schedule((length, height), axes, resident=True, warps=4)


def _along_rows(
    dispatch: Dispatch, target: Target, rows: list[Axis], columns: list[Axis]
) -> Schedule | str:
    words, on_gpu, is_scan = _words(dispatch), target.register_bytes > 0, bool(dispatch.of(Op.SCAN))
    usual, slack = (2048 if on_gpu else 1024) // words, _slack(dispatch) * on_gpu
    length, fits = size_of(columns) + slack, columns == dispatch.columns

    def tiled(width: int) -> Schedule:
        height = max(usual // covering(width), 1) if rows else 1
        return Schedule((height, width), numbers(dispatch, rows, columns), realigned=slack > 0)

    is_short = _SUMS_OF_A_CPU < length * words <= _LARGE_TILE
    if is_short and not (on_gpu or dispatch.is_chain or is_scan):
        # Only whole tiles are read in place, so the one at the end of a row should be small.
        return Schedule((1, _SUMS_OF_A_CPU // words), numbers(dispatch, rows, columns))
    if fits and length <= (_PART_OF_A_ROW // words if dispatch.is_chain or is_scan else usual):
        held = replace(tiled(width_for(length)), resident=True)
        if on_gpu and held.tile[0] > 1 and _points(dispatch) <= TINY_JOB:
            return replace(held, tile=(max(held.tile[0] // 8, 1), held.tile[1]), warps=4)
        if on_gpu and held.tile[0] > 1 and _points(dispatch) <= 2 * SMALL_JOB:
            return replace(held, tile=(held.tile[0] // 2, held.tile[1]), warps=4)
        if on_gpu and held.tile[0] > 1 and held.tile[1] % 3 == 0 and not is_scan:
            # Each thread then has three whole runs.
            return replace(held, tile=(2 * held.tile[0], held.tile[1]), warps=4)
        is_large = on_gpu and not is_scan and held.tile[1] * words >= _LARGE_TILE
        return replace(held, warps=8) if is_large else held
    if fits and dispatch.is_chain and not is_scan:
        if long := _long_rows(dispatch, target, tiled(length)):
            return long
    plain = tiled(covering(length, most=usual))
    if (
        is_scan
        and on_gpu
        and not dispatch.is_chain
        and size_of(dispatch.rows) < 2 * target.processors
    ):
        # Each part waits for others, so as much as can be must be on the chip meanwhile.
        room = _HELD // (2 if target.shared_bytes >= 4 * _HELD else 4)  # It may pass through there.
        room //= 1 if all(map(_is_aligned, dispatch.accesses)) else 2
        plain = replace(tiled(covering(length, most=room // words)), warps=8, occupancy=2)
    elif on_gpu and not is_scan and plain.tile[0] == 1:
        # Larger blocks fill the chip as well as more of them, and have no parts to join.
        rows_in_all, wider = size_of(dispatch.rows), 1
        is_worth_it = 3 * rows_in_all >= target.processors or length <= SMALL_JOB // 4
        most = min(8, length // plain.tile[1]) if is_worth_it else 1
        while 2 * wider <= most and wider * rows_in_all < _blocks_to_fill(dispatch, target, plain):
            wider *= 2
        plain = (
            replace(plain, tile=(1, wider * plain.tile[1]), warps=4 * wider) if wider > 1 else plain
        )
    return _in_trips(dispatch, target, plain, 1)


def _long_rows(dispatch: Dispatch, target: Target, whole: Schedule) -> Schedule | None:
    """A row fills much of a processor's registers, or those of several."""
    length, words = whole.tile[1], _words(dispatch)
    arrays = {each.buffer for each in dispatch.loads if each.address.axes & set(dispatch.columns)}
    shares = 1 if len(arrays) < 2 else 2  # Other arrays along the rows take registers too.
    room, width, cluster = _HELD // words // shares, width_for(length), 1
    if length * words > _HELD // 2 and target.has("barrier_cluster"):
        cluster = covering(cdiv(length * words, _PART_OF_A_ROW), most=_LARGEST_CLUSTER)
        width = cdiv(length, cluster * _WORDS_IN_A_WARP) * _WORDS_IN_A_WARP
    if width > room:
        return None
    held = replace(whole, tile=(1, width), resident=True, cluster=cluster)
    if not target.register_bytes:
        return held
    # Every thread of a cluster takes part in an exchange, so they are fewer.
    most = _WARPS_OF_CLUSTERS if cluster > 1 and shares == 1 else _WARPS_IN_A_PROCESSOR
    warps = covering(width * words // _WORDS_IN_A_WARP // min(cluster, 2), 4, _WARPS_IN_A_PROCESSOR)
    return replace(held, warps=warps, occupancy=max(most // shares // warps, 1))


def _across_rows(
    dispatch: Dispatch, target: Target, row: Axis, columns: list[Axis]
) -> Schedule | str:
    """Neighbours in memory are in different rows, so the tile has the rows as its last axis."""
    words, on_gpu = _words(dispatch), bool(target.register_bytes)
    axes, elements = numbers(dispatch, columns, [row]), (_LARGE_TILE if on_gpu else 2048) // words
    is_serial = bool(dispatch.is_chain or dispatch.of(Op.SCAN))
    length, least = width_for(size_of(columns)), covering(row.size, most=32)
    room = _HELD // 2 // words if dispatch.is_chain else elements
    if on_gpu and (narrow := _in_narrow_blocks(dispatch, target, row, columns)):
        return narrow
    if columns == dispatch.columns and length * least <= room:
        height = covering(row.size, least, max(elements // 2 // covering(length), least))
        if on_gpu and _points(dispatch) <= TINY_JOB:
            return Schedule((length, min(least, 8)), axes, resident=True, warps=4)
        return Schedule((length, height), axes, resident=True)
    if not on_gpu:
        height = covering(row.size, most=64 if is_serial else 256)
        return _in_trips(dispatch, target, Schedule((elements // height, height), axes), 0)
    if is_serial:
        # The fewer rows are under way, the more of them a later pass finds in the cache.
        scale = 2 if dispatch.is_chain and size_of(dispatch.rows) >= 48 * target.processors else 1
        height = covering(row.size, most=32 * scale)
        plain = Schedule((2 * scale * elements // height, height), axes, warps=8 * scale)
        return _in_trips(dispatch, target, plain, 0)
    height, run = covering(row.size, most=64), run_along(dispatch)[1]
    while True:
        plain = Schedule((elements // 2 // height, height), axes, warps=4)
        found = _in_trips(dispatch, target, plain, 0)
        # One block joins all the parts. A narrower tile has fewer, and takes more at once.
        is_slow_to_join = isinstance(found, Schedule) and found.parts > 2 * found.tile[0]
        is_wasteful = row.size > height and waste(row.size, height) > MOST_WASTE
        if height <= max(16, 2 * run) or not (is_slow_to_join or is_wasteful):
            return found
        height //= 2


def _in_narrow_blocks(
    dispatch: Dispatch, target: Target, row: Axis, columns: list[Axis]
) -> Schedule | None:
    """Many blocks, each of a few whole rows, if the job is small enough to waste some sectors."""
    length, words = size_of(dispatch.columns), _words(dispatch)
    in_a_sector = 32 // run_along(dispatch)[0].stride(row) or 1
    height = covering(cdiv(size_of(dispatch.rows), target.processors), most=covering(row.size))
    if height > 2 * in_a_sector or not 128 < length <= _SECTORS_OF_A_BLOCK * (
        1 + dispatch.is_chain
    ):
        return None
    is_held = columns == dispatch.columns and covering(length) * height * words <= _HELD // 2
    width = (
        width_for(length)
        if is_held
        else min(covering(size_of(columns)), _HELD // 2 // words // height)
    )
    warps = covering(width * height * words // 256, 4, _WARPS_IN_A_PROCESSOR)
    return Schedule(
        (width, height), numbers(dispatch, columns, [row]), resident=is_held, warps=warps
    )


def _blocks_to_fill(dispatch: Dispatch, target: Target, plain: Schedule) -> int:
    """Memory is kept busy by the bytes that are under way, so narrow elements take more blocks."""
    each = _BLOCKS_FOR_A_PROCESSOR
    if target.register_bytes and not dispatch.of(Op.SCAN):
        in_a_trip = math.prod(plain.tile) * dispatch.bytes() / _points(dispatch)
        most = _WARPS_IN_A_PROCESSOR // (plain.warps or 4)
        each = min(max(round(_BYTES_UNDER_WAY / in_a_trip), most // 2, 1), most)
    return each * target.processors


def _in_trips(dispatch: Dispatch, target: Target, plain: Schedule, along: int) -> Schedule | str:
    """`plain`, with more blocks to a row if that is needed to fill the chip."""
    count = cdiv(size_of(dispatch.rows), plain.tile[1 - along])
    trips = cdiv(size_of(dispatch.columns), plain.tile[along])
    wanted = (_blocks_to_fill(dispatch, target, plain) + count // 3) // count
    scans = dispatch.of(Op.SCAN)
    if dispatch.is_chain or (scans and dispatch.of(Op.REDUCE)):
        if _points(dispatch) <= SMALL_JOB or 2 * count >= target.processors:
            return plain
        return "the chip cannot hold a row, and there are too few rows to fill it"
    if scans:
        # Blocks of a processor do not run side by side, so they cannot wait for each other.
        can_wait = target.register_bytes and all(each.dtype.kind != "c" for each in scans)
        is_worth_it = len(dispatch.columns) == 1 and wanted > 1
        return replace(plain, parts=trips) if can_wait and is_worth_it else plain
    if along and not target.register_bytes and any(e.dtype.kind in "fc" for e in dispatch.heavy):
        wanted = max(wanted, cdiv(trips, _MOST_TRIPS))
    parts = max(min(wanted, trips // _LEAST_TRIPS), 1)
    saves_little = target.register_bytes > 0 and trips - trips // parts < _TRIPS_TO_JOIN
    saves_little |= (
        target.register_bytes > 0 and count >= _BLOCKS_FOR_A_PROCESSOR * target.processors
    )
    return plain if saves_little else replace(plain, parts=parts)
