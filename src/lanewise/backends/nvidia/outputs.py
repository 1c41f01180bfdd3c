"""From a kernel's LLVM text to PTX, and from that to a cubin."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from lanewise.backends.gpu.registers import blaming_cap, check_cap
from lanewise.backends.lazy import concurrent_property
from lanewise.backends.nvidia import ptx_repairs
from lanewise.backends.nvidia.ptx_settings import Settings
from lanewise.backends.protocols import Outputs, Request, Resources
from lanewise.dialects import nvgpu
from lanewise.llvm import machine
from lanewise.llvm.generators import generator_for
from lanewise.targets import nvidia

if TYPE_CHECKING:
    from lanewise.backends.nvidia.assemblers import Output
    from lanewise.backends.nvidia.linking import Linked

_OLDEST_PTX = 85  # That of CUDA 12.5, which has every instruction that we use before Blackwell.
_PTX_FOR_ASM = 88  # The first that has every feature of the target table.
# Unrolled code needs only tidying, since ptxas optimises it again.
_BRIEF_PASSES = "sroa simplify_cfg loop_rotate instruction_combine simplify_cfg"
_REGISTERS = r"used (\d+) registers"
_TOO_FEW_REGISTERS = "Insufficient registers", "Register allocation failed", "max regcount"


class NvidiaOutputs(Outputs):
    def __init__(self, write: Callable[[], str], request: Request, brief: bool) -> None:
        target, kinds = request.target, request.survey.kinds
        self._write = write
        self._target = target
        self._linked: Linked | None = request.linkage
        self._cached = request.cached
        self._options = request.options
        first = nvidia.CHIPS[nvidia.Architecture.parse(target.name).number].ptx
        has_asm = any(kind in (nvgpu.ASM, nvgpu.PURE_ASM) or kind.lowering for kind in kinds)
        self._version = max(first, _OLDEST_PTX, _PTX_FOR_ASM * has_asm)
        chip = machine.Machine("nvptx64-nvidia-cuda", target.name, f"+ptx{self._version}")
        chip = chip._replace(passes=_BRIEF_PASSES if brief else "")
        self._generator = generator_for(chip, request.options, kinds)

    @cached_property
    def llvm(self) -> str:
        return self._write() + (f"; linked with {self._linked.digest}\n" if self._linked else "")

    @concurrent_property
    def asm(self) -> str:
        key = "ptx", machine.VERSION, self._generator.chip, self.llvm
        ptx = self._cached(
            key, lambda: self._generator.assembly(self.llvm).encode(), counted=True
        ).decode()
        settings = Settings(self._options.opt_level, self._options.lineinfo)
        ptx = ptx_repairs.respell_files(ptx) if settings.lineinfo else ptx
        ptx = settings.mark(ptx_repairs.repair(ptx))
        if self._linked is None:
            return ptx
        major, minor = divmod(max(self._version, self._linked.version), 10)
        return self._linked.merge(
            re.sub(r"(?m)^\.version .*", f".version {major}.{minor}", ptx, count=1)
        )

    @cached_property
    def _assembled(self) -> Output:
        cap = self._options.max_registers
        with blaming_cap(cap, *_TOO_FEW_REGISTERS):
            output = self._assemble()
        check_cap(cap, output.figure(_REGISTERS))
        return output

    def _assemble(self) -> Output:
        from lanewise.backends.nvidia import assemblers, binaries

        ptx, name = self.asm.encode(), self._target.name
        if self._linked is None or not self._linked.machine_code:
            return assemblers.assemble(ptx, name, self._cached)
        inputs = [
            binaries.Binary("the kernel", binaries.PTX, ptx + b"\0", []),
            *self._linked.machine_code,
        ]
        return assemblers.link(inputs, name, self._cached)

    @property
    def binary(self) -> bytes:
        return self._assembled.code

    @property
    def code(self) -> bytes:
        """PTX if that is all there is, since the driver assembles it with no toolkit."""
        return self.binary if self._linked and self._linked.machine_code else self.asm.encode()

    @property
    def disassembly(self) -> str:
        from lanewise.backends.nvidia.disassembly import disassemble

        return disassemble(self.binary)

    def resources(self, known: Resources) -> Resources:
        figure = self._assembled.figure
        return Resources(
            shared_bytes=known.shared_bytes + figure(r"(\d+) bytes smem"),
            local_bytes=figure(r"(\d+) bytes stack frame"),
            registers=figure(_REGISTERS),
            spill_bytes=figure(r"(\d+) bytes spill stores"),
        )
