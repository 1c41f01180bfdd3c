"""Kernels as operators of torch, against the same arithmetic in eager mode."""

import numpy as np
import pytest

import lanewise as lw
from tests.machine import torch_name, torch_on
from tests.operators import operator_kit as kit

torch = pytest.importorskip("torch")
close = torch.testing.assert_close

PRODUCT = kit.product_for(lw.torch_operator)
HISTOGRAM = kit.histogram_for(lw.torch_operator)
ROW_SUMS = kit.row_sums_for(lw.torch_operator)
ADD = lw.torch_operator(kit.accumulate, updates=["total"], over=lambda x: x.shape)
SIGN = kit.with_sign_for(lw.torch_operator, no_gradient=["sign"])


@pytest.fixture
def random(place):
    if place != "cpu":
        torch_on(place)
    torch.manual_seed(0)
    return lambda *shape, **more: torch.randn(shape, device=torch_name(place), **more)


@pytest.mark.filterwarnings("ignore:There is no NVIDIA GPU")
def test_opcheck(random):
    x, w = random(9, requires_grad=True), random(18)[::2].requires_grad_()
    shifted = kit.shifted_for(lw.torch_operator, numbers={"by": float}, name="tests::shifted")
    for operator, arguments in (
        (PRODUCT, (2.0, x, w)),
        (SIGN, (x,)),
        (ADD, (random(9), random(9), 3.0)),
        (HISTOGRAM, ((x > 0).int(), 3)),
        (ROW_SUMS, (random(5, 7),)),
        (shifted, (random(40), 2.0)),
    ):
        assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}
    close(torch.ops.tests.shifted(x.detach(), 2.0), x + 2)


def test_gradients(random):
    x, w = (random(5, dtype=torch.float64, requires_grad=True) for _ in range(2))
    assert torch.autograd.gradcheck(lambda x, w: PRODUCT(1.5, x, w), (x, w))
    assert torch.autograd.gradcheck(lambda x: SIGN(x)[0], (x,))
    y = PRODUCT(1.0, x, saved := w * 1)
    saved += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_optional_tensors_and_defaults(random):
    @lw.kernel
    def capped(x, y, bias=None, *, cap=np.inf, mode: lw.Const[str] = '"double"', kind=np.float32):
        i = lw.gpu.global_id(0)
        y[i] = kind(min(x[i] * (2 if mode == '"double"' else 1), cap))
        if bias is not None:
            y[i] += bias[i]

    operator, x = lw.torch_operator(capped, outputs={"y": "x"}, over=lambda x: x.shape), random(9)
    close(operator(x), 2 * x)
    close(operator(x, x, cap=0.5, mode="single"), x.clamp(max=0.5) + x)


def ours(x, w, rows):
    total = ROW_SUMS(rows)
    ADD(x.detach(), total, a=2.0)
    return PRODUCT(3.0, x.sin(), w) * total, HISTOGRAM((x > 0).int())


def theirs(x, w, rows):
    return 3 * x.sin() * w * (rows.sum(1) + 2 * x.detach()), (x > 0).int().bincount(minlength=4)


@pytest.mark.parametrize("backend", ["eager", "aot_eager", "lanewise", "inductor"])
def test_no_graph_break_and_one_graph_for_all_sizes(random, place, backend):
    if backend == "inductor" and place == "cpu":
        pytest.skip("Inductor takes too long to compile for the CPU")
    torch.compiler.reset()
    compiled = torch.compile(ours, backend=backend, fullgraph=True, dynamic=True)
    for size, stance in ((5, "default"), (11, "fail_on_recompile")):
        x, w = random(size, requires_grad=True), random(size, requires_grad=True)
        rows = random(size, 7)
        with torch.compiler.set_stance(stance):
            found, expected = compiled(x, w, rows), theirs(x, w, rows)
        close(found, expected, check_dtype=False)
        close(*(torch.autograd.grad(each[0].sum(), (x, w)) for each in (found, expected)))


@pytest.mark.filterwarnings("ignore:`torch.jit.script`")
def test_a_gradient_that_cannot_be_had_is_an_error(random):
    x = random(6, requires_grad=True)
    with pytest.raises(lw.LaunchError, match="`row_sums` has no backward pass"):
        ROW_SUMS(x.view(2, 3)).sum().backward()
    with pytest.raises(lw.LaunchError, match="takes no gradient of its output `sign`"):
        sum(kit.with_sign_for(lw.torch_operator)(x)).sum().backward()
    partial = lw.torch_operator(
        kit.scaled_product, outputs={"y": "x"}, over=6, backward=lambda w, dy: {"x": w * dy}
    )
    with pytest.raises(lw.LaunchError, match="gives no gradient for `w`"):
        partial(1.0, x, x).sum().backward()
    (slope,) = torch.autograd.grad(PRODUCT(1.0, x, x).sum(), x, create_graph=True)
    with pytest.raises(lw.LaunchError, match="`scaled_product_backward` has no backward pass"):
        slope.sum().backward()
    with pytest.raises(lw.LaunchError, match="`x` has a tangent"):
        torch.func.jvp(lambda x: PRODUCT(1.0, x, x), (x.detach(),), (x.detach(),))
    with pytest.raises(lw.LaunchError, match="`x` requires a gradient"):
        ADD(x, total := random(6) * 0)
    with torch.no_grad():
        ADD(x, total)
    close(total, x.detach())


def test_an_undeclared_write_is_refused_before_it_happens(random):
    wrong, sign = lw.torch_operator(kit.with_sign, outputs={"size": "x"}, over=3), random(3) * 0
    with pytest.raises(lw.LaunchError, match="writes to `sign`, which its operator does not"):
        wrong(random(3), sign)
    assert not sign.any()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"outputs": {"z": "x"}}, "outputs= names 'z'"),
        ({"outputs": {"y": "y"}}, "outputs= names 'y'"),
        ({"outputs": {}}, "would give no result"),
        ({"over": lambda n: n}, "over= takes `n`"),
        ({"grid": 1}, "either over=, or grid= and block="),
        ({"updates": ["a"]}, "updates= names 'a'"),
        ({"backward": kit.scaled_product_backward}, "takes an operator or a function"),
        ({"backward": lambda slope: {}}, "takes `slope`"),
        ({"numbers": {"x": list}}, "cannot take `x`"),
        ({"name": "product"}, "library::name"),
        ({"output": {}}, "no `output=`"),
    ],
)
def test_a_bad_description(changes, message):
    with pytest.raises(lw.CompileError, match=message) as caught:
        lw.torch_operator(kit.scaled_product, **{"outputs": {"y": "x"}, "over": 1, **changes})
    assert "def scaled_product(" in str(caught.value)


def test_names_outside_ascii(random):
    @lw.kernel
    def größe(λ, ÿ, ω: float = 2.0):
        ÿ[lw.gpu.global_id(0)] += ω * λ[lw.gpu.global_id(0)]

    x, y = random(5), random(5)
    expected = y + 2 * x
    lw.torch_operator(größe, updates=["ÿ"], over=5)(x, y)
    close(y, expected)
