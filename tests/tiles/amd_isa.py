"""Reads the ISA that LLVM writes for an AMD chip."""

import re


def _blocks(asm):
    """The mnemonics of each basic block, and the numbers of the blocks that can follow it."""
    labels, blocks = {}, [[]]
    for label, mnemonic, first in re.findall(r"(?m)^(\.LBB\w+):|^\t([a-z]\w+) ?(\S*)", asm):
        if label:
            labels[label] = len(blocks)
        else:
            blocks[-1].append((mnemonic, first))
        if label or "branch" in mnemonic:
            blocks.append([])
    following = []
    for number, block in enumerate(blocks):
        last, target = block[-1] if block else ("", "")
        goes_on = last not in ("s_branch", "s_endpgm") and number + 1 < len(blocks)
        following.append([number + 1] * goes_on + ([labels[target]] if "branch" in last else []))
    return [[mnemonic for mnemonic, _ in block] for block in blocks], following


def _reached(start, following):
    found, pending = set(), list(following[start])
    while pending:
        if (number := pending.pop()) not in found:
            found.add(number)
            pending += following[number]
    return found


def is_matrix(mnemonic):
    return mnemonic.startswith(("v_mfma", "v_wmma"))


def main_loop(asm):
    """The mnemonics of the loop with the most matrix instructions, in all its branches."""
    blocks, following = _blocks(asm)
    reach = [_reached(number, following) for number in range(len(blocks))]
    loops = (
        [each for other in sorted(own) if number in reach[other] for each in blocks[other]]
        for number, own in enumerate(reach)
    )
    return max(loops, key=lambda loop: sum(map(is_matrix, loop)))
