"""Kernels and fused functions as they are called where there is no Python: plain data.

`lanewise.exporting` makes a `Package`, and the target's back end writes it out in its own language.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from lanewise.backends.protocols import Cached, Program
    from lanewise.diagnostics.sites import Site
    from lanewise.frontend.dtypes import DType, NumberType
    from lanewise.frontend.options import Sizes
    from lanewise.targets import Target

Shape = tuple[int, ...]

# Why `Package.choose` may refuse a launch. They are in the order of `runtime/record.py`.
NO_VARIANT, BLOCK_TOO_LARGE, GRID_TOO_LARGE, TOO_MUCH_SHARED = -1, -2, -3, -4


class ArrayParameter(NamedTuple):
    """The caller passes a dense array in C's order. A size that is None can be anything."""

    name: str
    dtype: DType
    shape: tuple[int | None, ...]
    written: bool = False


class NumberParameter(NamedTuple):
    name: str
    type: NumberType
    default: Any = None


class Passed(NamedTuple):
    """The caller's argument at this position."""

    position: int


class Fixed(NamedTuple):
    value: Any


class Derived(NamedTuple):
    """Arithmetic in float64 that the caller's side does. `operation` is named as in `operator`."""

    operation: str
    operands: tuple[Passed | Fixed | Derived, ...]


class Baked(NamedTuple):
    """One of `Package.arrays`."""

    number: int


class Temporary(NamedTuple):
    """Memory that lives for one call."""

    number: int
    dtype: DType
    shape: Shape
    zeroed: bool = False

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Routine(NamedTuple):
    """A kernel's compiled variants, of which `Package.choose` picks one for each launch."""

    variants: tuple[int, ...]  # Positions in `Package.programs`.
    table: tuple[int, ...]
    shared_bytes: int  # The most dynamic shared memory that a launch can ask for.
    needs: tuple[str, ...] = ()  # What a launch cannot do without, in words.
    otherwise: Routine | None = None  # To try, on a fresh record, if this one refuses a launch.

    def chain(self) -> list[Routine]:
        """This one, and those that stand behind it."""
        return [self, *(self.otherwise.chain() if self.otherwise else ())]


class Launch(NamedTuple):
    """How to fill a launch record. `words` is all of it that is known beforehand."""

    words: tuple[int, ...]
    # By the first word of each: the arrays' memory with an offset in bytes, and the numbers.
    addresses: Mapping[int, tuple[Passed | Baked | Temporary, int]]
    numbers: Mapping[int, tuple[Passed | Derived, NumberType]]
    shapes: Mapping[int, Passed]  # The arrays whose sizes and byte strides come from the caller.
    by_grid: Routine
    by_extent: Routine | None = None


class Overlap(NamedTuple):
    """A fused function writes one argument and uses another, and its plan takes them to be apart.

    If they are not, a copy of the other may stand in for it, or else the call must be refused.
    """

    written: int
    other: int
    copy_will_do: bool


class Case(NamedTuple):
    """What a function does with one sort of arguments."""

    parameters: Sequence[ArrayParameter | NumberParameter]
    launches: Sequence[Launch]
    # Lists and dicts of `Passed`, `Fixed`, `Derived`, `Baked` and `Temporary`.
    result: Any = None
    overlaps: Sequence[Overlap] = ()

    @property
    def returns(self) -> bool:
        return self.result not in (None, Fixed(None))

    def results(self) -> list[tuple[str, Any]]:
        """The parts of `result` that are not None, each with a name that may not be unique."""
        return list(_parts(self.result, "result"))

    def lifetimes(self) -> dict[Temporary, tuple[int, int]]:
        """The first and the last launch that use each."""
        found: dict[Temporary, tuple[int, int]] = {}
        for step, launch in enumerate(self.launches):
            for source, _ in launch.addresses.values():
                if isinstance(source, Temporary):
                    found[source] = found.get(source, (step,))[0], step
        return found


def _parts(item: Any, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(item, list | dict):
        for key, each in item.items() if isinstance(item, dict) else enumerate(item):
            yield from _parts(each, f"{name}_{key}")
    elif item not in (None, Fixed(None)):
        yield name, item


class Function(NamedTuple):
    """`kind` is "threads", "tiles" or "fused". The caller gives the geometry of the first two."""

    name: str
    kind: str
    summary: str
    cases: Sequence[Case]
    block: Sizes | None = None  # The only shape of block that it runs in.


class Footprint(NamedTuple):
    """What a program takes of its device, beyond what its code says."""

    shared_bytes: int  # The static part.
    is_persistent: bool  # Whether its grid depends on how many blocks the device holds.


class BakedArray(NamedTuple):
    dtype: DType
    shape: Shape
    content: bytes


class Package(NamedTuple):
    name: str
    target: Target
    functions: Sequence[Function]
    programs: Sequence[Program]
    arrays: Sequence[BakedArray]
    sites: Mapping[int, tuple[Site, int]]  # By number, with how many words follow it.
    # Kernel code that takes the addresses of a record and of a routine's table. It completes the
    # record, and gives the position of the variant to run, or one of the refusals above.
    choose: Callable[[int, int], int]
    cached: Cached
    footprints: Sequence[Footprint]  # One for each program.
    # Kernel code too. After `choose`, it fits the geometry to a kernel as a device has loaded it.
    refit: Callable[[int, int, int, int, int], int]


class Files(NamedTuple):
    """What a back end makes of a package, by name."""

    contents: Mapping[str, bytes]
    # These would change the meaning of others' files, so they go only into an empty folder.
    scaffolding: Mapping[str, bytes] = {}
