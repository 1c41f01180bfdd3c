"""Recognises `block_id * block_dim + thread_id`, in place.

It does so only if the kernel has no other use for those ids. The kernel then knows only global ids,
and a back end may group its threads as it likes. Otherwise the sum is left for the prover.
"""

from __future__ import annotations

from lanewise.dialects import core, gpu
from lanewise.ir import Module, Op, OpKind, Parameter, Value
from lanewise.ir.types import I64
from lanewise.targets import launch_record

_PARTS = (gpu.BLOCK_ID, gpu.THREAD_ID)


def _is_harmless_cast(op: Op) -> bool:
    """Ids and sizes of blocks fit in 31 bits, so nothing is lost between types that have 32."""
    values = (*op.operands, *op.results)
    return op.kind is core.CAST and all(v.type.integer and v.type.bits >= 32 for v in values)


def _origin(value: Value) -> Value:
    while value.op and _is_harmless_cast(value.op):
        value = value.op.operands[0]
    return value


def _made_by(kind: OpKind, op: Op) -> tuple[Op, Value] | None:
    """The op of `kind` that gives one of two operands, and the other operand."""
    for one, other in (op.operands, op.operands[::-1]):
        if (maker := _origin(one).op) and maker.kind is kind:
            return maker, other
    return None


def _match(op: Op) -> tuple[int, Op] | None:
    """The axis and the product, if `op` is such a sum."""
    if op.kind is not core.ADD or op.result.type is not I64:
        return None
    if not (terms := _made_by(gpu.THREAD_ID, op)):
        return None
    axis, product = terms[0].attributes["axis"], terms[1].op
    if not product or product.kind is not core.MULTIPLY:
        return None
    block, size = _made_by(gpu.BLOCK_ID, product) or (None, None)
    if block and size and isinstance(size := _origin(size), Parameter):
        if block.attributes["axis"] == axis == size.word - launch_record.BLOCK:
            return axis, product
    return None


def recognise_global_ids(module: Module) -> Module:
    ops = list(module.walk())
    sums = {op: found for op in ops if (found := _match(op))}
    products = {product for _, product in sums.values()}
    others = (op for op in ops if not (op in sums or op in products or _is_harmless_cast(op)))
    makers = (made for op in others for value in op.operands if (made := _origin(value).op))
    if sums and not any(maker.kind in _PARTS or maker in products for maker in makers):
        for op, (axis, _) in sums.items():
            op.kind, op.operands, op.attributes = gpu.GLOBAL_ID, (), {"axis": axis}
    return module
