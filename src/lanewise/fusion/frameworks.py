"""How a call checks, addresses and allocates each framework's arrays, as lines of a script."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.diagnostics import LaunchError
from lanewise.frontend import dtypes
from lanewise.frontend.dtypes import DType
from lanewise.fusion.graph import Shape
from lanewise.fusion.script import Script
from lanewise.fusion.tracing.recording import Input
from lanewise.runtime import arrays, gradients
from lanewise.runtime.arrays import View

_MANY_TENSORS, _BEYOND_OFFSETS = 8, 1 << 42


class Framework:
    """Arrays of no framework that we know. Its subclasses are quicker.

    `example` is one of its arrays, on the device that new ones are to be on.
    """

    keeps_order = False  # Whether its own work on an array waits for a kernel of ours.

    def __init__(self, script: Script, example: Input) -> None:
        self.script, self.example, self.place = script, example, example.view.place

    def check(self, given: Input) -> str:
        """Require that a call's array is like `given`. Gives the variable with its address."""
        script = self.script
        view = script.variable(f"{script.name(arrays.view_of)}({given.variable})")
        script.require(f"{script.name(_form)}({view}) == {script.name(_form(given.view))}")
        return script.variable(f"{view}.pointer")

    def note_write(self, given: Input) -> None:
        """Tell the framework that a call changes this array, if it keeps count."""

    def stream(self) -> str:
        return "0" if self.place else "None"

    def address(self, variable: str) -> str:
        return f"{self.script.name(arrays.view_of)}({variable}).pointer"

    def result_type(self, dtype: DType) -> DType:
        return dtype

    def allocator(self, shape: Shape, dtype: DType, zeroed: bool) -> Any:
        item = self.example.item
        if hasattr(item, "_maker_of_alike"):
            return item._maker_of_alike(shape, dtype.scalar_type, zeroed)
        if not hasattr(item, "__array_namespace__"):
            raise LaunchError(
                f"A fused function cannot make results that are like a {type(item).__name__}.",
                "Pass an array of NumPy, torch, CuPy or JAX, or one that has the Array API.",
            )
        space = item.__array_namespace__()
        kind = getattr(space, dtype.name, dtype.scalar_type)
        return functools.partial(space.zeros, shape, dtype=kind, device=item.device)

    def finished(self, variable: str, shape: Shape) -> str:
        return variable


def _form(view: View) -> object:
    return view.dtype, tuple(view.shape), tuple(view.strides), view.place, view.readonly


class _Jax(Framework):
    def result_type(self, dtype: DType) -> DType:
        return dtypes.parse(sys.modules["jax"].dtypes.canonicalize_dtype(dtype.scalar_type))

    def allocator(self, shape: Shape, dtype: DType, zeroed: bool) -> Any:
        # JAX may have no 64-bit types, and a temporary is only bytes.
        if self.result_type(dtype) is not dtype:
            shape, dtype = (*shape, dtype.itemsize // 4), dtypes.UINT32
        make = super().allocator(shape, dtype, zeroed)
        return lambda: make().block_until_ready()


class _NumPy(Framework):
    keeps_order = True

    def check(self, given: Input) -> str:
        name, item, variable = self.script.name, given.item, given.variable
        if not isinstance(item, np.ndarray):
            return super().check(given)
        self.script.require(
            f"{variable}.shape == {item.shape} and {variable}.strides == {item.strides} "
            f"and {variable}.dtype == {name(item.dtype)}"
        )
        return self.script.variable(self.address(variable))

    def address(self, variable: str) -> str:
        return f"{self.script.name(arrays.numpy_address)}({variable})"

    def allocator(self, shape: Shape, dtype: DType, zeroed: bool) -> Any:
        return functools.partial(
            np.zeros if zeroed else np.empty, shape, np.dtype(dtype.scalar_type)
        )

    def finished(self, variable: str, shape: Shape) -> str:
        return variable if shape else f"{variable}[()]"


class _Torch(Framework):
    keeps_order = True
    known_alike = ""  # With this variable true, the tensor needs no check of its own.

    def _likeness(self, given: Input) -> str:
        torch, name = sys.modules["torch"], self.script.name
        item, variable = given.item, given.variable
        conjugated = f" and not {variable}.is_conj()" if item.is_complex() else ""
        return (
            f"{variable}.shape == {tuple(item.shape)} and {variable}.stride() == {item.stride()} "
            f"and {variable}.dtype is {name(item.dtype)} and {variable}.get_device() == "
            f"{item.get_device()} and not {variable}.is_neg() "
            f"and not ({variable}.requires_grad and {name(torch.is_grad_enabled)}()) "
            f"and ({name(torch.autograd.forward_ad)}._current_level < 0 "
            f"or not {name(gradients.is_followed)}({variable})){conjugated}"
        )

    def check(self, given: Input) -> str:
        item, variable = given.item, given.variable
        keep = "To keep the gradient, call it in a torch.autograd.Function."
        gradients.refuse_followed(given.name, item, "a fused function", keep)
        self.script.require(" or ".join(filter(None, (self.known_alike, self._likeness(given)))))
        address = self.script.variable(self.address(variable))
        if item.numel():  # One whose storage has been freed has its offset for an address.
            offset = f"{variable}.storage_offset() * {item.element_size()}"
            self.script.require(f"{address} > {_BEYOND_OFFSETS} or {address} > {offset}")
        return address

    def note_write(self, given: Input) -> None:
        self.script.work.append(f"{self.script.name(gradients.mark)}({given.variable})")

    def stream(self) -> str:
        if not self.place:
            return "None"
        current = sys.modules["torch"]._C._cuda_getCurrentRawStream
        return f"{self.script.name(current)}({self.example.item.get_device()})"

    def address(self, variable: str) -> str:
        return f"{variable}.data_ptr()"

    def allocator(self, shape: Shape, dtype: DType, zeroed: bool) -> Any:
        torch = sys.modules["torch"]
        kind, device = getattr(torch, dtype.name), self.example.item.device
        if zeroed:
            return functools.partial(torch.zeros, shape, dtype=kind, device=device)
        # This has the fewest arguments to parse. The model takes no memory of its own.
        model = torch.empty((), dtype=kind, device=device).expand(shape)
        return functools.partial(torch.empty_like, model)


class _CuPy(Framework):
    keeps_order = True

    def check(self, given: Input) -> str:
        item, variable = given.item, given.variable
        self.script.require(
            f"{variable}.shape == {item.shape} and {variable}.strides == {item.strides} "
            f"and {variable}.dtype == {self.script.name(item.dtype)} "
            f"and {variable}.data.device_id == {item.data.device_id}"
        )
        return self.script.variable(self.address(variable))

    def stream(self) -> str:
        current = self.script.name(sys.modules["cupy"].cuda.get_current_stream)
        return f"{current}({self.example.item.data.device_id}).ptr"

    def address(self, variable: str) -> str:
        return f"{variable}.data.ptr"

    def allocator(self, shape: Shape, dtype: DType, zeroed: bool) -> Any:
        cupy, ordinal = sys.modules["cupy"], self.example.item.data.device_id
        make = functools.partial(cupy.zeros if zeroed else cupy.empty, shape, dtype.scalar_type)

        def allocate() -> Any:
            if cupy.cuda.runtime.getDevice() == ordinal:
                return make()
            with cupy.cuda.Device(ordinal):
                return make()

        return allocate


_KNOWN = {"torch": _Torch, "cupy": _CuPy, "jax": _Jax, "jaxlib": _Jax}


def framework_of(script: Script, given: Input) -> Framework:
    kind = _KNOWN.get(arrays.framework_of(type(given.item)))
    if given.view.place and isinstance(given.item, arrays.Mapped):
        return Framework(script, given)
    makes_arrays = ("__array_namespace__", "_maker_of_alike")
    is_foreign = given.view.place or any(hasattr(given.item, each) for each in makes_arrays)
    if kind is None and (isinstance(given.item, np.ndarray) or not is_foreign):
        return _NumPy(script, given)
    return (kind or Framework)(script, given)


def _compared_together(script: Script, tensors: Sequence[Input]) -> str:
    """A variable that is true only if all are as they were.

    Dynamo's guard is ten times as quick as Python, but also fails for what does not matter here.
    """
    torch, items = sys.modules["torch"], [each.item for each in tensors]
    try:
        guards = torch._C._dynamo.guards.TensorGuards(
            *items,
            dynamic_dims_sizes=[list(each.shape) for each in items],
            dynamic_dims_strides=[list(each.stride()) for each in items],
        )
    except (AttributeError, TypeError):  # It is not a public class.
        return ""
    conditions = [
        f"{script.name(guards.check)}({', '.join(each.variable for each in tensors)})",
        f"{script.name(torch.autograd.forward_ad)}._current_level < 0",
    ]
    if any(each.requires_grad for each in items):
        conditions.append(f"not {script.name(torch.is_grad_enabled)}()")
    return script.variable(" and ".join(conditions))


def frameworks_of(script: Script, inputs: Sequence[Input]) -> list[Framework]:
    """Those that check the arrays of a call."""
    found, torch = [framework_of(script, each) for each in inputs], sys.modules.get("torch")
    plain = (torch.Tensor, torch.nn.Parameter) if torch else ()
    tensors = [e for e in found if isinstance(e, _Torch) and type(e.example.item) in plain]
    if len(tensors) >= _MANY_TENSORS:
        variable = _compared_together(script, [each.example for each in tensors])
        for each in tensors:
            each.known_alike = variable
    return found


def leading_framework(script: Script, inputs: Sequence[Input]) -> Framework:
    """That of the results: the first array's. Those on a device, then passed ones, come first."""
    given = [each for each in inputs if each.variable]
    if not given:
        nothing = np.empty(0)
        view = arrays.view_of(nothing)
        assert view is not None
        given = [Input(nothing, view, "", "", passed=False)]
    given = [each for each in given if arrays.is_tracer(each.item)] or given
    return framework_of(script, min(given, key=lambda each: (not each.view.place, not each.passed)))
