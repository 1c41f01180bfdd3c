"""A simulated GPU. It has its own memory, and a launch has ended when it returns."""

from __future__ import annotations

import ctypes
import importlib
import pkgutil
import threading

import numpy as np

from lanewise.backends import channels, sim
from lanewise.backends.protocols import Cached, DeviceWithMemory, Loaded, Program
from lanewise.backends.sim import clocks
from lanewise.backends.sim.arithmetic import dtype_of
from lanewise.backends.sim.batch import Batch, Launch
from lanewise.backends.sim.bulk_copies import map_argument
from lanewise.backends.sim.lanes import Data
from lanewise.backends.sim.memory import CHANNEL, Frames, Globals, Heap
from lanewise.backends.sim.plan import Plan
from lanewise.backends.sim.races import Visits
from lanewise.backends.sim.scheduler import Scheduler
from lanewise.diagnostics import KernelError, LaunchError
from lanewise.dialects import nvgpu
from lanewise.frontend.limits import deep_stack
from lanewise.ir import Effect, Parameter, Value
from lanewise.targets import launch_record
from lanewise.targets.plugins import Place

# Each of these adds its ops to the table of instructions.
_COMMON = "accesses", "atomics", "threads", "members", "barriers", "copies", "matrices", "debugging"
_AMD = [each.name for each in pkgutil.iter_modules(sim.__path__) if each.name.startswith("amd_")]
for _module in (*_COMMON, *_AMD):
    importlib.import_module(f"{__package__}.{_module}")

# Every simulated chip has the multiprocessors of an H100.
_MULTIPROCESSORS, _THREADS_EACH, _BLOCKS_EACH = 132, 2048, 32
# A batch is large enough to hide Python's overhead, and small enough to stay in the caches.
_BATCH_LANES, _BATCH_VALUES, _BATCH_SHARED_BYTES, _BATCH_LOCAL_BYTES = (
    1 << 15,
    1 << 24,
    1 << 21,
    1 << 26,
)


def _host(address: int, size: int) -> Data:
    return np.frombuffer(memoryview((ctypes.c_uint8 * size).from_address(address)), np.uint8)


class SimulatedDevice(DeviceWithMemory):
    runs_ir = True

    def __init__(self, place: Place, cached: Cached) -> None:
        super().__init__(place, cached)
        self._heap = Heap()
        self._lock = threading.RLock()
        self._thread = threading.local()  # Its `fault` is what its last launch has yet to raise.

    @deep_stack()
    def load(self, code: bytes, program: Program, shared_bytes: int) -> Loaded:
        program = program.unmerged or program  # Threads that share a place could hide a race.
        with np.errstate(all="ignore"):
            plan = Plan(program.module, in_lockstep=self.target.in_lockstep)
        return self.loaded(plan, program, shared_bytes)

    def resident_blocks(self, kernel: Loaded, threads: int, shared_bytes: int) -> int:
        warp = self.target.warp_size
        by_threads = _THREADS_EACH // (-(-threads // warp) * warp)
        by_shared = self.shared_bytes // max(kernel.shared_bytes + shared_bytes, 1)
        return _MULTIPROCESSORS * min(by_threads, by_shared, _BLOCKS_EACH)

    def _batch_blocks(self, kernel: Loaded, launch: Launch, plan: Plan) -> int:
        if any("waits" in op.attributes for op in kernel.program.module.walk()):
            dynamic = launch.words[launch_record.DYNAMIC_SHARED]
            blocks = self.resident_blocks(kernel, launch.threads, dynamic)
        else:
            local_bytes = sum(launch.part(Frames).sizes.values())
            lanes = min(
                _BATCH_LANES, _BATCH_VALUES // (plan.values + 1), _BATCH_LOCAL_BYTES // local_bytes
            )
            blocks = min(lanes // launch.width, _BATCH_SHARED_BYTES // (launch.shared_bytes + 1))
        return max(blocks // launch.cluster_blocks, 1) * launch.cluster_blocks

    def _open_channels(self, kernel: Loaded, launch: Launch) -> tuple[Data, Data]:
        """The words of the fault channel and of the output channel."""
        owned, views = launch.part(Globals), []
        sizes = {
            launch_record.FAULTS: launch_record.FAULT_WORDS,
            launch_record.OUTPUT: channels.OUTPUT_ALLOCATION if kernel.prints else 1,
        }
        for word, size in sizes.items():
            launch.words[word] = owned.allocate(word, 8 * size, CHANNEL)
            views.append(self._heap.at(launch.words[word], 8 * size).view(np.int64))
        views[0][launch_record.DOORBELL] = owned.allocate("doorbell", 8, CHANNEL)
        return views[0], views[1]

    def _arguments(self, launch: Launch) -> dict[Value, Data]:
        """The kernel's parameters. It also names their arrays, and watches the written ones."""
        arguments: dict[Value, Data] = {}
        ops = [op for op in launch.program.module.walk() if op.kind.effects & Effect.WRITES]
        written = {root for op in ops for root in op.attributes.get("roots", ())}
        for parameter in launch.program.parameters:
            root = parameter.word
            if isinstance(parameter, nvgpu.TensorMapParameter):
                root = parameter.spec.root
                written |= {root} if parameter.spec.written else set()
                arguments[parameter] = map_argument(launch, parameter)
            else:
                arguments[parameter] = _low_bytes(launch.words[root], parameter)
            area = self._heap.find(launch.words[root]) if parameter.type.kind == "p" else None
            if area is not None and root >= launch_record.FIRST_ARGUMENT:
                area.name = f"`{parameter.name.partition('.map')[0]}`"
                if root in written:
                    area.watch()
        return arguments

    @deep_stack()
    def _run(self, kernel: Loaded, launch: Launch) -> None:
        plan, arguments = kernel.handle, self._arguments(launch)
        assert isinstance(plan, Plan)
        step = self._batch_blocks(kernel, launch, plan)
        for first in range(0, launch.blocks, step):
            batch = Batch(launch, first, min(step, launch.blocks - first))
            try:
                Scheduler(plan, batch, arguments).run()
                batch.part(Visits).require_over()
            finally:
                batch.parts.clear()  # They refer to the batch, and are too large to wait for.

    def launch(self, kernel: Loaded, words: list[int], stream: int) -> None:
        launch = Launch(self.target, kernel, words)
        if launch.blocks * launch.width > clocks.MOST_THREADS:
            raise LaunchError(
                f"The simulator runs at most {clocks.MOST_THREADS:,} threads.",
                "Use a smaller grid.",
            )
        owned = launch.part(Globals)
        owned.heap = self._heap
        faults, output = self._open_channels(kernel, launch)
        try:
            with self._lock, np.errstate(all="ignore"), self._heap.watching():
                self._run(kernel, launch)
        except KernelError:
            if not faults[launch_record.FAULT_SITE]:  # Otherwise it may be only the fault's effect.
                raise
        finally:
            owned.free()
            launch.parts.clear()
            requested = int(output[0])
            channels.print_output(
                requested, output[1:][: channels.words_to_read(requested)].tolist()
            )
        self._thread.fault = channels.fault(faults.tolist())

    def report(self, stream: int) -> None:
        if error := vars(self._thread).pop("fault", None):
            raise error

    def allocate(self, size: int) -> int:
        return self._heap.allocate(size)

    def free(self, address: int) -> None:
        self._heap.free(address)

    def copy_in(self, address: int, host_address: int, size: int, stream: int) -> None:
        self._heap.fill(address, _host(host_address, size))

    def copy_out(self, host_address: int, address: int, size: int, stream: int) -> None:
        _host(host_address, size)[:] = self._heap.at(address, size)


def _low_bytes(word: int, parameter: Parameter) -> Data:
    return np.array([word % 2**64], np.uint64).view(dtype_of(parameter.type))[0]
