"""The primitive of JAX that stands for some launches until their platform is known."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np
from jax.interpreters import mlir

from lanewise.diagnostics import LanewiseError, LaunchError
from lanewise.frontend.dtypes import DType
from lanewise.integrations.jax_calls import targets
from lanewise.integrations.jax_calls.sites import Platform, Site
from lanewise.runtime import places

_DLPACK_DEVICES = {"cpu": None, "cuda": 2, "rocm": 10}
# It traces the launches for a platform: from their operands to their results.
Emit = Callable[[Platform, Sequence[Any]], Sequence[Any]]

_launches = jax.extend.core.Primitive("lanewise")
_launches.multiple_results = True


def _platform(name: str) -> Platform:
    if name not in _DLPACK_DEVICES:
        raise LaunchError(f"Kernels cannot run on JAX's platform {name!r}.")
    if (number := _DLPACK_DEVICES[name]) is None or (kind := places.of_dlpack(number)) is None:
        return Platform(name)
    return Platform(name, kind.name, jax.local_devices(backend=name)[0].local_hardware_id)


def _lower(name: str, context: Any, *operands: Any, emit: Emit, results: Any) -> Any:
    targets.register(name)
    return mlir.lower_fun(lambda *given: emit(_platform(name), given))(context, *operands)


def _like(forms: Sequence[Any], operands: Sequence[Any]) -> list[Any]:
    """Under `shard_map`, results differ from device to device wherever an operand does."""

    def made(*given: Any) -> list[Any]:
        total = sum((each.ravel()[:0].astype(bool).any() for each in given), jnp.int32(0))
        return [jnp.full(form.shape, total, form.dtype) for form in forms]

    if not jax.sharding.get_abstract_mesh().manual_axes:
        return [jax.core.ShapedArray(form.shape, form.dtype) for form in forms]
    return list(jax.make_jaxpr(made)(*operands).out_avals)


_launches.def_abstract_eval(lambda *operands, emit, results: _like(results, operands))
for _name in _DLPACK_DEVICES:
    mlir.register_lowering(_launches, functools.partial(_lower, _name), platform=_name)


def function_of(
    emit: Emit, results: Sequence[Any], no_gradient: Callable[[], LanewiseError]
) -> Callable[..., list[Any]]:
    """A function from operands to `results`, which are shapes with dtypes. JAX can map it."""

    def launch(*operands: Any) -> Any:
        return _launches.bind(*operands, emit=emit, results=tuple(results))

    def refuse(*_: Any) -> Any:
        raise no_gradient()

    guarded = jax.custom_jvp(jax.custom_batching.sequential_vmap(launch))
    guarded.defjvp(refuse)
    compiled = jax.jit(guarded)

    def call(*operands: Any) -> list[Any]:
        with jax.disable_jit(False):  # Only XLA has buffers to give.
            return list(compiled(*operands))

    return call


def as_bytes(shape: Sequence[int], dtype: DType) -> Any:
    """What to allocate for a temporary. JAX may have no 64-bit types."""
    return jax.ShapeDtypeStruct((math.prod(shape) * dtype.itemsize,), np.uint8)


def custom_call(
    site: Site, operands: Mapping[int, Any], made: Mapping[int, Any], written: Iterable[int]
) -> dict[int, Any]:
    """Trace the launch. Gives the new value of each buffer that it makes or writes, by number.

    `made` has the shape and the dtype of each buffer that is not among `operands`.
    """
    if site.choice is None:
        return {number: jnp.zeros(form.shape, form.dtype) for number, form in made.items()}
    given, updated = list(operands), sorted(operands.keys() & written)
    returned = [*updated, *made]
    positions = {number: at for at, number in (*enumerate(given), *enumerate(returned, len(given)))}
    key = site.publish([positions[number] for number in range(len(positions))])
    forms = [*(operands[number] for number in updated), *made.values()]
    call = jax.ffi.ffi_call(
        targets.NAME,
        [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in forms],
        input_output_aliases={given.index(number): at for at, number in enumerate(updated)},
    )
    return dict(zip(returned, call(*operands.values(), site=np.int64(key)), strict=True))
