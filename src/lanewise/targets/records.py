"""The record that describes a target. Shared code asks it, and never looks at a target's name."""

from __future__ import annotations

from dataclasses import dataclass, field

from lanewise.diagnostics import CompileError
from lanewise.layout.banks import Banks
from lanewise.layout.instructions import MatrixInstruction


@dataclass(frozen=True, eq=False, repr=False)
class Target:
    """What code can be compiled for: a chip, with the features that a build may use."""

    name: str
    vendor: str
    generation: str  # What messages say of it, after its name.
    features: frozenset[str] = frozenset()
    shared_bytes: int = 256 * 1024  # The most that one block can have.
    local_bytes: int = 480 * 1024  # The most that the local arrays of one thread can have.
    stack_bytes: int = 384 * 1024  # What the recursive calls of one thread may use.
    processors: int = 1  # How many a typical chip has. Only the speed of code may depend on it.
    warp_size: int = 32
    register_bytes: int = 0  # Those that a block can have. With none, its tiles stay in memory.
    block_threads: int = 1024
    block_limits: tuple[int, int, int] = (1024, 1024, 1024)
    grid_limits: tuple[int, int, int] = (2**31 - 1,) * 3
    banks: Banks = field(default_factory=Banks)  # Those of shared memory.
    in_lockstep: bool = False  # Whether a warp has one program counter for all its lanes.
    simulated: bool = False  # Whether the simulator runs its code, and so may meet a breakpoint.
    matrix_instructions: tuple[MatrixInstruction, ...] = ()  # Those that are square.

    def has(self, feature: str) -> bool:
        """Whether the target has `feature`. A name that no target knows is an error."""
        if feature in self.features:
            return True
        from lanewise.targets.table import require

        require(feature, "feature")
        return False

    def runs_on(self, chip: str, *, as_ptx: bool = False) -> bool:
        """Whether a device such as "sm_103" runs this target's binary, or with `as_ptx` its PTX."""
        return chip == self.name

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"lanewise.target({self.name!r})"

    def __reduce__(self) -> tuple[object, ...]:
        from lanewise.targets.table import target

        return target, (self.name,)


def unknown_name(what: str, name: object, known: frozenset[str]) -> CompileError:
    """The error for a name that is not among `known`, with the likeliest intended ones."""
    import difflib

    close = difflib.get_close_matches(str(name), known)
    choices = f"Did you mean {' or '.join(close)}?" if close else ""
    return CompileError(
        f"There is no {what} named {name!r}.",
        choices or f"The known names are {', '.join(sorted(known))}.",
    )
