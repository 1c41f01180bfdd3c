"""From a kernel's LLVM text to its instructions, and to a linked code object.

llvmlite cannot assemble AMD's text, so each of the two comes from its own run of LLVM.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cached_property, partial

from lanewise.backends.gpu.registers import blaming_cap, check_cap
from lanewise.backends.lazy import concurrent_property
from lanewise.backends.protocols import Outputs, Request, Resources
from lanewise.llvm import machine
from lanewise.llvm.generators import generator_for

# For unrolled code, the code generator's own passes find what is common or invariant. The usual
# pipeline doubles the time, and its instcombine lengthens the main loop of a product by a tenth.
_BRIEF_PASSES = "sroa simplify_cfg loop_rotate"
_TOO_FEW_REGISTERS = "ran out of registers", "no registers from class", "free scratch register"


def _figures(asm: str) -> dict[str, int]:
    metadata = asm.rpartition("\t.amdgpu_metadata\n")[2]
    return {name: int(text) for name, text in re.findall(r"\.(\w+): +(\d+)\n", metadata)}


class AmdOutputs(Outputs):
    def __init__(self, write: Callable[[], str], request: Request, unrolled: bool) -> None:
        self._write = write
        self._cached = request.cached
        self._cap = request.options.max_registers
        passes = _BRIEF_PASSES if unrolled else ""
        # With neither xnack nor sramecc named, the code loads whichever way a card has them set.
        chip = machine.Machine("amdgcn-amd-amdhsa", request.target.name, "", 2, passes=passes)
        # This code generator can end its process on valid input too.
        self._generator = generator_for(chip, request.options, ())._replace(is_isolated=True)

    @cached_property
    def llvm(self) -> str:
        return self._write()

    def _made(self, form: str, make: Callable[[], bytes]) -> bytes:
        key = form, machine.VERSION, self._generator.chip, self.llvm
        with blaming_cap(self._cap, *_TOO_FEW_REGISTERS):
            return self._cached(key, make, counted=True)

    @concurrent_property
    def asm(self) -> str:
        text = self._made("amdgcn", lambda: self._generator.assembly(self.llvm).encode()).decode()
        if self._cap:
            check_cap(self._cap, _figures(text)["vgpr_count"])
        return text

    @concurrent_property
    def code(self) -> bytes:
        from lanewise.backends.amd.linker import link

        if self._cap:  # Only the text says whether it was kept to.
            self.generate()
        generate = partial(self._generator.object_code, self.llvm)
        return self._made("hsaco", lambda: link(generate))

    def generate(self) -> None:
        self.asm  # noqa: B018

    def resources(self, known: Resources) -> Resources:
        figures = _figures(self.asm)
        return Resources(
            shared_bytes=known.shared_bytes + figures["group_segment_fixed_size"],
            local_bytes=figures["private_segment_fixed_size"],
            registers=figures["vgpr_count"],  # It includes the accumulation registers.
            spill_bytes=4 * figures["vgpr_spill_count"],
        )
