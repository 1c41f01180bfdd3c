"""How a job's options decide what LLVM does with its text, and in which process."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from lanewise.frontend.options import Options
from lanewise.ir import OpKind
from lanewise.llvm import machine, parallel


class Generator(NamedTuple):
    """LLVM, set up for one job. A cache key needs only `chip`, besides the text."""

    chip: machine.Machine
    is_isolated: bool = False  # Whether it runs in a worker, so that any failure is a CompileError.

    def assembly(self, text: str) -> str:
        """`text`, optimised, in the chip's assembly language."""
        if not self.is_isolated:
            return parallel.assembly(text, self.chip)
        from lanewise.llvm import isolated

        return isolated.assembly(text, self.chip)

    def object_code(self, text: str) -> bytes:
        """`text`, optimised, as an object file."""
        if not self.is_isolated:
            return parallel.object_code(text, self.chip)
        from lanewise.llvm import isolated

        return isolated.object_code(text, self.chip)


def generator_for(chip: machine.Machine, options: Options, kinds: Iterable[OpKind]) -> Generator:
    """For a module with these `kinds` of op. `chip` has the back end's own choice of passes.

    What a package wrote or changed may be text that makes LLVM end its process.
    """
    if options.opt_level is not None:
        chip = chip._replace(level=options.opt_level, passes="")
    is_changed = any(each.change_ir for each in options.hooks)
    return Generator(chip, is_changed or any(kind.lowering for kind in kinds))
