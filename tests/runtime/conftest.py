import sys
import types

import pytest
from fake_driver import FakeDriver

from lanewise.backends.nvidia import driver
from lanewise.runtime import places


@pytest.fixture
def fake(monkeypatch):
    """Puts a `FakeDriver` behind cuda:0, and makes `DeviceArray` pass for CuPy's array."""
    library = FakeDriver()
    cuda = types.SimpleNamespace(get_current_stream=lambda ordinal: types.SimpleNamespace(ptr=0))
    monkeypatch.setitem(sys.modules, "cupy", types.SimpleNamespace(cuda=cuda))
    monkeypatch.setattr(driver, "library", lambda: library)
    monkeypatch.setattr(places, "_devices", {})
    return library


@pytest.fixture
def hopper(cuda):
    if not places.device(cuda).target.has("clusterid"):
        pytest.skip("needs sm_90 or later")
    return cuda


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def torch_cuda(cuda, torch):
    if not torch.cuda.is_available():
        pytest.skip("needs a build of torch for CUDA")
    return torch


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
