"""Gives the operands of large products rows that are dense and aligned.

Only such rows can be loaded ahead of the matrix units, in long runs. A product reads each element
many times, so a copy that reads it once costs little beside that.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lanewise.fusion.graph import Graph, Kind, Node, along
from lanewise.language.scalars import cdiv
from lanewise.runtime.arrays import View
from lanewise.runtime.strides import dense_strides, is_contiguous

_ALIGNMENT, _LONGEST_CHAIN = 16, 4
# A copy pays if each element goes into so many sums, and those are long or are very many.
_LEAST_REUSE, _LEAST_DEPTH, _LEAST_WORK = 64, 256, 1 << 27
_LEAST_WIDE_WORK = 1 << 29  # Elements of 4 bytes or more are loaded ahead anyway, one by one.


class _Placement(NamedTuple):
    """Where the elements of a node are read from, in bytes."""

    start: int
    strides: Sequence[int]
    itemsize: int


def _placements(
    graph: Graph, node: Node, inputs: Sequence[View], reach: int
) -> Iterator[_Placement]:
    """One for each array that `node` is made from element by element, as far as that is plain."""
    size = node.dtype.itemsize
    if node.kind is Kind.INPUT:
        yield _Placement(inputs[node.detail].pointer, inputs[node.detail].strides, size)
    elif node.kind is Kind.MAP and reach and node not in graph.in_memory:
        for operand in node.operands:
            yield from _placements(graph, operand, inputs, reach - 1)
    elif node.kind is Kind.VIEW:
        for each in _placements(graph, node.operands[0], inputs, reach):
            yield from _viewed(node, each)
    elif node.kind not in (Kind.NUMBER, Kind.RANGE):
        yield _Placement(0, dense_strides(node.shape, size), size)


def _viewed(view: Node, source: _Placement) -> Iterator[_Placement]:
    if view.detail is None:
        if is_contiguous(view.operands[0].shape, source.strides, source.itemsize):
            yield source._replace(strides=dense_strides(view.shape, source.itemsize))
        return
    start, strides = source.start, [0] * len(view.shape)
    for step, stride in zip(view.detail.steps, source.strides, strict=True):
        start += step.start * stride
        for axis, factor in step.terms:
            strides[axis] += factor * stride
    yield source._replace(start=start, strides=strides)


def _awkward_axis(
    graph: Graph, node: Node, axes: Sequence[int], inputs: Sequence[View]
) -> int | None:
    """If it is awkward to load, the one of `axes` along which its elements are nearest."""
    for start, strides, itemsize in _placements(graph, node, inputs, _LONGEST_CHAIN):
        steps = {axis: step for axis, step in enumerate(strides) if node.shape[axis] > 1}
        if all(steps.values()):  # What is broadcast is small.
            dense = min(axes, key=lambda axis: abs(steps[axis]))
            if steps.pop(dense) != itemsize or math.gcd(start, *steps.values()) % _ALIGNMENT:
                return dense
    return None


def _repacked(graph: Graph, node: Node, dense: int) -> Node:
    order = [*(axis for axis in range(len(node.shape)) if axis != dense), dense]
    turned, run = graph.transpose(node, order), max(_ALIGNMENT // node.dtype.itemsize, 1)
    steps, padded = list(map(along, range(len(order)))), cdiv(node.shape[dense], run) * run
    wider = graph.view(turned, (*turned.shape[:-1], padded), steps, overhangs=True)
    graph.in_memory.add(copy := graph.map("copy", [wider], node.dtype))
    return graph.view(copy, node.shape, [along(axis) for axis in order])


def _operand(graph: Graph, product: Node, side: int, inputs: Sequence[View]) -> Node:
    node, (own, other), result = product.operands[side], product.detail[:2], product.detail.result
    own, other = (other, own) if side else (own, other)
    sizes = dict(zip(other, product.operands[1 - side].shape, strict=True))
    reuse = math.prod(size for label, size in sizes.items() if label not in own)
    summed = [axis for axis, label in enumerate(own) if label not in result]
    kept = [axis for axis, label in enumerate(own) if label not in other and node.shape[axis] > 1]
    # Several summed axes are the patches of a convolution, which a copy would multiply.
    if len(summed) != 1 or not kept or reuse < _LEAST_REUSE:
        return node
    # A long sum waits for each step's loads, unless the other operand is worth a copy too.
    rows = math.prod(node.shape[axis] for axis in kept)
    is_long = node.shape[summed[0]] >= _LEAST_DEPTH and rows >= _LEAST_REUSE
    least = _LEAST_WIDE_WORK if node.dtype.itemsize >= 4 else 0 if is_long else _LEAST_WORK
    if node.size * reuse < least:
        return node
    dense = _awkward_axis(graph, node, summed + kept, inputs)
    return node if dense is None else _repacked(graph, node, dense)


def repack_operands(graph: Graph, inputs: Sequence[View]) -> None:
    def operands(node: Node) -> list[Node]:
        if node.kind is not Kind.DOT or not node.size:
            return list(node.operands)
        left = node.operands[0] if node.detail.softmax else _operand(graph, node, 0, inputs)
        return [left, _operand(graph, node, 1, inputs)]

    graph.replace_operands(operands)
