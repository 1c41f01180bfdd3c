"""A part of torch's graph as one fused function, whose results have the strides of torch's own."""

from __future__ import annotations

import functools
import linecache
import operator
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import fx

from lanewise.diagnostics import CompileError, Location, SourceText, Span
from lanewise.fusion.decorator import fuse
from lanewise.fusion.plans import Plan
from lanewise.fusion.tracing.recording import recording
from lanewise.fusion.tracing.scalars import plain
from lanewise.integrations.torch_compile.operations import (
    OPERATIONS,
    TYPES,
    Call,
    Sort,
    example_of,
    memory_order,
    typed,
)

# The arithmetic of dynamic shapes. In a trace, sizes are plain numbers.
ON_SIZES: dict[Any, Callable[..., Any]] = {
    torch.ops.aten.sym_size.int: lambda x, axis: x.shape[axis],
    torch.ops.aten.sym_numel.default: lambda x: x.size,
    **{each: each for each in (operator.add, operator.sub, operator.mul, operator.neg)},
    **{each: each for each in (operator.floordiv, operator.mod, operator.truediv)},
}


_FRAME = re.compile(r'File "(.*)", line (\d+), in (.*)')


@functools.lru_cache(1024)
def _location(stack: str) -> Location | None:
    """From the text of a traceback, which is how torch keeps where a node comes from."""
    location = None
    for file, line, function in _FRAME.findall(stack):
        source = SourceText(file, function, linecache.getlines(file), False)
        location = Location(source, Span(int(line)), location)
    return location


def _traced(node: fx.Node, arguments: Any, keywords: Any) -> Any:
    recording().caller = _location(node.meta.get("stack_trace") or "")
    if node.target is operator.getitem:
        result = arguments[0][arguments[1]]
    elif node.target in ON_SIZES:
        return ON_SIZES[node.target](*arguments)
    else:
        body, sort, _ = OPERATIONS[node.target]
        if sort is not Sort.POINTWISE:  # Only those can take a number anew at each call.
            arguments, keywords = plain(arguments), {k: plain(v) for k, v in keywords.items()}
        result = body(Call(node), *arguments, **keywords)
    example = example_of(node)
    return typed(result, TYPES[example.dtype]) if isinstance(example, torch.Tensor) else result


def _eager(node: fx.Node, arguments: Any, keywords: Any) -> Any:
    return node.target(*arguments, **keywords)  # type: ignore[operator]


def _unfrozen(item: Any) -> Any:
    """FX has its own kind of list."""
    return list(map(_unfrozen, item)) if isinstance(item, list | tuple) else item


def is_host_number(item: Any) -> bool:
    """Torch lets it meet a tensor on a GPU. That is how it passes a float that changes."""
    return isinstance(item, torch.Tensor) and item.device.type == "cpu" and not item.ndim


class Region(torch.nn.Module):
    """`nodes` are in order. They take only `operands` from outside, and give only `results`."""

    def __init__(
        self,
        nodes: Sequence[fx.Node],
        operands: Sequence[fx.Node],
        results: Sequence[fx.Node],
        device: torch.device,
        place: str | None,
    ) -> None:
        super().__init__()
        self.nodes, self.operands, self.results, self.device = nodes, operands, results, device
        self.refusal: CompileError | None = None  # With one, the region stays in PyTorch.
        self._orders = [memory_order(example_of(each)) or () for each in results]
        self._permuted = [
            (number, np.argsort(order).tolist())
            for number, order in enumerate(self._orders)
            if list(order) != sorted(order)
        ]
        examples = [example_of(each) for each in operands]
        self._numbers = [
            k for k, e in enumerate(examples) if device.type != "cpu" and is_host_number(e)
        ]
        # It tells a region that takes no tensor where its results belong.
        has_tensor = any(getattr(each, "device", None) == device for each in examples)
        with torch._subclasses.fake_tensor.unset_fake_temporarily():
            self._anchor = () if has_tensor else (torch.empty(1, device=device),)

        def region(*given: Any) -> list[Any]:
            found = zip(self._evaluate(given, _traced), self._orders, strict=True)
            return [np.transpose(each, order) for each, order in found]

        self._fused = fuse(region).on(place) if place else fuse(region)

    def _evaluate(self, given: Sequence[Any], apply: Callable[..., Any]) -> list[Any]:
        values = dict(zip(self.operands, given, strict=False))
        for node in self.nodes:
            arguments, keywords = fx.map_arg((node.args, node.kwargs), values.__getitem__)
            named = {name: _unfrozen(each) for name, each in keywords.items()}
            values[node] = apply(node, _unfrozen(arguments), named)
        return [values[each] for each in self.results]

    def _arguments(self, given: Sequence[Any]) -> list[Any]:
        arguments = [*given, *self._anchor]
        for position in self._numbers:
            arguments[position] = arguments[position].item()
        return arguments

    def run(self, *given: Any) -> list[Any]:
        if self.refusal is None:
            try:
                results: list[Any] = self._fused(*self._arguments(given))
            except CompileError as error:
                self.refusal = error
                warnings.warn(
                    f"{len(self.nodes)} operations stay in PyTorch. {error}", stacklevel=1
                )
            else:
                for number, order in self._permuted:
                    results[number] = _permuted(results[number], order)
                return results
        return self._evaluate(given, _eager)

    def explain(self, *given: Any, target: Any = None) -> Plan:
        return self._fused.explain(*self._arguments(given), target=target)


def _permuted(tensor: torch.Tensor, order: Sequence[int]) -> torch.Tensor:
    """In place, since autograd would not let the user write to a view that is made here."""
    shape, strides = tensor.shape, tensor.stride()
    return tensor.as_strided_([shape[k] for k in order], [strides[k] for k in order])
