"""Hooks on calls, on ops and around stages, and new ops."""

import math
import operator

import numpy as np
import pytest

import lanewise as lw
from lanewise import gpu, tile
from lanewise.extend import STAGES, Constant, Operation, Rewriter, core, nvgpu


def double(x):
    return 2 * x


def body(x, out):
    i = gpu.global_id(0)
    out[i] = double(x[i]) + math.floor(x[i])


def run(place="cpu", function=body, **options):
    out = np.zeros(4)
    lw.kernel(function, **options).on(place).over(4)(np.arange(4.0) + 0.5, out)
    return out.tolist()


def test_a_hook_sees_the_users_calls_and_chooses_callees(place):
    hooks, seen = lw.Hooks(), []

    @hooks.on_call
    def choose(call):
        seen.append((call.callee, call.location.source.function))
        return {double: abs, math.floor: math.ceil}.get(call.callee)

    assert run(place, hooks=hooks) == [1.5, 3.5, 5.5, 7.5]
    assert {(gpu.global_id, "body"), (double, "body"), (operator.add, "body")} <= set(seen)
    assert {function for _, function in seen} == {"body"}
    assert run(place) == [1, 4, 7, 10]


def test_a_hook_refuses_a_call_at_its_line():
    hooks = lw.Hooks()

    @hooks.on_call
    def choose(call):
        if call.callee is operator.mul:
            raise lw.CompileError("No products here.")

    with pytest.raises(lw.CompileError, match=r"(?s)No products here.*return 2 \* x"):
        run(hooks=hooks)


def subtracting():
    hooks = lw.Hooks()

    @hooks.on_op
    def replace(op, build, target):
        if op.kind is core.ADD and op.result.type.kind == "f":
            return build(core.SUBTRACT, *op.operands)

    return hooks


def test_a_hook_replaces_ops(place):
    assert run(place, hooks=subtracting()) == [1, 2, 3, 4]


def test_it_sees_the_ops_that_tiles_become(place):
    def kernel(x, out):
        tile.store(out, 0, tile.load(x, 0, 4) + 1)

    tile.kernel(kernel, hooks=subtracting()).on(place)[1](np.arange(4.0), out := np.zeros(4))
    assert out.tolist() == [-1, 0, 1, 2]


class Halving(Rewriter):
    def __init__(self):
        super().__init__()
        self.handlers = {core.STORE: self.store}

    def store(self, op):
        pointer, value = self.operands(op)
        if value.type.kind == "f":
            value = self.build(core.MULTIPLY, value, Constant(value.type, 0.5))
        self.emit_like(op, [pointer, value], ())


@pytest.mark.parametrize("side", ["before", "after"])
@pytest.mark.parametrize("stage", STAGES)
def test_a_pass_around_each_stage(stage, side):
    hooks = lw.Hooks()
    getattr(hooks, side)(stage)(lambda module, target: Halving().module(module))
    assert run("sim:sm_80", hooks=hooks) == [0.5, 2, 3.5, 5]


def test_the_order_of_passes_and_a_later_one():
    hooks, order = lw.Hooks(), []
    kernel, arguments = lw.kernel(body, hooks=hooks).over(4), (np.ones(4), np.zeros(4))
    for _ in range(3):
        kernel(*arguments)
    for stage in reversed(STAGES):
        for side in ("after", "before"):
            getattr(hooks, side)(stage)(lambda *_, point=(side, stage): order.append(point))
    kernel(*arguments)
    assert order == [(side, stage) for stage in STAGES for side in ("before", "after")]


def test_a_late_pass_cannot_slip_in_what_the_target_lacks():
    hooks = lw.Hooks()

    @hooks.after("lower")
    def insert(module, target):
        (build := Rewriter().build).emit(nvgpu.COPY_ASYNC_COMMIT)
        module.kernel.body.ops[:0] = build.region.ops

    with pytest.raises(lw.UnsupportedFeature, match="cp_async"):
        run(hooks=hooks)


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda h: h.after("lower")(lambda m, t: m.kernel.body.ops.clear()), "malformed IR"),
        (lambda h: h.before("clean")(lambda m, t: 3), "not a module"),
        (lambda h: h.before("lower")(lambda m, t: 1 / 0), "raised ZeroDivisionError"),
        (lambda h: h.on_op(lambda op, build, target: 3), "by something else"),
        (lambda h: h.on_call(lambda call: 3), "Only a function can be called"),
        (lambda h: h.after("lowering"), "Did you mean lower"),
    ],
)
def test_faulty_hooks_are_errors(add, message):
    with pytest.raises(lw.CompileError, match=message):
        add(hooks := lw.Hooks())
        run(hooks=hooks)


def saturating_add(requires=()):
    def rule(left, right, doubled=False):
        if left != right or left.kind not in "iu":
            raise lw.CompileError(f"add_saturating does not take {left} and {right}.")
        return left

    operation = Operation("add_saturating", rule, requires=requires)

    @operation.lowering()
    def lower(out, op, doubled=False):
        (left, right), type_ = op.operands, out.type(op.result.type)
        name = f"llvm.{'s' if left.type.kind == 'i' else 'u'}add.sat.{type_}"
        total = out.emit(f"call {type_} @{name}({out.typed(left, right)})")
        again = f"call {type_} @{name}({type_} {total}, {out.typed(right)})"
        return out.emit(again) if doubled else total

    @operation.simulation
    def simulate(left, right, doubled=False):
        limits = np.iinfo(left.dtype)
        return np.clip(left + right.astype(int) * (1 + doubled), limits.min, limits.max)

    return operation


def launch(operation, where, dtype=np.int8):
    @lw.kernel
    def kernel(x):
        i = gpu.global_id(0)
        if i % 3:
            x[i] = operation(x[i], 20, doubled=True)

    kernel.on(where).over(40)(x := np.arange(80, 120).astype(dtype))
    return x


@pytest.mark.parametrize("where", [*lw.available_places(), "sim:sm_90a", "sim:gfx942"])
def test_a_new_op(where):
    before = np.arange(80, 120)
    expected = np.where(np.arange(40) % 3, np.minimum(before + 40, 127), before)
    assert (launch(saturating_add(), where) == expected).all()


def test_a_new_op_is_refused_by_its_rule_and_its_features():
    with pytest.raises(lw.CompileError, match=r"(?s)does not take float32.*operation\(x\[i\]"):
        launch(saturating_add(), "cpu", np.float32)
    with pytest.raises(lw.UnsupportedFeature, match="add_saturating needs cp_async"):
        launch(saturating_add({"cp_async"}), "cpu")


def test_a_new_op_with_no_lowering_no_simulation_or_a_bad_lowering():
    operation = Operation("odd", lambda left, right, doubled: left)
    with pytest.raises(lw.UnsupportedFeature, match="odd has no lowering for cpu"):
        launch(operation, "cpu")
    operation.lowering()(lambda out, op, doubled: out.emit("this is not LLVM"))
    with pytest.raises(lw.LaunchError, match="cannot run odd"):
        launch(operation, "sim:sm_80")
    with pytest.raises(lw.CompileError, match="this is not LLVM"):
        launch(operation, "cpu")


def test_an_impure_op_with_two_results():
    operation = Operation("parts", lambda x: (x, np.bool_), pure=False)

    @operation.lowering(when="nvidia")
    def lower(out, op):
        out.do("call void @llvm.nvvm.nanosleep(i32 7)")
        return out.name(op.operands[0]), "true"

    operation.simulation(lambda x: (x * 2, x > 1))

    @lw.kernel
    def kernel(x):
        operation(x[0])
        twice, large = operation(x[gpu.global_id(0)])
        x[4 + gpu.global_id(0)] = twice + large

    kernel.on("sim:sm_80").over(4)(x := np.arange(8).astype(lw.bfloat16))
    assert x[4:].tolist() == [0, 2, 5, 7]
    assert lw.compile(kernel, x, target="sm_80").asm.count("nanosleep") == 2
