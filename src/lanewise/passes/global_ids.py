"""Recognises `block_id * block_dim + thread_id`, in place.

It does so only if the kernel has no other use for those ids. The kernel then knows only global ids,
and a back end may group its threads as it likes. Otherwise the sum is left for the prover.
"""

from __future__ import annotations

from lanewise.dialects import core, gpu
from lanewise.ir import Module, Op, OpKind, Parameter, Value
from lanewise.targets import launch_record

_PARTS = (gpu.BLOCK_ID, gpu.THREAD_ID)


def _made_by(kind: OpKind, op: Op) -> tuple[Op, Value] | None:
    """The op of `kind` that gives one of two operands, and the other operand."""
    for one, other in (op.operands, op.operands[::-1]):
        if one.op and one.op.kind is kind:
            return one.op, other
    return None


def _match(op: Op) -> tuple[int, Op] | None:
    """The axis and the product, if `op` is such a sum."""
    if op.kind is not core.ADD or not (terms := _made_by(gpu.THREAD_ID, op)):
        return None
    axis, product = terms[0].attributes["axis"], terms[1].op
    if not product or product.kind is not core.MULTIPLY:
        return None
    block, size = _made_by(gpu.BLOCK_ID, product) or (None, None)
    if block and isinstance(size, Parameter):
        if block.attributes["axis"] == axis == size.word - launch_record.BLOCK:
            return axis, product
    return None


def recognise_global_ids(module: Module) -> Module:
    ops = list(module.walk())
    sums = {op: found for op in ops if (found := _match(op))}
    products = {product for _, product in sums.values()}
    others = (op for op in ops if op not in sums and op not in products)
    makers = (value.op for op in others for value in op.operands if value.op)
    if sums and not any(maker.kind in _PARTS or maker in products for maker in makers):
        for op, (axis, _) in sums.items():
            op.kind, op.operands, op.attributes = gpu.GLOBAL_ID, (), {"axis": axis}
    return module
