"""Each mistake gives one of Lanewise's errors, with a source line and a remedy."""

import ctypes
import pickle

import numpy as np
import pytest
from launch_kit import REPEATS, add_one, copy, fresh, saxpy

import lanewise as lw
from lanewise import gpu

X = np.zeros(8)


@pytest.fixture(scope="module", params=["new", "native"])
def kernel(request):
    kernel = fresh(saxpy)
    for _ in range(REPEATS if request.param == "native" else 0):
        kernel[1, 8](0.0, X.copy(), X)
        kernel.over(8)(0.0, X.copy(), X)
    return kernel


def refusal(launch):
    with pytest.raises(lw.LaunchError) as caught:
        launch()
    assert 'launch_kit.py", line' in str(caught.value)
    assert caught.value.remedy
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    return caught.value.message


@pytest.mark.parametrize(
    ("subscript", "problem"),
    [
        (8, "needs a grid and a block"),
        (None, "needs a grid and a block"),
        ((), "needs a grid and a block"),
        ((1, 8, None, 0, 0), "needs a grid and a block"),
        ((1.0, 8), "takes integers, not 1.0"),
        ((1, "8"), "takes integers, not '8'"),
        ((1, None), "takes integers, not None"),
        ((X, 8), "takes integers"),
        ((((1,),), 8), "takes integers"),
        ((-1, 8), "grid cannot be -1"),
        ((1, 0), "block cannot be 0"),
        ((2**70, 8), "grid cannot be"),
        (((), 8), "one to three axes"),
        ((1, (1, 1, 1, 1)), "one to three axes"),
        ((1, 2048), "too large"),
        ((1, (2**32, 2**32)), "too large"),
        (((2**30,) * 3, 8), "too large"),
        ((1, 8, "stream"), "not a stream"),
        ((1, 8, 49152), "not a stream"),
        ((1, 8, -1), "not a stream"),
        ((1, 8, 2**64), "not a stream"),
        ((1, 8, X), "not a stream"),
        ((1, 8, None, -1), "shared memory cannot be -1"),
        ((1, 8, None, 1.5), "takes integers"),
        ((1, 8, None, 10**7), "10,000,000 bytes of shared memory"),
    ],
    ids=lambda item: str(item)[:30],
)
def test_configurations(kernel, subscript, problem):
    assert problem in refusal(lambda: kernel[subscript](0.0, X.copy(), X))


@pytest.mark.parametrize(
    ("extent", "problem"),
    [
        ((), "takes one extent"),
        ((2, 4), "takes one extent"),
        ((None,), "takes integers"),
        ((-1,), "cannot be -1"),
        (((1, 2, 3, 4),), "one to three axes"),
        ((2**61,), "An extent of (2305843009213693952,) is too large"),
        (((2**40, 2**40),), "too large"),
    ],
)
def test_extents(kernel, extent, problem):
    assert problem in refusal(lambda: kernel.over(*extent)(0.0, X.copy(), X))


@pytest.mark.parametrize(
    ("arguments", "keywords", "problem"),
    [
        ((0.0, X), {}, "missing its argument `y`"),
        ((), {}, "missing its argument `a`"),
        ((0.0, X, X, X), {}, "takes 3 positional arguments but was given 4"),
        ((0.0, X, X), {"z": 1}, "no parameter `z`"),
        ((0.0, X, X), {"x": X}, "given `x` twice"),
    ],
)
def test_argument_counts(kernel, arguments, keywords, problem):
    assert problem in refusal(lambda: kernel[1, 8](*arguments, **keywords))


@pytest.mark.parametrize(
    "item",
    ["text", b"bytes", [0.0] * 8, [], {}, {1}, range(8), None, object(), 3, 2.5, 10**30],
    ids=lambda item: type(item).__name__,
)
def test_something_else_where_an_array_is_written(kernel, item):
    assert "`y` is" in refusal(lambda: kernel[1, 8](0.0, X, item))


@pytest.mark.parametrize(
    "item", ["text", None, object(), 3, 10**30], ids=lambda x: type(x).__name__
)
def test_something_else_where_an_array_is_read(kernel, item):
    assert "`x` is" in refusal(lambda: kernel[1, 8](0.0, item, X))


@pytest.mark.parametrize("item", ["2", None, object(), np.longdouble(1), np.datetime64("2020")])
def test_something_else_where_a_number_is_used(kernel, item):
    assert "`a` is" in refusal(lambda: kernel[1, 8](item, X.copy(), X))


@pytest.mark.parametrize("dtype", [object, "V3", ">M8[s]", np.longdouble, "f4,O", ">f8"])
def test_unsupported_dtypes(kernel, dtype):
    message = refusal(lambda: kernel[1, 8](0.0, np.zeros(8, dtype), X))
    assert message.startswith("`x` cannot be passed. Kernels do not take arrays of")


def test_an_array_of_jax_that_has_no_values():
    jax = pytest.importorskip("jax")
    assert "`source`" in refusal(lambda: jax.jit(lambda x: fresh(copy)[1, 8](x, X))(X))
    deleted = jax.numpy.zeros(8)
    deleted.delete()
    assert "`source`" in refusal(lambda: fresh(copy)[1, 8](deleted, X))


def test_a_mistake_in_the_kernel_is_not_blamed_on_an_argument():
    @lw.kernel
    def wrong(x, mode):
        if mode == "fill":
            x[0, 1] = 1

    with pytest.raises(lw.CompileError) as caught:
        wrong[1, 1](X, "fill")
    assert not isinstance(caught.value, lw.LaunchError)


def test_calling_without_a_configuration(kernel):
    assert "how many threads" in refusal(lambda: kernel(0.0, X, X))


def test_over_refuses_threads_that_work_together():
    @lw.kernel
    def together(x):
        x[0] = gpu.block_sum(1)

    for _ in range(REPEATS):
        with pytest.raises(lw.LaunchError, match=r"(?s)\.over\(\).*gpu\.block_sum"):
            together.over(8)(np.zeros(1))


@pytest.mark.parametrize(
    "name", ["gpu", "CUDA", "cuda:", "cuda:-1", "hip:", "rocm", "cpu:0", "", None, 0, []]
)
def test_unknown_places(name):
    with pytest.raises(lw.LaunchError, match=r'(?s)is not a place.*"cuda"'):
        fresh(add_one).on(name)


def test_a_missing_gpu():
    try:
        ctypes.CDLL("libcuda.so.1")
        problem = "cuda:999|did not start"
    except OSError:
        problem = "no NVIDIA driver"
    with pytest.raises(lw.LaunchError, match=rf"(?s)({problem}).*launch_kit\.py"):
        fresh(add_one).on("cuda:999")[1, 8](X)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"fast_math": True}, "Did you mean fastmath"),
        ({"fastmath": "yes"}, "True or False"),
        ({"boundscheck": X}, "True or False"),
        ({"overlays": {}}, "lanewise.Overlays"),
        ({"requires": {"teleport"}}, "no feature named 'teleport'"),
        ({"requires": 3}, "requires="),
    ],
)
def test_options(options, problem):
    with pytest.raises(lw.CompileError, match=problem):
        fresh(add_one, **options)


@pytest.mark.parametrize("item", [print, int, "float32[:]", fresh(add_one)])
def test_only_a_function_can_be_a_kernel(item):
    with pytest.raises(lw.CompileError, match="takes a Python function"):
        lw.kernel(item)
