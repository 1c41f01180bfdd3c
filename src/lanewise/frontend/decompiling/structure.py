"""Basic blocks as nested `if`, `for` and `while` statements.

The arms of a branch run up to the first block that all their paths pass. A block that is reached
twice before that is written twice, which is always right, and rare once `and` and `or` are folded.
"""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

from lanewise.frontend.decompiling.blocks import Block
from lanewise.frontend.decompiling.instructions import assign, at_line, negated, read


def statements(blocks: list[Block]) -> list[ast.stmt]:
    for block in blocks:
        block.targets = list(map(_past_empty, block.targets))
    used = {target for block in blocks for target in block.targets}
    blocks = [block for block in blocks if block in used or block is blocks[0]]
    while _fold_a_condition(blocks):
        pass
    return _Writer(blocks).sequence(blocks[0], None, None)


def _past_empty(block: Block) -> Block:
    seen = set()
    while not block.body and len(block.targets) == 1 and block not in seen:
        seen.add(block)
        block = block.targets[0]
    return block


def _fold_a_condition(blocks: list[Block]) -> bool:
    """Join two tests that share a target, where only the first leads to the second."""
    entries = Counter(target for block in blocks for target in block.targets)
    tests = [block for block in blocks if block.test and not block.item]
    for first in tests:
        for second, shared in (first.targets, first.targets[::-1]):
            follows = second in tests and entries[second] == 1 and second.offset > first.offset
            # Going back is the end of a trip, and must not take the rest of the trip with it.
            if not follows or shared not in second.targets or shared.offset <= second.offset:
                continue
            name = f"<test {second.offset}>"
            goes_on = first.test if second is first.targets[0] else negated(first.test)
            flips = shared is second.targets[0]
            passes = negated(second.test if flips else negated(second.test))
            arms = (
                [*second.body, assign(name, passes, second.line)],
                [assign(name, ast.Constant(False), first.line)],
            )
            first.body.append(at_line(ast.If(goes_on, *arms), first.line))  # type: ignore[arg-type]
            first.test, first.targets = read(name), [second.targets[flips], shared]
            blocks.remove(second)
            return True
    return False


class _Loop(NamedTuple):
    header: Block
    follows: list[Block]  # Where it goes on. If there are several, `choice` says which.
    choice: str

    def leaving_for(self, block: Block) -> list[ast.stmt]:
        chosen = assign(self.choice, ast.Constant(self.follows.index(block)), block.line)
        return [chosen] * (len(self.follows) > 1)


class _Writer:
    def __init__(self, blocks: list[Block]) -> None:
        last = {block: block.offset for block in blocks if block.item}
        for block in blocks:
            last |= {each: block.offset for each in block.targets if each.offset <= block.offset}
        self._exits: dict[Block, set[Block]] = {}  # Of each loop, by its header.
        for header in sorted(last, key=lambda block: -block.offset):
            inner = (
                end for each, end in last.items() if header.offset <= each.offset <= last[header]
            )
            last[header] = max(inner)
            inside = {each for each in blocks if header.offset <= each.offset <= last[header]}
            self._exits[header] = {target for each in inside for target in each.targets} - inside

    def _onward(self, block: Block) -> Iterable[Block]:
        return self._exits.get(block, block.targets)

    def _meeting(
        self, starts: Iterable[Block], ends: Collection[Block | None], ignored: Collection[Block]
    ) -> list[Block]:
        """The first block on all the paths that do not return, or else the `ends` they reach."""
        front = set(starts).difference(ignored)
        while len(front) > 1 and (open_ := front.difference(ends)):
            earliest = min(open_, key=lambda block: block.offset)
            front = (front - {earliest}).union(self._onward(earliest)).difference(ignored)
        return sorted(front, key=lambda block: block.offset)

    def sequence(
        self, block: Block | None, stop: Block | None, loop: _Loop | None
    ) -> list[ast.stmt]:
        """What runs from `block` up to `stop`."""
        body: list[ast.stmt] = []
        while block is not None and block is not stop:
            if loop and block is loop.header:
                return [*body, ast.Continue()]
            if loop and block in loop.follows:
                return [*body, *loop.leaving_for(block), ast.Break()]
            write = self._loop if block in self._exits else self._plain
            block = write(body, block, stop, loop)
        return body

    def _plain(
        self, body: list[ast.stmt], block: Block, stop: Block | None, loop: _Loop | None
    ) -> Block | None:
        """Add `block` to `body`, and give the one that comes next."""
        body += block.body
        jumps = [loop.header, *loop.follows] if loop else []
        if block.test is None:
            return next(iter(block.targets), None)
        merge = next(iter(self._meeting(block.targets, [stop], jumps)), None)
        taken, other = (self.sequence(target, merge, loop) for target in block.targets)
        body.append(at_line(ast.If(block.test, taken or [ast.Pass()], other), block.line))
        return merge

    def _loop(
        self, body: list[ast.stmt], header: Block, stop: Block | None, outer: _Loop | None
    ) -> Block | None:
        ends = [stop, outer.header, *outer.follows] if outer else [stop]
        follows = self._meeting(self._exits[header], ends, ())
        loop = _Loop(header, follows, f"<exit {header.offset}>")
        node: ast.stmt
        if header.item and header.test:
            trip, last = (self.sequence(target, None, loop) for target in header.targets)
            item = ast.Name(header.item, ast.Store())
            node = ast.For(item, header.test, trip, _without_breaks(last))
        else:
            trip = []
            trip += self.sequence(self._plain(trip, header, None, loop), None, loop)
            node = ast.While(ast.Constant(True), trip, [])
        body.append(at_line(node, header.line))
        ordered = sorted(follows, key=lambda block: block is stop)
        for block in ordered[:-1]:
            test = ast.Compare(read(loop.choice), [ast.Eq()], [ast.Constant(follows.index(block))])
            body.append(at_line(ast.If(test, self.sequence(block, None, outer), []), header.line))
        return ordered[-1] if ordered else None


def _without_breaks(body: list[ast.stmt]) -> list[ast.stmt]:
    """For an `else` clause, where the loop is left by coming to the end."""
    for position, node in enumerate(body):
        if isinstance(node, ast.Break):
            return body[:position]
        if isinstance(node, ast.If) and _breaks([node]):
            rest = body[position + 1 :]
            taken, other = (_without_breaks([*arm, *rest]) for arm in (node.body, node.orelse))
            chosen = ast.If(node.test, taken or [ast.Pass()], other)
            return [*body[:position], ast.copy_location(chosen, node)]
    return body


def _breaks(body: list[ast.stmt]) -> bool:
    return any(
        isinstance(node, ast.Break)
        or (isinstance(node, ast.If) and _breaks(node.body + node.orelse))
        for node in body
    )
