"""Attention, as one operator whichever of its own kernels torch would have chosen.

Torch chooses while it traces. For a mask that is broadcast along the keys, an odd size of head and
much else, it chooses float32 products and a softmax. So calls that need no gradient are taken out
of Dynamo's graph before that. Those that are inside other functions arrive as torch's kernels.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import fx

from lanewise.frontend import dtypes
from lanewise.fusion.numpy_api import creation, products
from lanewise.fusion.tracing.recording import graph
from lanewise.fusion.tracing.values import fresh
from lanewise.integrations.torch_compile.operations import Call, memory_order, operation

_TORCHS = torch.nn.functional.scaled_dot_product_attention
_PARAMETERS = "query key value attn_mask dropout_p is_causal scale enable_gqa".split()


def _attention(q: Any, k: Any, v: Any, mask: Any, is_causal: bool, scale: float | None) -> Any:
    *batch, heads, queries, depth = q.shape
    groups, keys = k.shape[-3:-1]

    def grouped(x: Any) -> Any:
        """Several heads of queries may share one of keys."""
        return x.reshape(*batch, groups, heads // groups, *x.shape[-2:])

    scores = grouped(q) @ k.swapaxes(-2, -1)[..., None, :, :]
    scores = scores * (depth**-0.5 if scale is None else scale)
    if mask is not None:
        mask = grouped(np.broadcast_to(mask, (*batch, heads, queries, keys)))
        is_choice = mask.element is dtypes.BOOL
        scores = np.where(mask, scores, -np.inf) if is_choice else scores + mask
    if is_causal:
        scores = np.where(creation.tri(queries, keys, dtype=bool), scores, -np.inf)
    result = products.attend(scores, v[..., None, :, :]).reshape(*q.shape[:-1], v.shape[-1])
    # Stored with the heads side by side, it is a plain matrix to the product that follows.
    return fresh(graph().own_copy(result.swapaxes(-3, -2).node)).swapaxes(-3, -2)


def _kernel_of_torchs(name: str, *parameters: str) -> None:
    """`parameters` are those after the queries, keys and values."""

    def accepts(call: Call, q: Any, k: Any, v: Any, *rest: Any, **named: Any) -> bool:
        named |= zip(parameters, rest, strict=False)
        is_plain = q.ndim == 4 and not named.get("dropout_p")
        # This one alone aligns the causal mask with the last query, and not with the first.
        if name == "flash_attention" and named.get("is_causal"):
            is_plain &= str(q.shape[2]) == str(k.shape[2])
        return is_plain and call.needs_only_first_result()

    @operation(f"_scaled_dot_product_{name}", accepts=accepts)
    def body(_: Call, q: Any, k: Any, v: Any, *rest: Any, **named: Any) -> Any:
        named |= zip(parameters, rest, strict=False)
        bias = named.get("attn_mask", named.get("attn_bias"))
        return (_attention(q, k, v, bias, named.get("is_causal", False), named.get("scale")),)


_kernel_of_torchs("flash_attention", "dropout_p", "is_causal")
_kernel_of_torchs("flash_attention_for_cpu", "dropout_p", "is_causal")
for _name in ("efficient_attention", "cudnn_attention"):
    _kernel_of_torchs(_name, "attn_bias", "compute_log_sumexp", "dropout_p", "is_causal")


def _result(q: torch.Tensor, v: torch.Tensor, order: Sequence[int]) -> torch.Tensor:
    shape = *q.shape[:-1], v.shape[-1]
    return torch.empty_permuted(shape, list(order), dtype=q.dtype, device=q.device)


def _in_torch(q: Any, k: Any, v: Any, mask: Any, is_causal: bool, scale: Any, order: Any) -> Any:
    is_grouped = q.shape[-3] != k.shape[-3]
    found = _TORCHS(q, k, v, mask, is_causal=is_causal, scale=scale, enable_gqa=is_grouped)
    return _result(q, v, order).copy_(found)


# `order` is that of the result's axes in memory, which later views of it rely on.
_LIBRARY = torch.library.Library("lanewise", "FRAGMENT")  # type: ignore[no-untyped-call]
_LIBRARY.define(  # type: ignore[no-untyped-call]
    "whole_attention(Tensor q, Tensor k, Tensor v, Tensor? mask, bool is_causal, float? scale, "
    "int[] order) -> Tensor"
)
_LIBRARY.impl("whole_attention", _in_torch, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
torch.library.register_fake(
    "lanewise::whole_attention", lambda q, k, v, *rest: _result(q, v, rest[-1]), lib=_LIBRARY
)
operation("lanewise::whole_attention")(lambda _, *given: _attention(*given[:-1]))


def _whole(q: Any, k: Any, v: Any, mask: Any, dtype: torch.dtype, *rest: Any) -> Any:
    """Under autocast, `dtype` is not that of the operands."""
    if mask is not None and mask.is_floating_point() and torch.is_autocast_enabled(q.device.type):
        mask = mask.to(dtype)
    return torch.ops.lanewise.whole_attention(q.to(dtype), k.to(dtype), v.to(dtype), mask, *rest)


def _example(node: fx.Node) -> Any:
    return node.meta.get("example_value")


def _is_regular(result: Any, given: dict[str, Any]) -> bool:
    """Whether there is no gradient, dropout or broadcast, and nothing is empty or a subclass."""
    q, k, v = (given[name] for name in _PARAMETERS[:3])
    tensors = [each for each in (result, q, k, v, given.get("attn_mask")) if each is not None]
    if any(type(each) is not torch._subclasses.FakeTensor for each in tensors):
        return False
    if any(map(torch._C._functorch.is_functorch_wrapped_tensor, tensors)):
        return False
    # As text, since comparing symbols would add guards.
    queries, keys, values, results = ([*map(str, each.shape)] for each in (q, k, v, result))
    return (
        not result.requires_grad
        and len(queries) == len(keys) >= 3
        and (queries[:-1], queries[:-3], keys[:-1]) == (results[:-1], keys[:-3], values[:-1])
        and "0" not in (*queries, *keys, *values)
        and all(type(given.get(name)) in (bool, int, float, type(None)) for name in _PARAMETERS[4:])
        and not given.get("dropout_p")
    )


def keep_whole(module: fx.GraphModule) -> None:
    """It changes Dynamo's graph in place."""
    if module.graph.find_nodes(op="call_function", target=torch._C._enter_dual_level):
        return
    calls = module.graph.find_nodes(op="call_function", target=_TORCHS)
    for node in calls:
        given = dict(zip(_PARAMETERS, node.args, strict=False), **node.kwargs)
        result = _example(node)
        if result is None or not _is_regular(result, fx.map_arg(given, _example)):
            continue
        if (order := memory_order(result)) is not None:
            node.target, node.kwargs = _whole, {}
            settings = bool(given.get("is_causal")), given.get("scale"), list(order)
            node.args = *map(given.get, _PARAMETERS[:4]), result.dtype, *settings
    if calls:
        module.recompile()
