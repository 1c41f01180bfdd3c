"""Bytecode as basic blocks of simple statements, found by running it on a stack of names."""

from __future__ import annotations

import ast
import dis
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType

from lanewise.diagnostics import CompileError, Location, SourceText, Span
from lanewise.frontend.decompiling.instructions import Machine, Stack, Unknown, assign, read

_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_ENDS = ("RETURN_", "RAISE_", "RERAISE")


@dataclass(eq=False)
class Block:
    """It ends the function if it has no `targets`. With two, the first is taken if `test` holds.

    With `item`, it heads a `for` over `test`, and its second target follows the last trip.
    """

    offset: int
    body: list[ast.stmt] = field(default_factory=list)
    targets: list[Block] = field(default_factory=list)
    test: ast.expr | None = None
    item: str = ""
    line: int = 0


def _runs(code: CodeType) -> Iterator[list[dis.Instruction]]:
    run: list[dis.Instruction] = []
    for each in dis.get_instructions(code):
        if run and (each.is_jump_target or _ends_block(run[-1])):
            yield run
            run = []
        run.append(each)
    yield run


def _ends_block(instruction: dis.Instruction) -> bool:
    return instruction.opcode in _JUMPS or instruction.opname.startswith((*_ENDS, "GET_ITER"))


def _joined(offset: int, arrivals: list[tuple[Block, Stack]]) -> Stack:
    """Where the stacks of the earlier blocks differ, each of those assigns one more variable."""
    stack = list(arrivals[0][1])
    for depth, first in enumerate(stack):
        if any(other[depth] is not first for _, other in arrivals):
            stack[depth] = read(name := f"<value {offset}.{depth}>")
            for block, other in arrivals:
                block.body.append(assign(name, other[depth] or ast.Constant(None), block.line))
    return stack


def _exits(
    block: Block, machine: Machine, last: dis.Instruction, following: int
) -> list[tuple[int, Stack]]:
    """Where `block` goes after its last instruction, and with which stack."""
    name, stack = last.opname, machine.stack
    if last.opcode not in _JUMPS:
        return [] if name.startswith(_ENDS) else [(following, stack)]
    if name == "FOR_ITER":
        block.test, block.item = stack[-1], f"<item {last.offset}>"
        left = len(stack) + dis.stack_effect(last.opcode, last.arg, jump=True)
        return [(following, [*stack, read(block.item)]), (last.argval, [*stack, None][:left])]
    if "_IF_" not in name:
        if not name.startswith("JUMP"):
            raise Unknown(name)
        return [(last.argval, stack)]
    assert stack[-1] is not None
    block.test = stack[-1]
    if name.endswith("NONE"):
        block.test = ast.Compare(block.test, [ast.Is()], [ast.Constant(None)])
    exits = [
        (last.argval, stack if name.endswith("OR_POP") else stack[:-1]),
        (following, stack[:-1]),
    ]
    return exits[::-1] if "FALSE" in name or "NOT_NONE" in name else exits


def read_blocks(code: CodeType, source: SourceText) -> list[Block]:
    """The blocks that can be reached, in order. Only a loop jumps backward."""
    runs = {run[0].offset: run for run in _runs(code)}
    blocks = {offset: Block(offset) for offset in runs}
    arrivals: dict[int, list[tuple[Block, Stack]]] = {0: [(blocks[0], [])]}
    machine = Machine(code)
    try:
        if code.co_exceptiontable:
            raise Unknown("a handler of exceptions")
        for offset, following in itertools.pairwise([*runs, -1]):
            if offset not in arrivals:
                continue
            block = blocks[offset]
            machine.stack, machine.body = _joined(offset, arrivals[offset]), block.body
            for instruction in runs[offset]:
                machine.locate(instruction)
                if instruction.opcode not in _JUMPS:
                    machine.run(instruction)
            block.line = machine.line
            for target, stack in _exits(block, machine, runs[offset][-1], following):
                block.targets.append(blocks[target])
                arrivals.setdefault(target, []).append((block, stack))
    except Unknown as unknown:
        raise CompileError(
            f"Python did not keep the source of `{code.co_name}`, and its bytecode has {unknown}, "
            "which cannot be compiled without it.",
            "Inner functions, comprehensions and f-strings need the source. Define the function "
            "in a file or a notebook.",
            Location(source, Span(machine.line)),
        ) from None
    return [block for offset, block in blocks.items() if offset in arrivals]
