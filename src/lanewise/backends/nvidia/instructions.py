"""The PTX of the nvgpu ops that are one instruction. %0, %1, ... are results, then operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lanewise.backends.nvidia.inline_assembly import assembly
from lanewise.dialects import nvgpu
from lanewise.ir import Op, OpKind, Value
from lanewise.ir.types import CLUSTER
from lanewise.llvm.emitter import Emitter, Lowering

_WGMMA_DEPTHS = {"f16": 16, "bf16": 16, "tf32": 8}  # The rest take 8 bits, and 32 of them.
_PAIR_SUBTRACTIONS = {
    "float16": "sub.f16x2 %0, %1, %2;",
    # Before sm_90, bfloat16 has only the fused form. The constant is -1 twice.
    "bfloat16": "{ .reg .b32 minus; mov.b32 minus, 0xbf80bf80; fma.rn.bf16x2 %0, %2, minus, %1; }",
}


def _list(first: int, count: int) -> str:
    return "{" + ", ".join(f"%{number}" for number in range(first, first + count)) + "}"


def _matrices(op: Op, count: int) -> str:
    return f"sync.aligned.m8n8.x{count}{'.trans' * op.attributes['transpose']}.shared.b16"


def _load_matrices(op: Op) -> str:
    count = len(op.results)
    return f"ldmatrix.{_matrices(op, count)} {_list(0, count)}, [%{count}];"


def _store_matrices(op: Op) -> str:
    count = len(op.operands) - 1
    return f"stmatrix.{_matrices(op, count)} [%0], {_list(1, count)};"


def _mma(op: Op) -> str:
    (m, n, k), (a, b, c), (in_a, in_b, in_c) = (
        op.attributes[key] for key in ("shape", "types", "counts")
    )
    lists = (
        _list(0, in_c),
        _list(in_c, in_a),
        _list(in_c + in_a, in_b),
        _list(in_c + in_a + in_b, in_c),
    )
    return f"mma.sync.aligned.m{m}n{n}k{k}.row.col.{c}.{a}.{b}.{c} {', '.join(lists)};"


def _wgmma(op: Op, first: int) -> str:
    """Its operands before the sum have the numbers from `first` on."""
    (a, b, d), count = op.attributes["types"], len(op.results)
    from_registers = len(op.operands) - count > 3
    left = _list(first + 2, 4) if from_registers else f"%{first + 2}"
    constants = [1, 1] * (d == "f32")  # The signs of A and B.
    if _WGMMA_DEPTHS.get(a) == 16:
        constants += map(int, op.attributes["transposed"][from_registers:])
    rest = ", ".join([left, f"%{first + 1}", f"%{first}", *map(str, constants)])
    shape = f"m64n{op.attributes['n']}k{_WGMMA_DEPTHS.get(a, 32)}"
    return f"wgmma.mma_async.sync.aligned.{shape}.{d}.{a}.{b} {_list(0, count)}, {rest};"


def _wgmma_chain(out: Emitter, last: Op) -> Sequence[str]:
    """The steps of a product are one statement, since LLVM is slow with their many operands."""
    if last.attributes.get("continues"):
        return ()
    chain, count = [last], len(last.results)
    while (earlier := chain[0].operands[-1].op) and earlier.attributes.get("continues"):
        chain.insert(0, earlier)
    lines, operands = [], list[Value]()
    for op in chain:
        lines.append(_wgmma(op, count + len(operands)))
        operands += op.operands[:-count]
    # One that never adds has no use for what its registers held.
    adds = bool(getattr(chain[0].operands[0], "number", True))
    whole = Op(last.kind, [*operands, *(chain[0].operands[-count:] if adds else ())], {}, None)
    whole.results = last.results
    return assembly(out, whole, " ".join(lines), converges=True, in_place=adds)


def _copy_async(op: Op) -> str:
    size = op.attributes["bytes"]
    return f"cp.async.{'cg' if size == 16 else 'ca'}.shared.global [%0], [%1], {size}, %2;"


def _arrive(op: Op) -> str:
    space, expects = (
        "shared::cluster" if op.operands[0].type is CLUSTER else "shared",
        len(op.operands) - 1,
    )
    return f"mbarrier.arrive{'.expect_tx' * expects}.{space}.b64 _, [%0]{', %1' * expects};"


def _test(op: Op) -> str:
    look = "mbarrier.test_wait.parity.shared.b64 %0, [%1], %2;"
    if "tries" not in op.attributes:
        return look
    start = f".reg .pred more; .reg .b32 left; mov.b32 left, {op.attributes['tries']};"
    count = "sub.s32 left, left, 1; setp.gt.and.s32 more, left, 0, !%0;"
    return f"{{ {start} again: {look} {count} @more bra again; }}"


def _wait(op: Op) -> str:
    how = "try_wait" if op.attributes["suspends"] else "test_wait"
    look = f"mbarrier.{how}.parity.shared.b64 done, [%0], %1;"
    return f"{{ .reg .pred done; again: {look} @!done bra again; }}"


def _tma_load(op: Op) -> str:
    multicast = op.attributes["multicast"]
    axes = len(op.operands) - 3 - multicast
    how = f"{axes}d.shared::cluster.global.mbarrier::complete_tx::bytes"
    suffix, blocks = (".multicast::cluster", f", %{3 + axes}") if multicast else ("", "")
    return f"cp.async.bulk.tensor.{how}{suffix} [%1], [%0, {_list(3, axes)}], [%2]{blocks};"


def _tma_store(op: Op) -> str:
    axes, reduce = len(op.operands) - 2, op.attributes["reduce"]
    name, how = ("cp.reduce", f".{reduce}.tile") if reduce else ("cp", "")
    instruction = f"{name}.async.bulk.tensor.{axes}d.global.shared::cta{how}.bulk_group"
    return f"{instruction} [%0, {_list(2, axes)}], [%1];"


def _tma_wait(op: Op) -> str:
    how = ".read" if op.attributes["reads_only"] else ""
    return f"cp.async.bulk.wait_group{how} {op.attributes['pending']};"


def _replace(op: Op) -> str:
    field, bits = op.attributes["field"], op.operands[1].type.bits
    axis = "" if field == "global_address" else f"{op.attributes['axis']}, "
    return f"tensormap.replace.tile.{field}.shared::cta.b1024.b{bits} [%0], {axis}%1;"


def _named_barrier(op: Op) -> str:
    return f"bar.{'sync' if op.attributes['waits_for_others'] else 'arrive'} %0, %1;"


def _set_registers(op: Op) -> str:
    direction = "inc" if op.attributes["increases"] else "dec"
    return f"setmaxnreg.{direction}.sync.aligned.u32 {op.attributes['count']};"


_PTX: dict[OpKind, str | Callable[[Op], str]] = {
    nvgpu.LOAD_MATRICES: _load_matrices,
    nvgpu.STORE_MATRICES: _store_matrices,
    nvgpu.MMA: _mma,
    nvgpu.COPY_ASYNC: _copy_async,
    nvgpu.COPY_ASYNC_COMMIT: "cp.async.commit_group;",
    nvgpu.COPY_ASYNC_WAIT: lambda op: f"cp.async.wait_group {op.attributes['pending']};",
    nvgpu.COPY_ASYNC_ARRIVE: "cp.async.mbarrier.arrive.noinc.shared.b64 [%0];",
    nvgpu.MBARRIER_INIT: "mbarrier.init.shared.b64 [%0], %1;",
    nvgpu.MBARRIER_ARRIVE: _arrive,
    nvgpu.MBARRIER_EXPECT: "mbarrier.expect_tx.shared.b64 [%0], %1;",
    nvgpu.MBARRIER_TEST: _test,
    nvgpu.MBARRIER_WAIT: _wait,
    nvgpu.MBARRIER_INIT_FENCE: "fence.mbarrier_init.release.cluster;",
    nvgpu.TMA_LOAD: _tma_load,
    nvgpu.TMA_STORE: _tma_store,
    nvgpu.TMA_COMMIT: "cp.async.bulk.commit_group;",
    nvgpu.TMA_WAIT: _tma_wait,
    nvgpu.PROXY_FENCE: lambda op: (
        f"fence.proxy.async{'.shared::cta' * (op.attributes['space'] == 'shared')};"
    ),
    nvgpu.TENSOR_MAP_REPLACE: _replace,
    nvgpu.TENSOR_MAP_PUBLISH: (
        "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic"
        ".release.gpu.sync.aligned [%0], [%1], 128;"
    ),
    nvgpu.TENSOR_MAP_ACQUIRE: "fence.proxy.tensormap::generic.acquire.gpu [%0], 128;",
    nvgpu.CLUSTER_ARRIVE: lambda op: (
        f"barrier.cluster.arrive{'.relaxed' * ('relaxed' in op.attributes)};"
    ),
    nvgpu.CLUSTER_WAIT: "barrier.cluster.wait;",
    nvgpu.WGMMA_FENCE: "wgmma.fence.sync.aligned;",
    nvgpu.WGMMA_COMMIT: "wgmma.commit_group.sync.aligned;",
    nvgpu.WGMMA_WAIT: lambda op: f"wgmma.wait_group.sync.aligned {op.attributes['pending']};",
    nvgpu.SET_REGISTERS: _set_registers,
    nvgpu.ELECT: "elect.sync _|%0, %1;",
    nvgpu.SLEEP: "nanosleep.u32 %0;",
    nvgpu.NAMED_BARRIER: _named_barrier,
    nvgpu.WAIT_FOR_PREVIOUS_GRID: "griddepcontrol.wait;",
    nvgpu.LAUNCH_DEPENDENTS: "griddepcontrol.launch_dependents;",
}


def _lowering(kind: OpKind, text: str | Callable[[Op], str]) -> Lowering:
    in_place, converges = kind in (nvgpu.MMA, nvgpu.WGMMA_WAIT), kind is not nvgpu.COPY_ASYNC
    return lambda out, op: assembly(
        out, op, text if isinstance(text, str) else text(op), converges=converges, in_place=in_place
    )


LOWERINGS: dict[OpKind, Lowering] = {
    **{kind: _lowering(kind, text) for kind, text in _PTX.items()},
    nvgpu.WGMMA: _wgmma_chain,
    nvgpu.NARROW_PAIR: lambda out, op: assembly(
        out,
        op,
        f"cvt.rn.{'bf16' if op.attributes['format'] == 'bfloat16' else 'f16'}x2.f32 %0, %2, %1;",
        pure=True,
    ),
    nvgpu.SUBTRACT_PAIRS: lambda out, op: assembly(
        out, op, _PAIR_SUBTRACTIONS[op.attributes["format"]], pure=True
    ),
    nvgpu.HALF_FMA: lambda out, op: assembly(out, op, "fma.rn.f16 %0, %1, %2, %3;", pure=True),
    nvgpu.EXTREME: lambda out, op: out.emit(
        f"call float @llvm.{op.attributes['function']}imum.f32({out.typed(*op.operands)})"
    ),
    nvgpu.MAP_SHARED: lambda out, op: out.emit(
        f"call {out.type(CLUSTER)} @llvm.nvvm.mapa.shared.cluster({out.typed(*op.operands)})"
    ),
}
