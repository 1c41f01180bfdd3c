"""The launch record: the 64-bit words through which a launch reaches a kernel.

The words named here come first. Those of the arguments follow, then the derived words that launch
facts need. A value narrower than a word sits in its low bytes.
"""

from typing import Any, NamedTuple

GRID = 0  # Each of these three has a word for x, y and z.
BLOCK = 3
EXTENT = 6  # How many global ids there are.
DYNAMIC_SHARED = 9  # In bytes.
FAULTS = 10  # The addresses of the channels through which a kernel reports.
OUTPUT = 11
WORK = 12  # For each axis, the grid that a tile kernel was given. Its GRID may be smaller.
# A device fills in these three if its kernels take them, and they are otherwise zero.
GRID_STATE = 15  # The address that `gpu.GRID_STATE` gives.
FIRST_BLOCK = 16  # Where along x this piece starts, of a grid that is launched in pieces.
WATCH = 17  # The address through which a processor's threads learn of Ctrl-C.
FIRST_ARGUMENT = 18
CAPACITY = 2048  # No record has more words.

# The words of an array. Its shape follows, then its strides.
POINTER = 0
LOWEST = 1  # The lowest address that it covers, and the first above it.
BEYOND = 2
SHAPE = 3

# The fault channel.
DOORBELL = 0  # The address of a word that the host watches. Any report sets that word.
CLAIMED = 1  # The first thread to fail sets this, and writes the words that follow.
FAULT_SITE = 2
FAULT_VALUES = 3
FAULT_WORDS = 256

# The output channel: a count of the words that threads asked for, then one record for each line.
OUTPUT_WORDS = 1 << 23


class Merging(NamedTuple):
    """Which of a kernel's threads one thread of the hardware runs. The record is the kernel's."""

    axis: int = 0  # Of the hardware.
    lanes: int = 1
    step: int = 0  # Between their global ids. With 0, it is one thread of consecutive blocks.


def hardware_sizes(words: Any, merged_axis: int, lanes: int, step: int) -> Any:
    """The grid and the block to launch. This is both ordinary Python and kernel code."""
    blocks, threads = words[GRID + merged_axis], words[BLOCK + merged_axis]
    if lanes > 1:
        run = step or threads
        blocks = (((blocks * threads - 1) // (lanes * run) + 1) * run - 1) // threads + 1
    grid = [blocks if axis == merged_axis else words[GRID + axis] for axis in (0, 1, 2)]
    return (*grid, words[BLOCK], words[BLOCK + 1], words[BLOCK + 2])
