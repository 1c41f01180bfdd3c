"""Kernels and fused functions under JAX's transformations, on each device that JAX has."""

import re
import runpy
import threading
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw
from tests.operators import operator_kit as kit

jax = pytest.importorskip("jax")
jnp = jax.numpy

X, W = np.random.default_rng(0).normal(size=(2, 40)).astype(np.float32)
PRODUCT = kit.product_for(lw.jax_function)
HISTOGRAM = kit.histogram_for(lw.jax_function)


@pytest.fixture(autouse=True)
def device(place):
    try:
        found = jax.devices({"hip": "rocm"}.get(place, place))[0]
    except RuntimeError:
        pytest.skip(f"needs a build of JAX for {place}")
    with jax.default_device(found):
        yield found


@pytest.fixture
def in_python(monkeypatch):
    """A list that grows whenever the handler hands a call to Python."""
    from lanewise.integrations.jax_calls import targets

    calls = []

    class Counting(dict):
        def get(self, key):
            calls.append(key)
            return super().get(key)

    monkeypatch.setattr(targets, "_sites", sites := Counting(targets._sites))
    yield calls
    monkeypatch.undo()
    targets._sites.update(sites)


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


def test_a_kernel_among_other_operations(device, in_python):
    function = jax.jit(lambda x, w: PRODUCT(2.0, PRODUCT(3.0, jnp.sin(x), w) + 1, x).sum())
    for x in (X, W, X + 1):
        close(result := function(x, W), (2 * (3 * np.sin(x) * W + 1) * x).sum())
    assert result.devices() == {device} and not in_python
    assert function.lower(X, W).as_text().count("custom_call @lanewise") == 2


def test_outside_jit_and_with_empty_arrays():
    with jax.disable_jit():
        close(PRODUCT(2.0, X, w=W), 2 * X * W)
    close(PRODUCT(-0.5, X, W), -0.5 * X * W)
    assert PRODUCT(2.0, X[:0], W[:0]).shape == (0,)
    assert HISTOGRAM(np.zeros(0, np.int32)).tolist() == [0] * 4


def test_traced_numbers_vmap_and_scan():
    scales = np.float32([1, -2, 3])
    close(jax.jit(PRODUCT)(1.5, X, W), 1.5 * X * W)
    close(jax.vmap(PRODUCT, (0, None, None))(scales, X, W), scales[:, None] * X * W)
    last, _ = jax.lax.scan(lambda x, a: (PRODUCT(a, x, W), None), X, scales)
    close(last, -6 * X * W**3)


def test_an_update_leaves_its_argument_as_it_was():
    add = lw.jax_function(kit.accumulate, updates=["total"], over=lambda x: x.shape)
    x = jnp.asarray(X)
    first, second = jax.jit(lambda x: (add(x, x), add(x, x, a=2.0)))(x)
    close(first, 2 * X), close(second, 3 * X), close(x, X)


def test_an_update_does_not_change_what_the_kernel_reads():
    @lw.kernel
    def add_reversed(x, total):
        i = lw.gpu.global_id(0)
        total[i] += x[-1 - i]

    add = lw.jax_function(add_reversed, updates=["total"], over=lambda x: x.shape)
    found = jax.jit(lambda x: add(x + 1, x + 1))(np.arange(1 << 20, dtype=np.int32))
    assert np.unique(found).tolist() == [(1 << 20) + 1]


def test_zeroed_outputs_and_constants():
    keys = np.int32([0, 3, 3, 1, 3])
    function = jax.jit(HISTOGRAM, static_argnames="bins")
    for bins in (4, 6, 4):
        assert function(keys, bins=bins).tolist() == np.bincount(keys, minlength=bins).tolist()
    with pytest.raises(lw.LaunchError, match="`bins` is compiled in, and JAX is tracing"):
        jax.jit(HISTOGRAM)(keys, 4)


def test_a_tuned_kernel_is_timed_once(in_python):
    function, x = jax.jit(kit.row_sums_for(lw.jax_function)), X.reshape(5, 8)
    for _ in range(3):
        close(function(x), x.sum(1))
    assert len(in_python) == 1 and kit.row_sums.results


def test_a_kernel_of_numba():
    close(jax.jit(kit.shifted_for(lw.jax_function))(X, 2.0), X + 2)


def test_gradients():
    def loss(product, x, w):
        return jnp.sin(product(2.0, x, w)).sum()

    ours, theirs = (
        jax.jit(jax.vmap(jax.grad(loss, (1, 2)), (None, 0, None)), static_argnums=0)(
            each, np.stack([X, W]), W
        )
        for each in (PRODUCT, lambda a, x, w: a * x * w)
    )
    close(ours, theirs)
    with pytest.raises(lw.LaunchError, match="gives no gradient for `a`"):
        jax.grad(lambda a: PRODUCT(a, X, W).sum())(2.0)


def test_the_gradient_of_an_output_is_not_dropped():
    function = kit.with_sign_for(lw.jax_function)
    close(jax.grad(lambda x: function(x)[0].sum())(X), np.sign(X))
    with pytest.raises(lw.LaunchError, match="takes no gradient of its output `sign`"):
        jax.grad(lambda x: sum(function(x)).sum())(X)
    with pytest.raises(lw.LaunchError, match="`shifted` has no backward pass"):
        jax.grad(lambda x: kit.shifted_for(lw.jax_function)(x, 1.0).sum())(X)


def test_a_fault_is_an_error_and_the_next_call_works(place):
    function, bad = jax.jit(HISTOGRAM), np.int32([0, 9])
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"(?s)KernelError.* 9 .*atomic_add"):
        function(bad).block_until_ready()
        assert place != "cpu"  # A GPU's fault is raised by the next launch.
        function(bad * 0).block_until_ready()
    assert function(bad * 0).tolist() == [2, 0, 0, 0]


def test_misuse():
    with pytest.raises(lw.LaunchError, match="jax_function"):
        jax.jit(lambda x: kit.accumulate.over(40)(x, x))(X)
    wrong = lw.jax_function(kit.with_sign, outputs={"size": "x"}, over=40)
    with pytest.raises(lw.LaunchError, match="writes to `sign`, which its operator does not"):
        wrong(X, W)
    with pytest.raises(lw.LaunchError, match="missing a required argument: 'w'"):
        PRODUCT(1.0, X)


def test_subnormal_numbers_are_kept():
    tiny = np.full(40, 1e-40, np.float32)
    assert np.array_equal(PRODUCT(2.0, tiny, np.ones_like(tiny)), 2 * tiny)


def test_printing(capsys):
    @lw.kernel
    def show(x, y):
        y[0] = x[0]
        print("saw", x[0])

    jax.jit(lw.jax_function(show, outputs={"y": "x"}, over=1))(np.int32([7])).block_until_ready()
    lw.synchronize()
    assert capsys.readouterr().out == "saw 7\n"


def test_many_threads_share_a_program():
    function, results = jax.jit(lambda x: PRODUCT(2.0, x, x)), {}
    inputs = [jnp.full(1 << 19, float(k)) for k in range(4)]

    def work(k):
        results[k] = {float(function(inputs[k]).min()) for _ in range(10)}

    threads = [threading.Thread(target=work, args=(k,)) for k in range(4)]
    [each.start() for each in threads], [each.join() for each in threads]
    assert results == {k: {2.0 * k * k} for k in range(4)}


def layer(x, w, scale):
    h = np.tanh(x @ w) * (scale + 1)
    return {"centred": h - h.mean(axis=0), "total": h.sum(), "same": x}


FUSED = lw.fuse(layer)


def test_a_fused_function_on_tracers(in_python):
    x, w = X.reshape(5, 8), W.reshape(8, 5)
    for scale in (2.0, 3.0):
        found = jax.jit(lambda x, w: FUSED(x * 2, w, scale))(x, w)  # noqa: B023
        jax.tree.map(close, found, layer(x * 2, w, scale))
    assert len(FUSED.explain(x, w, 2.0).dispatches) > 1 and not in_python
    jax.tree.map(close, jax.jit(FUSED)(x, w, 0.5), layer(x, w, 0.5))
    mapped = jax.vmap(lambda x: FUSED(x, w, 2.0)["total"])(np.stack([x, -2 * x]))
    close(mapped, [layer(each, w, 2.0)["total"] for each in (x, -2 * x)])


def test_a_fused_function_captures_tracers_and_wide_arrays():
    wide = np.linspace(0, 1, 80)[::-2]

    @jax.jit
    def outer(x, w):
        return lw.fuse(lambda y: y * w + np.arange(40) + wide)(x)

    with jax.checking_leaks(), pytest.warns(lw.PromotionWarning):
        close(result := outer(X, W), X * W + np.arange(40) + wide)
    assert result.dtype == np.float32


def test_traced_numbers_stay_weak():
    fused = lw.fuse(lambda x, a, n: np.where(x > 1, x * (a / n + 1), a))
    x = np.arange(8, dtype=np.float16)
    found = jax.jit(fused)(x, 3.0, 2)
    assert found.dtype == np.float16 and found.tolist() == np.where(x > 1, x * 2.5, 3).tolist()
    assert jax.jit(fused)(x, np.float32(3), 2).dtype == np.float32
    held = jax.grad(lambda x: (fused(jax.lax.stop_gradient(x), 3.0, 2) * x).sum())(X)
    close(held, np.where(X > 1, X * 2.5, 3))


def test_under_shard_map(device):
    mesh, whole = jax.sharding.Mesh([device], "parts"), jax.sharding.PartitionSpec
    split = {"mesh": mesh, "in_specs": whole("parts")}
    close(
        jax.shard_map(lambda x: PRODUCT(2.0, x, x), out_specs=whole("parts"), **split)(X), 2 * X * X
    )
    with pytest.raises(ValueError, match="replicat"):
        jax.shard_map(lambda x: PRODUCT(2.0, x, x), out_specs=whole(), **split)(X)


def test_a_fused_function_with_workspaces():
    x = np.arange(1 << 18, dtype=np.int32) % 5
    function = jax.jit(lw.fuse(lambda x: (x.cumsum(dtype=np.int32), x.max())))
    for _ in range(3):
        sums, most = function(x)
        assert np.array_equal(sums, x.cumsum()) and most == 4


def test_a_fused_product_of_narrow_floats(gpu_place, place):
    a, b = np.random.default_rng(1).integers(-2, 3, (2, 512, 512))
    function = jax.jit(lw.fuse(lambda a, b: np.maximum(a @ b, 0)))
    for first, second in ((a, b), (b, a), (a, b)):
        found = function(*(jnp.asarray(each, jnp.float16) for each in (first, second)))
        assert np.array_equal(found, np.maximum(first @ second, 0))


def test_the_gradient_of_a_fused_function():
    cube, slope = lw.fuse(lambda x: x * x * x), lw.fuse(lambda x, g: 3 * x * x * g)
    with pytest.raises(lw.LaunchError, match="has no gradient"):
        jax.grad(lambda x: cube(x).sum())(X)
    function = jax.custom_vjp(lambda x: cube(x))
    function.defvjp(lambda x: (cube(x), x), lambda x, g: (slope(x, g),))
    close(jax.jit(jax.grad(lambda x: function(x).sum()))(X), 3 * X * X)


def test_a_fused_function_cannot_write_to_a_tracer():
    def clear(x):
        x[...] = 0

    with pytest.raises((lw.CompileError, lw.LaunchError), match="read-only"):
        jax.jit(lw.fuse(clear))(X)


def test_the_examples_of_the_manual(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "jax.md").read_text(encoding="utf-8")
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    (script := tmp_path / "manual.py").write_text("\n".join(blocks), encoding="utf-8")
    assert "cubed" in runpy.run_path(str(script))
