"""`jax_function`: a hand-written kernel as a function of JAX's arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from lanewise.diagnostics import LaunchError
from lanewise.frontend import annotations as annotated
from lanewise.integrations.jax_calls import primitive
from lanewise.integrations.jax_calls.sites import Platform, Site, Slot
from lanewise.integrations.operators import Description, Keywords, Values
from lanewise.runtime.arrays import dense_view, is_tracer

_MOST_KINDS = 256


def _is_array(item: Any) -> bool:
    return isinstance(item, jax.Array | np.ndarray)


def _kind_of(item: Any) -> tuple[Any, ...]:
    if _is_array(item):
        return item.shape, item.dtype
    # The text tells 0.0 from -0.0.
    return type(item), item if isinstance(item, Hashable) else id(item), repr(item)


class _Call:
    """All calls whose arrays have the same shapes and dtypes, and whose other inputs are equal."""

    def __init__(self, description: Description, values: Values) -> None:
        self.description = description
        self.owners: list[str] = []  # For each operand, the parameter that it is or is part of.
        self.forms: list[Any] = []
        self.slots = {
            name: jax.tree.map(functools.partial(self._slot, name), values[name])
            for name in description.inputs
        }
        shaped = self.values(self.forms)
        self.outputs = {
            name: jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(dtype))
            for name, (shape, dtype) in description.output_forms(shaped).items()
        }
        self.subscript = description.subscript(shaped | self.outputs)
        self.updated = [k for k, name in enumerate(self.owners) if name in description.updates]
        results = [*self.outputs.values(), *(self.forms[k] for k in self.updated)]
        self.run = primitive.function_of(self._emit, results, description.no_backward)
        if description.backward:
            whole, forward = jax.custom_vjp(self.run), functools.partial(self._forward, self.run)
            whole.defvjp(forward, self._backward, symbolic_zeros=True)
            self.run = jax.jit(whole)  # `shard_map` takes symbolic zeros only inside this.

    def _slot(self, name: str, item: Any) -> Any:
        if not _is_array(item):
            return item
        self.owners.append(name)
        self.forms.append(jax.ShapeDtypeStruct(item.shape, item.dtype))
        return Slot(len(self.forms) - 1, dense_view(item.shape, item.dtype))

    def values(self, operands: Sequence[Any]) -> dict[str, Any]:
        """The inputs by name, with these in place of their arrays."""
        found: dict[str, Any] = jax.tree.map(
            lambda each: operands[each.buffer] if isinstance(each, Slot) else each, self.slots
        )
        return found

    def _emit(self, platform: Platform, operands: Sequence[Any]) -> list[Any]:
        description, given, made, slots = self.description, dict(enumerate(operands)), {}, {}
        for number, (name, form) in enumerate(self.outputs.items(), len(operands)):
            slots[name] = Slot(number, dense_view(form.shape, form.dtype))
            if name in description.zeroed:
                given[number] = jnp.zeros(form.shape, form.dtype)
            else:
                made[number] = form
        launch = description.launch_of(self.subscript, self.slots | slots)
        site = Site(description.launchable, launch, platform)
        description.refuse_other_writes(site.choice)
        declared = [*(each.buffer for each in slots.values()), *self.updated]
        latest = given | primitive.custom_call(site, given, made, declared)
        return [latest[number] for number in declared]

    def _forward(self, run: Callable[..., list[Any]], *primals: Any) -> Any:
        backward = self.description.backward
        assert backward is not None
        results = run(*(each.value for each in primals))
        owned = list(zip(self.owners, primals, strict=True))
        kept = [each.value if name in backward.saved else None for name, each in owned]
        outputs = zip(self.outputs, results, strict=True)
        # Only the structure of the last part matters, and JAX keeps that as it is.
        wanted = {name: None for name, each in owned if each.perturbed and _is_inexact(each.value)}
        return results, (kept, {name: y for name, y in outputs if name in backward.saved}, wanted)

    def _backward(self, residuals: Any, cotangents: Sequence[Any]) -> tuple[Any, ...]:
        (kept, outputs, wanted), backward = residuals, self.description.backward
        assert backward is not None
        arriving = {}
        for (name, form), each in zip(self.outputs.items(), cotangents, strict=True):
            if not isinstance(each, SymbolicZero) and _is_inexact(form):
                arriving[name] = each
            elif name in backward.takes:
                arriving[name] = jnp.zeros(form.shape, form.dtype)
        values = self.values(kept) | outputs
        saved = {name: values[name] for name in backward.saved}
        found = self.description.gradients(saved, arriving, wanted)
        leaves = {name: iter(jax.tree.leaves(each)) for name, each in found.items()}
        return tuple(next(leaves[name], None) if name in leaves else None for name in self.owners)


def _is_inexact(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.inexact))


class JaxFunction:
    """It takes the kernel's arguments but for the outputs, and returns those and the updates."""

    def __init__(self, description: Description) -> None:
        self.description = description
        self.__name__ = description.name
        self.__doc__ = description.function.__doc__
        self.__signature__ = description.signature
        self._calls: dict[Hashable, _Call] = {}

    def _argument(self, name: str, item: Any) -> Any:
        description = self.description
        if name in description.updates and not any(map(_is_array, jax.tree.leaves(item))):
            message = f"`{name}` is updated, so it must be an array, not {item!r}."
            raise LaunchError(message, location=description.location)
        if annotated.is_const(description.hints.get(name)):
            if any(map(is_tracer, jax.tree.leaves(item))):
                raise LaunchError(
                    f"`{name}` is compiled in, and JAX is tracing its value.",
                    "Name it in static_argnames of jax.jit, or pass a Python value.",
                    description.location,
                )
            return item
        return jax.tree.map(lambda e: jnp.asarray(e) if isinstance(e, np.ndarray) else e, item)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        bound = self.description.bound(arguments, keywords)
        values = {name: self._argument(name, item) for name, item in bound.items()}
        leaves, structure = jax.tree.flatten([values[name] for name in self.description.inputs])
        key = structure, *map(_kind_of, leaves)
        if (call := self._calls.get(key)) is None:
            if len(self._calls) >= _MOST_KINDS:
                self._calls = {}
            call = self._calls[key] = _Call(self.description, values)
        operands = list(filter(_is_array, leaves))
        results = call.run(*operands)
        for number, result in zip(call.updated, results[len(call.outputs) :], strict=True):
            operands[number] = result
        updated = call.values(operands) if call.updated else {}
        found = *results[: len(call.outputs)], *(updated[e] for e in self.description.updates)
        return found[0] if len(found) == 1 else found

    def __repr__(self) -> str:
        return f"<JAX function {self.__name__}({', '.join(self.description.inputs)})>"


def jax_function(kernel: Any, /, **description: Unpack[Keywords]) -> JaxFunction:
    """Make a kernel a function that works under `jax.jit`, `vmap` and, with a backward, `grad`.

    It takes the keywords of `lanewise.torch_operator`, except `numbers` and `name`. JAX's arrays
    never change, so the new values of `updates` are returned, after the outputs.
    """
    return JaxFunction(Description(kernel, description))
