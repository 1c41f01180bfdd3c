"""The table of torch's operators that we have, and what torch's tensors are to a fused function.

A body takes stand-ins where the operator takes tensors. Before those comes a `Call`, from which it
learns the types that torch has settled on, so NumPy's rules of promotion never decide anything.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import fx

from lanewise.frontend import dtypes
from lanewise.frontend.context import Body
from lanewise.frontend.dtypes import DType
from lanewise.fusion.numpy_api.operands import node_of
from lanewise.fusion.tracing.scalars import Scalar, is_scalar, on_host
from lanewise.fusion.tracing.values import fresh

TYPES: dict[torch.dtype, DType] = {
    getattr(torch, name): dtypes.parse(name)
    for name in "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64".split()
}


class Sort(enum.Enum):
    VIEW = enum.auto()  # Its result shares the memory of its operand.
    POINTWISE = enum.auto()  # It needs nothing but its operands' elements at one position.
    OTHER = enum.auto()


class Call(NamedTuple):
    node: fx.Node

    @property
    def dtype(self) -> DType:
        """That of the first result."""
        return TYPES[next(tensors_in(example_of(self.node))).dtype]

    @property
    def examples(self) -> Any:
        """The arguments that torch traced it with."""
        return fx.map_arg(self.node.args, example_of)

    def needs_only_first_result(self) -> bool:
        return all(user.args[1:] == (0,) for user in self.node.users)


class Operation(NamedTuple):
    body: Callable[..., Any]
    sort: Sort
    accepts: Callable[..., Any] | None  # It takes what the body does, with torch's examples.


OPERATIONS: dict[Any, Operation] = {}


def operation(
    names: str, sort: Sort = Sort.OTHER, accepts: Callable[..., Any] | None = None
) -> Callable[[Body], Body]:
    """`names` are overloads, by default in aten. One without a dot is the default overload."""

    def decorate(body: Body) -> Body:
        for name in names.split():
            library, _, own = name.rpartition("::")
            packet, _, overload = own.partition(".")
            overloads = getattr(getattr(torch.ops, library or "aten"), packet)
            operator = getattr(overloads, overload or "default")
            OPERATIONS[operator] = Operation(body, sort, accepts)
        return body

    return decorate


def example_of(node: fx.Node) -> Any:
    if node.op == "get_attr" and "val" not in node.meta:
        return getattr(node.graph.owning_module, str(node.target), None)
    return node.meta.get("val")


def tensors_in(item: Any) -> Iterator[torch.Tensor]:
    if isinstance(item, torch.Tensor):
        yield item
    for each in item if isinstance(item, tuple | list) else ():
        yield from tensors_in(each)


def memory_order(tensor: torch.Tensor) -> tuple[int, ...] | None:
    """Its axes from the slowest to the fastest, unless its elements have gaps or overlap."""
    # Asking a symbol for its hint adds no guard.
    offset, *numbers = (
        each.node.hint if isinstance(each, torch.SymInt) else each
        for each in (tensor.storage_offset(), *tensor.shape, *tensor.stride())
    )
    sizes, strides, axes = numbers[: tensor.ndim], numbers[tensor.ndim :], range(tensor.ndim)
    if offset != 0 or None in numbers:
        return None
    long = [axis for axis in axes if sizes[axis] > 1 and 0 not in sizes]
    order, expected = sorted(long, key=strides.__getitem__), 1
    for axis in order:
        if strides[axis] != expected:
            return None
        expected *= sizes[axis]
    return tuple(order.pop() if axis in long else axis for axis in axes)


def _wrapped(value: Any, lowest: int, highest: int) -> int:
    return (int(value) - lowest) % (highest - lowest + 1) + lowest


def typed(item: Any, dtype: DType) -> Any:
    """A tensor converted to `dtype`, or a Python number that NumPy will take as one."""
    if not is_scalar(item):
        return item if item.element is dtype else fresh(node_of(item, dtype))
    if dtype.kind in "iu":
        return on_host(_wrapped, item, dtype.part.lowest, dtype.part.highest)
    return on_host(bool if dtype.kind == "b" else float, item)


def is_one(number: Any) -> bool:
    return type(number) is not Scalar and number == 1
