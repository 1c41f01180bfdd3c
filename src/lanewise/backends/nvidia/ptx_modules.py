"""PTX modules as lists of functions and variables, and merging several into one program.

Merging as text keeps whole-program compilation. NVIDIA's linker would treat each module as
relocatable code, and then ignore `setmaxnreg` and serialise `wgmma`.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from lanewise.diagnostics import CompileError
from lanewise.targets.nvidia import Architecture
from lanewise.targets.ptx_features import without_comments

NAME = r"[A-Za-z_$%][\w$]*"
_MENTION = re.compile(r"(?<![\w$.%])[A-Za-z_$][\w$]*(?![\w$.])")
_LINE_DIRECTIVES = re.compile(
    r"\.(?:version\s+[\d.]+|target\s+\w+(?:\s*,\s*\w+)*|address_size\s+\d+|(?:file|loc)\s[^\n]*)"
)
_NO_TOKEN = re.compile(r"[^\t-\r -~]|\d{100}")
# A variable that is declared in a function, and yet is one for all calls of it.
STATIC_VARIABLE = re.compile(r"(?<=[;{}:])\s*(\.(?:shared|global|const)\s[^;]*;)")
_HEADING = re.compile(
    r"\.(func|entry)\s*(?:\.attribute\s*\([^)]{0,200}\)\s*\)?\s*)?"
    rf"(?:\(([^)]*)\))?\s*({NAME})\s*(?:\(([^)]*)\))?",
    re.DOTALL,
)
_VARIABLE = re.compile(rf"(?:\.alias\s+({NAME})|(?<![\w$.])({NAME})\s*(?:\[[^\]]*\]\s*)*[=;])")
_PARAMETER = re.compile(
    rf"\.param\s+(?:\.align\s+(\d+)\s+)?\.[a-z]+(\d+)\b.*?(?<![\w$.])({NAME})\s*(?:\[(\d+)\])?\s*$",
    re.DOTALL,
)
_REGISTERS = re.compile(r"\.reg\s+\.(\w+)\s+([^;]*);")
_LINKAGES = (".extern", ".weak", ".visible", ".common")
_OF_THE_DRIVER = frozenset({"vprintf", "malloc", "free", "__assertfail"})


def mentions(text: str) -> frozenset[str]:
    return frozenset(_MENTION.findall(text))


def declared_registers(text: str) -> Iterator[tuple[str, str]]:
    """The name and the type in each declaration. That of `%r<4>` is `%r`."""
    for kind, names in _REGISTERS.findall(text):
        yield from ((name, kind) for name in re.findall(NAME, names))


class Slot(NamedTuple):
    """A parameter or the result of a function."""

    name: str
    size: int
    alignment: int
    is_array: bool

    def declaration(self, name: str) -> str:
        if self.is_array:
            return f".param .align {self.alignment} .b8 {name}[{self.size}]"
        return f".param .b{8 * self.size} {name}"


def _slots(text: str | None, function: str) -> list[Slot]:
    slots = []
    for declaration in filter(str.strip, (text or "").split(",")):
        if (found := _PARAMETER.search(declaration)) is None:
            raise CompileError(
                f"{function} does not have the C calling convention: `{declaration.strip()}`."
            )
        alignment, bits, name, count = found.groups()
        unit = int(bits) // 8
        slots.append(Slot(name, unit * int(count or 1), int(alignment or unit), count is not None))
    return slots


class Item:
    """One declaration or definition at the top of a module."""

    def __init__(self, text: str, origin: str) -> None:
        self.text = text
        self.origin = origin
        self.heading, brace, rest = text.partition("{")
        self._function = _HEADING.search(self.heading)
        if self._function:
            self.name = self._function[3]
        elif variable := _VARIABLE.search(text):
            self.name = variable[1] or variable[2]
        else:
            raise CompileError(f"{origin} is not valid PTX: `{text[:80]}` is not a declaration.")
        self.body = rest.rstrip()[:-1] if self._function and brace else None
        self.linkage = next((word for word in self.heading.split() if word in _LINKAGES), "")

    def renamed(self, names: dict[str, str]) -> Item:
        if names.keys().isdisjoint(self.mentions):
            return self
        return Item(_MENTION.sub(lambda name: names.get(name[0], name[0]), self.text), self.origin)

    @property
    def is_function(self) -> bool:
        return self._function is not None

    @property
    def is_kernel(self) -> bool:
        return self._function is not None and self._function[1] == "entry"

    @property
    def defines(self) -> bool:
        return self.body is not None if self.is_function else self.linkage != ".extern"

    @cached_property
    def mentions(self) -> frozenset[str]:
        return mentions(self.text)

    def slots(self) -> tuple[list[Slot], list[Slot]]:
        """The results and the parameters."""
        assert self._function is not None
        return _slots(self._function[2], self.name), _slots(self._function[4], self.name)


def _split(text: str, origin: str) -> Iterator[str]:
    depth = start = 0
    for mark in re.finditer(r'"(?:\\.|[^"\\])*"?|[{};]', text):
        depth += {"{": 1, "}": -1}.get(mark[0], 0)
        if depth == 0 and mark[0] in "};":
            piece = text[start : mark.end()].strip()
            if mark[0] == ";" or "=" not in piece.partition("{")[0]:
                start = mark.end()
                if not piece.startswith((".section", ".pragma", ";")):
                    yield piece
    if depth or text[start:].strip():
        raise CompileError(
            f"{origin} is not valid PTX: it ends in the middle of `{text[start:].strip()[:80]}`."
        )


def _hoist_variables(item: Item) -> list[Item]:
    """`item` after its static variables. Left inside, they would be copied when it is inlined."""
    declarations = STATIC_VARIABLE.findall(item.text) if item.body else []
    variables = [Item(text, item.origin) for text in declarations]
    names = {each.name: f"{each.name}$in${item.name}" for each in variables}
    if not names or len(names) < len(variables):  # The same name may be in several scopes.
        return [item]
    rest = Item(STATIC_VARIABLE.sub("", item.text), item.origin)
    return [each.renamed(names) for each in (*variables, rest)]


class PtxModule:
    def __init__(self, text: str, origin: str) -> None:
        text = without_comments(text.removeprefix("\ufeff").rstrip("\0"))
        version = re.search(r"\.version\s+(\d{1,2})\.(\d)\b", text)
        target = re.search(r"\.target\s+(sm_\d{1,4}[af]?)\b", text)
        if not version or not target:
            raise CompileError(f"{origin} is not valid PTX: it has no .version or no .target.")
        self.origin = origin
        self.version = 10 * int(version[1]) + int(version[2])
        self.architecture = Architecture.parse(target[1])
        if odd := _NO_TOKEN.search(text := _LINE_DIRECTIVES.sub("", text)):
            raise CompileError(f"{origin} is not valid PTX: it has {odd[0][:40]!a}.")
        pieces = _split(text, origin)
        self.items = [item for piece in pieces for item in _hoist_variables(Item(piece, origin))]

    def export(self, names: Collection[str]) -> None:
        """Show `names` to other modules, and forget kernels and what only they declare."""
        items = [item for item in self.items if not item.is_kernel]
        used = {name for item in items if item.defines for name in item.mentions}
        self.items = [
            Item(f".visible {item.text}", item.origin)
            if item.name in names and not item.linkage
            else item
            for item in items
            if item.name in used
        ]


class Library:
    """The items of several modules, in one name space."""

    def __init__(self, modules: Sequence[PtxModule]) -> None:
        self.items: dict[str, Item] = {}
        self.kernels = {item.name for module in modules for item in module.items if item.is_kernel}
        taken = {item.name for module in modules for item in module.items if item.linkage}
        for number, module in enumerate(modules):
            own = {item.name for item in module.items if item.defines and not item.linkage}
            names = {name: f"{name}$of{number}" for name in own & taken}
            taken |= own
            for item in module.items:
                if not item.is_kernel:
                    self._add(item.renamed(names) if names else item)

    def exported(self) -> list[Item]:
        return [item for item in self.items.values() if item.defines and item.linkage]

    def _add(self, item: Item) -> None:
        earlier = self.items.get(item.name)
        if earlier is None or (
            item.defines and (not earlier.defines or earlier.linkage == ".weak")
        ):
            self.items[item.name] = item
        elif item.defines and item.linkage == ".visible" and item.text != earlier.text:
            raise CompileError(
                f"{item.name} is defined twice: in {earlier.origin} and in {item.origin}."
            )

    def reachable(self, names: Iterable[str]) -> list[Item]:
        found: set[str] = set()
        pending = list(names)
        while pending:
            if (name := pending.pop()) in self.items and name not in found:
                found.add(name)
                pending += self.items[name].mentions
        return [item for name, item in self.items.items() if name in found]


def declared(items: Iterable[Item]) -> list[Item]:
    return [item for item in items if not item.defines]


def undefined(items: Iterable[Item]) -> list[Item]:
    """Those of `items` that something else must define."""
    supplied = (item for item in declared(items) if item.name not in _OF_THE_DRIVER)
    return [item for item in supplied if item.is_function or ".shared" not in item.heading]


def render(items: Sequence[Item]) -> str:
    """`items`, ordered so that each is declared before it is used."""
    functions = [item for item in items if item.is_function]
    prototypes = [f"{item.heading.strip()};" if item.defines else item.text for item in functions]
    variables = [item.text for item in items if not item.is_function]
    return "\n".join([*prototypes, *variables, *(item.text for item in functions if item.defines)])
