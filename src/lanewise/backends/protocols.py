"""What a back end and its devices provide to the compiler and the runtime."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from lanewise.frontend.options import Options, Sizes
from lanewise.frontend.overlays import Overlays
from lanewise.ir import Module, Op, Parameter
from lanewise.passes.facts import Facts
from lanewise.passes.survey import Needs, Survey
from lanewise.targets import Target

# Queues a kernel that waits until the word at an address has reached a number.
Gate = Callable[[int, int], None]


class Cached(Protocol):
    def __call__(
        self, key: Sequence[object], build: Callable[[], bytes], *, counted: bool = False
    ) -> bytes:
        """The bytes for `key`, from the cache or else from `build`. Kernels are `counted`."""


class Linkage(Protocol):
    """What the code that a kernel links turned out to need."""

    needs: Needs
    cooperating: list[Op]  # The calls whose threads work together.
    uses_dynamic_shared: bool


class Request(NamedTuple):
    """A kernel after the passes that all targets share."""

    module: Module
    target: Target
    survey: Survey
    facts: Facts
    unaliased: Mapping[int, bool]
    exact_axes: int
    shared_bytes: int
    waits: bool
    linkage: Any
    cached: Cached
    embedded: bool  # With no channel to report through, a fault traps.
    options: Options


class Program(NamedTuple):
    """A kernel as a back end will run it."""

    module: Module
    symbol: str
    outputs: Outputs
    # For an exact launch: the axis of global ids that becomes the hardware's x, and whether
    # blocks along y continue along z.
    first_axis: int = 0
    folds_rows: bool = False
    cost: int = 0  # Roughly the instructions that a thread runs.
    stack_bytes: int = 0
    block: Sizes | None = None  # The only shape of block that it runs in.
    cluster: Sizes = (1, 1, 1)
    dependent: bool = False  # It may start before the previous kernel of its stream has ended.
    cooperative: bool = False  # It has a grid barrier, so all its blocks must be resident at once.

    @property
    def parameters(self) -> list[Parameter]:
        return [each for each in self.module.kernel.body.arguments if isinstance(each, Parameter)]


class Resources(NamedTuple):
    """What a compiled kernel takes. A figure is None where the target has no such thing."""

    shared_bytes: int
    local_bytes: int
    registers: int | None = None
    spill_bytes: int | None = None


class Outputs(Protocol):
    """The forms of a kernel from LLVM on. Each is made on first use."""

    @property
    def llvm(self) -> str: ...

    @property
    def asm(self) -> str: ...

    @property
    def binary(self) -> bytes: ...

    @property
    def disassembly(self) -> str: ...

    @property
    def code(self) -> bytes:
        """What a device loads."""

    def generate(self) -> None:
        """Run LLVM, with no tool that the kernel's own source does not call for."""

    def resources(self, known: Resources) -> Resources: ...


class Backend(Protocol):
    overlays: Overlays
    vectors: tuple[int, int]  # How many vector registers a thread has, and their bytes.

    def link(self, calls: Sequence[Op], target: Target, cached: Cached) -> Linkage | None:
        """Find the code behind calls of externs. None if the target cannot link any."""

    def prepare(self, request: Request) -> Program: ...


class Loaded(NamedTuple):
    """A kernel on a device."""

    handle: Any  # Whatever the device knows it by.
    program: Program
    block_threads: int  # The most that a block can have, given the registers that a thread takes.
    shared_bytes: int  # The static part.
    reports: bool
    prints: bool
    linked_shared_bytes: int = 0  # The static arrays of linked code, which come on top.


class Device(Protocol):
    """Somewhere that kernels run. A stream is the driver's handle, and 0 the default one."""

    name: str
    target: Target
    shared_bytes: int
    sees_host_memory: bool
    runs_ir: bool  # It needs the program alone, and is given no code.

    def load(self, code: bytes, program: Program, shared_bytes: int) -> Loaded: ...

    def launch(self, kernel: Loaded, words: list[int], stream: int) -> None: ...

    def resident_blocks(self, kernel: Loaded, threads: int, shared_bytes: int) -> int:
        """How many blocks run at once, if a launch asks for `shared_bytes` for each."""

    def report(self, stream: int) -> None:
        """Print and raise what earlier launches have reported so far."""

    def synchronize(self) -> None:
        """Wait for all work, and then report."""

    def shortcut(self, kernel: Loaded) -> Mapping[str, Any] | None:
        """What the native launcher needs in order to launch `kernel`, if it can."""


class DeviceWithMemory(Device, Protocol):
    """A device that does not see host memory."""

    def allocate(self, size: int) -> int: ...

    def free(self, address: int) -> None: ...

    def copy_in(self, address: int, host_address: int, size: int, stream: int) -> None: ...

    def copy_out(self, host_address: int, address: int, size: int, stream: int) -> None: ...

    def wait(self, stream: int) -> None: ...

    def order(self, earlier: int, later: int) -> None:
        """Make the stream `later` wait for what is queued on `earlier`."""

    def keep_until_done(self, stream: int, owners: Sequence[object]) -> None: ...


class Gpu(DeviceWithMemory, Protocol):
    """A real device with its own memory, on which kernels can be timed."""

    model: str  # Two devices of one model are equally fast.

    def preload(self, code: bytes) -> None:
        """Do the slow part of `load`. Several threads may call this at once."""

    def may_be_capturing(self, stream: int) -> bool: ...

    def copy_within(self, address: int, source: int, size: int, stream: int) -> None: ...

    def time_runs(
        self,
        run: Callable[[], object],
        prepare: Callable[[], object],
        gate: Gate,
        count: int,
        stream: int,
    ) -> list[float]:
        """The seconds of each `run`, which is queued after a `prepare` and behind a `gate`."""
