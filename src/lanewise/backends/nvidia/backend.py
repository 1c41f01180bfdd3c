"""The NVIDIA back end: its passes, and the steps from LLVM text to PTX and to a cubin."""

from __future__ import annotations

from lanewise.backends.nvidia import ptxas
from lanewise.backends.nvidia.emitter import NvidiaEmitter
from lanewise.backends.nvidia.overlays import OVERLAYS
from lanewise.backends.protocols import Cached, Program, Request, Resources
from lanewise.llvm import machine
from lanewise.llvm.emitter import symbol
from lanewise.passes.closures import close_functions
from lanewise.passes.dead_code import remove_dead_code
from lanewise.passes.divergence import best_axis
from lanewise.passes.masks import add_masks
from lanewise.passes.reports import lower_reports
from lanewise.targets import Target, nvidia

_OLDEST_PTX = 85  # That of CUDA 12.5, which has every instruction that we use before Blackwell.
_FRAME_ALLOWANCE = 2048  # The stack is checked on entry to a function, after its frame is made.


def _machine(target: Target) -> machine.Machine:
    version = max(nvidia.CHIPS[nvidia.Architecture.parse(target.name).number].ptx, _OLDEST_PTX)
    return machine.Machine("nvptx64-nvidia-cuda", target.name, f"+ptx{version}")


class NvidiaBackend:
    overlays = OVERLAYS

    def prepare(self, request: Request) -> Program:
        target, module = request.target, request.module
        regroups = request.exact_axes > 1 and request.survey.flat
        first_axis = best_axis(module.kernel) if regroups else 0
        first_axis *= first_axis < request.exact_axes
        folds_rows = regroups and request.exact_axes == 2
        final = lower_reports(add_masks(module, target.warp_size), target)
        final = remove_dead_code(close_functions(final))
        stack = target.stack_bytes + _FRAME_ALLOWANCE + 2 * request.survey.local_bytes
        return Program(
            final,
            symbol(final.kernel.name),
            lambda: NvidiaEmitter(request.unaliased, first_axis, folds_rows).module(final),
            first_axis,
            folds_rows,
            stack_bytes=stack if final.helpers else 0,
        )

    def identity(self, target: Target) -> object:
        return machine.VERSION, _machine(target)

    def generate(self, llvm: str, target: Target) -> bytes:
        return machine.assembly(llvm, _machine(target)).encode()

    def assembly(self, llvm: str, code: bytes, target: Target) -> str:
        return code.decode()

    def binary(self, code: bytes, target: Target, cached: Cached) -> bytes:
        return ptxas.assemble(code, target.name, cached).cubin

    def resources(self, code: bytes, target: Target, cached: Cached, known: Resources) -> Resources:
        result = ptxas.assemble(code, target.name, cached)
        return known._replace(
            local_bytes=result.figure(r"(\d+) bytes stack frame"),
            registers=result.figure(r"Used (\d+) registers"),
            spill_bytes=result.figure(r"(\d+) bytes spill stores"),
        )


BACKEND = NvidiaBackend()
