"""Gathers the code that a kernel's externs name, and checks it against the target.

Source, PTX and LTO-IR all become PTX, which is inlined or merged into the kernel's own. Only machine
code goes through the linker as a separate unit.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from lanewise.backends.nvidia import assemblers, binaries, nvrtc, ptx_inlining, ptx_modules
from lanewise.backends.nvidia.binaries import Binary
from lanewise.backends.nvidia.ptx_inlining import Inlined
from lanewise.backends.nvidia.ptx_modules import Item, Library, PtxModule, Slot
from lanewise.backends.protocols import Cached
from lanewise.diagnostics import CompileError, LanewiseError, UnsupportedFeature
from lanewise.ir import Op
from lanewise.language.c_types import Layout
from lanewise.language.externs import CudaSource, Extern, LinkItem, LtoIr, PtxSource, Signature
from lanewise.passes.survey import Needs
from lanewise.targets import Target, ptx_features
from lanewise.targets.nvidia import CHIPS, Architecture

_SMALL = 400  # Instructions. A larger function is inlined only if it is called from one place.
_NEWEST_PTX = 90  # A newer compiler marks its PTX as newer than a driver of CUDA 13.0 will load.


def slots_of(signature: Signature) -> tuple[list[Slot], list[Slot]]:
    def slot(name: str, layout: Layout) -> Slot:
        alignment = layout.alignment if layout.is_aggregate else layout.passed_size
        return Slot(name, layout.passed_size, alignment, layout.is_aggregate)

    results = [slot("lw_result", signature.returns)] if signature.returns else []
    return results, [
        slot(f"lw_parameter{k}", layout) for k, layout in enumerate(signature.parameters)
    ]


def _read(item: LinkItem) -> CudaSource | PtxModule | Binary:
    if isinstance(item, PtxSource):
        return PtxModule(item.text, "the PtxSource")
    if isinstance(item, LtoIr):
        return binaries.inspect(item.data, "the LtoIr")
    if isinstance(item, CudaSource):
        return item
    try:
        data = Path(item).read_bytes()
    except (OSError, ValueError) as error:
        raise CompileError(f"The file to link cannot be read: {error}.") from None
    suffix = os.path.splitext(item)[1].lower()
    if suffix not in (".cu", ".cuh", ".ptx"):
        return binaries.inspect(data, item)
    text = data.decode("utf-8-sig", "surrogateescape")
    return (
        PtxModule(text, item)
        if suffix == ".ptx"
        else CudaSource(text, include=os.path.dirname(item), name=item)
    )


class Linked:
    """The linked code of one kernel, for one target."""

    def __init__(self, calls: Sequence[Op], target: Target, cached: Cached) -> None:
        self.target = target
        self.needs: Needs = {}
        self.cooperating: list[Op] = []
        self.uses_dynamic_shared = False
        self.machine_code: list[Binary] = []
        self.inlined: dict[Extern, Inlined] = {}
        self._cached = cached
        self._architecture = Architecture.parse(target.name)
        self._misfits: list[UnsupportedFeature] = []
        self._first_calls: dict[Extern, Op] = {}
        self._call = calls[0]  # The one that an error is about.
        for call in calls:
            self._first_calls.setdefault(call.attributes["extern"], call)
        try:
            modules = self._gather()
            self._library = Library(modules)
            self.version = min(max((module.version for module in modules), default=0), _NEWEST_PTX)
            for extern, self._call in self._first_calls.items():
                self._survey(extern)
            # A missing feature is the better explanation of a build for the wrong target.
            if all(map(target.has, self.needs)):
                self._finish(Counter(call.attributes["extern"] for call in calls))
        except LanewiseError as error:
            error.locate(self._call.location)
            raise

    def _gather(self) -> list[PtxModule]:
        seen: set[LinkItem] = set()
        modules, intermediate = [], []
        for extern, self._call in self._first_calls.items():
            for item in extern.link_items(self.target):
                if item in seen:
                    continue
                seen.add(item)
                unit = _read(item)
                if isinstance(unit, CudaSource):
                    text = nvrtc.compile_source(unit, self.target.name, self._cached)
                    modules.append(PtxModule(text.decode(errors="replace"), unit.name))
                elif isinstance(unit, PtxModule):
                    self._check_fit(
                        unit.origin, [[binaries.Image(binaries.PTX, unit.architecture)]]
                    )
                    modules.append(unit)
                else:
                    usable = self._check_fit(unit.origin, unit.groups)
                    is_lto = all(binaries.LTO_IR in kinds for kinds in usable)
                    (intermediate if is_lto else self.machine_code).append(unit)
        return [*modules, self._lower(intermediate, modules)] if intermediate else modules

    def _check_fit(self, origin: str, groups: list[list[binaries.Image]]) -> list[set[int]]:
        """Note it if there is no build for the target. Gives the kinds of code that could be used."""
        usable = []
        for images in groups:
            fitting = [image for image in images if image.links_into(self._architecture)]
            usable.append({image.kind for image in fitting or images})
            if not fitting:
                built = list(dict.fromkeys(str(image.architecture) for image in images))
                self._misfits.append(
                    UnsupportedFeature(
                        f"{origin[0].upper() if origin.startswith('the ') else origin[0]}{origin[1:]} was built for "
                        f"{', '.join(built)}, which cannot be linked into {self.target} ({self.target.generation}).",
                        f"Build it for {self.target}, or give link= a function that picks a build for each target.",
                        self._call.location,
                        feature=built[0],
                        target=self.target,
                    )
                )
        return usable

    def _lower(self, inputs: list[Binary], modules: Sequence[PtxModule]) -> PtxModule:
        """LTO-IR as PTX. If it does not fit the target, for its own, to see what it needs."""
        images = [
            image
            for each in inputs
            for group in each.groups
            for image in group
            if image.kind == binaries.LTO_IR
        ]
        architecture = self._architecture
        if self._misfits:
            newest = max(image.architecture for image in images)
            architecture = newest if newest.number in CHIPS else architecture
        # The optimiser drops whatever no kernel uses, so a kernel takes the addresses of these.
        defined = {item.name for module in modules for item in module.items if item.defines}
        wanted = {extern.name for extern in self._first_calls}
        wanted |= {
            item.name
            for module in modules
            for item in ptx_modules.undefined(module.items)
            if item.is_function
        }
        names = sorted(name for name in wanted - defined if re.fullmatch(r"\w+", name))
        lines = [f'extern "C" __device__ void {name}();' for name in names]
        stores = "".join(f"out[{k}] = (void*){name};" for k, name in enumerate(names))
        anchor = CudaSource(
            "\n".join([*lines, f'extern "C" __global__ void lw_anchor(void** out) {{ {stores} }}'])
        )
        data = nvrtc.compile_source(anchor, str(architecture), self._cached, lto=True)
        inputs = [*inputs, Binary("its callers", binaries.LTO_IR, data, [])]
        output = assemblers.link(inputs, [f"-arch={architecture}", "-lto", "-ptx"], self._cached)
        return PtxModule(output.code.decode(errors="replace"), inputs[0].origin)

    def _survey(self, extern: Extern) -> None:
        items = self._library.reachable([extern.name])
        text = "\n".join(item.text for item in items)
        for feature in ptx_features.needed_by(text):
            self.needs.setdefault(
                feature, (f"The linked function {extern.name}", self._call.location)
            )
        if ptx_features.cooperates(text) or ".shared " in text:
            self.cooperating.append(self._call)
        dynamic = any(".shared" in item.heading for item in ptx_modules.declared(items))
        self.uses_dynamic_shared |= dynamic or bool(self.machine_code)

    def _finish(self, counts: Counter[Extern]) -> None:
        if self._misfits:
            self._misfits[0].others = self._misfits[1:]
            raise self._misfits[0]
        roots: set[str] = set()
        prototypes = {}
        for extern, self._call in self._first_calls.items():
            item = self._library.items.get(extern.name)
            results, parameters = slots_of(extern.signature)
            if not self.machine_code:
                self._require_definitions(extern.name, item)
            if item is None:
                returned = "".join(f"({slot.declaration(slot.name)}) " for slot in results)
                listed = ", ".join(slot.declaration(slot.name) for slot in parameters)
                prototypes[extern.name] = f".extern .func {returned}{extern.name} ({listed});"
            else:
                results, parameters = _check_signature(item, results, parameters)
            sizes = [layout.word_size for layout in extern.signature.parameters]
            inlined = None
            if (
                item
                and item.body is not None
                and (
                    counts[extern] == 1
                    or (item.body.count(";") <= _SMALL and ".shared ." not in item.body)
                )
            ):
                inlined = ptx_inlining.inline(item.body, results, parameters, sizes)
            if item and inlined:
                roots |= ptx_modules.mentions(item.body or "")
            else:
                roots.add(extern.name)
                inlined = ptx_inlining.inline(
                    ptx_inlining.calling_body(extern.name, results, parameters),
                    results,
                    parameters,
                    sizes,
                )
            assert inlined is not None
            self.inlined[extern] = inlined
        if self.machine_code:  # It may call anything that the other inputs export.
            roots |= {
                name for name, item in self._library.items.items() if item.linkage == ".visible"
            }
        self.text = "\n".join(
            [*prototypes.values(), ptx_modules.render(self._library.reachable(roots))]
        )
        everything = (
            self.text.encode(errors="replace"),
            *(each.data for each in self.machine_code),
        )
        self.digest = hashlib.blake2b(b"".join(everything), digest_size=16).hexdigest()

    def _require_definitions(self, name: str, item: Item | None) -> None:
        missing = [each.name for each in ptx_modules.undefined(self._library.reachable([name]))]
        if item is None or missing:
            exported = [
                n
                for n, each in self._library.items.items()
                if each.defines and each.linkage and each.is_function
            ]
            raise CompileError(
                f"Undefined reference to {', '.join(missing or [name])}. "
                f"The linked code defines {_listed(exported) or 'no function'}.",
                'Add its file to link=, and declare it extern "C" __device__ there.',
            )

    def may_converge(self, extern: Extern) -> bool:
        """Whether the function may depend on which threads call it together."""
        return bool(self.machine_code) or self._first_calls[extern] in self.cooperating

    def merge(self, ptx: str) -> str:
        """The kernel's own PTX, with the linked PTX before its code."""
        heading, marker, rest = ptx.partition(".address_size 64\n")
        return f"{heading}{marker}\n{self.text}\n{rest}"


def _listed(names: Iterable[str]) -> str:
    shown = sorted(names)
    return ", ".join(shown[:12]) + (", ..." if len(shown) > 12 else "")


def _check_signature(
    item: Item, results: list[Slot], parameters: list[Slot]
) -> tuple[list[Slot], list[Slot]]:
    """The slots of the definition, which must be as large as those that were declared."""
    if not item.is_function:
        raise CompileError(f"{item.name} is a variable in {item.origin}, not a function.")
    actual = item.slots()

    def sizes(pair: tuple[list[Slot], list[Slot]]) -> str:
        taken = ", ".join(str(slot.size) for slot in pair[1])
        return f"takes ({taken}) bytes and returns {sum(slot.size for slot in pair[0])}"

    if sizes(actual) != sizes((results, parameters)):
        raise CompileError(
            f"{item.name} {sizes(actual)} in {item.origin}, but as declared it {sizes((results, parameters))}.",
            "Make the types given to lw.extern match the C types. A scalar takes at least 4 bytes.",
        )
    return actual
