"""What each instruction of Python 3.11 to 3.14 does to a stack of names, other than the jumps."""

from __future__ import annotations

import ast
import dis
import itertools
from collections.abc import Callable
from types import CodeType
from typing import Any

Stack = list[ast.expr | None]  # None stands for the slots that hold no value, as beside a callee.

_BINARY = {
    **{"+": ast.Add, "-": ast.Sub, "*": ast.Mult, "/": ast.Div, "//": ast.FloorDiv},
    **{"%": ast.Mod, "**": ast.Pow, "@": ast.MatMult, "<<": ast.LShift, ">>": ast.RShift},
    **{"&": ast.BitAnd, "|": ast.BitOr, "^": ast.BitXor},
}
_COMPARISONS = {
    "<": ast.Lt,
    "<=": ast.LtE,
    ">": ast.Gt,
    ">=": ast.GtE,
    "==": ast.Eq,
    "!=": ast.NotEq,
}
_UNARY = {"NEGATIVE": ast.USub, "POSITIVE": ast.UAdd, "NOT": ast.Not, "INVERT": ast.Invert}
# In a kernel, these only change the depth of the stack. A list is a tuple there.
_IDLE = frozenset(
    "NOP RESUME EXTENDED_ARG NOT_TAKEN COPY_FREE_VARS GET_ITER LIST_TO_TUPLE "
    "INTRINSIC_LIST_TO_TUPLE PUSH_NULL POP_TOP POP_ITER END_FOR".split()
)
_LOADS = ("LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_BORROW", "LOAD_DEREF", "LOAD_GLOBAL")
_PAIRS = {
    "LOAD_FAST_LOAD_FAST": ("load", "load"),
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": ("load", "load"),
    "STORE_FAST_LOAD_FAST": ("store", "load"),
    "STORE_FAST_STORE_FAST": ("store", "store"),
}


class Unknown(Exception):
    """An instruction that is not translated."""


def read(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def negated(test: Any) -> ast.expr:
    return ast.UnaryOp(ast.Not(), test)


def at_line(node: Any, line: int) -> Any:
    node.lineno = node.end_lineno = line
    return node


def assign(target: str | ast.expr, value: ast.expr, line: int) -> ast.stmt:
    place = ast.Name(target, ast.Store()) if isinstance(target, str) else target
    return at_line(ast.Assign([place], value), line)  # type: ignore[no-any-return]


class Machine:
    """Each result is assigned at once, so effects keep their order whatever the stack does."""

    def __init__(self, code: CodeType) -> None:
        self.stack: Stack = []
        self.body: list[ast.stmt] = []
        self.line = code.co_firstlineno
        self._constants = code.co_consts
        self._keywords: tuple[str, ...] = ()
        self._names = (f"<value {number}>" for number in itertools.count())

    def locate(self, instruction: dis.Instruction) -> None:
        self.line = (instruction.positions and instruction.positions.lineno) or self.line

    def run(self, instruction: dis.Instruction) -> None:
        name = instruction.argrepr if "INTRINSIC" in instruction.opname else instruction.opname
        depth = len(self.stack) + dis.stack_effect(instruction.opcode, instruction.arg)
        if name in _LOADS:
            self.load(instruction.argval)
        elif name in _PAIRS:
            for action, variable in zip(_PAIRS[name], instruction.argval, strict=True):
                getattr(self, action)(variable)
        elif (unary := _UNARY.get(name.partition("UNARY_")[2])) is not None:
            self.push(ast.UnaryOp(unary(), self.pop()))
        elif name in _ACTIONS:
            _ACTIONS[name](self, instruction)
        elif name not in _IDLE:
            raise Unknown(name)
        if name in _IDLE or name in ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD"):
            self.stack[:] = [*self.stack, None][:depth]

    def pop(self) -> Any:
        return self.stack.pop()

    def take(self, count: int) -> list[Any]:
        return [self.pop() for _ in range(count)][::-1]

    def emit(self, statement: ast.stmt) -> None:
        self.body.append(at_line(statement, self.line))

    def push(self, value: ast.expr) -> str:
        self.emit(assign(name := next(self._names), value, self.line))
        self.stack.append(read(name))
        return name

    def load(self, variable: str) -> None:
        self.push(read(variable))

    def store(self, target: str | ast.expr) -> None:
        self.emit(assign(target, self.pop(), self.line))

    def constant(self, value: Any) -> None:
        if isinstance(value, slice):
            self.stack.append(ast.Slice(*map(ast.Constant, (value.start, value.stop, value.step))))
        else:
            self.stack.append(ast.Constant(value))

    def subscript(self, context: Any, sliced: bool = False) -> ast.expr:
        index = ast.Slice(*self.take(2)) if sliced else self.pop()
        return ast.Subscript(self.pop(), index, context())

    def binary(self, symbol: str) -> None:
        if symbol == "[]":
            self.push(self.subscript(ast.Load))
            return
        left, right = self.take(2)
        if symbol in _BINARY:
            self.push(ast.BinOp(left, _BINARY[symbol](), right))
        else:
            target = ast.Name(self.push(left), ast.Store())
            self.emit(ast.AugAssign(target, _BINARY[symbol[:-1]](), right))

    def compare(self, test: Any) -> None:
        left, right = self.take(2)
        self.push(ast.Compare(left, [test()], [right]))

    def extend(self, depth: int, starred: bool) -> None:
        added = ast.Starred(self.pop(), ast.Load()) if starred else self.pop()
        earlier: Any = self.stack[-depth]
        self.push(ast.Tuple([ast.Starred(earlier, ast.Load()), added], ast.Load()))
        self.stack[-depth] = self.pop()

    def unpack(self, count: int) -> None:
        names = [next(self._names) for _ in range(count)]
        self.store(ast.Tuple([ast.Name(name, ast.Store()) for name in names], ast.Store()))
        self.stack += map(read, reversed(names))

    def swap(self, depth: int) -> None:
        self.stack[-1], self.stack[-depth] = self.stack[-depth], self.stack[-1]

    def name_keywords(self, position: int) -> None:
        self._keywords = self._constants[position]

    def call(self, count: int, keywords: tuple[str, ...] = ()) -> None:
        keywords, self._keywords = keywords or self._keywords, ()
        callee, *arguments = (each for each in self.take(count + 2) if each is not None)
        first = len(arguments) - len(keywords)
        named = list(map(ast.keyword, keywords, arguments[first:]))
        self.push(ast.Call(callee, arguments[:first], named))

    def call_unpacking(self, flags: int | None) -> None:
        # A dict of keywords cannot have been built, so at most an empty slot stands for it.
        slots = self.take(4 if flags is None else 3)
        callee, arguments = (each for each in slots if each is not None)
        self.push(ast.Call(callee, [ast.Starred(arguments, ast.Load())], []))

    def common_constant(self, instruction: dis.Instruction) -> None:
        if instruction.argrepr != "AssertionError":
            raise Unknown(instruction.opname)
        self.constant(AssertionError)


_ACTIONS: dict[str, Callable[[Machine, Any], object]] = {
    "BINARY_OP": lambda m, i: m.binary(i.argrepr),
    "BINARY_SLICE": lambda m, _: m.push(m.subscript(ast.Load, sliced=True)),
    "BINARY_SUBSCR": lambda m, _: m.binary("[]"),
    "BUILD_LIST": lambda m, i: m.push(ast.List(m.take(i.arg), ast.Load())),
    "BUILD_SLICE": lambda m, i: m.push(ast.Slice(*m.take(i.arg))),
    "BUILD_TUPLE": lambda m, i: m.push(ast.Tuple(m.take(i.arg), ast.Load())),
    "CALL": lambda m, i: m.call(i.arg),
    "CALL_FUNCTION_EX": lambda m, i: m.call_unpacking(i.arg),
    "CALL_KW": lambda m, i: m.call(i.arg, m.pop().value),
    "COMPARE_OP": lambda m, i: m.compare(_COMPARISONS[i.argval]),
    "CONTAINS_OP": lambda m, i: m.compare(ast.NotIn if i.arg else ast.In),
    "COPY": lambda m, i: m.stack.append(m.stack[-i.arg]),
    "IS_OP": lambda m, i: m.compare(ast.IsNot if i.arg else ast.Is),
    "KW_NAMES": lambda m, i: m.name_keywords(i.arg),
    "LIST_APPEND": lambda m, i: m.extend(i.arg, starred=False),
    "LIST_EXTEND": lambda m, i: m.extend(i.arg, starred=True),
    "LOAD_ASSERTION_ERROR": lambda m, _: m.constant(AssertionError),
    "LOAD_ATTR": lambda m, i: m.push(ast.Attribute(m.pop(), i.argval, ast.Load())),
    "LOAD_COMMON_CONSTANT": Machine.common_constant,
    "LOAD_CONST": lambda m, i: m.constant(i.argval),
    "LOAD_METHOD": lambda m, i: m.push(ast.Attribute(m.pop(), i.argval, ast.Load())),
    "LOAD_SMALL_INT": lambda m, i: m.constant(i.argval),
    "PRECALL": lambda m, _: None,
    "RAISE_VARARGS": lambda m, i: m.emit(ast.Raise(*m.take(i.arg))),
    "RETURN_CONST": lambda m, i: m.emit(ast.Return(ast.Constant(i.argval))),
    "RETURN_VALUE": lambda m, _: m.emit(ast.Return(m.pop())),
    "STORE_ATTR": lambda m, i: m.store(ast.Attribute(m.pop(), i.argval, ast.Store())),
    "STORE_FAST": lambda m, i: m.store(i.argval),
    "STORE_SLICE": lambda m, _: m.store(m.subscript(ast.Store, sliced=True)),
    "STORE_SUBSCR": lambda m, _: m.store(m.subscript(ast.Store)),
    "SWAP": lambda m, i: m.swap(i.arg),
    "TO_BOOL": lambda m, _: m.push(negated(negated(m.pop()))),
    "UNPACK_SEQUENCE": lambda m, i: m.unpack(i.arg),
}
