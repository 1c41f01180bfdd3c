"""The stand-ins for arrays. Like arrays, they can be views of each other, and can be assigned to.

A storage holds the node of its present contents, and a view is a function of that node. So a view
sees every later assignment, and the graph has no mutation in it besides ASSIGN.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from lanewise.diagnostics import CompileError, Location
from lanewise.frontend import dtypes, elements
from lanewise.fusion.graph import Kind, Node, Shape, source_of
from lanewise.fusion.tracing.recording import Input, graph, recording
from lanewise.runtime.arrays import is_tracer, view_of
from lanewise.runtime.strides import is_contiguous

Lens = Callable[[Node], Node]


class Storage:
    def __init__(self, node: Node, name: str = "", readonly: bool = False) -> None:
        self.owner = recording()
        self.node, self.name, self.readonly = node, name, readonly
        # The last version that is in this array's own memory. Only an input starts with one.
        self.memory = node if node.kind is Kind.INPUT else None
        self.is_input = self.memory is not None
        self.writes = 0
        # When it was first written and last used, by the recording's clock, and where that use was.
        self.first_write, self.last_use = math.inf, -1
        self.used_at: Location | None = None

    def touch(self, writes: bool = False) -> None:
        if self.owner is not recording():
            raise CompileError(
                "This array is left over from an earlier trace of a fused function.",
                "Return it from that function, and do not keep it anywhere else.",
            )
        if self.is_input:
            self.last_use, self.used_at = next(self.owner.clock), self.owner.location()
            if writes:
                self.first_write = min(self.first_write, self.last_use)
        self.writes += writes

    def in_memory(self) -> Node:
        """Its present contents, in memory that no other array has."""
        if self.memory is None or (self.memory is not self.node and not self.is_input):
            self.memory = graph().own_copy(self.node)
        elif self.memory is not self.node:
            self.memory = graph().assign(self.memory, self.memory, self.node)
        self.node = self.memory
        return self.memory


def detached(node: Node) -> Node:
    """The same values, in a node that tells when they were taken. Memory may change later."""
    return graph().own_copy(node) if source_of(node).kind in (Kind.INPUT, Kind.ASSIGN) else node


class Traced:
    """An array in a fused function. `numpy_api` gives it its operators and most of its methods."""

    __array_priority__ = 1000
    __hash__ = None  # type: ignore[assignment]
    device = "lanewise"
    weak = False  # Whether it stands for a Python number that JAX is tracing.

    def __init__(self, storage: Storage, lenses: tuple[Lens, ...] = (), dense: bool = True) -> None:
        self.storage, self.lenses = storage, lenses
        self.dense = dense  # Whether NumPy would certainly have it in C order.
        self.readonly = storage.readonly
        # After a reshape that NumPy may or may not copy: the storage's count of writes then.
        self.doubtful: int | None = None
        seen = self.through(storage.node)
        self._shape, self.element = seen.shape, seen.dtype

    def through(self, node: Node) -> Node:
        for lens in self.lenses:
            node = lens(node)
        return node

    @property
    def node(self) -> Node:
        self.storage.touch()
        if self.doubtful not in (None, self.storage.writes):
            raise _doubt()
        return self.through(self.storage.node)

    def viewed(self, lens: Lens, dense: bool = False) -> Traced:
        result = Traced(self.storage, (*self.lenses, lens), dense)
        result.readonly, result.doubtful = self.readonly, self.doubtful
        return result

    def write(self, values: Node, mask: Node | None = None) -> None:
        """`values` have its shape and its type."""
        storage = self.storage
        if self.readonly:
            raise CompileError(
                f"{f'`{storage.name}`' if storage.readonly else 'This view'} is read-only.",
                "Write to a copy of it. The arrays of JAX can never be written.",
            )
        if self.doubtful is not None:
            raise _doubt()
        if not values.size or values is self.node:
            return
        storage.touch(writes=True)
        if mask is None and self.node is storage.node:
            storage.node = detached(values)
            return
        values, memory = detached(values), storage.in_memory()
        operands = memory, self.through(memory), values, *filter(None, [mask])
        storage.node = storage.memory = graph().assign(*operands)

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.element.scalar_type)  # type: ignore[no-any-return]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.element.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array with no axes has no len()")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))  # type: ignore[index]

    def __repr__(self) -> str:
        return f"<traced {self.element}{list(self.shape)}>"

    def __bool__(self) -> bool:
        raise CompileError(
            "A fused function cannot branch on the values in an array.",
            "Use np.where to choose between two results, or branch outside the function.",
        )

    def _no_value(self, *_: Any, **__: Any) -> Any:
        raise CompileError(
            "This needs the values of an array, which are not known while a function is traced.",
            "Use NumPy's functions on it, and np.vectorize for a function of numbers.",
        )

    __int__ = __float__ = __complex__ = __index__ = __array__ = item = tolist = _no_value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array has no attribute {name!r}")
        raise CompileError(f"The .{name} of an array is not available in a fused function.")


def _doubt() -> CompileError:
    return CompileError(
        "This array is a reshape that NumPy may or may not copy, and it or its source is written.",
        "Reshape a .copy(), or reshape the array again after the write.",
    )


def fresh(node: Node, dense: bool = False) -> Traced:
    """A new array. With `dense`, NumPy would make it in C order, whatever it is made from."""
    dense = dense or len(node.shape) < 2 or not recording().has_transposes
    return Traced(Storage(detached(node)), dense=dense)


def stored(array: Any) -> Any:
    """A copy that gets memory of its own, in C order, and so ends a dispatch."""
    node = graph().own_copy(array.node)
    graph().in_memory.add(node)
    return fresh(node, dense=True)


def blank(shape: Shape, dtype: dtypes.DType) -> Any:
    """An array that no kernel fills. The caller assigns to every element."""
    storage = Storage(graph().number(0, dtype, shape))
    graph().blank.add(storage.in_memory())
    return Traced(storage)


def of_input(given: Input) -> Traced:
    view, active = given.view, recording()
    elements.require_numbers(view.dtype, f"`{given.name}`", "lw.fuse")
    active.storages.append(Storage(active.add_input(given), given.name, view.readonly))
    strides = [abs(step) for size, step in zip(view.shape, view.strides, strict=True) if size > 1]
    active.has_transposes |= strides != sorted(strides, reverse=True)
    dense = is_contiguous(view.shape, view.strides, view.dtype.itemsize)
    array = Traced(active.storages[-1], dense=dense)
    array.weak = is_tracer(given.item) and given.item.weak_type and not view.shape
    return array


def constant(values: Any) -> Node:
    """What NumPy itself has worked out during the trace."""
    array = np.array(values, order="C")
    dtype = dtypes.parse(array.dtype)
    if array.size == 0 or array.tobytes() == array.flat[:1].tobytes() * array.size:
        first = array.flat[0] if array.size else 0
        return graph().number(dtypes.PYTHON_TYPE.get(dtype.kind, int)(first), dtype, array.shape)
    view = view_of(array)
    assert view is not None
    return of_input(Input(array, view, "", "a constant", passed=False)).node
