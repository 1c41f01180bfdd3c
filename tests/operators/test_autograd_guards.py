"""A plain launch or a fused call never leaves torch with a wrong gradient."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.runtime import torch_layout
from tests.machine import torch_name, torch_on
from tests.operators import operator_kit as kit
from tests.runtime.launch_kit import REPEATS, copy, fresh, is_native

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings(
    "ignore:There is no NVIDIA GPU", "ignore:Dynamo does not know", "ignore:`torch.jit.script`"
)


def assign(source, target):
    target[...] = source


def blocks_of(source, target, BLOCK: lw.Const[int]):
    copy(source, target)


@pytest.fixture
def ones(place):
    if place != "cpu":
        torch_on(place)
    return lambda **more: torch.ones(8, device=torch_name(place), **more)


@pytest.fixture(params=["kernel", "no layout", "captured", "cuda.jit", "tuned", "fused"])
def launch(request, monkeypatch, place):
    """A function that copies one tensor to another."""
    if request.param == "no layout":
        monkeypatch.setattr(torch_layout, "layout_for", lambda _: None)
    if request.param == "captured":
        pair = {}

        @lw.kernel
        def capturing():
            copy(pair["source"], pair["target"])

        return lambda source, target: pair.update(source=source, target=target) or capturing[1, 8]()
    if request.param == "cuda.jit":
        return lw.cuda.jit(copy).kernel.on(place)[1, 8]
    if request.param == "tuned":
        return lw.autotune(BLOCK=[8])(fresh(blocks_of))[lambda BLOCK: (1, BLOCK)]
    return lw.fuse(assign) if request.param == "fused" else fresh(copy)[1, 8]


def test_a_followed_tensor_is_refused_by_every_launch(launch, ones):
    followed, plain = ones(requires_grad=True) * 3, ones()
    for _ in range(REPEATS):
        for name, pair in (("source", (followed, plain)), ("target", (plain, followed))):
            with pytest.raises(lw.LaunchError, match=f"{name}.*` requires a gradient"):
                launch(*pair)
        with torch.autograd.forward_ad.dual_level():
            dual = torch.autograd.forward_ad.make_dual(ones(), ones())
            with pytest.raises(lw.LaunchError, match="has a tangent"):
                launch(dual, plain)
        assert (followed.sum().item(), plain.sum().item()) == (24, 8)
        for mode in (torch.no_grad, torch.inference_mode):
            with mode():
                launch(followed, target := ones())
            assert target.tolist() == [3] * 8


def test_overwriting_a_saved_tensor_fails_the_backward_pass(launch, ones):
    for _ in range(REPEATS):
        x, source, target = ones(requires_grad=True), ones(), ones()
        by_source, by_target = (x * source).sum(), (x * target).sum()
        launch(source[:], target[:])
        by_source.backward()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            by_target.backward()
        assert target._version == 1


def test_the_guards_need_no_python(ones):
    launch, weight, view = fresh(copy)[1, 8], ones(requires_grad=True), ones()[:]
    for _ in range(REPEATS):
        launch(ones(), ones())
    assert torch_layout.layout_for(view) is not None and is_native(lambda: launch(view, ones()))
    with torch.no_grad():
        assert is_native(lambda: launch(view, weight)) and weight._version == 1


def test_inside_a_function_of_the_users(ones):
    double = lw.fuse(lambda x: x * 2)

    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            kit.scaled_product.over(8)(1.0, x, x, y := torch.empty_like(x))
            ctx.save_for_backward(x, y)
            return y

        @staticmethod
        def backward(ctx, slope):
            return double(ctx.saved_tensors[0]) * slope

    for k in range(REPEATS):
        x = (ones() * k).requires_grad_()
        assert torch.autograd.grad(Square.apply(x).sum(), x)[0].tolist() == [2 * k] * 8
    with pytest.raises(lw.LaunchError, match="requires a gradient"):
        torch.autograd.grad(Square.apply(x).sum(), x, create_graph=True)


def test_launches_inside_a_compiled_function(ones, place):
    fused, numba_copy, graphs = lw.fuse(lambda x: np.tanh(x) * 2), lw.cuda.jit(copy), []
    tuned, plain = lw.autotune(BLOCK=[8, 16])(fresh(blocks_of)), fresh(copy)

    def function(x):
        first, second, third = (torch.zeros_like(x) for _ in range(3))
        plain.on(place).over(len(x))(x + 1, first)
        numba_copy[1, 8](first * 2, second)
        tuned[lambda BLOCK: (1, BLOCK)](second - 1, third)
        return fused(third / 9) + first

    def backend(graph, _):
        graphs.append(graph)
        return graph.forward

    torch.compiler.reset()
    compiled = torch.compile(function, backend=backend)
    for k in range(REPEATS):
        x = ones() * k
        torch.testing.assert_close(compiled(x), ((2 * x + 1) / 9).tanh() * 2 + x + 1)
    traces = (node.stack_trace or "" for graph in graphs for node in graph.graph.nodes)
    assert 0 < len(graphs) <= 6 and not any(lw.__path__[0] in each for each in traces)
    with pytest.raises(Exception, match="torch_operator"):
        torch.compile(lambda x: fused(x), backend="eager", fullgraph=True)(x)
