"""`cuda.reduce`. Each block combines a run of the array, and then one block combines those results.

The runs depend only on the length, so a result has the same bits each time.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from lanewise.cuda.decorator import jit
from lanewise.cuda.dispatcher import Dispatcher
from lanewise.cuda.host.arrays import DeviceNDArray
from lanewise.cuda.host.contexts import current_context
from lanewise.cuda.host.creation import as_array, placed_in
from lanewise.cuda.host.regions import dense
from lanewise.diagnostics import CompileError
from lanewise.frontend.context import Macro, current
from lanewise.kernels.kernel import Kernel
from lanewise.language.primitives import like
from lanewise.language.threads import barrier, block_id, shared, thread_id

# The threads of a CPU's block run one SIMD group after another, so a wider block would skip through
# memory.
_GPU_THREADS, _CPU_THREADS = 256, 16
_MOST_BLOCKS = 1024
_LOADS = 8  # A thread has so many under way at once.


def callee_of(dispatcher: Dispatcher) -> Macro:
    """For our own kernels to call. An error in the call itself points at the user's `def`."""

    def call(*arguments: Any) -> Any:
        try:
            return current().call(dispatcher.as_callee(), *arguments)
        except CompileError as error:
            if error.location is None or error.location.chain()[0].source.internal:
                error.location = dispatcher._overloads.location()
            raise

    return Macro(call, dispatcher.__name__)


def _reducing(function: Any, threads: int) -> Callable[..., None]:
    """It needs no identity: a thread starts from an element, and one that has none is left out."""

    def reduce(values: Any, results: Any, run: int, init: Any, has_init: bool) -> None:
        thread, start = thread_id(0), run * block_id(0)
        count = min(run, len(values) - start)
        total, done = values[start + min(thread, count - 1)], threads
        while done + _LOADS * threads <= count:
            part = values[first := start + done + thread]
            for load in range(1, _LOADS):
                part = like(part, function(part, values[first + load * threads]))
            total, done = like(total, function(total, part)), done + _LOADS * threads
        while (index := done + thread) < count:
            total, done = like(total, function(total, values[start + index])), done + threads
        totals, distance = shared(threads, values.dtype), threads // 2
        totals[thread] = total
        while distance:
            barrier()
            if thread < distance and thread + distance < count:
                totals[thread] = function(totals[thread], totals[thread + distance])
            distance //= 2
        if thread == 0:
            if has_init:
                totals[0] = function(totals[0], init)
            results[block_id(0)] = totals[0]

    return reduce


class Reducer:
    def __init__(self, function: Any, options: Mapping[str, Any]) -> None:
        self._function, self._options = function, options
        self._kernels: dict[str, tuple[Kernel, Kernel]] = {}

    def _kernels_at(self, place: str, threads: int) -> tuple[Kernel, Kernel]:
        """They share their code. As one, they would make a lone call build the native launcher."""
        if place not in self._kernels:
            variants = jit(_reducing(self._function, threads), **self._options)._overloads
            self._kernels[place] = Kernel(variants, place), Kernel(variants, place)
        return self._kernels[place]

    def reduce(self, array: DeviceNDArray, init: Any, result: Any, stream: Any) -> Any:
        """`array` is not empty. The answer goes to `result[0]`, or is given if there is none."""
        context, dtype = array._owner.context, array.dtype
        threads = _GPU_THREADS if context.place else _CPU_THREADS
        first, last = self._kernels_at(context.runtime.name, threads)
        step = _LOADS * threads
        # A run is the threads' first elements and then whole steps, and is worth a block.
        run = threads + step * max(-(-len(array) // (_MOST_BLOCKS * step)), 2048 // step, 4)
        blocks, start = -(-len(array) // run), np.zeros((), dtype)[()] if init is None else init
        if blocks > 1:
            partials = DeviceNDArray._new(context, dense((blocks,), dtype))
            first[blocks, threads, stream](array, partials, run, start, False)
            array = partials
        target = DeviceNDArray._new(context, dense((1,), dtype)) if result is None else result
        last[1, threads, stream](array, target, len(array), start, init is not None)
        return target.getitem(0, stream) if result is None else None


class Reduce:
    """Reduces arrays with `functor(a, b)`, which must be associative and commutative."""

    def __init__(self, functor: Any) -> None:
        self._reducer = Reducer(callee_of(jit(functor, device=True)), {})

    def __call__(
        self, arr: Any, size: int | None = None, res: Any = None, init: Any = 0, stream: Any = 0
    ) -> Any:
        """Combine `init` and the first `size` elements of a host or device array with one axis.

        With a device array as `res`, the result goes to its first element and is not waited for.
        """
        if len((array := as_array(arr)).shape) != 1:
            raise TypeError("only support 1D array")
        array = array if size is None else array[:size]
        init = np.asarray(init, array.dtype)[()]
        if res is not None:
            res = as_array(res)
            if not isinstance(res, DeviceNDArray) or res.dtype != array.dtype:
                raise TypeError(f"`res` must be a device array of {array.dtype}.")
            if res.ndim != 1 or not res.size:
                raise ValueError(f"`res` needs one axis and an element, not the shape {res.shape}.")
        if not array.size:
            return init if res is None else res.setitem(0, init, stream)
        if not isinstance(array, DeviceNDArray):
            array = placed_in(current_context(), array, stream)
        return self._reducer.reduce(array, init, res, stream)


reduce = Reduce
