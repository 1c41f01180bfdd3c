"""A simulated launch, and the batches of whole clusters in which its blocks run.

Blocks are numbered cluster by cluster, and each is padded to whole warps. A thread's number is its
position among all those of the launch, and its lane is its position in its batch.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from lanewise.backends.protocols import Loaded
from lanewise.backends.sim.lanes import Data, Lanes
from lanewise.diagnostics import KernelError
from lanewise.ir import Op
from lanewise.targets import Target, launch_record

Part = TypeVar("Part")


def _coordinate(number: Data, sizes: Sequence[int], axis: int) -> Data:
    return number // math.prod(sizes[:axis]) % sizes[axis]


class _Parts:
    """Holds the state of each feature, which is made when an op first needs it."""

    def __init__(self) -> None:
        self.parts: dict[Any, Any] = {}

    def part(self, make: Callable[[Any], Part]) -> Part:
        if make not in self.parts:
            self.parts[make] = make(self)
        found: Part = self.parts[make]
        return found


class Launch(_Parts):
    def __init__(self, target: Target, kernel: Loaded, words: list[int]) -> None:
        super().__init__()
        self.target = target
        self.warp = target.warp_size
        self.program = kernel.program
        self.words = words
        sizes = list(launch_record.hardware_sizes(words, *self.program.merging))
        self.grid, self.block = sizes[:3], sizes[3:]
        self.cluster = self.program.cluster
        self.blocks = math.prod(self.grid)
        self.cluster_blocks = math.prod(self.cluster)
        self.threads = math.prod(self.block)
        self.width = -(-self.threads // self.warp) * self.warp  # The lanes of a block.
        self.shared_bytes = kernel.shared_bytes + words[launch_record.DYNAMIC_SHARED]
        self.history: list[Any] = [None]  # The op that ran at each time.

    @property
    def now(self) -> int:
        return len(self.history) - 1

    def tick(self, op: Op) -> int:
        self.history.append(op)
        return self.now

    def thread_id(self, thread: Data, axis: int) -> Data:
        return _coordinate(thread % self.width, self.block, axis)

    def cluster_id(self, block: Data, axis: int) -> Data:
        clusters = [size // each for size, each in zip(self.grid, self.cluster, strict=True)]
        return _coordinate(block // self.cluster_blocks, clusters, axis)

    def block_id(self, block: Data, axis: int) -> Data:
        within = _coordinate(block % self.cluster_blocks, self.cluster, axis)
        return self.cluster_id(block, axis) * self.cluster[axis] + within

    def block_name(self, block: int) -> str:
        return f"block {_position(self.block_id, block, self.grid)}"

    def thread_name(self, thread: int) -> str:
        position = _position(self.thread_id, thread, self.block)
        return f"thread {position} of {self.block_name(thread // self.width)}"


def _position(identify: Callable[[int, int], int], number: int, sizes: Sequence[int]) -> Any:
    axes = 3 if sizes[2] > 1 else 2 if sizes[1] > 1 else 1
    ids = tuple(int(identify(number, axis)) for axis in range(axes))
    return ids if axes > 1 else ids[0]


class Batch(_Parts):
    """The blocks that are resident together."""

    def __init__(self, launch: Launch, first_block: int, blocks: int) -> None:
        super().__init__()
        self.launch = launch
        self.first_block = first_block
        self.blocks = blocks
        self.width = launch.width
        self.warp = launch.warp
        self.first = first_block * self.width
        self.size = blocks * self.width
        self.alive = np.tile(np.arange(self.width) < launch.threads, blocks)
        self.living = blocks * launch.threads
        self.stack: list[int] = []  # Where the local memory of each active call starts.

    def end(self, lanes: Lanes) -> None:
        self.alive[lanes.index] = False
        self.living -= lanes.size

    def living_in(self, width: int) -> Data:
        """How many threads are left in each run of `width` lanes."""
        return self.alive.reshape(-1, width).sum(axis=1)

    def thread_name(self, lane: int) -> str:
        return self.launch.thread_name(self.first + int(lane))

    def block_name(self, block: int) -> str:
        return self.launch.block_name(self.first_block + int(block))


class Here(NamedTuple):
    """One execution of an op by a group of lanes."""

    batch: Batch
    op: Op
    lanes: Lanes

    def error(self, lane: int, problem: str, remedy: str = "") -> KernelError:
        """`problem` continues a sentence whose subject is the thread at `lane`."""
        subject = self.batch.thread_name(lane)
        return KernelError(f"T{subject[1:]} {problem}", remedy, self.op.location)


def source_of(op: Op) -> str:
    return op.location.render() if op.location else f"  in {op.kind.name}"
