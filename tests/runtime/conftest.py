import pytest

from lanewise.runtime import places


@pytest.fixture
def hopper(cuda):
    if not places.device(cuda).target.has("clusterid"):
        pytest.skip("needs sm_90 or later")
    return cuda


@pytest.fixture
def torch_device(request, place, torch):
    """The name that torch gives to `place`."""
    if place == "cuda":
        request.getfixturevalue("torch_cuda")
    return place


@pytest.fixture
def cupy(cuda):
    return pytest.importorskip("cupy")


@pytest.fixture
def on_jax(place):
    """Puts a NumPy array on JAX's device for `place`."""
    jax = pytest.importorskip("jax")
    try:
        device = jax.devices(place)[0]
    except RuntimeError:
        pytest.skip(f"JAX has no {place} device")
    return lambda array: jax.device_put(array, device)
