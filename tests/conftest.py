"""Every test that takes `place` runs on each place that this machine has."""

import gc
import os
import signal
import tempfile

import pytest
from hypothesis import settings

# Set before the first launch, and inherited by the processes that tests start.
_cache = tempfile.TemporaryDirectory(prefix="lanewise-tests-")
os.environ["LANEWISE_CACHE_DIR"] = _cache.name
os.environ.pop("LANEWISE_PLACE", None)
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import lanewise as lw  # noqa: E402
from lanewise.compiler.pipeline import Compiled  # noqa: E402
from lanewise.dialects.verifier import verify  # noqa: E402
from lanewise.runtime import places  # noqa: E402
from tests.machine import GPUS, HAS_LLD, PLACES, torch_on  # noqa: E402
from tests.runtime.fake_driver import FakeCuda, FakeHip  # noqa: E402

# Those processes must find this copy of the package, whatever their working directory.
_paths = os.path.dirname(lw.__path__[0]), os.environ.get("PYTHONPATH")
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, _paths))

# A shell's background job ignores Ctrl-C, so tests that interrupt something would wait forever.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--place", help='stop unless kernels can run there, as on "hip" or "cuda"')


def pytest_configure(config):
    """Otherwise a run on a machine whose GPU cannot be reached would pass, on the CPU alone."""
    if (wanted := config.getoption("--place")) is None:
        return
    try:
        places.device(places.check_name(wanted))
    except lw.LaunchError as error:
        raise pytest.UsageError(f"--place {wanted}: {error}") from None
    if wanted not in PLACES:
        raise pytest.UsageError(f"--place takes one of {', '.join(PLACES)} here, not {wanted}.")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Without the `amd` extra, a test that comes to need lld is skipped."""
    report = yield
    if report.failed and not HAS_LLD and "needs the linker lld" in str(call.excinfo.value):
        report.outcome, report.longrepr = "skipped", (*item.location[:2], "needs lld")
    return report


def pytest_sessionfinish():
    """A worker of xdist's interrupts itself if pytest's own last collection takes it over 5 s."""
    gc.collect()


def pytest_report_header():
    found = (f"{each.name} ({each.target})" for each in places.local_devices())
    return f"lanewise devices: {', '.join(found)}"


@pytest.fixture(params=PLACES)
def place(request):
    return request.param


@pytest.fixture(params=GPUS or [None], ids=GPUS or ["gpu"])
def gpu_place(request):
    return request.param or pytest.skip("needs a GPU")


@pytest.fixture
def cuda():
    return "cuda" if "cuda" in GPUS else pytest.skip("needs an NVIDIA GPU")


@pytest.fixture
def hip():
    return "hip" if "hip" in GPUS else pytest.skip("needs an AMD GPU")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def torch_gpu(gpu_place, torch):
    """Torch, where what it calls "cuda" is `gpu_place`."""
    return torch_on(gpu_place)


@pytest.fixture
def torch_cuda(cuda, torch):
    return torch_on(cuda)


@pytest.fixture
def fake(monkeypatch):
    """Puts a fake driver behind cuda:0, and makes `DeviceArray` pass for CuPy's array."""
    return FakeCuda().install(monkeypatch)


@pytest.fixture
def fake_hip(monkeypatch):
    """The same, behind hip:0 and hip:1."""
    return FakeHip().install(monkeypatch)


@pytest.fixture(autouse=True)
def verified_ir(monkeypatch):
    """Whatever a test compiles must be well-formed IR, at its first stage and at its last."""
    compile_job = Compiled.__init__

    def compile_and_verify(self, job):
        compile_job(self, job)
        for module in self.stages.values():
            verify(module)

    monkeypatch.setattr(Compiled, "__init__", compile_and_verify)
