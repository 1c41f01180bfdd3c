"""Contractions: all of them become products of two arrays with labelled axes."""

from __future__ import annotations

import itertools
import math
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise.diagnostics import CompileError
from lanewise.fusion import patterns
from lanewise.fusion.graph import Kind, Labels, Node, Product, Step, along
from lanewise.fusion.numpy_api import shaping
from lanewise.fusion.numpy_api.operands import (
    as_array,
    axes_of,
    common_type,
    implements,
    node_of,
    result,
)
from lanewise.fusion.numpy_api.reducing import total
from lanewise.fusion.tracing.recording import graph
from lanewise.fusion.tracing.scalars import plain
from lanewise.fusion.tracing.values import Traced, fresh


class _Term(NamedTuple):
    node: Node
    labels: Labels

    def over(self, labels: Labels, sizes: dict[int, int]) -> _Term:
        """With exactly these axes. An axis that it has twice gives a diagonal."""
        steps = [
            along(labels.index(label)) if size > 1 else Step()
            for label, size in zip(self.labels, self.node.shape, strict=True)
        ]
        return _Term(graph().view(self.node, tuple(sizes[each] for each in labels), steps), labels)

    def summed(self, kept: Any) -> _Term:
        axes = tuple(axis for axis, label in enumerate(self.labels) if label not in kept)
        node = total(fresh(self.node), axes, self.node.dtype).node if axes else self.node
        return _Term(node, tuple(label for label in self.labels if label in kept))


def _multiplied(a: _Term, b: _Term, wanted: Labels, sizes: dict[int, int]) -> _Term:
    a, b = a.summed({*wanted, *b.labels}), b.summed({*wanted, *a.labels})
    inner = tuple(label for label in a.labels if label not in wanted)
    shape, dtype = tuple(sizes[label] for label in wanted), a.node.dtype
    if dtype.kind in "bc" or math.prod(sizes[label] for label in inner) < 2:
        left, right = (fresh(each.over(wanted + inner, sizes).node) for each in (a, b))
        return _Term(as_array(np.multiply(left, right)).node, wanted + inner).summed(wanted)
    node = graph().add(
        Kind.DOT, [a.node, b.node], shape, dtype, Product(a.labels, b.labels, wanted)
    )
    return _Term(patterns.simplified(graph(), node), wanted)


def contract(arrays: Sequence[Any], labels: Sequence[Sequence[int]], wanted: Sequence[int]) -> Node:
    """Of several operands, the pair with the smallest product is multiplied first."""
    dtype, sizes = common_type(list(map(as_array, arrays))), dict[int, int]()
    terms = [_Term(node_of(a, dtype), tuple(own)) for a, own in zip(arrays, labels, strict=True)]
    for term in terms:
        for label, size in zip(term.labels, term.node.shape, strict=True):
            if size != 1 and sizes.get(label, 1) not in (1, size):
                shapes = " and ".join(str(each.node.shape) for each in terms)
                raise CompileError(f"Arrays of shapes {shapes} cannot be multiplied in this way.")
            sizes[label] = sizes.get(label, 1) if size == 1 else size

    def distinct(term: _Term) -> _Term:
        pairs = zip(term.labels, term.node.shape, strict=True)
        return term.over(tuple(dict.fromkeys(k for k, n in pairs if n == sizes[k])), sizes)

    def left_by(pair: Sequence[int]) -> Labels:
        others = {k for at, term in enumerate(terms) if at not in pair for k in term.labels}
        own = dict.fromkeys(label for at in pair for label in terms[at].labels)
        return (
            tuple(k for k in own if k in others or k in wanted) if len(terms) > 2 else tuple(wanted)
        )

    terms = list(map(distinct, terms))
    while len(terms) > 1:
        pairs = itertools.combinations(range(len(terms)), 2)
        first, second = min(pairs, key=lambda pair: math.prod(sizes[k] for k in left_by(pair)))
        terms[first] = _multiplied(terms[first], terms[second], left_by((first, second)), sizes)
        del terms[second]
    return terms[0].summed(wanted).over(tuple(wanted), sizes).node


def _require_equal(a: Traced, b: Traced, first: Sequence[int], second: Sequence[int]) -> None:
    if not (a.ndim and b.ndim) or [a.shape[k] for k in first] != [b.shape[k] for k in second]:
        raise CompileError(f"Arrays of shapes {a.shape} and {b.shape} cannot be multiplied.")


@implements(np.linalg.matmul)
def matmul(a: Any, b: Any, out: Any = None) -> Traced:
    a, b = as_array(a), as_array(b)
    _require_equal(a, b, [-1], [-min(b.ndim, 2)])
    row, inner, column, *_ = range(-3, 0)
    batches = [list(range(max(each.ndim - 2, 0)))[::-1] for each in (a, b)]
    rows, columns = [row] * (a.ndim > 1), [column] * (b.ndim > 1)
    labels = [*batches[0], *rows, inner], [*batches[1], inner, *columns]
    return result(contract((a, b), labels, [*max(batches, key=len), *rows, *columns]), out)


def attend(scores: Any, values: Traced) -> Traced:
    """softmax(scores) @ values, in the type of the values. A row that is all -inf gives zeros."""
    top = scores.max(-1, keepdims=True)
    powers = np.exp(scores - top)
    weights = (powers / powers.sum(-1, keepdims=True)).astype(values.element)
    node = matmul(weights, values).node
    if node.kind is not Kind.DOT or not node.detail.softmax:
        return matmul(np.where(top == -np.inf, 0, weights), values)
    detail = node.detail._replace(zeroes_masked=True)
    return fresh(graph().add(Kind.DOT, node.operands, node.shape, node.dtype, detail))


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Traced:
    a, b, axes = as_array(a), as_array(b), plain(axes)
    pair: Any = axes if np.iterable(axes) else (range(a.ndim - axes, a.ndim), range(axes))
    first, second = axes_of(pair[0], a.ndim), axes_of(pair[1], b.ndim)
    if first or second:
        _require_equal(a, b, first, second)
    left = list(range(a.ndim))
    right = [first[second.index(k)] if k in second else a.ndim + k for k in range(b.ndim)]
    return fresh(contract((a, b), (left, right), [k for k in left + right if k not in first]))


@implements(np.dot)
def dot(a: Any, b: Any, out: Any = None) -> Traced:
    axes = (-1, -min(np.ndim(b), 2)) if np.ndim(a) and np.ndim(b) else 0
    return result(tensordot(a, b, axes).node, out)


implements(np.inner)(lambda a, b: tensordot(a, b, (-1, -1) if np.ndim(a) and np.ndim(b) else 0))
implements(np.outer, np.linalg.outer)(lambda a, b: tensordot(shaping.ravel(a), shaping.ravel(b), 0))


@implements(np.linalg.vecdot)
def vecdot(a: Any, b: Any, out: Any = None, *, axis: Any = -1) -> Traced:
    a, b = (shaping.moveaxis(as_array(each), axis, -1) for each in (a, b))
    _require_equal(a, b, [-1], [-1])
    labels = [range(each.ndim)[::-1] for each in (a, b)]
    a = np.conjugate(a) if a.element.kind == "c" else a
    return result(contract((a, b), labels, max(labels, key=len)[:-1]), out)


implements(np.vdot)(lambda a, b: vecdot(shaping.ravel(a), shaping.ravel(b)))
GENERALISED = {np.matmul: matmul, np.vecdot: vecdot}


def _labels(text: str, ndim: int, whole: str) -> list[int]:
    """Those that an ellipsis stands for are negative, and count from its right."""
    before, dots, after = text.partition("...")
    spare = ndim - len(before) - len(after)
    if not set(before + after) <= set(string.ascii_letters) or spare < 0 or (spare and not dots):
        raise CompileError(f"In the subscripts {whole!r}, {text!r} does not name {ndim} axes.")
    return [*map(ord, before), *range(-spare, 0), *map(ord, after)]


@implements(np.einsum)
def einsum(subscripts: Any, *operands: Any, out: Any = None, optimize: Any = None) -> Traced:
    if not isinstance(subscripts, str):
        given = (subscripts, *operands)
        lists = [*given[1::2], *given[-1:] * (len(given) % 2)]
        letters = string.ascii_uppercase + string.ascii_lowercase
        texts = ["".join("..." if k is ... else letters[k] for k in each) for each in lists]
        operands, count = given[:-1:2], len(given) // 2
        subscripts = "->".join([",".join(texts[:count]), *texts[count:]])
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    if len(texts := inputs.split(",")) != len(operands):
        raise CompileError(f"The subscripts {subscripts!r} are not for {len(operands)} arrays.")
    labels = [
        _labels(t, as_array(a).ndim, subscripts) for t, a in zip(texts, operands, strict=True)
    ]
    every = [label for own in labels for label in own]
    wanted = sorted(k for k in set(every) if k < 0 or every.count(k) == 1)
    if arrow:
        unnamed = sum(label < 0 for label in wanted)
        wanted = _labels(output, len(output.replace("...", "")) + unnamed, subscripts)
    if len(set(wanted).intersection(every)) != len(wanted):
        raise CompileError(f"The result of {subscripts!r} has an axis twice, or one that is new.")
    return result(contract(operands, labels, wanted), out)
