"""Names the memory space in the accesses of an inlined function, where its caller knows it.

A C function takes generic addresses, which are slower to follow and keep a local array out of
registers, and ptxas does not trace them back. A register has a space if every instruction that
writes it adds an offset to one that has it. Each such register gets a twin, which holds the address
within the space and is what accesses use. ptxas then drops whichever of the two is not needed.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from functools import partial

from lanewise.backends.nvidia.ptx_modules import NAME, declared_registers

_INSTRUCTION = re.compile(
    r"(?<=[;{}:])\s*(?P<guard>@!?[\w$%]+\s+)?(?P<opcode>[a-z][\w.]*(?:::[\w.]+){0,9})"
    r"(?:\s+|(?=[{(%]))(?P<operands>[^;]*);"
)
_ACCESS = re.compile(r"(?:ld|st)(?:\.v[24])?\.[bsuf]\d+|atom\.[a-z]+\.[bsuf](?:32|64)")
_BASE = re.compile(rf"(?<=\[)\s*({NAME})")
# What these give is a number. An address could only get into them by way of an integer.
_SCALES = ("mul.", "shl.", "cvt.s64.s32", "cvt.u64.u32")
_ADDS = ("add.s64", "add.u64")

Definition = tuple[str, list[str]]  # An opcode and the operands that it reads.
Holds = Callable[[str], bool]


def _definitions(text: str) -> dict[str, list[Definition]]:
    found = defaultdict(list)
    for _, opcode, operands in _INSTRUCTION.findall(text):
        written, *read = re.split(r",(?![^{(]*[})])", operands)
        if "[" not in written:
            for name in re.findall(NAME, written):
                is_alone = name == written.strip()
                found[name].append((opcode if is_alone else "", [each.strip() for each in read]))
    return found


def _largest_set(
    definitions: Mapping[str, list[Definition]],
    given: set[str],
    keeps: Callable[[Definition, Holds], bool],
) -> set[str]:
    """`given`, and the registers all of whose definitions keep the property that those have."""
    members, size = {*definitions, *given}, -1
    while size != len(members):
        size = len(members)
        for name, ways in definitions.items():
            if name in members and name not in given:
                if not all(keeps(way, members.__contains__) for way in ways):
                    members.remove(name)
    return members


def _keeps_offset(definition: Definition, is_offset: Holds) -> bool:
    opcode, read = definition
    adds_up = opcode in _ADDS or opcode.startswith("mov.")
    return opcode.startswith(_SCALES) or (adds_up and all(map(is_offset, read)))


def _keeps_space(is_offset: Holds, definition: Definition, has_space: Holds) -> bool:
    opcode, read = definition
    if opcode in _ADDS and len(read) == 2:
        return any(has_space(a) and is_offset(b) for a, b in (read, read[::-1]))
    if opcode.startswith(("mad.wide.", "mad.lo.s64")) and len(read) == 3:
        return has_space(read[2]) and not any(map(has_space, read[:2]))
    if opcode.startswith("selp."):
        return all(map(has_space, read[:2]))
    return opcode.startswith("mov.") and len(read) == 1 and has_space(read[0])


def _twin(register: str) -> str:
    return f"lw_within_{register.replace('%', '$')}"


def specialise(text: str, roots: Mapping[str, tuple[str, str]]) -> str:
    """`roots` are registers that start as addresses. Each has a space and an address in it."""
    # A name that is declared in several scopes is several registers, so nothing is known of it.
    counts = Counter(name for name, _ in declared_registers(text))
    definitions = {
        name: ways
        for name, ways in _definitions(text).items()
        if counts[name] + counts[name.rstrip("0123456789")] * name[-1].isdigit() == 1
    }
    numbers = set(re.findall(r"-?\b\d+\b", text))
    offsets = _largest_set(definitions, numbers, _keeps_offset)
    keeps_space = partial(_keeps_space, offsets.__contains__)
    spaces: dict[str, str] = {}
    for space in sorted({space for space, _ in roots.values()}):
        starts = {name for name, root in roots.items() if root[0] == space}
        spaces |= dict.fromkeys(sorted(_largest_set(definitions, starts, keeps_space)), space)

    def twin_if_any(name: re.Match[str]) -> str:
        return _twin(name[0]) if name[0] in spaces else name[0]

    def rewritten(instruction: re.Match[str]) -> str:
        guard, opcode, operands = instruction.groups("")
        written = operands.partition(",")[0].strip()
        if written in spaces and written not in roots:
            return f"\n{guard}{opcode} {re.sub(NAME, twin_if_any, operands)};{instruction[0]}"
        base = _BASE.search(operands)
        if not base or base[1] not in spaces or not _ACCESS.fullmatch(opcode):
            return instruction[0]
        how, space = opcode.partition(".")[0], spaces[base[1]]
        if (how, space) == ("atom", "local"):
            return instruction[0]
        operands = _BASE.sub(_twin(base[1]), operands)
        return f"\n{guard}{how}.{space}{opcode.removeprefix(how)} {operands};"

    lines = [f".reg .b64 {_twin(name)};" for name in spaces]
    lines += [f"mov.b64 {_twin(name)}, {within};" for name, (_, within) in roots.items()]
    return "\n".join(["{", *lines, _INSTRUCTION.sub(rewritten, text), "}"])
