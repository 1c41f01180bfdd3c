"""Recognises attention as it is traced, however its softmax is spelt."""

from __future__ import annotations

from lanewise.frontend import dtypes
from lanewise.fusion.graph import Graph, Kind, Node, Product

COMPARISONS = frozenset({"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"})


def _uncast(node: Node) -> Node:
    while (node.applies("astype") or node.applies("copy")) and node.operands[0].dtype.kind == "f":
        node = node.operands[0]
    return node


def _operands(node: Node, function: str) -> tuple[Node, ...]:
    node = _uncast(node)
    return node.operands if node.applies(function) else ()


def _is_reduction(node: Node, operation: str, source: Node, axis: int) -> bool:
    """Whether each element of `node` is that of its own row of `source`, along `axis`."""
    own: list[int | None] = [k if size > 1 else None for k, size in enumerate(node.shape)]
    while (node := _uncast(node)).kind is Kind.VIEW and node.detail and not node.detail.overhangs:
        steps = node.detail.steps
        if any(start or len(terms) > 1 or (terms and terms[0][1] != 1) for start, terms in steps):
            return False
        node, own = node.operands[0], [own[terms[0][0]] if terms else None for _, terms in steps]
    rows = [k if size > 1 else None for k, size in enumerate(source.shape) if k != axis]
    is_one = node.kind is Kind.REDUCE and node.detail == (operation, (axis,))
    return is_one and own == rows and _uncast(node.operands[0]) is _uncast(source)


def _shifted_scores(powers: Node, axis: int) -> Node | None:
    """The `s` of exp(s - max(s))."""
    difference = _operands(next(iter(_operands(powers, "exp")), powers), "subtract")
    fits = _operands(powers, "exp") and difference
    return (
        difference[0] if fits and _is_reduction(difference[1], "max", difference[0], axis) else None
    )


def _scores_of_softmax(node: Node, axis: int) -> Node | None:
    pairs = [_operands(node, "divide")]
    factors = _operands(node, "multiply")
    for powers, inverse in (factors, factors[::-1]) if factors else ():
        source = inverse.operands[0] if inverse.kind is Kind.VIEW else inverse
        divided = _operands(source, "divide")
        is_one = divided and divided[0].kind is Kind.NUMBER and divided[0].detail.value == 1
        if total := divided[1:] if is_one else _operands(source, "reciprocal"):
            # The same view, of the sum in place of its reciprocal.
            viewed = Node(inverse.kind, total, inverse.shape, node.dtype, inverse.detail, -1, None)
            pairs.append((powers, total[0] if source is inverse else viewed))
    for powers, sums in filter(None, pairs):
        if (exponent := _operands(powers, "exp")) and _is_reduction(sums, "sum", powers, axis):
            return _shifted_scores(powers, axis) or exponent[0]
    return None


def _has_product(node: Node) -> bool:
    pending, seen = [node], {node}
    while pending:
        node = pending.pop()
        if node.kind is Kind.DOT:
            return True
        if node.kind in (Kind.MAP, Kind.VIEW):
            pending += (each for each in node.operands if each not in seen)
            seen.update(node.operands)
    return False


def _attention(graph: Graph, node: Node, normalised: bool) -> Node | None:
    """`node` is a product. Without `normalised`, its weights have not been divided by their sum."""
    left, right, result, *_ = node.detail
    inner = [label for label in left if label not in result]
    sides = (node.operands, left, right), (node.operands[::-1], right, left)
    for (weights, values), own, other in (
        sides if len(inner) == 1 and graph.liberties.online else ()
    ):
        find = _scores_of_softmax if normalised else _shifted_scores
        scores = find(weights, own.index(inner[0]))
        if scores is not None and scores.dtype.kind == "f" and _has_product(scores):
            product = Product(own, other, result, softmax=True)
            return graph.add(Kind.DOT, [scores, values], node.shape, node.dtype, product)
    return None


def _divided_afterwards(graph: Graph, node: Node) -> Node | None:
    """(exp(s - max(s)) @ v) / sum(exp(s - max(s)))"""
    product, sums = _uncast(node.operands[0]), node.operands[1]
    if product.kind is not Kind.DOT or product.detail.softmax:
        return None
    (powers, _), (left, _, result, *_) = product.operands, product.detail
    if left[:-1] != result[:-1] or not _is_reduction(sums, "sum", powers, len(left) - 1):
        return None
    found = _attention(graph, product, normalised=False)
    return found and graph.astype(found, node.dtype)


def _narrowed(graph: Graph, node: Node) -> Node:
    """Widening both operands changes no product, and would only slow it."""
    if not all(each.applies("astype") for each in node.operands):
        return node
    left, right = sources = [each.operands[0] for each in node.operands]
    exact = left.dtype.itemsize == (2 if left.dtype.kind == "f" else 1) and left.dtype.kind != "b"
    if (
        not exact
        or left.dtype is not right.dtype
        or node.dtype is not dtypes.accumulator(left.dtype)
    ):
        return node
    return graph.add(Kind.DOT, sources, node.shape, node.dtype, node.detail)


def simplified(graph: Graph, node: Node) -> Node:
    if node.kind is Kind.DOT:
        return _attention(graph, node, normalised=True) or _narrowed(graph, node)
    return (node.applies("divide") and _divided_afterwards(graph, node)) or node
