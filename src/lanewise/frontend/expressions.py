"""Evaluates expressions, and assigns to the targets that are written as expressions."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from lanewise.diagnostics import CompileError, NeedsConstant
from lanewise.diagnostics.sites import Formatted
from lanewise.frontend import dtypes, messages, objects, shapes
from lanewise.frontend.context import DeadEnd, when_read
from lanewise.frontend.frames import Closure, Frame, Stream
from lanewise.frontend.joins import RESULT, Join
from lanewise.frontend.liveness import Names
from lanewise.frontend.operators import OPERATORS, operate, store
from lanewise.frontend.optionals import unwrapped
from lanewise.frontend.source import FunctionNode
from lanewise.frontend.values import (
    MAKE_CONSTANT,
    Array,
    Iteration,
    Number,
    Text,
    Tile,
    is_constant,
    known,
    number,
)
from lanewise.ir import Constant, Value

if TYPE_CHECKING:
    from lanewise.frontend.tracer import Tracer

LONGEST_NESTED_CHAIN = 8  # Of `elif`s, or of conditional expressions.
_AS_THEY_ARE = frozenset({Number, Array, Tile, int, float, tuple})
_CANNOT_UNPACK = " values cannot be unpacked into {} names"
_REFUSED = {
    ast.Yield: "Generators are not supported. Return a tuple, or write the loop in the caller.",
    ast.YieldFrom: "Generators are not supported. Return a tuple, or write the loop in the caller.",
    ast.SetComp: "Use a tuple.",
}


def evaluate(frame: Frame, node: ast.expr) -> Any:
    evaluator: Callable[[Frame, Any], Any] = _EVALUATORS.get(type(node)) or refuse
    return evaluator(frame, node)


def refuse(frame: Frame, node: ast.AST, remedy: str = "") -> Any:
    frame.at(node)
    word = "".join(f" {c.lower()}" if c.isupper() else c for c in type(node).__name__).strip()
    sort = "statement" if isinstance(node, ast.stmt) else "expression"
    remedy = remedy or _REFUSED.get(type(node), "Move it out of the kernel.")
    raise CompileError(f"The `{word}` {sort} is not supported in a kernel.", remedy)


def condition(frame: Frame, node: ast.expr) -> Value:
    """The truth of `node`. The operands of `and` and `or` need not have a type in common here."""
    item = (
        _boolean(frame, node, as_truth=True) if type(node) is ast.BoolOp else evaluate(frame, node)
    )
    frame.at(node)
    return frame.tracer.language.truth(item)


def unroll(tracer: Tracer, item: Any) -> tuple[Any, ...]:
    """The items of an iterable, whose number must be known at compile time."""
    items = tracer.language.iterate(item)
    if isinstance(items, tuple):
        return items
    if (counters := items.counters()) is None:
        raise NeedsConstant(
            "The number of items here must be known at compile time.", MAKE_CONSTANT
        )
    tracer.step(len(counters[: 10**9]))
    return tuple(map(items.at, counters))


def _name(frame: Frame, node: ast.Name) -> Any:
    item = frame.variables.get(node.id)
    if type(item) in _AS_THEY_ARE:
        return item
    frame.at(node)
    return when_read(frame.look_up(node.id))


def _attribute(frame: Frame, node: ast.Attribute) -> Any:
    owner = evaluate(frame, node.value)
    frame.at(node)
    return when_read(objects.attribute(frame.tracer, unwrapped(owner), node.attr))


def subscript_parts(frame: Frame, node: ast.Subscript) -> tuple[Any, Any]:
    owner = evaluate(frame, node.value)
    # A list evaluates to a tuple, which means something else to NumPy.
    if isinstance(node.slice, ast.List | ast.ListComp):
        frame.at(node)
        raise CompileError("A list cannot be an index in a kernel.", "Take one element at a time.")
    return owner, evaluate(frame, node.slice)


def _subscript(frame: Frame, node: ast.Subscript) -> Any:
    return operate(frame, node, ast.Subscript, *subscript_parts(frame, node))


def _slice(frame: Frame, node: ast.Slice) -> slice:
    bounds = (node.lower, node.upper, node.step)
    return slice(*(None if bound is None else evaluate(frame, bound) for bound in bounds))


def _binary(frame: Frame, node: ast.BinOp) -> Any:
    # A long sum nests to the left, and would otherwise use up Python's stack.
    chain = [node]
    while isinstance(chain[-1].left, ast.BinOp):
        chain.append(chain[-1].left)
    result = evaluate(frame, chain[-1].left)
    for link in reversed(chain):
        result = operate(frame, link, type(link.op), result, evaluate(frame, link.right))
    return result


def _unary(frame: Frame, node: ast.UnaryOp) -> Any:
    if isinstance(node.op, ast.Not):
        truth = number(dtypes.WEAK[bool], condition(frame, node.operand))
        return frame.tracer.call(operator.not_, truth)
    return operate(frame, node, type(node.op), evaluate(frame, node.operand))


def _short_circuit(
    frame: Frame, node: ast.expr, operands: Sequence[Callable[[], Any]], stop_on: bool
) -> Any:
    """The first operand whose truth is `stop_on`, or else the last."""
    result = operands[0]()
    for operand in operands[1:]:
        frame.at(node)
        truth = frame.tracer.language.truth(result)
        if isinstance(truth, Constant) and truth.number == stop_on:
            break
        if isinstance(result, Number) and result.dtype is dtypes.BOOL:
            result = number(result.type, Constant(truth.type, stop_on))
        arms: list[Callable[[], Any]] = [operand, lambda kept=result: kept]  # type: ignore[misc]
        result = frame.fork(truth, frame.scope.assigned_in(node), *arms[:: -1 if stop_on else 1])
    return result


def _boolean(frame: Frame, node: ast.BoolOp, as_truth: bool = False) -> Any:
    def operand(part: ast.expr) -> Callable[[], Any]:
        if as_truth:
            return lambda: number(dtypes.WEAK[bool], condition(frame, part))
        return lambda: evaluate(frame, part)

    return _short_circuit(frame, node, list(map(operand, node.values)), isinstance(node.op, ast.Or))


def _compare_two(frame: Frame, node: ast.Compare, test: ast.cmpop, left: Any, right: Any) -> Any:
    if type(test) in OPERATORS:
        return operate(frame, node, type(test), left, right)
    frame.at(node)
    tracer = frame.tracer
    if isinstance(test, ast.Is | ast.IsNot):
        result = tracer.call_as_written(operator.is_, (left, right), {})
    else:
        result = tracer.call_as_written(operator.contains, (right, left), {})
    return tracer.call(operator.not_, result) if isinstance(test, ast.IsNot | ast.NotIn) else result


def _compare(frame: Frame, node: ast.Compare) -> Any:
    def from_link(position: int, left: Any) -> Any:
        right = evaluate(frame, node.comparators[position])
        result = _compare_two(frame, node, node.ops[position], left, right)
        if position + 1 == len(node.ops):
            return result
        rest = [lambda: result, lambda: from_link(position + 1, right)]
        return _short_circuit(frame, node, rest, stop_on=False)

    return from_link(0, evaluate(frame, node.left))


def first_that_holds(
    frame: Frame, chain: Sequence[ast.If | ast.IfExp], names: Names, walk: Callable[[Any], Any]
) -> Any:
    """Each clause jumps to the end, so that neither this walk nor the IR nests deeply."""
    before, end = frame.variables, Join(frame.tracer, names)
    frame.variables = dict(before)

    def take(arm: Any) -> None:
        end.arrive({RESULT: walk(arm), **frame.bindings(names)})
        raise DeadEnd

    try:
        for clause in chain:
            test = condition(frame, clause.test)
            frame.fork(test, frozenset(), partial(take, clause.body), lambda: None)
        take(chain[-1].orelse)
    except DeadEnd:
        frame.at(chain[0])
    merged = end.finish()
    result = merged.pop(RESULT)
    frame.variables = before | merged
    return result


def _conditional(frame: Frame, node: ast.IfExp) -> Any:
    chain = [node]
    while isinstance(chain[-1].orelse, ast.IfExp):
        chain.append(chain[-1].orelse)
    if len(chain) > LONGEST_NESTED_CHAIN:
        names = frame.scope.assigned_in(node)
        return first_that_holds(frame, chain, names, partial(evaluate, frame))
    test = condition(frame, node.test)
    frame.at(node)
    arms = (lambda: evaluate(frame, node.body), lambda: evaluate(frame, node.orelse))
    return frame.fork(test, frame.scope.assigned_in(node), *arms)


def _items(frame: Frame, nodes: Sequence[ast.expr]) -> tuple[Any, ...]:
    items: list[Any] = []
    for node in nodes:
        if isinstance(node, ast.Starred):
            iterable = evaluate(frame, node.value)
            frame.at(node)
            items += unroll(frame.tracer, iterable)
        else:
            items.append(evaluate(frame, node))
    return tuple(items)


def _key(frame: Frame, node: ast.expr) -> Any:
    key = known(evaluate(frame, node))
    if not is_constant(key) or isinstance(key, dict | slice):
        frame.at(node)
        raise NeedsConstant("The keys of a dict must be known at compile time.", MAKE_CONSTANT)
    return key


def _mapping(frame: Frame, node: ast.expr) -> dict[Any, Any]:
    item = evaluate(frame, node)
    frame.at(node)
    return objects.entries(frame.tracer, item)


def _dict(frame: Frame, node: ast.Dict) -> dict[Any, Any]:
    result: dict[Any, Any] = {}
    for key, item in zip(node.keys, node.values, strict=True):
        result |= {_key(frame, key): evaluate(frame, item)} if key else _mapping(frame, item)
    return result


def _call(frame: Frame, node: ast.Call) -> Any:
    callee = evaluate(frame, node.func)
    arguments = _items(frame, node.args)
    keywords: dict[str, Any] = {}
    for each in node.keywords:
        more = {each.arg: evaluate(frame, each.value)} if each.arg else _mapping(frame, each.value)
        for name in more:
            if name in keywords or not isinstance(name, str):
                frame.at(each)
                raise CompileError(f"The keyword {name!r} is given twice, or is not a string.")
        keywords |= more
    frame.at(node)
    return frame.tracer.call_as_written(callee, arguments, keywords)


def closure(frame: Frame, node: FunctionNode) -> Closure:
    spec = node.args
    positional = (*spec.posonlyargs, *spec.args)
    given = zip(positional[len(positional) - len(spec.defaults) :], spec.defaults, strict=True)
    pairs = (*given, *zip(spec.kwonlyargs, spec.kw_defaults, strict=True))
    return Closure(node, frame, {name.arg: evaluate(frame, part) for name, part in pairs if part})


def _formatted(frame: Frame, node: ast.JoinedStr) -> Any:
    pieces: list[Any] = []
    for part in node.values:
        if isinstance(part, ast.FormattedValue):
            item = evaluate(frame, part.value)
            spec = evaluate(frame, part.format_spec) if part.format_spec else ""
            pieces.append(
                Formatted(item, chr(part.conversion) if part.conversion > 0 else "", spec)
            )
        else:
            pieces.append(evaluate(frame, part))
    frame.at(node)
    template, values = messages.template(pieces)
    return Text(pieces) if values else template.fill([])


def _named(frame: Frame, node: ast.NamedExpr) -> Any:
    if frame.local_names is not frame.scope.names:
        refuse(frame, node, "Assign the name outside the comprehension.")
    item = evaluate(frame, node.value)
    _name_it(frame, node.target, item)
    return item


def _name_it(frame: Frame, target: ast.Name, item: Any) -> None:
    if type(item) is not Number and not frame.source.internal:
        frame.at(target)
        shapes.weigh(item)
    frame.variables[target.id] = item


def assign(frame: Frame, target: ast.expr, item: Any) -> None:
    if isinstance(target, ast.Name):
        _name_it(frame, target, item)
    elif isinstance(target, ast.Subscript):
        owner, index = subscript_parts(frame, target)
        store(frame, target, owner, index, item)
    elif isinstance(target, ast.Tuple | ast.List):
        frame.at(target)
        for inner, each in _unpack(target.elts, _exactly(frame.tracer, target.elts, item)):
            assign(frame, inner, each)
    else:
        assert isinstance(target, ast.Attribute)
        owner = evaluate(frame, target.value)
        frame.at(target)
        frame.tracer.call(setattr, owner, target.attr, item)


def _exactly(tracer: Tracer, targets: list[ast.expr], iterable: Any) -> tuple[Any, ...]:
    """The items to unpack. If their number is not known yet, the thread checks it."""
    items = tracer.language.iterate(iterable)
    starred = any(isinstance(target, ast.Starred) for target in targets)
    if isinstance(items, tuple) or starred or items.counters() is not None:
        return unroll(tracer, items)
    count, wanted = tracer.call(len, items), len(targets)
    fits = tracer.language.truth(tracer.call(operator.eq, count, wanted))
    tracer.fail_unless(fits, "ValueError", lambda: [count, _CANNOT_UNPACK.format(wanted)])
    return tuple(items.at(items.start + k * items.step) for k in range(wanted))


def _unpack(targets: list[ast.expr], items: tuple[Any, ...]) -> Iterator[tuple[ast.expr, Any]]:
    for position, target in enumerate(targets):
        if isinstance(target, ast.Starred) and len(items) >= len(targets) - 1:
            end = len(items) - (len(targets) - position - 1)
            targets = [*targets[:position], target.value, *targets[position + 1 :]]
            items = (*items[:position], items[position:end], *items[end:])
    if len(targets) != len(items):
        raise CompileError(
            f"{len(items)}{_CANNOT_UNPACK.format(len(targets))}.",
            "Give one name for each, or gather the others with *rest.",
        )
    return zip(targets, items, strict=True)


def _scopes(frame: Frame, clauses: Sequence[ast.comprehension], first: Any) -> Iterator[Frame]:
    """The frame, as it is for each item of a comprehension whose first iterable is `first`."""
    clause, rest = clauses[0], clauses[1:]
    frame.at(clause.iter)
    inner = frame.child({})
    frame.tracer.unrolling(len(items := unroll(frame.tracer, first)))
    for item in items:
        assign(inner, clause.target, item)
        if all(_constant_test(inner, test) for test in clause.ifs):
            yield from _scopes(inner, rest, evaluate(inner, rest[0].iter)) if rest else [inner]


def _constant_test(frame: Frame, node: ast.expr) -> bool:
    truth = condition(frame, node)
    if not isinstance(truth, Constant):
        raise NeedsConstant(
            "The filter of a comprehension must be known at compile time.",
            "Write a loop, or use a conditional expression for the item.",
        )
    return bool(truth.number)


def generated(stream: Stream) -> tuple[Any, ...]:
    """All the items of a generator expression, whose number must be known at compile time."""
    build, node = stream.frame.tracer.build, stream.node
    location = build.location
    scopes = _scopes(stream.frame, node.generators, stream.source)
    items = tuple(evaluate(inner, node.elt) for inner in scopes)
    build.location = location
    return items


def _comprehension(frame: Frame, node: ast.ListComp | ast.DictComp) -> Any:
    scopes = _scopes(frame, node.generators, evaluate(frame, node.generators[0].iter))
    if isinstance(node, ast.DictComp):
        return {_key(inner, node.key): evaluate(inner, node.value) for inner in scopes}
    return tuple(evaluate(inner, node.elt) for inner in scopes)


def _generator(frame: Frame, node: ast.GeneratorExp) -> Stream | Iteration:
    clause, tracer = node.generators[0], frame.tracer
    source = evaluate(frame, clause.iter)
    frame.at(clause.iter)
    if not isinstance(source, Stream):
        source = tracer.language.iterate(source)
    if len(node.generators) > 1 or clause.ifs or not isinstance(source, Iteration):
        return Stream(node, frame, source)

    def item(counter: Any) -> Any:
        inner, location = frame.child({}), tracer.build.location
        assign(inner, clause.target, source.at(counter))
        result = evaluate(inner, node.elt)
        tracer.build.location = location
        return result

    return Iteration(source.start, source.stop, source.step, item)


_EVALUATORS: dict[type, Callable[[Frame, Any], Any]] = {
    ast.Attribute: _attribute,
    ast.BinOp: _binary,
    ast.BoolOp: _boolean,
    ast.Call: _call,
    ast.Compare: _compare,
    ast.Constant: lambda _, node: node.value,
    ast.Dict: _dict,
    ast.DictComp: _comprehension,
    ast.GeneratorExp: _generator,
    ast.IfExp: _conditional,
    ast.JoinedStr: _formatted,
    ast.Lambda: closure,
    ast.List: lambda frame, node: _items(frame, node.elts),
    ast.ListComp: _comprehension,
    ast.Name: _name,
    ast.NamedExpr: _named,
    ast.Set: lambda frame, node: frozenset(_key(frame, part) for part in node.elts),
    ast.Slice: _slice,
    ast.Subscript: _subscript,
    ast.Tuple: lambda frame, node: _items(frame, node.elts),
    ast.UnaryOp: _unary,
}
