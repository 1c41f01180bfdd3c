"""The back end of torch.compile, operator by operator, against eager mode."""

import importlib.metadata
import subprocess
import sys

import pytest

import lanewise as lw

torch = pytest.importorskip("torch")
from compile_kit import check, compiled, error  # noqa: E402

F = torch.nn.functional


def test_torch_finds_it_by_its_entry_point():
    if "lanewise" not in importlib.metadata.entry_points(group="torch_dynamo_backends").names:
        pytest.skip("needs Lanewise to be installed")
    code = "import torch._dynamo; print(torch._dynamo.lookup_backend('lanewise').__name__)"
    assert subprocess.check_output([sys.executable, "-c", code]).split() == [b"compile_graph"]


def test_types_promote_as_in_torch(device):
    def mixed(whole, small, half, wide):
        quotients = whole / 2, whole // -3, torch.div(whole, -3, rounding_mode="trunc"), whole % -3
        return (
            *quotients,
            whole * 0.5 + half,
            half * wide,
            small * 3 - 7,
            small + whole,
            whole.sqrt(),
            whole > 0.5,
            (whole > 0) + (small > 9),
            torch.where(whole > 0, half, 1.5),
            small.sum(),
        )

    whole = torch.arange(-6, 6, device=device, dtype=torch.int32)
    wide = torch.tensor(0.25, dtype=torch.float64, device=device)
    check(mixed, whole, (whole * 20).to(torch.uint8), whole.half() / 4, wide)


def test_powers_have_torchs_special_cases(device):
    def powers(x, whole):
        return *(x**each for each in (0.5, -0.5, -1, -2)), whole[:, None] ** whole, 2**whole

    x = torch.tensor([-0.0, 0.0, -torch.inf, torch.inf, -2, 3], device=device)
    check(powers, x, torch.arange(-3, 4, device=device))


@pytest.mark.parametrize(("groups", "shape"), [(1, (2, 6, 5, 7)), (3, (4, 6, 9)), (2, (3, 6))])
def test_group_norm(device, groups, shape):
    def both(x, weight, bias):
        return F.group_norm(x, groups, weight, bias), F.group_norm(x * 2, groups)

    check(both, *(torch.randn(each, device=device) for each in (shape, 6, 6)))


def test_a_factor_with_no_axes_keeps_its_range():
    check(lambda x, s: (x * s, x / s), torch.tensor([0.5, -0.01]).half(), torch.tensor(1e5))


def test_results_have_eager_strides(device):
    images = torch.randn(2, 3, 4, 5, device=device).to(memory_format=torch.channels_last)
    check(lambda x: (x + 1, (x * 2).permute(3, 0, 2, 1)[1:], x.contiguous()), images)


def test_views_alias_and_writes_reach_arguments(device):
    def update(x, y):
        x[1:].mul_(2)
        z = x + y
        return x[0], z, z.T, y.clone()

    x, y = torch.randn(2, 3, 4, device=device).clone().unbind()
    x, y = x.clone(), y.clone()
    check(update, x, y)
    row, z, turned, copied = compiled(update)(x, y)
    assert row.data_ptr() == x.data_ptr() and turned.data_ptr() == z.data_ptr()
    assert copied.data_ptr() != y.data_ptr()


def test_a_transposed_result_may_be_written_under_autograd(device):
    x = torch.randn(3, 4, device=device, requires_grad=True)
    compiled(lambda x: x.T * 2)(x).mul_(3).sum().backward()
    assert x.grad.eq(6).all()


def test_random_numbers_are_those_of_eager_mode(device):
    def noisy(x):
        return F.dropout(x * 2, 0.4) + torch.rand(x.shape, device=x.device)

    check(noisy, torch.randn(8, 16, device=device), stays={"native_dropout", "rand"})


def test_the_report_has_what_stays_and_its_share(device):
    found = check(
        lambda x: (x * 2).sort().values + 1, torch.randn(9, device=device), stays={"sort"}
    )
    (sort,) = found.fallbacks
    assert len(found.plans) == 2 and sort.calls == 1
    assert sort.share == pytest.approx(1 - found.fused_seconds / found.seconds)
    assert f"{sort.share:.1%}" in str(found) and sort.name in str(found)


def test_a_new_size_compiles_no_kernel(device):
    def block(x, w):
        return (x @ w).softmax(-1).reshape(x.shape[0] * 2, -1) / x.shape[0]

    function, w = compiled(block, dynamic=True), torch.randn(24, 16, device=device)
    counts = []
    for rows in (200, 216, 248):
        x = torch.randn(rows, 24, device=device)
        torch.testing.assert_close(function(x, w), block(x, w))
        counts.append(lw.cache_info()[:2])
    assert len(set(counts)) == 1


@pytest.mark.parametrize("index", [-1, 5])
def test_an_embedding_refuses_an_index_out_of_range(device, index):
    look_up = compiled(lambda tokens, table: F.embedding(tokens, table))
    with pytest.raises(lw.KernelError, match=r"(?s)out of bounds.*F\.embedding\(tokens"):
        look_up(torch.tensor([1, index], device=device), torch.ones(5, 4).to(device))
        lw.synchronize()


def test_attention_gives_zeros_for_a_row_that_sees_nothing():
    q, (k, v) = torch.randn(2, 4, 6, 8), torch.randn(2, 2, 2, 7, 8)
    mask = torch.rand(2, 1, 6, 7) < 0.7
    mask[0, 0, 2] = False
    found = check(
        lambda *given: F.scaled_dot_product_attention(*given, enable_gqa=True), q, k, v, mask
    )
    assert len(found.plans[0].dispatches) == 1


@pytest.mark.parametrize("kernel", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"])
def test_each_of_torchs_attention_kernels_is_replaced(torch_cuda, backend, kernel):
    from torch.nn.attention import SDPBackend, sdpa_kernel

    def attention(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=0.2)

    given = torch.randn(3, 2, 4, 200, 64, device="cuda").bfloat16()
    exact = attention(*given.double())
    with sdpa_kernel(getattr(SDPBackend, kernel)), backend.report() as found:
        ours, eager = compiled(attention)(*given), attention(*given)
    assert error(ours, exact) <= 2 * error(eager, exact) and not found.fallbacks


def test_gelu_is_right_for_every_bfloat16(device):
    x = torch.arange(-(2**15), 2**15, device=device).short().view(torch.bfloat16)
    x = x[x.isfinite()]
    exact = x.double() * torch.special.erfc(-x.double() / 2**0.5) / 2
    torch.testing.assert_close(compiled(F.gelu)(x).double(), exact, rtol=2**-8, atol=1e-10)


def test_a_float_that_changes_stays_in_the_region(device, backend):
    function, x = compiled(lambda x, gain: x.sin() * gain + 1), torch.randn(8, device=device)
    for gain in (0.5, 1.5, 2.5):
        with backend.report() as found:
            torch.testing.assert_close(function(x, gain), x.sin() * gain + 1)
    assert len(found.plans) == 1


def test_a_large_product_with_rows_of_an_odd_length(device):
    x, w, bias = (
        torch.randint(-3, 4, shape).to(device) for shape in ((2050, 8), (4099, 8), (4099,))
    )
    found = check(lambda *given: F.linear(*given), *(each.half() for each in (x, w, bias)))
    assert len(found.plans[0].dispatches) > 1


def test_an_unknown_option_is_refused():
    with pytest.raises(Exception, match="place"):
        compiled(lambda x: x + 1, options={"plaec": "cpu"})(torch.ones(2))


@pytest.mark.parametrize("shape", [(2, 3, 20, 8), (3, 20, 7), (2, 1, 3, 20, 8)])
def test_attention_that_torch_would_decompose_is_one_dispatch(device, shape):
    def attention(q, k, v):
        rows = torch.arange(20, device=q.device)[:, None]
        everywhere = F.scaled_dot_product_attention(q, k, v, (rows >= 0).expand(20, 20))
        return everywhere.transpose(-3, -2).flatten(-2)

    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        found = check(attention, *(torch.randn(shape, device=device) for _ in "qkv"))
    assert [len(each.dispatches) for each in found.plans] == [1]
