"""From Dynamo's graph, through AOTAutograd and torch's decompositions, to programs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition

from lanewise.integrations.torch_compile import arrangements, layers, pointwise  # noqa: F401
from lanewise.integrations.torch_compile.attention import keep_whole
from lanewise.integrations.torch_compile.operations import OPERATIONS
from lanewise.integrations.torch_compile.partition import with_regions
from lanewise.integrations.torch_compile.reports import Program
from lanewise.targets.records import unknown_name

_BEYOND_THE_CORE = """
    _native_batch_norm_legit _native_batch_norm_legit_functional
    _native_batch_norm_legit_no_training _batch_norm_no_update _batch_norm_with_update_functional
    native_batch_norm native_batch_norm_backward batch_norm_backward
    _adaptive_avg_pool2d _log_softmax leaky_relu hardtanh elu linalg_vector_norm addmv
"""
# Their decompositions end in scatters, which we lack, or draw other random numbers than eager mode.
_BETTER_WHOLE = """
    embedding_dense_backward index_add index_copy index_fill nll_loss_backward nll_loss2d_backward
    unfold_backward col2im max_unpool2d max_unpool3d reflection_pad1d_backward
    reflection_pad2d_backward reflection_pad3d_backward
"""


def _packets(names: str) -> list[Any]:
    return [getattr(torch.ops.aten, name) for name in names.split()]


@functools.cache
def _decompositions() -> dict[Any, Callable[..., Any]]:
    offered = {**core_aten_decompositions(), **get_decompositions(_packets(_BEYOND_THE_CORE))}
    whole = _packets(_BETTER_WHOLE)
    return {
        operator: body
        for operator, body in offered.items()
        if operator not in OPERATIONS
        and getattr(operator, "overloadpacket", None) not in whole
        and torch.Tag.nondeterministic_seeded not in getattr(operator, "tags", ())
    }


def compile_graph(
    module: fx.GraphModule,
    examples: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """The back end itself. Its one option is "place", as for `.on(place)` of a fused function.

    Every `mode` means the same.
    """
    given = dict(options or {})
    place = given.pop("place", None)
    for name in given:
        raise unknown_name("option of the back end", name, frozenset({"place"}))

    def program(graph: fx.GraphModule, _: Sequence[Any]) -> Program:
        return Program(with_regions(graph, place))

    keep_whole(module)
    compiled: Callable[..., Any] = aot_autograd(
        fw_compiler=program,
        decompositions=_decompositions(),
        partition_fn=min_cut_rematerialization_partition,
    )(module, examples)
    return compiled
