"""From a kernel's LLVM text to PTX, and from that to a cubin."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from lanewise.backends.lazy import concurrent_property
from lanewise.backends.nvidia import ptx_repairs
from lanewise.backends.protocols import Cached, Resources
from lanewise.llvm import machine, parallel
from lanewise.targets import Target, nvidia

if TYPE_CHECKING:
    from lanewise.backends.nvidia.assemblers import Output
    from lanewise.backends.nvidia.linking import Linked

_OLDEST_PTX = 85  # That of CUDA 12.5, which has every instruction that we use before Blackwell.
_PTX_FOR_ASM = 88  # The first that has every feature of the target table.
# Unrolled code needs only tidying, since ptxas optimises it again.
_BRIEF_PASSES = "sroa simplify_cfg loop_rotate instruction_combine simplify_cfg"


class NvidiaOutputs:
    def __init__(
        self,
        write: Callable[[], str],
        target: Target,
        linked: Linked | None,
        cached: Cached,
        has_asm: bool,
        brief: bool,
    ) -> None:
        self._write = write
        self._target = target
        self._linked = linked
        self._cached = cached
        self._brief = brief
        first = nvidia.CHIPS[nvidia.Architecture.parse(target.name).number].ptx
        self._version = max(first, _OLDEST_PTX, _PTX_FOR_ASM * has_asm)

    @cached_property
    def llvm(self) -> str:
        return self._write() + (f"; linked with {self._linked.digest}\n" if self._linked else "")

    @concurrent_property
    def asm(self) -> str:
        chip = machine.Machine("nvptx64-nvidia-cuda", self._target.name, f"+ptx{self._version}")
        chip = chip._replace(passes=_BRIEF_PASSES if self._brief else "")
        key = "ptx", machine.VERSION, chip, self.llvm
        ptx = self._cached(
            key, lambda: parallel.assembly(self.llvm, chip).encode(), counted=True
        ).decode()
        ptx = ptx_repairs.repair(ptx)
        if self._linked is None:
            return ptx
        major, minor = divmod(max(self._version, self._linked.version), 10)
        return self._linked.merge(
            re.sub(r"(?m)^\.version .*", f".version {major}.{minor}", ptx, count=1)
        )

    @cached_property
    def _assembled(self) -> Output:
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

    def generate(self) -> None:
        self.code  # noqa: B018

    def resources(self, known: Resources) -> Resources:
        figure = self._assembled.figure
        return Resources(
            shared_bytes=known.shared_bytes + figure(r"(\d+) bytes smem"),
            local_bytes=figure(r"(\d+) bytes stack frame"),
            registers=figure(r"used (\d+) registers"),
            spill_bytes=figure(r"(\d+) bytes spill stores"),
        )
