"""What is known about a whole graph before it is split: who uses what, and where to cut it."""

from __future__ import annotations

import heapq
import math
from collections.abc import Container, Sequence

from lanewise.fusion.graph import Graph, Kind, Node, source_of
from lanewise.fusion.planning.expressions import COSTLY, Buffer, weight
from lanewise.runtime.arrays import View
from lanewise.runtime.strides import dense_strides

HEAVY = (Kind.REDUCE, Kind.SCAN, Kind.DOT)
IN_MEMORY = (Kind.INPUT, Kind.ASSIGN)
_LONGEST_WALK, _SECTOR_BYTES = 256, 32


class Structure:
    def __init__(self, graph: Graph, wanted: Sequence[Node], inputs: Sequence[View]) -> None:
        nodes, self._pieces = graph.nodes, graph.pieces
        self.blank = graph.blank
        self.users: dict[Node, list[Node]] = {node: [] for node in wanted}
        self.stored = set(wanted)  # The nodes that get a place in memory.
        self.overwriter: dict[Node, Node] = {}
        self._inputs, self._buffers = inputs, dict[Node, Buffer]()
        self._first_version: dict[Node, Node] = {}
        self.positional: set[Node] = set()  # Those that come from positions and numbers alone.
        feed_products: set[Node] = set()
        for node in reversed(nodes):
            if node not in self.users:
                continue
            if node in graph.in_memory:
                self.stored.add(node)
            for position, operand in enumerate(node.operands):
                self.users.setdefault(operand, []).append(node)
                multiplied = node.kind is Kind.DOT and (position or not node.detail.softmax)
                if multiplied or (node in feed_products and node.kind is not Kind.DOT):
                    feed_products.add(operand)
            if node.kind is Kind.ASSIGN:
                self.stored |= {node, node.operands[0]}
                self.overwriter[node.operands[0]] = node
        for node in (node for node in nodes if node in self.users):
            if node.kind is Kind.ASSIGN:
                self._first_version[node] = self._first_version.get(
                    node.operands[0], node.operands[0]
                )
            elif node.kind is Kind.DOT and node in feed_products:
                self.stored.add(self.sink(node, self.stored, through=True))
            elif node.kind not in (Kind.INPUT, *HEAVY) and self.positional.issuperset(
                node.operands
            ):
                self.positional.add(node)

    def pieces(self, root: Node) -> tuple[int, list[Node]] | None:
        """A concatenation of like parts is stored part by part, so no element needs a choice."""
        found = self._pieces.get(root)
        parts = found[1] if found else []
        alike = len({each.shape for each in parts}) == 1 and self.overwriter.keys().isdisjoint(
            parts
        )
        if not (found and alike):
            return None
        # Each store would then fill a part of a sector, which costs more than choosing a load.
        is_thin = math.prod(parts[0].shape[found[0] :]) * root.dtype.itemsize < _SECTOR_BYTES
        are_loads = all(source_of(each).kind is Kind.INPUT for each in parts)
        return None if is_thin and are_loads and len(parts) <= 4 else found

    def domain(self, root: Node) -> Node:
        """What is worked out for each element, when `root` is stored."""
        if root.kind is Kind.ASSIGN:
            return root.operands[2]
        return found[1][0] if (found := self.pieces(root)) else root

    def read_first(self, position: int) -> None:
        """This input shares memory with one that is written later. So its uses cannot wait."""
        for node in (n for n in self.users if n.kind is Kind.INPUT and n.detail == position):
            self.stored.update(self.users[node])
            self.buffer(node).is_shared = True

    def buffer(self, node: Node) -> Buffer:
        node = self._first_version.get(node, node)
        if node not in self._buffers:
            self._buffers[node] = Buffer(node, dense_strides(node.shape, node.dtype.itemsize))
            if node.kind is Kind.INPUT:
                view = self._inputs[node.detail]
                self._buffers[node] = Buffer(node, view.strides)
                self._buffers[node].alignment = min(view.pointer & -view.pointer or 16, 16)
        return self._buffers[node]

    def sink(self, node: Node, stored: Container[Node], through: bool = False) -> Node:
        """The last node of the same size through which all uses of `node` pass.

        Storing that, and not `node`, takes the work between them along. It stops short of a stored
        node, unless that may be passed `through` to.
        """
        last, size, frontier, seen = node, node.size, [(node.number, node)], {node}
        while len(seen) < _LONGEST_WALK:
            _, each = heapq.heappop(frontier)
            light = each.kind is Kind.MAP or (each.kind is Kind.VIEW and each.size == size)
            if each is not node and not (light and each.size == size):
                break
            if not frontier and each.kind is not Kind.VIEW and (through or each not in stored):
                last = each
            if each in stored:
                break
            for user in set(self.users[each]) - seen:
                seen.add(user)
                heapq.heappush(frontier, (user.number, user))
        return last

    def producer(self, node: Node, stored: Container[Node]) -> tuple[int, list[Node]]:
        """The work of making an element of `node` from memory, and the heavy nodes in that."""
        work, heavy, pending, seen = 0, [], [node], {node}
        while pending and len(seen) < _LONGEST_WALK:
            each = pending.pop()
            if each in stored or each in self.positional:
                continue
            if each.kind in HEAVY:
                heavy.append(each)
                continue
            work += weight(each.detail.body) if each.kind is Kind.MAP else 0
            work += COSTLY * (each.kind is Kind.GATHER)
            pending += (operand for operand in each.operands if operand not in seen)
            seen.update(each.operands)
        return work, heavy
