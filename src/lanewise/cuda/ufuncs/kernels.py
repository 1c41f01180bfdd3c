"""The kernels of ufuncs. The last operand is an output, whose first `rank` axes are the loop's."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from lanewise import types
from lanewise.cuda.decorator import jit
from lanewise.diagnostics import CompileError
from lanewise.frontend.context import macro
from lanewise.frontend.values import describe, is_time, number_type, sort_of
from lanewise.language.threads import global_id, local

# The loop's axes that an operand has, and then None if the function wants its element as an array.
# None alone stands for a number that is passed by value.
Access = tuple[int | None, ...] | None


def _position(output: Any, rank: int) -> tuple[Any, ...]:
    """Along x lies the last axis of the loop, and along y all the others."""
    if rank == 1:
        return (global_id(0),)
    rest, position = global_id(1), (global_id(0),)
    for size in output.shape[rank - 2 : 0 : -1]:
        rest, position = rest // size, (rest % size, *position)  # type: ignore[assignment]
    return rest, *position


def _part(operand: Any, access: Access, position: tuple[Any, ...]) -> Any:
    if access is None:
        return operand
    return operand[tuple([None if axis is None else position[axis] for axis in access])]


def _parts(operands: Any, accesses: Sequence[Access], position: tuple[Any, ...]) -> list[Any]:
    return [_part(*pair, position) for pair in zip(operands, accesses, strict=True)]


def filling(function: Any, rank: int, accesses: Sequence[Access], _: int) -> Callable[..., None]:
    def body(*operands: Any) -> None:
        function(*_parts(operands, accesses, _position(operands[-1], rank)))

    return body


def storing(
    function: Any, rank: int, accesses: Sequence[Access], width: int
) -> Callable[..., None]:
    """With a `width` over 1, the loop has one axis, and a thread takes so many neighbours.

    The first threads also take the elements that are left over.
    """
    of_inputs = accesses[:-1]

    def single(*operands: Any) -> None:
        position = _position(operands[-1], rank)
        operands[-1][position] = function(*_parts(operands[:-1], of_inputs, position))

    def several(*operands: Any) -> None:
        inputs, output, thread = operands[:-1], operands[-1], global_id(0)
        if thread < len(output) % width:
            index = len(output) - 1 - thread
            output[index] = function(*_parts(inputs, of_inputs, (index,)))
        # With all loads before all stores, each sort can be one instruction, even in place.
        results, first = local(width, output.dtype), width * thread
        for step in range(width):
            results[step] = function(*_parts(inputs, of_inputs, (first + step,)))
        for step in range(width):
            output[first + step] = results[step]

    return single if width == 1 else several


def result_type(
    function: Any, inputs: Sequence[np.dtype[Any]], options: Mapping[str, Any]
) -> np.dtype[Any]:
    found: list[np.dtype[Any]] = []

    @macro
    def note(result: Any) -> None:
        if (number := number_type(result)) is None and not is_time(result):
            raise CompileError(f"A ufunc must return a number, not {describe(result)}.")
        found.append(np.dtype(number.dtype.scalar_type) if number else sort_of(result))

    def probe(*operands: Any) -> None:
        note(function(*[each[0] for each in operands]))

    jit(probe, **options).compile(tuple(types.from_dtype(each)[:] for each in inputs))
    return found[-1]
