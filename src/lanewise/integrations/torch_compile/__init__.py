"""The back end of `torch.compile(model, backend="lanewise")`. Importing this registers it."""

from __future__ import annotations

from torch._dynamo.backends import registry

from lanewise.integrations.torch_compile.backend import compile_graph
from lanewise.integrations.torch_compile.reports import Report, report

__all__ = ["Report", "compile_graph", "report"]

# If the entry point is installed, torch registers it, and refuses a name that is there already.
if "lanewise" not in registry.list_backends(exclude_tags=()):
    registry.register_backend(compile_graph, "lanewise")
