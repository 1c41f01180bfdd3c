"""A wave's matrix instructions: mfma on CDNA, and wmma on RDNA."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from lanewise.diagnostics import CompileError, UnsupportedFeature
from lanewise.frontend import dtypes
from lanewise.frontend.context import current, macro
from lanewise.frontend.dtypes import DType, NumberType
from lanewise.frontend.values import Array, Number, constant_int, describe, strong
from lanewise.ir import Value
from lanewise.language import indexing
from lanewise.language.amd.features import require
from lanewise.language.conversions import as_number, convert, truth
from lanewise.language.fragments import pack
from lanewise.language.square_products import multiply_add
from lanewise.language.threads import lane_id
from lanewise.layout.instructions import MatrixInstruction
from lanewise.targets.amd import INSTRUCTIONS

_ROLES = ("a", "b", "c")
_Choices = list[MatrixInstruction]


class _Operand(NamedTuple):
    """What one lane gives of a matrix."""

    role: str
    elements: Any  # A tuple or a 1-D array.
    length: Any
    dtype: DType | None  # Python numbers alone have none.

    def fits(self, instruction: MatrixInstruction) -> bool:
        wanted = instruction.layout(self.role).registers
        return isinstance(self.length, Number) or self.length == wanted

    def registers(self, instruction: MatrixInstruction, dtype: DType) -> list[Value]:
        tracer, items = current(), self.elements
        count = instruction.layout(self.role).registers
        if isinstance(items, Array):
            problem = f"{instruction.name} takes {count} elements of {self.role} from each lane"
            enough = truth((self.length >= count) & (self.length <= count))
            tracer.fail_unless(enough, "ValueError", lambda: [problem])
            items = [indexing.read(items, k, trusted=True) for k in range(count)]
        items = tuple(convert(item, NumberType(dtype)) for item in items)
        if (run := 4 // dtype.itemsize) > 1:
            items = [tracer.call(pack, items[k : k + run]) for k in range(0, count, run)]
        return [item.value for item in items]


def _operand(role: str, given: Any) -> _Operand:
    if isinstance(given, Array) and len(given.shape) == 1:
        return _Operand(role, given, given.shape[0], given.dtype)
    if isinstance(given, Array) and given.shape:
        raise CompileError(
            f"`{role}` must be this lane's elements, and is {describe(given)}.",
            f"Pick them with [{role}[p] for p in amdgpu.positions({role!r}, shape, {role}.dtype)].",
        )
    items = given if isinstance(given, tuple) else (given,)
    found = {type_.dtype: None for _, type_ in map(as_number, items) if not type_.weak}
    if len(found) > 1:
        names = " and ".join(map(str, found))
        raise CompileError(f"The elements of `{role}` must have one type, and have {names}.")
    return _Operand(role, items, len(items), next(iter(found), None))


def _of_shape(choices: _Choices, shape: Any) -> _Choices:
    if not isinstance(shape, tuple) or len(shape) != 3:
        raise CompileError(f"The shape of a product is (M, N, K), not {describe(shape)}.")
    sizes = tuple(constant_int(size, "The shape of a product") for size in shape)
    return [each for each in choices if each.shape == sizes]


def _summary(instruction: MatrixInstruction) -> str:
    inputs = "tf32=True" if instruction.rough else " or ".join(instruction.inputs)
    return f"{instruction.shape} of {inputs}"


def _on_target(choices: _Choices, name: str, what: str) -> _Choices:
    """Those that the target has, which are at least one."""
    tracer, target = current(), current().target
    if own := [each for each in choices if target.has(each.feature)]:
        return own
    if choices:
        require(choices[0].feature, what)
    raise UnsupportedFeature(
        f"{what} is not an instruction of {target} ({target.generation}), or of any other chip.",
        f"It has {', '.join(map(_summary, target.matrix_instructions))}.",
        tracer.build.location,
        feature=name,
        target=target,
    )


def _settled(own: _Choices, operands: Sequence[_Operand], what: str) -> MatrixInstruction:
    fitting = [each for each in own if all(operand.fits(each) for operand in operands)]
    if len(fitting) > 1:
        shapes = " or ".join(f"shape={each.shape}" for each in fitting)
        raise CompileError(f"{what} has several shapes that fit these operands.", f"Give {shapes}.")
    if not fitting:
        given = (f"{each.length} of {each.role}" for each in operands if type(each.length) is int)
        wanted = (
            f"{each.shape} takes {each.layout('a').registers} each of a and b, and "
            f"{each.layout('c').registers} of c."
            for each in own
        )
        raise CompileError(
            f"{what} has the wrong number of elements in a lane: {', '.join(given)}.",
            " ".join(wanted),
        )
    return fitting[0]


def _product(name: str, given: Sequence[Any], shape: Any, rough: bool) -> tuple[Number, ...]:
    require(name, f"amdgpu.{name}")
    a, b = _operand("a", given[0]), _operand("b", given[1])
    c = None if given[2] is None else _operand("c", given[2])
    operands = [a, b, c] if c else [a, b]
    left, right = a.dtype or b.dtype, b.dtype or a.dtype
    if left is None or right is None:
        raise CompileError(
            f"amdgpu.{name} cannot tell the type of its operands from Python numbers.",
            "Convert them, as in lw.float16(x).",
        )
    types = left.name, right.name
    what = f"amdgpu.{name} of {' and '.join(dict.fromkeys(types))}{' as tf32' * rough}"
    choices = [
        each
        for each in INSTRUCTIONS
        if (each.name, each.rough) == (name, rough) and set(types) <= set(each.inputs)
    ]
    if shape is not None:
        choices, what = _of_shape(choices, shape), f"{what} with shape {shape}"
    # The counts may settle a shape that only other chips have.
    shapes = {each.shape for each in choices if all(o.fits(each) for o in operands)}
    choices = [each for each in choices if each.shape in shapes or not shapes]
    instruction = _settled(_on_target(choices, name, what), operands, what)
    total = dtypes.BY_NAME[instruction.sum]
    c = c or _operand("c", (0,) * instruction.layout("c").registers)
    if c.dtype not in (None, total):
        raise CompileError(f"{what} adds to {total}, and `c` is {c.dtype}.", "Convert it.")
    pairs = (a, left), (b, right), (c, total)
    registers = (operand.registers(instruction, dtype) for operand, dtype in pairs)
    return tuple(map(strong, multiply_add(instruction, types, *registers)))


@macro
def mfma(a: Any, b: Any, c: Any = None, shape: Any = None, tf32: bool = False) -> Any:
    """This lane's elements of a @ b + c on CDNA. All are in the order of `positions`.

    `shape` is (M, N, K). With `tf32`, float32 operands are cut to 10 bits of fraction.
    """
    return _product("mfma", (a, b, c), shape, bool(constant_int(tf32, "tf32=")))


@macro
def wmma(a: Any, b: Any, c: Any = None, shape: Any = None) -> Any:
    """This lane's elements of a @ b + c on RDNA. All are in the order of `positions`."""
    return _product("wmma", (a, b, c), shape, False)


@macro
def positions(role: str, shape: Any, dtype: Any) -> Any:
    """The (row, column) of each element of "a", "b" or "c" that this lane holds for mfma or wmma.

    `shape` is (M, N, K), and `dtype` that of the operands. For "c" it may be that of the sum.
    """
    require("amdgpu", "amdgpu.positions")
    if not isinstance(role, str) or role not in _ROLES:
        raise CompileError('The role of a matrix is "a", "b" or "c", as in c += a @ b.')
    name, element = current().target.matrix_instructions[0].name, dtypes.parse(dtype).name
    choices = [
        each
        for each in _of_shape(INSTRUCTIONS, shape)
        if element in each.inputs or (role, element) == ("c", each.sum)
    ]
    what = f"amdgpu.positions for {element} with shape {shape}"
    layout = _on_target(choices, name, what)[0].layout(role)
    down, across = (layout.offset(lane_id(), axis) for axis in (0, 1))
    return tuple((down + row, across + column) for row, column in layout.positions)
