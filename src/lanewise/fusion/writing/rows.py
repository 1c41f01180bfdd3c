"""Writes what goes along rows: reductions, scans, and the pass that stores whole rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from lanewise.frontend import dtypes
from lanewise.fusion.planning.expressions import Dispatch, Expression, Op, Store, in_order
from lanewise.fusion.strategies.schedule import Schedule
from lanewise.fusion.writing.elements import Elements
from lanewise.fusion.writing.products import leave_unless_last
from lanewise.fusion.writing.reductions import Reduction, of_one, passes
from lanewise.fusion.writing.source import Space, Value, Workspace, spelt, working
from lanewise.fusion.writing.sweeps import Share, Sweep
from lanewise.language.scalars import cdiv

Found = dict[Reduction, str]  # The variable that has each one's tuple of tiles.
_PARTS_AT_ONCE = 1024  # Elements, in the tile that the last block reads the others' results with.


def _tuple(texts: Iterable[str]) -> str:
    return f"({', '.join(texts)},)"


def _halves(kinds: Iterable[dtypes.DType]) -> int:
    """The flagged words in which numbers of these types pass between blocks."""
    return int(cdiv(max(kind.itemsize for kind in kinds), 4))


class Rows:
    """`along` is the side of the tile that goes along them. With none, each thread has a row."""

    def __init__(
        self,
        elements: Elements,
        dispatch: Dispatch,
        schedule: Schedule,
        space: Space,
        along: int | None,
        share: Share | None,
    ) -> None:
        self._elements, self._source, self._dispatch = elements, elements.source, dispatch
        self._schedule, self._space, self._along, self._share = schedule, space, along, share
        self._carried: dict[Expression, str] = {}
        self._once = schedule.resident or bool(share and dispatch.of(Op.SCAN))
        self._sweep = Sweep(dispatch.columns)
        if along is not None:
            side = space.sides[along]
            self._sweep = Sweep(dispatch.columns, side.axes, side.size, side.shift)
        self._reduced = self._sized(1)
        self._passes = passes(dispatch, online=schedule.cluster > 1 or not self._once)
        self._exchanges = 0
        elements.heavy[Op.SCAN] = self._scan
        for each in (each for group in self._passes for each in group if not schedule.depth):
            elements.prefer_fill(each.operands[0], each.neutral()[0])
        if schedule.cluster > 1:
            count = sum(len(each.kinds) for group in self._passes for each in group)
            self._slots = self._source.changing(f"library.enter_cluster({count})")

    def _sized(self, size: int) -> tuple[int, ...]:
        return tuple(size if k == self._along else n for k, n in enumerate(self._space.shape))

    @contextmanager
    def _pass(self, wanted: Iterable[Expression]) -> Iterator[Space]:
        """A pass along the rows, in which `wanted` are worked out."""
        if self._once:
            yield self._space
            return
        for each in in_order(wanted, lambda expression: expression.op is Op.REDUCE):
            if each.op is Op.SCAN:
                (identity,) = of_one(each).identities()
                self._carried[each] = self._source.changing(
                    f"tile.full({self._reduced}, {identity})"
                )
        with self._sweep.within(self._source, self._space, self._along, self._share) as space:
            yield space

    def _terms(self, reduction: Reduction, space: Space) -> list[str]:
        """The first has what changes nothing beyond the end of the rows."""
        terms = [
            self._elements.typed(each, space, kind)
            if each
            else Value(f"cast(1, '{kind}')", (), kind)
            for each, kind in zip(reduction.operands, reduction.kinds, strict=True)
        ]
        first, neutral, tiled = reduction.operands[0], reduction.neutral()[0], self._sweep.tiled
        if first and self._elements.outside(first, tiled) != neutral:
            otherwise = f"cast({spelt(neutral)}, '{reduction.kinds[0]}')"
            terms[0] = self._elements.masked(terms[0], space, tiled, otherwise)
        return [self._source.spread(each, space.shape).text for each in terms]

    def _collapsed(self, reduction: Reduction, tiles: str) -> str:
        if self._along is None:
            return tiles
        return f"library.collapse('{reduction.operation}', {tiles}, {self._along})"

    def write(self) -> None:
        dispatch, elements = self._dispatch, self._elements
        whole = [each for each in dispatch.stores if not each.axes.isdisjoint(dispatch.columns)]
        single = [each for each in dispatch.stores if each not in whole]
        if self._passes and not (self._once or dispatch.is_chain):
            self._reduce(whole)  # Rows that wait for no reduction are stored as they go by.
            whole = []
        else:
            self._reduce([])
        for needed in (needed for each in single for needed in each.needs):
            elements.value(needed, self._space)
        if whole:
            with self._pass(needed for each in whole for needed in each.needs) as space:
                elements.store(whole, space)
        if single and self._schedule.cluster > 1:
            with self._source.block(f"if gpu.block_id(0) % {self._schedule.cluster} == 0"):
                elements.store(single, self._space)
        else:
            elements.store(single, self._space)

    def _at(self, reduction: Reduction) -> AbstractContextManager[None]:
        return self._source.at(next(filter(None, reduction.results)).node.location)

    def _reduce(self, stores: Sequence[Store]) -> None:
        for group in self._passes:
            with self._at(group[0]):
                found = (
                    {each: self._in_one_tile(each) for each in group}
                    if self._once
                    else self._in_trips(group, stores)
                )
                if self._share and not self._once:
                    found = self._with_other_parts(found, self._share)
            for reduction, name in found.items():
                if reduction.operation.endswith("logsum"):
                    self._source.line(f"{name} = library.settled(*{name})")
                for position, result in enumerate(reduction.results):
                    if result:
                        value = Value(
                            f"{name}[{position}]", self._reduced, reduction.kinds[position]
                        )
                        value = self._source.converted(value, working(result.dtype))
                        self._elements.remember(result, self._space, value)

    def _in_one_tile(self, reduction: Reduction) -> str:
        source, terms = self._source, self._terms(reduction, self._space)
        if self._schedule.cluster == 1:
            with self._at(reduction):
                return source.changing(self._collapsed(reduction, _tuple(terms)))
        given = f"'{reduction.operation}', {_tuple(terms)}, {self._slots}, {self._exchanges}"
        self._exchanges += len(terms)
        if (pair := self._dispatch.online_sums.get(reduction.results[-1])) is None:  # type: ignore[arg-type]
            return source.changing(f"library.across_cluster({given})")
        both = source.changing(f"library.powers_across_cluster({given})")
        powers = Value(f"{both}[1]", self._space.shape, reduction.kinds[0])
        self._elements.remember(pair.powers, self._space, powers)
        return source.changing(f"{both}[0]")

    def _in_trips(self, group: Sequence[Reduction], stores: Sequence[Store]) -> Found:
        """Each trip is collapsed if a product leaves no registers for a whole tile of sums.

        So it is on a processor, where that takes only whole vectors and spares its memory.
        """
        is_plain = all(len(each.kinds) == 1 for each in group)
        is_cheap = is_plain and self._along == 0 and not self._elements.on_gpu
        source, early = self._source, bool(self._schedule.depth) or is_cheap
        shape, in_order = self._reduced if early else self._space.shape, len(self._sweep.axes) == 1
        sums = {
            each: source.changing(_tuple(f"tile.full({shape}, {x})" for x in each.identities()))
            for each in group
        }
        wanted = [e for each in group for e in each.operands if e] + [
            e for each in stores for e in each.needs
        ]
        with self._pass(wanted) as space:
            for each, name in sums.items():
                terms = _tuple(self._terms(each, space))
                terms = self._collapsed(each, terms) if early else terms
                combined = f"library.combine('{each.operation}', {name}, {terms}, {in_order})"
                with self._at(each):
                    source.line(f"{name} = {combined}")
            self._elements.store(stores, space)
        if early:
            return sums
        return {each: source.changing(self._collapsed(each, name)) for each, name in sums.items()}

    def _with_other_parts(self, found: Found, share: Share) -> Found:
        source, along, arrays = self._source, self._along, Found()
        for reduction, name in found.items():
            spaces = (
                Workspace((share.groups, *self._sized(share.part_count)), k)
                for k in reduction.kinds
            )
            names = (source.argument((reduction, k), each) for k, each in enumerate(spaces))
            arrays[reduction] = _tuple(f"{each}[{share.group}]" for each in names)
            source.line(f"library.store_part({arrays[reduction]}, {name}, {share.part}, {along})")
        leave_unless_last(self._elements, share)
        # One block does this while the others are idle, so it takes as few trips as it can.
        tile = (
            self._sized(max(_PARTS_AT_ONCE // max(self._reduced), 1))
            if along
            else self._space.shape
        )
        return {
            each: source.changing(
                f"library.join_parts('{each.operation}', {arrays[each]}, "
                f"{_tuple(each.identities())}, {tile}, {along})"
            )
            for each in found
        }

    def _scan(self, scan: Expression, space: Space) -> Value:
        source, running = self._source, of_one(scan)
        (terms,), (kind,), operation = self._terms(running, space), running.kinds, running.operation
        sign = "+" if operation == "sum" else "*"
        if self._along is None:
            source.line(f"{self._carried[scan]} {sign}= {terms}")
            return Value(source.changing(self._carried[scan]), space.shape, kind)
        text = f"{terms}.cum{operation}({self._along}, '{kind}')"
        if share := self._share:
            slots = share.part_count * max(self._reduced)
            flags = Workspace((share.groups, slots, _halves([kind])), dtypes.UINT64, True)
            words = f"{source.argument(scan, flags)}[{share.group}]"
            given = f"{terms}, {self._along}, {running.identities()[0]}, {words}, {share.part}"
            text = f"library.scan_in_parts('{operation}', {given})"
        elif not self._once:
            text = source.changing(f"{self._carried[scan]} {sign} {text}")
            source.line(
                f"{self._carried[scan]} {sign}= {self._collapsed(running, _tuple([terms]))}[0]"
            )
        return Value(source.changing(text), space.shape, kind)
