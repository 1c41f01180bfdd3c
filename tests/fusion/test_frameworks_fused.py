"""A fused function gives arrays of the kind that it is given."""

import numpy as np
import pytest
from fusion_kit import normal, softmax

import lanewise as lw

X, W = normal(300, 700), normal(700, 40)
OFFSETS = normal(40)


def model(x, w):
    """It has a temporary, a constant, a captured array, a split sum, and an empty result."""
    probabilities = softmax(x @ w * 0.1 + OFFSETS) * np.array([1, 2] * 20, np.float32)
    return probabilities, probabilities.argmax(1), (x * x).mean(), x[:0].T, x.argmax()


def require_model(results, kind, to_numpy):
    for result, exact in zip(results, model(X, W), strict=True):
        assert isinstance(result, kind)
        np.testing.assert_allclose(to_numpy(result), exact, rtol=1e-4, atol=1e-6)


def test_numpy_gives_scalars_for_no_axes():
    assert type(lw.fuse(lambda x: x.sum())(X)) is np.float32


def test_torch(place, torch):
    fused, given = lw.fuse(model), [torch.tensor(each, device=place) for each in (X, W)]
    for _ in range(4):
        results = fused(*given)
        require_model(results, torch.Tensor, lambda each: each.cpu().numpy())
        assert all(each.device == given[0].device and each.is_contiguous() for each in results)


def test_torch_views_and_types(place, torch):
    fused = lw.fuse(lambda x: x * 2)
    x = torch.arange(72, device=place).to(torch.bfloat16)
    views = x[:64].view(8, 8), x[1:65].view(8, 8), x[:64].view(8, 8).T, x[4:68].view(8, 8).half()
    for view in views * 3:
        torch.testing.assert_close(fused(view), view * 2)
    with pytest.raises(lw.LaunchError, match="negated view"):
        fused(views[0]._neg_view())


def test_a_gradient_is_never_lost(torch):
    fused, x = lw.fuse(lambda x: x * 2), torch.ones(3, requires_grad=True)
    with torch.no_grad():
        assert fused(x).tolist() == [2] * 3
    with pytest.raises(lw.LaunchError, match="`x` requires a gradient"):
        fused(x)


def test_a_change_to_one_of_many_tensors_is_noticed(torch):
    total = lw.fuse(lambda *terms: sum(terms))
    *others, last = (torch.tensor(normal(3, 3, seed=k)) for k in range(9))
    for changed in (last, last.T, last.double(), last[:1], last):
        torch.testing.assert_close(total(*others, changed), sum(others) + changed)
    with pytest.raises(lw.LaunchError, match="neg"):
        total(*others, torch._neg_view(last))
    with torch.no_grad():
        total(*others, last.requires_grad_())
    with pytest.raises(lw.LaunchError, match="grad"):
        total(*others, last)


def test_cupy(cuda):
    cupy = pytest.importorskip("cupy")
    fused = lw.fuse(model)
    with cupy.cuda.Stream(non_blocking=True):
        for _ in range(4):
            require_model(fused(cupy.array(X), cupy.array(W)), cupy.ndarray, cupy.asnumpy)


def test_jax(place):
    jax = pytest.importorskip("jax")
    fused, device = lw.fuse(model), jax.devices(place)[0]
    for _ in range(4):
        results = fused(*jax.device_put((X, W), device))
        require_model(results, jax.Array, np.asarray)
        assert results[1].dtype == np.int32
        assert results[0].device == device


def test_the_place_can_come_from_the_environment(monkeypatch):
    fused = lw.fuse(lambda x: x + 1)
    fused(X)
    monkeypatch.setenv("LANEWISE_PLACE", "sim:sm_80")
    assert str(fused.explain(X).target) == "sm_80"
    with lw.count_accesses() as counts:
        assert np.array_equal(fused(X), X + 1)
    assert str(counts)


def test_host_and_device_arrays_do_not_mix(torch_gpu):
    x = torch_gpu.ones(3, device="cuda")
    with pytest.raises(lw.LaunchError, match="`y` is on the host"):
        lw.fuse(lambda x, y: x + y)(x, np.ones(3, np.float32))


def test_side_streams_and_graphs(torch_gpu):
    torch, fused = torch_gpu, lw.fuse(lambda x: (x.cumsum(), x - x.mean()))
    x = torch.zeros(1 << 20, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        for value in range(4):
            torch.cuda._sleep(20_000_000)
            assert fused(x.fill_(value))[0][-1].item() == value << 20
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        totals, centred = fused(x)
    for value in range(3):
        x.fill_(value)
        graph.replay()
        assert (totals[-1].item(), centred.abs().max().item()) == (value << 20, 0)
