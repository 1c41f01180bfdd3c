"""The layout of a shortcut: the 64-bit words from which the native launcher repeats a launch.

`shortcuts` writes them, and `launcher` and `readers` read them. A Python object or a C function
appears by its address, and a list by its offset in bytes from the start of the table.
"""

from __future__ import annotations

from typing import Any, NamedTuple

MOST_ROWS = 512
ATTRIBUTE_NAMES = ("data", "ptr", "device_id", "shape", "strides", "dtype")


class Table(NamedTuple):
    """The start of a shortcut."""

    # Two parts of the launcher. They are called by address, since code that is inlined into a loop
    # takes several times as long to compile.
    attempt: Any = 0
    read: Any = 0
    arguments: Any = 0  # How many are passed by position.
    keywords: Any = 0
    row_count: Any = 0
    rows: Any = 0
    writes_tensors: Any = 0
    limits: Any = 0
    # Offsets of fact tables, then 0. All but the last belong to faster variants, and must fail.
    facts: Any = 0
    parameter_count: Any = 0
    parameters: Any = 0
    kernel: Any = 0
    shared_bytes: Any = 0
    none: Any = 0
    int_type: Any = 0
    tuple_type: Any = 0
    exception_type: Any = 0
    stream_type: Any = 0
    stream_handle: Any = 0
    variable: Any = 0  # The name of an environment variable that chose the place, and its value.
    setting: Any = 0
    # On a GPU.
    launch: Any = 0
    get_context: Any = 0
    set_context: Any = 0
    context: Any = 0
    no_context: Any = 0  # What `get_context` gives in a thread that has none.
    merged_axis: Any = 0  # These three are a `launch_record.Merging`.
    merged_lanes: Any = 1
    merged_step: Any = 0
    widest: Any = 2**62  # The most threads along x that one call of `launch` takes.
    is_capturing: Any = 0
    pinned: Any = 0  # The word of a `modules.Claim`.
    faults: Any = 0
    output: Any = 0
    doorbell: Any = 0  # A word that holds the doorbell's address, since that may change.
    launch_specially: Any = 0  # It calls `launch`, if that also takes these attributes.
    attributes: Any = 0
    attribute_count: Any = 0
    plans: Any = 0  # For tensor maps: the arguments of `fill_maps`, and that function.
    encode: Any = 0
    fill_maps: Any = 0
    only_if_current: Any = 0  # The device was chosen for being the thread's, and by no array.
    trip: Any = 0  # For host arrays: a `ferry.Trip`, and the two functions that take it.
    send: Any = 0
    receive: Any = 0
    # On the CPU.
    pool: Any = 0
    shared_from: Any = 0
    failed: Any = 0
    interpreter: Any = 0  # For the launch's watch.


class Outcome:
    """What became of an attempt to repeat a launch."""

    MISSED, LAUNCHED, RAISED = range(3)


class Fetch:
    """How a row finds its object. The first four are quicker forms of the general steps."""

    ARGUMENT, DICT_ITEM, FIELD, DICT_LACKS, ATTRIBUTE, ITEM, CONTAINS, APPLY = range(8)


class Reader:
    """What a row does with its object."""

    IDENTITY, TYPE = range(2)
    EQUAL, SAME_FLOAT, SAME_VALUE = range(2, 5)  # For a constant.
    INT, UNSIGNED_INT, FLOAT, SCALAR, OTHER_NUMBER = range(5, 10)
    NUMPY, EXCHANGE, ATTRIBUTES, MEMORY, RESIDENT = range(10, 15)


class Row(NamedTuple):
    """One read whose result may differ from launch to launch."""

    fetch: Any = 0
    owner: Any = 0  # The object that it starts from, or else 0 and the number of the parent's row.
    parent: Any = 0
    key: Any = 0
    reader: Any = 0
    type: Any = 0
    expected: Any = 0
    word: Any = 0
    helper: Any = 0  # A C function, a Python function or a tuple of names, as the reader needs.
    itemsize: Any = 0
    mask: Any = 0  # The bits of its word that a NumPy scalar may set: all, if it is signed.
    # For an array.
    ndim: Any = 0
    unit: Any = 0  # Only if its elements are not numbers.
    unit_axis: Any = 0
    alignment: Any = 0
    dtype: Any = 0
    device: Any = 0
    written: Any = 0
    stream: Any = 0  # What gives the framework's current stream, in the first row that has it.
    layout: Any = 0  # For a torch tensor, a `torch_layout.Layout` or else a function to ask.
    is_lazy: Any = 0
    autograd: Any = 0  # A `gradients.Autograd`, for a tensor that the kernel is given.
