"""Joins a kernel to the code that its externs name, and finds what that code needs.

PTX, which source and LTO-IR also become, is inlined or merged into the kernel's own. Only machine
code goes through the linker as a separate unit.
"""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from lanewise.backends.nvidia import ptx_inlining, ptx_modules
from lanewise.backends.nvidia.link_inputs import Inputs
from lanewise.backends.nvidia.ptx_inlining import Inlined
from lanewise.backends.nvidia.ptx_modules import Item, Library, Slot
from lanewise.backends.protocols import Cached
from lanewise.diagnostics import CompileError, LanewiseError
from lanewise.ir import Op
from lanewise.language.c_types import Layout
from lanewise.language.externs import Extern, Signature
from lanewise.passes.survey import Needs
from lanewise.targets import Target, ptx_features

_SMALL = 400  # Instructions. A larger function is inlined only if it is called from one place.
_NEWEST_PTX = 90  # A newer compiler marks its PTX as newer than a driver of CUDA 13.0 will load.
_MOST_LISTED = 12

Slots = tuple[list[Slot], list[Slot]]  # The results and the parameters of a function.


def slots_of(signature: Signature) -> Slots:
    def slot(name: str, layout: Layout) -> Slot:
        alignment = layout.alignment if layout.is_aggregate else layout.passed_size
        return Slot(name, layout.passed_size, alignment, layout.is_aggregate)

    results = [slot("lw_result", signature.returns)] if signature.returns else []
    parameters = [slot(f"lw_parameter{k}", each) for k, each in enumerate(signature.parameters)]
    return results, parameters


def _prototype(signature: Signature) -> str:
    results, parameters = slots_of(signature)
    returned = "".join(f"({slot.declaration(slot.name)}) " for slot in results)
    listed = ", ".join(slot.declaration(slot.name) for slot in parameters)
    return f".extern .func {returned}{signature.name} ({listed});"


def _checked_slots(item: Item, signature: Signature) -> Slots:
    """The slots of the definition, which must be as large as those that were declared."""
    if not item.is_function:
        raise CompileError(f"{item.name} is a variable in {item.origin}, not a function.")

    def sizes(results: list[Slot], parameters: list[Slot]) -> str:
        given, taken = (", ".join(str(s.size) for s in each) for each in (results, parameters))
        return f"takes ({taken}) bytes and returns {given or 0}"

    actual, declared = sizes(*item.slots()), sizes(*slots_of(signature))
    if actual != declared:
        raise CompileError(
            f"{item.name} {actual} in {item.origin}, but as declared it {declared}.",
            "Make the types given to lw.extern match the C types. A scalar takes at least 4 bytes.",
        )
    return item.slots()


def _require_definitions(name: str, library: Library) -> None:
    if name in library.kernels:
        raise CompileError(f"{name} is a __global__ kernel, and not a __device__ function.")
    missing = [each.name for each in ptx_modules.undefined(library.reachable([name]))]
    if missing or name not in library.items:
        defined = sorted(item.name for item in library.exported() if item.is_function)
        listed = ", ".join(defined[:_MOST_LISTED] + ["..."] * (len(defined) > _MOST_LISTED))
        raise CompileError(
            f"Undefined reference to {', '.join(missing or [name])}. "
            f"The linked code defines {listed or 'no function'}.",
            'Add its file to link=, and declare it extern "C" __device__ there.',
        )


class Linked:
    """The linked code of one kernel, for one target."""

    def __init__(self, calls: Sequence[Op], target: Target, cached: Cached) -> None:
        self.needs: Needs = {}
        self.cooperating: list[Op] = []
        self.uses_dynamic_shared = False
        self.inlined: dict[Extern, Inlined] = {}
        self._counts = Counter(call.attributes["extern"] for call in calls)
        self._first_calls: dict[Extern, Op] = {}
        for call in calls:
            self._first_calls.setdefault(call.attributes["extern"], call)
        self._call = calls[0]  # The one that an error is about.
        try:
            self._link(target, Inputs(target, cached))
        except LanewiseError as error:
            error.locate(self._call.location)
            raise

    def _each_extern(self) -> Iterator[Extern]:
        for extern, call in self._first_calls.items():
            self._call = call
            yield extern

    def _link(self, target: Target, inputs: Inputs) -> None:
        for extern in self._each_extern():
            for item in extern.link_items(target, self._call.attributes.get("link", ())):
                inputs.add(item, self._call.location)
        modules = inputs.modules([extern.name for extern in self._first_calls])
        self.machine_code = inputs.machine_code
        self.version = min(max((module.version for module in modules), default=0), _NEWEST_PTX)
        self._library = Library(modules)
        self.block = next(filter(None, (each.block(target) for each in self._first_calls)), None)
        for extern in self._each_extern():
            self._survey(extern)
        if not all(map(target.has, self.needs)):
            return  # A missing feature is the better explanation of a build for the wrong target.
        if inputs.misfits:
            first, *first.others = inputs.misfits
            raise first
        self._write()

    def _survey(self, extern: Extern) -> None:
        items = self._library.reachable([extern.name])
        text = "\n".join(item.text for item in items)
        need = f"The linked function {extern.name}", self._call.location
        for feature in ptx_features.needed_by(text):
            self.needs.setdefault(feature, need)
        if ptx_features.cooperates(text) or ".shared " in text:
            self.cooperating.append(self._call)
        dynamic = any(".shared" in item.heading for item in ptx_modules.declared(items))
        self.uses_dynamic_shared |= dynamic or bool(self.machine_code)

    def _write(self) -> None:
        library, prototypes = self._library, {}
        # Machine code may call anything that the other inputs export.
        roots = {item.name for item in library.exported()} if self.machine_code else set()
        for extern in self._each_extern():
            if not self.machine_code:
                _require_definitions(extern.name, library)
            if extern.name not in library.items:
                prototypes[extern.name] = _prototype(extern.signature)
            self.inlined[extern] = self._inline(extern, library.items.get(extern.name))
            roots |= ptx_modules.mentions(self.inlined[extern].text)
        self.text = "\n".join([*prototypes.values(), ptx_modules.render(library.reachable(roots))])
        parts = f"{self.block}{self.text}".encode(), *(each.data for each in self.machine_code)
        self.digest = hashlib.blake2b(b"".join(parts), digest_size=16).hexdigest()

    def _inline(self, extern: Extern, item: Item | None) -> Inlined:
        """The function's body, or else a call of it."""
        slots = _checked_slots(item, extern.signature) if item else slots_of(extern.signature)
        sizes = [layout.word_size for layout in extern.signature.parameters]
        inlined = None
        if item and item.body and (self._counts[extern] == 1 or item.body.count(";") <= _SMALL):
            inlined = ptx_inlining.inline(item.body, *slots, sizes)
        if inlined is None:
            # The definition's own names could be any word of the call.
            results, parameters = (
                [slot._replace(name=ours.name) for slot, ours in zip(*pair, strict=True)]
                for pair in zip(slots, slots_of(extern.signature), strict=True)
            )
            slots = results, parameters
            call = ptx_inlining.calling_body(extern.name, *slots)
            inlined = ptx_inlining.inline(call, *slots, sizes)
        assert inlined is not None
        return inlined

    def may_converge(self, extern: Extern) -> bool:
        """Whether the function may depend on which threads call it together."""
        return bool(self.machine_code) or self._first_calls[extern] in self.cooperating

    def merge(self, ptx: str) -> str:
        """The kernel's own PTX, with the linked PTX before its code."""
        heading, marker, rest = ptx.partition(".address_size 64\n")
        code = re.sub(r"(?m)^\s*\.file\s.*", "", rest)  # A file may have any name.
        if self.block and not re.search(r"\.(?:max|req)ntid\b", code):
            # ptxas then keeps to the registers that such a block can have, which setmaxnreg needs.
            bounds = f".maxntid {', '.join(map(str, self.block))}\n"
            bounds += ".minnctapersm 1\n" * ("setmaxnreg" in code or "setmaxnreg" in self.text)
            rest = re.sub(r"\.entry\b[^{]*", lambda found: found[0] + bounds, rest, count=1)
        return f"{heading}{marker}\n{self.text}\n{rest}"
