"""Gathers the nodes that we have into regions, and leaves the others to PyTorch in their order.

A view never crosses a region's edge. Whoever needs one takes it anew from the tensor that owns the
memory, so results alias exactly as in eager mode. What comes from positions and numbers alone, such
as a causal mask, is also made wherever it is wanted.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch import fx

from lanewise.integrations.torch_compile.operations import (
    OPERATIONS,
    TYPES,
    Call,
    Sort,
    example_of,
    memory_order,
    tensors_in,
)
from lanewise.integrations.torch_compile.regions import ON_SIZES, Region, is_host_number

_ARITHMETIC = {
    getattr(torch.ops.aten, name).Tensor for name in "add sub mul div true_divide".split()
}
_MOST_AXES = 16
_MOST_NODES = 4000  # Each becomes several of a trace's, which has a limit.


def _is_plain(tensor: torch.Tensor) -> bool:
    return (
        tensor.dtype in TYPES
        and tensor.layout == torch.strided
        and tensor.ndim <= _MOST_AXES
        and not (tensor.is_nested or tensor.is_neg())
    )


def _sort_of(node: fx.Node, kind: str) -> Sort | None:
    """None if it stays in PyTorch, as does all that is on another `kind` of device."""
    found = OPERATIONS.get(node.target) if node.op == "call_function" else None
    results = list(tensors_in(example_of(node)))
    if found is None or not results:
        return None
    arguments, keywords = fx.map_arg((node.args, node.kwargs), example_of)
    if found.accepts and not found.accepts(Call(node), *arguments, **keywords):
        return None
    if Call(node).needs_only_first_result():
        del results[1:]
    tensors = [*results, *tensors_in([example_of(each) for each in node.all_input_nodes])]
    numbers_pass = node.target in _ARITHMETIC and kind != "cpu"
    devices = {each.device for each in tensors if not (numbers_pass and is_host_number(each))}
    if not all(map(_is_plain, tensors)) or [each.type for each in devices] != [kind]:
        return None
    is_dense = found.sort is Sort.VIEW or None not in map(memory_order, results)
    return found.sort if is_dense and not keywords.get("pin_memory") else None


def _writes(node: fx.Node) -> bool:
    return bool(getattr(getattr(node.target, "_schema", None), "is_mutable", False))


def _has_tensor(node: fx.Node) -> bool:
    return next(tensors_in(example_of(node)), None) is not None


def _device(node: fx.Node) -> torch.device:
    return next(tensors_in(example_of(node))).device


class _Partition:
    """`stages` has lists of nodes for regions, and between them the nodes that stay."""

    def __init__(self, graph: fx.Graph) -> None:
        self.stages: list[fx.Node | list[fx.Node]] = []
        self.repeated: set[fx.Node] = set()  # Those that each user works out for itself.
        self._positional: set[fx.Node] = set()
        self._open: list[fx.Node] = []
        self._late: set[fx.Node] = set()  # What cannot be had before the open region has run.
        # A tensor that is written later must be one tensor, and not be made twice.
        self._is_pure = not any(map(_writes, graph.nodes))
        tensors = tensors_in([example_of(each) for each in graph.nodes])
        self._kind = "cuda" if any(each.device.type == "cuda" for each in tensors) else "cpu"
        for node in graph.nodes:
            self._place(node)

    def _place(self, node: fx.Node) -> None:
        inputs, sort = node.all_input_nodes, _sort_of(node, self._kind)
        is_late = not self._late.isdisjoint(inputs)
        is_item = node.target is operator.getitem
        is_size = node.target in ON_SIZES and node.op == "call_function"
        if is_item and inputs[0] in self._open:
            self._open.append(node)
            self._late.add(node)
        elif is_size or sort is Sort.VIEW or (is_item and inputs[0] in self.repeated):
            self._repeat(node, is_late)
        elif sort is Sort.POINTWISE and self._is_pure and self._is_positional(node):
            self._repeat(node, is_late)
        elif sort is not None:
            if self._open and (
                _device(node) != _device(self._open[0]) or len(self._open) > _MOST_NODES
            ):
                self._close()
            self._open.append(node)
            self._late.add(node)
        else:
            if is_late or _writes(node) or node.op == "output":
                self._close()
            self.stages.append(node)

    def _is_positional(self, node: fx.Node) -> bool:
        tensors = (each for each in node.all_input_nodes if _has_tensor(each))
        return self._positional.issuperset(tensors)

    def _repeat(self, node: fx.Node, is_late: bool) -> None:
        self.repeated.add(node)
        if self._is_positional(node):
            self._positional.add(node)
        if is_late:
            self._late.add(node)

    def _close(self) -> None:
        if self._open:
            self.stages.append(self._open)
        self._open, self._late = [], set()

    def with_repeated(self, nodes: Iterable[fx.Node]) -> set[fx.Node]:
        """These, and the repeated ones that they need."""
        found = set(pending := list(nodes))
        while pending:
            new = self.repeated.intersection(pending.pop().all_input_nodes) - found
            found |= new
            pending += new
        return found


def with_regions(module: fx.GraphModule, place: str | None) -> fx.GraphModule:
    """The same computation, in a graph that calls each of its regions as a submodule."""
    partition, position = _Partition(module.graph), {n: k for k, n in enumerate(module.graph.nodes)}
    members = [
        partition.with_repeated(stage if isinstance(stage, list) else [stage])
        for stage in partition.stages
    ]
    inputs = [{e for node in own for e in node.all_input_nodes} - own for own in members]
    wanted = set[fx.Node]().union(*inputs)
    graph, copies = fx.Graph(), dict[fx.Node, fx.Node]()
    attributes: dict[str, Any] = {}
    for stage, own, given in zip(partition.stages, members, inputs, strict=True):
        nodes, operands = (sorted(each, key=position.__getitem__) for each in (own, given))
        if not isinstance(stage, list):
            for node in (each for each in nodes if each not in copies):
                copies[node] = graph.node_copy(node, copies.__getitem__)
                if node.op == "get_attr":
                    attributes[str(node.target)] = operator.attrgetter(str(node.target))(module)
        elif results := [each for each in stage if each in wanted]:
            name = f"region_{len(attributes)}"
            attributes[name] = Region(nodes, operands, results, _device(stage[0]), place)
            region = graph.get_attr(name)
            call = graph.call_method("run", (region, *map(copies.__getitem__, operands)))
            for number, node in enumerate(results):
                copies[node] = graph.call_function(operator.getitem, (call, number))
    return fx.GraphModule(attributes, graph)
