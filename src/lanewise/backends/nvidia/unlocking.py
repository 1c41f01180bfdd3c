"""Makes the atomic stores of a kernel that spin-waits into exchanges.

ptxas may put off any store until the warp has met for a later barrier or warp operation. If that
store opens a lock for which another lane is waiting, they never meet. It does not move an exchange.
"""

from __future__ import annotations

from lanewise.dialects import core
from lanewise.ir import Module, Op
from lanewise.passes.rewriting import Rewriter


class _Exchanging(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.handlers = {core.ATOMIC_STORE: self.store}

    def store(self, op: Op) -> None:
        self.build(core.ATOMIC, *self.operands(op), operation="exchange", **op.attributes)


def with_prompt_stores(module: Module) -> Module:
    waits = any("waits" in op.attributes for op in module.walk())
    return _Exchanging().module(module) if waits else module
