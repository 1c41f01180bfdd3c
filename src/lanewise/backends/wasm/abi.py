"""How a host calls a kernel's module.

A module exports `memory`, the constant `heap_base`, and `run(record, free) -> outcome`.

| Addresses | Whose they are |
|---|---|
| below `heap_base` | the module's: its tables, then its stack |
| from there to `free` | the host's: arrays, channels, and the launch record at `record` |
| from `free` up | the module's scratch, for which it grows the memory itself |

Each run sets up its own tables and stack, so any number of modules can take turns in one memory.
"""

RUN, MEMORY, HEAP_BASE = "run", "memory", "heap_base"
IMPORTED_FROM = "env"
PAGE = 1 << 16
MOST_BYTES = (1 << 32) - PAGE  # The address that follows any object still has 32 bits.
SLACK = 512  # The memory that a host keeps above `free`, since a vector may overhang an array.
# A strand's local arrays, the limit of recursion, and the frame that passes that limit.
STACK_BYTES = 2 << 20
