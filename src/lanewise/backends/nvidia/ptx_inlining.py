"""Makes inline assembly of a PTX function, since ptxas inlines nothing itself.

The function's accesses to its parameters become moves from and to registers that hold their words.
A function that cannot be inlined is called from a small body, which is inlined in the same way.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lanewise.backends.nvidia import ptx_spaces
from lanewise.backends.nvidia.ptx_modules import NAME, STATIC_VARIABLE, Slot, declared_registers

_ACCESS = re.compile(
    r"(?<=[;{}:])\s*(?P<how>ld|st)\.param(?:::func)?(?:\.v\d)?\.(?P<kind>[bfsu])(?P<bits>\d+)\s+"
    r"(?P<before>[^;\[]*)\[\s*(?P<slot>"
    + NAME
    + r")\s*(?:\+\s*(?P<offset>\d+))?\s*\](?P<after>[^;]*);"
)
_OPCODE = re.compile(r"(?:^|[;{}:])\s*(?:@!?[\w$%]+\s+)?([a-z][a-z0-9]*)\b(?!\s*:)")
_ONLY_COMPUTES = frozenset(
    """abs add addc and bfe bfi bfind bmsk bra brev clz cnot copysign cos cvt div dp2a dp4a ex2 fma
    fns lg2 lop3 mad mad24 madc max min mov mul mul24 neg not or popc prmt rcp rem ret rsqrt sad
    selp set setp shf shl shr sin slct sqrt sub subc szext tanh testp xor""".split()
)
_CHANGING_REGISTERS = re.compile(r"%(clock|globaltimer|pm\d|smid|warpid)")


class Inlined(NamedTuple):
    """PTX in which %0, %1, ... are the words of the result and then of the parameters."""

    text: str
    pure: bool

    def given(self, spaces: Mapping[int, str], operands: int) -> Inlined:
        """For a call where some parameters, by number, are known to point into these spaces.

        Their addresses within the spaces are the last of all the `operands`.
        """
        roots = {
            f"lw_in{number}_0": (space, f"%{position}")
            for position, (number, space) in enumerate(spaces.items(), operands - len(spaces))
        }
        return self._replace(text=ptx_spaces.specialise(self.text, roots)) if roots else self


class _NotInlinable(Exception):
    pass


def calling_body(name: str, results: Sequence[Slot], parameters: Sequence[Slot]) -> str:
    """A function body that only calls `name`."""
    lines = [".reg .b16 lw_16; .reg .b32 lw_32; .reg .b64 lw_64;"]

    def copy(slot: Slot, source: str, target: str) -> None:
        size = next(n for n in (8, 4, 2, 1) if slot.alignment % n == slot.size % n == 0)
        bits, register = 8 * size, f"lw_{max(8 * size, 16)}"
        for at in range(0, slot.size, size):
            lines.append(f"ld.param.b{bits} {register}, [{source}+{at}];")
            lines.append(f"st.param.b{bits} [{target}+{at}], {register};")

    passed = [f"lw_passed{position}" for position in range(len(parameters))]
    for slot, local in zip(parameters, passed, strict=True):
        lines.append(f"{slot.declaration(local)};")
        copy(slot, slot.name, local)
    lines += [f"{slot.declaration('lw_returned')};" for slot in results]
    lines.append(f"call {'(lw_returned), ' * len(results)}{name}, ({', '.join(passed)});")
    for slot in results:
        copy(slot, "lw_returned", slot.name)
    return "\n".join(lines)


class _Rewriter:
    def __init__(
        self,
        body: str,
        results: Sequence[Slot],
        parameters: Sequence[Slot],
        word_sizes: Sequence[int],
    ) -> None:
        self.result = results[0].name if results else None
        self.parameters = {slot.name: (k, word_sizes[k]) for k, slot in enumerate(parameters)}
        self.widths = {
            name: 32 if kind.endswith("16x2") else int(re.sub(r"\D", "", kind) or 1)
            for name, kind in declared_registers(body)
        }

    def width(self, operand: str) -> int | None:
        """That of a register. None for a constant."""
        return self.widths.get(operand) or self.widths.get(operand.rstrip("0123456789"))

    def __call__(self, access: re.Match[str]) -> str:
        loads, slot = access["how"] == "ld", access["slot"]
        if slot not in (self.parameters if loads else [self.result]):
            return access[0]
        size, offset = int(access["bits"]) // 8, int(access["offset"] or 0)
        operands = re.findall(r"[^\s,{}]+", access["before" if loads else "after"])
        lines = [""]
        for position, operand in enumerate(operands):
            at = offset + position * size
            if size > 8 or self.width(operand) in (8, 128):
                raise _NotInlinable
            if operand != "_":
                sign = "s" if access["kind"] == "s" else "u"
                lines += (
                    self.load(operand, slot, at, size, sign)
                    if loads
                    else self.store(operand, at, size)
                )
        return "\n".join(lines)

    def load(self, target: str, slot: str, at: int, size: int, sign: str) -> list[str]:
        number, word_size = self.parameters[slot]
        word, following = (f"lw_in{number}_{at // word_size + k}" for k in (0, 1))
        if size == 8:
            return [f"mov.b64 {target}, {word if word_size == 8 else f'{{{word}, {following}}}'};"]
        halves = "{lw_part, lw_other}" if at % 8 < 4 else "{lw_other, lw_part}"
        lines = [f"mov.b64 {halves}, {word};" if word_size == 8 else f"mov.b32 lw_part, {word};"]
        if size < 4:
            lines.append(f"bfe.{sign}32 lw_part, lw_part, {8 * (at % 4)}, {8 * size};")
        widened = {
            16: f"mov.b32 {{{target}, lw_half}}, lw_part;",
            64: f"cvt.{sign}64.{sign}32 {target}, lw_part;",
        }
        return [*lines, widened.get(self.width(target) or 32, f"mov.b32 {target}, lw_part;")]

    def store(self, source: str, at: int, size: int) -> list[str]:
        word = f"lw_out{at // 4}"
        if size == 8:
            return [
                f"mov.b64 lw_whole, {source};",
                f"mov.b64 {{{word}, lw_out{at // 4 + 1}}}, lw_whole;",
            ]
        narrowed = {
            16: f"mov.b32 lw_part, {{{source}, {source}}};",
            64: f"mov.b64 {{lw_part, lw_other}}, {source};",
        }
        taken = narrowed.get(self.width(source) or 32, f"mov.b32 lw_part, {source};")
        if size == 4:
            return [taken, f"mov.b32 {word}, lw_part;"]
        return [taken, f"bfi.b32 {word}, lw_part, {word}, {8 * (at % 4)}, {8 * size};"]


def inline(
    body: str, results: Sequence[Slot], parameters: Sequence[Slot], word_sizes: Sequence[int]
) -> Inlined | None:
    """None if the body needs its parameters to be in memory, or must not be copied."""
    # A register may be called %0, which in inline assembly means an operand.
    if STATIC_VARIABLE.search("{" + body) or re.search(r"%\d", body):
        return None
    try:
        moved = _ACCESS.sub(_Rewriter(body, results, parameters, word_sizes), "{" + body + "}")
    except _NotInlinable:
        return None
    if any(
        re.search(rf"(?<![\w$]){re.escape(slot.name)}(?![\w$])", moved)
        for slot in (*results, *parameters)
    ):
        return None
    outputs = [f"lw_out{k}" for k in range(-(-results[0].size // 4) if results else 0)]
    inputs = [
        (f"lw_in{number}_{k}", 8 * size)
        for number, (slot, size) in enumerate(zip(parameters, word_sizes, strict=True))
        for k in range(-(-slot.size // size))
    ]
    # Operands are copied outside the body's scope, where its registers cannot hide the caller's.
    lines = ["{", ".reg .b16 lw_half; .reg .b32 lw_part, lw_other; .reg .b64 lw_whole;"]
    lines += [f".reg .b32 {name}; mov.b32 {name}, 0;" for name in outputs]
    lines += [
        f".reg .b{bits} {name}; mov.b{bits} {name}, %{len(outputs) + k};"
        for k, (name, bits) in enumerate(inputs)
    ]
    lines += [re.sub(r"(?<![\w$.%])ret(\.uni)?\s*;", "bra lw_done;", moved), "lw_done:"]
    lines += [f"mov.b32 %{k}, {name};" for k, name in enumerate(outputs)]
    pure = _ONLY_COMPUTES.issuperset(_OPCODE.findall(moved)) and not _CHANGING_REGISTERS.search(
        moved
    )
    return Inlined("\n".join([*lines, "}"]), pure)
