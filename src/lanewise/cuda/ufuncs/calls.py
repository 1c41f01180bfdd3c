"""What the decorators give. A call finds its plan, or first brings its operands to one device."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from lanewise.cuda.decorator import jit
from lanewise.cuda.host.arrays import DeviceNDArray
from lanewise.cuda.host.contexts import Context, context_at, current_context
from lanewise.cuda.host.creation import as_array, placed_in
from lanewise.cuda.host.streams import handle_of
from lanewise.cuda.ufuncs.loops import Definition, Layout, Loop, Loops, is_number
from lanewise.cuda.ufuncs.plans import Plan, shapes_of
from lanewise.diagnostics import CompileError
from lanewise.kernels.placing import Shipped
from lanewise.runtime import dynamo, gradients
from lanewise.targets.built_in import HOST

_MOST_PLANS = 256


def _kinds(operands: Sequence[Any]) -> tuple[Any, ...]:
    return tuple([e._memory[2] if isinstance(e, DeviceNDArray) else type(e) for e in operands])


def _arguments(count: int) -> str:
    return f"{count} positional argument{'s' * (count != 1)}"


class Gufunc(Shipped):
    """Call it with the inputs, and perhaps the outputs or `out=`, and `stream=`.

    The results are on the device if any operand is, and are otherwise NumPy's arrays.
    """

    _sort = "gufunc"

    def __init__(self, definition: Definition) -> None:
        functools.update_wrapper(self, definition.function, updated=())
        self._definition, self._loops = definition, Loops(definition)
        loops, code = self._loops.all, definition.function.__code__
        count = len(loops[0].inputs) if loops else code.co_argcount
        self._layout = definition.layout or Layout(((),) * count, ((),))
        self.nin, self.nout = map(len, self._layout)
        self.nargs, self.identity = self.nin + self.nout, definition.identity
        if any(len(each.inputs) != self.nin for each in loops):
            raise TypeError(f"The signatures of {self.__name__} differ in length.")
        self._plans: dict[Hashable, Plan] = {}

    @dynamo.hidden
    def __call__(self, *arguments: Any, out: Any = None, stream: Any = 0) -> Any:
        if len(arguments) == self.nin and self.nout == 1 and type(out) is not tuple:
            operands = [*arguments, out]
        else:
            operands = self._with_outputs(arguments, out)
        try:
            plan = self._plans[_kinds(operands)]
        except (KeyError, AttributeError):
            return self._call_slowly(operands, stream)
        return plan.run(operands, stream)

    def _with_outputs(self, arguments: Sequence[Any], out: Any) -> list[Any]:
        if out is not None and len(arguments) > self.nin:
            raise ValueError("cannot specify argument 'out' as both positional and keyword")
        if len(arguments) == self.nargs:
            return list(arguments)
        if len(arguments) != self.nin:
            raise TypeError(
                f"This {self._sort} accepts {_arguments(self.nin)} for its inputs, or "
                f"{_arguments(self.nargs)} with its outputs. Got {_arguments(len(arguments))}."
            )
        outputs = [None] * self.nout if out is None else out if type(out) is tuple else [out]
        if len(outputs) != self.nout:
            raise ValueError(f"`out` must be a tuple of {self.nout} arrays, one for each output.")
        return [*arguments, *outputs]

    def _context_for(self, operands: Sequence[Any]) -> Context:
        found = {e._owner.context for e in operands if isinstance(e, DeviceNDArray)}
        if len(places := {each.runtime.name for each in found}) > 1:
            raise ValueError(f"The arrays are on different devices: {', '.join(sorted(places))}.")
        if places:
            return context_at(*places)
        return current_context() if self._definition.for_cuda else context_at(HOST)

    @dynamo.hiding
    def _call_slowly(self, given: list[Any], stream: Any) -> Any:
        inputs = [each if is_number(each) else as_array(each) for each in given[: self.nin]]
        outputs = list(map(_as_output, given[self.nin :]))
        shapes = self._shapes(inputs, outputs)
        loop, context = self._loops.choose(inputs, outputs), self._context_for(inputs + outputs)
        stays = any(isinstance(each, DeviceNDArray) for each in inputs + outputs)
        operands = [_input(context, loop, *pair, stream) for pair in enumerate(inputs)]
        for output, dtype in zip(outputs, loop.outputs, strict=True):
            if self._definition.layout and output is not None and output.dtype != dtype:
                raise TypeError(f"{self.__name__} gives {dtype} here, not {output.dtype}.")
            operands.append(None if output is None else placed_in(context, output, stream, False))
        # Only a call that needed nothing done to its operands may go straight to its plan.
        is_direct = stays and all(a is b for a, b in zip(given, operands, strict=True))
        key = _kinds(operands) if is_direct else (loop, context, shapes[0], _kinds(operands))
        if (plan := self._plans.get(key)) is None:
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            plan = self._plans[key] = Plan(context, loop, self._layout, operands, shapes)
        gradients.mark_written(given[self.nin :])
        made = plan.run(operands, stream)
        results = [
            self._delivered(*pair, stays, stream)
            for pair in zip(made if self.nout > 1 else [made], outputs, strict=True)
        ]
        return tuple(results) if self.nout > 1 else results[0]

    def _shapes(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> Any:
        for_cuda, is_general = self._definition.for_cuda, self._definition.layout is not None
        of_number = (1,) if for_cuda and not is_general else ()
        own = [of_number if is_number(each) else each.shape for each in inputs]
        wanted = [getattr(each, "shape", None) for each in outputs]
        return shapes_of(self._layout, own, wanted, for_cuda and is_general)

    def _delivered(self, result: DeviceNDArray, output: Any, stays: bool, stream: Any) -> Any:
        is_on_host = result._owner.context.place is None
        if isinstance(output, np.ndarray):
            if not is_on_host:
                result.copy_to_host(output, stream)
                result._owner.context.wait(handle_of(stream))
            return output
        if stays:
            return result
        array = result._region.on_host(result) if is_on_host else result.copy_to_host()
        return array if array.shape or self._definition.for_cuda else array[()]

    def as_callee(self) -> Any:
        """What a kernel sees in its place."""
        raise CompileError(
            f"Untyped global name {self.__name__!r}: a kernel cannot call a gufunc.",
            "Call a device function with the same body.",
        )

    def _parts(self) -> tuple[Any, ...]:
        return (self._definition,)

    def __repr__(self) -> str:
        return f"<{self._sort} {self.__name__}>"


class Ufunc(Gufunc):
    _sort = "ufunc"

    def as_callee(self) -> Any:
        function, signatures, *_ = self._definition
        return jit(list(signatures), device=True)(function).as_callee()

    def reduce(self, arg: Any, stream: Any = 0) -> Any:
        """Combine the elements of an array with one axis, in any order."""
        if self.nin != 2:
            raise ValueError(f"Only a binary ufunc reduces, and {self.__name__} takes {self.nin}.")
        if len((array := as_array(arg)).shape) != 1:
            raise ValueError(f"reduce takes an array with one axis, and this has {array.ndim}.")
        loop, context = self._loops.choose([array, array], [None]), self._context_for([array])
        if array.size:
            return loop.reducer.reduce(_input(context, loop, 0, array, stream), None, None, stream)
        if self.identity in (None, "reorderable"):
            raise TypeError("Reduction on an empty array, with no identity.")
        return np.asarray(self.identity).astype(loop.outputs[0])[()]


def _as_output(item: Any) -> Any:
    if item is None:
        return None
    if isinstance(array := as_array(item), np.ndarray) and not isinstance(item, np.ndarray):
        raise TypeError(f"An output must be an array, not a {type(item).__name__}.")
    if array._readonly if isinstance(array, DeviceNDArray) else not array.flags.writeable:
        raise ValueError("The output is read-only.")
    return array


def _input(context: Context, loop: Loop, position: int, item: Any, stream: Any) -> Any:
    dtype = loop.inputs[position]
    if isinstance(item, DeviceNDArray):
        if item.dtype != dtype:
            raise TypeError(
                f"arg #{position + 1} is of {item.dtype} where {dtype} is wanted, and a device "
                "array does not support .astype()."
            )
        return item
    if is_number(item) and dtype.kind in "biufc" and not loop.takes_array(position):
        return item
    return placed_in(context, np.asarray(item, dtype), stream)
