"""Every test that takes `place` runs on each place that this machine has."""

import gc
import os
import sys
import tempfile
import types

import pytest
from hypothesis import settings

# Set before the first launch, and inherited by the processes that tests start.
_cache = tempfile.TemporaryDirectory(prefix="lanewise-tests-")
os.environ["LANEWISE_CACHE_DIR"] = _cache.name
os.environ.pop("LANEWISE_PLACE", None)
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import lanewise as lw  # noqa: E402
from lanewise.backends.nvidia import driver  # noqa: E402
from lanewise.compiler.pipeline import Compiled  # noqa: E402
from lanewise.dialects.verifier import verify  # noqa: E402
from lanewise.runtime import places  # noqa: E402
from tests.runtime.fake_driver import FakeDriver  # noqa: E402

# Those processes must find this copy of the package, whatever their working directory.
_paths = os.path.dirname(lw.__path__[0]), os.environ.get("PYTHONPATH")
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, _paths))

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

PLACES = lw.available_places()


@pytest.fixture(params=PLACES)
def place(request):
    return request.param


@pytest.fixture
def cuda():
    if "cuda" not in PLACES:
        pytest.skip("needs an NVIDIA GPU")
    return "cuda"


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def torch_cuda(cuda, torch):
    if not torch.cuda.is_available():
        pytest.skip("needs a build of torch for CUDA")
    gc.collect()  # An earlier test's graph would ruin a capture if it were destroyed during that.
    return torch


@pytest.fixture
def fake(monkeypatch):
    """Puts a `FakeDriver` behind cuda:0, and makes `DeviceArray` pass for CuPy's array."""
    library = FakeDriver()
    cuda = types.SimpleNamespace(get_current_stream=lambda ordinal: types.SimpleNamespace(ptr=0))
    monkeypatch.setitem(sys.modules, "cupy", types.SimpleNamespace(cuda=cuda))
    monkeypatch.setattr(driver, "library", lambda: library)
    monkeypatch.setattr(driver, "_unstarted", lambda: library)
    monkeypatch.setattr(places, "_devices", {})
    return library


@pytest.fixture(autouse=True)
def verified_ir(monkeypatch):
    """Whatever a test compiles must be well-formed IR, at its first stage and at its last."""
    compile_job = Compiled.__init__

    def compile_and_verify(self, job):
        compile_job(self, job)
        for module in self.stages.values():
            verify(module)

    monkeypatch.setattr(Compiled, "__init__", compile_and_verify)
