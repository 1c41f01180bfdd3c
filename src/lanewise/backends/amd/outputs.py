"""From a kernel's LLVM text to its instructions, and to a linked code object.

llvmlite cannot assemble AMD's text, so each of the two comes from its own run of LLVM.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cached_property, partial

from lanewise.backends.lazy import concurrent_property
from lanewise.backends.protocols import Cached, Resources
from lanewise.llvm import isolated, machine
from lanewise.targets import Target

# For unrolled code, the code generator's own passes find what is common or invariant. The usual
# pipeline doubles the time, and its instcombine lengthens the main loop of a product by a tenth.
_BRIEF_PASSES = "sroa simplify_cfg loop_rotate"


class AmdOutputs:
    def __init__(
        self, write: Callable[[], str], target: Target, cached: Cached, unrolled: bool
    ) -> None:
        self._write = write
        self._cached = cached
        passes = _BRIEF_PASSES if unrolled else ""
        # With neither xnack nor sramecc named, the code loads whichever way a card has them set.
        self._chip = machine.Machine("amdgcn-amd-amdhsa", target.name, "", 2, passes=passes)

    @cached_property
    def llvm(self) -> str:
        return self._write()

    def _made(self, form: str, make: Callable[[], bytes]) -> bytes:
        return self._cached((form, machine.VERSION, self._chip, self.llvm), make, counted=True)

    @concurrent_property
    def asm(self) -> str:
        text = self._made("amdgcn", lambda: isolated.assembly(self.llvm, self._chip).encode())
        return text.decode()

    @concurrent_property
    def code(self) -> bytes:
        from lanewise.backends.amd.linker import link

        generate = partial(isolated.object_code, self.llvm, self._chip)
        return self._made("hsaco", lambda: link(generate))

    @property
    def binary(self) -> bytes:
        return self.code

    @property
    def disassembly(self) -> str:
        return self.asm

    def generate(self) -> None:
        self.asm  # noqa: B018

    def resources(self, known: Resources) -> Resources:
        metadata = self.asm.rpartition(".amdgpu_metadata")[2]
        figures = {name: int(text) for name, text in re.findall(r"\.(\w+): +(\d+)\n", metadata)}
        return Resources(
            shared_bytes=known.shared_bytes + figures["group_segment_fixed_size"],
            local_bytes=figures["private_segment_fixed_size"],
            registers=figures["vgpr_count"],  # It includes the accumulation registers.
            spill_bytes=4 * figures["vgpr_spill_count"],
        )
