"""A fused function that is called on JAX's tracers. Each of its dispatches is one custom call.

So its temporaries are values of XLA's program, and XLA shares their memory with its own.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lanewise.diagnostics import LanewiseError, LaunchError
from lanewise.fusion.decorator import Fused
from lanewise.fusion.graph import Kind, Number
from lanewise.fusion.kernels import kernel_for
from lanewise.fusion.plans import Plan, Step, form_of
from lanewise.fusion.replays import Replay
from lanewise.fusion.script import Script
from lanewise.fusion.tracing.recording import Input, location_of
from lanewise.fusion.tracing.trace import Trace
from lanewise.fusion.writing.source import Workspace
from lanewise.integrations.jax_calls import primitive
from lanewise.integrations.jax_calls.sites import Platform, Site, Slot
from lanewise.kernels.tuning.trials import Launch
from lanewise.runtime import places
from lanewise.runtime.arrays import View
from lanewise.runtime.binding import number_bytes

_MOST_KINDS = 64


def _form(node: Any) -> Any:
    return jax.ShapeDtypeStruct(node.shape, node.dtype.scalar_type)


def _dense(view: View) -> View:
    return View.dense(view.shape, view.dtype)._replace(readonly=True)


def _operand(item: Any) -> Any:
    """NumPy's arrays go as bytes, since JAX would narrow those of 64 bits."""
    return item if isinstance(item, jax.Array) else np.ravel(item).view(np.uint8)


class _Call:
    """It keeps nothing of JAX's trace, whose values must not outlive it."""

    def __init__(self, fused: Fused, traced: Trace) -> None:
        self.strategy, self.options, self.place = fused.strategy, fused.options, fused.place
        self.name, self.location = (
            getattr(fused, "__name__", "function"),
            location_of(fused.function),
        )
        recording = copy.copy(traced.recording)
        recording.inputs = [e._replace(item=None, view=_dense(e.view)) for e in recording.inputs]
        self.traced, self.variables = traced._replace(recording=recording), list(recording.numbers)
        self._functions: dict[Hashable, Callable[..., list[Any]]] = {}

    def __call__(self, arrays: Sequence[Any], numbers: Sequence[Any]) -> list[Any]:
        key = tuple(each if isinstance(each, int) else number_bytes(each) for each in numbers)
        if (function := self._functions.get(key)) is None:
            if len(self._functions) >= _MOST_KINDS:
                self._functions = {}
            emit = functools.partial(self._emit, dict(zip(self.variables, numbers, strict=True)))
            forms = list(map(_form, self.traced.results))
            function = self._functions[key] = primitive.function_of(emit, forms, self._no_gradient)
        return function(*map(_operand, arrays))

    def _no_gradient(self) -> LanewiseError:
        message = f"The fused function `{self.name}` has no gradient."
        remedy = "Give it one with jax.custom_vjp, or pass jax.lax.stop_gradient(x)."
        return LaunchError(message, remedy, self.location)

    def _emit(self, numbers: dict[str, Any], platform: Platform, operands: Sequence[Any]) -> Any:
        try:
            where = {"its arguments": View(0, (), (), None, platform.place())}  # type: ignore[arg-type]
            device = places.choose(self.place, where, {})
            plan = Plan(self.traced, device.target, self.strategy, self.options)
        except LanewiseError as error:
            error.locate(self.location)
            raise
        results = {plan.structure.buffer(node): _form(node) for node in self.traced.results}
        values = dict[object, Any](enumerate(operands))
        for step in plan.dispatches:
            self._launch(step, numbers, values, results, platform)
        return [
            values[key] if key in values else jnp.zeros(form.shape, form.dtype)
            for key, form in results.items()
        ]

    def _launch(
        self,
        step: Step,
        numbers: dict[str, Any],
        values: dict[object, Any],
        results: dict[Any, Any],
        platform: Platform,
    ) -> None:
        """`values` has what each input and buffer holds so far."""
        keys, made, arguments = dict[object, int](), dict[int, Any](), list[Any]()
        for item in step.written.arguments:
            if isinstance(item, Number):
                arguments.append(numbers[item.variable] if item.variable else item.value)
                continue
            if isinstance(item, Workspace):
                key, offset, form = object(), 0, primitive.as_bytes(item.shape, item.dtype)
                if item.zeroed:
                    values[key] = jnp.zeros(form.shape, form.dtype)
            else:
                node, offset = item.buffer.node, item.offset
                key = node.detail if node.kind is Kind.INPUT else item.buffer
                form = results.get(key, primitive.as_bytes(node.shape, node.dtype))
            number = keys.setdefault(key, len(keys))
            if key not in values:
                made[number] = form
            arguments.append(Slot(number, form_of(item, None).view._replace(pointer=offset)))
        launch = Launch(self.place, False, step.written.grid, arguments, {})
        site = Site(kernel_for(step.written), launch, platform)
        given = {number: values[key] for key, number in keys.items() if key in values}
        changed = primitive.custom_call(site, given, made, site.written)
        values |= {key: changed[number] for key, number in keys.items() if number in changed}


def _check(script: Script, given: Input) -> str:
    if not isinstance(given.item, jax.Array | np.ndarray):
        raise LaunchError(
            f"`{given.name}` is a {type(given.item).__name__}, and JAX is tracing another array.",
            "Pass arrays of JAX or NumPy.",
        )
    if not given.variable:
        return script.name(given.item)
    shape, dtype = tuple(given.view.shape), script.name(given.item.dtype)
    script.require(f"{given.variable}.shape == {shape} and {given.variable}.dtype == {dtype}")
    if isinstance(given.item, jax.Array):
        script.require(f"{given.variable}.weak_type == {bool(given.item.weak_type)}")
    return given.variable


def replay_for(fused: Fused, traced: Trace) -> Replay:
    recording = traced.recording
    for storage in (each for each in recording.storages if each.writes):
        raise LaunchError(
            f"The function writes to `{storage.name}`, which it cannot do while JAX traces it.",
            "Return the new values.",
        )
    script, call = recording.script, _Call(fused, traced)
    arrays = ", ".join(_check(script, each) for each in recording.inputs)
    expression = f"{script.name(call)}([{arrays}], [{', '.join(call.variables)}])"
    results = script.variable(expression, script.work)
    returned = (f"{results}[{position}]" for position in range(len(traced.results)))
    script.work.append(f"return {traced.returned.format(*returned)}")
    return script.function()
