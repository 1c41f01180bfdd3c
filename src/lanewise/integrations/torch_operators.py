"""`torch_operator`: a hand-written kernel as an operator of `torch.library`."""

from __future__ import annotations

import functools
import inspect
import itertools
import json
import re
import typing
import zlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Unpack

import numpy as np
import torch
from torch._library.autograd import make_autograd_impl
from torch._library.custom_ops import CustomOpDef

from lanewise.diagnostics import CompileError, LaunchError
from lanewise.frontend import annotations as annotated
from lanewise.frontend import dtypes
from lanewise.integrations.operators import Description, Keywords
from lanewise.kernels.rehearsal import rehearse
from lanewise.kernels.tuning.size_classes import stable
from lanewise.runtime import gradients

_SCHEMA_TYPES = {bool: "bool", int: "SymInt", float: "float", complex: "complex", str: "str"}
_GRADIENT_KEYS = "AutogradCPU", "AutogradCUDA"
_MOST_KINDS = 1024
_taken: set[str] = set()


def _python_type(hint: Any) -> Any:
    hint = typing.get_args(hint)[0] if annotated.is_const(hint) else hint
    if dtypes.is_scalar_type(hint):
        return dtypes.PYTHON_TYPE.get(dtypes.parse(hint).kind, int)
    return next((each for each in _SCHEMA_TYPES if hint is each), None)


def _spelt(default: Any) -> str:
    """As a schema has it. None stands for those that it cannot spell."""
    default = default.item() if isinstance(default, np.generic) else default
    if isinstance(default, complex) or (isinstance(default, float) and not np.isfinite(default)):
        return "None"
    if isinstance(default, str):
        return json.dumps(default) if default.isascii() and default.isprintable() else "None"
    return repr(default)


def _in_ascii(name: str) -> str:
    """A schema takes no other letters, so each becomes its code point."""
    return "".join(each if each.isascii() else f"u{ord(each):04x}" for each in name)


def _torch_dtype(dtype: Any) -> torch.dtype:
    found: torch.dtype = (
        dtype if isinstance(dtype, torch.dtype) else getattr(torch, dtypes.parse(dtype).name)
    )
    return found


class _Operator:
    """What torch calls: for real, on fake tensors, and for the gradient."""

    def __init__(self, description: Description, numbers: Mapping[str, type]) -> None:
        self.description = description
        description.names_among(numbers, description.inputs, "numbers")
        types = {name: self._type_of(name, numbers.get(name)) for name in description.inputs}
        self.types = {name: each for name, each in types.items() if each}
        self.tensors = [name for name, each in self.types.items() if each.startswith("Tensor")]
        if not self.tensors:
            raise CompileError(
                f"`{description.name}` takes no tensor, so nothing says where it is to run.",
                "Pass it one, or name an output in updates=.",
            )
        description.names_among(description.updates, self.tensors, "updates")
        parameters = (description.parameters[name] for name in description.inputs)
        self.defaults = {e.name: e.default for e in parameters if e.default is not e.empty}
        self.constants = [e for e in self.types if annotated.is_const(description.hints.get(e))]
        self._checked: set[Hashable] = set()

    def _type_of(self, name: str, given: type | None) -> str | None:
        """None if a schema has no such type. The parameter then keeps its default."""
        hint, default = self.description.hints.get(name), self.description.parameters[name].default
        python = _python_type(given or hint) or _python_type(type(default))
        if python is not None:
            return _SCHEMA_TYPES[python] + "?" * (_spelt(default) == "None")
        if given or (annotated.is_const(hint) and default is inspect.Parameter.empty):
            raise CompileError(
                f"An operator of torch cannot take `{name}`, whose type it has no name for.",
                "Make it a bool, an int, a float or a str, or give it a default.",
            )
        if annotated.is_const(hint) or not (default is None or default is inspect.Parameter.empty):
            return None
        mark = f"(a{self.description.inputs.index(name)}!)" * (name in self.description.updates)
        return f"Tensor{mark}{'?' * (default is None)}"

    def schema(self) -> str:
        """Torch allows no keyword-only tensor, so any argument can go by position."""
        arguments, may_default = list[str](), True
        for name, type_ in reversed(self.types.items()):
            may_default &= name in self.defaults
            default = f"={_spelt(self.defaults[name])}" if may_default else ""
            arguments.insert(0, f"{type_} {_in_ascii(name)}{default}")
        results = ", ".join(["Tensor"] * len(self.description.outputs))
        return f"({', '.join(arguments)}) -> ({results})"

    def values(self, arguments: Sequence[Any]) -> dict[str, Any]:
        """Torch leaves out the last arguments where they equal their defaults."""
        given = zip(self.types, arguments, strict=False)
        return self.defaults | {name: item for name, item in given if item is not None}

    def _allocate(self, values: Mapping[str, Any]) -> dict[str, torch.Tensor]:
        given = [values[name].device for name in self.tensors if values[name] is not None]
        device = next((each for each in given if each.type != "cpu"), "cpu")
        return {
            name: (torch.zeros if name in self.description.zeroed else torch.empty)(
                shape, dtype=_torch_dtype(dtype), device=device
            )
            for name, (shape, dtype) in self.description.output_forms(values).items()
        }

    def fake(self, *arguments: Any) -> Any:
        return _returned(self._allocate(self.values(arguments)))

    def run(self, *arguments: Any) -> Any:
        description, values = self.description, self.values(arguments)
        outputs = self._allocate(values)
        values |= outputs
        launch = description.launch_of(description.subscript(values), values)
        tensors = (values[name] for name in self.tensors)
        kind = (
            *(None if each is None else (each.dtype, each.ndim) for each in tensors),
            *(values[name] for name in self.constants),
        )
        if kind not in self._checked and (
            choice := rehearse(description.launchable, launch, False)
        ):
            description.refuse_other_writes(choice)
            self._checked = {kind, *itertools.islice(self._checked, _MOST_KINDS)}
        if launch.exact:
            description.launchable.over(launch.subscript)(*launch.arguments, **launch.keywords)
        else:
            description.kernel[launch.subscript](*launch.arguments, **launch.keywords)
        return _returned(outputs)

    def save(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        description, backward = self.description, self.description.backward
        outputs = dict(zip(description.outputs, _listed(output), strict=True))
        values = self.values(inputs) | outputs
        saved = {name: values[name] for name in (backward.saved if backward else ())}
        if backward and backward.gives is not None:  # What no schema has keeps its default there.
            saved = {name: each for name, each in saved.items() if name in (*self.types, *outputs)}
        ctx.names = [name for name, each in saved.items() if isinstance(each, torch.Tensor)]
        ctx.others = {name: each for name, each in saved.items() if name not in ctx.names}
        ctx.forms = {name: (each.shape, each.dtype, each.device) for name, each in outputs.items()}
        ctx.save_for_backward(*(saved[name] for name in ctx.names))
        ctx.mark_non_differentiable(*(outputs[e] for e in description.no_gradient if e in outputs))
        ctx.set_materialize_grads(False)  # None then tells that an output was not used.

    def differentiate(self, ctx: Any, *slopes: Any) -> tuple[Any, ...]:
        description, backward = self.description, self.description.backward
        if backward is None:
            raise description.no_backward()
        arriving = {}
        for (name, (shape, dtype, device)), each in zip(ctx.forms.items(), slopes, strict=True):
            if each is not None:
                arriving[name] = each
            elif name in backward.takes:
                arriving[name] = torch.zeros(shape, dtype=dtype, device=device)
        saved = ctx.others | dict(zip(ctx.names, ctx.saved_tensors, strict=True))
        needs = dict(zip(self.types, ctx.needs_input_grad, strict=False))
        found = description.gradients(saved, arriving, (name for name in needs if needs[name]))
        return tuple(map(found.get, needs))

    def guarded(self, usual: Callable[..., Any], keys: Any, *arguments: Any) -> Any:
        """Torch's `usual` rule drops a tangent, and the gradient of what goes into an update."""
        description = self.description
        if description.updates or torch.autograd.forward_ad._current_level >= 0:
            for name, item in self.values(arguments).items():
                if not isinstance(item, torch.Tensor):
                    continue
                if gradients.has_tangent(item):
                    message = (
                        f"`{name}` has a tangent, and `{description.name}` has no forward mode."
                    )
                    raise LaunchError(message, "Pass tensor.detach().", description.location)
                if description.updates and gradients.is_followed(item):
                    raise LaunchError(
                        f"`{name}` requires a gradient, and an operator with updates= has none.",
                        "Call it under torch.no_grad(), or pass tensor.detach().",
                        description.location,
                    )
        return usual(keys, *arguments)


def _returned(outputs: Mapping[str, torch.Tensor]) -> Any:
    found = tuple(outputs.values())
    return found[0] if len(found) == 1 else found or None


def _listed(output: Any) -> Sequence[Any]:
    return output if isinstance(output, tuple | list) else [output]


def _free_name(description: Description, given: Keywords, schema: str) -> str:
    """Torch's caches on disk know an operator by its name alone, so that changes with its rules."""
    digest = zlib.crc32(repr((stable(dict(given)), schema)).encode())
    stem = f"lanewise::{re.sub(r'[^A-Za-z0-9_]', '_', description.name)}_{digest:08x}"
    names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
    _taken.add(name := next(each for each in names if each not in _taken))
    return name


def torch_operator(
    kernel: Any,
    /,
    *,
    numbers: Mapping[str, type] | None = None,
    name: str | None = None,
    **description: Unpack[Keywords],
) -> CustomOpDef:
    """Make a kernel an operator of torch, which autograd and `torch.compile` understand.

    The operator takes the kernel's arguments but for the outputs, and returns those. Any function
    given here names the kernel's parameters that it needs, as in `over=lambda y: y.shape`.

    outputs: for each array to allocate, the name of an input that it is like, or a function that
    gives an array that it is like, or its shape and dtype.
    zeroed: the outputs that start as zeros.
    updates: the inputs that the kernel writes to.
    over, or grid, block and shared_bytes: the size of the launch, each a value or a function.
    backward: an operator, which takes any inputs and outputs by name, and `grad_y` or `dy` for an
    output `y`, and whose outputs are named so after the inputs. Or a function that takes the same,
    and returns a dict of gradients by the names of the inputs.
    no_gradient: the inputs and outputs that are meant to have none.
    numbers: the type of each parameter that is no tensor, and has no annotation or default.
    name: such as "mylib::softmax".
    """
    described = Description(kernel, description)
    try:
        operator = _Operator(described, numbers or {})
        if name is not None and not re.fullmatch(r"[A-Za-z_]\w*::[A-Za-z_]\w*", name, re.ASCII):
            raise CompileError(f"{name!r} is not an operator's name.", 'Write "library::name".')
    except CompileError as error:
        error.locate(described.location)
        raise
    schema = operator.schema()
    name = name or _free_name(described, description, schema)
    made: Any = torch.library.custom_op(
        name, operator.run, mutates_args=list(map(_in_ascii, described.updates)), schema=schema
    )
    made.register_fake(operator.fake)
    if not described.updates:
        made.register_autograd(operator.differentiate, setup_context=operator.save)
    guarded = functools.partial(operator.guarded, make_autograd_impl(made._opoverload, made))
    for key in _GRADIENT_KEYS:
        made._lib.impl(made._opoverload, guarded, key, with_keyset=True)
    made.description = described
    return typing.cast(CustomOpDef, made)
