"""What a back end and its devices provide to the compiler and the runtime."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from lanewise.frontend.options import Options, Sizes
from lanewise.frontend.overlays import Overlays
from lanewise.ir import Module, Op, Parameter
from lanewise.passes.facts import Facts
from lanewise.passes.survey import Needs, Survey
from lanewise.targets import Target, launch_record
from lanewise.targets.launch_record import Merging
from lanewise.targets.plugins import Place

if TYPE_CHECKING:
    from lanewise.backends.exports import Files, Package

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
    merging: Merging = Merging()
    unmerged: Program | None = None  # What a debugger runs, if the compiler chose to merge threads.
    cost: int = 0  # Roughly the instructions that a thread runs.
    stack_bytes: int = 0
    block: Sizes | None = None  # The only shape of block that it runs in.
    cluster: Sizes = (1, 1, 1)
    dependent: bool = False  # It may start before the previous kernel of its stream has ended.
    cooperative: bool = False  # It has a grid barrier, so all its blocks must be resident at once.
    # For each array that it reaches through a descriptor, and so through no parameter: its launch
    # word, and what refuses a launch record in which that array, of that name, cannot be described.
    described: Sequence[tuple[int, Callable[[list[int], str], None]]] = ()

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
    """The forms of a kernel from LLVM on, each made on first use. A subclass gets the defaults."""

    @property
    def llvm(self) -> str: ...

    @property
    def asm(self) -> str: ...

    @property
    def code(self) -> bytes:
        """What a device loads."""

    @property
    def binary(self) -> bytes:
        return self.code

    @property
    def disassembly(self) -> str:
        return self.asm

    def generate(self) -> None:
        """Run LLVM, with no tool that the kernel's own source does not call for."""
        self.code  # noqa: B018

    def resources(self, known: Resources) -> Resources:
        return known


class Backend(ABC):
    """The compiler of some targets, from where the shared passes end."""

    name: str  # These two are in every cache key. Change the version whenever the code would.
    version: str
    overlays = Overlays()
    vectors = 0, 0  # How many vector registers a thread has, and their bytes.
    # Whether its exports have variants for aligned arrays, and so follow `Routine.otherwise`.
    exports_aligned = False

    def __init_subclass__(cls) -> None:
        if cls.overlays is Backend.overlays:  # What one adds to its table must not reach the rest.
            cls.overlays = Overlays()

    @abstractmethod
    def prepare(self, request: Request) -> Program: ...

    def link(self, calls: Sequence[Op], target: Target, cached: Cached) -> Linkage | None:
        """Find the code behind calls of externs. None if the target cannot link any."""
        return None

    def export(self, package: Package) -> Files:
        """The files through which a program with no Python calls these kernels. Optional."""
        raise NotImplementedError

    def export_together(self, packages: Sequence[Package], fallback: Package | None) -> Files:
        """The same for several targets, among which the program chooses. Optional."""
        raise NotImplementedError

    def fallback_for(self, targets: Sequence[Target]) -> Target | None:
        """A further target that lets an export for `targets` run on more devices."""
        return None


class Loaded(NamedTuple):
    """A kernel on a device."""

    handle: Any  # Whatever the device knows it by.
    program: Program
    block_threads: int  # The most that a block can have, given the registers that a thread takes.
    shared_bytes: int  # The static part.
    reports: bool
    prints: bool
    linked_shared_bytes: int = 0  # The static arrays of linked code, which come on top.
    claim: Any = None  # What keeps its code loaded.


class Device(ABC):
    """Somewhere that kernels run, on the host's memory. A stream is a driver's handle, or 0."""

    sees_host_memory = True
    runs_ir = False  # If so, it needs the program alone, and is given no code.

    def __init__(self, place: Place, cached: Cached) -> None:
        self.name = place.name
        self.target = place.target
        self.shared_bytes = place.target.shared_bytes

    @abstractmethod
    def load(self, code: bytes, program: Program, shared_bytes: int) -> Loaded: ...

    @abstractmethod
    def launch(self, kernel: Loaded, words: list[int], stream: int) -> None:
        """Run `kernel` on a launch record, in which this fills in the channels' addresses."""

    def loaded(self, handle: Any, program: Program, shared_bytes: int) -> Loaded:
        """The result of `load`, for a kernel that can have any block that the target allows."""
        words = {parameter.word for parameter in program.parameters}
        reports, prints = launch_record.FAULTS in words, launch_record.OUTPUT in words
        return Loaded(handle, program, self.target.block_threads, shared_bytes, reports, prints)

    def resident_blocks(self, kernel: Loaded, threads: int, shared_bytes: int) -> int:
        """How many blocks run at once, if a launch asks for `shared_bytes` for each."""
        return 1

    def report(self, stream: int) -> None:  # noqa: B027
        """Print and raise what earlier launches have reported, if `launch` does not."""

    def synchronize(self) -> None:
        """Wait for all work, and then report."""
        self.report(0)

    def shortcut(self, kernel: Loaded) -> Mapping[str, Any] | None:
        """What the native launcher needs in order to launch `kernel`, if it can."""
        return None


class DeviceWithMemory(Device):
    """A device that does not see host memory. The defaults suit one that queues nothing."""

    sees_host_memory = False

    @abstractmethod
    def allocate(self, size: int) -> int:
        """The address of `size` bytes, aligned to 16."""

    @abstractmethod
    def free(self, address: int) -> None: ...

    @abstractmethod
    def copy_in(self, address: int, host_address: int, size: int, stream: int) -> None: ...

    @abstractmethod
    def copy_out(self, host_address: int, address: int, size: int, stream: int) -> None: ...

    def wait(self, stream: int) -> None:
        """Wait for what is queued on `stream`."""

    def order(self, earlier: int, later: int) -> None:
        """Make the stream `later` wait for what is queued on `earlier`."""

    def keep_until_done(self, stream: int, owners: Sequence[object]) -> None:
        """Keep `owners` alive until what is queued on `stream` has run."""


class Gpu(DeviceWithMemory):
    """A device with streams and a clock of its own, by which kernels are timed."""

    model: str  # Two devices of one model are equally fast.

    @abstractmethod
    def preload(self, code: bytes) -> None:
        """Do the slow part of `load`. Several threads may call this at once."""

    def ferry(self, size: int) -> Mapping[str, Any] | None:
        """The fields of a `ferry.Trip` with buffers of `size` bytes, if it can have one."""
        return None

    @abstractmethod
    def drain(self) -> None:
        """Wait for the work of all streams, and leave their reports for later."""

    @abstractmethod
    def memory_info(self) -> tuple[int, int]:
        """The bytes of its memory that are free, and of all of it."""

    @abstractmethod
    def may_be_capturing(self, stream: int) -> bool: ...

    @abstractmethod
    def captured(self, launch: Callable[[int], object]) -> Callable[[int], None]:
        """A function that queues on a stream, in one step, all that `launch` queues on one now."""

    @abstractmethod
    def copy_within(self, address: int, source: int, size: int, stream: int) -> None: ...

    @abstractmethod
    def time_runs(
        self,
        run: Callable[[], object],
        prepare: Callable[[], object],
        gate: Gate,
        count: int,
        stream: int,
    ) -> list[float]:
        """The seconds of each `run`, which is queued after a `prepare` and behind a `gate`."""


class Driver(ABC):
    """Finds and opens the devices of a `NumberedPlace`. A LaunchError says what is missing."""

    @abstractmethod
    def count(self) -> int: ...

    @abstractmethod
    def open(self, ordinal: int) -> Device: ...

    def may_have_devices(self) -> bool:
        """False if there is surely none. This is quick, and starts nothing."""
        return True

    def current_ordinal(self) -> int:
        """The device that this thread's frameworks are using, or else the first."""
        return 0

    def ordinals_in_use(self) -> list[int]:
        """Where any library in this process may have work. Asking starts nothing."""
        return []

    def ordinal_of(self, pointer: int) -> int | None:
        """The device that holds an array of the CUDA array interface, if it can be one of these."""
        return None
