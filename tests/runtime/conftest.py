import gc

import pytest

from lanewise.runtime import places
from tests.machine import GPUS, torch_name, torch_on


@pytest.fixture
def quick_collections():
    """The cycle collector sees only what the test makes, and so not all of torch and JAX."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture
def hopper(cuda):
    if not places.device(cuda).target.has("clusterid"):
        pytest.skip("needs sm_90 or later")
    return cuda


@pytest.fixture
def torch_device(place, torch):
    """The name that torch gives to `place`."""
    if place in GPUS:
        torch_on(place)
    return torch_name(place)


@pytest.fixture
def cupy(gpu_place):
    cupy = pytest.importorskip("cupy")
    if cupy.cuda.runtime.is_hip != (gpu_place == "hip"):
        pytest.skip(f"needs a build of CuPy for {gpu_place}")
    return cupy


@pytest.fixture
def on_jax(place):
    """Puts a NumPy array on JAX's device for `place`."""
    jax = pytest.importorskip("jax")
    try:
        device = jax.devices(place.replace("hip", "rocm"))[0]
    except RuntimeError:
        pytest.skip(f"JAX has no {place} device")
    return lambda array: jax.device_put(array, device)
